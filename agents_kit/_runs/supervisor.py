"""The runs that this agent is executing: their slots, their tasks, and orders from other processes."""

import asyncio
import logging
import time
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from _kit_core.errors import BusyError, IntegrationError, KitError, NotFoundError
from _kit_core.loops import PerLoop
from _kit_core.tasks import cancel_and_wait
from agents_kit._runs.admission import Admission, end_run
from agents_kit._runs.execution import Execution, aborted
from agents_kit._runs.lifecycle import STOP_GRACE
from agents_kit._runs.output_types import OutputTypes
from agents_kit._store import keys
from agents_kit._store.journal import Journal, Plan
from agents_kit._telemetry import new_trace
from agents_kit._values.runs import failure_of
from agents_kit.journal._records import AbortRequested, Record, RunPaused
from agents_kit.journal._state import RunState
from storage_kit import Batch

if TYPE_CHECKING:
    from agents_kit._core import Core


POLL_INTERVAL = 0.1
"""Seconds between looks at what another process may have written."""
_ABORT_PATIENCE = 5

logger = logging.getLogger("agents_kit")


class Supervisor:
    def __init__(self, core: "Core") -> None:
        self.active: dict[str, Execution] = {}
        """By conversation id."""
        self.seated = 0
        """The runs that have a slot, wait for one, or are being admitted."""
        self.output_types = OutputTypes()
        self.decided: WeakKeyDictionary[Journal, str] = WeakKeyDictionary()
        """The runs that were decided through this agent, until their outcome is handed to someone here."""
        self._core = core
        self._slots = PerLoop(lambda: asyncio.Semaphore(core.config.prompt_limit))
        self._tasks: set[asyncio.Task[Any]] = set()
        self._unreleased: dict[Journal, Plan] = {}
        """The leases that a store fault left held, each with the plan that gives it up."""
        self._watcher: asyncio.Task[None] | None = None

    @contextmanager
    def seat(self) -> Iterator[None]:
        """Keep a place in the queue while a run is admitted."""
        config = self._core.config
        if self.seated >= config.prompt_limit + config.queue_limit:
            raise BusyError(
                f"{config.prompt_limit} prompts are running and {config.queue_limit} are waiting. "
                "Try again later, or raise prompt_limit or queue_limit."
            )
        self.seated += 1
        try:
            yield
        finally:
            self.seated -= 1

    def spawn(self, work: Coroutine[Any, Any, Any], name: str) -> asyncio.Task[Any]:
        """Start a task that shutdown will end."""
        task = asyncio.create_task(work, name=name)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def launch(self, run: Execution) -> None:
        logger.debug("Run %s of %s is running.", run.state.id, run.journal.id)
        self.active[run.journal.id] = run
        self.seated += run.parent is None
        self._core.lifecycle.enter(run.interrupt)
        if self._core.lifecycle.sealed:
            run.interrupt()
        task = self.spawn(run.run(nullcontext() if run.parent else self._slots.get()), run.state.id)
        task.add_done_callback(lambda _: self._retire(run))
        self._keep_watch()

    def _keep_watch(self) -> None:
        watcher = self._watcher
        is_watching = watcher and not watcher.done() and watcher.get_loop() is asyncio.get_running_loop()
        if not is_watching and not self._core.lifecycle.sealed:
            self._watcher = self.spawn(self._watch(), "agents-kit watcher")

    def _retire(self, run: Execution) -> None:
        cause = f" ({type(run.error).__name__})" if run.error else ""  # Its message may quote a prompt.
        logger.info("Run %s of %s: %s%s.", run.state.id, run.journal.id, run.state.status, cause)
        if self.active.get(run.journal.id) is run:
            del self.active[run.journal.id]
        self.seated -= run.parent is None
        self._core.lifecycle.leave(run.interrupt)
        if run.holds_lease:
            self._unreleased[run.journal] = run.last_records
        if not run.state.is_open:
            self.output_types.forget(run.state.id)
        run.done.set()
        goes_on = not run.state.is_open and run.state.status != "aborted" and self._core.lifecycle.accepting
        if goes_on and any(item.starts_run for item in run.journal.state.queue.values()):
            with new_trace():
                self.spawn(self._start_queued(run.journal), "agents-kit queue")

    async def _start_queued(self, journal: Journal) -> None:
        try:
            if self._core.lifecycle.accepting:
                await self._core.lifecycle.in_turn(Admission(self._core, journal).resume)
        except KitError as error:
            logger.info("The next prompt of %s stays queued: %s", journal.id, error)

    async def _watch(self) -> None:
        """Pass on aborts from other processes, and free the leases that a store fault left held."""
        while self.active or self._unreleased:
            await asyncio.sleep(POLL_INTERVAL)
            if self._watcher is not asyncio.current_task():
                return  # Another event loop has the agent now.
            with suppress(Exception):  # The runs themselves report a failing store.
                await self._look_around()

    async def _look_around(self) -> None:
        await self._free_leases()
        for entry in await self._core.store.scan(keys.signal(self._core.owner)):
            if signalled := self.active.get(entry.key.rpartition("/")[2]):
                await signalled.journal.refresh()

    def disown(self, journal: Journal, cause: IntegrationError) -> None:
        """After a failed admission, whose commit may yet have landed, see to it that no lease stays held."""

        async def plan(batch: Batch) -> list[Record]:
            run = journal.state.open_run
            ours = run and run.status == "running" and run.owner == self._core.owner
            if run and ours and not self.execution_of(journal, run):
                return [RunPaused(status="failed", error=failure_of(cause))]
            return []

        self._unreleased.setdefault(journal, plan)
        self._keep_watch()

    async def free_lease(self, journal: Journal) -> None:
        """Store what a store fault held back, such as a tool's result, before the run changes hands."""
        for child in [other for other in self._unreleased if other.info.delegated_by == journal.id]:
            await self.free_lease(child)
        if plan := self._unreleased.get(journal):
            with suppress(NotFoundError):  # The conversation was deleted.
                await journal.append(plan)
            if self._unreleased.get(journal) is plan:
                del self._unreleased[journal]

    async def _free_leases(self) -> None:
        for journal in list(self._unreleased):
            with suppress(Exception):  # The run has reported the fault.
                await self.free_lease(journal)

    def execution_of(self, journal: Journal, run: RunState) -> Execution | None:
        execution = self.active.get(journal.id)
        return execution if execution and execution.state is run and execution.holds_lease else None

    async def is_live(self, journal: Journal, run: RunState) -> bool:
        """Whether some process is executing the run."""
        if run.status != "running":
            return False
        if run.owner == self._core.owner:
            return self.execution_of(journal, run) is not None
        return await self._core.store.is_held(run.owner)

    async def abort(self, journal: Journal, run_id: str) -> None:
        """End a run wherever it is. Its owner is asked first, since only it has the partial text."""
        patience = time.monotonic() + _ABORT_PATIENCE

        async def plan(batch: Batch) -> list[Record]:
            run = journal.state.open_run
            if run is None or run.id != run_id or self.execution_of(journal, run):
                return []
            if time.monotonic() < patience and await self.is_live(journal, run):
                return [] if run.abort_requested else [AbortRequested()]
            return await end_run(self._core, journal, batch, "aborted", aborted())

        while (run := journal.state.open_run) and run.id == run_id:
            if execution := self.execution_of(journal, run):
                execution.stop(aborted())
                await execution.done.wait()
                continue
            await self.free_lease(journal)
            await journal.append(plan)
            if run.is_open:
                await asyncio.sleep(POLL_INTERVAL / 2)
        self.output_types.forget(run_id)

    async def close(self, seconds: float) -> None:
        """A busy store gets `seconds` for the ends that it owes, or an aborted run would be recovered."""
        if self._unreleased:
            freeing = self.spawn(self._free_leases(), "agents-kit leases")
            await asyncio.wait([freeing], timeout=max(seconds - STOP_GRACE, STOP_GRACE))
        loop = asyncio.get_running_loop()  # What an earlier loop left behind ends with that loop.
        await cancel_and_wait(*(task for task in list(self._tasks) if task.get_loop() is loop))
