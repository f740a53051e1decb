"""One stretch of a job under one lease: from the workflow's top until it ends or has nothing to do."""

import asyncio
import logging
import time
from functools import partial
from typing import Any

from _kit_core.errors import (
    AbortedError,
    IntegrationError,
    InvalidInputError,
    InvalidStateError,
    KitError,
    LimitError,
    NotFoundError,
)
from _kit_core.loops import Bell
from _kit_core.tasks import CANCEL_GRACE, cancel_and_wait, run_bounded, wait_for_event
from agents_kit._runs.runs import Runs
from agents_kit._store.documents import PAGE
from agents_kit._store.job_views import SHORT_WAIT
from agents_kit._store.jobs import JobLog
from agents_kit._telemetry import traced
from agents_kit._values.runs import failure_of
from agents_kit.journal import _job_records as records
from agents_kit.journal._job_records import JobEnded, JobPaused, JobRecord
from agents_kit.journal._job_state import JobState
from agents_kit.workflows._activity import SETTLING_TURNS, Activity
from agents_kit.workflows._branch import Branch
from agents_kit.workflows._callee import Callee
from agents_kit.workflows._context import JobContext, Turns
from agents_kit.workflows._flow import Flow
from agents_kit.workflows._prompt_runs import close_run
from agents_kit.workflows._raising import Exceptions
from agents_kit.workflows._replay import PUT_RIGHT
from agents_kit.workflows._writer import OvertakenError, Patience, Writer
from storage_kit import ABSENT, Batch

_LINGER = 0.05
"""Seconds for which a job is idle before it gives up its task and lease."""
_LINGER_WITH_TASKS = 1.0
"""A task of the workflow's own may be awaiting something other than the flow."""
_LINGER_PER_STEP = 0.0002
"""Several times what a step takes to replay, so that waits in a loop do not cost quadratic time."""
_PROMPT_RECHECK = 3600
"""A release without workflows may decide a prompt's approval, and tells no job."""
_LAST_CHANCE = 0.3
"""Seconds that running steps get at shutdown's deadline, or after Ctrl-C."""
_DROPPED_GRACE = 5

logger = logging.getLogger("agents_kit")


