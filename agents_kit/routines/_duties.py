"""A worker's duties: firing what is due, and filling free slots with runs to repair, then with others."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from _kit_core.errors import BusyError, ClosedError, ConflictError, NotFoundError
from agents_kit._runs.aside import SetAside
from agents_kit._runs.runs import Runs
from agents_kit._store.backlog import Backlog, Cursor, is_decision, place_of, time_of
from agents_kit._store.documents import PAGE, decode
from agents_kit._store.journal import Journal, UnsettledRun
from agents_kit._store.routines import RoutineStore, Timer
from agents_kit.routines._firing import Occasion, fire
from agents_kit.routines._heartbeat import conclude_check
from agents_kit.routines._repair import RunRepair, examine
from storage_kit import Entry

_IDLE = 0.5
_SIDE_BY_SIDE = 16


class Clock:
    """Fires the routines that are due."""

    def __init__(self, runs: Runs, timers: Cursor, on_fired: Callable[[], None], idle: float = _IDLE) -> None:
        self._idle = idle
        self._runs = runs
        self._store = runs.store.state
        self._on_fired = on_fired
        self._timers = timers
        self._aside = SetAside()
        self._journals: dict[str, Journal] = {}
        self._slots = asyncio.Semaphore(_SIDE_BY_SIDE)

    async def tick(self) -> float:
        """Fire one page of due timers. Returns the seconds until the next look."""
        if not (page := await self._timers.next_page()):
            return self._idle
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
                return self._on_fired()
        except NotFoundError:
            if await routines.workspace_exists():
                raise
        # Unless another worker has fired and removed it, this timer has outlived its workspace.
        if await self._store.get(entry.key):
            await routines.end_timer(entry)
        return None


_BUSY = 0.01
_FULL = 0.025
_SWEEP_INTERVAL = 1
_CONTENTION_MEMORY = 30
_SUSPECT_AFTER = 3
"""The crashes in a row from which a run may be their cause."""


class Dispatcher:
    """Fills free slots: first with runs to repair, then with queued and decided ones."""

    def __init__(self, runs: Runs) -> None:
        self._runs, self._supervisor = runs, runs.supervisor
        self._stall_timeout = runs.env.config.repair.stall_timeout
        self._backlog = Backlog(runs.store)
        self._aside = SetAside()
        self._repairs: dict[Entry, RunRepair] = {}
        """Those that wait for a slot."""
        self._not_before: dict[Entry, float] = {}
        """When a long or a failed run is next worth reading."""
        self._next_sweep = 0.0
        self._contended_until = 0.0
        self._suspect: str | None = None
        self._pause = _BUSY

    async def tick(self) -> float:
        """Returns the seconds until the next look."""
        if time.monotonic() >= self._next_sweep:
            await self._sweep()
            self._next_sweep = time.monotonic() + _SWEEP_INTERVAL
        if not self._supervisor.free_slots:
            return _FULL  # Waiting for a slot reads nothing.
        tried = await self._start_repairs() or await self._start_due()
        self._pause = _BUSY if tried else min(self._pause * 2, _IDLE)
        return self._pause

    async def _try(self, entry: Entry, attempt: Callable[[Entry], Awaitable[bool]]) -> None:
        try:
            if not await attempt(entry):
                self._aside.add(entry)
        except (BusyError, ClosedError):  # Another worker won, or this one has stopped taking work.
            self._note_contention()
            self._aside.add(entry)
        except Exception as error:
            self._aside.add(entry, error)

    def _note_contention(self) -> None:
        self._contended_until = time.monotonic() + _CONTENTION_MEMORY

    async def _sweep(self) -> None:
        page = [entry for entry in await self._backlog.unsettled.next_page() if entry not in self._aside]
        if not page:
            return
        now, alive = await self._runs.store.state.now(), dict[str, bool]()
        self._not_before = {entry: at for entry, at in self._not_before.items() if at > now}

        async def look_at(entry: Entry) -> bool:
            return await self._seems_well(entry, now, alive) or await self._examine(entry, now)

        random.shuffle(page)
        for entry in page:
            if entry not in self._repairs and self._runs.lifecycle.accepting:
                await self._try(entry, look_at)

    async def _seems_well(self, entry: Entry, now: float, alive: dict[str, bool]) -> bool:
        """Judge by the index alone, so that a healthy run costs no read."""
        run = decode(entry, UnsettledRun).value
        if run.owner is None:
            return entry in self._not_before
        # One look at another process holds for all its runs.
        if run.owner not in alive or run.owner == self._runs.lifecycle.owner:
            alive[run.owner] = await self._supervisor.is_owner_alive(place_of(entry)[1], run.owner)
        return alive[run.owner] and (now - run.since <= self._stall_timeout or entry in self._not_before)

    async def _examine(self, entry: Entry, now: float) -> bool:
        if not (repair := await examine(self._runs, *place_of(entry))):
            self._not_before[entry] = now + self._stall_timeout / 20
        elif repair.problem.kind == "stalled":
            await repair.stop_stalled()
        elif repair.is_hopeless:
            await repair.carry_out()
        elif (retry_at := repair.problem.retry_at) and retry_at > now:
            self._not_before[entry] = retry_at
        elif len(self._repairs) < PAGE:
            self._repairs[entry] = repair
        return True

    async def _start_repairs(self) -> bool:
        chosen: list[Entry] = []
        for entry, repair in self._repairs.items():
            if len(chosen) < self._supervisor.free_slots and self._may_join(repair, chosen):
                chosen.append(entry)
        await asyncio.gather(*(self._try(entry, self._repair) for entry in chosen))
        return bool(chosen)

    def _may_join(self, repair: RunRepair, chosen: list[Entry]) -> bool:
        """Suspects run one at a time, so that one which kills workers does not use up the others' tries."""
        problem = repair.problem
        if problem.kind != "lost_owner" or problem.failures < _SUSPECT_AFTER:
            return True
        if self._suspect in self._supervisor.active or any(place_of(e)[1] == self._suspect for e in chosen):
            return False
        self._suspect = problem.conversation_id
        return True

    async def _repair(self, entry: Entry) -> bool:
        return (await self._repairs.pop(entry).carry_out()).outcome != "skipped"

    async def _start_due(self) -> bool:
        firsts: dict[tuple[str, str], Entry] = {}
        for entry in await self._backlog.due.next_page():
            firsts.setdefault(place_of(entry), entry)
        if firsts and self._backlog.due.after:
            self._backlog.pass_conversation(entry)
        ready = await self._backlog.unblocked(
            [entry for entry in firsts.values() if entry not in self._aside]
        )
        if not ready or not (room := self._supervisor.free_slots):
            return False
        # Alone, a worker goes round the conversations in order. Among others, it jumps about.
        start = random.randrange(len(ready)) if time.monotonic() < self._contended_until else 0
        chosen = (ready[start:] + ready[:start])[:room]
        if len(chosen) < len(ready):
            self._backlog.pass_conversation(chosen[-1])
        await asyncio.gather(*(self._try(entry, self._start) for entry in chosen))
        return True

    async def _start(self, entry: Entry) -> bool:
        journal = await self._runs.store.journal(*place_of(entry))

        def is_due() -> bool:
            run = journal.state.open_run
            return run is None or (run.status == "waiting" and is_decision(entry))

        run = await self._runs.advance(journal, unattended=True, only_if=is_due)
        if not (is_won := bool(run and run.execution)):
            self._note_contention()
        return is_won
