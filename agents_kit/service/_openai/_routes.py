"""The routes of the OpenAI protocol."""

import asyncio
import json
import time
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Request, Response
from openai.types import Model

from _kit_core.errors import ClosedError, InvalidInputError, KitError
from _kit_core.values import digest
from agents_kit._api.conversation import Conversation
from agents_kit._api.handle import journal_of, runs_of
from agents_kit._runs.inbox import Inbox
from agents_kit._values.runs import error_of, failure_of
from agents_kit.events import Event, RunEnd, RunFailed
from agents_kit.service._access import Access, TheAccess
from agents_kit.service._answers import answer_events, last_of
from agents_kit.service._conversations import store_prompt
from agents_kit.service._openai._chats import Chats
from agents_kit.service._openai._replies import Reply, error_body
from agents_kit.service._openai._request import ChatRequest, Turn
from agents_kit.service._openai._retries import Completion, Retries, Try
from agents_kit.service._refusals import RefusalError, error_response
from agents_kit.service._streams import EVENT_STREAM, AnswerStream, unless_client_leaves
from agents_kit.service._values import ErrorBody

_CUT_OFF = error_body(failure_of(ClosedError("The server is going away, and the answer is not whole.")), 503)
_WORTH_RETRYING = (429, 502, 503, 504)
_DEFAULT_TIMEOUT = 600
"""That of OpenAI's clients, in seconds."""

router = APIRouter()


async def _try_of(
    request: Request,
    key: Annotated[str | None, Header(alias="Idempotency-Key", min_length=1, max_length=255)] = None,
    number: Annotated[int, Header(alias="x-stainless-retry-count", ge=0, le=1000)] = 0,
    timeout: Annotated[str, Header(alias="x-stainless-read-timeout")] = "",
) -> Try:
    body = await request.json() if await request.body() else None
    if key is not None and isinstance(body, dict):  # So that a stream that broke can be fetched whole.
        body = {name: value for name, value in body.items() if name not in ("stream", "stream_options")}
    seconds = float(timeout) if timeout.replace(".", "", 1).isdecimal() else _DEFAULT_TIMEOUT
    body_digest = digest(json.dumps(body, sort_keys=True))
    return Try(body_digest, key, number, seconds, time.time(), await request.is_disconnected())


@router.get("/v1/models")
async def list_models(access: TheAccess) -> dict[str, Any]:
    """The agent, as the only model."""
    info = await access.agent.info()
    model = Model(id=info.name, object="model", created=int(info.created_at), owned_by="agents-kit")
    return {"object": "list", "data": [model.model_dump(exclude_unset=True)]}


@router.post("/v1/chat/completions", response_class=Response, responses=EVENT_STREAM)
async def complete_chat(
    body: ChatRequest, access: TheAccess, request: Request, this: Annotated[Try, Depends(_try_of)]
) -> Response:
    """Answer the last message of a history. A retry is given the run of its first try."""
    try:
        return await _complete(body, access, request, this)
    except (KitError, RefusalError) as error:
        return _refusal(access, error)


async def _complete(body: ChatRequest, access: Access, request: Request, this: Try) -> Response:
    turns = body.turns()
    prompt = await asyncio.to_thread(body.prompt, turns[-1], access.caller)
    chats = Chats(access, await access.workspace(), body.owner(access.caller), request)
    retries = Retries(chats, this, partial(chats.place_after, turns[:-1]))
    completion = await retries.completion()
    conversation = await access.conversation(completion.place.conversation_id)
    if prompt.output_type and access.caller.user is not None:
        await _check_words(conversation, prompt.output_type)
    run_id = await store_prompt(
        conversation, prompt.model_copy(update={"idempotency_key": completion.run_key})
    )
    reply = Reply(
        run_id,
        model=(await access.agent.info()).name,
        created=int(completion.created_at),
        wants_json=prompt.output_type is not None,
        on_answer=partial(_remember, retries, completion, turns),
    )
    events = answer_events(conversation, run_id)
    if body.stream:
        with_usage = bool(body.stream_options and body.stream_options.include_usage)
        response: Response = AnswerStream(access.agent, reply.chunks(events, with_usage), _CUT_OFF)
    else:
        outcome = await unless_client_leaves(request, last_of(events))  # The run goes on, for its retry.
        response = await _whole(access, reply, retries, outcome)
    response.headers.update({"x-conversation-id": conversation.id, "x-run-id": run_id})
    return response


async def _check_words(conversation: Conversation, schema: dict[str, Any]) -> None:
    """A schema's names and descriptions are a user's text to the model too."""
    runs = runs_of(conversation)
    passes = partial(Inbox(runs.env, journal_of(conversation)).passes, json.dumps(schema, ensure_ascii=False))
    if not await runs.lifecycle.in_turn(passes):
        raise InvalidInputError("The schema holds text that the agent does not take.", "Word it otherwise.")


async def _whole(access: Access, reply: Reply, retries: Retries, outcome: Event | None) -> Response:
    if isinstance(outcome, RunEnd):
        completion = await reply.whole(outcome.response)
        return Response(completion.model_dump_json(), media_type="application/json")
    with suppress(KitError):
        await retries.note("left")
    if not isinstance(outcome, RunFailed):
        return Response(status_code=204)  # Nobody is there to read it.
    return _refusal(access, error_of(outcome.error), is_final=outcome.status not in ("failed", "interrupted"))


async def _remember(retries: Retries, completion: Completion, turns: list[Turn], answer: str) -> None:
    # The client is owed its answer. Without the mark, the chat goes on from its text.
    with suppress(KitError):
        history = [*turns, Turn("assistant", answer.strip())]
        await retries.chats.remember(history, completion.place, completion.run_id)
        await retries.note("answered")


def _refusal(access: Access, error: Exception, *, is_final: bool = False) -> Response:
    """It tells the client not to retry where that would bring the same error."""
    own = error_response(access.agent, error)
    status, failure = own.status_code, ErrorBody.model_validate_json(bytes(own.body)).error
    may_retry = status in _WORTH_RETRYING and not is_final
    headers = {"x-should-retry": "true", "Retry-After": "1"} if may_retry else {"x-should-retry": "false"}
    return Response(error_body(failure, status), status, headers, "application/json")
