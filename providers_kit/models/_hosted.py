"""What a request may hold of the work of hosted tools.

A vendor takes back only its own opaque parts, each call with its result, and only while the tool is declared.
A history can break any of these rules after an abort, a compaction or a change of model or of tools.
"""

from collections.abc import Container, Sequence
from typing import NamedTuple

from _kit_core.errors import UnsupportedError
from providers_kit._messages import (
    AssistantMessage,
    AssistantPart,
    HostedCall,
    HostedResult,
    Message,
    Text,
    ToolCall,
    UserMessage,
    hosted_calls,
)
from providers_kit._protocol import HostedTool, ModelRequest
from providers_kit._tokens import Memo

_GO_ON = UserMessage(content=(Text(text="Go on from where you stopped."),))


class Recipient(NamedTuple):
    """Where a request with hosted tools is going."""

    selector: str
    origin: str
    """The `origin` of the replies whose opaque parts it takes."""
    names: frozenset[str]
    """The hosted tools whose calls it takes."""


def hosted_tools(request: ModelRequest) -> list[HostedTool]:
    return [tool.hosted for tool in request.tools if tool.hosted]


def not_hosted(selector: str, name: str) -> UnsupportedError:
    return UnsupportedError(
        f"{selector} has no hosted {name}, which only a model's own vendor can run.",
        "Use a model of anthropic, openai-responses or grok, or for search deepseek. "
        "Or leave the tool out, as with tool_selection, and search through a tool of your own or of MCP.",
    )


def hosted_marks(messages: Sequence[Message]) -> list[str]:
    """What each reply that has opaque parts is known by, once a vendor has refused them."""
    return [
        _mark(message) for message in messages if isinstance(message, AssistantMessage) and message.origin
    ]


def current_turn(messages: Sequence[Message]) -> list[AssistantMessage]:
    """The replies since the user last spoke, the latest first."""
    replies = []
    for message in reversed(messages):
        if isinstance(message, UserMessage):
            break
        if isinstance(message, AssistantMessage):
            replies.append(message)
    return replies


def has_hosted_work(messages: Sequence[Message]) -> bool:
    return any(type(message) is AssistantMessage and message.origin for message in messages) or (
        bool(messages) and _is_paused(messages[-1])
    )


def fit_hosted(messages: Sequence[Message], to: Recipient | None, refused: Container[int]) -> list[Message]:
    """The messages with only what the recipient takes back. A reply that keeps its `origin` is its own."""
    own = [message if _may_return(message, to, refused) else _plain(message) for message in messages]
    fitted = _without_loose_ends(own, to) if to else own
    if _is_paused(last := fitted[-1]) and not _vendor_resumes(last):
        fitted.append(_GO_ON)
    return fitted


def _is_paused(message: Message) -> bool:
    return isinstance(message, AssistantMessage) and message.stop_reason == "paused"


def _vendor_resumes(message: Message) -> bool:
    """Any other reply at the end of a request would be taken for text to complete, or be refused."""
    if not (isinstance(message, AssistantMessage) and message.origin and message.content):
        return False
    return isinstance(message.content[-1], HostedCall | HostedResult)


def _may_return(message: Message, to: Recipient | None, refused: Container[int]) -> bool:
    if not isinstance(message, AssistantMessage) or message.origin is None:
        return True
    return to is not None and message.origin == to.origin and hash(_mark(message)) not in refused


def _mark(reply: AssistantMessage) -> str:
    ids = " ".join(part.id if isinstance(part, HostedCall) else part.call_id for part in reply.hosted)
    return f"hosted {ids or reply.text}"


@Memo
def _plain(reply: Message) -> Message:
    """Its reasoning goes too, since a vendor ties that to the calls that it led to."""
    text = [Text(text=reply.text)] if reply.text else []
    calls = [part for part in reply.content if isinstance(part, ToolCall)]
    return reply.model_copy(update={"content": (*text, *calls), "origin": None, "container": None})


def _without_loose_ends(messages: list[Message], to: Recipient) -> list[Message]:
    """Leave out a call without its result, a result without its call, and a citation without its result."""
    whole = _whole_calls(messages, to)
    found: set[str] = set()
    fitted: list[Message] = []
    for message in messages:
        if isinstance(message, AssistantMessage) and message.origin:
            content = tuple(kept for part in message.content if (kept := _kept(part, whole, found)))
            if content != message.content:
                message = message.model_copy(update={"content": content})
        fitted.append(message)
    return fitted


def _whole_calls(messages: list[Message], to: Recipient) -> set[str]:
    """The ids of the calls that have a result, and of those that the vendor is about to run."""
    replies = (message for message in messages if isinstance(message, AssistantMessage) and message.origin)
    parts = [part for reply in replies for part in reply.hosted]
    called = {part.id for part in parts if isinstance(part, HostedCall) and part.name in to.names}
    settled = {part.call_id for part in parts if isinstance(part, HostedResult)}
    if (turn := current_turn(messages)) and turn[0].model == to.selector:
        settled.update(call.id for call in hosted_calls(turn[0]))
    return called & settled


def _kept(part: AssistantPart, whole: set[str], found: set[str]) -> AssistantPart | None:
    """`found` gathers the URLs of the results that are kept."""
    if isinstance(part, HostedCall):
        return part if part.id in whole else None
    if isinstance(part, HostedResult):
        if part.call_id not in whole:
            return None
        found.update(source.url for source in part.sources)
    elif isinstance(part, Text) and part.opaque and any(source.url not in found for source in part.sources):
        return part.model_copy(update={"opaque": None})
    return part
