"""Messages in one neutral form. This is also how history is stored, so fields are only ever added."""

import base64
import binascii
import os
import re
from decimal import Decimal
from itertools import groupby
from operator import attrgetter, not_
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer

from _kit_core.errors import InvalidInputError
from _kit_core.values import Items, Value, default, well_formed
from providers_kit._json import loads
from providers_kit._money import Amount
from providers_kit._paragraphs import Paragraphs

MAX_IMAGE_DATA = 32_000_000
"""The base64 characters of all the images in one prompt or result, which is 24 MB of files."""
PDF = "application/pdf"

StopReason = Literal["stop", "tool_use", "length", "content_filter", "incomplete", "blocked", "paused"]
"""Why a reply ended. `incomplete` marks an aborted one's partial text, `blocked` a guardrail's message, and
`paused` one that the vendor broke off between hosted calls, and goes on with when it is sent back."""


def _checked_json(text: str) -> str:
    loads(text)
    return text


_is_unset = not_
"""A field that is left out when unset keeps the stored form as it was before the field was added."""
_Words = Annotated[str, AfterValidator(well_formed)]
_Opaque = Annotated[_Words, AfterValidator(_checked_json)]


class WebSource(Value):
    """A page that a hosted tool found or read. `quote` is the passage that a text cites, if it is known."""

    url: _Words
    title: _Words | None = None
    quote: _Words = ""


class Text(Value):
    """Plain text."""

    type: Literal["text"] = "text"
    text: Annotated[str, AfterValidator(well_formed)]
    phase: str | None = Field(default=None, repr=False, exclude_if=lambda phase: phase is None)
    """A model's own label for this text, such as `commentary`, which it wants back."""
    sources: Items[WebSource] = Field(default=default(()), repr=False, exclude_if=_is_unset)
    """The pages that the model cites for this text."""
    opaque: _Opaque | None = Field(default=None, repr=False, exclude_if=_is_unset)
    """Those citations as the vendor's own JSON, if it wants them back."""


class Image(Value):
    """An image, kept in base64. It may be given as bytes or as a `data:` URL too.

    `media_type` can be left out for PNG, JPEG, GIF and WebP.
    """

    type: Literal["image"] = "image"
    data: str = Field(repr=False)
    media_type: Annotated[str, AfterValidator(well_formed)]

    if TYPE_CHECKING:

        def __init__(
            self,
            *,
            data: str | bytes | bytearray | memoryview,
            media_type: str | None = None,
            type: Literal["image"] = "image",
        ) -> None: ...

    else:
        # Not a validator, since stores hold images from before this check, and those must still be read.
        def __init__(self, /, **fields: Any) -> None:
            if "data" in fields:
                fields["data"], found = _read_image_data(fields["data"])
                if found and not fields.get("media_type"):
                    fields["media_type"] = found
            super().__init__(**fields)

        __init__.__pydantic_base_init__ = True


class StoredFile(Value):
    """Where a store keeps a file's bytes and text, by their digests, and what they cost in a request."""

    conversation_id: str
    data: str | None = None
    text: str | None = None
    tokens: int
    pages: int = 0


def _file_bytes(data: Any) -> Any:
    if isinstance(data, str):  # As JSON holds them.
        return binascii.a2b_base64(data, strict_mode=True)
    return bytes(data) if isinstance(data, memoryview) else data


class File(Value):
    """A file to attach to a prompt, given as its bytes and a name, whose suffix helps to tell the format.

    In a history it has its extracted `text`, and keeps its `data` only if it is an image or a PDF.
    """

    type: Literal["file"] = "file"
    name: Annotated[str, Field(min_length=1, max_length=255), AfterValidator(well_formed)]
    data: Annotated[
        bytes,
        BeforeValidator(_file_bytes),
        PlainSerializer(lambda data: base64.b64encode(data).decode(), return_type=str, when_used="json"),
    ] = Field(default=b"", repr=False)
    media_type: str = ""
    text: Annotated[str, AfterValidator(well_formed)] = Field(default="", repr=False)
    stored: StoredFile | None = Field(default=None, repr=False, exclude_if=lambda stored: stored is None)
    """Set in place of the content in records, events and queued messages. One that is given is ignored."""

    if not TYPE_CHECKING:

        def __init__(self, /, **fields: Any) -> None:
            if isinstance(fields.get("data"), str | os.PathLike):
                raise InvalidInputError(
                    "Invalid File: its data is text or a path.", "Give bytes, or attach the path itself."
                )
            super().__init__(**fields)

        __init__.__pydantic_base_init__ = True


