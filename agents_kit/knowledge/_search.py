"""Searching the collections that a handle can see."""

import json
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from _kit_core.errors import InvalidConfigError, InvalidStateError
from _kit_core.values import Value, well_formed
from agents_kit._store.catalog import Catalog, Head, IndexInfo
from agents_kit._values.knowledge import Filter, KnowledgeHit, SearchMode
from agents_kit.knowledge._embedding import Embedding, shortened
from agents_kit.knowledge._filtering import Filters
from agents_kit.knowledge._indexes import IndexManager, check_embedder, index_must_exist
from agents_kit.knowledge._ranking import Ranked, fluency, rank, score_of, varied
from providers_kit import estimate_tokens
from storage_kit import PassageMatch, PassageQuery

MAX_HITS = 1000
_DEPTH = 50
MAX_QUERY_TOKENS = 2000


class SearchRequest(Value):
    query: str
    limit: Annotated[int, Field(ge=1, le=MAX_HITS)]
    mode: SearchMode = "hybrid"
    collections: tuple[str, ...] | None = None
    metadata: Filter = Field(default_factory=dict)


@dataclass(frozen=True)
class Findings:
    """All the passages that a search weighed, best first, and what it weighed them by."""

    ranked: list[Ranked]
    heads: Mapping[str, Head]
    """The collections that were searched, by partition."""
    embedding: Embedding
    vector: Sequence[float] | None
    fluency: float

    @property
    def among(self) -> int:
        return sum(head.passages for head in self.heads.values())

    def hit(self, item: Ranked) -> KnowledgeHit:
        source_id, text, location, title, metadata = json.loads(item.match.payload)
        head = self.heads[item.match.partition]
        return KnowledgeHit(
            source_id=source_id,
            text=text,
            score=score_of(item.evidence),
            location=location,
            title=title,
            scope=head.scope,
            collection=head.name,
            metadata=metadata,
        )


class Search:
    """One search."""

    def __init__(
        self,
        request: SearchRequest,
        catalog: Catalog,
        embedding: Embedding,
        filters: Filters,
        indexes: Callable[[], Awaitable[IndexManager]],
    ) -> None:
        self._request = request
        self._catalog = catalog
        self._embedding = embedding
        self._filters = filters
        self._indexes = indexes
        self._depth = max(_DEPTH, request.limit)
        self._vector: Sequence[float] | None = None
        self._vector_kind: tuple[int, str | None] | None = None
        self._fluency = 1.0

    async def run(self, scope_ids: Sequence[str]) -> list[KnowledgeHit]:
        found = await self.find(scope_ids)
        return [found.hit(item) for item in self.best(found)]

    def best(self, found: Findings) -> list[Ranked]:
        is_hybrid = self._request.mode == "hybrid" and found.vector is not None
        return (varied(found.ranked) if is_hybrid else found.ranked)[: self._request.limit]

    async def find(self, scope_ids: Sequence[str]) -> Findings:
        heads = await self._heads(scope_ids)
        await self._filters.check_keys(self._request.metadata, heads)
        while heads and self._request.query.strip():
            try:
                matches = await self._matches(heads)
            except InvalidStateError:  # The index may only have moved on since the heads were read.
                if heads == (heads := await self._heads(scope_ids)):
                    raise
                continue
            # Replaced passages are deleted right after a publication. If one happened, some may be missing.
            latest = await self._heads(sorted({head.scope_id for head in heads}))
            if _replacements(heads) <= _replacements(latest):
                return self._ranked(matches, heads)
            heads = await self._heads(scope_ids)
        return self._ranked([], [])

    async def _heads(self, scope_ids: Sequence[str]) -> list[Head]:
        wanted = self._request.collections
        heads = await self._catalog.heads(scope_ids)
        return [head for head in heads if head.passages and (wanted is None or head.name in wanted)]

    async def _matches(self, heads: list[Head]) -> list[PassageMatch]:
        request, indexes = self._request, await self._indexes()
        by_index: defaultdict[IndexInfo, list[Head]] = defaultdict(list)
        for head in heads:  # There are two indexes only while a rebuild has moved some collections.
            if head.index:
                by_index[head.index].append(head)
        text = None if request.mode == "vector" else self._query_text(MAX_QUERY_TOKENS)
        matches = []
        for index, members in by_index.items():
            views, tags = await self._filters.narrow(request.metadata, members)
            query = PassageQuery(
                views=views,
                limit=self._depth,
                text=text,
                vector=await self._query_vector(index, members),
                tags=tags,
            )
            with index_must_exist():
                database = await indexes.database_of(index, members)
                await indexes.check_whole(database, index, members)
                matches += await database.search(index.name, query)
        return matches

    async def _query_vector(self, index: IndexInfo, heads: list[Head]) -> Sequence[float] | None:
        if self._request.mode == "vector" and self._embedding.name is None:
            raise InvalidConfigError('mode="vector" needs an embedder.', "Open the agent with one.")
        if self._request.mode == "text" or self._embedding.name is None:
            return None
        check_embedder(heads, self._embedding.name)
        if self._vector is None or self._vector_kind != (index.dimension, index.variant):
            self._vector_kind = index.dimension, index.variant
            self._embedding = self._embedding.for_index(index)
            text = self._query_text(self._embedding.max_tokens)
            [self._vector] = await self._embedding.embed([text], index.dimension)
            if self._request.mode == "hybrid":
                self._fluency = fluency(self._embedding.familiarity(text))
        return self._vector

    def _query_text(self, max_tokens: int) -> str:
        return well_formed(shortened(self._request.query.strip(), max_tokens, estimate_tokens))

    def _ranked(self, matches: list[PassageMatch], heads: list[Head]) -> Findings:
        ranked = rank(matches, self._query_text(MAX_QUERY_TOKENS), self._depth, self._fluency)
        owners = {head.partition: head for head in heads}
        return Findings(ranked, owners, self._embedding, self._vector, self._fluency)


def _replacements(heads: list[Head]) -> set[tuple[str, int]]:
    return {(head.partition, head.retired_at) for head in heads}
