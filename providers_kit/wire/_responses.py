"""OpenAI's Responses API. The whole history is sent each time, and the server stores nothing."""

from typing import Any

from _kit_core.values import digest
from providers_kit._config import GrokConfig
from providers_kit._json import dumps, loads
from providers_kit._messages import (
    AssistantMessage,
    Content,
    File,
    HostedCall,
    HostedResult,
    Image,
    Message,
    Text,
    ToolCall,
    ToolMessage,
    Usage,
    data_url,
)
from providers_kit._protocol import ModelRequest, TextDelta, ThinkingDelta, ToolSpec
from providers_kit._schemas import as_object, openai_format, with_schema
from providers_kit.models._files import pdf_url
from providers_kit.models._hosted import Recipient, hosted_tools
from providers_kit.models._profile import Profile
from providers_kit.transport._faults import ReportedError
from providers_kit.transport._frames import Frame
from providers_kit.wire._adapter import Adapter, Prepared, array, safe_id, safe_name
from providers_kit.wire._reply import Call, DeltaType, Prose, Reader, count
from providers_kit.wire._web import responses_tool, responses_work, sources_in

_GROK_EFFORTS = {"off": "none", "minimal": "low", "xhigh": "high", "max": "high"}
_ITEM_TYPES = {TextDelta: "message", ThinkingDelta: "reasoning"}
_DELTAS: dict[str, DeltaType] = {
    "response.output_text.delta": TextDelta,
    "response.refusal.delta": TextDelta,
    "response.reasoning_summary_text.delta": ThinkingDelta,
    "response.reasoning_text.delta": ThinkingDelta,
}


class ResponsesAdapter(Adapter[bytes]):
    path = "/responses"

    def encode_message(self, selector: str, message: Message) -> bytes:
        if isinstance(message, AssistantMessage):
            return b",".join(_output_items(message, own=message.model == selector))
        has_media = any(isinstance(part, Image | File) for part in message.content)
        content = [_part(part) for part in message.content] if has_media else message.text
        if isinstance(message, ToolMessage):
            return dumps(
                {"type": "function_call_output", "call_id": safe_id(message.call_id), "output": content}
            )
        return dumps({"type": "message", "role": "user", "content": content})

    def encode_tool(self, tool: ToolSpec) -> dict[str, Any]:
        return {
            "type": "function",
            "name": tool.name,
            "description": tool.description,
            "parameters": as_object(tool.parameters),
            "strict": False,  # Left out, the server makes every optional argument required.
        }

    async def prepare(self, request: ModelRequest, profile: Profile) -> Prepared:
        options, schema = request.options, request.output_schema
        native = openai_format(schema) if schema else None
        is_grok = isinstance(self.endpoint.config, GrokConfig)
        payload = {
            "model": request.model,
            "stream": True,
            "store": False,
            "include": ["reasoning.encrypted_content"] if profile.takes("encrypted_reasoning") else None,
            "instructions": with_schema(request.system, None if native else schema) or None,
            "temperature": options.temperature,
            "max_output_tokens": options.max_output_tokens,
            "metadata": None if is_grok else options.metadata or None,
            "prompt_cache_key": options.cache_key,
            "reasoning": _reasoning(request, profile, is_grok=is_grok),
            "text": native and {"format": {"type": "json_schema", **native}},
            "tool_choice": request.tool_choice if request.tools and request.tool_choice != "auto" else None,
            "tools": self.tools(request.tools),
            "input": array(self.history(request)),
        }
        if hosted_tools(request):
            payload |= self._hosted_fields(request, payload["include"], is_grok=is_grok)
        return Prepared(payload, _ResponsesReader(request))

    def recipient(self, request: ModelRequest) -> Recipient:
        """A search is refused without the reasoning that led to it, which only the same model takes."""
        selector, origin, _ = super().recipient(request)
        return Recipient(selector, digest(origin, request.model), frozenset({"web_search", "web_fetch"}))

    def _hosted_fields(self, request: ModelRequest, include: Any, *, is_grok: bool) -> dict[str, Any]:
        hosted = hosted_tools(request)
        functions = self.tools([tool for tool in request.tools if not tool.hosted]) or b"[]"
        return {
            "tools": array([functions[1:-1], dumps(responses_tool(self.name, hosted, is_grok=is_grok))]),
            "max_tool_calls": hosted[0].max_uses,
            "include": [*(include or ()), "web_search_call.action.sources"],
        }