class JobExecution:
    def __init__(self, runs: Runs, turns: Turns, log: JobLog, callee: Callee | None, *, is_own: bool) -> None:
        """Without a `callee`, it only carries out a cancellation. An `is_own` job was started here."""
        self.log, self.callee = log, callee
        self.done = asyncio.Event()
        self.last: JobEnded | JobPaused | None = None
        """The record with which it gave up the lease, once that is stored."""
        self.fault: Exception | None = None
        """The store's latest, while it keeps the job from going on."""
        self._runs, self._turns, self._is_own = runs, turns, is_own
        self._activity, self._patience = Activity(), Patience(runs.lifecycle, self._note_fault)
        self._writer = Writer(log, self._patience)
        self.exceptions = Exceptions(log.id, runs.env.redact)
        self._job: JobContext | None = None
        self._ending: JobEnded | None = None
        self._heard = ABSENT
        self._has_orders = self._is_cancelled = self._is_retiring = self._is_wanted_gone = False
        self._stop_at = self._close_at = float("inf")

    @property
    def has_got_anywhere(self) -> bool:
        """Whether it is over, or a step has ended since the job last lost its process."""
        return self.done.is_set() or (self._job is not None and not self._job.state.crashes)

    @property
    def has_unread_orders(self) -> bool:
        """One may come while it gives up its lease."""
        return self._has_orders

    def hear_orders(self) -> None:
        """Any thread may call it."""
        self._has_orders = True
        self._activity.bell.ring()

    def retire(self) -> None:
        """Shutdown has begun. Half-way to its deadline no more steps start, so that none is cut short."""
        self._is_retiring = True
        self._close_at = time.monotonic() + self._runs.env.config.lifecycle_timeout / 2
        self._activity.bell.ring()

    def interrupt(self) -> None:
        self._is_retiring = self._activity.is_closing = True
        self._stop_at = min(self._stop_at, time.monotonic() + _LAST_CHANCE)
        self._activity.bell.ring()

    async def settle(self, *, however_long: bool = False) -> None:
        """If it is idle and about to give up its lease, wait for that."""
        if job := self._job:
            self._is_wanted_gone |= however_long
            self._activity.bell.ring()
            left = self._until_parking(job, job.waits.next_at)
            if self._activity.is_stopped or (left is not None and left <= _LINGER_WITH_TASKS):
                await wait_for_event(self.done, _LINGER_WITH_TASKS + CANCEL_GRACE)

    async def until_done_or_stuck(self) -> None:
        with self._runs.store.followers.waking(bell := Bell(), self.log.id):
            while not self.done.is_set():
                await bell.wait()
                if self.fault:
                    raise self.fault

    @traced("invoke_workflow", lambda self, fresh: (self.log.head, self))
    async def run(self, fresh: JobState | None) -> None:
        """`fresh` is the state of a job that has just been created."""
        self._runs.lifecycle.mark_task()
        writing = asyncio.create_task(self._writer.run(), name="agents-kit job log")
        writing.add_done_callback(lambda _: self._activity.bell.ring())
        try:
            last = await self._execute(fresh, writing)
            self._writer.end_with(partial(self._give_up_lease, last))
            await writing
        except (OvertakenError, NotFoundError):
            self.last = None  # Another process has it, or it was deleted.
        except Exception as error:
            self.last = None
            self._note_fault(error)
            logger.warning("%s stopped: %r", self.log.id, error, exc_info=not isinstance(error, KitError))
        finally:
            await cancel_and_wait(writing)

    async def _execute(self, fresh: JobState | None, writing: asyncio.Task[None]) -> JobEnded | JobPaused:
        try:
            self._job = job = await self._patience.until_done(partial(self._load, fresh))
            if not fresh:
                await self._take_orders(job)
        except InvalidStateError as damage:
            if await self._patience.until_done(self.log.is_cancelled):
                return JobEnded(at=time.time(), status="cancelled")
            return JobPaused(at=time.time(), status="blocked", error=failure_of(damage))
        last = await self._see_through(job, writing)
        if isinstance(last, JobEnded):
            await self._close_steps(job, last)
        return _with_doubts(job, last) if isinstance(last, JobEnded) and last.error else last

    async def _load(self, fresh: JobState | None) -> JobContext:
        clock_error = await self._runs.store.state.now() - time.time()
        return JobContext(
            self._runs,
            self._turns,
            self.log,
            fresh or await self.log.fold(),
            self._writer,
            self._patience,
            self._activity,
            self.exceptions,
            self.hear_orders,
            clock_error,
            shows_progress=self._is_own,
        )

    async def _see_through(self, job: JobContext, writing: asyncio.Task[None]) -> JobEnded | JobPaused:
        if self._is_cancelled:
            return JobEnded(at=job.time(), status="cancelled")
        if self.callee is None:
            return JobPaused(at=job.time(), status="interrupted")
        if job.state.crashes > self._runs.env.config.max_recoveries:
            cause = f"The job lost its process {job.state.crashes} times in a row and was given up."
            return _failed(job, LimitError(cause, "Find what kills it, then call retry()."))
        self._activity.enter()
        root = asyncio.create_task(self._run_bounded(job, self.callee))
        try:
            with self._runs.store.followers.watching(self.log.call_key, self.hear_orders, self._heard):
                return await self._attend(job, writing)
        finally:
            await self._stop(job, root)

    async def _run_bounded(self, job: JobContext, callee: Callee) -> None:
        """The inner coroutine is made here, so that a task cancelled unstarted leaves none unawaited."""
        await run_bounded(self._run_root(job, callee), timeout=None, name=f"workflow {callee.name}")

    async def _run_root(self, job: JobContext, callee: Callee) -> None:
        activity, task = self._activity, asyncio.current_task()
        assert task
        activity.tasks.add(task)
        try:
            args = callee.load_arguments(job.state.arguments)
        except InvalidInputError as error:
            if job.state.steps:
                await job.block(error.cause, PUT_RIGHT)
            return self._end(_failed(job, error))  # They never fitted, as when an event brings a bad payload.
        try:
            result = await activity.rest(Branch(job, None).run(partial(callee.function, Flow(job), *args)))
            ending = JobEnded(
                at=job.time(), status="completed", result=job.hidden(callee.dump_result(result))
            )
        except asyncio.CancelledError:
            ending = _failed(job, AbortedError("The workflow let a CancelledError of its own pass."))
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            ending = _failed(job, error)
        if not job.is_stopped and not job.mismatch:
            self._end(ending)
        return None

    def _end(self, ending: JobEnded) -> None:
        self._ending, self._activity.is_closing = ending, True
        self._activity.bell.ring()

    async def _attend(self, job: JobContext, writing: asyncio.Task[None]) -> JobEnded | JobPaused:
        """Take orders and wake waits, until there is cause to stop."""
        activity = self._activity
        while True:
            if writing.done():
                writing.result()
            if self._has_orders:
                await self._take_orders(job)
            now = time.monotonic()
            activity.is_closing |= now >= self._close_at
            if self._is_cancelled:
                return JobEnded(at=job.time(), status="cancelled")
            if activity.is_closing and (not activity.effects or now >= self._stop_at):
                return await self._closing_record(job)
            wake_at = None if activity.is_closing else job.waits.wake(job.now())
            parking = None if activity.is_closing else self._until_parking(job, wake_at)
            if parking is not None and parking <= 0 and await self._stays_idle():
                return self._parking_record(job, wake_at)
            deadline = self._stop_at if activity.is_closing else self._close_at
            delays = (parking, None if wake_at is None else wake_at - job.now(), deadline - now)
            await activity.bell.wait(min(60, *(it for it in delays if it is not None)))

    def _until_parking(self, job: JobContext, wake_at: float | None) -> float | None:
        """The seconds until it gives up its lease, or `None` if it is busy or soon will be."""
        if (since := self._activity.idle_since) is None:
            return None
        linger = _LINGER_WITH_TASKS if self._activity.has_side_tasks else _LINGER
        if not (self._is_retiring or self._is_wanted_gone or job.replay.mismatch):
            linger = max(linger, len(job.state.steps) * _LINGER_PER_STEP)
            if wake_at is not None and wake_at - job.now() < max(linger, SHORT_WAIT):
                return None
        return since + linger - time.monotonic()

    async def _stays_idle(self) -> bool:
        """A loop that was held up makes a result that is on its way look like a long rest."""
        since = self._activity.idle_since
        for _ in range(2 * SETTLING_TURNS):
            await asyncio.sleep(0)
        return self._activity.idle_since == since and not self._has_orders

    def _parking_record(self, job: JobContext, wake_at: float | None) -> JobPaused:
        if mismatch := job.replay.mismatch:
            return JobPaused(at=job.time(), status="blocked", error=failure_of(mismatch))
        has_prompt = any(step.kind == "prompt" for step in job.waits.resting)
        return JobPaused(
            at=job.time(),
            status="waiting",
            wake_at=None if wake_at is None else wake_at - job.state.skew,
            recheck_at=job.time() + _PROMPT_RECHECK if has_prompt else None,
        )

    async def _closing_record(self, job: JobContext) -> JobEnded | JobPaused:
        if job.mismatch:
            return JobPaused(at=job.time(), status="blocked", error=failure_of(job.mismatch))
        if self._ending and self._ending.error and job.bodies and not self._is_retiring:
            await asyncio.wait(job.bodies, timeout=_DROPPED_GRACE)  # Or a retry would run them again.
        return self._ending or JobPaused(at=job.time(), status="interrupted")

    async def _take_orders(self, job: JobContext) -> None:
        self._has_orders = False
        heard, self._is_cancelled, orders = await self._patience.until_done(self._read_orders)
        for order in orders:
            job.obey(order)
        if len(orders) < PAGE:
            self._heard = heard
        else:
            self.hear_orders()

    async def _read_orders(self) -> tuple[int, bool, list[records.Order]]:
        """The call is read first, so that no order which it stands for is missed."""
        return await self.log.call_revision(), await self.log.is_cancelled(), await self.log.orders()

    async def _stop(self, job: JobContext, root: asyncio.Task[Any]) -> None:
        self._activity.is_stopped = self._activity.is_closing = True
        tasks = [task for task in (*self._activity.tasks, *job.bodies) if task.cancel()]
        try:
            if tasks:
                await asyncio.wait(tasks, timeout=CANCEL_GRACE * 1.5)
        finally:
            await cancel_and_wait(root)

    async def _close_steps(self, job: JobContext, last: JobEnded) -> None:
        """Nothing of an ended job goes on. Only the runs of failed prompts stay open, for a retry."""
        prompts = []
        for step in job.state.steps.values():
            job.withdraw(step)
            if step.key and (not step.is_over or (step.error and last.status == "cancelled")):
                prompts.append(step)
        closing = (self._patience.until_done(partial(close_run, job, step)) for step in prompts)
        for record in filter(None, await asyncio.gather(*closing)):
            if last.error:  # It names their tools. No await follows, so both share a commit.
                job.write(record)

    async def _give_up_lease(self, last: JobEnded | JobPaused, batch: Batch) -> JobRecord:
        if isinstance(last, JobPaused) and not await self.log.end_call(batch, self._heard):
            last = last.model_copy(update={"wake_at": last.at})
        self.last = last
        return last

    def _note_fault(self, error: Exception) -> None:
        is_kits = isinstance(error, KitError)
        self.fault = error if is_kits else IntegrationError(f"The state store failed: {error!r}.")
        self._runs.store.followers.wake(self.log.id)


def _failed(job: JobContext, error: BaseException) -> JobEnded:
    raised, blamed = job.exceptions.describe(error), job.exceptions.blamed(error)
    return JobEnded(at=job.time(), status="failed", error=raised, blamed=blamed or None)


def _with_doubts(job: JobContext, failure: JobEnded) -> JobEnded:
    steps = [step for step in job.state.steps.values() if step.may_have_had_its_effect]
    steps += [step for step in job.state.causes_of(failure) if step.effects]
    names = {f"{it.name} (which ran {', '.join(it.effects)})" if it.effects else it.name for it in steps}
    return failure.model_copy(update={"in_doubt": tuple(sorted(names)) or None})
