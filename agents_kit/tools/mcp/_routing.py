"""Before protocol 2026-07-28 a question is a request of the server's, which names no call. This finds it."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from mcp import types

from _kit_core.tasks import cancel_and_wait
from agents_kit.tools.mcp._questions import Asker

T = TypeVar("T")

_SORTING_SECONDS = 2.0
"""How long a question waits for the calls that did not ask it to end."""
_LINGER_SECONDS = 60.0
"""How long a call that we gave up is taken to be still running on the server."""


@dataclass(frozen=True)
class _Question:
    params: types.ElicitRequestParams
    is_certain: bool
    answer: asyncio.Future[types.ElicitResult]

    def settle(self, answer: types.ElicitResult | None = None) -> None:
        if not self.answer.done():
            self.answer.set_result(answer or types.ElicitResult(action="cancel"))


class _OpenCall:
    def __init__(self, asker: Asker, send: Callable[[], Awaitable[Any]]) -> None:
        self.asker = asker
        self.inbox: asyncio.Queue[_Question | None] = asyncio.Queue()
        self.request = asyncio.create_task(self._send(send), name="MCP call")
        self.request.add_done_callback(lambda _: self.inbox.put_nowait(None))

    async def _send(self, send: Callable[[], Awaitable[Any]]) -> Any:
        _sender.set(self)
        return await send()

    @property
    def was_answered(self) -> bool:
        return self.request.done() and not self.request.cancelled()


_sender: ContextVar[_OpenCall | None] = ContextVar("MCP call", default=None)
"""The SDK handles a question that comes on a call's own HTTP stream in the context of that call."""


class QuestionRouter:
    """The calls under way on one connection. No conversation is shown what may be another's question."""

    def __init__(self) -> None:
        self._open: list[_OpenCall] = []
        self._given_up: dict[str, float] = {}
        """When the latest call of a conversation was given up, by conversation."""

    async def serve(self, asker: Asker, send: Callable[[], Awaitable[T]]) -> T:
        """Send a request, and ask its questions in this task, so that they end with the tool."""
        self._open.append(call := _OpenCall(asker, send))
        question = None
        try:
            while question := await call.inbox.get():
                question.settle(await asker.during_request(question.params, question.is_certain))
            result: T = call.request.result()
            return result
        except asyncio.CancelledError:
            self._given_up = self._lingering() | {asker.conversation_id: time.monotonic()}
            raise
        finally:
            self._open.remove(call)
            left = [question, *(call.inbox.get_nowait() for _ in range(call.inbox.qsize()))]
            for unanswered in filter(None, left):
                unanswered.settle()
            await cancel_and_wait(call.request)

    async def answer(self, context: object, params: types.ElicitRequestParams) -> types.ElicitResult:
        if sender := _sender.get():
            candidates, conversations = [sender], set()
        else:
            candidates, conversations = await self._candidates(), set(self._lingering())
        conversations |= {call.asker.conversation_id for call in candidates}
        waiting = [call for call in candidates if call in self._open and not call.request.done()]
        if waiting and len(conversations) == 1:
            question = _Question(params, len(candidates) == 1, asyncio.get_running_loop().create_future())
            waiting[0].inbox.put_nowait(question)
            return await question.answer
        for call in waiting:
            call.asker.unasked.append(
                "[A question of the server's was cancelled unanswered: it may have been meant for another "
                "conversation. If this call needed it, try again later.]"
            )
        return types.ElicitResult(action="cancel")

    async def _candidates(self) -> list[_OpenCall]:
        """The call that asks cannot end before its answer, so each that does end is ruled out."""
        calls = list(self._open)
        with suppress(TimeoutError):
            async with asyncio.timeout(_SORTING_SECONDS):
                while len(running := [call.request for call in calls if not call.request.done()]) > 1:
                    await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
        return [call for call in calls if not call.was_answered]

    def _lingering(self) -> dict[str, float]:
        since = time.monotonic() - _LINGER_SECONDS
        return {conversation: at for conversation, at in self._given_up.items() if at > since}
