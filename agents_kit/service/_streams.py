"""Responses that take their time: server-sent events, and those that wait for a run."""

import asyncio
from collections.abc import AsyncGenerator, Coroutine
from contextlib import aclosing
from typing import Any, TypeVar

from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.requests import Request
from starlette.types import Message, Receive, Scope, Send

from _kit_core.tasks import cancel_and_wait
from agents_kit._api.agent import Agent
from agents_kit._api.handle import runs_of

T = TypeVar("T")

EVENT_STREAM: dict[int | str, dict[str, Any]] = {200: {"content": {"text/event-stream": {}}}}
"""For the `responses` of such a route in the OpenAPI document."""
_STALLED_READER_TIMEOUT = 30


def event_stream(events: AsyncGenerator[ServerSentEvent, None]) -> EventSourceResponse:
    return EventSourceResponse(events, send_timeout=_STALLED_READER_TIMEOUT)


class AnswerStream(EventSourceResponse):
    """One answer, as events that hold only data.

    A server that is told to stop ends its streams as if they were whole. So this one first gets the agent's
    time to finish, and then sends `farewell`, the protocol's way to say that it was cut off.
    """

    def __init__(
        self,
        agent: Agent,
        data: AsyncGenerator[str, None],
        farewell: str,
        headers: dict[str, str] | None = None,
    ) -> None:
        super().__init__(
            self._events(data),
            headers=headers,
            sep="\n",  # All clients read bare line feeds. Not all of them read the default.
            send_timeout=_STALLED_READER_TIMEOUT,
            shutdown_grace_period=runs_of(agent).env.config.lifecycle_timeout,
        )
        self._farewell: str | None = farewell

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_farewell(message: Message) -> None:
            if self._farewell and message["type"] == "http.response.body" and not message.get("more_body"):
                message = {**message, "body": ServerSentEvent(self._farewell, sep=self.sep).encode()}
            await send(message)

        await super().__call__(scope, receive, send_with_farewell)

    async def _events(self, data: AsyncGenerator[str, None]) -> AsyncGenerator[ServerSentEvent, None]:
        async with aclosing(data):
            async for item in data:
                yield ServerSentEvent(item, sep=self.sep)
        self._farewell = None


async def unless_client_leaves(request: Request, waiting: Coroutine[Any, Any, T]) -> T | None:
    """A run may take days, and must not hold a request that nobody reads. The body has to be read first."""
    task, leaving = asyncio.create_task(waiting), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([task, leaving], return_when=asyncio.FIRST_COMPLETED)
        return None if leaving.done() else task.result()
    finally:
        await cancel_and_wait(task, leaving)
