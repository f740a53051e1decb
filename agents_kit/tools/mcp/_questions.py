"""A server's elicitations as questions to the user, and the user's decisions as its answers.

Before protocol 2026-07-28 a question is a request of the server's, which names no call. The router finds it.
"""

import asyncio
import json
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal, NoReturn, TypeVar

from mcp import types
from pydantic import ValidationError

from _kit_core.tasks import cancel_and_wait
from _kit_core.values import Value, digest, well_formed
from agents_kit._calling.context import ToolContext, host_of
from agents_kit._values.decisions import Decision, Deny, Submit
from agents_kit._values.tool_results import ToolError, Unwind
from agents_kit.tools.mcp._server import Server

T = TypeVar("T")

_SORTING_SECONDS = 2.0
"""How long a question waits for the calls that did not ask it to end."""
_LINGER_SECONDS = 60.0
"""How long a call that we gave up is taken to be still running on the server."""
_MAX_MESSAGE_CHARACTERS = 20_000


class Round(Value):
    """Where a call stands between two requests."""

    number: int = 0
    state: str | None = None
    """The server's `requestState`."""
    was_refused: bool = False
    """Whether the questions came with an error, so that there is nothing to continue."""


class _Checkpoint(Value):
    """A question at which a call is suspended. It is stored as the question's key."""

    round: Round
    name: str
    mode: Literal["form", "url"]
    digest: str


class Asker:
    """Puts the questions of one call to the user."""

    def __init__(self, server: Server, tool: str, arguments: dict[str, Any], ctx: ToolContext) -> None:
        self.conversation_id = ctx.conversation_id
        self.unasked: list[str] = []
        """For the model: the questions that were cancelled without the user's answer, and why."""
        self._server = server
        self._call = {"tool": tool, "arguments": arguments}
        self._host, self._redact = host_of(ctx), ctx.redact
        self._times_asked: Counter[str] = Counter()
        self._decided = [
            (_Checkpoint.model_validate_json(key), decision)
            for key, decision in self._host.resumed_with.items()
        ]
        self._reusable: dict[str, Decision] = {}

    def resumed(self) -> tuple[Round, dict[str, types.ElicitResult]]:
        """The round at which the call was last suspended, with its answers; or else the first."""
        last = self._decided[-1][0].round if self._decided else Round()
        answers = {at.name: _answer(at.mode, decision) for at, decision in self._decided if at.round == last}
        return last, answers

    def start_over(self) -> None:
        """The server has forgotten the call, and the user need not repeat what they have said."""
        self._reusable = {at.digest: decision for at, decision in self._decided}

    async def between_requests(
        self, round: Round, questions: Mapping[str, types.ElicitRequestParams]
    ) -> dict[str, types.ElicitResult]:
        """Answer from earlier decisions, or else suspend the call, which no server is working on now."""
        digests = {name: _digest(question) for name, question in questions.items()}
        if not self._reusable.keys() >= set(digests.values()):
            await self._suspend(round, questions)
        answers = {
            name: _answer(question.mode, self._reusable[digests[name]])
            for name, question in questions.items()
        }
        for used in digests.values():
            self._reusable.pop(used, None)
        return answers

    async def _suspend(self, round: Round, questions: Mapping[str, types.ElicitRequestParams]) -> NoReturn:
        wanted = {}
        for name, question in questions.items():
            at = _Checkpoint(round=round, name=name, mode=question.mode, digest=_digest(question))
            wanted[at.model_dump_json()] = self._interaction(question) | self._call
        await self._host.suspend(wanted)

    async def during_request(self, question: types.ElicitRequestParams, is_ours: bool) -> types.ElicitResult:
        """Ask while the server holds the call open, as servers before 2026-07-28 do.

        Unless `is_ours`, the question may be that of another call of this conversation. It then shows no
        call's arguments, and cannot wait for this call to run again.
        """
        self._times_asked[asked := _digest(question)] += 1
        key = digest(asked, str(self._times_asked[asked]))
        try:
            fields = self._interaction(question) | (self._call if is_ours else {})
        except ToolError as error:
            return self.cancel(question, str(error))
        try:
            return _answer(question.mode, (await self._host.interact({key: fields}))[key])
        except _UnfitAnswerError as error:
            return self.cancel(question, str(error))
        except ToolError:
            return self.cancel(question, "This server needs an approver to answer while the call is open.")
        except Unwind as unwind:
            if is_ours or unwind.error:
                raise
            return self.cancel(question, "It came during several calls. Make them one at a time.")

    def cancel(self, question: types.ElicitRequestParams, reason: str) -> types.ElicitResult:
        message = self._server.redact(question.message)[:500]
        self.unasked.append(f"[The server's question {message!r} was cancelled unanswered. {reason}]")
        return types.ElicitResult(action="cancel")

    def _interaction(self, question: types.ElicitRequestParams) -> dict[str, Any]:
        title = self._redact(self._server.redact(question.message))[:_MAX_MESSAGE_CHARACTERS]
        if isinstance(question, types.ElicitRequestFormParams):
            schema = question.requested_schema
            return {"kind": "question", "title": well_formed(title), "response_schema": schema}
        if not question.url.lower().startswith(("https://", "http://")):
            raise ToolError(
                f"{self._server.label} sent a link that is not a web address, so it is not shown."
            )
        link = self._server.redact_if_secret(question.url)
        return {
            "kind": "question",
            "title": well_formed(f"{title}\nOpen {link} and answer when you are done."),
        }


class _UnfitAnswerError(ToolError):
    pass


def _answer(mode: str, decision: Decision) -> types.ElicitResult:
    if not isinstance(decision, Submit):
        return types.ElicitResult(action="decline" if isinstance(decision, Deny) else "cancel")
    content: Any = decision.content if mode == "form" else None
    try:
        return types.ElicitResult(action="accept", content=content)
    except ValidationError:
        raise _UnfitAnswerError(
            "The user's answer was not sent: a form takes only texts, numbers, booleans and lists of texts."
        ) from None


def _digest(question: types.ElicitRequestParams) -> str:
    asked = question.model_dump(mode="json", include={"message", "requested_schema", "url"})
    return digest(json.dumps(asked, sort_keys=True))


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
