"""One model call, and the checks on its reply. Neither takes a handle or a store."""

import secrets
from collections.abc import Callable, Container
from contextlib import aclosing

from _kit_core.errors import LimitError, ProtocolError
from _kit_core.json_values import check_json
from agents_kit._telemetry import traced
from providers_kit import (
    AssistantMessage,
    Completed,
    ModelRequest,
    ProviderBackend,
    Retrying,
    StreamEvent,
    ToolCall,
)
from providers_kit._request import MAX_REPLY_CHARACTERS

Listener = Callable[[StreamEvent], object]
_MOST_CHARACTERS_PER_TOKEN = 16


@traced("chat")
async def ask_model(
    provider: ProviderBackend, request: ModelRequest, on_event: Listener, token_budget: int | None = None
) -> AssistantMessage:
    """The provider counts tokens only at the end, so a stream that cannot fit the budget is cut by length."""
    most, limit = MAX_REPLY_CHARACTERS, f"{MAX_REPLY_CHARACTERS:,} characters"
    if token_budget and (affordable := max(token_budget, 1000) * _MOST_CHARACTERS_PER_TOKEN) < most:
        most, limit = affordable, f"token_budget={token_budget}"
    reply, size = None, 0
    async with aclosing(provider.stream(request)) as stream:
        async for event in stream:
            if isinstance(event, Completed):
                reply = event.message
                continue
            size = 0 if isinstance(event, Retrying) else size + (len(event.text) or 1)
            if size > most:
                raise LimitError(
                    f"The reply of {request.model} passed the limit of {limit}, and was cut off. "
                    "Set max_output_tokens, or ask for less at a time."
                )
            on_event(event)
    if reply is None:
        raise ProtocolError(
            f"The stream of {request.model} ended without a reply. Call resume() to try again."
        )
    return reply


def usable(reply: AssistantMessage, request: ModelRequest, used_ids: Container[str] = ()) -> AssistantMessage:
    """A reply that a conversation can go on from: not empty, with no cut-off call and no repeated call id."""
    if reply.stop_reason not in ("stop", "tool_use") and reply.tool_calls:
        content = tuple(part for part in reply.content if not isinstance(part, ToolCall))
        reply = reply.model_copy(update={"content": content})
    if reply.tool_calls:
        return _with_unique_ids(reply, used_ids)
    if reply.stop_reason == "length" and not reply.text.strip():
        raise LimitError(
            f"{request.model} reached its output limit before any text, as thinking or a long tool call can. "
            "Raise max_output_tokens or lower reasoning_effort."
        )
    if not reply.text.strip():
        cause = (
            "had its reply withheld by a filter"
            if reply.stop_reason == "content_filter"
            else "gave an empty reply"
        )
        raise ProtocolError(f"{request.model} {cause}. Call resume() to try again, or reword the prompt.")
    if request.tool_choice == "required":
        raise ProtocolError(
            f"{request.model} answered without the required tool call. Call resume() to try again."
        )
    return reply


def _with_unique_ids(reply: AssistantMessage, used_ids: Container[str]) -> AssistantMessage:
    seen = {""}
    content = []
    for part in reply.content:
        if isinstance(part, ToolCall):
            if part.id in seen or part.id in used_ids:
                part = part.model_copy(update={"id": f"call_{secrets.token_hex(12)}"})
            seen.add(part.id)
            part = _storable(part)
        content.append(part)
    return reply if tuple(content) == reply.content else reply.model_copy(update={"content": tuple(content)})


def _storable(call: ToolCall) -> ToolCall:
    """Arguments that would not read back the same count as malformed, so the model is asked for others."""
    try:
        check_json(call.arguments)
    except ValueError as error:
        return call.model_copy(update={"arguments": {}, "malformed": f"(Left out: {error}.)"})
    return call
