"""What an embedder must do."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable


@runtime_checkable
class Embedder(Protocol):
    """Turns texts into vectors. Making one does no I/O.

    Two optional members let passages be cut to fit the model. `max_tokens: int` is the most that one text
    may hold (256 if absent). `count_tokens(text) -> int` counts the model's way; it is called from a worker
    thread and may block (a cautious estimate is used if absent).
    """

    @property
    def name(self) -> str:
        """Identifies the model. Vectors made under different names are never compared."""

    async def embed(self, texts: Sequence[str]) -> Sequence[Sequence[float]]:
        """One vector for each text, in order, or a `KitError`."""

    async def close(self) -> None:
        """Release connections and threads. Closing again does nothing."""
