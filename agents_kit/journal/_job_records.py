"""The records of a job's log. This is a storage format. Results and payloads are JSON, held as text."""

from collections.abc import Sequence
from functools import cache
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter, ValidationError

from _kit_core.values import Value, describe_faults, read_stored
from agents_kit._values.decisions import Decision, Interaction
from agents_kit._values.jobs import JobEnding, JobPause, StepKind
from agents_kit._values.runs import Failure
from agents_kit.journal._records import damaged

FIRST_OF_TASK = 0
"""The lane of the first call of a task that the workflow's own code started."""


class Raised(Value):
    """An exception, with what it takes to raise it again in another process."""

    kinds: tuple[str, ...]
    """Its class and then the bases, each as `module:name`."""
    message: str
    args: str | None = None
    fields: str | None = None
    members: tuple["Raised", ...] | None = None
    traceback: str | None = None

    @property
    def kind(self) -> str:
        return self.kinds[0].rpartition(":")[2].rpartition(".")[2]


def failure_in(raised: Raised | None) -> Failure | None:
    return Failure(kind=raised.kind, message=raised.message) if raised else None


class _Record(Value):
    at: float


class JobCreated(_Record):
    type: Literal["created"] = "created"
    arguments: str


class JobClaimed(_Record):
    type: Literal["claimed"] = "claimed"
    owner: str


class JobPaused(_Record):
    type: Literal["paused"] = "paused"
    status: JobPause
    wake_at: float | None = None
    recheck_at: float | None = None
    """When it is taken up in case an order was never sent. Users are not shown this."""
    error: Failure | None = None

    @property
    def due_at(self) -> float | None:
        return min((at for at in (self.wake_at, self.recheck_at) if at is not None), default=None)


class JobEnded(_Record):
    type: Literal["ended"] = "ended"
    status: JobEnding
    result: str | None = None
    error: Raised | None = None
    blamed: tuple[int, ...] | None = None
    """The steps whose exceptions led to this one."""
    in_doubt: tuple[str, ...] | None = None
    """The names of the steps that stopped half-way, and that are not safe to repeat."""


class JobRetried(_Record):
    type: Literal["retried"] = "retried"
    steps: tuple[int, ...]


class StepOpened(_Record):
    type: Literal["opened"] = "opened"
    step: int
    parent: int | None = None
    lane: int | None = None
    """`None` in its branch's own task. In another, `FIRST_OF_TASK` and from then on that first step."""
    kind: StepKind
    name: str
    turn: int
    digest: str


class StepStarted(_Record):
    """An attempt. It is committed before the attempt has any effect."""

    type: Literal["started"] = "started"
    step: int
    idempotent: bool = False
    conversation_id: str | None = None
    key: str | None = None
    """The idempotency key of a prompt's run."""


class StepWaiting(_Record):
    """It is not running: it waits for a time, a signal or a decision, or for its next attempt."""

    type: Literal["waiting"] = "waiting"
    step: int
    until: float | None = None
    interaction: Interaction | None = None
    error: Raised | None = None
    """Of the attempt that will be repeated."""


class StepEnded(_Record):
    type: Literal["finished"] = "finished"
    step: int
    result: str | None = None
    error: Raised | None = None
    blamed: tuple[int, ...] | None = None
    signal: str | None = None
    """The name of the signals, of which it takes the oldest as its result."""


class StepDropped(_Record):
    """The workflow cancelled its call, as it does with the loser of a race."""

    type: Literal["dropped"] = "dropped"
    step: int


class RunGivenUp(_Record):
    """A prompt's run cannot go on. This is committed with the error that says so, and a retry starts anew."""

    type: Literal["given_up"] = "given_up"
    step: int
    effects: tuple[str, ...]
    """The tools that it started, and that are not safe to repeat."""


class Withdrawn(_Record):
    type: Literal["withdrawn"] = "withdrawn"
    step: int
    interaction_id: str


class Order(_Record):
    """Comes from outside by way of the job's inbox, since only the owner appends to a running job."""

    inbox: str | None = None
    """The entry that it came from, which goes in the commit that appends it."""


class Signalled(Order):
    type: Literal["signalled"] = "signalled"
    name: str
    payload: str


class StepDecided(Order):
    type: Literal["decided"] = "decided"
    step: int
    interaction_id: str
    decision: Decision
    by: str


class Nudged(Order):
    """The run that a prompt step waits for was decided, or has ended."""

    type: Literal["nudged"] = "nudged"
    step: int


class ClockMoved(Order):
    type: Literal["clock_moved"] = "clock_moved"
    seconds: float


JobRecord = Annotated[
    JobCreated
    | JobClaimed
    | JobPaused
    | JobEnded
    | JobRetried
    | StepOpened
    | StepStarted
    | StepWaiting
    | StepEnded
    | StepDropped
    | RunGivenUp
    | Withdrawn
    | Signalled
    | StepDecided
    | Nudged
    | ClockMoved,
    Field(discriminator="type"),
]


def encode_records(records: Sequence[JobRecord]) -> bytes:
    """The records of one commit share an entry, so a fan-out writes few rows."""
    each = (it.__pydantic_serializer__.to_json(it, exclude_none=True) for it in records)
    return b"[" + b",".join(each) + b"]"


def decode_records(job_id: str, position: int, data: bytes) -> list[JobRecord]:
    try:
        records: list[JobRecord] = read_stored(_adapter(), data)
    except ValidationError as error:
        raise damaged(job_id, position, f"cannot be read ({describe_faults(error):.200})") from None
    return records


@cache
def _adapter() -> TypeAdapter[list[JobRecord]]:
    return TypeAdapter(list[JobRecord])
