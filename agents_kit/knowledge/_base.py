"""An agent's knowledge: the parts that ingest and search, put together."""

import importlib
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field

from _kit_core.errors import InvalidConfigError
from _kit_core.progress import is_watched, progress_bar
from _kit_core.threads import Threads
from _kit_core.values import Value, new_id
from agents_kit._store.catalog import Catalog, Head, IndexInfo
from agents_kit._store.documents import decode
from agents_kit._values.knowledge import (
    IngestProgress,
    IngestReport,
    KnowledgeHit,
    KnowledgeScope,
    KnowledgeSourceInfo,
    Label,
    Metadata,
    Progress,
    Source,
)
from agents_kit.knowledge._draft import open_draft
from agents_kit.knowledge._embedding import Embedding
from agents_kit.knowledge._erasing import Eraser
from agents_kit.knowledge._filtering import Filters
from agents_kit.knowledge._indexes import IndexManager, check_embedder
from agents_kit.knowledge._locks import StoreLocks
from agents_kit.knowledge._places import Places
from agents_kit.knowledge._search import Findings, Search, SearchRequest
from providers_kit import Embedder
from storage_kit import PostgresDatabase
from storage_kit.database.postgres._database import require_extension

if TYPE_CHECKING:
    from agents_kit.knowledge._browsing import KnowledgeBrowser
    from agents_kit.knowledge._ingest import Ingest
    from agents_kit.knowledge._relevance import Landmarks


Scopes = Mapping[KnowledgeScope, str]
_QUIET_SECONDS = 2.0


class IngestRequest(Value):
    scope: KnowledgeScope
    collection: Label
    replace: bool
    metadata: Metadata = Field(default_factory=dict)
    encoding: str | None = None


