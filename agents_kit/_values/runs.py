"""What a run gives back, and what recovery and repair say of one."""

from collections.abc import Callable, Collection
from typing import Any, Generic, Literal, NamedTuple

from pydantic import Field
from typing_extensions import TypeVar

from _kit_core import errors
from _kit_core.values import Value
from agents_kit._values import displays
from agents_kit._values.decisions import Interaction
from agents_kit._values.knowledge import KnowledgeHit
from providers_kit import StopReason, ToolCall, ToolMessage, Usage

T = TypeVar("T", default=Any)
_MAX_ERROR_CHARACTERS = 100_000

Pause = Literal["waiting", "failed", "interrupted"]
"""The states from which `resume` goes on."""
Ending = Literal["completed", "aborted", "timed_out", "limit_reached", "abandoned"]
RunStatus = Literal["running", Pause, Ending]


class PromptResponse(Value, Generic[T]):
    """The answer of a run, or the decisions that it waits for."""

    run_id: str
    status: Literal["completed", "waiting"]
    output: str = ""
    structured: T
    """The validated answer when an `output_type` was given and the run completed; otherwise `None`."""
    citations: list[KnowledgeHit]
    pending: list[Interaction]
    usage: Usage
    stop_reason: StopReason | None = None
    model: str | None = None
    """The model that replied last, which shows when a fallback was used."""
    unknown_outcomes: list[ToolCall]
    """Calls that started but whose result is not known."""
    agent: str | None = None
    """The specialist that has the conversation after a hand-off."""

    def _repr_html_(self) -> str | None:
        return displays.load().html_of(self)


class Failure(Value):
    """An error as it is stored. `kind` is the name of its class."""

    kind: str
    message: str


class FailedAttempt(Value):
    """An attempt of a model call, after which the provider waited `delay` seconds and tried again."""

    at: float
    delay: float
    reason: str


def failure_of(error: errors.KitError) -> Failure:
    """An error as a record can hold it, however much of an outside reply it quotes."""
    kind = next(base for base in type(error).__mro__ if getattr(errors, base.__name__, None) is base)
    message = str(error)[:_MAX_ERROR_CHARACTERS].encode("utf-8", "replace").decode()
    return Failure(kind=kind.__name__, message=message)


def error_of(failure: Failure) -> errors.KitError:
    kind: type[errors.KitError] = getattr(errors, failure.kind, errors.IntegrationError)
    return kind(failure.message)


class ToolCallInfo(Value):
    """A call with the arguments that it ran with, and its result once it has one."""

    call: ToolCall
    result: ToolMessage | None = None
    started_at: float | None = None
    ended_at: float | None = None
    traceback: str | None = Field(default=None, repr=False, exclude=True)
    """Of the exception that the tool raised. It is for the developer, so a dump leaves it out."""

    def __eq__(self, other: object) -> bool:
        """Without the traceback, so that a run equals what is read back from its dump."""
        if not isinstance(other, ToolCallInfo):
            return NotImplemented
        return dict(self, traceback=None) == dict(other, traceback=None)


class RunInfo(Value):
    """One prompt with all that came of it. Times are seconds since the epoch."""

    id: str
    conversation_id: str
    status: RunStatus
    prompt: str
    output: str
    context: Any = None
    model: str | None = None
    agent: str | None = None
    tool_calls: list[ToolCallInfo]
    citations: list[KnowledgeHit]
    usage: Usage
    error: Failure | None = None
    started_at: float
    updated_at: float


class RecoveredRun(Value):
    """What `Agent.recover` found in one conversation or job, and what came of it."""

    workspace_id: str
    conversation_id: str
    run_id: str | None
    status: Literal[RunStatus, "skipped"]
    detail: str | None = None
    """Why the run was skipped or did not complete."""
    unknown_outcomes: list[ToolCall]

    @property
    def job_id(self) -> str | None:
        """Set for a job. `conversation_id` and `run_id` then hold this id too."""
        return self.conversation_id if self.conversation_id.startswith("job_") else None


class Problem(Value):
    """A run or job that will not end by itself, or a tool that this process withholds."""

    kind: Literal["lost_owner", "interrupted", "stalled", "failed", "broken_tool"]
    detail: str
    workspace_id: str | None = None
    conversation_id: str | None = None
    run_id: str | None = None
    job_id: str | None = None
    tool: str | None = None
    failures: int = 0
    """Its crashes or faults in a row so far."""
    retry_at: float | None = None
    """When it is next tried, in seconds since the epoch. `None` means as soon as a worker has room."""


class RepairResult(Value):
    problem: Problem
    outcome: Literal["resumed", "ended", "restored", "skipped"]
    detail: str | None = None
    """Why it was ended or skipped."""


class TracedRun(NamedTuple):
    """What spans say of a run."""

    agent_id: str
    agent_name: str | None
    workspace_id: str
    conversation_id: str
    id: str
    secrets: Callable[[], Collection[str]]
    outcome: Callable[[], tuple[str, str | None]]
    """Its status, and the kind of the error that stopped it."""
    checks_output: bool
