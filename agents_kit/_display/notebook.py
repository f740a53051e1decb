"""What an agent does only under IPython: it keeps in memory what a display needs, and tidies up."""

import asyncio
import gc
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from IPython.core.getipython import get_ipython

from _kit_core.errors import KitError
from agents_kit._api.shutdown import Closer, close_all
from agents_kit._core import Core
from agents_kit._display.html import MAX_ROWS
from agents_kit._display.transcript import read_recent, trim_recent
from agents_kit._display.values import arrow_html, list_html
from agents_kit._store import keys
from agents_kit._store.documents import load_all
from agents_kit._store.journal import Journal
from agents_kit._values.conversations import ConversationInfo
from agents_kit._values.workspaces import WorkspaceInfo
from agents_kit.journal._records import Branched, Placed, RunStarted

_closing: set[asyncio.Task[object]] = set()


class RecallingJournal(Journal):
    """Keeps the records of its latest runs."""

    recent: list[Placed] | None = None
    own_records = 0
    """How many records this agent has appended."""

    async def _catch_up(self) -> None:
        await super()._catch_up()
        if self.recent is None:
            await self._recall()

    async def _apply(self, placed: Placed, *, own: bool) -> None:
        self.own_records += own
        await super()._apply(placed, own=own)
        if isinstance(placed.record, Branched):
            await self._recall()
        elif self.recent is not None:
            self.recent.append(placed)
            if isinstance(placed.record, RunStarted):
                trim_recent(self.recent)

    async def _recall(self) -> None:
        self.recent = None
        with suppress(KitError):  # Damage far back in the history must not stop a run.
            self.recent = await read_recent(self._store, self.head)


class Notebook:
    journal_type = RecallingJournal

    def __init__(self) -> None:
        self.workspaces: dict[str, WorkspaceInfo] = {}
        self.conversations: dict[str, ConversationInfo] = {}

    async def preload(self, journal: Journal) -> None:
        self.conversations[journal.id] = journal.info
        if not journal._loaded:
            with suppress(KitError):  # The first real use reports it.
                await journal.refresh()

    def close_when_dropped(self, core: Core, closers: Sequence[Closer], given: Sequence[object]) -> None:
        """Running a cell again drops the agent that it opened before, with nobody left to shut it down.

        The backends that the user gave stay open, since the next agent may have been given them too.
        """
        loop = asyncio.get_running_loop()
        own = [
            c for c in reversed(closers) if not any(getattr(c.close, "__self__", None) is g for g in given)
        ]
        threads = core.threads
        own.insert(0, Closer("threads", lambda: threads.close(0)))

        def close() -> None:
            _closing.add(task := loop.create_task(close_all(own, loop.time())))
            task.add_done_callback(_closing.discard)

        def dropped() -> None:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(close)

        weakref.finalize(core, dropped).atexit = False
        gc.collect()  # An agent holds cycles, so earlier ones would otherwise linger.


async def attach(core: Core) -> None:
    """Prepare an agent and the shell for displays, if there is a shell."""
    if (shell := get_ipython()) is None:
        return
    _add_formatters(shell.display_formatter.formatters["text/html"])
    core.notebook = notebook = Notebook()
    with suppress(KitError):
        for info in await load_all(core.store, keys.workspace(core.id), WorkspaceInfo, limit=MAX_ROWS):
            notebook.workspaces[info.id] = info
            found = await load_all(core.store, keys.conversation(info.id), ConversationInfo, limit=MAX_ROWS)
            notebook.conversations |= {item.id: item for item in found}


def _add_formatters(formatter: Any) -> None:
    """Lists and Arrow tables are not our types. A formatter that someone else has set for them stays."""
    for kind, render in ((list, _any_list_html), ("pyarrow.lib.Table", arrow_html)):
        if kind not in formatter:
            formatter.for_type(kind, render)


def _any_list_html(items: list[object]) -> object:
    own = getattr(items, "_repr_html_", None)  # A formatter for `list` is asked before a subclass is.
    return own() if own else list_html(items)
