"""Talking to the program's own agent, forking a run to try it again, and following an unfinished reply."""

from contextlib import aclosing, suppress

from aiohttp import web
from pydantic_core import to_json

from _kit_core.errors import ConflictError, KitError, UnsupportedError
from _kit_core.values import Value
from agents_kit._api.conversation import Conversation
from agents_kit._api.handle import journal_of
from agents_kit._runs.retrying import (
    fork_before,
    instructions_of_run,
    request_of_run,
    send_again,
    start_of_run,
)
from agents_kit._values.prompts import PromptRequest
from agents_kit.inspector._http import Call, Row


class _Prompt(Value):
    text: str


class _NewChat(_Prompt):
    workspace: str
    """A name. The workspace is made if it is new."""
    user: str | None = None


class _Retry(_Prompt):
    model: str | None = None
    instructions: str | None = None


async def create(call: Call) -> Row:
    call.require_program()
    wanted = await call.body(_NewChat)
    request = PromptRequest(text=wanted.text)
    workspace = await call.agent.workspace(wanted.workspace)
    title = " ".join("".join(filter(str.isprintable, word)) for word in wanted.text.split()[:12])[:60].strip()
    return await _start(await workspace.new_conversation(title=title or None, user=wanted.user), request)


async def prompt(call: Call) -> Row:
    call.require_program()
    return await _start(await call.conversation(), PromptRequest(text=(await call.body(_Prompt)).text))


async def abort(call: Call) -> Row:
    chat = await call.conversation()
    if (run := (await journal_of(chat).refresh()).open_run) is None or run.id != call.path["run"]:
        raise ConflictError("The run has ended already.")
    await chat.abort()
    return {}


async def fork(call: Call) -> Row:
    """A new conversation with the history before a run, and that run's prompt as it was edited."""
    call.require_program()
    changes, workspace = await call.body(_Retry), await call.workspace()
    journal = journal_of(await call.conversation())
    if journal.info.delegated_by:
        raise UnsupportedError("This run is a delegate's.", "Fork the run that handed it the task.")
    original = await start_of_run(journal, call.path["run"])
    fields = dict(await request_of_run(journal, original)) | changes.model_dump(exclude_none=True)
    request = PromptRequest(**fields)
    forked = await fork_before(call.runs, journal, original.run_id)
    try:
        run_id = await send_again(call.runs, forked, original, request)
    except KitError:
        with suppress(KitError):  # A prompt that is refused leaves no empty fork behind.
            await workspace.delete_conversation(forked.id)
        raise
    return {"workspace_id": workspace.id, "conversation_id": forked.id, "run_id": run_id}


async def fork_settings(call: Call) -> Row:
    """What a fork of the run gets unless it is changed."""
    call.require_program()
    journal = journal_of(await call.conversation())
    start = await start_of_run(journal, call.path["run"])
    serving = start.settings.serving
    return {
        "instructions": await instructions_of_run(call.runs, journal, start),
        "is_served": serving is not None and not serving.all_real,
        "real_tools": serving.real_tools if serving else (),
    }


async def stream_text(call: Call) -> web.StreamResponse:
    """A line of JSON for each change to the reply that is being written, until the run rests."""
    if call.inspector.read_only:
        raise UnsupportedError("Asking another process for its unfinished text writes to the store.")
    chat = await call.conversation()
    run = await chat.get_run(call.path["run"])
    after = journal_of(chat).state.head
    response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
    await response.prepare(call.request)
    with suppress(ConnectionError, KitError):  # The page hears of a fault when it next asks for the run.
        async with aclosing(run.events(after=after)) as events:
            async for event in events:
                if event.type == "text_delta":
                    await response.write(to_json({"type": "text", "text": event.text}) + b"\n")
                elif event.type in ("message_start", "message_end", "retry", "tool_start", "tool_end"):
                    await response.write(to_json({"type": event.type}) + b"\n")
    return response


async def _start(chat: Conversation, request: PromptRequest) -> Row:
    run = await chat.start(request)
    return {"workspace_id": (await chat.info()).workspace_id, "conversation_id": chat.id, "run_id": run.id}
