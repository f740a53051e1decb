"""A job's state as the fold of its records. No I/O."""

from collections import defaultdict, deque
from dataclasses import dataclass
from typing import Literal, NamedTuple

from agents_kit._values.decisions import Allow, Decision, Interaction
from agents_kit._values.jobs import JobStatus, StepKind
from agents_kit._values.prompts import keyed_run_id
from agents_kit.journal import _job_records as records
from agents_kit.journal._job_records import JobRecord, Raised, Signalled


@dataclass(slots=True, eq=False)
class Step:
    id: int
    parent: int | None
    lane: int | None
    kind: StepKind
    name: str
    turn: int
    digest: str
    opened_at: float
    opened: int
    """Like `ended` and `dropped`, a place in the order of the job's records."""
    status: Literal["new", "running", "waiting", "completed", "failed"] = "new"
    attempts: int = 0
    failures: int = 0
    """The attempts that count against its `retries`."""
    idempotent: bool = False
    conversation_id: str | None = None
    key: str | None = None
    effects: tuple[str, ...] = ()
    """The tools that a prompt's run had started when it was given up, and that are not safe to repeat."""
    attempted_at: float = 0
    """When its last attempt began, by the job's clock."""
    until: float | None = None
    interaction: Interaction | None = None
    decision: Decision | None = None
    result: str | None = None
    error: Raised | None = None
    blamed: tuple[int, ...] = ()
    signal: Signalled | None = None
    ended: int = 0
    ended_at: float | None = None
    dropped: int = 0
    is_optional: bool = False
    """It answered a failure that has been retried since, so the workflow may not come by it again."""

    @property
    def is_over(self) -> bool:
        return self.status == "completed" or self.status == "failed"

    @property
    def may_have_had_its_effect(self) -> bool:
        """Whether it has begun and not ended, and is not safe to repeat."""
        return (self.status == "running" and not self.idempotent) or bool(self.effects and not self.is_over)


class RunAddress(NamedTuple):
    conversation_id: str
    id: str


def run_of(step: Step) -> RunAddress | None:
    """The run of a prompt that has been started."""
    if step.conversation_id is None or step.key is None:
        return None
    return RunAddress(step.conversation_id, keyed_run_id(step.conversation_id, step.key))


