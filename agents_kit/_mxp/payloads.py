"""The JSON in frames. Fields that we do not know are ignored, as other implementations ignore ours."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, ValidationError

from _kit_core.errors import ProtocolError
from _kit_core.values import Value, describe_faults
from agents_kit._values.workspaces import Name


class Payload(Value, extra="ignore"):
    def to_bytes(self) -> bytes:
        return self.model_dump_json(exclude_none=True).encode()


P = TypeVar("P", bound=Payload)


def parse(kind: type[P], data: bytes) -> P:
    try:
        return kind.model_validate_json(data)
    except ValidationError as error:
        raise ProtocolError(f"Invalid payload: {describe_faults(error):.300}.") from None


class CallMessage(Payload):
    role: Literal["system", "user", "assistant"]
    content: str


class Call(Payload):
    messages: list[CallMessage] = Field(min_length=1, max_length=100, fail_fast=True)
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    max_output_tokens: Annotated[int, Field(gt=0, lt=2**32)] | None = None
    tools: list[Any] | None = None
    remote_depth: int = Field(default=0, ge=0, lt=2**32)
    """Our own addition: how many calls between agents have led to this one."""


class Pending(Payload):
    id: str
    kind: str
    tool: str | None = None


class Answer(Payload):
    """Our reply to a call. MXP leaves its shape open."""

    status: Literal["completed", "waiting"]
    output: str
    conversation_id: str
    run_id: str
    pending: list[Pending] | None = None
    unknown_outcomes: list[str] | None = None


class Code(StrEnum):
    """Those of our error frames."""

    INVALID_REQUEST = "invalid_request"
    TOOLS_REFUSED = "tools_refused"
    CONFLICT = "conflict"
    BUSY = "busy"
    FAILED = "failed"
    STOPPED = "stopped"
    TOO_LARGE = "reply_too_large"


class Error(Payload):
    error: str
    code: str


class Register(Payload):
    id: Name
    name: Name
    capabilities: list[Name] = Field(max_length=256, fail_fast=True)
    address: str
    metadata: dict[str, str] = Field(default_factory=dict)


class Registered(Payload):
    success: bool
    agent_id: str
    message: str = ""


class Heartbeat(Payload):
    agent_id: Name


class HeartbeatReply(Payload):
    success: bool
    needs_register: bool
    agent_id: str
    timestamp: datetime
    message: str | None = None


class Discover(Payload):
    capability: Name


class AgentRecord(Payload):
    id: str
    name: str
    version: str
    capabilities: list[str]
    address: str
    status: str
    last_heartbeat: datetime
    registered_at: datetime
    description: str | None = None
    tags: list[str] | None = None


class Discovered(Payload):
    capability: str
    agents: list[AgentRecord]
    count: int
    omitted: int | None = None
    """Our own addition: how many more there are than fit a datagram."""


class AuditEvent(Payload):
    agent_id: str
    subject: str
    decision: Literal["Deny", "Escalate"]
    reason: str
    approvers: list[str]
    metadata: dict[str, str]
