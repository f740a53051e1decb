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
"""Why a reply ended.

- `"stop"`: the model had finished.
- `"tool_use"`: it wants the results of its tool calls.
- `"length"`: it reached the limit on output tokens.
- `"content_filter"`: the vendor stopped it.
- `"incomplete"`: its run stopped, and this is the text that had arrived.
- `"blocked"`: it is the message of a `Block` from `check_input` or `check_output`.
- `"paused"`: the vendor broke it off between hosted calls, and goes on when it is sent back.
"""


def _checked_json(text: str) -> str:
    loads(text)
    return text


_is_unset = not_
"""A field that is left out when unset keeps the stored form as it was before the field was added."""
_Words = Annotated[str, AfterValidator(well_formed)]
_Opaque = Annotated[_Words, AfterValidator(_checked_json)]


_field_sets: dict[frozenset[str], set[str]] = {}


class _Lean(Value):
    """A value of which a history holds many. Pydantic's set of the given fields is most of its memory."""

    def model_post_init(self, context: Any, /) -> None:
        """Share that set with other values. A frozen value never changes it, and a copy gets its own."""
        if self.model_config["frozen"]:  # A user's subclass may not be.
            given = frozenset(self.__pydantic_fields_set__)
            shared = _field_sets.get(given) or _field_sets.setdefault(given, set(given))
            object.__setattr__(self, "__pydantic_fields_set__", shared)


class WebSource(Value):
    """A page that a hosted tool found or read. `quote` is the passage that a text cites, if it is known."""

    url: _Words
    """The page's address, as the vendor gave it."""
    title: _Words | None = None
    """The page's title, or `None` if the vendor gave none."""
    quote: _Words = ""
    """The passage that the reply cites. It is empty if the vendor does not say."""


class Text(_Lean):
    """Plain text."""

    type: Literal["text"] = "text"
    """Tells the parts of a message apart."""
    text: Annotated[str, AfterValidator(well_formed)]
    """The words. A lone surrogate in them is replaced, since UTF-8 cannot hold one."""
    phase: str | None = Field(default=None, repr=False, exclude_if=lambda phase: phase is None)
    """A model's own label for this text, such as `commentary`, which is sent back to it. Mostly `None`."""
    sources: Items[WebSource] = Field(default=default(()), repr=False, exclude_if=_is_unset)
    """The pages that the model cites for this text."""
    opaque: _Opaque | None = Field(default=None, repr=False, exclude_if=_is_unset)
    """Those citations as the vendor's own JSON, which is sent back to it. `None` if it wants none."""


class Image(Value):
    """An image, kept in base64. It may be given as bytes or as a `data:` URL too.

    `media_type` can be left out for PNG, JPEG, GIF and WebP.
    """

    type: Literal["image"] = "image"
    """Tells the parts of a message apart."""
    data: str = Field(repr=False)
    """The image file in base64. A path or a web address is refused."""
    media_type: Annotated[str, AfterValidator(well_formed)]
    """The format, such as `"image/png"`."""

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
    """Tells the parts of a message apart."""
    name: Annotated[str, Field(min_length=1, max_length=255), AfterValidator(well_formed)]
    """The file's name, of up to 255 characters.

    The model sees it, and its suffix helps to tell the format.
    """
    data: Annotated[
        bytes,
        BeforeValidator(_file_bytes),
        PlainSerializer(lambda data: base64.b64encode(data).decode(), return_type=str, when_used="json"),
    ] = Field(default=b"", repr=False)
    """The file's bytes, which are base64 in JSON. In a history, only an image or a PDF keeps them."""
    media_type: str = ""
    """The format, such as `"application/pdf"`. If it is empty, it is told from the content and the name."""
    text: Annotated[str, AfterValidator(well_formed)] = Field(default="", repr=False)
    """The text that the kit extracted from the file, as a history has it."""
    stored: StoredFile | None = Field(default=None, repr=False, exclude_if=lambda stored: stored is None)
    """For the kit's use: where the content is kept, in events and queued messages. Leave it `None`."""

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
    """Tells the parts of a message apart."""
    text: Annotated[str, AfterValidator(well_formed)] = ""
    """The reasoning or its summary. It is empty if the vendor withholds it."""
    signature: str | None = Field(default=None, repr=False)
    """The vendor's token for this reasoning, which is sent back unchanged. `None` if it gave none."""


class ToolCall(_Lean):
    """A model's request to run a tool. `malformed` holds arguments that could not be read as an object."""

    type: Literal["tool_call"] = "tool_call"
    """Tells the parts of a message apart."""
    id: str
    """Pairs the call with its result, whose `call_id` it is."""
    name: str
    """The tool that the model wants to run."""
    arguments: dict[str, Any] = Field(default_factory=dict)
    """The arguments by name, as JSON values."""
    malformed: str | None = None
    """The model's own text if that could not be read as arguments, and otherwise `None`."""
    signature: str | None = Field(default=None, repr=False)
    """The vendor's token for the reasoning behind the call, which is sent back unchanged, or `None`."""


class HostedCall(Value):
    """A call that the model's vendor runs on its own side. `opaque` is its JSON, and returns only there."""

    type: Literal["hosted_call"] = "hosted_call"
    """Tells the parts of a message apart."""
    id: _Words
    """Pairs the call with its `HostedResult`, whose `call_id` it is."""
    name: _Words
    """The vendor's tool, such as `"web_search"` or `"web_fetch"`."""
    arguments: dict[_Words, _Words] = Field(default_factory=dict)
    """What it was called with, such as the `query` or the `url`."""
    opaque: _Opaque | None = Field(default=None, repr=False)
    """The call as the vendor's own JSON, which is sent back only to that vendor, or `None`."""


