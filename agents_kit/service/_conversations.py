"""Between HTTP and a conversation: routing a message to it, reporting on a run, and its events."""

import asyncio
import json
import logging
import math
import re
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar, TypeVarTuple

from sse_starlette import ServerSentEvent

from _kit_core.errors import ConflictError, InvalidInputError, KitError, NotFoundError, UnsupportedError
from _kit_core.tasks import finish
from _kit_core.values import Value, digest
from agents_kit._api.conversation import Conversation, Run
from agents_kit._api.handle import journal_of, runs_of
from agents_kit._api.workspace import Workspace
from agents_kit._runs.marking import Marker
from agents_kit._runs.reading import conversation_events
from agents_kit._runs.runs import Runs
from agents_kit._runs.unattended import move_on, standing_of, submit
from agents_kit._values.prompts import PromptRequest
from agents_kit.events import Event, Lagged, RunEnd, RunFailed
from agents_kit.service._files import from_base64
from agents_kit.service._refusals import RefusalError
from agents_kit.service._values import IncomingMessage, RunReport

T = TypeVar("T")
Ts = TypeVarTuple("Ts")


async def deliver(
    workspace: Workspace, message: IncomingMessage, key: str | None, user: str | None
) -> tuple[Conversation, str]:
    """Store a message as a prompt, and start it if it is next. Returns its conversation and run id.

    A caller's `user` is the sender, whatever the message says, and has keys of their own.
    """
    if user is not None:
        message = message.model_copy(update={"user": user, "owner": user})
        key = key and json.dumps([user, key])
    elif message.user is None:
        raise InvalidInputError("body.user: Field required.", "See openapi.json.")
    sender = {"channel": message.channel, "user": message.user, "thread": message.thread}
    request = PromptRequest(
        text=message.text,
        attachments=[from_base64(it.data, it.name, it.media_type) for it in message.attachments],
        context={**message.context, **sender},
        idempotency_key=key,
    )
    await bind_key(workspace, key, message)
    conversation = await workspace.conversation(_conversation_name(message), user=message.owner)
    return conversation, await store_prompt(conversation, request)


async def store_prompt(
    conversation: Conversation, request: PromptRequest, rewind: Callable[[Any], Any] | None = None
) -> str:
    """Queue a prompt and start it if it is next, even if the client leaves. Returns its run's id."""
    try:
        return await finish(in_turn(conversation, submit, request, rewind))
    except UnsupportedError as error:
        raise RefusalError(415, UnsupportedError(error.cause, "Send it in another format.")) from None


async def in_turn(
    conversation: Conversation, work: Callable[[Runs, Any, *Ts], Awaitable[T]], *arguments: *Ts
) -> T:
    """As a handle's methods do, go to the agent's event loop, which may not be the server's."""
    runs = runs_of(conversation)
    return await runs.lifecycle.in_turn(partial(work, runs, journal_of(conversation), *arguments))


def _conversation_name(message: IncomingMessage) -> str:
    """The start is for people. The digest of the JSON tells any two routes apart, whatever they hold."""
    route = [message.channel, message.user, message.thread]
    whole = route if message.owner is None else [*route, message.owner]
    return f"{'/'.join(part[:40] for part in route if part)} {digest(json.dumps(whole))}"


async def bind_key(workspace: Workspace, key: str | None, body: Value, *, salted: bool = False) -> None:
    """Tie an `Idempotency-Key` to the first body that came with it."""
    runs = runs_of(workspace)
    is_private = salted or bool(runs.env.config.hooks.check_input or getattr(body, "owner", None))
    if key is not None and not await runs.store.workspaces.bind_request(
        workspace.id, key, body, salted=is_private
    ):
        raise ConflictError("This Idempotency-Key was first sent with another body.", "Use a new key.")


async def abort(conversation: Conversation) -> None:
    await conversation.abort()
    await in_turn(conversation, move_on)


async def stop_all(conversation: Conversation) -> None:
    """End the answer under way, and take back the messages that wait behind it."""
    await conversation.clear_queue()
    await conversation.abort()


