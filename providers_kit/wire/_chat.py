"""OpenAI's chat completions format, the dialects of those who borrow it, and what they really send back."""

from dataclasses import dataclass, field
from itertools import chain
from operator import itemgetter
from typing import Any

from providers_kit._config import DeepSeekConfig, GeminiConfig
from providers_kit._json import dumps
from providers_kit._messages import (
    AssistantMessage,
    Content,
    File,
    Image,
    Message,
    Text,
    Thinking,
    ToolMessage,
    Usage,
    data_url,
)
from providers_kit._protocol import ModelRequest, TextDelta, ThinkingDelta, ToolSpec
from providers_kit._schemas import as_object, inlined, openai_format, with_schema
from providers_kit.models._files import pdf_url
from providers_kit.models._profile import Profile
from providers_kit.transport._endpoint import Endpoint
from providers_kit.transport._faults import ReportedError
from providers_kit.transport._frames import DONE, Frame
from providers_kit.wire._adapter import Adapter, Payload, Prepared, array, safe_id, safe_name
from providers_kit.wire._arguments import is_whole_json
from providers_kit.wire._reply import Call, Reader, count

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
            parts = (self._file(part) if isinstance(part, File) else _part(part) for part in message.content)
            content = list(parts) if images or message.files else message.text
            return message.role, dumps({"role": "user", "content": content}), b""
        call_id = safe_id(message.call_id)
        text = message.text or ("The result is the image below." if images else "")
        result = dumps({"role": "tool", "tool_call_id": call_id, "content": text})
        if not images:
            return message.role, result, b""
        caption = Text(text=f"From the result of {message.name} ({call_id}):")
        return message.role, result, dumps({"role": "user", "content": [_part(caption), *map(_part, images)]})

    def _file(self, file: File) -> dict[str, Any]:
        if self._dialect is _GEMINI:  # It refuses parts of the type "file".
            return {"type": "image_url", "image_url": {"url": pdf_url(file)}}
        return {"type": "file", "file": {"filename": file.name, "file_data": pdf_url(file)}}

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
        return Prepared(payload, _ChatReader(request, recover_calls=not dialect.hosted))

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


class _ChatReader(Reader):
    def __init__(self, request: ModelRequest, *, recover_calls: bool) -> None:
        super().__init__(request, recover_calls=recover_calls)
        self._calls: list[tuple[int | None, Call]] = []
        self._maybe_echoes: list[Call] = []
        self._refused = False

    def read(self, frame: Frame) -> None:
        choices = frame.get("choices")
        if frame.get("error") or (choices is None and ("message" in frame or "detail" in frame)):
            raise ReportedError(frame)
        if frame is DONE:
            self.done = True
        if usage := frame.get("usage"):
            self.usage = _usage(usage)
        for choice in choices or ():
            if not choice.get("index"):
                self._read_choice(choice)

    def is_whole(self) -> bool:
        if self.stop_reason is not None:
            return True
        # Some servers give no reason; then only whole arguments show that a call was not cut off.
        arguments = (call.arguments for _, call in self._calls)
        return self.done and all(isinstance(given, dict) or is_whole_json(given or "") for given in arguments)

    def finish(self, selector: str) -> AssistantMessage:
        echoes = {id(call) for call in self._maybe_echoes if not call.arguments}
        self.parts = [part for part in self.parts if id(part) not in echoes]
        if self._refused:
            self.stop_reason = "content_filter"
        return super().finish(selector)

    def _read_choice(self, choice: dict[str, Any]) -> None:
        if (delta := choice.get("delta")) is not None:
            self._read_prose(delta)
            for fragment in delta.get("tool_calls") or ():
                self._add_fragment(self._owner_of(fragment), fragment)
        elif message := choice.get("message"):  # The server ignored `stream`.
            self._read_prose(message)
            for whole in message.get("tool_calls") or ():
                self._add_fragment(self._new_call(None), whole)
            self.stop_reason = "stop"
        if choice.get("error"):
            raise ReportedError(choice["error"])
        if (reason := choice.get("finish_reason")) and reason != "null":  # Some servers spell "none yet" so.
            self.stop(reason)

    def _read_prose(self, delta: dict[str, Any]) -> None:
        if thinking := delta.get("reasoning_content") or delta.get("reasoning"):
            self.write(ThinkingDelta, thinking)
        content = delta.get("content") or ()
        for part in [{"text": content}] if isinstance(content, str) else content:
            if thought := part.get("thinking"):  # Mistral's, a list of texts in turn.
                self.write(ThinkingDelta, _text_of(thought))
            elif text := part.get("text"):
                self.write(TextDelta, text)
        if refusal := delta.get("refusal"):
            self.write(TextDelta, refusal)
            self._refused = True

    def _owner_of(self, fragment: dict[str, Any]) -> Call:
        """The call that a fragment belongs to. Indexes and ids may each be right, constant or absent."""
        index, call_id, function = fragment.get("index"), fragment.get("id"), fragment.get("function") or {}
        name, arguments = function.get("name"), function.get("arguments")
        candidates = [call for at, call in self._calls if index is None or at in (index, None)]
        if not candidates:
            return self._new_call(index)
        call = next((call for call in reversed(candidates) if call_id and call.id == call_id), candidates[-1])
        if not (name and call.name) or self._continues_name(call, name):
            return call
        if name != call.name or (call_id and call_id != call.id):
            return self._new_call(index)
        if call.whole is None and not is_whole_json("".join(call.pieces)):
            return call
        if call_id and arguments == call.arguments:
            return Call()  # The finished call, said again.
        new = self._new_call(index)
        self._maybe_echoes.append(new)  # Unless arguments follow, this only repeated the name.
        return new

    def _continues_name(self, call: Call, piece: str) -> bool:
        names = [tool.name for tool in self.request.tools]
        is_partial = not call.arguments and call.name not in names
        return is_partial and any(name.startswith(call.name + piece) for name in names)

    def _new_call(self, index: int | None) -> Call:
        call = Call()
        self._calls.append((index, call))
        self.parts.append(call)
        return call

    def _add_fragment(self, call: Call, fragment: dict[str, Any]) -> None:
        function = fragment.get("function") or {}
        call.id = call.id or str(fragment.get("id") or "")
        if (name := function.get("name")) and name != call.name:
            call.name += name
        if isinstance(arguments := function.get("arguments"), str):
            self.extend_call(call, arguments)
        elif arguments is not None:
            call.whole = arguments
        if extra := fragment.get("extra_content"):
            call.signature = extra.get("google", {}).get("thought_signature") or call.signature


def _text_of(content: str | list[dict[str, Any]]) -> str:
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def _usage(usage: dict[str, Any]) -> Usage:
    read = count(usage, "prompt_tokens")
    cached = count(usage, "prompt_tokens_details", "cached_tokens") or count(usage, "prompt_cache_hit_tokens")
    return Usage(
        input_tokens=read,
        # Gemini counts reasoning only in the total.
        output_tokens=max(count(usage, "completion_tokens"), count(usage, "total_tokens") - read),
        cached_tokens=cached,
        cache_write_tokens=count(usage, "prompt_tokens_details", "cache_write_tokens"),
        reasoning_tokens=count(usage, "completion_tokens_details", "reasoning_tokens"),
    )
