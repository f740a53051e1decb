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
    """The conversation in which it happened."""
    run_id: str | None = None
    """The run that it belongs to, or `None` if no run was open."""
    position: int | None = None
    """Its place in the conversation's journal, to pass as `after`. `None` if the event is not stored."""


class RunStart(_Event):
    """A run began, or went on after a pause."""

    type: Literal["run_start"] = "run_start"
    """Tells the kinds of event apart."""
    resumed: bool = False
    """`False` at the run's first start, and `True` each time that it goes on."""


class RunEnd(_Event):
    """A run completed, or waits for decisions."""

    type: Literal["run_end"] = "run_end"
    """Tells the kinds of event apart."""
    response: PromptResponse
    """The answer, or the decisions that are pending."""


class RunFailed(_Event):
    """A run stopped without an answer."""

    type: Literal["run_failed"] = "run_failed"
    """Tells the kinds of event apart."""
    status: RunStatus
    """How it stopped. After `"failed"` and `"interrupted"` it can be resumed."""
    error: Failure
    """Why it stopped."""


class TurnStart(_Event):
    """A model call is about to be made."""

    type: Literal["turn_start"] = "turn_start"
    """Tells the kinds of event apart."""
    model: str
    """The model that is asked first. A fallback may reply in its place."""


class TurnEnd(_Event):
    """A reply and the results of all its calls are stored."""

    type: Literal["turn_end"] = "turn_end"
    """Tells the kinds of event apart."""


class MessageStart(_Event):
    """The model's reply has begun to arrive."""

    type: Literal["message_start"] = "message_start"
    """Tells the kinds of event apart."""


class TextDelta(_Event):
    """More text of the reply."""

    type: Literal["text_delta"] = "text_delta"
    """Tells the kinds of event apart."""
    text: str
    """The new piece, to append to those since `MessageStart`."""


class ThinkingDelta(_Event):
    """More of the model's reasoning."""

    type: Literal["thinking_delta"] = "thinking_delta"
    """Tells the kinds of event apart."""
    text: str
    """The new piece, to append to the reasoning so far."""


class ArgumentsDelta(_Event):
    """More of the JSON arguments of the reply's call number `index`. Only `run.events()` gives it."""

    type: Literal["arguments_delta"] = "arguments_delta"
    """Tells the kinds of event apart."""
    index: int
    """Which of the reply's tool calls it belongs to, from 0."""
    call_id: str
    """The id of that call. It is empty until the vendor has given one."""
    name: str
    """The tool that is being called."""
    text: str
    """The new piece of JSON. It is only a preview: the call that counts is in `MessageEnd`."""


class HostedToolStart(_Event):
    """The model's vendor searches or fetches, within the reply. Only `run.events()` gives it."""

    type: Literal["hosted_tool_start"] = "hosted_tool_start"
    """Tells the kinds of event apart."""
    call: HostedCall
    """What the vendor is searching for or fetching."""


class HostedToolEnd(_Event):
    """A hosted call has its result. Only `run.events()` gives it."""

    type: Literal["hosted_tool_end"] = "hosted_tool_end"
    """Tells the kinds of event apart."""
    result: HostedResult
    """The pages that the vendor found, or its error."""


class MessageEnd(_Event):
    """A message of the user or the model is stored."""

    type: Literal["message_end"] = "message_end"
    """Tells the kinds of event apart."""
    message: Message
    """The whole message, as it is stored."""


class Retry(_Event):
    """A model call failed and is tried again, so the deltas since `MessageStart` are void."""

    type: Literal["retry"] = "retry"
    """Tells the kinds of event apart."""
    attempt: int
    """The number of the attempt that failed, from 1 for each model."""
    delay: float
    """Seconds until the next attempt."""
    reason: str
    """Why the attempt failed."""
    fallback: str | None = None
    """The model that is tried next, or `None` if it is the same one."""


