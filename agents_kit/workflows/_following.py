"""Waiting for a job from any process, which takes it up whenever it is due and nobody else does."""

import json
import logging
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import ExitStack, aclosing
from functools import partial
from typing import Any

from _kit_core.errors import AbortedError, InvalidStateError, NotFoundError
from _kit_core.loops import Bell
from _kit_core.tasks import finish
from agents_kit._store.erasing import ErasureReport
from agents_kit._store.job_views import event_of
from agents_kit._store.jobs import JobAddress, JobHead, JobLog, fitting
from agents_kit._values.jobs import JobEvent
from agents_kit._values.runs import error_of
from agents_kit.journal._job_records import JobEnded
from agents_kit.journal._job_state import JobState
from agents_kit.workflows._callee import Callee
from agents_kit.workflows._codec import cause_of
from agents_kit.workflows._execution import JobExecution
from agents_kit.workflows._jobs import Jobs
from agents_kit.workflows._raising import Exceptions
from storage_kit import ABSENT

_CANCEL_PATIENCE = 5
"""Seconds after which a cancellation no longer waits for the job's owner."""
_LONGEST_NAP = 60
"""A timer stands still while the machine is suspended."""
_GLANCE = 0.2
"""Seconds between looks at what no key shows."""

logger = logging.getLogger("agents_kit")