class Thinking(Value):
    """A model's reasoning. `signature` is opaque, and returns only to the model that made it."""

    type: Literal["thinking"] = "thinking"
    text: Annotated[str, AfterValidator(well_formed)] = ""
    signature: str | None = Field(default=None, repr=False)


class ToolCall(Value):
    """A model's request to run a tool. `malformed` holds arguments that could not be read as an object."""

    type: Literal["tool_call"] = "tool_call"
    id: str
    name: str
    arguments: dict[str, Any] = Field(default_factory=dict)
    malformed: str | None = None
    signature: str | None = Field(default=None, repr=False)


class HostedCall(Value):
    """A call that the model's vendor runs on its own side. `opaque` is its JSON, and returns only there."""

    type: Literal["hosted_call"] = "hosted_call"
    id: _Words
    name: _Words
    arguments: dict[_Words, _Words] = Field(default_factory=dict)
    opaque: _Opaque | None = Field(default=None, repr=False)

    def as_tool_call(self) -> ToolCall:
        """For showing or comparing it beside the calls of other tools."""
        return ToolCall(id=self.id, name=self.name, arguments=self.arguments)


class HostedResult(Value):
    """What came of a hosted call, which may be in the reply before. `error` is the vendor's code."""

    type: Literal["hosted_result"] = "hosted_result"
    call_id: _Words
    name: _Words
    sources: Items[WebSource] = default(())
    error: _Words | None = None
    opaque: _Opaque | None = Field(default=None, repr=False)


class Usage(Value):
    """Tokens and their cost. `input_tokens` includes the cached ones, and `output_tokens` the reasoning."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    web_searches: int = Field(default=0, exclude_if=_is_unset)
    web_fetches: int = Field(default=0, exclude_if=_is_unset)
    cost: Amount | None = Field(default=None, exclude_if=lambda cost: cost is None)
    """US dollars, or `None` if a price is unknown."""

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Self) -> Self:
        """The cost is unknown if either side has tokens without one."""
        cost = None
        if self.cost is not None or other.cost is not None:
            costs = [part.cost for part in (self, other) if part.cost is not None or part.total_tokens]
            cost = None if None in costs else sum(filter(None, costs), Decimal(0))
        return type(self)(cost=cost, **{name: self.__dict__[name] + other.__dict__[name] for name in _COUNTS})

    def __eq__(self, other: object) -> bool:
        """Costs are compared only where both are known, so a usage equals its bare token counts."""
        if not isinstance(other, Usage):
            return NotImplemented
        agree = self.cost is None or other.cost is None or self.cost == other.cost
        return agree and _counts_of(self) == _counts_of(other)

    def __hash__(self) -> int:
        return hash(_counts_of(self))


_COUNTS = tuple(name for name in Usage.model_fields if name != "cost")
_counts_of = attrgetter(*_COUNTS)


Content = Annotated[Text | Image, Field(discriminator="type")]
AssistantPart = Text | Thinking | ToolCall | HostedCall | HostedResult
AssistantContent = Annotated[AssistantPart, Field(discriminator="type")]


class _Message(Value):
    content: Items[Any]

    @property
    def text(self) -> str:
        """The text parts, joined."""
        return "".join(part.text for part in self.content if isinstance(part, Text))


class UserMessage(_Message):
    """What the user said."""

    role: Literal["user"] = "user"
    content: Items[Annotated[Text | Image | File, Field(discriminator="type")]]

    @property
    def files(self) -> list[File]:
        return [part for part in self.content if isinstance(part, File)]


class AssistantMessage(_Message):
    """A model's reply. `model` is `provider/name` of the model that made it."""

    role: Literal["assistant"] = "assistant"
    content: Items[AssistantContent] = default(())
    model: str = ""
    stop_reason: StopReason = "stop"
    usage: Usage | None = None
    origin: _Words | None = Field(default=None, repr=False, exclude_if=_is_unset)
    """With hosted tools, a digest of the address that replied. The opaque parts return to no other."""
    container: _Words | None = Field(default=None, repr=False, exclude_if=_is_unset)
    """The id of the vendor's sandbox for hosted tools, which the rest of the turn must name."""

    @property
    def text(self) -> str:
        """The text parts, joined. A blank line stands where hosted work separates them, and at a pause."""
        plain = [part.text for part in self.content if isinstance(part, Text)]
        if len(plain) < 2 and self.stop_reason != "paused":
            return "".join(plain)
        paragraphs, texts = Paragraphs(), []
        for part in self.content:
            if isinstance(part, Text):
                texts.append(paragraphs.add(part.text))
            elif part.type in ("hosted_call", "hosted_result"):
                paragraphs.separate()
        return "".join(texts) + (paragraphs.close() if self.stop_reason == "paused" else "")

    @property
    def hosted(self) -> list[HostedCall | HostedResult]:
        """The work that the vendor did on its side, in order."""
        return [part for part in self.content if part.type == "hosted_call" or part.type == "hosted_result"]

    @property
    def hosted_calls(self) -> list[HostedCall]:
        return [part for part in self.hosted if isinstance(part, HostedCall)]

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [part for part in self.content if isinstance(part, ToolCall)]

    @property
    def incomplete(self) -> bool:
        """Whether this is only the part of a reply that had arrived when its run stopped."""
        return self.stop_reason == "incomplete"


