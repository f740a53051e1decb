"""The worker's duty of firing what is due."""

import asyncio
import random
from contextlib import suppress

from _kit_core.errors import ConflictError, NotFoundError
from agents_kit._runs.runs import Runs
from agents_kit._store.backlog import Backlog, time_of
from agents_kit._store.documents import decode
from agents_kit._store.journal import Journal
from agents_kit._store.routines import RoutineStore, Timer
from agents_kit.routines._firing import Occasion, fire
from agents_kit.routines._heartbeat import conclude_check
from agents_kit.routines._set_aside import SetAside
from storage_kit import Entry

_IDLE = 0.5
_SIDE_BY_SIDE = 16


class Clock:
    def __init__(self, runs: Runs, on_fired: asyncio.Event) -> None:
        self._runs = runs
        self._store = runs.store.state
        self._on_fired = on_fired
        self._timers = Backlog(runs.store).timers
        self._aside = SetAside()
        self._journals: dict[str, Journal] = {}
        self._slots = asyncio.Semaphore(_SIDE_BY_SIDE)

    async def tick(self) -> float:
        """Fire one page of due timers. Returns the seconds until the next look."""
        if not (page := await self._timers.next_page()):
            return _IDLE
        now = await self._store.now()
        passed = [entry for entry in page if time_of(entry) <= now]
        if len(passed) < len(page):
            self._timers.after = None
        if due := [entry for entry in passed if entry not in self._aside]:
            random.shuffle(due)  # Workers that wake together start at different ends.
            await asyncio.gather(*map(self._ring, due))
            return 0
        if len(passed) == len(page):
            return _IDLE
        return min(_IDLE, time_of(page[len(passed)]) - now)

    async def _ring(self, entry: Entry) -> None:
        async with self._slots:
            try:
                if self._runs.lifecycle.accepting:
                    with suppress(ConflictError):  # Another worker was first.
                        await self._act_on(entry)
            except Exception as error:
                self._aside.add(entry, error)

    async def _act_on(self, entry: Entry) -> None:
        timer = decode(entry, Timer).value
        routines = RoutineStore(self._runs.store, timer.workspace_id, self._journals)
        try:
            if timer.check:
                return await conclude_check(routines, timer, entry, await self._store.now())
            if await fire(self._runs, routines, timer.routine, Occasion("schedule", timer.at)):
                return self._on_fired.set()
        except NotFoundError:
            if await routines.workspace_exists():
                raise
        # Unless another worker has fired and removed it, this timer has outlived its workspace.
        if await self._store.get(entry.key):
            await routines.end_timer(entry)
        return None
