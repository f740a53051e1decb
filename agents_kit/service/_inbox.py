"""Routing a message to its conversation, and getting its run going without a worker."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Sequence
from contextlib import suppress

from _kit_core.errors import BusyError, ClosedError, ConflictError, KitError
from _kit_core.values import Value
from agents_kit._api.conversation import Conversation
from agents_kit._api.workspace import Workspace
from agents_kit._runs.admission import Admission, abandon_run, is_known, run_id_of
from agents_kit._runs.run import find_run
from agents_kit._store import keys
from agents_kit._store.journal import commit
from agents_kit._values.ids import digest
from agents_kit._values.prompts import PromptRequest
from agents_kit.journal._records import Record
from agents_kit.journal._state import response_of
from agents_kit.service._values import IncomingMessage, RunReport
from storage_kit import ABSENT, Batch

logger = logging.getLogger("agents_kit.service")


async def deliver(
    workspace: Workspace, message: IncomingMessage, key: str | None
) -> tuple[Conversation, str]:
    """Store a message as a prompt, and start it if it is next. Returns its conversation and run id."""
    core = workspace._core
    sender = {"channel": message.channel, "user": message.user, "thread": message.thread}
    request = PromptRequest(text=message.text, context={**message.context, **sender}, idempotency_key=key)
    await bind_key(workspace, key, message)
    conversation = await workspace.conversation(_conversation_name(message))
    journal = conversation._journal
    run_id = run_id_of(journal, request)
    if key is None or not await is_known(core, journal, run_id):
        # Always by way of the queue, which orders messages the same way for every server.
        with core.runs.seat():
            run_id = await conversation.enqueue(request)
        await _pass_failed_run(conversation, run_id)
    elif (run := await find_run(core, journal, run_id)) and not run.is_open:
        return conversation, run_id
    await move_on(conversation)
    return conversation, run_id


def _conversation_name(message: IncomingMessage) -> str:
    """The start is for people. The digest of the JSON tells any two routes apart, whatever they hold."""
    route = [message.channel, message.user, message.thread]
    return f"{'/'.join(part[:40] for part in route if part)} {digest(json.dumps(route))}"


async def bind_key(workspace: Workspace, key: str | None, body: Value) -> None:
    """Tie an `Idempotency-Key` to the first body that came with it."""
    if key is None:
        return
    store = workspace._core.store
    place = keys.owned(workspace.id, "request", digest(type(body).__name__, key))
    mark = digest(json.dumps(body.model_dump(), sort_keys=True)).encode()
    while (first := await store.get(place)) is None:
        with suppress(ConflictError):
            await commit(store, Batch(puts={place: mark}, expects={place: ABSENT}))
            return
    if first.value != mark:
        raise ConflictError("This Idempotency-Key was first sent with another body. Use a new key.")


async def _pass_failed_run(conversation: Conversation, run_id: str) -> None:
    """Close an earlier run that a fault stopped, as `prompt` does, so that it cannot block the queue."""
    core, journal = conversation._core, conversation._journal

    def is_blocked() -> bool:
        run = journal.state.open_run
        return run is not None and run.status == "failed" and run.id != run_id

    async def plan(batch: Batch) -> Sequence[Record]:
        return await abandon_run(core, journal, batch) if is_blocked() else ()

    if is_blocked():
        await journal.append(plan)


async def move_on(conversation: Conversation) -> None:
    """Take up the resting run or the next queued prompt. If that cannot be done here, it stays stored."""
    try:
        while True:
            admission = Admission(conversation._core, conversation._journal)
            await admission.resume()
            # Taking up a run can end it instead, and then the queue is next.
            if admission.execution or admission.run_id is None or conversation._journal.state.open_run:
                return
    except (BusyError, ClosedError):
        return
    except KitError as error:
        logger.warning("The work of %s is stored, but did not start: %s", conversation.id, error)


async def move_on_after(change: Awaitable[None], conversation: Conversation) -> None:
    await change
    await move_on(conversation)


async def report(conversation: Conversation, run_id: str, wait: float) -> RunReport:
    """Where a run stands once it rests, or after `wait` seconds."""
    core, journal = conversation._core, conversation._journal
    handle = await conversation.get_run(run_id)
    if wait:
        with suppress(TimeoutError, KitError):  # The run's own error is read from the journal below.
            async with asyncio.timeout(wait):
                response = await handle.wait()
            return RunReport(
                conversation_id=conversation.id, run_id=run_id, status=response.status, response=response
            )
    core.lifecycle.require_open()
    run = await find_run(core, journal, run_id)
    if run is None:
        return RunReport(conversation_id=conversation.id, run_id=run_id, status="queued")
    is_live = await core.runs.is_live(journal, run)
    answer = response_of(run) if run.status in ("completed", "waiting") else None
    return RunReport(
        conversation_id=conversation.id,
        run_id=run_id,
        status="interrupted" if run.status == "running" and not is_live else run.status,
        response=answer,
        error=run.error,
    )
