"""Requests in OpenAI's chat completions format, and the dialects of those who borrow it."""

from dataclasses import dataclass, field
from itertools import chain
from operator import itemgetter
from typing import Any

from providers_kit._config import DeepSeekConfig, GeminiConfig
from providers_kit._json import dumps
from providers_kit._messages import (
    AssistantMessage,
    Content,
    Image,
    Message,
    Text,
    Thinking,
    ToolMessage,
    data_url,
)
from providers_kit._protocol import ModelRequest, ToolSpec
from providers_kit._schemas import as_object, inlined, openai_format, with_schema
from providers_kit.models._profile import Profile
from providers_kit.transport._endpoint import Endpoint
from providers_kit.wire._adapter import Adapter, Payload, Prepared, array, safe_id, safe_name
from providers_kit.wire._chat_reader import ChatReader

# Gemini refuses a call that has no signature, and documents this one for calls that it did not make.
_FOREIGN_SIGNATURE = "skip_thought_signature_validator"


@dataclass(frozen=True)
class _Dialect:
    efforts: dict[str, str | None] = field(default_factory=lambda: {"off": "none"})
    """The thinking levels that have another name here."""
    hosted: bool = True
    openai_fields: bool = True
    json_schema: bool = True
    switches_thinking: bool = False
    """Thinking has its own switch, and every assistant message must bring its reasoning back."""
    signs_calls: bool = False
    inlines_schemas: bool = False


_COMPATIBLE = _Dialect(hosted=False)
_OPENAI = _Dialect()
_DEEPSEEK = _Dialect(
    {"off": None, "minimal": "low", "medium": "high", "xhigh": "high"},
    openai_fields=False,
    json_schema=False,
    switches_thinking=True,
)
_GEMINI = _Dialect(
    {"off": "none", "xhigh": "high", "max": "high"},
    openai_fields=False,
    signs_calls=True,
    inlines_schemas=True,
)


def _dialect_of(endpoint: Endpoint) -> _Dialect:
    host = endpoint.url.hostname or ""
    if isinstance(endpoint.config, DeepSeekConfig) or host == "api.deepseek.com":
        return _DEEPSEEK
    if isinstance(endpoint.config, GeminiConfig) or host == "generativelanguage.googleapis.com":
        return _GEMINI
    return _OPENAI if host.endswith((".openai.com", ".openai.azure.com")) else _COMPATIBLE


class ChatAdapter(Adapter[tuple[str, bytes, bytes]]):
    """A message is encoded as its role, its JSON, and a user message with the images of a tool result."""

    path = "/chat/completions"

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self._dialect = _dialect_of(endpoint)

    def encode_message(self, selector: str, message: Message) -> tuple[str, bytes, bytes]:
        if isinstance(message, AssistantMessage):
            return message.role, self._assistant(message, own=message.model == selector), b""
        images = [part for part in message.content if isinstance(part, Image)]
        if not isinstance(message, ToolMessage):
            content = [_part(part) for part in message.content] if images else message.text
            return message.role, dumps({"role": "user", "content": content}), b""
        call_id = safe_id(message.call_id)
        text = message.text or ("The result is the image below." if images else "")
        result = dumps({"role": "tool", "tool_call_id": call_id, "content": text})
        if not images:
            return message.role, result, b""
        caption = Text(text=f"From the result of {message.name} ({call_id}):")
        return message.role, result, dumps({"role": "user", "content": [_part(caption), *map(_part, images)]})

    def encode_tool(self, tool: ToolSpec) -> dict[str, Any]:
        flat = self._dialect.inlines_schemas or not self._dialect.hosted
        parameters = as_object(inlined(tool.parameters) if flat else tool.parameters)
        function = {"name": tool.name, "description": tool.description, "parameters": parameters}
        return {"type": "function", "function": function}

    async def prepare(self, request: ModelRequest, profile: Profile) -> Prepared:
        dialect, options, level = self._dialect, request.options, request.thinking
        response_format, system = self._output_format(request)
        is_openai = dialect is _OPENAI or not profile.takes("max_tokens")
        role = "system" if profile.takes("system_role") else "user"
        head = [dumps({"role": role, "content": system})] if system else []
        payload: Payload = {
            "model": request.model,
            "stream": True,
            "stream_options": {"include_usage": True} if profile.takes("stream_options") else None,
            "temperature": options.temperature,
            "max_completion_tokens" if is_openai else "max_tokens": options.max_output_tokens,
            "reasoning_effort": level and dialect.efforts.get(level, level),
            "response_format": response_format,
            "tool_choice": request.tool_choice if request.tools and request.tool_choice != "auto" else None,
            "tools": self.tools(request.tools),
            "messages": self._conversation(request, head),
        }
        if dialect.openai_fields:
            payload |= {"metadata": options.metadata or None, "prompt_cache_key": options.cache_key}
        if dialect.switches_thinking and level:
            payload["thinking"] = {"type": "disabled" if level == "off" else "enabled"}
        return Prepared(payload, ChatReader(request, recover_calls=not dialect.hosted))

    def _output_format(self, request: ModelRequest) -> tuple[dict[str, Any] | None, str]:
        schema = request.output_schema
        native = openai_format(schema) if schema else None
        if native and self._dialect.json_schema:
            return {"type": "json_schema", "json_schema": native}, request.system
        return native and {"type": "json_object"}, with_schema(request.system, schema)

    def _conversation(self, request: ModelRequest, items: list[bytes]) -> bytes:
        history = self.history(request)
        if not any(map(itemgetter(2), history)):
            return array(chain(items, map(itemgetter(1), history)))
        waiting: list[bytes] = []  # Nothing may come between the results of one reply's calls.
        for role, encoded, images in history:
            if waiting and role != "tool":
                items += waiting
                waiting = []
            items.append(encoded)
            if images:
                waiting.append(images)
        return array(items + waiting)

    def _assistant(self, message: AssistantMessage, *, own: bool) -> bytes:
        fields: dict[str, Any] = {"role": "assistant", "content": message.text or None}
        for position, call in enumerate(message.tool_calls):
            function = {"name": safe_name(call.name), "arguments": dumps(call.arguments).decode()}
            encoded: dict[str, Any] = {"id": safe_id(call.id), "type": "function", "function": function}
            signature = call.signature if own else None
            if signature or (self._dialect.signs_calls and position == 0):
                encoded["extra_content"] = {"google": {"thought_signature": signature or _FOREIGN_SIGNATURE}}
            fields.setdefault("tool_calls", []).append(encoded)
        if self._dialect.switches_thinking:
            thoughts = (part.text for part in message.content if isinstance(part, Thinking))
            fields["reasoning_content"] = "".join(thoughts) if own else ""
        return dumps(fields) if message.text or message.tool_calls else b""


def _part(part: Content) -> dict[str, Any]:
    if isinstance(part, Image):
        return {"type": "image_url", "image_url": {"url": data_url(part)}}
    return {"type": "text", "text": part.text}
