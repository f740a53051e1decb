"""Using an embedder without trusting it: texts are cut to fit, and vectors are checked."""

from collections.abc import Callable, Sequence
from typing import Any

from _kit_core.errors import IntegrationError, KitError, ProtocolError
from _kit_core.values import first_line
from agents_kit._store.catalog import IndexInfo
from providers_kit import Embedder, estimate_tokens

SMALLEST_BATCH = 32
"""Any embedder has to take so many texts in one call."""
_DEFAULT_MAX_TOKENS = 256
# A longer passage blurs its vector, and crowds others out of the prompt.
_MAX_PASSAGE_TOKENS = 400


class Embedding:
    """An embedder, or the lack of one."""

    def __init__(self, embedder: Embedder | None) -> None:
        # By its class, since a wrapper that forwards attributes would hand out the embedder inside it.
        self._varied: Any = embedder if hasattr(type(embedder), "with_variant") else None
        self._embedder: Embedder | None = self._with(self.variant) if self._varied else embedder

    def _with(self, variant: str | None) -> Embedder:
        chosen: Embedder = self._varied.with_variant(variant)
        return chosen

    @property
    def name(self) -> str | None:
        return None if self._embedder is None else self._embedder.name

    @property
    def variant(self) -> str | None:
        return self._varied.variant if self._varied else None

    def for_index(self, index: IndexInfo | None) -> "Embedding":
        """With the weights that made the index, if there is one yet."""
        return Embedding(self._with(index.variant)) if index and self._varied else self

    @property
    def max_tokens(self) -> int:
        return min(getattr(self._embedder, "max_tokens", None) or _DEFAULT_MAX_TOKENS, _MAX_PASSAGE_TOKENS)

    @property
    def count_tokens(self) -> Callable[[str], int]:
        return getattr(self._embedder, "count_tokens", estimate_tokens)

    def familiarity(self, text: str) -> float:
        measure = getattr(self._embedder, "familiarity", None)
        return float(measure(text)) if measure else 1.0

    async def embed(self, texts: list[str], dimension: int | None) -> list[Sequence[float]]:
        """Vectors of unit length, which are empty if there is no embedder."""
        if self._embedder is None or not texts:
            return [()] * len(texts)
        try:
            vectors = await self._embedder.embed(texts)
        except KitError:
            raise
        except Exception as error:
            cause = first_line(f"{type(error).__name__}: {error}")
            raise IntegrationError(
                f"The embedder {self.name} failed ({cause}).", "Mend it and retry."
            ) from error
        return self._checked(vectors, len(texts), dimension)

    def _checked(self, vectors: object, count: int, dimension: int | None) -> list[Sequence[float]]:
        import numpy as np

        try:
            matrix = np.asarray(vectors, np.float64)
        except (TypeError, ValueError):
            raise self._fault("vectors that are empty, uneven or not numbers") from None
        if matrix.ndim != 2 or len(matrix) != count:
            raise self._fault(f"{len(matrix) if matrix.ndim == 2 else 'no'} vectors for {count} texts")
        lengths = np.linalg.norm(matrix, axis=1, keepdims=True)
        if not (np.isfinite(lengths) & (lengths > 0)).all():
            raise self._fault("a vector that is empty, zero or NaN")
        if dimension not in (None, matrix.shape[1]):
            raise ProtocolError(
                f"The embedder {self.name} gave {matrix.shape[1]} dimensions, but the index has {dimension}.",
                "If its model has changed, call rebuild_knowledge().",
            )
        return list((matrix / lengths).astype(np.float32))

    def _fault(self, what: str) -> ProtocolError:
        return ProtocolError(f"The embedder {self.name} gave {what}.", "Check the model and retry.")


def shortened(text: str, max_tokens: int, count_tokens: Callable[[str], int]) -> str:
    """Cut the middle out of a text until it fits. A long prompt has its question at one end or the other."""
    keep = max_tokens * 8
    while True:
        fitted = text if len(text) <= keep else f"{text[: keep // 2]} {text[len(text) - keep // 2 :]}"
        if keep == 0 or count_tokens(fitted) <= max_tokens:
            return fitted
        keep = min(keep, len(text)) * 3 // 4
