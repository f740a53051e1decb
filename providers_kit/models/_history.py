"""Stored history in a plainer form, for a model that has refused it as it is. The store is not changed."""

from collections.abc import Container, Sequence

from providers_kit._json import dumps
from providers_kit._messages import (
    AssistantMessage,
    Message,
    Text,
    Thinking,
    ToolCall,
    ToolMessage,
    UserMessage,
)

_NO_REASONING = "refused some of its earlier reasoning, which is left out"
_LEFT_OUT = "refused an earlier prompt or result, which is left out"
_AS_TEXT = "refused some earlier tool calls, which are retold as text"


def signatures_in(messages: Sequence[Message]) -> list[str]:
    parts = (part for message in messages for part in message.content)
    return [part.signature for part in parts if isinstance(part, Thinking | ToolCall) and part.signature]


def past_calls(messages: Sequence[Message]) -> list[str]:
    """The calls before the user last spoke, which the work in hand does not depend on."""
    last = max((at for at, message in enumerate(messages) if isinstance(message, UserMessage)), default=0)
    return [
        _mark(part) for message in messages[:last] for part in message.content if isinstance(part, ToolCall)
    ]


def unanswered(messages: Sequence[Message]) -> list[str]:
    """The prompts and results that the user went on from without a reply: all else was accepted once."""
    return [_whole(messages[at]) for at in _unanswered_at(messages)]


def without_refused(messages: Sequence[Message], refused: Container[int]) -> tuple[list[Message], list[str]]:
    """The messages without what was refused of them, and a note on each kind of change."""
    notes: dict[str, None] = {}
    result: list[Message] = []
    left_out = {at for at in _unanswered_at(messages) if hash(_whole(messages[at])) in refused}
    retold = False
    for at, message in enumerate(messages):
        if at in left_out:
            gap = Text(text="[Left out: the vendor refused this.]")
            message, notes[_LEFT_OUT] = message.model_copy(update={"content": (gap,)}), None
        if isinstance(message, AssistantMessage):
            if any(hash(signature) in refused for signature in signatures_in([message])):
                message, notes[_NO_REASONING] = _unsigned(message), None
            if retold := any(hash(_mark(call)) in refused for call in message.tool_calls):
                message, notes[_AS_TEXT] = _calls_as_text(message), None
        elif retold and isinstance(message, ToolMessage):
            message = UserMessage(content=(Text(text=f"[Result of {message.name}]\n"), *message.content))
        result.append(message)
    return result, list(notes)


def merge_roles(messages: Sequence[Message]) -> list[Message]:
    """Join neighbours of one role, which a run that failed leaves behind and some chat templates refuse."""
    merged: list[Message] = []
    for message in messages:
        if isinstance(message, AssistantMessage) and not (message.text or message.tool_calls):
            continue
        if merged and merged[-1].role == message.role != "tool":
            content = (*merged[-1].content, Text(text="\n\n"), *message.content)
            merged[-1] = merged[-1].model_copy(update={"content": content})
        else:
            merged.append(message)
    return merged


def _unanswered_at(messages: Sequence[Message]) -> list[int]:
    found, user_follows = [], False
    for at in reversed(range(len(messages))):
        role = messages[at].role
        if user_follows and role != "assistant":
            found.append(at)
        user_follows = role == "user" or (user_follows and role == "tool")
    return found


def _whole(message: Message) -> str:
    return f"{message.role} {message.text}"


def _mark(call: ToolCall) -> str:
    """More than its id, which some servers count from zero in every conversation."""
    return f"{call.id} {call.name} {call.arguments}"


def _unsigned(message: AssistantMessage) -> AssistantMessage:
    content = tuple(
        part.model_copy(update={"signature": None}) if isinstance(part, ToolCall) else part
        for part in message.content
        if not isinstance(part, Thinking)
    )
    return message.model_copy(update={"content": content})


def _calls_as_text(message: AssistantMessage) -> AssistantMessage:
    calls = (f"[Called {call.name} with {dumps(call.arguments).decode()}]" for call in message.tool_calls)
    return message.model_copy(update={"content": (Text(text="\n".join([message.text, *calls]).strip()),)})