class HostedResult(Value):
    """What came of a hosted call, which may be in the reply before. `error` is the vendor's code."""

    type: Literal["hosted_result"] = "hosted_result"
    """Tells the parts of a message apart."""
    call_id: _Words
    """The `id` of the `HostedCall` that it answers."""
    name: _Words
    """The vendor's tool, such as `"web_search"` or `"web_fetch"`."""
    sources: Items[WebSource] = default(())
    """The pages that were found or read."""
    error: _Words | None = None
    """The vendor's code for what went wrong, or `None` if the call succeeded."""
    opaque: _Opaque | None = Field(default=None, repr=False)
    """The result as the vendor's own JSON, which is sent back only to that vendor, or `None`."""


class Usage(_Lean):
    """Tokens and their cost. `input_tokens` includes the cached ones, and `output_tokens` the reasoning."""

    input_tokens: int = 0
    """All the tokens that were sent, those read from or written to the prompt cache included."""
    output_tokens: int = 0
    """All the tokens that the model wrote, its reasoning included."""
    cached_tokens: int = 0
    """How many of the input tokens were read from the vendor's prompt cache."""
    cache_write_tokens: int = 0
    """How many of the input tokens were written to the vendor's prompt cache."""
    reasoning_tokens: int = 0
    """How many of the output tokens were reasoning, if the vendor says."""
    web_searches: int = Field(default=0, exclude_if=_is_unset)
    """How many searches the vendor ran on its side."""
    web_fetches: int = Field(default=0, exclude_if=_is_unset)
    """How many pages the vendor fetched on its side."""
    cost: Amount | None = Field(default=None, exclude_if=lambda cost: cost is None)
    """US dollars as a `Decimal`, or `None` if the price of any part is unknown."""

    @property
    def total_tokens(self) -> int:
        """The input and output tokens together."""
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
"""One part of a tool's result: a text or an image."""
AssistantPart = Text | Thinking | ToolCall | HostedCall | HostedResult
AssistantContent = Annotated[AssistantPart, Field(discriminator="type")]


class _Message(_Lean):
    content: Items[Any]

    @property
    def text(self) -> str:
        """The text parts, joined."""
        return "".join(part.text for part in self.content if isinstance(part, Text))


class UserMessage(_Message):
    """What the user said."""

    role: Literal["user"] = "user"
    """Tells the kinds of message apart."""
    content: Items[Annotated[Text | Image | File, Field(discriminator="type")]]
    """Its texts, images and attached files, in order."""

    @property
    def files(self) -> list[File]:
        """The attached files among its parts."""
        return [part for part in self.content if isinstance(part, File)]


class AssistantMessage(_Message):
    """A model's reply. `model` is `provider/name` of the model that made it."""

    role: Literal["assistant"] = "assistant"
    """Tells the kinds of message apart."""
    content: Items[AssistantContent] = default(())
    """Its texts, reasoning, tool calls and the work that the vendor did on its side, in order."""
    model: str = ""
    """The `provider/name` of the model that made it. It is empty if no model did, as for a blocked prompt."""
    stop_reason: StopReason = "stop"
    """Why it ended."""
    usage: Usage | None = None
    """The tokens and cost of the call that made it, or `None` if they are not known."""
    origin: _Words | None = Field(default=None, repr=False, exclude_if=_is_unset)
    """For the kit's use: a digest of the address that ran its hosted tools, or `None` if there were none.

    The opaque parts are sent back to no other address.
    """
    container: _Words | None = Field(default=None, repr=False, exclude_if=_is_unset)
    """The id of the vendor's sandbox for hosted tools, which the rest of the turn must name, or `None`."""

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
        """The searches and fetches that the vendor ran on its side, and their results, in order."""
        return [part for part in self.content if part.type == "hosted_call" or part.type == "hosted_result"]

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The calls that the model asks the application to run, in order."""
        return [part for part in self.content if isinstance(part, ToolCall)]

    @property
    def incomplete(self) -> bool:
        """Whether this is only the part of a reply that had arrived when its run stopped."""
        return self.stop_reason == "incomplete"


def hosted_calls(reply: AssistantMessage) -> list[HostedCall]:
    """The searches and fetches that the vendor ran on its side, without their results."""
    return [part for part in reply.hosted if isinstance(part, HostedCall)]


def as_tool_call(call: HostedCall) -> ToolCall:
    """The same id, name and arguments as a `ToolCall`, to show or compare beside other calls."""
    return ToolCall(id=call.id, name=call.name, arguments=call.arguments)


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
    """Tells the kinds of message apart."""
    content: Items[Content] = default(())
    """The texts and images that the tool gave, or the message of an error."""
    call_id: str
    """The `id` of the `ToolCall` that it answers."""
    name: str
    """The tool that was called."""
    is_error: bool = False
    """Whether the call failed or was refused."""
    outcome_unknown: bool = False
    """Whether the tool started but its result is not known, so that it may have had its effect."""


Message = Annotated[UserMessage | AssistantMessage | ToolMessage, Field(discriminator="role")]
"""Any message of a conversation. Its `role` or its class tells which."""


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
