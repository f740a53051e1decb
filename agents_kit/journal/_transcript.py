"""Messages as the lines of text that a model is given to summarise."""

import json
from collections.abc import Iterable

from agents_kit.journal._state import ConversationState
from agents_kit.journal._steps import clip
from providers_kit import AssistantMessage, Message, UserMessage

_TOOL_TEXT_TOKENS = 1000


def material_of(state: ConversationState, lines: Iterable[str]) -> str:
    """What the requests for a summary quote from: the summary so far, and the transcript."""
    return "\n\n".join([state.compaction.result.summary if state.compaction else "", *lines])


def transcript_line(message: Message) -> str:
    if isinstance(message, UserMessage):
        files = "".join(
            f"User attached {file.name!r}: {_shortened(file.text, 4 * _TOOL_TEXT_TOKENS)}\n"
            for file in message.files
        )
        return f"{files}User: {_shortened(message.text, 16 * _TOOL_TEXT_TOKENS)}"
    if isinstance(message, AssistantMessage):
        calls = (
            f"{call.name}({json.dumps(call.arguments, ensure_ascii=False)})" for call in message.tool_calls
        )
        actions = "".join(f"\nAssistant called {_shortened(call, _TOOL_TEXT_TOKENS)}" for call in calls)
        return f"Assistant: {message.text}{actions}"
    return f"Result of {message.name}: {_shortened(message.text, _TOOL_TEXT_TOKENS)}"


def _shortened(text: str, tokens: int) -> str:
    start = clip(text, tokens)
    return start if start == text else f"{start} [...]"