class JobFollower:
    def __init__(self, jobs: Jobs, address: JobAddress, require_open: Callable[[], object]) -> None:
        self._jobs, self._address, self._require_open = jobs, address, require_open
        self._store, self._bell = jobs.runs.store, Bell()
        self._execution: JobExecution | None = None
        self._known_fault: Exception | None = None
        self._has_warned = False
        self._note_execution()

    async def result(self, callee: Callee | None) -> Any:
        with self._store.followers.waking(self._bell, *self._address):
            while True:
                if (ending := self._local_ending()) and self._execution:
                    return self._outcome(self._execution.log.head, ending, callee or self._execution.callee)
                if self._is_here():
                    await self._bell.wait()
                    continue
                log = await self._look()
                if not (head := log.head).is_open:
                    return self._outcome(head, await log.ending(head), callee or self._jobs.callee_of(head))
                if self._is_stuck(head) and head.error:
                    raise error_of(head.error)
                await self._warn_if_nobody_can_run(head)
                await self._until_change(log)

    async def events(self, after: int) -> AsyncGenerator[JobEvent, None]:
        state, position = JobState(), 0
        with self._store.followers.waking(self._bell, *self._address):
            while True:
                log = await self._look()
                async with aclosing(log.read(position)) as entries:
                    async for position, entry in entries:
                        for record in entry:
                            with fitting(log.id, position):
                                state.apply(record)
                            if state.count > after and (event := event_of(log.id, state, record)):
                                yield event
                if (not log.head.is_open or self._is_stuck(log.head)) and state.status == log.head.status:
                    return
                await self._until_change(log, next_entry=log.key_at(position + 1))

    async def cancel(self) -> None:
        """Its owner is asked first, since only that can stop the running steps."""
        jobs, patience = self._jobs, time.monotonic() + _CANCEL_PATIENCE
        await (await jobs.orders(self._address)).cancel()
        with self._store.followers.waking(self._bell, *self._address):
            while True:
                self._require_open()
                left = patience - time.monotonic()
                if execution := await jobs.advance(self._address, "cancelled" if left > 0 else "overdue"):
                    execution.hear_orders()
                log = await jobs.store.log(self._address)
                if not log.head.is_open and log.id not in jobs.active:
                    return
                await self._until_change(log, seconds=_GLANCE)

    async def discard(self) -> None:
        while True:
            await self.cancel()
            log = await self._jobs.store.log(self._address)
            if not log.head.is_open and await log.discard():
                return

    async def _look(self) -> JobLog:
        self._require_open()
        try:
            await self._jobs.runs.store.workspaces.load(self._address.workspace_id)
            await self._jobs.advance(self._address)
            self._note_execution()
            return await self._jobs.store.log(self._address)
        except NotFoundError:
            self._jobs.forget(self._address.id)
            raise

    def _note_execution(self) -> None:
        if (execution := self._jobs.active.get(self._address.id)) and execution is not self._execution:
            self._execution, self._known_fault = execution, execution.fault

    def _local_ending(self) -> JobEnded | None:
        """Shutdown may close the store before this caller could read it there."""
        execution = self._execution
        last = execution.last if execution and execution.done.is_set() else None
        return last if isinstance(last, JobEnded) else None

    def _is_here(self) -> bool:
        """Whether this agent is executing it. A new fault of the store is raised."""
        if (execution := self._execution) and execution.fault is not self._known_fault and execution.fault:
            raise execution.fault
        self._note_execution()
        return self._address.id in self._jobs.active

    async def _warn_if_nobody_can_run(self, head: JobHead) -> None:
        if self._has_warned or self._jobs.callee_of(head) or await self._jobs.is_live(head):
            return
        self._has_warned = True
        if not await self._store.has_worker():
            logger.warning(
                "The job %r waits for an agent that has the workflow %r. "
                "Add it to workflows=, or start a worker.",
                head.name,
                head.workflow,
            )

    def _is_stuck(self, head: JobHead) -> bool:
        return head.status == "blocked" and not self._jobs.can_run(head)

    async def _until_change(
        self, log: JobLog, *, next_entry: str = "", seconds: float = _LONGEST_NAP
    ) -> None:
        jobs, followers, head, ring = self._jobs, self._store.followers, log.head, self._bell.ring
        with ExitStack() as watches:
            if next_entry:
                watches.enter_context(followers.watching(next_entry, ring, ABSENT))
            if not self._is_here():
                watches.enter_context(followers.watching(log.stored.key, ring, log.stored.revision))
                if head.owner and jobs.can_run(head):
                    name = head.id if head.owner == jobs.runs.lifecycle.owner else head.owner
                    is_live = partial(jobs.is_live, head)
                    watches.enter_context(followers.conditions.relying_on(name, is_live, ring))
                elif jobs.can_run(head):
                    seconds = min(seconds, await self._until_due(log, watches))
            await self._bell.wait(seconds)

    async def _until_due(self, log: JobLog, watches: ExitStack) -> float:
        if not self._jobs.runs.lifecycle.accepting:
            return _GLANCE
        watches.enter_context(self._store.followers.watching(log.call_key, self._bell.ring, ABSENT))
        return _LONGEST_NAP if (at := log.head.wake_at) is None else at - await self._store.state.now()

    def _outcome(self, head: JobHead, ending: JobEnded, callee: Callee | None) -> Any:
        if ending.status != "failed":
            self._jobs.forget(head.id)
        if ending.status == "cancelled":
            raise AbortedError(f"The job {head.name!r} was cancelled.")
        if ending.error:
            known = self._execution and self._execution.exceptions
            error = (known or Exceptions(head.id, self._jobs.runs.env.redact)).rebuild(ending.error)
            if ending.in_doubt:
                vars(error)["__notes__"] = [*getattr(error, "__notes__", ()), _doubt(ending.in_doubt)]
            raise error
        try:
            return (callee.load_result if callee else json.loads)(ending.result or "null")
        except ValueError as error:
            raise InvalidStateError(
                f"The result of the job {head.name!r} no longer fits its type ({cause_of(error)}).",
                "Read it from info().",
            ) from None


def _doubt(names: Sequence[str]) -> str:
    return (
        f"These steps stopped half-way, and may have had their effect: {', '.join(names)}. "
        "Find out before job.retry(), which runs them again."
    )


async def delete_job(
    jobs: Jobs, workspace_id: str, name: str, require_open: Callable[[], object]
) -> ErasureReport:
    try:
        address = (await jobs.store.named(workspace_id, name)).address
    except InvalidStateError:
        id = await jobs.store.discard_damaged(workspace_id, name)
    else:
        await JobFollower(jobs, address, require_open).discard()
        id = address.id
    jobs.forget(id)
    jobs.runs.store.followers.wake(id)
    return await finish(jobs.runs.store.empty_trash(id))
