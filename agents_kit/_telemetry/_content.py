"""Messages in the conventions' JSON form, for applications that opt in to recording them."""

import json
import os
from collections.abc import Collection, Iterable
from typing import Any

from agents_kit._values.redaction import redact
from providers_kit import AssistantMessage, Message, ModelRequest, Text, Thinking, ToolCall, ToolMessage


def is_wanted() -> bool:
    choice = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "")
    return choice.lower() in ("true", "span_only", "span_and_event")


def of_request(request: ModelRequest) -> dict[str, Any]:
    content: dict[str, Any] = {"gen_ai.input.messages": [_message(message) for message in request.messages]}
    if request.system:
        content["gen_ai.system_instructions"] = [{"type": "text", "content": request.system}]
    return content


def of_reply(reply: AssistantMessage) -> dict[str, Any]:
    return {"gen_ai.output.messages": [_message(reply) | {"finish_reason": finish_reason(reply)}]}


def finish_reason(reply: AssistantMessage) -> str:
    return "tool_call" if reply.stop_reason == "tool_use" else reply.stop_reason


def text_of(parts: Iterable[object]) -> str:
    return "".join(part.text for part in parts if isinstance(part, Text))


def encoded(content: dict[str, Any], secrets: Collection[str]) -> dict[str, str]:
    return {key: json.dumps(_redacted(value, secrets), default=str) for key, value in content.items()}


def _redacted(value: Any, secrets: Collection[str]) -> Any:
    if isinstance(value, dict):
        return {key: _redacted(item, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item, secrets) for item in value]
    return redact(value, secrets) if isinstance(value, str) else value


def _message(message: Message) -> dict[str, Any]:
    if isinstance(message, ToolMessage):
        parts = [{"type": "tool_call_response", "id": message.call_id, "response": message.text}]
    else:
        parts = [_part(part) for part in message.content]
    return {"role": message.role, "parts": parts}


def _part(part: object) -> dict[str, Any]:
    match part:
        case Text():
            return {"type": "text", "content": part.text}
        case Thinking():
            return {"type": "reasoning", "content": part.text}
        case ToolCall():
            return {"type": "tool_call", "id": part.id, "name": part.name, "arguments": part.arguments}
    return {"type": "image"}