class KnowledgeBase:
    """In each change, `alive` holds the store expectations that fail once the scope's owner is deleted."""

    def __init__(
        self,
        *,
        catalog: Catalog,
        locks: StoreLocks,
        places: Places,
        embedder: Embedder | None,
        threads: Threads,
        private_paths: tuple[Path, ...],
    ) -> None:
        self._catalog = catalog
        self._embedding = Embedding(embedder)
        self._places = places
        self._indexes = None if places.own is None else IndexManager(catalog, locks, places.own, places)
        self._private_paths = private_paths
        self._threads = threads
        self._filters = Filters(catalog, threads)
        self._landmarks: Landmarks | None = None

    async def retrieve(
        self,
        scopes: Scopes,
        prompt: str,
        earlier: Sequence[str],
        *,
        metadata: Mapping[str, Any],
        budget_tokens: int,
    ) -> list[KnowledgeHit]:
        """The passages that bear on a prompt. `earlier` holds the user's last messages, the latest first."""
        if not scopes or budget_tokens <= 0 or not await self._catalog.in_use():
            return []
        await self._import("_retrieval")
        from agents_kit.knowledge._relevance import Landmarks
        from agents_kit.knowledge._retrieval import Retrieval

        self._landmarks = self._landmarks or Landmarks()

        async def find(query: str) -> Findings:
            return await self._search(SearchRequest(query=query, limit=1, metadata=metadata)).find(
                [*scopes.values()]
            )

        return await Retrieval(find, self._landmarks, prompt, earlier).passages(budget_tokens)

    async def search(self, scope_ids: list[str], request: SearchRequest) -> list[KnowledgeHit]:
        return await self._search(request).run(scope_ids)

    def browser(self) -> "KnowledgeBrowser":
        from agents_kit.knowledge._browsing import KnowledgeBrowser

        return KnowledgeBrowser(self._catalog, self._embedding, self._search, self._threads)

    def _search(self, request: SearchRequest) -> Search:
        return Search(request, self._catalog, self._embedding, self._filters, self._required_indexes)

    async def list_sources(self, scope_id: str, collection: str | None) -> list[KnowledgeSourceInfo]:
        sources = [
            KnowledgeSourceInfo(
                scope=head.scope,
                collection=head.name,
                **{name: getattr(source, name) for name in ("source_id", "title", "metadata", "passages")},
            )
            for head in await self._collections(scope_id, collection)
            for source in (await self._catalog.sources(head)).values()
        ]
        return sorted(sources, key=lambda source: (source.collection, source.source_id))

    async def read(self, scope_id: str, collection: str, source_id: str) -> str | None:
        """The stored text of a source, if there is one."""
        from agents_kit.knowledge.reading import Document

        for head in await self._collections(scope_id, collection):
            for _ in range(8):  # The source may be replaced between the two reads.
                source = (await self._catalog.sources(head, [source_id])).get(source_id)
                if source and (text := await self._catalog.text(head, source)):
                    return "\n\n".join(block.text for block in decode(text, Document).value.blocks)
        return None

    async def ingest(
        self,
        scopes: Scopes,
        sources: Source | Iterable[Source],
        request: IngestRequest,
        alive: Mapping[str, int],
        progress: Progress,
    ) -> IngestReport:
        await self._prepare_database()
        await self._check_embedder(scopes)
        await self._import("_ingest")
        from agents_kit.knowledge._sources import find_inputs

        inputs = await self._threads.run(
            find_inputs,
            sources,
            skip=self._private_paths,
            metadata=request.metadata,
            encoding=request.encoding,
        )
        blank = Head(
            scope=request.scope,
            scope_id=scopes[request.scope],
            agent_id=None if request.scope == "shared" else scopes["agent"],
            name=request.collection,
            partition=new_id("partition"),
        )
        async with self._changing(blank, alive, progress) as ingest:
            check_embedder([ingest.draft.head], self._embedding.name)  # A rebuild may have come first.
            return await ingest.update(inputs, replace=request.replace)

    async def remove(
        self, scope_id: str, source_ids: list[str], collection: str | None, alive: Mapping[str, int]
    ) -> IngestReport:
        removed = []
        for head in await self._collections(scope_id, collection):
            if await self._catalog.sources(head, source_ids):
                async with self._changing(head, alive, progress=False) as ingest:
                    removed += (await ingest.remove(source_ids)).removed
        return IngestReport(removed=removed)

    async def erase_removed(self, scope_id: str, collection: str | None, alive: Mapping[str, int]) -> None:
        """Take the passages of removed and replaced sources out of the indexes' files."""
        for head in await self._collections(scope_id, collection):
            indexes = await self._required_indexes()
            async with open_draft(indexes, head, alive) as draft:
                await draft.erase_retired()
                async with indexes.writing():
                    await Eraser(self._catalog, self._places).erase_strays(draft.head)

    async def rebuild(self, scopes: Scopes, progress: Progress) -> IngestReport:
        """Move every collection of the agent, and the shared ones, to a new index."""
        indexes = await self._required_indexes()
        if not (heads := await self._catalog.heads_of_agent(scopes["agent"])):
            await indexes.forget_lost()
            return IngestReport()
        await self._prepare_database()
        [vector] = await self._embedding.embed(["test"], None)
        index = await indexes.start_rebuild(self._embedding, len(vector))
        updated = [source_id for head in heads for source_id in await self._move(head, index, progress)]
        await indexes.finish_rebuild(index, heads)
        return IngestReport(updated=updated)

    async def _move(self, head: Head, index: IndexInfo, progress: Progress) -> list[str]:
        async with self._changing(head, {}, progress, index) as ingest:
            if not ingest.draft.exists:  # Its scope was deleted meanwhile.
                return []
            return (await ingest.reindex(index)).updated

    @asynccontextmanager
    async def _changing(
        self, head: Head, alive: Mapping[str, int], progress: Progress, index: IndexInfo | None = None
    ) -> AsyncIterator["Ingest"]:
        indexes = await self._required_indexes()
        await self._import("_ingest")
        from agents_kit.knowledge._ingest import Ingest

        async with open_draft(indexes, head, alive) as draft, _reporter(progress) as report:
            target = index or await draft.target_index(self._embedding.name)
            yield Ingest(draft, self._embedding.for_index(target), self._threads, report)

    async def _import(self, module: str) -> None:
        if f"{__package__}.{module}" not in sys.modules:
            await self._threads.run(importlib.import_module, f".{module}", __package__)

    async def _check_embedder(self, scopes: Scopes) -> None:
        name = self._embedding.name
        if await self._catalog.in_use() and any(
            i.embedder != name for i in (await self._catalog.indexes()).known
        ):
            check_embedder(await self._catalog.heads_of_agent(scopes["agent"]), name)

    async def _collections(self, scope_id: str, name: str | None) -> list[Head]:
        return [head for head in await self._catalog.heads([scope_id]) if name in (None, head.name)]

    async def _prepare_database(self) -> None:
        """Refuse before anything is read, embedded or stored."""
        await self._required_indexes()
        if isinstance(self._places.own, PostgresDatabase):
            await require_extension(self._places.own)

    async def _required_indexes(self) -> IndexManager:
        if self._indexes is None:
            raise InvalidConfigError(
                "This agent has no knowledge database.",
                "Pass knowledge= (a folder, or an s3:// or postgresql:// URL) to open_agent, or call "
                "with_knowledge_database on the builder.",
            )
        if not await self._places.may_use_own():
            raise InvalidConfigError(
                "This store keeps its knowledge index outside its own database.",
                "Name that place with knowledge=. To move the index here, name this database and rebuild it.",
            )
        return self._indexes


@asynccontextmanager
async def _reporter(progress: Progress) -> AsyncIterator[Callable[[IngestProgress], None]]:
    """With `None`, the bar appears only where someone is watching, and only if the work is slow."""
    if callable(progress):
        yield progress
    elif progress or (progress is None and is_watched()):
        figures = "{n:,} of {total:,} sources{postfix}"
        async with progress_bar("Indexing", figures, delay=0 if progress else _QUIET_SECONDS) as bar:

            def show(now: IngestProgress) -> None:
                bar.done, bar.total = now.sources_done, now.sources_total
                bar.note = f"{now.passages_done:,} passages"
                if now.pages_recognized:
                    bar.note += f", pages by OCR: {now.pages_recognized:,}"

            yield show
    else:
        yield lambda _: None
