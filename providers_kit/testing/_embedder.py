"""An embedder for offline tests, and the checks that every embedder should pass."""

import asyncio
import hashlib
import math
import re
from collections.abc import Sequence

from _kit_core.errors import InvalidConfigError
from providers_kit._protocol import Embedder

_WORD = re.compile(r"[\u3040-\u9fff]|\w+")


class HashEmbedder:
    """An embedder for tests that needs no model.

    Texts that share words get similar vectors, in every process.
    """

    def __init__(self, dimension: int = 256, *, name: str | None = None) -> None:
        if dimension < 2:
            raise InvalidConfigError("Give HashEmbedder a dimension of 2 or more.")
        self.name = name or f"hash/{dimension}"
        """Identifies it to an index. By default it is `hash/DIMENSION`."""
        self.dimension = dimension
        """The length of each vector."""
        self.embedded: list[str] = []
        """Every text that `embed` was given, in order."""

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        """One vector of unit length for each text, made from the hashes of its words."""
        self.embedded += texts
        return [self._vector(text) for text in texts]

    async def close(self) -> None:
        """Do nothing, since it holds no resources."""

    def _vector(self, text: str) -> list[float]:
        vector = [0.0] * self.dimension
        vector[0] = 0.01  # Even a text without words needs a direction.
        for word in set(_WORD.findall(text.casefold())):
            number = int.from_bytes(hashlib.blake2b(word.encode(), digest_size=8).digest())
            vector[(number >> 1) % self.dimension] += 1 if number & 1 else -1
        length = math.hypot(*vector)
        return [value / length for value in vector]


async def check_embedder(embedder: Embedder) -> None:
    """Raise `AssertionError` unless a new embedder keeps the protocol's promises. It is closed afterwards."""
    texts = ["The cat sleeps on the warm mat.", "Tax", "The cat sleeps on the mat.", "東京 café 🙂", "?!"]
    try:
        name = embedder.name
        assert isinstance(name, str) and name, "an embedder needs a name"
        assert len(await embedder.embed([])) == 0, "no texts must give no vectors"
        vectors = await embedder.embed(texts)
        assert len(vectors) == len(texts), "each text must get one vector"
        assert len({len(vector) for vector in vectors}) == 1, "all vectors must have one dimension"
        assert all(0 < math.hypot(*vector) < math.inf for vector in vectors), (
            "vectors must be finite, not zero"
        )
        alone = await asyncio.gather(*(embedder.embed([text]) for text in texts))
        for vector, [again] in zip(vectors, alone, strict=True):
            assert _cosine(vector, again) > 0.99, "a vector must not depend on its batch or its place there"
        assert _cosine(vectors[0], vectors[2]) > _cosine(vectors[0], vectors[1]), "like texts must lie closer"
        assert embedder.name == name, "the name must not change with use"
    finally:
        await embedder.close()
    await embedder.close()


def _cosine(first: Sequence[float], second: Sequence[float]) -> float:
    return sum(a * b for a, b in zip(first, second, strict=True)) / math.hypot(*first) / math.hypot(*second)
