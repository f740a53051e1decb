"""Embedders that call a server."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

from _kit_core.errors import ContextOverflowError, InvalidConfigError, InvalidInputError, ProtocolError
from providers_kit._config import TokenSource, TransportConfig
from providers_kit._vendors import config_from_env
from providers_kit.transport._endpoint import Endpoint
from providers_kit.transport._faults import with_retries
from providers_kit.transport._pool import Pool

_MIN_SPLIT_CHARACTERS = 64  # A server that refuses less than this is not refusing its length.


class _RemoteEmbedder(ABC):
    _vendor: ClassVar[str]
    _path: ClassVar[str]
    _fields: ClassVar[dict[str, Any]] = {}

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        token_source: TokenSource | None = None,
        batch_size: int = 64,
        transport: TransportConfig | None = None,
    ) -> None:
        """Note where the model is. This does no I/O.

        Args:
            model: The server's own name for it, with no `provider/` before it.
            base_url: The server's address. By default it is read from the environment.
            api_key: The key to send. By default it is read from the environment.
            token_source: Gives bearer tokens that expire, in place of a key.
            batch_size: The most texts in one request.
            transport: The timeouts and retries of the requests.
        """
        if not model.strip() or batch_size < 1:
            raise InvalidConfigError("An embedder needs a model's name and a batch_size of at least 1.")
        self._pool = Pool(transport)
        config = config_from_env(
            self._vendor, self._pool.env, base_url=base_url, api_key=api_key, token_source=token_source
        )
        self._model = model
        self._batch_size = batch_size
        self._endpoint = Endpoint(config, self._pool)

    @property
    def name(self) -> str:
        """The model as `provider/name`. Vectors made under different names are never compared."""
        return f"{self._vendor}/{self._model}"

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        """One vector for each text. A text that is refused for its length gets the mean of its halves."""
        self._pool.check_open()
        if isinstance(texts, str):
            raise InvalidInputError("embed takes a list of texts.", "Put the text in a list.")
        vectors: list[list[float]] = []
        for start in range(0, len(texts), self._batch_size):
            # Servers refuse an empty text, or leave it out of the answer.
            vectors += await self._embed([text or " " for text in texts[start : start + self._batch_size]])
        if len(set(map(len, vectors))) > 1:
            raise self._broken("vectors of different sizes")
        return vectors

    async def close(self) -> None:
        """Close the connections. Closing again does nothing."""
        await self._pool.close()

    @abstractmethod
    def _vectors_in(self, answer: Any) -> list[Any]: ...

    async def _embed(self, texts: list[str]) -> list[list[float]]:
        try:
            return await self._request(texts)
        except ContextOverflowError:
            if len(texts) == 1 and len(texts[0]) < _MIN_SPLIT_CHARACTERS:
                raise
        if middle := len(texts) // 2:
            return await self._embed(texts[:middle]) + await self._embed(texts[middle:])
        text = texts[0]
        first, second = await self._embed([text[: len(text) // 2], text[len(text) // 2 :]])
        total = [a + b for a, b in zip(first, second, strict=False)]
        length = math.hypot(*total) or 1
        return [[value / length for value in total]]

    async def _request(self, texts: list[str]) -> list[list[float]]:
        body = {"model": self._model, "input": texts, **self._fields}
        answer = await with_retries(
            partial(self._endpoint.json, self._path, body, model=self._model), self._pool.config
        )
        try:
            vectors = [list(map(float, vector)) for vector in self._vectors_in(answer)]
        except (AttributeError, LookupError, TypeError, ValueError):
            raise self._broken("something other than vectors") from None
        if len(vectors) != len(texts):
            raise self._broken(f"{len(vectors)} vectors for {len(texts)} texts")
        if not all(vector and math.isfinite(sum(vector)) for vector in vectors):
            raise self._broken("a vector that is empty or not finite")
        return vectors

    def _broken(self, what: str) -> ProtocolError:
        return ProtocolError(
            f"The embedder {self.name} returned {what}.", "Check that it is an embedding model."
        )


class OllamaEmbedder(_RemoteEmbedder):
    """An embedding model on Ollama, by default at `OLLAMA_HOST`."""

    _vendor = "ollama"
    _path = "/api/embed"
    _fields: ClassVar = {"truncate": False}  # Otherwise it embeds only the start of a long text, in silence.

    def _vectors_in(self, answer: Any) -> list[Any]:
        return list(answer["embeddings"])


class OpenAIEmbedder(_RemoteEmbedder):
    """An embedding model on an OpenAI-compatible server, by default at `OPENAI_BASE_URL`."""

    _vendor = "openai"
    _path = "/embeddings"

    def _vectors_in(self, answer: Any) -> list[Any]:
        return [row["embedding"] for row in sorted(answer["data"], key=lambda row: row.get("index") or 0)]