class _ResponsesReader(Reader):
    def __init__(self, request: ModelRequest) -> None:
        super().__init__(request)
        self._items: dict[Any, Prose | Call] = {}
        """Each part, under both its item's id and its position, since servers get either wrong."""

    def read(self, frame: Frame) -> None:
        kind = frame.get("type", "")
        if delta := _DELTAS.get(kind):
            self.extend(self._prose(frame.get("item_id"), frame.get("output_index"), delta), frame["delta"])
        elif kind == "response.function_call_arguments.delta":
            self.extend_call(self._call(frame.get("item_id"), frame.get("output_index")), frame["delta"])
        elif kind == "response.reasoning_summary_part.added" and frame.get("summary_index"):
            self.extend(self._prose(frame.get("item_id"), frame.get("output_index"), ThinkingDelta), "\n\n")
        elif kind in ("response.output_item.added", "response.output_item.done"):
            self._read_item(frame["item"], frame.get("output_index"), final=kind.endswith("done"))
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            self._read_response({"status": kind.removeprefix("response."), **frame["response"]})
        elif kind == "error" or frame.get("error"):
            raise ReportedError(frame)
        elif not kind and "output" in frame:  # The server ignored `stream`.
            self._read_response(frame)

    def _find(self, kind: type, item_id: str | None, index: int | None) -> Any:
        return self._items.get((kind, item_id or "")) or self._items.get((kind, index))

    def _keep(self, kind: type, item_id: str | None, index: int | None, part: Any) -> Any:
        self.parts.append(part)
        self._items[kind, index] = part
        if item_id:
            self._items[kind, item_id] = part
        return part

    def _prose(self, item_id: str | None, index: int | None, delta: DeltaType) -> Prose:
        part: Prose = self._find(delta, item_id, index) or self._keep(delta, item_id, index, Prose(delta))
        return part

    def _call(self, item_id: str | None, index: int | None, call_id: str = "") -> Call:
        call: Call | None = self._find(Call, item_id, index)
        is_another = call and call_id and call.id and call.id != call_id
        return self._keep(Call, item_id, index, Call()) if call is None or is_another else call

    def _read_item(self, item: dict[str, Any], index: int | None, *, final: bool, key: str = "") -> None:
        kind, item_id = item.get("type"), key or item.get("id")
        if kind == "web_search_call":
            # What was searched for is told only when the item is done.
            for work in responses_work(item) if final and self.reads_hosted else ():
                self.add_hosted(work)
        elif kind == "function_call":
            call = self._call(item_id, index, item.get("call_id") or "")
            call.id, call.name = item.get("call_id") or call.id, item.get("name") or call.name
            if final and item.get("arguments"):
                call.pieces, call.whole = [], item["arguments"]
        elif kind in ("message", "reasoning"):
            part = self._prose(item_id, index, TextDelta if kind == "message" else ThinkingDelta)
            part.phase = item.get("phase") or part.phase
            if final:
                self._finish_prose(part, item)

    def _finish_prose(self, part: Prose, item: dict[str, Any]) -> None:
        blocks = item.get("summary") or item.get("content") or ()
        if any(block.get("type") == "refusal" for block in blocks):
            self.stop_reason = "content_filter"
        if self.reads_hosted and not part.sources:
            part.sources += sources_in(note for block in blocks for note in block.get("annotations") or ())
        if not part.pieces:
            texts = (block.get("text") or block.get("refusal") or "" for block in blocks)
            self.extend(part, ("" if part.delta is TextDelta else "\n\n").join(texts))
        if item.get("encrypted_content") and not part.signature:
            kept = {key: item[key] for key in ("type", "id", "encrypted_content") if key in item}
            part.signature = dumps(kept | {"summary": item.get("summary") or []}).decode()

    def _read_response(self, response: dict[str, Any]) -> None:
        status = response.get("status")
        if response.get("error") or status in ("failed", "cancelled"):
            raise ReportedError({"error": response.get("error") or f"the response was {status}"})
        self._read_output(response.get("output") or ())
        if status == "incomplete":
            reason = (response.get("incomplete_details") or {}).get("reason")
            self.stop(reason or "length")
        elif status not in ("completed", None):
            self.unfinished = status
        if usage := response.get("usage"):
            self.usage = Usage(
                input_tokens=count(usage, "input_tokens"),
                output_tokens=count(usage, "output_tokens"),
                cached_tokens=count(usage, "input_tokens_details", "cached_tokens"),
                cache_write_tokens=count(usage, "input_tokens_details", "cache_write_tokens"),
                reasoning_tokens=count(usage, "output_tokens_details", "reasoning_tokens"),
                **self._web_uses(usage),
            )
        self.done = True

    def _web_uses(self, usage: dict[str, Any]) -> dict[str, Any]:
        """Grok says how many calls it charges for. OpenAI does not, and charges for the searches."""
        if not self.reads_hosted:
            return {}
        charged = count(usage, "server_side_tool_usage_details", "web_search_calls")
        searches = charged or self.count_results("web_search")
        return {"web_searches": searches, "web_fetches": self.count_results("web_fetch")}

    def _read_output(self, output: list[dict[str, Any]] | tuple[()]) -> None:
        """Fill in what was not streamed. Ids and positions may differ here, so items pair up in order."""
        streamed: dict[str, list[Any]] = {"function_call": [], "message": [], "reasoning": []}
        for part in self.parts:
            if isinstance(part, Call | Prose):
                streamed["function_call" if isinstance(part, Call) else _ITEM_TYPES[part.delta]].append(part)
        searches = [part for part in self.parts if isinstance(part, HostedCall)]
        for position, item in enumerate(output):
            key = f"final-{position}"
            if item.get("type") == "web_search_call" and searches:
                searches.pop()
                continue
            if parts := streamed.get(item.get("type", "")):
                part = parts.pop(0)
                self._items[Call if isinstance(part, Call) else part.delta, key] = part
                item = item | {"call_id": getattr(part, "id", "") or item.get("call_id")}
            self._read_item(item, -1 - position, final=True, key=key)


