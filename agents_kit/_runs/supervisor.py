"""Who executes a run: the slots and leases of those that this agent does, and orders between processes."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

from _kit_core.errors import BusyError, IntegrationError, NotFoundError
from _kit_core.loops import PerLoop
from agents_kit._runs.execution import Drive, Execution, aborted
from agents_kit._runs.lifecycle import STOP_GRACE, Lifecycle
from agents_kit._runs.slots import Slot
from agents_kit._store.agent_store import AgentStore
from agents_kit._store.drafts import asked_about
from agents_kit._store.journal import Journal, Plan
from agents_kit._store.polling import Condition
from agents_kit._values.runs import failure_of
from agents_kit.config import AgentConfig
from agents_kit.events import Delegated, Event
from agents_kit.journal._records import AbortRequested, Record, RunPaused
from agents_kit.journal._state import RunState
from storage_kit import Batch

_ORDERS_INTERVAL = 0.1
"""Seconds between looks for orders: one read for all runs, so that a run alone needs no watcher."""
_ABORT_PATIENCE = 5

logger = logging.getLogger("agents_kit")


class Supervisor:
    def __init__(
        self,
        store: AgentStore,
        lifecycle: Lifecycle,
        config: AgentConfig,
        drive: Drive,
        on_retired: Callable[[Execution], None],
    ) -> None:
        self.active: dict[str, Execution] = {}
        """By conversation id."""
        self._store, self._lifecycle, self._config = store, lifecycle, config
        self._drive, self._on_retired = drive, on_retired
        self._seated = 0
        """The runs that have a slot, wait for one, or are being admitted."""
        self._free = PerLoop(lambda: asyncio.Semaphore(config.prompt_limit))
        self._slots: dict[Execution, Slot] = {}
        self._unreleased: dict[Journal, Plan] = {}
        """The leases that a store fault left held, each with the plan that gives it up."""
        self._watcher: asyncio.Task[None] | None = None

    @property
    def free_slots(self) -> int:
        return max(0, self._config.prompt_limit - self._seated) if self._lifecycle.accepting else 0

    @contextmanager
    def seat(self) -> Iterator[None]:
        """Keep a place in the queue while a run is admitted."""
        config = self._config
        if self._seated >= config.prompt_limit + config.queue_limit:
            raise BusyError(
                f"{config.prompt_limit} prompts are running and {config.queue_limit} are waiting.",
                "Try again later, or raise prompt_limit or queue_limit.",
            )
        self._seated += 1
        try:
            yield
        finally:
            self._seated -= 1

    def launch(self, run: Execution) -> None:
        logger.debug("Run %s of %s is running.", run.state.id, run.journal.id)
        self.active[run.journal.id] = run
        self._seated += run.parent is None
        self._lifecycle.enter(run.interrupt)
        if self._lifecycle.sealed:
            run.interrupt()
        if not run.parent:
            self._slots[run] = Slot(self._free.get())
        task = self._lifecycle.spawn(run.run(self._drive, self._slots.get(run, nullcontext())), run.state.id)
        task.add_done_callback(lambda _: self._retire(run))
        self._keep_watch()

    def _keep_watch(self) -> None:
        watcher = self._watcher
        is_watching = watcher and not watcher.done() and watcher.get_loop() is asyncio.get_running_loop()
        if not is_watching and not self._lifecycle.sealed:
            self._watcher = self._lifecycle.spawn(self._watch(), "agents-kit watcher")

    def _retire(self, run: Execution) -> None:
        cause = f" ({type(run.error).__name__})" if run.error else ""  # Its message may quote a prompt.
        logger.info("Run %s of %s: %s%s.", run.state.id, run.journal.id, run.state.status, cause)
        if self.active.get(run.journal.id) is run:
            del self.active[run.journal.id]
        self._seated -= run.parent is None
        if slot := self._slots.pop(run, None):
            slot.close()
        self._lifecycle.leave(run.interrupt)
        if run.holds_lease:
            self._unreleased[run.journal] = run.last_records
        run.done.set()
        self._on_retired(run)

    async def _watch(self) -> None:
        """Pass on aborts from other processes, and free the leases that a store fault left held."""
        while self.active or self._unreleased:
            await asyncio.sleep(_ORDERS_INTERVAL)
            if self._watcher is not asyncio.current_task():
                return  # Another event loop has the agent now.
            with suppress(Exception):  # The runs themselves report a failing store.
                await self._look_around()

    async def _look_around(self) -> None:
        await self._free_leases()
        for name in await self._store.signalled(self._lifecycle.owner):
            if signalled := self.active.get(name):
                await signalled.journal.refresh()
            elif followed := self.active.get(asked_about(name)):
                followed.share_draft(self.in_flight(followed))

    def in_flight(self, run: Execution) -> Iterator[Event]:
        """What has been written so far of a run's next reply, and of those of its delegates."""
        yield from run.deltas_so_far()
        place: dict[str, Any] = {"conversation_id": run.journal.id, "run_id": run.state.id}
        for call_id in run.state.calls:
            if child := self.active.get(run.state.child_of(call_id)):
                yield from (Delegated(call_id=call_id, event=it, **place) for it in self.in_flight(child))

    def disown(self, journal: Journal, cause: IntegrationError) -> None:
        """After a failed admission, whose commit may yet have landed, see to it that no lease stays held."""

        async def plan(batch: Batch) -> list[Record]:
            run = journal.state.open_run
            ours = run and run.status == "running" and run.owner == self._lifecycle.owner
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

    async def is_owner_alive(self, conversation_id: str, owner: str) -> bool:
        """The one rule for whether the owner that a conversation's run is stored with is executing it."""
        if owner != self._lifecycle.owner:
            return await self._store.state.is_held(owner)
        return conversation_id in self.active and self.active[conversation_id].holds_lease

    async def is_live(self, journal: Journal, run: RunState) -> bool:
        return run.status == "running" and await self.is_owner_alive(journal.id, run.owner)

    async def until_rest(self, journal: Journal, run_id: str, execution: Execution | None) -> RunState:
        """Wait until nobody executes a run. If it stopped early here, this raises what stopped it."""
        if execution and execution.done.is_set() and not self._has_last_word(execution):
            execution = None
        if execution and await self._wait_for(execution):
            return execution.state
        while True:
            self._lifecycle.require_open()
            run = await journal.find_run(run_id)
            stage = _stage_of(journal, run_id)
            if run and (execution := self.execution_of(journal, run)):
                if await self._wait_for(execution):
                    return execution.state
                continue
            if run and await self.rests(journal, run):
                # An owner that has just left may have stored the end first.
                run = await journal.find_run(run_id) if run.status == "running" else run
                if run and await self.rests(journal, run):
                    return run
            await self._until_beyond(stage, journal, run_id, self.keeps_going(journal, run) if run else None)

    def lend_slot(self, execution: Execution) -> None:
        """Call this before waiting for a run, which may itself wait for the slot that the caller works in."""
        if slot := self._slots.get(execution):
            slot.borrow()

    async def _wait_for(self, execution: Execution) -> bool:
        self.lend_slot(execution)
        return await _comes_to_rest(execution)

    async def _until_beyond(
        self, stage: object, journal: Journal, run_id: str, relying_on: tuple[str, Condition] | None
    ) -> None:
        """The records of plain steps, and of the runs ahead in the queue, are no cause for another look."""
        with self._store.followers.following(journal) as follower:
            while _stage_of(journal, run_id) == stage:
                self._lifecycle.require_open()
                if not await follower.wait(relying_on):
                    return

    def keeps_going(self, journal: Journal, run: RunState) -> tuple[str, Condition]:
        """What keeps a run from resting, and can end without a record. Its name is shared by other runs."""
        if run.status != "running":
            return "worker", self._store.has_worker
        name = journal.id if run.owner == self._lifecycle.owner else run.owner
        return name, partial(self.is_owner_alive, journal.id, run.owner)

    async def rests(self, journal: Journal, run: RunState) -> bool:
        """A run that has all its decisions does not, if a worker is there to take it up."""
        if run.is_decided and not journal.info.delegated_by and await self._store.has_worker():
            return False
        return not await self.is_live(journal, run)

    def _has_last_word(self, execution: Execution) -> bool:
        """Whether the store can tell no more than this execution, which has ended."""
        return not execution.state.is_open or execution.holds_lease or self._lifecycle.sealed

    async def require_rest(self, journal: Journal) -> RunState | None:
        """Raise `BusyError` if the conversation runs or waits. Returns the open run that nobody executes."""
        run = journal.state.open_run
        if run and run.is_decided:
            raise BusyError(
                f"The conversation {journal.info.name!r} has a decided run that is not finished.",
                "Call resume(); or queue a message with follow_up(); or abort().",
            )
        if run and run.status == "waiting":
            raise BusyError(
                f"The conversation {journal.info.name!r} waits for a decision.",
                "See pending(), then resolve_notification() and resume(); or queue a message with "
                "follow_up(); or abort().",
            )
        if run and await self.is_live(journal, run):
            raise already_running(journal)
        return run

    async def abandon(self, journal: Journal, batch: Batch) -> list[Record]:
        """The records that close an interrupted or failed run without running anything."""
        return await journal.abandon_run(batch) if await self.require_rest(journal) else []

    async def is_free_for_job(self, journal: Journal) -> bool:
        """A job can wait, so its prompt abandons no run that another job or a worker would go on with."""
        if (run := journal.state.open_run) is None:
            return True
        if run.status == "waiting" or await self.is_live(journal, run):
            return False
        if await journal.belongings.job_of(run.id):
            return await journal.is_left_to_job(Batch())
        return not await self._store.has_worker()

    async def abort(self, journal: Journal, run_id: str) -> None:
        """End a run wherever it is. Its owner is asked first, since only it has the partial text."""
        patience = time.monotonic() + _ABORT_PATIENCE

        async def plan(batch: Batch) -> list[Record]:
            run = journal.state.open_run
            if run is None or run.id != run_id or self.execution_of(journal, run):
                return []
            if time.monotonic() < patience and await self.is_live(journal, run):
                return [] if run.abort_requested else [AbortRequested()]
            return await journal.end_run(batch, "aborted", aborted())

        with self._store.followers.following(journal) as follower:
            while (run := journal.state.open_run) and run.id == run_id:
                if execution := self.execution_of(journal, run):
                    await execution.stop_and_wait(aborted())
                    continue
                await self.free_lease(journal)
                await journal.append(plan)
                if run.is_open:
                    await follower.wait(self.keeps_going(journal, run), seconds=patience - time.monotonic())

    async def close(self, seconds: float) -> None:
        """A busy store gets `seconds` for the ends that it owes, or an aborted run would be recovered."""
        if self._unreleased:
            freeing = self._lifecycle.spawn(self._free_leases(), "agents-kit leases")
            await asyncio.wait([freeing], timeout=max(seconds - STOP_GRACE, STOP_GRACE))
        await self._lifecycle.end_tasks()


def already_running(journal: Journal) -> BusyError:
    return BusyError(
        f"The conversation {journal.info.name!r} is running a prompt.",
        "Queue a message with follow_up() or steer(), see pending(), or abort() it.",
    )


def _stage_of(journal: Journal, run_id: str) -> object:
    """It differs whenever a run leaves the queue, changes hands, is decided or stops."""
    if (run := journal.state.run) and run.id == run_id:
        return run.status, run.lease, run.is_decided
    return run_id in journal.state.queue


async def _comes_to_rest(execution: Execution) -> bool:
    """False if the run came to wait, and someone has already decided or resumed it."""
    await execution.done.wait()
    status = execution.state.status
    if execution.error and status not in ("completed", "waiting"):
        raise execution.error
    return not (execution.state.is_decided or (status == "running" and not execution.holds_lease))
