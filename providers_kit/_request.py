"""What one model call is given."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from _kit_core.values import Config, Items, Value, default
from providers_kit._messages import Message

ThinkingLevel = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]

MAX_REPLY_CHARACTERS = 4_000_000
"""Of text, thinking and arguments together. That is several times what any model can write in one reply."""


class ToolSpec(Value):
    """A tool as a model sees it. `parameters` is a JSON Schema of an object."""

    name: str
    description: str = ""
    parameters: dict[str, Any]


class ResponseInfo(Value):
    """The head of an HTTP response, as `RequestOptions.after_response` sees it."""

    status: int
    headers: dict[str, str]


class RequestOptions(Config):
    """Settings of each model call. Headers and hooks are never stored, since they may hold credentials."""

    temperature: float | None = None
    max_output_tokens: PositiveInt | None = None
    timeout: PositiveFloat | None = None
    """Seconds for one whole attempt."""
    metadata: dict[str, str] = Field(default_factory=dict)
    cache_key: str | None = None
    """Sends related requests to the same prompt cache, where the vendor has such a key."""
    extra_body: dict[str, Any] = Field(default_factory=dict)
    fallback_models: Items[str] = default(())
    """Tried in order when a model still fails after its retries."""
    headers: dict[str, str] = Field(default_factory=dict, repr=False, exclude=True)
    before_payload: Callable[[dict[str, Any]], Awaitable[Any] | dict[str, Any] | None] | None = Field(
        default=None, exclude=True
    )
    """Sees the JSON body, and may change it or return another."""
    after_response: Callable[[ResponseInfo], Awaitable[None] | None] | None = Field(
        default=None, exclude=True
    )


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelRequest:
    """One model call. A dataclass, so that a long history is not validated again at every step.

    The steps of a conversation pass the same message and tool objects, so encodings can be cached.
    """

    model: str
    messages: Sequence[Message]
    system: str = ""
    tools: Sequence[ToolSpec] = ()
    tool_choice: Literal["auto", "none", "required"] = "auto"
    thinking: ThinkingLevel | None = None
    output_schema: Mapping[str, Any] | None = None
    """A JSON Schema for the final text, applied natively where the vendor can. The caller validates."""
    context_window: int | None = None
    """The window that the caller planned for, where the server lets a request set it."""
    options: RequestOptions = field(default_factory=RequestOptions)
