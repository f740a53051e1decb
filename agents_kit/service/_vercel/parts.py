"""Stored things as the parts of a UI message. Where a stream's chunk has the same shape, it uses these."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from agents_kit._api.conversation import Conversation
from agents_kit._values.knowledge import KnowledgeHit
from agents_kit.service._files import MEDIA_TYPES, name_of, to_base64
from agents_kit.service._sending import prompt_id
from agents_kit.service._turns import Steering, Step, Turn, thinking_of
from providers_kit import File, Image, Text, ToolMessage

Json = dict[str, Any]


def answer_id(run_id: str) -> str:
    return f"{run_id}-answer"


def metadata_of(conversation_id: str, run_id: str) -> Json:
    return {"conversationId": conversation_id, "runId": run_id}


def messages_of(conversation: Conversation, turn: Turn) -> Iterator[Json]:
    said = [_text("text", it.text) if isinstance(it, Text) else file_part(it) for it in turn.prompt.content]
    yield {"id": prompt_id(turn.run_id), "role": "user", "parts": said}
    if parts := [part for step in turn.steps for part in _step_parts(conversation, step)]:
        yield {
            "id": answer_id(turn.run_id),
            "role": "assistant",
            "metadata": metadata_of(conversation.id, turn.run_id),
            "parts": [*parts, *source_parts(turn.citations)],
        }


def file_part(file: Image | File) -> Json:
    media_type, data = to_base64(file)
    name = {"filename": name_of(file)} if isinstance(file, File) else {}
    return {"type": "file", "mediaType": media_type, "url": f"data:{media_type};base64,{data}", **name}


def steering_part(text: str) -> Json:
    """A part of the answer, since a stream holds one message, and that is the assistant's."""
    return {"type": "data-user-message", "data": {"text": text}}


def image_parts(result: ToolMessage) -> list[Json]:
    return [file_part(part) for part in result.content if isinstance(part, Image)]


def source_parts(citations: Sequence[KnowledgeHit]) -> Iterator[Json]:
    for number, hit in enumerate(citations, 1):
        if hit.url:
            title = {"title": hit.title} if hit.title else {}
            yield {"type": "source-url", "sourceId": f"{hit.url}#{number}", "url": hit.url, **title}
            continue
        yield {
            "type": "source-document",
            "sourceId": f"{hit.source_id}#{number}",  # Pages use it as a key, and passages share a source.
            "mediaType": MEDIA_TYPES.guess_type(hit.source_id)[0] or "text/plain",
            "title": hit.title or hit.source_id,
            "filename": hit.source_id,
            "providerMetadata": {"agentsKit": {"location": hit.location, "text": hit.text}},
        }


def outcome_of(result: ToolMessage) -> tuple[str, Json]:
    """The state of a call that has this result, and the fields that go with it."""
    if result.is_error:
        return "output-error", {"errorText": result.text}
    if result.text.startswith(("{", "[")):
        with suppress(ValueError):
            return "output-available", {"output": from_json(result.text, allow_inf_nan=False)}
    return "output-available", {"output": result.text}


def _step_parts(conversation: Conversation, step: Step | Steering) -> Iterator[Json]:
    if isinstance(step, Steering):
        yield steering_part(step.text)
        return
    yield {"type": "step-start"}
    texts = {"reasoning": thinking_of(conversation, step.reply), "text": step.reply.text}
    yield from (_text(kind, text) for kind, text in texts.items() if text)
    for call in step.reply.tool_calls:
        if result := step.results.get(call.id):
            state, fields = outcome_of(result)
            part = {"type": f"tool-{call.name}", "toolCallId": call.id, "input": call.arguments}
            yield {**part, "state": state, "providerExecuted": True, **fields}
            yield from image_parts(result)


def _text(kind: str, text: str) -> Json:
    return {"type": kind, "text": text, "state": "done"}
