"""Anthropic's Messages API."""

from contextlib import suppress
from itertools import groupby
from operator import itemgetter
from typing import Any
from urllib.parse import quote

from providers_kit._json import dumps, loads
from providers_kit._messages import (
    AssistantMessage,
    AssistantPart,
    File,
    HostedCall,
    HostedResult,
    Image,
    Message,
    Text,
    Thinking,
    ToolCall,
    ToolMessage,
    Usage,
    UserMessage,
)
from providers_kit._protocol import (
    ModelInfo,
    ModelRequest,
    RequestOptions,
    TextDelta,
    ThinkingDelta,
    ToolSpec,
)
from providers_kit._schemas import as_object, closed, with_schema
from providers_kit.models._files import base64_of
from providers_kit.models._hosted import current_turn, hosted_tools
from providers_kit.models._profile import Lack, Profile, Report
from providers_kit.transport._faults import ReportedError
from providers_kit.transport._frames import Frame
from providers_kit.wire._adapter import Adapter, Payload, Prepared, array, safe_id, safe_name
from providers_kit.wire._reply import Call, Prose, Reader, count
from providers_kit.wire._web import anthropic_call, anthropic_result, anthropic_tool, sources_in

_REDACTED = "redacted:"
_CACHED = b',"cache_control":{"type":"ephemeral"}}'
_BLANK = dumps({"type": "text", "text": "(empty)"})
_ANSWER_TOKENS = 8192
_ADAPTIVE_TOKENS = 32_000
_OFF_TYPES = ("disabled", "between_tools")
_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16_384, "xhigh": 20_480, "max": 23_552}


