"""One attempt at a model call, in any wire format."""

import asyncio
import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from _kit_core.errors import ClosedError, InvalidInputError, KitError
from _kit_core.loops import PerLoop
from _kit_core.values import digest
from providers_kit._json import dumps, loads, merged
from providers_kit._messages import AssistantMessage, Message, Text
from providers_kit._protocol import (
    MAX_REPLY_CHARACTERS,
    Completed,
    ModelInfo,
    ModelRequest,
    RequestOptions,
    StreamEvent,
    ToolSpec,
)
from providers_kit._tokens import Memo
from providers_kit.models._hosted import Recipient, hosted_tools
from providers_kit.models._profile import Lack, Profile, Report
from providers_kit.transport._endpoint import MAX_BODY_BYTES, Endpoint, run_hook
from providers_kit.transport._frames import FrameDecoder
from providers_kit.wire._reply import Reader, count

Encoded = TypeVar("Encoded")
Payload = dict[str, Any]
"""A request body. A `bytes` value is JSON already, and a `None` is left out."""

SHAPE_ERRORS = (AttributeError, LookupError, TypeError, ValueError, InvalidInputError)
"""What reading JSON of an unexpected shape raises."""

_DESCRIBE_SECONDS = 5
_WINDOW_FIELDS = ("max_model_len", "context_length", "context_window", "max_context_length")
_MAX_PARTS = 4096
_MEASURE_EVERY = 1024 * 1024
_UNSAFE = re.compile(r"[^a-zA-Z0-9_-]")


class Prepared(NamedTuple):
    payload: Payload
    reader: Reader
    options: RequestOptions | None = None
    """The request's options, if the format adds a header to them."""


class Adapter(ABC, Generic[Encoded]):
    """A wire format. Each message and tool is encoded once, and a request joins the bytes."""

    path: ClassVar[str]
    lacks: ClassVar[tuple[Lack, ...]] = ()
    """What no model takes in this format."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.name = endpoint.config.name
        self._listed: dict[str, Report] | None = None
        self._listing = PerLoop(asyncio.Lock)
        self._messages: dict[str, Memo[Message, Encoded]] = {}
        self._tools: Memo[ToolSpec, bytes] = Memo(lambda tool: dumps(self.encode_tool(tool)))

    @abstractmethod
    def encode_message(self, selector: str, message: Message) -> Encoded:
        """A message as the model `selector` may see it."""

    @abstractmethod
    def encode_tool(self, tool: ToolSpec) -> dict[str, Any]: ...

    @abstractmethod
    async def prepare(self, request: ModelRequest, profile: Profile) -> Prepared:
        """What to send, for a request that already fits the profile in all that is common to the formats."""

    @property
    def listing_tells(self) -> bool:
        """Whether the list of models is worth a request before the first reply.

        The hosted vendors' lists hold only names, and a server on this machine names its window on overflow.
        """
        return not (self.endpoint.is_vendors_own or self.endpoint.is_local)

    async def describe(self, model: str) -> Report | None:
        """What the server says about a model. It is asked once, and its faults are left to the model call."""
        if self._listed is None:
            async with self._listing.get():
                if self._listed is None:
                    self._listed = await self._reports_by_name() if self.listing_tells else {}
        return self._listed.get(model)

    async def list_models(self) -> list[Report]:
        listing = await self.endpoint.json("/models")
        return [
            Report(
                ModelInfo(
                    selector=entry["id"].removeprefix("models/"),
                    display_name=entry.get("display_name"),
                    context_window=next(filter(None, (count(entry, key) for key in _WINDOW_FIELDS)), None),
                )
            )
            for entry in (listing if isinstance(listing, list) else listing["data"] or ())
        ]

    async def _reports_by_name(self) -> dict[str, Report]:
        try:
            async with asyncio.timeout(_DESCRIBE_SECONDS):
                reports = await self.list_models()
        except ClosedError:
            raise
        except (KitError, TimeoutError, *SHAPE_ERRORS):
            return {}
        by_name = {report.info.selector: report for report in reports}
        return {re.sub(r"-\d{8}$", "", name): report for name, report in by_name.items()} | by_name

    def recipient(self, request: ModelRequest) -> Recipient:
        """Whose hosted work this request may carry back."""
        origin = digest(self.name, self.endpoint.url.netloc, self.endpoint.url.path, self.path)
        names = frozenset(tool.name for tool in hosted_tools(request))
        return Recipient(f"{self.name}/{request.model}", origin, names)

    def history(self, request: ModelRequest) -> list[Encoded]:
        if request.model not in self._messages:
            self._messages[request.model] = Memo(partial(self.encode_message, f"{self.name}/{request.model}"))
        return self._messages[request.model].each(request.messages)

    def tools(self, tools: Sequence[ToolSpec]) -> bytes | None:
        encoded = self._tools.each(tools)
        return array(encoded) if encoded else None

    async def attempt(self, request: ModelRequest, profile: Profile) -> AsyncGenerator[StreamEvent, None]:
        """A refusal leaves here as the server's own `ReportedError`."""
        payload, reader, options = await self.prepare(request, profile)
        body = await _serialize(payload, request.options)
        frames, received = FrameDecoder(), 0
        async with self.endpoint.open(self.path, body, options or request.options) as response:
            ended = False
            while not (ended or reader.done):
                chunk = await response.content.readany()
                ended, received = not chunk, received + len(chunk)
                if received % _MEASURE_EVERY < len(chunk) or len(reader.parts) > _MAX_PARTS:
                    self._check_size(reader, received)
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
        if reader.reads_hosted and _has_opaque_parts(message):
            message = message.model_copy(update={"origin": self.recipient(request).origin})
        for delta in reader.deltas:
            yield delta
        yield Completed(message)

    def _check_size(self, reader: Reader, received: int) -> None:
        if received > MAX_BODY_BYTES:
            raise self.endpoint.endless(f"{MAX_BODY_BYTES >> 20} MiB")
        if len(reader.parts) > _MAX_PARTS:
            raise self.endpoint.endless(f"{_MAX_PARTS:,} parts")
        if reader.size() > MAX_REPLY_CHARACTERS:
            raise self.endpoint.endless(f"{MAX_REPLY_CHARACTERS:,} characters")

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
            if reader.unfinished or reader.is_whole():
                return reader.finish(f"{self.name}/{reader.request.model}")
            what = "it ended before it was complete"
        raise self.endpoint.nonsense(what)


def _has_opaque_parts(reply: AssistantMessage) -> bool:
    cites = any(isinstance(part, Text) and part.opaque for part in reply.content)
    return bool(cites or reply.hosted or reply.container)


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
