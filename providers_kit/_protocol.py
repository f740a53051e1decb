"""What a provider and an embedder must do: what one model call is given, and what it streams."""

import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, Self, runtime_checkable

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from _kit_core.values import Config, Items, Value, default
from providers_kit._messages import AssistantMessage, HostedCall, HostedResult, Message, Usage

ThinkingLevel = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]
"""How much a model reasons before it answers. A model that lacks a level gets the nearest that it has."""

MAX_REPLY_CHARACTERS = 4_000_000
"""Of text, thinking and arguments together. That is several times what any model can write in one reply."""


_DOMAIN = re.compile(r"[a-z0-9-]+(\.[a-z0-9-]+)*", re.IGNORECASE | re.ASCII)


class HostedTool(Config):
    """A tool that the model's vendor runs. A provider must refuse it if it cannot keep every limit."""

    name: Literal["web_search", "web_fetch"]
    """Which of the vendor's tools it is."""
    max_uses: PositiveInt | None = None
    """The most uses in one model call. `None` leaves that to the vendor."""
    allowed_domains: Items[str] = default(())
    """The only domains that it may reach, with their subdomains. If it is empty, all are allowed."""
    blocked_domains: Items[str] = default(())
    """Domains that it may not reach. Give these or `allowed_domains`, not both."""
    alone: bool = False
    """Whether the other tool is forbidden, so that a vendor's tool which does both will not do."""

    @model_validator(mode="after")
    def _check_domains(self) -> Self:
        if self.allowed_domains and self.blocked_domains:
            raise ValueError("give allowed_domains or blocked_domains, not both")
        for domain in (*self.allowed_domains, *self.blocked_domains):
            if not _DOMAIN.fullmatch(domain):
                raise ValueError(f"{domain!r:.80} is not a bare domain in ASCII, such as 'example.com'")
        return self


class ToolSpec(Value):
    """A tool as a model sees it. `parameters` is a JSON Schema of an object."""

    name: str
    """What the model calls it."""
    description: str = ""
    """Tells the model what it does and when to use it."""
    parameters: dict[str, Any]
    """The JSON Schema of its arguments, which is that of an object."""
    hosted: HostedTool | None = Field(default=None, repr=False, exclude_if=lambda hosted: hosted is None)
    """The vendor's own tool that is declared in its place, or `None` for a function that runs here."""


class ResponseInfo(Value):
    """The head of an HTTP response, as `RequestOptions.after_response` sees it."""

    status: int
    """The HTTP status code."""
    headers: dict[str, str]
    """The response's headers, with their names in lower case."""


class RequestOptions(Config):
    """Settings of each model call. Headers and hooks are never stored, since they may hold credentials."""

    temperature: float | None = None
    """How random the reply is, on the vendor's scale. `None` leaves that to the model."""
    max_output_tokens: PositiveInt | None = None
    """The most tokens in one reply. `None` takes the provider's default."""
    timeout: PositiveFloat | None = None
    """Seconds for one whole attempt. `None` sets no limit but those of `TransportConfig`."""
    metadata: dict[str, str] = Field(default_factory=dict)
    """Labels that are sent to OpenAI with the request. Anthropic takes only `user_id`."""
    cache_key: str | None = None
    """Sends related requests to the same prompt cache, where the vendor has such a key."""
    extra_body: dict[str, Any] = Field(default_factory=dict)
    """Merged into the JSON body, nested objects included. A value of `None` removes a top-level field."""
    fallback_models: Items[str] = default(())
    """Models to try in order when one still fails after its retries. An overflow tries none."""
    headers: dict[str, str] = Field(default_factory=dict, repr=False, exclude=True)
    """Further HTTP headers for the request."""
    before_payload: Callable[[dict[str, Any]], Awaitable[Any] | dict[str, Any] | None] | None = Field(
        default=None, exclude=True
    )
    """A sync or async function that sees each attempt's JSON body, and may change it or return another."""
    after_response: Callable[[ResponseInfo], Awaitable[None] | None] | None = Field(
        default=None, exclude=True
    )
    """A sync or async function that sees the status and headers of each attempt's response."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelRequest:
    """One model call. A dataclass, so that a long history is not validated again at every step.

    The steps of a conversation pass the same message and tool objects, so encodings can be cached.
    """

    model: str
    """The model to call, such as `"openai/gpt-5"`."""
    messages: Sequence[Message]
    """The history to send, oldest first, in which each tool call has its result."""
    system: str = ""
    """The system prompt. If it is empty, none is sent."""
    tools: Sequence[ToolSpec] = ()
    """The tools that the model is told about."""
    tool_choice: Literal["auto", "none", "required"] = "auto"
    """With `"auto"` the model chooses, with `"none"` it calls no tool, and with `"required"` at least one."""
    thinking: ThinkingLevel | None = None
    """How much the model reasons before it answers. `None` leaves that to the model."""
    output_schema: Mapping[str, Any] | None = None
    """A JSON Schema for the final text, or `None` for free text.

    The vendor enforces it where it can, and the caller validates the answer.
    """
    context_window: int | None = None
    """The window in tokens that the caller planned for, where a request can set it, or `None`."""
    options: RequestOptions = field(default_factory=RequestOptions)
    """The temperature, output limit, fallback models and other settings of the call."""
    stream_arguments: bool = False
    """Whether the caller wants `ArgumentsDelta` events. A provider is free to give none."""


@dataclass(frozen=True, slots=True)
class TextDelta:
    """More text of the reply."""

    text: str
    """The new piece, to append to the text so far."""


@dataclass(frozen=True, slots=True)
class ThinkingDelta:
    """More of the model's reasoning."""

    text: str
    """The new piece, to append to the reasoning so far."""


