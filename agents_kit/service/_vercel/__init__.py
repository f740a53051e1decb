"""The UI message stream of Vercel's AI SDK, which `useChat` reads."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from pydantic_core import to_json

from _kit_core.errors import InvalidInputError
from _kit_core.tasks import finish
from agents_kit.service._access import TheAccess
from agents_kit.service._conversations import stop_all
from agents_kit.service._sending import run_named_by
from agents_kit.service._streams import EVENT_STREAM, AnswerStream
from agents_kit.service._threads import Thread
from agents_kit.service._turns import turns_of
from agents_kit.service._vercel.chunks import CUT_OFF, Translator
from agents_kit.service._vercel.parts import messages_of
from agents_kit.service._vercel.request import ChatRequest

router = APIRouter(prefix="/vercel")


@router.post("", response_class=Response, responses=EVENT_STREAM)
async def send_to_vercel_chat(body: ChatRequest, access: TheAccess) -> Response:
    """Take the new message or the decisions from a chat's history, and stream what comes of them."""
    reply = body.last_reply
    if reply and (decisions := reply.decisions()):
        thread = await Thread.get(access, body.id)
        run_id, position = await thread.decide(decisions)
        return _stream(thread, Translator(run_id, access.may_decide, reply, position))
    if reply and run_named_by(reply.id):
        raise InvalidInputError(
            "The request holds no new message or decision.", "To read an answer again, call resumeStream()."
        )
    prompt = body.prompt()
    thread = await Thread.open(access, body.id)
    run_id = await thread.send(prompt, "vercel")
    return _stream(thread, Translator(run_id, access.may_decide), is_sender=True)


@router.get("/{chat_id:path}/stream", response_class=Response, responses={**EVENT_STREAM, 204: {}})
async def resume_vercel_chat(
    chat_id: str,
    access: TheAccess,
    finished: Annotated[bool, Query(description="Also give an answer that has ended.")] = False,
) -> Response:
    """The latest answer from its start, or 204 if it has ended and never lost its worker."""
    thread = await Thread.find(access, chat_id)
    if thread and (run_id := await thread.run_to_show()) and (finished or await thread.may_be_unread(run_id)):
        return _stream(thread, Translator(run_id, access.may_decide))
    return Response(status_code=204)


@router.get("/{chat_id:path}/messages")
async def get_vercel_chat(chat_id: str, access: TheAccess) -> list[dict[str, Any]]:
    """The chat's stored messages, as `useChat` takes them."""
    if not (thread := await Thread.find(access, chat_id)):
        return []
    turns = await turns_of(thread.conversation)
    return [message for turn in turns for message in messages_of(thread.conversation, turn)]


@router.post("/{chat_id:path}/stop", status_code=204)
async def stop_vercel_chat(chat_id: str, access: TheAccess) -> None:
    """End the answer under way. The client's own `stop` only hangs up, as a reload does."""
    if thread := await Thread.find(access, chat_id):
        await finish(stop_all(thread.conversation))


def _stream(thread: Thread, translator: Translator, *, is_sender: bool = False) -> Response:
    async def chunks() -> AsyncGenerator[str, None]:
        for chunk in translator.start(thread.conversation.id):
            yield _encoded(chunk)
        async with aclosing(thread.answer(translator.run_id, is_sender=is_sender)) as events:
            async for event in events:
                for chunk in translator.chunks_for(event):
                    yield _encoded(chunk)
        yield "[DONE]"

    headers = {"x-vercel-ai-ui-message-stream": "v1"}
    return AnswerStream(thread.access.agent, chunks(), _encoded(CUT_OFF), headers)


def _encoded(chunk: dict[str, Any]) -> str:
    return to_json(chunk, inf_nan_mode="null").decode()
