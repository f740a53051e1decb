"""What an embedder must do."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable


@runtime_checkable
class Embedder(Protocol):
    """Turns texts into vectors. Making one does no I/O.

    Three members are optional:

    - `max_tokens: int` is the most that one text may hold. If absent, it is 256.
    - `count_tokens(text) -> int` counts the model's way. It is called from a worker thread and may block.
      If absent, a cautious estimate is used.
    - `familiarity(text) -> float` tells, from 0 to 1, how much of a query the model can read, so that
      hybrid search can lean on words where it cannot. It is called after `embed` and must be quick.
    """

    @property
    def name(self) -> str:
        """Identifies the model. Vectors made under different names are never compared."""

    async def embed(self, texts: Sequence[str]) -> Sequence[Sequence[float]]:
        """One vector for each text, in order, or a `KitError`."""

    async def close(self) -> None:
        """Release connections and threads. Closing again does nothing."""
