"""Messages as the lines of text that a model is given to summarise."""

import json
from collections.abc import Iterable

from agents_kit.journal._state import ConversationState
from agents_kit.journal._steps import clip
from providers_kit import AssistantMessage, HostedResult, Message, Text, UserMessage
from providers_kit._messages import as_tool_call, hosted_calls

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
        made = [as_tool_call(call) for call in hosted_calls(message)] + message.tool_calls
        calls = (f"{call.name}({json.dumps(call.arguments, ensure_ascii=False)})" for call in made)
        actions = "".join(f"\nAssistant called {_shortened(call, _TOOL_TEXT_TOKENS)}" for call in calls)
        return f"Assistant: {message.text}{actions}{_pages(message)}"
    return f"Result of {message.name}: {_shortened(message.text, _TOOL_TEXT_TOKENS)}"


def _pages(reply: AssistantMessage) -> str:
    """The cited ones come first, since the end may be cut."""
    cited = [source.url for part in reply.content if isinstance(part, Text) for source in part.sources]
    found = [source.url for part in reply.hosted if isinstance(part, HostedResult) for source in part.sources]
    urls = " ".join(dict.fromkeys(cited + found))
    return f"\nWeb pages: {_shortened(urls, _TOOL_TEXT_TOKENS // 2)}" if urls else ""


def _shortened(text: str, tokens: int) -> str:
    start = clip(text, tokens)
    return start if start == text else f"{start} [...]"