class ToolStart(_Event):
    """A tool is about to run."""

    type: Literal["tool_start"] = "tool_start"
    """Tells the kinds of event apart."""
    call: ToolCall
    """The tool's name and the arguments that it runs with."""


class ToolUpdate(_Event):
    """A tool reported progress."""

    type: Literal["tool_update"] = "tool_update"
    """Tells the kinds of event apart."""
    call_id: str
    """The `id` of the call in its `ToolStart`."""
    text: str
    """What the tool gave to `ToolContext.progress`."""


class ToolEnd(_Event):
    """A call has its result. A call that was refused ends without having started."""

    type: Literal["tool_end"] = "tool_end"
    """Tells the kinds of event apart."""
    result: ToolMessage
    """What the model is given back. Its `call_id` names the call."""


class CompactionStart(_Event):
    """Older turns are being summarised."""

    type: Literal["compaction_start"] = "compaction_start"
    """Tells the kinds of event apart."""
    reason: Literal["manual", "threshold", "overflow"]
    """`compact()` was called, the request neared the context window, or the model refused it as too long."""


class CompactionEnd(_Event):
    """A compaction is stored, or it failed with `error` and changed nothing."""

    type: Literal["compaction_end"] = "compaction_end"
    """Tells the kinds of event apart."""
    result: CompactionResult | None = None
    """The summary and what it saved, or `None` if the compaction failed."""
    error: Failure | None = None
    """Why it failed, or `None` if it is stored."""


class UsageUpdate(_Event):
    """Tokens were used; `total` is the run's so far."""

    type: Literal["usage"] = "usage"
    """Tells the kinds of event apart."""
    usage: Usage
    """The tokens and cost that were just added."""
    total: Usage
    """The tokens and cost of the run so far, these included."""


class QueueUpdate(_Event):
    """A queued message was added, delivered or withdrawn."""

    type: Literal["queue_update"] = "queue_update"
    """Tells the kinds of event apart."""
    id: str
    """The `id` of the queued message."""
    change: Literal["added", "delivered", "withdrawn"]
    """What happened to it."""
    message: QueuedMessage | None = None
    """The message if `change` is `"added"`, and otherwise `None`."""


class ConfigUpdate(_Event):
    """The conversation's defaults changed."""

    type: Literal["config_update"] = "config_update"
    """Tells the kinds of event apart."""
    defaults: Defaults
    """All of the conversation's defaults, as they are now."""


class Notice(_Event):
    """A notification that no other event stands for: an interaction, a file change, or a tool's own."""

    type: Literal["notice"] = "notice"
    """Tells the kinds of event apart."""
    notification: Notification
    """The same value that `Conversation.notification_stream` gives."""


class Audit(_Event):
    """A decision was added to the audit trail."""

    type: Literal["audit"] = "audit"
    """Tells the kinds of event apart."""
    entry: AuditEntry
    """The same value that `Conversation.audit` lists."""


class Delegated(_Event):
    """An event of the child conversation that carries out a call."""

    type: Literal["delegated"] = "delegated"
    """Tells the kinds of event apart."""
    call_id: str
    """The parent's tool call that delegated the task."""
    event: "Event"
    """The child's own event. It is a `Delegated` again if the child has delegated in turn."""


class Lagged(_Event):
    """This reader fell so far behind that its oldest events were dropped."""

    type: Literal["lagged"] = "lagged"
    """Tells the kinds of event apart."""
    dropped: int
    """How many events were lost."""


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
"""Any event of a conversation. Its `type` or its class tells which."""

Observer = Callable[[Event], Awaitable[object] | object]
"""A sync or async function that is given each event of an agent's own work, in order.

It runs apart from the runs, so it cannot stall or fail one.
"""


@cache
def _adapter() -> TypeAdapter[Event]:
    return TypeAdapter(Event)


def parse_event(text: str | bytes) -> Event:
    """Read an event back from the JSON of `event.model_dump_json()`.

    Raises:
        InvalidInputError: The text is not the JSON of an event.
    """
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
