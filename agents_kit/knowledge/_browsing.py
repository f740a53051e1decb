"""Knowledge for someone who looks into it: sources, warnings, passages, and why a passage ranked."""

from collections.abc import Callable, Sequence
from typing import Any

from _kit_core.errors import NotFoundError
from _kit_core.threads import Threads
from agents_kit._store.catalog import Catalog, Head, SourceRecord
from agents_kit._store.documents import decode
from agents_kit._values.knowledge import SearchMode
from agents_kit.knowledge._embedding import Embedding
from agents_kit.knowledge._ranking import evidence_of_vectors
from agents_kit.knowledge._search import Search, SearchRequest
from agents_kit.knowledge._staging import prepare
from agents_kit.knowledge.reading import Document

Row = dict[str, Any]


class KnowledgeBrowser:
    def __init__(
        self,
        catalog: Catalog,
        embedding: Embedding,
        search: Callable[[SearchRequest], Search],
        threads: Threads,
    ) -> None:
        self._catalog, self._embedding, self._search, self._threads = catalog, embedding, search, threads
        self._sources: dict[str, tuple[Head, list[Row]]] = {}
        """By partition, the rows of a collection as it was when they were read."""

    async def sources(self, scope_ids: Sequence[str]) -> list[Row]:
        return [row for head in await self._catalog.heads(scope_ids) for row in await self._sources_of(head)]

    async def passages(self, scope_ids: Sequence[str], partition: str, source_id: str) -> Row:
        """An index can only be searched, so the stored text is cut again as an ingest cuts it."""
        for head in await self._catalog.heads(scope_ids):
            if head.partition != partition:
                continue
            source = (await self._catalog.sources(head, [source_id])).get(source_id)
            if source and (text := await self._catalog.text(head, source)):
                document = (await self._threads.run(decode, text, Document)).value
                embedding = self._embedding.for_index(head.index) if self._fits(head) else Embedding(None)
                chunks = (await self._threads.run(prepare, document, source, embedding)).chunks
                is_exact = self._fits(head) and len(chunks) == source.passages
                return {"source": _row(head, source, document.warning), "passages": chunks, "exact": is_exact}
        raise NotFoundError(f"There is no source {source_id!r:.80} here; it may have been removed.")

    async def explain(self, scope_ids: Sequence[str], query: str, mode: SearchMode, limit: int) -> Row:
        """The hits of a search, each with the evidence that its words and its vector added."""
        heads = [head for head in await self._catalog.heads(scope_ids) if head.passages]
        has_vectors = self._embedding.name is not None and all(map(self._fits, heads))
        if not has_vectors:
            mode = "text"
        search = self._search(SearchRequest(query=query, limit=limit, mode=mode))
        found = await search.find(scope_ids)
        matches = [item.match for item in found.ranked]
        vectors = dict(zip(matches, evidence_of_vectors(matches, query, found.fluency), strict=True))
        totals = {item.match: item.evidence for item in found.ranked}
        hits = [
            {
                "hit": found.hit(item),
                "partition": item.match.partition,
                "bm25": item.match.text_score,
                "cosine": item.match.similarity,
                "from_words": totals[item.match] - vectors[item.match],
                "from_meaning": vectors[item.match],
                "for_repeating": totals[item.match] - item.evidence,
            }
            for item in search.best(found)
        ]
        embedders = sorted({head.index.embedder for head in heads if head.index and head.index.embedder})
        return {"hits": hits, "among": found.among, "mode": mode, "embedders": embedders}

    def _fits(self, head: Head) -> bool:
        """Whether the agent has the embedder that made this collection's index."""
        return head.index is None or head.index.embedder == self._embedding.name

    async def _sources_of(self, head: Head) -> list[Row]:
        old_head, rows = self._sources.get(head.partition, (None, []))
        if old_head != head:
            warnings = {(row["source_id"], row["generation"]): row["warning"] for row in rows}
            rows = []
            for id, source in sorted((await self._catalog.sources(head)).items()):
                known = (id, source.generation) in warnings
                warning = warnings[id, source.generation] if known else await self._warning(head, source)
                rows.append(_row(head, source, warning))
            self._sources[head.partition] = head, rows
        return rows

    async def _warning(self, head: Head, source: SourceRecord) -> str | None:
        """It is stored with the text, which is decoded only if it has that field."""
        text = await self._catalog.text(head, source)
        if text and b'"warning":' in text.value:
            return (await self._threads.run(decode, text, Document)).value.warning
        return None


def _row(head: Head, source: SourceRecord, warning: str | None) -> Row:
    return {
        **source.model_dump(include={"source_id", "title", "metadata", "passages", "generation"}),
        "scope": head.scope,
        "scope_id": head.scope_id,
        "collection": head.name,
        "partition": head.partition,
        "warning": warning,
    }
