"""`grep` and `find`."""

import re
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from agents_kit._calling.context import ToolContext
from agents_kit._files.confined import MAX_FILE_BYTES
from agents_kit._files.worker import WorkerResult, run_worker
from agents_kit._values.tool_results import ToolError
from agents_kit.tools._builtin import MAX_LINES, fitting, reach_of, with_notes
from agents_kit.tools.coding._reading import Count
from agents_kit.tools.coding._scan import Line

_LINE_CHARACTERS = 500
_SCAN = Line.__module__


@dataclass(frozen=True)
class Search:
    timeout: float

    async def grep(
        self,
        ctx: ToolContext,
        pattern: str,
        path: str = ".",
        glob: str | None = None,
        ignore_case: bool = False,
        literal: bool = False,
        context: Annotated[int, Field(ge=0, le=50)] = 0,
        limit: Count = 100,
    ) -> str:
        """Search the text of files, leaving out what .gitignore names. Gives path:line:text.

        Args:
            pattern: A regular expression (Python syntax), matched against each line.
            path: The folder or file to search.
            glob: Search only files that match it, such as "*.py".
            ignore_case: Match upper and lower case alike.
            literal: Take the pattern as plain text.
            context: Lines to show before and after each match.
            limit: The most matches to show.
        """
        limit = min(limit, MAX_LINES // (2 * context + 1))
        regex = (re.escape(pattern) if literal else pattern, re.IGNORECASE if ignore_case else 0)
        arguments = (await reach_of(ctx), path, glob, *regex, context, limit + 1)
        result = await run_worker(f"{_SCAN}:grep_files", *arguments, timeout=self.timeout)
        found = [Line(*item) for item in result.items]
        lines = [_format(ctx, line) for line in found if line.number]
        has_more = sum(line.column is not None for line in found) > limit
        large = ", ".join([line.file for line in found if not line.number][:10])
        skipped = large and f"Not searched, being over {MAX_FILE_BYTES // 2**20} MiB: {large}."
        return with_notes(self._report(result, lines, has_more), skipped)

    async def find(self, ctx: ToolContext, pattern: str, path: str = ".", limit: Count = 1000) -> str:
        """Find files by name, leaving out what .gitignore names.

        Args:
            pattern: A glob, such as "*.py" (at any depth) or "src/**/test_*.{js,ts}".
            path: The folder to search.
            limit: The most files to show.
        """
        limit = min(limit, MAX_LINES)
        arguments = (await reach_of(ctx), path, pattern, limit + 1)
        result = await run_worker(f"{_SCAN}:find_files", *arguments, timeout=self.timeout)
        return self._report(result, result.items, len(result.items) > limit)

    def _report(self, result: WorkerResult, lines: list[str], has_more: bool) -> str:
        """With `has_more`, the last line is the first match past the limit."""
        if result.crash:
            raise ToolError(f"The search failed: {result.crash}")
        shown = fitting(lines[:-1] if has_more else lines)
        if result.timed_out:
            late = f"The search passed its deadline of {self.timeout:g} s. Narrow the pattern or the path."
            raise ToolError(with_notes("\n".join(shown), late))
        more = "There are more matches. Narrow the pattern or the path, or raise limit."
        return with_notes("\n".join(shown) or "[No matches.]", more if len(shown) < len(lines) else "")


def _format(ctx: ToolContext, line: Line) -> str:
    text = ctx.redact(line.text)
    if len(text) > _LINE_CHARACTERS:
        start = max(len(ctx.redact(line.text[: line.column or 0])) - _LINE_CHARACTERS // 2, 0)
        end = start + _LINE_CHARACTERS
        text = ("…" if start else "") + text[start:end] + ("…" if end < len(text) else "")
    separator = "-" if line.column is None else ":"
    return separator.join([line.file, str(line.number), text])