def _output_items(message: AssistantMessage, *, own: bool) -> list[bytes]:
    items: list[bytes] = []
    reasoning: list[bytes] = []  # It is refused unless the item that it led to follows.
    for part in message.content:
        if isinstance(part, ToolCall):
            item = {
                "type": "function_call",
                "call_id": safe_id(part.id),
                "name": safe_name(part.name),
                "arguments": dumps(part.arguments).decode(),
            }
        elif isinstance(part, Text):
            item = {"type": "message", "role": "assistant", "content": part.text}
            if own and part.phase:
                item["phase"] = part.phase
        elif isinstance(part, HostedCall | HostedResult):
            if not (message.origin and part.opaque):
                continue
            item = loads(part.opaque)
        else:
            if own and part.signature:
                reasoning.append(part.signature.encode())
            continue
        items += [*reasoning, dumps(item)]
        reasoning = []
    return items


def _part(part: Content | File) -> dict[str, Any]:
    if isinstance(part, File):
        return {"type": "input_file", "filename": part.name, "file_data": pdf_url(part)}
    if isinstance(part, Image):
        return {"type": "input_image", "image_url": data_url(part), "detail": "auto"}
    return {"type": "input_text", "text": part.text}


def _reasoning(request: ModelRequest, profile: Profile, *, is_grok: bool) -> dict[str, str] | None:
    if (level := request.thinking) is None:
        return None
    if is_grok:
        return {"effort": _GROK_EFFORTS.get(level, level)}
    if level == "off":
        return {"effort": "none"}
    return {"effort": level, "summary": "auto"} if profile.takes("summary") else {"effort": level}
