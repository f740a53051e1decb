"""AG-UI, the event protocol of CopilotKit and `@ag-ui/client`."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from ag_ui.core import BaseEvent, Message, RunAgentInput, RunErrorEvent, RunStartedEvent, UserMessage
from fastapi import APIRouter, Response

from _kit_core.errors import NotFoundError
from _kit_core.tasks import finish
from agents_kit.service._access import Access, TheAccess
from agents_kit.service._ag_ui.events import Translator
from agents_kit.service._ag_ui.messages import is_prompt, messages_of
from agents_kit.service._ag_ui.request import decisions_of, prompt_of
from agents_kit.service._conversations import stop_all
from agents_kit.service._sending import run_named_by, run_of
from agents_kit.service._streams import EVENT_STREAM, AnswerStream
from agents_kit.service._threads import Resumed, Thread
from agents_kit.service._turns import turns_of

_CUT_OFF = RunErrorEvent(message="The server is going away. To get the rest, run again.", code="ClosedError")

router = APIRouter(prefix="/ag-ui")


@router.post("", response_class=Response, responses=EVENT_STREAM)
async def run_ag_ui_thread(body: RunAgentInput, access: TheAccess) -> Response:
    """Take the new message or the decisions from a thread. With neither, give the latest answer again."""
    index = max((at for at, message in enumerate(body.messages) if is_prompt(message)), default=-1)
    earlier, later = body.messages[: index + 1], body.messages[index + 1 :]
    if earlier and isinstance(said := earlier[-1], UserMessage):
        thread = await Thread.open(access, body.thread_id)
        answers = await _take(thread, body, said, later)
        return _stream(
            access, body, [(thread, it) for it in answers], Translator(access.may_decide, earlier, later)
        )
    return await _rejoin(access, body)


@router.post("/{thread_id:path}/stop", status_code=204)
async def stop_ag_ui_thread(thread_id: str, access: TheAccess) -> None:
    """End the answer under way. The client's own `abortRun` only hangs up, as a reload does."""
    if thread := await Thread.find(access, thread_id):
        await finish(stop_all(thread.conversation))


async def _take(
    thread: Thread, body: RunAgentInput, said: UserMessage, later: list[Message]
) -> list[Resumed]:
    """Act on a request. Returns the runs that the client is to get, each from beyond a position."""
    is_new = not await run_of(thread.conversation, said.id)
    if is_new and any(run_named_by(message.id) for message in later):
        raise NotFoundError("This thread was deleted, or is another user's.", "Start a new thread.")
    answers = []
    if body.resume:
        decisions = decisions_of(body.resume, await thread.conversation.pending())
        # The client cannot send a message without cancelling its interrupts, and wants no answer to that.
        is_left = is_new and all(entry.status == "cancelled" for entry in body.resume)
        answers.append(await (thread.asking(decisions) if is_left else thread.decide(decisions)))
    if is_new or not body.resume:
        regenerate = isinstance(body.forwarded_props, dict) and body.forwarded_props.get("regenerate") is True
        run_id = await thread.send(prompt_of(said)._replace(regenerate=regenerate), "ag-ui")
        answers.append(Resumed(run_id, 0))
    return answers


async def _rejoin(access: Access, body: RunAgentInput) -> Response:
    """For a client without messages, as after a reload. It gets the history, and the last answer anew."""
    thread = await (Thread.get if body.resume else Thread.find)(access, body.thread_id)
    if thread is None:
        return _stream(access, body, [], Translator(access.may_decide, [], []))
    answers = []
    if body.resume:
        answers.append(await thread.decide(decisions_of(body.resume, await thread.conversation.pending())))
    elif run_id := await thread.run_to_show():
        answers.append(Resumed(run_id, 0))
    turns, streamed = await turns_of(thread.conversation), {answer.run_id for answer in answers}
    turns = [turn._replace(steps=[]) if turn.run_id in streamed else turn for turn in turns]
    stored = [message for turn in turns for message in messages_of(thread.conversation, turn)]
    return _stream(
        access, body, [(thread, it) for it in answers], Translator(access.may_decide, stored, None)
    )


def _stream(
    access: Access, body: RunAgentInput, answers: list[tuple[Thread, Resumed]], translator: Translator
) -> Response:
    async def data() -> AsyncGenerator[str, None]:
        yield _encoded(RunStartedEvent(thread_id=body.thread_id, run_id=body.run_id))
        for thread, (run_id, after) in answers:
            translator.begin(run_id, after)
            async with aclosing(thread.answer(run_id, is_sender=bool(body.messages))) as events:
                async for event in events:
                    for translated in translator.events_for(event):
                        yield _encoded(translated)
        for translated in translator.end(body.thread_id, body.run_id):
            yield _encoded(translated)

    return AnswerStream(access.agent, data(), _encoded(_CUT_OFF))


def _encoded(event: BaseEvent) -> str:
    return event.model_dump_json(by_alias=True)
