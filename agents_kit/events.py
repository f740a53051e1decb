"""The one event stream. Every event is a frozen value with a `type`; `parse_event` reads its JSON back.

An event with a `position` comes from that journal record, so it is final and can be replayed.
The others describe work in flight and are never stored.
"""

import logging
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter, ValidationError

from _kit_core.errors import InvalidInputError
from _kit_core.values import Value, describe_faults
from agents_kit._values.conversations import AuditEntry, CompactionResult, Notification
from agents_kit._values.prompts import QueuedMessage
from agents_kit._values.runs import Failure, PromptResponse, RunStatus
from agents_kit._values.workspaces import Defaults
from providers_kit import HostedCall, HostedResult, Message, ToolCall, ToolMessage, Usage

__all__ = [
    "ArgumentsDelta",
    "Audit",
    "CompactionEnd",
    "CompactionStart",
    "ConfigUpdate",
    "Delegated",
    "Event",
    "HostedToolEnd",
    "HostedToolStart",
    "Lagged",
    "MessageEnd",
    "MessageStart",
    "Notice",
    "Observer",
    "QueueUpdate",
    "Retry",
    "RunEnd",
    "RunFailed",
    "RunStart",
    "TextDelta",
    "ThinkingDelta",
    "ToolEnd",
    "ToolStart",
    "ToolUpdate",
    "TurnEnd",
    "TurnStart",
    "UsageUpdate",
    "log_audit",
    "parse_event",
]


class _Event(Value):
    conversation_id: str
    run_id: str | None = None
    position: int | None = None


class RunStart(_Event):
    """A run began, or went on after a pause."""

    type: Literal["run_start"] = "run_start"
    resumed: bool = False


class RunEnd(_Event):
    """A run completed, or waits for decisions."""

    type: Literal["run_end"] = "run_end"
    response: PromptResponse


class RunFailed(_Event):
    """A run stopped without an answer."""

    type: Literal["run_failed"] = "run_failed"
    status: RunStatus
    error: Failure


class TurnStart(_Event):
    """A model call is about to be made."""

    type: Literal["turn_start"] = "turn_start"
    model: str


class TurnEnd(_Event):
    """A reply and the results of all its calls are stored."""

    type: Literal["turn_end"] = "turn_end"


class MessageStart(_Event):
    """The model's reply has begun to arrive."""

    type: Literal["message_start"] = "message_start"


class TextDelta(_Event):
    """More text of the reply."""

    type: Literal["text_delta"] = "text_delta"
    text: str


class ThinkingDelta(_Event):
    """More of the model's reasoning."""

    type: Literal["thinking_delta"] = "thinking_delta"
    text: str


class ArgumentsDelta(_Event):
    """More of the JSON arguments of the reply's call number `index`. Only `run.events()` gives it."""

    type: Literal["arguments_delta"] = "arguments_delta"
    index: int
    call_id: str
    name: str
    text: str


class HostedToolStart(_Event):
    """The model's vendor searches or fetches, within the reply. Only `run.events()` gives it."""

    type: Literal["hosted_tool_start"] = "hosted_tool_start"
    call: HostedCall


class HostedToolEnd(_Event):
    """A hosted call has its result. Only `run.events()` gives it."""

    type: Literal["hosted_tool_end"] = "hosted_tool_end"
    result: HostedResult


class MessageEnd(_Event):
    """A message of the user or the model is stored."""

    type: Literal["message_end"] = "message_end"
    message: Message


class Retry(_Event):
    """A model call failed and is tried again, so the deltas since `MessageStart` are void."""

    type: Literal["retry"] = "retry"
    attempt: int
    delay: float
    reason: str
    fallback: str | None = None


class ToolStart(_Event):
    """A tool is about to run."""

    type: Literal["tool_start"] = "tool_start"
    call: ToolCall


class ToolUpdate(_Event):
    """A tool reported progress."""

    type: Literal["tool_update"] = "tool_update"
    call_id: str
    text: str


class ToolEnd(_Event):
    """A call has its result. A call that was refused ends without having started."""

    type: Literal["tool_end"] = "tool_end"
    result: ToolMessage


class CompactionStart(_Event):
    """Older turns are being summarised."""

    type: Literal["compaction_start"] = "compaction_start"
    reason: Literal["manual", "threshold", "overflow"]


class CompactionEnd(_Event):
    """A compaction is stored, or it failed with `error` and changed nothing."""

    type: Literal["compaction_end"] = "compaction_end"
    result: CompactionResult | None = None
    error: Failure | None = None


class UsageUpdate(_Event):
    """Tokens were used; `total` is the run's so far."""

    type: Literal["usage"] = "usage"
    usage: Usage
    total: Usage


class QueueUpdate(_Event):
    """A queued message was added, delivered or withdrawn."""

    type: Literal["queue_update"] = "queue_update"
    id: str
    change: Literal["added", "delivered", "withdrawn"]
    message: QueuedMessage | None = None


class ConfigUpdate(_Event):
    """The conversation's defaults changed."""

    type: Literal["config_update"] = "config_update"
    defaults: Defaults


class Notice(_Event):
    """A notification that no other event stands for: an interaction, a file change, or a tool's own."""

    type: Literal["notice"] = "notice"
    notification: Notification


class Audit(_Event):
    """A decision was added to the audit trail."""

    type: Literal["audit"] = "audit"
    entry: AuditEntry


class Delegated(_Event):
    """An event of the child conversation that carries out a call."""

    type: Literal["delegated"] = "delegated"
    call_id: str
    event: "Event"


class Lagged(_Event):
    """This reader fell so far behind that its oldest events were dropped."""

    type: Literal["lagged"] = "lagged"
    dropped: int


Event = Annotated[
    RunStart
    | RunEnd
    | RunFailed
    | TurnStart
    | TurnEnd
    | MessageStart
    | TextDelta
    | ThinkingDelta
    | ArgumentsDelta
    | HostedToolStart
    | HostedToolEnd
    | MessageEnd
    | Retry
    | ToolStart
    | ToolUpdate
    | ToolEnd
    | CompactionStart
    | CompactionEnd
    | UsageUpdate
    | QueueUpdate
    | ConfigUpdate
    | Notice
    | Audit
    | Delegated
    | Lagged,
    Field(discriminator="type"),
]

Observer = Callable[[Event], Awaitable[object] | object]
"""Is given every event of an agent's own work, in order, apart from the runs so that it cannot stall one."""


@cache
def _adapter() -> TypeAdapter[Event]:
    return TypeAdapter(Event)


def parse_event(text: str | bytes) -> Event:
    """Read the JSON of `event.model_dump_json()`."""
    try:
        return _adapter().validate_json(text)
    except ValidationError as error:
        raise InvalidInputError(f"This is not the JSON of an event: {describe_faults(error)}.") from None


async def log_audit(event: Event) -> None:
    """An observer that writes each decision to the `agents_kit.audit` logger, without its arguments."""
    if isinstance(event, Audit):
        entry = event.entry
        logging.getLogger("agents_kit.audit").info(
            "%s %r by %r in %s (%r)",
            entry.decision,
            entry.subject,
            entry.by,
            event.conversation_id,
            entry.reason,
        )
