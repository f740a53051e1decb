"""The service's limits, and the JSON that it takes and gives."""

from typing import Annotated, Literal

from pydantic import Field, JsonValue, PositiveFloat, PositiveInt

from _kit_core.values import Config, Value
from agents_kit._values.decisions import Decision
from agents_kit._values.runs import Failure, PromptResponse, RunStatus
from agents_kit._values.workspaces import Name

_Label = Annotated[str, Field(min_length=1, max_length=1000)]


class ServiceLimits(Config):
    """What the service refuses. The length of queues is the agent's `queue_limit`."""

    max_body_bytes: PositiveInt = 1024 * 1024
    """The largest body that a request may have."""
    max_depth: int = Field(default=32, ge=2, le=100)
    """How deeply the arrays and objects of a body may nest."""
    max_requests: PositiveInt = 1024
    """The requests that may be open at once, streams included."""
    max_requests_per_user: PositiveInt = 128
    """Of those, how many may be from one `Caller` with a user."""
    body_timeout: PositiveFloat = 30
    """Seconds in which a body must arrive, and in which a client must take each part of a response."""
    header_timeout: PositiveFloat = 10
    """Seconds in which a request's headers must arrive. It holds for `serve`, which owns the sockets."""
    max_memory_bytes: PositiveInt = 128 * 1024 * 1024
    """What the bodies and responses of the open requests may take together, by estimate."""
    max_jobs: PositiveInt = 256
    """While the server is executing so many jobs, no request starts another. Waiting jobs do not count."""


class Caller(Config):
    """Who sent a request, as the `auth` function has found out."""

    workspace: Name
    """The name of the only workspace that they can reach. It is created on first use."""
    user: Name | None = None
    """The user whose conversations they can reach. With `None`, they reach everything in the workspace."""


class _Body(Value, defer_build=False):
    """FastAPI warns about a body whose schema is built late."""


class IncomingFile(_Body):
    """An attachment. The suffix of its name helps to tell the format."""

    name: Annotated[str, Field(min_length=1, max_length=255)]
    data: str
    """Its bytes, in base64."""
    media_type: str = ""


class IncomingMessage(_Body):
    """A message. Those with the same channel, user, thread and owner share a conversation."""

    text: str
    channel: _Label = "http"
    user: _Label | None = None
    """Required unless `auth` names the caller's user, who is then both `user` and `owner`."""
    thread: _Label | None = None
    owner: Name | None = Field(default=None, exclude_if=lambda owner: owner is None)
    """The `user=` of the conversation, whose notes and approvals are then theirs alone, on every channel."""
    context: dict[str, JsonValue] = Field(default_factory=dict)
    """Handed to tools, hooks and policy rules, with `channel`, `user` and `thread` added."""
    attachments: list[IncomingFile] = Field(default_factory=list, exclude_if=lambda files: not files)


class IncomingDecision(_Body):
    """The answer to an approval or a question. `by` goes in the audit trail."""

    decision: Decision
    by: Name = "user"


class IncomingEvent(_Body):
    """An event for the routines that wait for its name."""

    name: Name
    payload: JsonValue = None


class IncomingJob(_Body):
    """A job to start. If one has this name already, it is resumed."""

    workflow: Name
    """The name of one in the agent's `workflows=`."""
    args: list[JsonValue] = Field(default_factory=list)
    name: Name | None = None


class IncomingSignal(_Body):
    """A signal for one `flow.wait_for` of its name."""

    name: Name
    payload: JsonValue = None


class RunReport(Value):
    """Where a run stands. `response` is set when it completed or waits, and `error` when it stopped."""

    conversation_id: str
    run_id: str
    status: Literal["queued", RunStatus]
    response: PromptResponse | None = None
    error: Failure | None = None


class Deletion(Value):
    """The deletion stands. `left` says by id what could not be erased yet, and why."""

    left: dict[str, str]


class Health(Value):
    """Whether this server takes work."""

    status: Literal["ok", "suspended", "draining", "store_unavailable"]


class ErrorBody(Value):
    """The body of every refusal."""

    error: Failure
