"""Ollama's native chat API."""

import re
from typing import Any, NamedTuple

from _kit_core.errors import ClosedError, ContextOverflowError, KitError
from providers_kit._config import OllamaConfig
from providers_kit._json import dumps
from providers_kit._messages import AssistantMessage, Image, Message, Thinking, ToolMessage, Usage
from providers_kit._protocol import ModelInfo, ModelRequest, TextDelta, ThinkingDelta, ToolSpec
from providers_kit._schemas import as_object, inlined, with_schema
from providers_kit._tokens import estimate_tokens
from providers_kit.models._profile import Profile, Report, profile_of
from providers_kit.transport._endpoint import Endpoint
from providers_kit.transport._faults import ReportedError
from providers_kit.transport._frames import Frame
from providers_kit.transport._ollama_package import import_ollama
from providers_kit.wire._adapter import SHAPE_ERRORS, Adapter, Prepared, array
from providers_kit.wire._reply import Call, Reader, count

_DEFAULT_WINDOW = 16_384  # Memory grows with the window, and a model's maximum rarely fits a laptop.
_SHOW_SECONDS = 10
_EFFORTS = {"minimal": "low", "low": "low", "medium": "medium"}


class _Card(NamedTuple):
    """What `/api/show` says about a model."""

    maximum: int | None = None
    preferred: int | None = None
    capabilities: frozenset[str] | None = None
    family: str = ""

    def has(self, capability: str) -> bool | None:
        return None if self.capabilities is None else capability in self.capabilities


class OllamaAdapter(Adapter[bytes]):
    path = "/api/chat"
    lacks = ("forced_choice", "pdf")

    def __init__(self, endpoint: Endpoint, config: OllamaConfig) -> None:
        super().__init__(endpoint)
        self._config = config
        self._cards: dict[str, _Card] = {}

    def encode_message(self, selector: str, message: Message) -> bytes:
        fields: dict[str, Any] = {"role": message.role, "content": message.text}
        if isinstance(message, AssistantMessage):
            if calls := message.tool_calls:
                fields["tool_calls"] = [
                    {"id": call.id, "function": {"name": call.name, "arguments": call.arguments}}
                    for call in calls
                ]
                thoughts = "".join(part.text for part in message.content if isinstance(part, Thinking))
                if thoughts and message.model == selector:  # It goes on from there once it has the results.
                    fields["thinking"] = thoughts
            return dumps(fields) if calls or message.text else b""
        if images := [part.data for part in message.content if isinstance(part, Image)]:
            fields["images"] = images
        if isinstance(message, ToolMessage):
            fields |= {"tool_name": message.name, "tool_call_id": message.call_id}
        return dumps(fields)

    def encode_tool(self, tool: ToolSpec) -> dict[str, Any]:
        parameters = as_object(inlined(tool.parameters))  # The server reduces a reference to `{}`.
        function = {"name": tool.name, "description": tool.description, "parameters": parameters}
        return {"type": "function", "function": function}

    async def prepare(self, request: ModelRequest, profile: Profile) -> Prepared:
        card = await self._card(request.model)
        options = request.options
        window = self._window(card, count(options.extra_body, "options", "num_ctx") or request.context_window)
        size = estimate_tokens(request)
        if size > window:
            raise _overflow(f"The prompt of about {size} tokens does not fit", request.model, window)
        tools = self.tools(request.tools) if request.tool_choice == "auto" else None
        # The server enforces `format` without showing it to the model, and it would rule out tool calls.
        system = with_schema(request.system, request.output_schema)
        head = dumps({"role": "system", "content": system}) if system else b""
        settings = {
            "num_ctx": window,
            "temperature": options.temperature,
            "num_predict": options.max_output_tokens,
        }
        payload = {
            "model": request.model,
            "stream": True,
            "truncate": False,
            "shift": False,
            "options": {name: value for name, value in settings.items() if value is not None},
            "keep_alive": self._config.keep_alive,
            "think": _think(request, profile, card),
            "format": inlined(request.output_schema) if request.output_schema and not tools else None,
            "tools": tools,
            "messages": array([head, *self.history(request)]),
        }
        return Prepared(payload, _OllamaReader(request, window, size))

    async def describe(self, model: str) -> Report:
        card = await self._card(model)
        info = ModelInfo(
            selector=model,
            context_window=self._window(card, None),
            supports_tools=card.has("tools"),
            supports_thinking=card.has("thinking"),
            supports_images=card.has("vision"),
        )
        return Report(info)

    async def list_models(self) -> list[Report]:
        await import_ollama()
        from ollama import ListResponse

        # The package's client would lack the endpoint's credentials, proxy and typed errors.
        listed = ListResponse(**await self.endpoint.json("/api/tags")).models
        return [await self.describe(name) for it in listed if (name := it.name or it.model)]

    def _window(self, card: _Card, asked: int | None) -> int:
        window = asked or self._config.num_ctx or card.preferred or _DEFAULT_WINDOW
        return min(window, card.maximum or window)

    async def _card(self, model: str) -> _Card:
        """A first reply waits for this, so it does without the `ollama` package, which is slow to load."""
        if model not in self._cards:
            try:
                shown = await self.endpoint.json("/api/show", {"model": model}, timeout=_SHOW_SECONDS)
                self._cards[model] = _read_card(shown)
            except ClosedError:
                raise
            except (KitError, *SHAPE_ERRORS):
                return _Card()  # The chat request reports the fault, with its retries and fallbacks.
        return self._cards[model]


