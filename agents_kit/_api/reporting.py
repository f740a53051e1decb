"""SQL over an agent's history, and a conversation as text. The code behind them loads on first use."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal

from _kit_core.errors import InvalidInputError
from agents_kit._api.base import ConversationHandle, Handle
from agents_kit._store.paths import whole_path
from agents_kit.journal._history import messages_of

if TYPE_CHECKING:
    import pyarrow


class Querying(Handle):
    async def sql(
        self, query: str, parameters: Sequence[object] | Mapping[str, object] | None = None
    ) -> "pyarrow.Table":
        """Run one read-only DuckDB statement over this agent's history. Cancelling the call stops it.

        The views are `workspaces`, `conversations`, `runs`, `messages`, `tool_calls`, `decisions` and
        `sources`. `parameters` is a list for `?` and `$1`, or a dict for `$name`.
        """
        from agents_kit._reports.sql import run_sql

        return await run_sql(self._core, query, parameters)


class Exporting(ConversationHandle):
    async def export(self, format: Literal["jsonl", "markdown"]) -> str:
        """The history as JSONL, with one message a line, or as a Markdown transcript."""
        from agents_kit._reports.export import as_jsonl, as_markdown
        from agents_kit._reports.traces import traces_of

        if format not in ("jsonl", "markdown"):
            raise InvalidInputError(f'There is no export format {format!r:.80}. Use "jsonl" or "markdown".')
        await self._state()
        store = self._core.store
        path = await whole_path(store, self._journal.head)
        if format == "jsonl":
            return await asyncio.to_thread(lambda: as_jsonl(messages_of(path)))
        return await asyncio.to_thread(as_markdown, self._journal.info, await traces_of(store, path))
