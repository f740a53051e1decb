"""The worker's duty of firing what is due."""

import asyncio
import random
from contextlib import suppress

from _kit_core.errors import ConflictError, NotFoundError
from agents_kit._core import Core
from agents_kit._store import keys
from agents_kit._store.documents import decode
from agents_kit._store.journal import Journal
from agents_kit.routines._book import RoutineBook, Timer
from agents_kit.routines._firing import Occasion, fire
from agents_kit.routines._heartbeat import conclude_check
from agents_kit.routines._scanning import Cursor, SetAside
from storage_kit import Batch, Entry

_IDLE = 0.5
_SIDE_BY_SIDE = 16
_KEPT_JOURNALS = 64


class _KeepingBook(RoutineBook):
    """Keeps the latest journals loaded, so that a frequent routine does not read its past each time."""

    def __init__(self, core: Core, workspace_id: str, kept: dict[str, Journal]) -> None:
        super().__init__(core, workspace_id)
        self._kept = kept

    async def conversation(self, name: str) -> Journal:
        journal = await super().conversation(name)
        self._kept.pop(journal.id, None)
        self._kept[journal.id] = journal
        if len(self._kept) > _KEPT_JOURNALS:
            del self._kept[next(iter(self._kept))]
        return journal


class Clock:
    def __init__(self, core: Core, on_fired: asyncio.Event) -> None:
        self._core = core
        self._on_fired = on_fired
        self._timers = Cursor(core.store, keys.timer(core.id))
        self._aside = SetAside()
        self._journals: dict[str, Journal] = {}
        self._slots = asyncio.Semaphore(_SIDE_BY_SIDE)

    async def tick(self) -> float:
        """Fire one page of due timers. Returns the seconds until the next look."""
        if not (page := await self._timers.next_page()):
            return _IDLE
        now = await self._core.store.now()
        passed = [entry for entry in page if keys.time_of_timer(entry.key) <= now]
        if len(passed) < len(page):
            self._timers.after = None
        if due := [entry for entry in passed if entry not in self._aside]:
            random.shuffle(due)  # Workers that wake together start at different ends.
            await asyncio.gather(*map(self._ring, due))
            return 0
        if len(passed) == len(page):
            return _IDLE
        return min(_IDLE, keys.time_of_timer(page[len(passed)].key) - now)

    async def _ring(self, entry: Entry) -> None:
        async with self._slots:
            try:
                if self._core.lifecycle.accepting:
                    with suppress(ConflictError):  # Another worker was first.
                        await self._act_on(entry)
            except Exception as error:
                self._aside.add(entry, error)

    async def _act_on(self, entry: Entry) -> None:
        core, timer = self._core, decode(entry, Timer).value
        book = _KeepingBook(core, timer.workspace_id, self._journals)
        claim = Batch(expects={entry.key: entry.revision}, deletes={entry.key})
        try:
            if timer.check:
                return await conclude_check(book, timer, claim, await core.store.now())
            if await fire(book, timer.routine, Occasion("schedule", timer.at)):
                return self._on_fired.set()
        except NotFoundError:
            if await core.store.get(keys.workspace(core.id, timer.workspace_id)):
                raise
        # Unless another worker has fired and removed it, this timer has outlived its workspace.
        if await core.store.get(entry.key):
            await core.store.commit(claim)
        return None
