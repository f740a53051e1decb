"""Responses that take their time: server-sent events, and those that wait for a run."""

import asyncio
from collections.abc import AsyncGenerator, Coroutine
from typing import Any, TypeVar

from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.requests import Request

from _kit_core.tasks import cancel_and_wait

T = TypeVar("T")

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


async def unless_client_leaves(request: Request, waiting: Coroutine[Any, Any, T]) -> T | None:
    """A run may take days, and must not hold a request that nobody reads. The body has to be read first."""
    task, leaving = asyncio.create_task(waiting), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([task, leaving], return_when=asyncio.FIRST_COMPLETED)
        return None if leaving.done() else task.result()
    finally:
        await cancel_and_wait(task, leaving)