def texts_and_hosted(reply: AssistantMessage) -> list[str | HostedCall | HostedResult]:
    """The hosted work of a reply, in order with the texts before, between and after it."""
    items: list[str | HostedCall | HostedResult] = []
    parts = (part for part in reply.content if isinstance(part, Text | HostedCall | HostedResult))
    for _, group in groupby(parts, lambda part: isinstance(part, Text)):
        neighbours = list(group)
        if text := "".join(part.text for part in neighbours if isinstance(part, Text)):
            items.append(text)
        items += (part for part in neighbours if not isinstance(part, Text))
    return items


class ToolMessage(_Message):
    """The one result of a tool call. With `outcome_unknown` the tool started, and may have had its effect."""

    role: Literal["tool"] = "tool"
    content: Items[Content] = default(())
    call_id: str
    name: str
    is_error: bool = False
    outcome_unknown: bool = False


Message = Annotated[UserMessage | AssistantMessage | ToolMessage, Field(discriminator="role")]


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.data}"


_MAGIC = re.compile(
    rb"(?P<png>\x89PNG\r\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF.{4}WEBP)", re.S
)
_DATA_URL = re.compile(r"\s*data:([^;,]*)[^,]*;base64,", re.IGNORECASE)
_URL = re.compile(r"\s*[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_URL_SAFE = str.maketrans("-_", "+/")


def _read_image_data(data: Any) -> tuple[str, str | None]:
    """The base64 of bytes, base64 or a `data:` URL, and the media type if the data tells it."""
    if isinstance(data, bytes | bytearray | memoryview):
        raw = bytes(data)
        if media_type_of(raw) or not raw.isascii():
            return base64.b64encode(raw).decode(), media_type_of(raw)
        data = raw.decode()  # What `base64.b64encode` returns.
    if not isinstance(data, str):
        raise _refusal("a path" if isinstance(data, os.PathLike) else f"of type {type(data).__name__}")
    stated = None
    if url := _DATA_URL.match(data):
        data, stated = data[url.end() :], url[1].lower()
    text = data.strip().replace("\n", "").replace("\r", "")
    if raw := _decoded(text):
        return text, stated or media_type_of(raw)
    # Many a path or phrase would pass for loose base64, so it counts only if it holds an image.
    text = "".join(text.split()).translate(_URL_SAFE).rstrip("=")
    text += "=" * (-len(text) % 4)
    if found := media_type_of(_decoded(text)):
        return text, stated or found
    if _URL.match(data):  # It is not quoted, since it may hold a credential.
        raise InvalidInputError(
            "Invalid Image: its data is a URL, and none is fetched.",
            "Download the image and give its bytes or their base64: Image(data=response.content).",
        )
    raise _refusal("not base64" if text else "empty")


def _decoded(text: str) -> bytes:
    try:
        return binascii.a2b_base64(text, strict_mode=True)
    except ValueError:
        return b""


def media_type_of(raw: bytes) -> str | None:
    return f"image/{found.lastgroup}" if (found := _MAGIC.match(raw)) else None


def _refusal(fault: str) -> InvalidInputError:
    return InvalidInputError(
        f"Invalid Image: its data is {fault}.",
        "Give the image's bytes or their base64; for a file, Image(data=Path(name).read_bytes()).",
    )