async def stop_run(conversation: Conversation, run_id: str) -> None:
    """End this run alone, whether it is queued or under way. One that has ended stays as it is."""
    with suppress(NotFoundError):  # It is not queued.
        await conversation.withdraw(run_id)
        return
    runs, journal = runs_of(conversation), journal_of(conversation)
    if (run := journal.state.open_run) and run.id == run_id:
        await runs.lifecycle.in_turn(partial(runs.abort, journal, only=run_id))
        await in_turn(conversation, move_on)


def marker_of(conversation: Conversation) -> Marker:
    return Marker(runs_of(conversation), journal_of(conversation).info.workspace_id)


async def report(conversation: Conversation, run_id: str, wait: float) -> RunReport:
    """Where a run stands once it rests, or after `wait` seconds."""
    run, reporting = (
        await conversation.get_run(run_id),
        partial(RunReport, conversation_id=conversation.id, run_id=run_id),
    )
    if wait:
        with suppress(TimeoutError, KitError):  # The run's own error is read from the journal below.
            async with asyncio.timeout(wait):
                response = await run.wait()
            return reporting(status=response.status, response=response)
    status, answer, error = await in_turn(conversation, standing_of, run_id)
    return reporting(status=status, response=answer, error=error)


logger = logging.getLogger("agents_kit.service")


class Cursor(NamedTuple):
    """The last event that a client has: a position, and an index in it that is infinite for all of them."""

    position: int
    number: float = math.inf

    def next(self, position: int) -> "Cursor":
        return Cursor(position, self.number + 1 if position == self.position else 0)

    def __str__(self) -> str:
        return f"{self.position}-{self.number}"


async def cursor_of(conversation: Conversation, last_id: str | None, run_id: str | None) -> Cursor:
    journal = journal_of(conversation)
    if last_id:
        match = re.fullmatch(r"([0-9]{1,10})-([0-9]{1,4})", last_id)
        if not match or int(match[1]) > (await journal.refresh()).head:
            raise InvalidInputError(
                f"This conversation has no event {last_id!r:.80}.",
                "Send the id of the last event that arrived.",
            )
        return Cursor(int(match[1]), int(match[2]))
    if run_id:
        await conversation.get_run(run_id)
        return Cursor((await journal.belongings.first_position_of(run_id) or 1) - 1)
    return Cursor(0)


async def _with_drafts(conversation: Conversation, after: int) -> AsyncGenerator[Event, None]:
    runs = runs_of(conversation)
    async with aclosing(conversation_events(runs, journal_of(conversation), after)) as events:
        while event := await runs.lifecycle.in_turn(lambda: anext(events, None)):
            yield event


async def events_after(
    conversation: Conversation, cursor: Cursor, *, drafts: bool
) -> AsyncGenerator[ServerSentEvent, None]:
    """Each stored event beyond the cursor once, and the deltas between them, until the agent closes."""
    try:
        while True:
            here = Cursor(0)
            after = max(cursor.position - 1, 0)
            events = _with_drafts(conversation, after) if drafts else conversation.events(after=after)
            async with aclosing(events):
                async for event in events:
                    if isinstance(event, Lagged):
                        break  # What was dropped is read again from the store.
                    if event.position is None:
                        yield ServerSentEvent(event.model_dump_json(), event=event.type)
                        continue
                    if (here := here.next(event.position)) > cursor:
                        cursor = here
                        yield ServerSentEvent(event.model_dump_json(), event=event.type, id=str(here))
                else:
                    return
    except KitError as error:  # The client hears of it when it reconnects.
        logger.info("A stream of %s ended: %s", conversation.id, error)


async def run_events_after(run: Run, cursor: Cursor) -> AsyncGenerator[ServerSentEvent, None]:
    """As `events_after`, for one run. Its last event is always given."""
    here = Cursor(0)
    try:
        async with aclosing(run.events(after=max(cursor.position - 1, 0))) as events:
            async for event in events:
                data = event.model_dump_json()
                if event.position is not None:
                    if (here := here.next(event.position)) > cursor or isinstance(event, RunEnd | RunFailed):
                        yield ServerSentEvent(data, event=event.type, id=str(here))
                # Deltas before the cursor's record belong to a reply that the client has.
                elif here.position >= cursor.position or isinstance(event, RunFailed):
                    yield ServerSentEvent(data, event=event.type)
    except KitError as error:
        logger.info("A stream of %s ended: %s", run.id, error)
