"""One call of the tool, across crashes and questions.

Another agent may take a repeated message for a new one. So the call stores that it is about to send one,
and later which task came of it. A new try goes on with that task, or reports the outcome as unknown.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, TypeVar

from a2a.client import Client, ClientCallContext
from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    Message,
    Part,
    Role,
    SendMessageConfiguration,
    SendMessageRequest,
    Task,
    TaskState,
)
from a2a.utils.constants import INTERRUPTED_TASK_STATES, TERMINAL_TASK_STATES

from _kit_core.errors import AbortedError, KitError
from _kit_core.values import Value, digest, well_formed
from agents_kit._runs.calls import CallHost
from agents_kit._values.a2a import DEPTH
from agents_kit._values.tool_results import ToolResult, Unwind, error_result, unknown_outcome
from agents_kit.tools._remote import depth_of
from agents_kit.tools.a2a._peer import READ_TIMEOUT, Peer, is_refusal, may_pass
from agents_kit.tools.a2a._reading import Assembly, Question, question_of, result_for

T = TypeVar("T")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2
_REPLY_PATIENCE = 5
"""Seconds that a task gets to move on, when it is not known whether a reply reached it."""
_CANCEL_TIMEOUT = 3
_RESTING = TERMINAL_TASK_STATES | INTERRUPTED_TASK_STATES


class _Progress(Value):
    """How far the call has got. It is stored from just before its first message."""

    task_id: str = ""
    context_id: str = ""
    replies: int = 0
    """How many replies the other agent has taken."""
    answering: str | None = None
    """The key of the question whose reply may be on its way."""


class Call:
    def __init__(self, host: CallHost, peer: Peer) -> None:
        self._host, self._peer, self._context = host, peer, host.context()
        self._belongings = host.run.journal.belongings
        self._progress: _Progress | None = None

    async def result(self, text: str) -> ToolResult:
        stored = await self._belongings.remote_agent(self._context.idempotency_key)
        self._progress = _Progress.model_validate_json(stored) if stored else None
        if self._progress and not self._progress.task_id:
            return unknown_outcome("the run was interrupted while the task was handed to the other agent")
        waiting = self._context.resource(_WaitingCalls).calls
        waiting.pop(self._context.idempotency_key, None)
        try:
            return await self._see_through(text)
        except asyncio.CancelledError:
            if isinstance(self._host.run.error, AbortedError):
                await self._cancel()
            raise
        except Unwind:
            waiting[self._context.idempotency_key] = self
            raise
        except KitError as error:
            raise Unwind(error) from None  # Our store failed. The run stops, and can be resumed.
        except Exception as error:
            if self._progress is None:
                return error_result(f"The task was not handed over: {self._peer.cause_of(error)}")
            return unknown_outcome(
                f"the other agent's task could not be followed ({self._peer.cause_of(error)})"
            )

    async def cancel_if_aborted(self) -> None:
        if self._host.run.state.status == "aborted":
            await self._cancel()

    async def _see_through(self, text: str) -> ToolResult:
        async with self._peer.http() as http:
            if self._progress:
                client = await _persistently(partial(self._peer.client, http))
                task = await self._poll(client)
            else:
                client = await self._peer.client(http)
                task = await self._start(client, text)
            while task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED:
                if not (after := await self._answer(client, task)):
                    await self._cancel()
                    return error_result(
                        "The user did not answer the other agent's question, so it did not finish."
                    )
                task = after
        return result_for(task, self._peer.redact)

    async def _start(self, client: Client, text: str) -> Task:
        message = self._message("task", Part(text=well_formed(text)))
        message.metadata[DEPTH] = depth_of(self._context) + 1
        await self._store(_Progress())
        seen = Assembly()
        try:
            await self._send(client, message, seen)
        except KitError:
            raise
        except Exception as error:
            if not seen.task.id:
                if is_refusal(error):
                    await self._store(None)
                raise
        return seen.task if seen.task.status.state in _RESTING else await self._poll(client)

    async def _answer(self, client: Client, task: Task) -> Task | None:
        """The task at its next rest after the user's reply, or `None` if the user gave none."""
        assert self._progress
        before, question = self._progress, self._question_of(task)
        if before.answering == question.key and not question.interaction_id:
            return await self._await_effect(client, question)
        if before.answering not in (None, question.key):  # The last reply did arrive.
            await self._store(before := _answered(before))
        key = digest(str(before.replies), question.key)
        decision = (await self._host.interact({key: question.fields}))[key]
        if (part := question.reply_with(decision)) is None:
            return None
        await self._store(before.model_copy(update={"answering": question.key}))
        seen = Assembly()
        try:
            await _persistently(
                partial(self._send, client, self._message(key, part), seen), only_if=is_refusal
            )
        except KitError:
            raise
        except Exception as error:
            if is_refusal(error) and self._asks(task := await self._poll(client), question):
                raise
            await asyncio.sleep(_FIRST_PAUSE if is_refusal(error) else _LONGEST_PAUSE / 4)
            return await self._poll(client)
        await self._store(_answered(before))
        # A stream of a reply holds only the artifacts that came after it.
        return await self._poll(client) if seen.task.id else seen.task

    async def _await_effect(self, client: Client, question: Question) -> Task:
        deadline = time.monotonic() + _REPLY_PATIENCE
        while self._asks(task := await self._poll(client), question):
            if time.monotonic() > deadline:
                raise TimeoutError("it is not known whether the user's reply arrived")
            await asyncio.sleep(_LONGEST_PAUSE / 4)
        return task

    async def _send(self, client: Client, message: Message, seen: Assembly) -> None:
        """A first message is to be answered at once, so that its task is known early."""
        is_first = not message.task_id
        configuration = SendMessageConfiguration(return_immediately=is_first)
        events: Any = client.send_message(SendMessageRequest(message=message, configuration=configuration))
        async with aclosing(events):
            async for event in events:
                seen.add(event)
                if seen.task.id and not (self._progress and self._progress.task_id):
                    await self._store(_Progress(task_id=seen.task.id, context_id=seen.task.context_id))
                    self._host.progress(f"The other agent has taken the task {seen.task.id:.200}.")
                # The stream of a reply may begin with the task as it was before.
                if seen.task.status.state in _RESTING and (is_first or event.HasField("status_update")):
                    return

    async def _poll(self, client: Client) -> Task:
        if not (self._progress and self._progress.task_id):
            raise ValueError("it answered with neither a task nor a message")
        request, pause = GetTaskRequest(id=self._progress.task_id), _FIRST_PAUSE
        get = partial(client.get_task, request, context=ClientCallContext(timeout=READ_TIMEOUT))
        while (task := await _persistently(get)).status.state not in _RESTING:
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
        return task

    async def _cancel(self) -> None:
        if not (self._progress and self._progress.task_id):
            return
        with suppress(Exception):  # Nothing more can be done for an agent that does not listen.
            async with asyncio.timeout(_CANCEL_TIMEOUT), self._peer.http() as http:
                await (await self._peer.client(http)).cancel_task(
                    CancelTaskRequest(id=self._progress.task_id)
                )

    async def _store(self, progress: _Progress | None) -> None:
        self._progress = progress
        key = self._context.idempotency_key
        await self._belongings.set_remote_agent(key, progress.model_dump_json() if progress else None)

    def _message(self, purpose: str, part: Part) -> Message:
        progress = self._progress or _Progress()
        return Message(
            message_id=digest(self._context.idempotency_key, purpose),
            task_id=progress.task_id,
            context_id=progress.context_id,
            role=Role.ROLE_USER,
            parts=[part],
        )

    def _question_of(self, task: Task) -> Question:
        name = self._host.call.call.name
        return question_of(task, name, lambda text: self._context.redact(self._peer.redact(text)))

    def _asks(self, task: Task, question: Question) -> bool:
        is_asking = task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED
        return is_asking and self._question_of(task).key == question.key


class _WaitingCalls:
    """A conversation's calls that wait for the user. They are not running, so no abort would reach them."""

    def __init__(self) -> None:
        self.calls: dict[str, Call] = {}

    async def close(self) -> None:
        await asyncio.gather(*(call.cancel_if_aborted() for call in self.calls.values()))


def _answered(progress: _Progress) -> _Progress:
    return progress.model_copy(update={"replies": progress.replies + 1, "answering": None})


async def _persistently(
    request: Callable[[], Awaitable[T]], only_if: Callable[[Exception], bool] = lambda _: True
) -> T:
    """Try again while the other agent is away or busy. The tool's timeout ends this."""
    pause = _FIRST_PAUSE
    while True:
        try:
            return await request()
        except Exception as error:
            if not (may_pass(error) and only_if(error)):
                raise
        await asyncio.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)