class _OllamaReader(Reader):
    def __init__(self, request: ModelRequest, window: int, size: int) -> None:
        super().__init__(request, recover_calls=True)
        self._window = window
        self._size = size

    def read(self, frame: Frame) -> None:
        message = frame.get("message")
        if "error" in frame or not (isinstance(message, dict) or frame.get("done")):
            raise ReportedError(frame)
        if message:
            if thinking := message.get("thinking"):
                self.write(ThinkingDelta, thinking)
            if text := message.get("content"):
                self.write(TextDelta, text)
            for call in message.get("tool_calls") or ():
                function = call["function"]
                self.parts.append(
                    Call(call.get("id") or "", function["name"], whole=function.get("arguments"))
                )
        if frame.get("done"):
            self._read_last(frame)

    def _read_last(self, frame: Frame) -> None:
        read = count(frame, "prompt_eval_count")
        # A server that ignores `truncate` fills the window with what it kept, or keeps half a window.
        halved = abs(read - self._window / 2) <= self._window / 20 and self._size > 1.5 * read
        if halved or read >= self._window:
            raise _overflow(
                f"Ollama cut the prompt to {read} tokens to fit", self.request.model, self._window
            )
        self.done = True
        self.stop(frame.get("done_reason") or "stop")
        if read or "eval_count" in frame:
            self.usage = Usage(
                input_tokens=read,
                output_tokens=count(frame, "eval_count"),
                cached_tokens=count(frame, "prompt_eval_cached_count"),
            )


def _overflow(cause: str, model: str, window: int) -> ContextOverflowError:
    return ContextOverflowError(
        f"{cause} the {window}-token window of {model!r}.",
        "Shorten it, or raise context_window.",
        window=window,
    )


def _think(request: ModelRequest, profile: Profile, card: _Card) -> bool | str | None:
    if request.thinking is None:
        return None
    if not (profile.takes("think_switch") and profile_of(card.family).takes("think_switch")):
        return "low" if request.thinking == "off" else _EFFORTS.get(request.thinking, "high")
    return request.thinking != "off"


def _read_card(shown: dict[str, Any]) -> _Card:
    facts = shown.get("model_info") or {}
    family = facts.get("general.architecture", "")
    lengths = (count(facts, key) for key in facts if key.endswith(".context_length"))
    preferred = re.search(r"^num_ctx\s+(\d+)", shown.get("parameters") or "", re.MULTILINE)
    return _Card(
        maximum=count(facts, f"{family}.context_length") or next(lengths, None),
        preferred=int(preferred[1]) if preferred else None,
        capabilities=frozenset(shown["capabilities"]) if shown.get("capabilities") else None,
        family=family,
    )