class AnthropicAdapter(Adapter[tuple[bytes, bytes]]):
    """A message is encoded as its role and its blocks, so that neighbours of one role can be merged."""

    path = "/v1/messages"

    def encode_message(self, selector: str, message: Message) -> tuple[bytes, bytes]:
        own = isinstance(message, AssistantMessage) and message.model == selector
        opaque = isinstance(message, AssistantMessage) and message.origin is not None
        blocks = [block for part in message.content if (block := _block(part, own=own, opaque=opaque))]
        if isinstance(message, AssistantMessage):
            says_something = message.text.strip() or message.tool_calls or (opaque and message.hosted)
            return b"assistant", dumps(blocks)[1:-1] if says_something else b""
        if isinstance(message, ToolMessage):
            result: dict[str, Any] = {"type": "tool_result", "tool_use_id": safe_id(message.call_id)}
            if blocks or message.is_error:
                result["content"] = blocks or "The tool failed."
            return b"user", dumps(result | {"is_error": True} if message.is_error else result)
        return b"user", dumps(blocks)[1:-1] or _BLANK

    def encode_tool(self, tool: ToolSpec) -> dict[str, Any]:
        if tool.hosted:
            return anthropic_tool(tool.hosted)
        return {
            "name": tool.name,
            "description": tool.description,
            "input_schema": as_object(tool.parameters),
        }

    async def prepare(self, request: ModelRequest, profile: Profile) -> Prepared:
        options, schema = request.options, request.output_schema
        native = closed(schema) if schema and profile.takes("output_format") else None
        system = with_schema(request.system, None if native else schema)
        limit, thinking, effort = self._thinking(request, profile)
        output = {"effort": effort, "format": native and {"type": "json_schema", "schema": native}}
        is_thinking = thinking is not None and thinking["type"] in ("adaptive", "enabled")
        if skips_blocks := _needs_drop_block(profile) and (is_thinking or thinking is None):
            binding = {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
            thinking = (thinking or {"type": "adaptive"}) | binding  # Such models think by default.
        payload = {
            "model": request.model,
            "stream": True,
            "max_tokens": min(limit, profile.max_output or limit),
            "thinking": thinking,
            "output_config": {key: value for key, value in output.items() if value} or None,
            "temperature": None if is_thinking else options.temperature,
            "metadata": {"user_id": options.metadata["user_id"]} if "user_id" in options.metadata else None,
            **self._tool_fields(request),
            "container": _container(request),
            "system": array([_cached(dumps({"type": "text", "text": system}))]) if system.strip() else None,
            "messages": self._conversation(request),
        }
        return Prepared(
            payload, _AnthropicReader(request), self._with_beta(options) if skips_blocks else None
        )

    @property
    def listing_tells(self) -> bool:
        return True

    async def list_models(self) -> list[Report]:
        models: dict[str, Report] = {}
        after = ""
        while True:
            page = await self.endpoint.json(f"/v1/models?limit=1000{after}")
            fresh = {entry["id"]: _report(entry) for entry in page["data"] or () if entry["id"] not in models}
            models |= fresh
            if not (fresh and page.get("has_more")):
                return list(models.values())
            after = f"&after_id={quote(page['last_id'])}"

    def _with_beta(self, options: RequestOptions) -> RequestOptions:
        given = {
            name.lower(): value for name, value in (self.endpoint.config.headers | options.headers).items()
        }
        betas = ",".join(filter(None, (given.get("anthropic-beta"), _BINDING_BETA)))
        return options.model_copy(update={"headers": options.headers | {"anthropic-beta": betas}})

    def _conversation(self, request: ModelRequest) -> bytes:
        blocks = list(filter(itemgetter(1), self.history(request)))
        if not blocks or blocks[0][0] != b"user":
            blocks.insert(0, (b"user", _BLANK))
        # A paused reply at the end goes back as it came, so the mark is put before it.
        last = len(blocks) - 1
        while blocks[last][0] != b"user" and hosted_tools(request):
            last -= 1
        blocks[last] = (blocks[last][0], _cached(blocks[last][1]))
        return array(
            b'{"role":"%b","content":[%b]}' % (role, b",".join(map(itemgetter(1), group)))
            for role, group in groupby(blocks, itemgetter(0))
        )

    def _tool_fields(self, request: ModelRequest) -> Payload:
        if request.tools:
            choices = {"auto": None, "none": {"type": "none"}, "required": {"type": "any"}}
            return {"tools": self.tools(request.tools), "tool_choice": choices[request.tool_choice]}
        # A history with calls is refused unless tools are declared, so declare them and forbid their use.
        used = sorted(
            {safe_name(message.name) for message in request.messages if type(message) is ToolMessage}
        )
        stubs = [ToolSpec(name=name, description="No longer available.", parameters={}) for name in used]
        return {"tools": self.tools(stubs), "tool_choice": {"type": "none"} if stubs else None}

    def _thinking(
        self, request: ModelRequest, profile: Profile
    ) -> tuple[int, dict[str, Any] | None, str | None]:
        """The output limit, the thinking setting and the effort."""
        level, limit = request.thinking, request.options.max_output_tokens
        adaptive = profile.takes("thinking_type", "adaptive") or not profile.takes("thinking_type", "enabled")
        usual = _ADAPTIVE_TOKENS if adaptive else _ANSWER_TOKENS
        if level is None:
            return limit or usual, None, None
        if level == "off" or (request.tools and request.tool_choice == "required"):
            off = next((kind for kind in _OFF_TYPES if profile.takes("thinking_type", kind)), None)
            return limit or usual, {"type": off} if off else None, None
        if adaptive:
            display = {"display": "summarized"} if profile.takes("summary") else {}
            return limit or usual, {"type": "adaptive", **display}, "low" if level == "minimal" else level
        if not limit and profile.max_output and profile.max_output < _BUDGETS[level] + _ANSWER_TOKENS:
            limit = profile.max_output
        # A budget must leave room for the answer, and cannot be switched on in the middle of a turn.
        budget = min(_BUDGETS[level], max(limit * 3 // 4, 1024)) if limit else _BUDGETS[level]
        if (limit and limit <= budget) or self._turn_began_without_thinking(request):
            return limit or usual, None, None
        return limit or budget + _ANSWER_TOKENS, {"type": "enabled", "budget_tokens": budget}, None

    def _turn_began_without_thinking(self, request: ModelRequest) -> bool:
        first = None
        for message in reversed(request.messages):
            if isinstance(message, AssistantMessage):
                if not (message.tool_calls or message.stop_reason == "paused"):
                    break
                first = message
            elif first and isinstance(message, UserMessage):
                break
        if first is None:
            return False
        opening = first.content[0] if first.content else None
        is_signed = isinstance(opening, Thinking) and opening.signature
        return not (is_signed and first.model == f"{self.name}/{request.model}")


class _AnthropicReader(Reader):
    def __init__(self, request: ModelRequest) -> None:
        super().__init__(request)
        self._blocks: dict[int, Prose | Call | None] = {}
        self._counts: dict[str, Any] = {}
        self._server_calls: dict[int, tuple[dict[str, Any], list[str]]] = {}
        """By index, each open `server_tool_use` block and the pieces of its input."""

    def read(self, frame: Frame) -> None:
        if not (self.reads_hosted and self._read_server_call(frame)):
            self._read_other(frame)

    def _read_other(self, frame: Frame) -> None:
        match frame.get("type"):
            case "content_block_delta":
                self._read_delta(self._blocks[frame["index"]], frame["delta"])
            case "content_block_start":
                self._blocks[frame["index"]] = self._start(frame["content_block"])
            case "message_start":
                self._note_container(frame["message"])
                self._count(frame["message"].get("usage"))
            case "message_delta":
                if reason := frame["delta"].get("stop_reason"):
                    self.stop(reason)
                self._note_container(frame["delta"])
                self._count(frame.get("usage"))
            case "message_stop":
                self.done = True
            case "message":  # The server ignored `stream`.
                for block in frame["content"]:
                    self._start(block)
                self.stop(frame.get("stop_reason") or "end_turn")
                self._note_container(frame)
                self._count(frame.get("usage"))
                self.done = True
            case _ if "error" in frame:
                raise ReportedError(frame)

    def is_whole(self) -> bool:
        return self.done and self.stop_reason is not None

    def stop(self, reason: str) -> None:
        if reason == "pause_turn" and self.reads_hosted:
            self.stop_reason = "paused"
        else:
            super().stop(reason)

    def _read_server_call(self, frame: Frame) -> bool:
        """Whether the frame belongs to a `server_tool_use` block, which is kept only once it is whole."""
        match frame.get("type"):
            case "content_block_start" if frame["content_block"]["type"] == "server_tool_use":
                self._server_calls[frame["index"]] = frame["content_block"], []
            case "content_block_delta" if frame["index"] in self._server_calls:
                self._server_calls[frame["index"]][1].append(frame["delta"].get("partial_json") or "")
            case "content_block_stop" if frame["index"] in self._server_calls:
                self._end_server_call(*self._server_calls.pop(frame["index"]))
            case _:
                return False
        return True

    def _end_server_call(self, block: dict[str, Any], pieces: list[str]) -> None:
        with suppress(ValueError):  # The output limit cut the input off, so the call never ran.
            written = "".join(pieces)
            self.add_hosted(anthropic_call(block | {"input": loads(written)} if written else block))

    def _note_container(self, message: dict[str, Any]) -> None:
        if self.reads_hosted and (container := message.get("container")):
            self.container = container["id"]

    def _cite(self, part: Prose, citations: list[dict[str, Any]]) -> None:
        of_the_web = [it for it in citations if it.get("type") == "web_search_result_location"]
        if self.reads_hosted and of_the_web:
            part.sources += sources_in(of_the_web)
            part.citations += of_the_web

    def _start(self, block: dict[str, Any]) -> Prose | Call | None:
        part: Prose | Call
        match block["type"]:
            case "text":
                part = Prose(TextDelta)
                self.extend(part, block.get("text") or "")
                self._cite(part, block.get("citations") or [])
            case "thinking":
                part = Prose(ThinkingDelta, signature=block.get("signature"))
                self.extend(part, block.get("thinking") or "")
            case "redacted_thinking":
                part = Prose(ThinkingDelta, signature=_REDACTED + block["data"])
            case "tool_use":
                part = Call(block.get("id") or "", block["name"], whole=block.get("input"))
            case "server_tool_use" if self.reads_hosted:
                self.add_hosted(anthropic_call(block))
                return None
            case "web_search_tool_result" | "web_fetch_tool_result" if self.reads_hosted:
                self.add_hosted(anthropic_result(block))
                return None
            case _:
                return None  # The server's other tools, which need nothing from the client.
        self.parts.append(part)
        return part

    def _read_delta(self, part: Prose | Call | None, delta: dict[str, Any]) -> None:
        if isinstance(part, Call):
            self.extend_call(part, delta.get("partial_json") or "")
        elif part and (text := delta.get("text") or delta.get("thinking")):
            self.extend(part, text)
        elif part and (signature := delta.get("signature")):
            part.signature = (part.signature or "") + signature
        elif part and (citation := delta.get("citation")):
            self._cite(part, [citation])

    def _count(self, usage: dict[str, Any] | None) -> None:
        if not usage:
            return
        self._counts |= {name: value for name, value in usage.items() if value}
        cached = count(self._counts, "cache_read_input_tokens")
        written = count(self._counts, "cache_creation_input_tokens")
        self.usage = Usage(
            input_tokens=count(self._counts, "input_tokens") + cached + written,
            output_tokens=count(self._counts, "output_tokens"),
            cached_tokens=cached,
            cache_write_tokens=written,
            reasoning_tokens=count(self._counts, "output_tokens_details", "thinking_tokens"),
            web_searches=self._uses("web_search"),
            web_fetches=self._uses("web_fetch"),
        )

    def _uses(self, name: str) -> int:
        if not self.reads_hosted:
            return 0
        counted = self._counts.get("server_tool_use")
        return count(counted, f"{name}_requests") if counted else self.count_results(name)


def _container(request: ModelRequest) -> str | None:
    """That of the turn in progress. A new turn starts without, since a container expires."""
    turn = current_turn(request.messages) if hosted_tools(request) else ()
    return next((reply.container for reply in turn if reply.origin and reply.container), None)


def _needs_drop_block(profile: Profile) -> bool:
    return not profile.takes("rebound_thinking") and profile.takes("drop_block")


def _cached(blocks: bytes) -> bytes:
    """Mark the last of these blocks as the end of a prefix to cache."""
    return blocks[:-1] + _CACHED


def _block(part: AssistantPart | Image | File, *, own: bool, opaque: bool) -> dict[str, Any] | None:
    """`own` is for a reply of this model, and `opaque` for one whose hosted work returns."""
    if isinstance(part, Text):
        citations = {"citations": loads(part.opaque)} if opaque and part.opaque else {}
        return {"type": "text", "text": part.text, **citations} if part.text.strip() else None
    if isinstance(part, HostedCall | HostedResult):
        return loads(part.opaque) if opaque and part.opaque else None
    if isinstance(part, Image):
        return {
            "type": "image",
            "source": {"type": "base64", "media_type": part.media_type, "data": part.data},
        }
    if isinstance(part, File):
        source = {"type": "base64", "media_type": part.media_type, "data": base64_of(part)}
        return {"type": "document", "source": source, "title": part.name}
    if isinstance(part, ToolCall):
        return {
            "type": "tool_use",
            "id": safe_id(part.id),
            "name": safe_name(part.name),
            "input": part.arguments,
        }
    if not (own and part.signature):
        return None
    if part.signature.startswith(_REDACTED):
        return {"type": "redacted_thinking", "data": part.signature.removeprefix(_REDACTED)}
    return {"type": "thinking", "thinking": part.text, "signature": part.signature}


def _report(entry: dict[str, Any]) -> Report:
    def has(*path: str) -> bool | None:
        node = entry.get("capabilities")
        for key in (*path, "supported"):
            node = node.get(key) if isinstance(node, dict) else None
        return node if isinstance(node, bool) else None

    takes: dict[Lack, bool | None] = {"output_format": has("structured_outputs"), "level": has("thinking")}
    for kind in ("adaptive", "enabled", *_OFF_TYPES):
        takes["thinking_type", kind] = has("thinking", "types", kind)
    if takes["thinking_type", "disabled"] is False:
        takes["level", "off"] = takes["level", "minimal"] = takes["thinking_type", "between_tools"]
    if takes["thinking_type", "adaptive"]:  # A budget can be of any size, whatever efforts there are.
        takes |= {
            ("level", level): has("effort", level) for level in ("low", "medium", "high", "xhigh", "max")
        }
    info = ModelInfo(
        selector=entry["id"],
        display_name=entry.get("display_name"),
        context_window=count(entry, "max_input_tokens") or None,
        supports_thinking=has("thinking"),
        supports_images=has("image_input"),
    )
    told = {lack: taken for lack, taken in takes.items() if taken is not None}
    return Report(info, told, count(entry, "max_tokens") or None)
