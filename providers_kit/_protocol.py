"""What a model provider must do."""

from collections.abc import AsyncGenerator
from typing import Protocol, runtime_checkable

from _kit_core.values import Value
from providers_kit._events import StreamEvent
from providers_kit._request import ModelRequest


class ModelInfo(Value):
    """A model that can be selected. `None` means that the provider does not say."""

    selector: str
    display_name: str | None = None
    context_window: int | None = None
    """The tokens that a request can really use, which on a local server may be below the model's maximum."""
    supports_tools: bool | None = None
    supports_thinking: bool | None = None
    supports_images: bool | None = None
    caches_prompts: bool | None = None
    """Whether a change to the start of a conversation costs its prompt cache, or its earlier thinking."""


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
