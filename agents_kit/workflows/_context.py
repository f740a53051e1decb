"""What the calls of one execution of a job share."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar, cast

from _kit_core.errors import DeadlineError, InvalidStateError
from _kit_core.loops import PerLoop
from agents_kit._runs.runs import Runs
from agents_kit._store.jobs import JobLog
from agents_kit._values.credentials import MARKER
from agents_kit.journal import _job_records as records
from agents_kit.journal._job_records import JobRecord
from agents_kit.journal._job_state import JobState, Step
from agents_kit.workflows._activity import Activity
from agents_kit.workflows._callee import Callee
from agents_kit.workflows._codec import cause_of
from agents_kit.workflows._raising import Exceptions
from agents_kit.workflows._replay import PUT_RIGHT, Replay, Signature
from agents_kit.workflows._waits import Waits
from agents_kit.workflows._writer import Patience, Writer

T = TypeVar("T")

MAX_THREADS = 256
_KEPT_CALLEES = 1024


class Turns:
    """What all jobs of an agent take turns with."""

    def __init__(self, prompt_limit: int) -> None:
        self.prompts = PerLoop(lambda: asyncio.Semaphore(prompt_limit))
        self.threads = PerLoop(lambda: asyncio.Semaphore(MAX_THREADS))


@dataclass(eq=False)
class JobContext:
    runs: Runs
    turns: Turns
    log: JobLog
    state: JobState
    """Includes what is written and not yet committed, so only this execution may see it."""
    writer: Writer
    patience: Patience
    activity: Activity
    exceptions: Exceptions
    hear_orders: Callable[[], None]
    clock_error: float
    """Seconds by which the store's clock is ahead of this machine's."""
    shows_progress: bool

    def __post_init__(self) -> None:
        self.id = self.log.id
        self.replay = Replay(self.state, self.activity)
        self.waits = Waits(self.state, self.activity, self._end_wait)
        self.mismatch: InvalidStateError | None = None
        self.bodies: set[asyncio.Task[Any]] = set()
        """Of plain functions, which run on after their call is cancelled."""
        self.nudged: set[int] = set()
        self.conversations: dict[str, asyncio.Lock] = {}
        self.approver_turn = asyncio.Lock()
        self._task = asyncio.current_task()
        self._obeyed: set[str | None] = set()
        self._callees: dict[Any, Callee] = {}

    @property
    def is_stopped(self) -> bool:
        """Also when the event loop is closing, which cancels all tasks in no order."""
        return self.activity.is_stopped or bool(self._task and self._task.cancelling())

    def time(self) -> float:
        return time.time() + self.clock_error

    def now(self) -> float:
        """The time that the workflow sees."""
        return self.time() + self.state.skew

    def callee(self, function: Callable[..., Any]) -> Callee:
        """A method is a new object at each use. What is kept holds the function, so no id is reused."""
        key = (id(function.__self__), id(function.__func__)) if inspect.ismethod(function) else id(function)
        if (known := self._callees.get(key)) is None:
            if len(self._callees) >= _KEPT_CALLEES:
                self._callees.clear()
            known = self._callees[key] = Callee(function)
        return known

    def write(self, record: JobRecord) -> None:
        self.state.apply(record)
        self.writer.write(record)

    def obey(self, order: records.Order) -> None:
        """An order stays in the inbox until its record is committed, so it may be read again."""
        if order.inbox in self._obeyed:
            return
        self._obeyed.add(order.inbox)
        self.write(cast(JobRecord, order))
        if isinstance(order, records.Signalled):
            self.waits.offer(order.name)
        elif isinstance(order, records.StepDecided | records.Nudged):
            self.nudged.add(order.step)
            if (step := self.state.steps[order.step]).until is None:
                self.waits.rouse(step)

    async def while_busy(self, work: Awaitable[T]) -> T:
        """Await something between calls, which must not look like a rest."""
        self.activity.enter()
        try:
            return await work
        finally:
            self.activity.leave()

    async def give_way(self) -> None:
        await self.while_busy(asyncio.sleep(0))

    def open(self, call: Signature, parent: int | None, turn: int, lane: int | None = None) -> Step:
        id = len(self.state.steps) + 1
        place: dict[str, Any] = {"step": id, "parent": parent, "turn": turn, "lane": lane}
        self.write(records.StepOpened(at=self.time(), **place, **call._asdict()))
        return self.state.steps[id]

    def wait(self, step: Step, **what: Any) -> None:
        self.write(records.StepWaiting(at=self.time(), step=step.id, **what))

    def complete(self, step: Step, result: str | None = None) -> None:
        self.write(records.StepEnded(at=self.time(), step=step.id, result=result and self.hidden(result)))

    def fail(self, step: Step, error: BaseException) -> None:
        raised, blamed = self.exceptions.describe(error), self.exceptions.blamed(error)
        self.write(records.StepEnded(at=self.time(), step=step.id, error=raised, blamed=blamed or None))

    def withdraw(self, step: Step) -> None:
        if step.interaction:
            self.write(records.Withdrawn(at=self.time(), step=step.id, interaction_id=step.interaction.id))

    def hidden(self, result: str) -> str:
        """Without the agent's own credentials. What only looks like one may be the data of the workflow."""
        for secret in self.runs.env.secrets():
            result = result.replace(secret, MARKER)
        return result

    async def outcome(self, step: Step, load: Callable[[str], Any]) -> Any:
        if step.error:
            raise self.exceptions.rebuild(step.error, step.id)
        try:
            return load(step.result or "null")
        except Exception as error:
            await self.block(
                f"The stored result of {step.name!r} no longer fits its type ({cause_of(error)})."
            )

    async def block(self, cause: str, remedy: str = PUT_RIGHT) -> NoReturn:
        """Stop the job. The workflow gets no exception, since a handler might take another path."""
        self.mismatch = self.mismatch or InvalidStateError(cause, remedy)
        self.activity.is_closing = True
        self.activity.bell.ring()
        await self.activity.rest(asyncio.get_running_loop().create_future())
        raise AssertionError

    def _end_wait(self, step: Step, signal: str | None) -> None:
        if signal is not None:
            self.write(records.StepEnded(at=self.time(), step=step.id, signal=signal))
        elif step.kind == "sleep":
            self.complete(step)
        else:
            self.fail(step, DeadlineError(f"The signal {step.name!r} did not come in time."))