@dataclass(frozen=True, slots=True)
class ArgumentsDelta:
    """More of the JSON arguments of the reply's call number `index`, if the request has `stream_arguments`.

    `call_id` is empty until the vendor has given one. Only the calls in `Completed` may run.
    """

    index: int
    """Which of the reply's tool calls it belongs to, from 0."""
    call_id: str
    """The id of that call. It is empty until the vendor has given one."""
    name: str
    """The tool that is being called."""
    text: str
    """The new piece of JSON, to append to those with the same `index`."""


@dataclass(frozen=True, slots=True)
class HostedDelta:
    """The vendor has begun a hosted call, or has its result."""

    part: HostedCall | HostedResult
    """The call or the result, as the finished reply will hold it."""


@dataclass(frozen=True, slots=True)
class Retrying:
    """An attempt failed, so its deltas are void. `fallback` names the next model, if it is another one."""

    attempt: int
    """The number of the attempt that failed, from 1 for each model."""
    delay: float
    """Seconds until the next attempt."""
    reason: str
    """Why the attempt failed."""
    fallback: str | None = None
    """The model that is tried next, or `None` if it is the same one."""
    usage: Usage | None = None
    """What the attempt cost, if it gave a whole reply that could not be used. Otherwise `None`."""


@dataclass(frozen=True, slots=True)
class Completed:
    """The whole reply. Only the tool calls in here may run."""

    message: AssistantMessage
    """The reply with all its parts, its usage and the reason why it ended."""


StreamEvent = TextDelta | ThinkingDelta | ArgumentsDelta | HostedDelta | Retrying | Completed
"""A call streams deltas and retries, then exactly one `Completed`."""


class ModelInfo(Value):
    """A model that can be selected. `None` means that the provider does not say."""

    selector: str
    """What to pass as `model` to get this one, such as `"ollama/qwen3"`."""
    display_name: str | None = None
    """The vendor's name for it, to show to people."""
    context_window: int | None = None
    """The tokens that a request can really use, which on a local server may be below the model's maximum."""
    supports_tools: bool | None = None
    """Whether it can call tools."""
    supports_thinking: bool | None = None
    """Whether it can reason before it answers."""
    supports_images: bool | None = None
    """Whether it can see images."""
    supports_pdf: bool | None = None
    """Whether requests may hold PDFs as `File` parts. Otherwise they hold the extracted text."""
    caches_prompts: bool | None = None
    """Whether a change to the start of a conversation costs its prompt cache, or its earlier thinking."""
    supports_hosted_tools: bool | None = Field(default=None, exclude_if=lambda supports: supports is None)
    """Whether the provider heeds `ToolSpec.hosted`. Unless it says so, it is sent no such tool."""


@runtime_checkable
class ProviderBackend(Protocol):
    """A source of model replies. Making one does no I/O, and after `close` each call raises `ClosedError`."""

    def stream(self, request: ModelRequest) -> AsyncGenerator[StreamEvent, None]:
        """Make one model call, with its retries, and end with `Completed` or a `KitError`.

        A request that does not fit raises `ContextOverflowError`, and is never cut. Cancelling or closing
        the generator ends the call.
        """

    async def model_info(self, model: str) -> ModelInfo:
        """Describe one model. It is asked before every run, so cache what costs a request."""

    async def list_models(self) -> list[ModelInfo]:
        """The models on offer, ordered by selector."""

    async def close(self) -> None:
        """Release connections and processes. Closing again does nothing."""


@runtime_checkable
class Embedder(Protocol):
    """Turns texts into vectors. Making one does no I/O.

    These members are optional:

    - `max_tokens: int` is the most that one text may hold. If absent, it is 256.
    - `count_tokens(text) -> int` counts the model's way. It is called from a worker thread and may block.
      If absent, a cautious estimate is used.
    - `familiarity(text) -> float` tells, from 0 to 1, how much of a query the model can read, so that
      hybrid search can lean on words where it cannot. It is called after `embed` and must be quick.
    - `variant: str | None` and `with_variant(variant) -> Embedder` are for a model that comes in several
      precisions. An index notes the variant that made it, and is used with that one from then on.
    """

    @property
    def name(self) -> str:
        """Identifies the model. Vectors made under different names are never compared."""

    async def embed(self, texts: Sequence[str]) -> Sequence[Sequence[float]]:
        """One vector for each text, in order, or a `KitError`."""

    async def close(self) -> None:
        """Release connections and threads. Closing again does nothing."""
