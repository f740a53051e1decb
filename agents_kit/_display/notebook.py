"""What an agent does only under IPython: it keeps in memory what a display needs, and tidies up."""

import asyncio
import gc
import weakref
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

from _kit_core.errors import KitError
from agents_kit._api.handle import Target
from agents_kit._api.shutdown import close_all
from agents_kit._display.html import MAX_ROWS
from agents_kit._display.transcript import read_recent, trim_recent
from agents_kit._runs.lifecycle import Closer
from agents_kit._runs.runs import Runs
from agents_kit._store.agent_store import AgentStore
from agents_kit._store.journal import Journal
from agents_kit._values.conversations import ConversationInfo, Place
from agents_kit._values.workspaces import WorkspaceInfo
from agents_kit.journal._records import Branched, Placed, RunStarted
from storage_kit import StateStoreBackend

_closing: set[asyncio.Task[object]] = set()


class Recent:
    """Listens to a journal, and keeps the records of its latest runs."""

    def __init__(self) -> None:
        self.records: list[Placed] | None = None
        """`None` if they could not be read, or the conversation has gone back beyond them."""
        self.own_records = 0
        """How many records this agent has appended."""
        self._left: deque[list[Placed]] = deque(maxlen=64)
        """The paths that undo and restore have left, to which redo may return."""

    def hear(self, placed: Placed, own: bool) -> None:
        self.own_records += own
        if isinstance(placed.record, Branched):
            self._left.append(self.records or [])
            self.records = self._up_to(placed.record.to)
        if self.records is not None:
            self.records.append(placed)
            if isinstance(placed.record, RunStarted):
                trim_recent(self.records)
                self._left.clear()

    def _up_to(self, place: Place) -> list[Placed] | None:
        for path in reversed(self._left):
            for index, (conversation_id, position, _) in enumerate(path):
                if (conversation_id, position) == (place.conversation_id, place.position):
                    return path[: index + 1]
        return None if place.position else []


class Notebook:
    def __init__(self, store: StateStoreBackend) -> None:
        self.workspaces: dict[str, WorkspaceInfo] = {}
        self.conversations: dict[str, ConversationInfo] = {}
        self.recent: weakref.WeakKeyDictionary[Journal, Recent] = weakref.WeakKeyDictionary()
        self._store = store

    @classmethod
    async def of(cls, store: AgentStore) -> Self:
        notebook = cls(store.state)
        with suppress(KitError):
            for info in await store.workspaces.all(limit=MAX_ROWS):
                notebook.workspaces[info.id] = info
                found = await store.conversations(info.id, limit=MAX_ROWS)
                notebook.conversations |= {item.id: item for item in found}
        return notebook

    async def saw(self, thing: WorkspaceInfo | Journal) -> None:
        if isinstance(thing, WorkspaceInfo):
            self.workspaces[thing.id] = thing
            return
        self.conversations[thing.id] = thing.info
        if thing not in self.recent:
            recent = self.recent[thing] = Recent()
            thing.listener = recent.hear
            with suppress(KitError):  # The first real use reports it, if the damage is near enough to matter.
                head = (await thing.refresh()).head
                records = await read_recent(self._store, thing.head)
                recent.records = records if thing.state.head == head else None

    def close_when_dropped(self, runs: Runs, given: Sequence[object]) -> None:
        """Running a cell again drops the agent that it opened before, with nobody left to shut it down.

        The backends that the user gave stay open, since the next agent may have been given them too.
        """
        closers = runs.lifecycle.closers
        loop = asyncio.get_running_loop()
        own = [
            c for c in reversed(closers) if not any(getattr(c.close, "__self__", None) is g for g in given)
        ]
        threads = runs.env.threads
        own.insert(0, Closer("threads", lambda: threads.close(0)))

        def close() -> None:
            _closing.add(task := loop.create_task(close_all(own, loop.time())))
            task.add_done_callback(_closing.discard)

        def dropped() -> None:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(close)

        weakref.finalize(runs, dropped).atexit = False
        gc.collect()  # An agent holds cycles, so earlier ones would otherwise linger.


def recent_of(target: Target) -> Recent | None:
    viewer, journal = target.viewer, target.journal
    return viewer.recent.get(journal) if isinstance(viewer, Notebook) and journal else None
