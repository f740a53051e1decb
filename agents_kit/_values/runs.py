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
"""Where a run stands.

- `"running"`: a live process is carrying it out.
- `"waiting"`, `"failed"` and `"interrupted"`: it needs a decision, met a fault, or lost its process or
  caller. `Conversation.resume` goes on with it.
- `"completed"`: it has its answer.
- `"aborted"`, `"timed_out"` and `"limit_reached"`: it has ended for good without one.
- `"abandoned"`: it was unfinished, and a new prompt, an undo or repair closed it.
"""


class PromptResponse(Value, Generic[T]):
    """The answer of a run, or the decisions that it waits for."""

    run_id: str
    """What `Conversation.get_run` takes."""
    status: Literal["completed", "waiting"]
    """`"waiting"` means that the run needs the decisions in `pending`. Any other stop raises an error."""
    output: str = ""
    """The text of the answer. While the run waits, that of the model's last reply, which may be empty."""
    structured: T
    """The validated answer when an `output_type` was given and the run completed; otherwise `None`."""
    citations: list[KnowledgeHit]
    """The passages of knowledge that were added to the prompt, and the web pages that the model used."""
    pending: list[Interaction]
    """The approvals and questions that the run waits for. It is empty once the run has completed."""
    usage: Usage
    """The tokens and cost of the whole run so far, with its delegated tasks and summaries."""
    stop_reason: StopReason | None = None
    """Why the last reply ended, such as `"length"` if it was cut off. `None` if there is no reply yet."""
    model: str | None = None
    """The `provider/name` of the model that replied last, which may be a fallback. `None` if none has."""
    unknown_outcomes: list[ToolCall]
    """The tool calls that started but whose result is not known. Each may have had its effect."""
    agent: str | None = None
    """The name of the specialist that has the conversation after a hand-off, or `None`."""

    def _repr_html_(self) -> str | None:
        return displays.load().html_of(self)


class Failure(Value):
    """An error as it is stored. `kind` is the name of its class."""

    kind: str
    """The name of the error's class, such as `"DeadlineError"`."""
    message: str
    """The error's whole message: its cause, and then its remedy if it has one."""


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
    """The tool's name and the arguments, after any change by the `before_tool` hook."""
    result: ToolMessage | None = None
    """What the model was given back, or `None` until the call has ended."""
    started_at: float | None = None
    """When the tool started, in seconds since the epoch. `None` if it has not, as after a denial."""
    ended_at: float | None = None
    """When the result was stored, in seconds since the epoch, or `None` until then."""
    traceback: str | None = Field(default=None, repr=False, exclude=True)
    """The traceback of an exception that the tool raised, or `None`. `model_dump` leaves it out."""

    def __eq__(self, other: object) -> bool:
        """Without the traceback, so that a run equals what is read back from its dump."""
        if not isinstance(other, ToolCallInfo):
            return NotImplemented
        return dict(self, traceback=None) == dict(other, traceback=None)


class RunInfo(Value):
    """One prompt with all that came of it. Times are seconds since the epoch."""

    id: str
    """What `Conversation.get_run` takes, such as `run_0a1b...`."""
    conversation_id: str
    """The conversation that listed it. A fork also lists the runs that it began with."""
    status: RunStatus
    """Whether it is running, is paused or has ended."""
    prompt: str
    """The text that started it."""
    output: str
    """The text of its answer. It is empty while there is none."""
    context: Any = None
    """The JSON that the prompt was given as `context`, or `None`."""
    model: str | None = None
    """The `provider/name` of the model that replied last, or `None` if none has."""
    agent: str | None = None
    """The name of the specialist that had the conversation at the run's last step, or `None`."""
    tool_calls: list[ToolCallInfo]
    """Each tool call that the model made, in order."""
    citations: list[KnowledgeHit]
    """The passages of knowledge that were added to the prompt, and the web pages that the model used."""
    usage: Usage
    """The tokens and cost of the whole run so far, with its delegated tasks and summaries."""
    error: Failure | None = None
    """What stopped it without an answer, or `None`."""
    started_at: float
    """When it started."""
    updated_at: float
    """When it last stored something."""


class RecoveredRun(Value):
    """What `Agent.recover` found in one conversation or job, and what came of it."""

    workspace_id: str
    """The workspace of the conversation or job."""
    conversation_id: str
    """The conversation that had the unfinished run, or the job."""
    run_id: str | None
    """The unfinished run, or the job. It is `None` if the conversation could not be read."""
    status: Literal[RunStatus, "skipped"]
    """Where it stands now. `"skipped"` means that this agent could not take it up."""
    detail: str | None = None
    """Why it was skipped or did not complete, or `None`."""
    unknown_outcomes: list[ToolCall]
    """The tool calls that were cut short. Each may or may not have had its effect."""

    @property
    def job_id(self) -> str | None:
        """The job that was found, or `None` for a conversation's run."""
        return self.conversation_id if self.conversation_id.startswith("job_") else None


class Problem(Value):
    """A run or job that will not end by itself, or a tool that this process withholds."""

    kind: Literal["lost_owner", "interrupted", "stalled", "failed", "broken_tool"]
    """What is wrong.

    - `"lost_owner"`: its process is gone.
    - `"interrupted"`: it outlasted a shutdown, or has an idempotency key and its caller was cancelled.
    - `"stalled"`: it has stored nothing for `RepairConfig.stall_timeout`.
    - `"failed"`: a fault stopped the run, or the job is blocked.
    - `"broken_tool"`: a tool failed too often in a row, and is not offered to the model for now.
    """
    detail: str
    """The cause, in words for a person."""
    workspace_id: str | None = None
    """The workspace of the run or job, or `None` for a tool."""
    conversation_id: str | None = None
    """The conversation of the run, or `None` for a job or a tool."""
    run_id: str | None = None
    """The run that has the problem, or `None` for a job or a tool."""
    job_id: str | None = None
    """The job that has the problem, or `None` for a run or a tool."""
    tool: str | None = None
    """The name of the withheld tool, or `None` for a run or a job."""
    failures: int = 0
    """How many crashes or faults in a row the run or tool has had. It is always 0 for a job."""
    retry_at: float | None = None
    """When it is next tried, in seconds since the epoch. `None` means as soon as a worker has room."""


class RepairResult(Value):
    """What `Agent.repair` did about one problem."""

    problem: Problem
    """The problem as it was before the repair."""
    outcome: Literal["resumed", "ended", "restored", "skipped"]
    """A run or job is `"resumed"` or `"ended"`, and a tool `"restored"`. `"skipped"` changes nothing."""
    detail: str | None = None
    """Why it was ended or skipped, or `None`."""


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
