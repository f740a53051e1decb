"""The tools that only read: `read`, `ls`, `grep` and `find`."""

import asyncio
import os
import re
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from agents_kit._calling.context import ToolContext
from agents_kit._files.confined import explained, read_bytes
from agents_kit._files.reach import Reach
from agents_kit._files.system import system
from agents_kit._files.worker import WorkerResult, run_worker
from agents_kit._values.tool_results import ToolError
from agents_kit.tools._builtin import MAX_CHARACTERS, MAX_LINES, fitting, reach_of, with_notes
from agents_kit.tools.coding._scan import Line
from agents_kit.tools.coding._text import decode, redacted_lines, split_lines
from providers_kit import Image
from providers_kit._messages import MAX_IMAGE_DATA, media_type_of

MAX_IMAGE_BYTES = MAX_IMAGE_DATA * 3 // 4
"""As much as the images of one tool result may hold."""
_LINE_CHARACTERS = 500
_SCAN = Line.__module__

Count = Annotated[int, Field(ge=1)]
Offset = Annotated[int, Field(ge=0)]


async def read(ctx: ToolContext, path: str, offset: Offset = 1, limit: Count = MAX_LINES) -> str | Image:
    """Read a text file, or see an image (PNG, JPEG, GIF, WebP). A long file comes in pages.

    Args:
        path: Relative to the working folder, or absolute.
        offset: The first line to show, counted from 1.
        limit: The most lines to show.
    """
    reach = await reach_of(ctx)

    def load() -> str | Image:
        data = read_bytes(reach.resolve(path))
        if media_type_of(data):
            if len(data) > MAX_IMAGE_BYTES:
                raise ToolError(f"The image passes the limit of {MAX_IMAGE_BYTES:,} bytes. Scale it down.")
            return Image(data=data)
        if (file := decode(data)) is None:
            raise ToolError(f"{path} is binary ({len(data):,} bytes). Inspect it with another tool.")
        return _page(ctx, split_lines(file.text), max(offset, 1) - 1, min(limit, MAX_LINES))

    return await asyncio.to_thread(load)


async def ls(ctx: ToolContext, path: str = ".", offset: Offset = 1, limit: Count = 500) -> str:
    """List a folder. Names of folders end in "/", and names of links in "@".

    Args:
        path: Relative to the working folder, or absolute.
        offset: The first entry to show, counted from 1.
        limit: The most entries to show.
    """
    names = await asyncio.to_thread(_names, await reach_of(ctx), path)
    start = max(offset, 1) - 1
    shown = fitting(names[start:], limit)
    if not shown:
        return f"[The folder has {len(names)} entries.]"
    end = start + len(shown)
    more = f"Entries {start + 1}-{end} of {len(names)}. Continue with offset={end + 1}."
    return with_notes("\n".join(shown), more if end < len(names) else "")


def _page(ctx: ToolContext, lines: list[str], start: int, limit: int) -> str:
    if not lines:
        return "[The file is empty.]"
    if start >= len(lines):
        raise ToolError(f"The file has only {len(lines)} lines. Give a lower offset.")
    shown = fitting(redacted_lines(lines, start, start + limit, ctx.redact))
    text, end = "\n".join(shown), start + len(shown)
    cut = f"Line {end} is cut at {MAX_CHARACTERS:,} characters. Use grep or bash for the rest of it."
    more = f"Lines {start + 1}-{end} of {len(lines)}. Continue with offset={end + 1}."
    return with_notes(
        text[:MAX_CHARACTERS], cut if len(text) > MAX_CHARACTERS else "", more if end < len(lines) else ""
    )


def _names(reach: Reach, path: str) -> list[str]:
    target = reach.resolve(path)
    hidden = {zone.name for zone in reach.zones if zone.parent == target and not reach.can_read(zone)}
    with explained(target), system.open_folder(target) as folder, folder.entries() as entries:
        names = [entry.name + _suffix(entry) for entry in entries if entry.name not in hidden]
    return sorted(names, key=lambda name: (name.casefold(), name))


def _suffix(entry: os.DirEntry[str]) -> str:
    if system.is_link(entry):
        return "@"
    return "/" if entry.is_dir() else ""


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
        return with_notes(self._report(result, lines, has_more), *_not_searched(found))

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


def _not_searched(found: list[Line]) -> list[str]:
    files: dict[str, list[str]] = {}
    for line in found:
        if not line.number:
            files.setdefault(line.text, []).append(line.file)
    return [f"Not searched, being {cause}: {', '.join(names[:10])}." for cause, names in files.items()]


def _format(ctx: ToolContext, line: Line) -> str:
    text = ctx.redact(line.text)
    if len(text) > _LINE_CHARACTERS:
        start = max(len(ctx.redact(line.text[: line.column or 0])) - _LINE_CHARACTERS // 2, 0)
        end = start + _LINE_CHARACTERS
        text = ("…" if start else "") + text[start:end] + ("…" if end < len(text) else "")
    separator = "-" if line.column is None else ":"
    return separator.join([line.file, str(line.number), text])
