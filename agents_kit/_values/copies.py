"""Copies for the user's code. Messages are frozen, but the `arguments` of their calls are plain dicts."""

import copy
from collections.abc import Sequence
from typing import TypeVar

from providers_kit import Message, ToolCall

M = TypeVar("M", bound=Message)


def copy_of_call(call: ToolCall) -> ToolCall:
    return call.model_copy(update={"arguments": copy.deepcopy(call.arguments)})


def copy_of_message(message: M) -> M:
    """One that has no arguments cannot be changed, so it is given back itself."""
    if not any(part.type == "tool_call" for part in message.content):
        return message
    content = tuple(copy_of_call(part) if isinstance(part, ToolCall) else part for part in message.content)
    return message.model_copy(update={"content": content})  # type: ignore[return-value]


class LentMessages:
    """Messages for a hook, which may change them without changing the history."""

    def __init__(self, originals: Sequence[Message]) -> None:
        self.copies = tuple(map(copy_of_message, originals))
        self._originals = dict(zip(map(id, self.copies), originals, strict=True))

    def taken_back(self, message: Message) -> Message:
        """The original if it is unchanged, since caches know messages by identity. Otherwise a new copy."""
        original = self._originals.get(id(message))
        if original is not None and (original is message or original.content == message.content):
            return original
        return copy_of_message(message)