class JobState:
    def __init__(self) -> None:
        self.count = 0
        """Of its records."""
        self.entries = 0
        """Those of the log that it was read from."""
        self.status: JobStatus = "waiting"
        self.arguments = "[]"
        self.steps: dict[int, Step] = {}
        self.children: defaultdict[int | None, list[Step]] = defaultdict(list)
        """By the id of the child workflow or map. The workflow's own are under `None`."""
        self.signals: defaultdict[str, deque[Signalled]] = defaultdict(deque)
        """Those that nothing has taken yet."""
        self.allowed: set[str] = set()
        """The names of the steps whose approval is remembered for this job."""
        self.ending: records.JobEnded | None = None
        self.crashes = 0
        """The owners in a row that were lost before any step ended."""
        self.skew = 0.0
        """The seconds by which the job's clock is ahead, once a test has skipped a sleep."""
        self.updated_at = 0.0

    def apply(self, record: JobRecord) -> None:
        self.count += 1
        self.updated_at = record.at
        match record:
            case records.StepOpened():
                self._open(record)
            case records.StepStarted():
                self._start(self.steps[record.step], record)
            case records.StepEnded():
                self._end(self.steps[record.step], record)
            case records.StepWaiting():
                self._wait(self.steps[record.step], record)
            case records.StepDropped():
                self._drop(self.steps[record.step], record.at)
            case records.RunGivenUp():
                self.steps[record.step].key, self.steps[record.step].effects = None, record.effects
            case records.Withdrawn():
                self.steps[record.step].interaction = None
            case records.Order():
                self._obey(record)
            case _:
                self._move(record)

    def _open(self, it: records.StepOpened) -> None:
        step = Step(it.step, it.parent, it.lane, it.kind, it.name, it.turn, it.digest, it.at, self.count)
        self.steps[step.id] = step
        self.children[step.parent].append(step)

    def _start(self, step: Step, record: records.StepStarted) -> None:
        if step.status != "waiting" or step.key is None:  # Otherwise a prompt goes on after a wait.
            step.attempts, step.attempted_at, step.effects = step.attempts + 1, record.at + self.skew, ()
        step.status, step.idempotent, step.until, step.dropped = "running", record.idempotent, None, 0
        step.conversation_id, step.key = record.conversation_id, record.key

    def _end(self, step: Step, record: records.StepEnded) -> None:
        step.status = "failed" if record.error else "completed"
        step.result, step.error, step.blamed = record.result, record.error, record.blamed or ()
        step.ended, step.until, self.crashes = self.count, None, 0
        if not step.dropped:  # Otherwise the time stays at which the workflow stopped waiting.
            step.ended_at = record.at
        if record.signal is not None:
            step.signal = self.signals[record.signal].popleft()
            step.result = step.signal.payload

    def _wait(self, step: Step, record: records.StepWaiting) -> None:
        step.status, step.until, step.interaction = "waiting", record.until, record.interaction
        if record.error:
            step.error = record.error
            step.failures += 1

    def _drop(self, step: Step, at: float) -> None:
        step.dropped, step.ended_at = self.count, at
        if step.signal:  # The workflow never saw it, so the next wait gets it.
            self.signals[step.signal.name].appendleft(step.signal)
            step.status, step.result, step.signal = "waiting", None, None

    def _obey(self, order: records.Order) -> None:
        match order:
            case records.Signalled():
                self.signals[order.name].append(order.model_copy(update={"at": order.at + self.skew}))
            case records.StepDecided():
                step = self.steps[order.step]
                if step.interaction and step.interaction.id == order.interaction_id:
                    step.interaction, step.decision = None, order.decision
                    if isinstance(order.decision, Allow) and order.decision.remember == "conversation":
                        self.allowed.add(step.name)
            case records.ClockMoved():
                self.skew += order.seconds

    def _move(self, record: JobRecord) -> None:
        match record:
            case records.JobCreated():
                self.arguments = record.arguments
            case records.JobClaimed():
                self.crashes = self.crashes + 1 if self.status == "running" else 0
                self.status = "running"
            case records.JobPaused():
                self.status = record.status
            case records.JobEnded():
                self.status, self.ending = record.status, record
            case records.JobRetried():
                self.status, self.ending = "waiting", None
                self._reset([self.steps[id] for id in record.steps])

    def _reset(self, steps: list[Step]) -> None:
        first_failures: dict[int | None, int] = {}
        for step in steps:
            if step.status == "failed":
                first_failures[step.parent] = min(step.ended, first_failures.get(step.parent, step.ended))
            if step.status != "completed" or step.kind in ("map", "workflow"):
                step.status, step.failures, step.blamed, step.effects = "new", 0, (), ()
                step.until = step.decision = step.result = step.error = step.ended_at = None
            step.dropped = 0
        for parent, since in first_failures.items():
            for step in self.children[parent]:
                step.is_optional |= step.opened > since

    def to_retry(self) -> list[int]:
        """The steps that a retry of this ended job runs again.

        A failure that the workflow caught and went on from stays, or the workflow would take another path
        than the one whose effects it has had.
        """
        assert self.ending
        if self.status == "failed":
            return [step.id for step in self.causes_of(self.ending)]
        maps = [step for step in self._unanswered(None) if step.kind == "map"]
        return [each.id for step in maps for each in self._within(step)]

    def causes_of(self, failure: records.JobEnded) -> list[Step]:
        return self._causes(None, failure.blamed or ())

    def _causes(self, branch: int | None, blamed: tuple[int, ...]) -> list[Step]:
        siblings = self.children[branch]
        chosen = {step.id: step for step in self._unanswered(branch)}
        chosen |= {id: self.steps[id] for id in blamed if self.steps[id].parent == branch}
        since = min((step.ended for step in chosen.values()), default=self.count)
        chosen |= {step.id: step for step in siblings if step.dropped > since}  # As by a `TaskGroup`.
        return [each for step in chosen.values() for each in self._within(step)]

    def _within(self, step: Step) -> list[Step]:
        """A step that went wrong, with what went wrong inside it."""
        if step.dropped:
            return [step, *(each for it in self.children[step.id] if it.dropped for each in self._within(it))]
        if step.kind == "map":
            failed = [item for item in self.children[step.id] if item.status == "failed"]
            return [step, *(each for item in failed for each in self._within(item))] if failed else []
        return [step, *self._causes(step.id, step.blamed)] if step.kind == "workflow" else [step]

    def _unanswered(self, branch: int | None) -> list[Step]:
        """The failures and the maps after whose end neither their own task nor their branch's made a call."""
        steps = self.children[branch]
        last_calls = {_task_of(step): step.opened for step in steps if not step.is_optional}
        return [
            step
            for step in steps
            if (step.status == "failed" or (step.kind == "map" and step.is_over))
            and step.ended > max(last_calls.get(None, 0), last_calls.get(_task_of(step), 0))
        ]


def _task_of(step: Step) -> int | None:
    return step.id if step.lane == records.FIRST_OF_TASK else step.lane
