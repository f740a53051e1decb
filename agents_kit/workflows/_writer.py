"""The owner's side of a job's log. Records that are written while a commit is under way share the next."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from itertools import count
from typing import TypeVar

from _kit_core.errors import BusyError, ConflictError, IntegrationError
from _kit_core.loops import Bell
from _kit_core.tasks import NoAnswerError, wait_for_event
from agents_kit._runs.lifecycle import AgentState, Lifecycle
from agents_kit._store.jobs import JobLog
from agents_kit.journal import _job_records as records
from agents_kit.journal._job_records import JobRecord
from storage_kit import Batch

T = TypeVar("T")

_LARGEST_COMMIT = 4_000_000
"""Characters after which no further record joins a commit."""
_QUIET_FAILURES = 2
_FIRST_DELAY, _LONGEST_DELAY = 0.02, 2

logger = logging.getLogger("agents_kit")


class OvertakenError(ConflictError):
    """Another owner has the job."""


class Patience:
    """Keeps trying while the store is away. The job stands still meanwhile, and loses nothing."""

    def __init__(self, lifecycle: Lifecycle, on_fault: Callable[[Exception], None]) -> None:
        self._lifecycle, self._on_fault = lifecycle, on_fault

    async def until_done(self, attempt: Callable[[], Awaitable[T]]) -> T:
        for failures in count(1):
            try:
                return await attempt()
            except (IntegrationError, BusyError, OSError) as error:
                await self.after(error, failures)
        raise AssertionError

    async def after(self, error: Exception, failures: int) -> None:
        """Wait for the next try. During shutdown, this raises the error instead."""
        if failures == _QUIET_FAILURES + 1:
            logger.warning("A job waits for the state store: %s", error)
        if failures > _QUIET_FAILURES or isinstance(error, NoAnswerError):
            self._on_fault(error)
            if self._lifecycle.state in (AgentState.RETIRING, AgentState.TERMINATED):
                raise error
        delay = min(_FIRST_DELAY * 4 ** min(failures - 1, 8), _LONGEST_DELAY)
        await wait_for_event(self._lifecycle.retiring, delay)


class Writer:
    def __init__(self, log: JobLog, patience: Patience) -> None:
        self._log, self._patience = log, patience
        self._lease = log.head.position
        self._queue: list[JobRecord] = []
        self._waiting: list[asyncio.Future[None]] = []
        """For what is in the queue."""
        self._committing: list[asyncio.Future[None]] | None = None
        self._bell = Bell()
        self._last: Callable[[Batch], Awaitable[JobRecord]] | None = None

    def write(self, record: JobRecord) -> None:
        self._queue.append(record)
        self._bell.ring()

    async def flushed(self) -> None:
        """Wait until all that was written is committed. If it never is, the caller gets cancelled."""
        waiting = self._waiting if self._queue else self._committing
        if waiting is not None:
            waiting.append(future := asyncio.get_running_loop().create_future())
            await future

    def end_with(self, last: Callable[[Batch], Awaitable[JobRecord]]) -> None:
        """Make `run` return after one more commit, whose last record gives up the lease."""
        self._last = last
        self._bell.ring()

    async def run(self) -> None:
        while True:
            if not self._queue and not self._last:
                await self._bell.wait()
                continue
            groups, self._queue, last = _in_groups(self._queue), [], self._last
            self._committing, self._waiting = self._waiting, []
            for group in groups:
                await self._commit(group, last if group is groups[-1] else None)
            done, self._committing = self._committing, None
            for future in done:
                if not future.done():
                    future.set_result(None)
            if last:
                return

    async def _commit(
        self, group: list[JobRecord], last: Callable[[Batch], Awaitable[JobRecord]] | None
    ) -> None:
        log, position = self._log, self._log.position

        async def plan(batch: Batch) -> Sequence[JobRecord]:
            if log.head.position != self._lease:
                raise OvertakenError(f"Another process has taken over {log.id}.")
            if log.position > position:  # Only the owner appends, so an earlier try has landed unheard.
                return ()
            return [*group, await last(batch)] if last else group

        await self._patience.until_done(lambda: log.append(plan, refresh=False))


def _in_groups(queue: list[JobRecord]) -> list[list[JobRecord]]:
    groups: list[list[JobRecord]] = [[]]
    size = 0
    for record in queue:
        if size > _LARGEST_COMMIT:
            groups.append([])
            size = 0
        groups[-1].append(record)
        size += _size_of(record)
    return groups


def _size_of(record: JobRecord) -> int:
    if type(record) in (records.StepOpened, records.StepStarted):
        return 200
    if isinstance(record, records.StepEnded) and record.result:
        return 100 + len(record.result)
    return len(record.model_dump_json())
