"""Routing a message to its conversation, and getting its run going without a worker."""

import asyncio
import json
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial

from _kit_core.errors import ConflictError, KitError
from _kit_core.values import Value
from agents_kit._api.conversation import Conversation
from agents_kit._api.handle import journal_of, runs_of
from agents_kit._api.workspace import Workspace
from agents_kit._runs.unattended import move_on, standing_of, submit
from agents_kit._values.ids import digest
from agents_kit._values.prompts import PromptRequest
from agents_kit.service._values import IncomingMessage, RunReport


async def deliver(
    workspace: Workspace, message: IncomingMessage, key: str | None
) -> tuple[Conversation, str]:
    """Store a message as a prompt, and start it if it is next. Returns its conversation and run id."""
    sender = {"channel": message.channel, "user": message.user, "thread": message.thread}
    request = PromptRequest(text=message.text, context={**message.context, **sender}, idempotency_key=key)
    await bind_key(workspace, key, message)
    conversation = await workspace.conversation(_conversation_name(message))
    return conversation, await submit(runs_of(conversation), journal_of(conversation), request)


def _conversation_name(message: IncomingMessage) -> str:
    """The start is for people. The digest of the JSON tells any two routes apart, whatever they hold."""
    route = [message.channel, message.user, message.thread]
    return f"{'/'.join(part[:40] for part in route if part)} {digest(json.dumps(route))}"


async def bind_key(workspace: Workspace, key: str | None, body: Value) -> None:
    """Tie an `Idempotency-Key` to the first body that came with it."""
    if key is not None and not await runs_of(workspace).store.workspaces.bind_request(
        workspace.id, key, body
    ):
        raise ConflictError("This Idempotency-Key was first sent with another body. Use a new key.")


async def move_on_after(change: Awaitable[None], conversation: Conversation) -> None:
    await change
    await move_on(runs_of(conversation), journal_of(conversation))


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
    status, answer, error = await standing_of(runs_of(conversation), journal_of(conversation), run_id)
    return reporting(status=status, response=answer, error=error)
