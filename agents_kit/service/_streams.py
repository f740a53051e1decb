"""Responses that are server-sent events."""

from collections.abc import AsyncGenerator
from typing import Any

from sse_starlette import EventSourceResponse, ServerSentEvent

EVENT_STREAM: dict[int | str, dict[str, Any]] = {200: {"content": {"text/event-stream": {}}}}
"""For the `responses` of such a route in the OpenAPI document."""
_STALLED_READER_TIMEOUT = 30


def event_stream(
    events: AsyncGenerator[ServerSentEvent, None], headers: dict[str, str] | None = None
) -> EventSourceResponse:
    return EventSourceResponse(events, headers=headers, sep="\n", send_timeout=_STALLED_READER_TIMEOUT)


def data_event(data: str) -> ServerSentEvent:
    """With bare line feeds, which all clients read. Not all of them read the default."""
    return ServerSentEvent(data, sep="\n")
