"""Stored messages as AG-UI's. A message has the same id in a stream and in a history."""

from collections.abc import Iterator
from itertools import count

from ag_ui import core
from pydantic_core import to_json

from agents_kit._api.conversation import Conversation
from agents_kit.service._files import name_of, to_base64
from agents_kit.service._sending import prompt_id, run_named_by
from agents_kit.service._turns import Steering, Turn, thinking_of
from providers_kit import AssistantMessage, File, Image, Text, ToolMessage, UserMessage


def reply_id(run_id: str, number: int) -> str:
    return f"{run_id}-{number}"


def thinking_id(reply: str) -> str:
    return f"{reply}-thinking"


def steering_of(run_id: str, steering: Steering) -> core.UserMessage:
    return core.UserMessage(id=f"{run_id}-steering-{steering.position}", content=steering.text)


def is_prompt(message: core.Message) -> bool:
    """A steering message has the user's role too, but is a part of its run's answer."""
    run_id = run_named_by(message.id)
    return message.role == "user" and not (run_id and message.id.startswith(f"{run_id}-steering-"))


def messages_of(conversation: Conversation, turn: Turn) -> Iterator[core.Message]:
    yield core.UserMessage(id=prompt_id(turn.run_id), content=_content_of(turn.prompt))
    numbers = count(1)
    for step in turn.steps:
        if isinstance(step, Steering):
            yield steering_of(turn.run_id, step)
            continue
        id = reply_id(turn.run_id, next(numbers))
        if thinking := thinking_of(conversation, step.reply):
            yield core.ReasoningMessage(id=thinking_id(id), content=thinking)
        yield reply_of(id, step.reply)
        yield from (result_of(id, result) for result in step.results.values())


def reply_of(id: str, reply: AssistantMessage) -> core.AssistantMessage:
    calls = [
        core.ToolCall(
            id=call.id, function=core.FunctionCall(name=call.name, arguments=to_json(call.arguments).decode())
        )
        for call in reply.tool_calls
    ]
    return core.AssistantMessage(id=id, content=reply.text or None, tool_calls=calls or None)


def result_of(reply: str, result: ToolMessage) -> core.ToolMessage:
    return core.ToolMessage(
        id=f"{reply}-{result.call_id}",
        tool_call_id=result.call_id,
        content=_content_of(result),
        error=result.text if result.is_error else None,
    )


def _content_of(message: UserMessage | ToolMessage) -> str | list[core.ContentPart]:
    if all(isinstance(part, Text) for part in message.content):
        return message.text
    return [core.TextPart(text=it.text) if isinstance(it, Text) else _file_part(it) for it in message.content]


def _file_part(file: Image | File) -> core.ContentPart:
    media_type, data = to_base64(file)
    kind = core.ImagePart if media_type.startswith("image/") else core.DocumentPart
    metadata = {"filename": name_of(file)} if isinstance(file, File) else None
    return kind(source=core.DataSource(value=data, mime_type=media_type), metadata=metadata)
