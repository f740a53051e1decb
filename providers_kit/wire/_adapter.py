"""One attempt at a model call, in any wire format."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Generic, TypeVar, get_args

from _kit_core.errors import InvalidInputError, KitError
from providers_kit._events import Completed, StreamEvent
from providers_kit._json import dumps, loads, merged
from providers_kit._memo import Memo
from providers_kit._messages import AssistantMessage, Message
from providers_kit._protocol import ModelInfo
from providers_kit._request import ModelRequest, RequestOptions, ThinkingLevel, ToolSpec
from providers_kit.transport._endpoint import Endpoint, run_hook
from providers_kit.transport._frames import FrameDecoder
from providers_kit.wire._reply import Reader

Encoded = TypeVar("Encoded")
Payload = dict[str, Any]
"""A request body. A `bytes` value is JSON already, and a `None` is left out."""

SHAPE_ERRORS = (AttributeError, LookupError, TypeError, ValueError, InvalidInputError)
"""What reading JSON of an unexpected shape raises."""

_LEVELS: tuple[ThinkingLevel, ...] = get_args(ThinkingLevel)
_UNSAFE = re.compile(r"[^a-zA-Z0-9_-]")


class Adapter(ABC, Generic[Encoded]):
    """A wire format. Each message and tool is encoded once, and a request joins the bytes."""

    path: ClassVar[str]

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.name = endpoint.config.name
        self._nearest_levels: dict[tuple[str, ThinkingLevel | None], ThinkingLevel] = {}
        self._messages: dict[str, Memo[Message, Encoded]] = {}
        self._tools: Memo[ToolSpec, bytes] = Memo(lambda tool: dumps(self.encode_tool(tool)))

    @abstractmethod
    def encode_message(self, selector: str, message: Message) -> Encoded:
        """A message as the model `selector` may see it."""

    @abstractmethod
    def encode_tool(self, tool: ToolSpec) -> dict[str, Any]: ...

    @abstractmethod
    async def prepare(self, request: ModelRequest) -> tuple[Payload, Reader]:
        """The body to send, and the reader of its reply."""

    async def model_info(self, model: str) -> ModelInfo:
        return ModelInfo(selector=model)

    async def list_models(self) -> list[ModelInfo]:
        listing = await self.endpoint.json("/models")
        return [
            ModelInfo(
                selector=entry["id"].removeprefix("models/"),
                display_name=entry.get("display_name"),
                context_window=entry.get("max_model_len") or entry.get("context_length"),
            )
            for entry in (listing if isinstance(listing, list) else listing["data"] or ())
        ]

    def adapt_to(self, refusal: KitError, model: str, thinking: ThinkingLevel | None) -> bool:
        """Whether this refusal taught the adapter to ask in a way that the server takes."""
        # Which thinking levels a model has differs from one release to the next, but refusals list them.
        listed = re.search(r"supported (?:values|levels)(.*)", str(refusal).lower())
        words = set(re.findall(r"[a-z]+", listed[1].replace("none", "off"))) if listed else set()
        offered = [level for level in _LEVELS if level in words and level != "off"]
        if thinking is None or thinking in words or not offered:
            return False
        nearest = min(offered, key=lambda level: abs(_LEVELS.index(level) - _LEVELS.index(thinking)))
        self._nearest_levels[model, thinking] = nearest
        return True

    def history(self, request: ModelRequest) -> list[Encoded]:
        if request.model not in self._messages:
            self._messages[request.model] = Memo(partial(self.encode_message, f"{self.name}/{request.model}"))
        return self._messages[request.model].each(request.messages)

    def tools(self, tools: Sequence[ToolSpec]) -> bytes | None:
        encoded = self._tools.each(tools)
        return array(encoded) if encoded else None

    async def attempt(self, request: ModelRequest) -> AsyncGenerator[StreamEvent, None]:
        if nearest := self._nearest_levels.get((request.model, request.thinking)):
            request = replace(request, thinking=nearest)
        payload, reader = await self.prepare(request)
        body = await _serialize(payload, request.options)
        frames = FrameDecoder()
        async with self.endpoint.open(
            self.path, body, model=request.model, options=request.options
        ) as response:
            ended = False
            while not (ended or reader.done):
                chunk = await response.content.readany()
                ended = not chunk
                try:
                    self._read(chunk, frames, reader)
                except Exception:
                    for delta in reader.deltas:  # What is streamed must not depend on how it was cut.
                        yield delta
                    raise
                for delta in reader.deltas:
                    yield delta
                reader.deltas.clear()
            message = self._finish(reader)
        for delta in reader.deltas:
            yield delta
        yield Completed(message)

    def _read(self, chunk: bytes, frames: FrameDecoder, reader: Reader) -> None:
        try:
            for frame in frames.feed(chunk):
                reader.read(frame)
                if reader.done:
                    break
        except SHAPE_ERRORS as error:
            what = str(error) if type(error) is ValueError else "an event has an unexpected shape"
            raise self.endpoint.nonsense(what) from None

    def _finish(self, reader: Reader) -> AssistantMessage:
        what = "a part has an unexpected shape"
        with suppress(*SHAPE_ERRORS):
            if reader.is_whole():
                return reader.finish(f"{self.name}/{reader.request.model}")
            what = "it ended before it was complete"
        raise self.endpoint.nonsense(what)


def array(items: Iterable[bytes]) -> bytes:
    """A JSON array of the encoded items that are not empty."""
    return b"[%b]" % b",".join(filter(None, items))


def safe_id(call_id: str) -> str:
    """A call id that every vendor accepts, whichever made it. The same id always gives the same one."""
    if 0 < len(call_id) <= 40 and not _UNSAFE.search(call_id):
        return call_id
    return f"call_{hashlib.sha256(call_id.encode(errors='replace')).hexdigest()[:24]}"


def safe_name(tool_name: str) -> str:
    """The name in a past call, which a model may have made up, as every vendor accepts it."""
    return _UNSAFE.sub("_", tool_name)[:64] or "unnamed"


async def _serialize(payload: Payload, options: RequestOptions) -> bytes:
    fields = merged(payload, options.extra_body) if options.extra_body else payload
    plain = dumps({key: value for key, value in fields.items() if not isinstance(value, bytes | None)})
    pieces = [plain[:-1]]
    for key, value in fields.items():
        if isinstance(value, bytes):
            pieces += (b",", dumps(key), b":", value)
    body = b"".join([*pieces, b"}"])
    if options.before_payload is None:
        return body
    document = loads(body)
    replacement = await run_hook(options.before_payload, document, "before_payload")
    return dumps(replacement if isinstance(replacement, dict) else document)
