"""The knowledge methods of agents, workspaces and conversations."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any

from _kit_core.errors import InvalidInputError
from agents_kit._values.knowledge import IngestReport, KnowledgeHit, KnowledgeScope, KnowledgeSourceInfo
from agents_kit.knowledge._base import IngestRequest, KnowledgeBase, Progress
from agents_kit.knowledge._search import SearchMode, SearchRequest

if TYPE_CHECKING:
    from agents_kit.knowledge._sources import Source


class KnowledgeMethods:
    """Changes and listings concern the handle's own scope, unless `scope` names a wider one."""

    _knowledge: KnowledgeBase
    _scopes: Mapping[KnowledgeScope, str]
    """The id of the handle's own scope, then those of the wider ones."""

    def _reading(self) -> AbstractAsyncContextManager[object]:
        raise NotImplementedError

    def _ingesting(self) -> AbstractAsyncContextManager[dict[str, int]]:
        """Admit a change, and give the store expectations that fail once the handle's target is deleted."""
        raise NotImplementedError

    async def ingest_knowledge(
        self,
        sources: "Source | Iterable[Source]",
        collection: str = "default",
        *,
        scope: KnowledgeScope | None = None,
        metadata: Mapping[str, Any] | None = None,
        encoding: str | None = None,
        progress: Progress = None,
    ) -> IngestReport:
        """Make a collection hold exactly these files, folders and `KnowledgeSource`s.

        Only what changed is embedded, and a search sees the old set or the new one. `metadata` and
        `encoding` are defaults for the sources. `progress` is a callback, or turns the line on or off.
        """
        return await self._ingest(sources, collection, scope, metadata, encoding, progress, replace=True)

    async def add_knowledge(
        self,
        sources: "Source | Iterable[Source]",
        collection: str = "added",
        *,
        scope: KnowledgeScope | None = None,
        metadata: Mapping[str, Any] | None = None,
        encoding: str | None = None,
        progress: Progress = None,
    ) -> IngestReport:
        """Like `ingest_knowledge`, but the collection's other sources stay."""
        return await self._ingest(sources, collection, scope, metadata, encoding, progress, replace=False)

    async def remove_knowledge(
        self,
        source_ids: str | Iterable[str],
        collection: str | None = None,
        *,
        scope: KnowledgeScope | None = None,
    ) -> IngestReport:
        """Remove sources from a collection, or from all. The report lists those that were there."""
        scope_id, ids = self._scopes[self._reachable(scope)], list(_texts(source_ids, "source_ids"))
        async with self._ingesting() as alive:
            return await self._knowledge.remove(scope_id, ids, collection, alive)

    async def list_knowledge(
        self, collection: str | None = None, *, scope: KnowledgeScope | None = None
    ) -> list[KnowledgeSourceInfo]:
        """List the sources of a collection, or of all, by collection and id."""
        async with self._reading():
            return await self._knowledge.list_sources(self._scopes[self._reachable(scope)], collection)

    async def search_knowledge(
        self,
        query: str,
        limit: int = 10,
        *,
        mode: SearchMode = "hybrid",
        scope: KnowledgeScope | Sequence[KnowledgeScope] | None = None,
        collection: str | Sequence[str] | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> list[KnowledgeHit]:
        """Find passages, best first, in this scope and the wider ones.

        `scope`, `collection` and each value in `metadata` narrow the search to one value or any of a list.
        """
        names = self._scopes if scope is None else map(self._reachable, _texts(scope, "scope"))
        scopes = {name: self._scopes[name] for name in names}
        collections = None if collection is None else _texts(collection, "collection")
        request = SearchRequest(
            query=query, limit=limit, mode=mode, collections=collections, metadata=metadata or {}
        )
        async with self._reading():
            return await self._knowledge.search(scopes, request)

    async def rebuild_knowledge(self, *, progress: Progress = None) -> IngestReport:
        """Index all of the agent's knowledge, and the shared, again from the stored text.

        This takes up another embedder, or mends an index that is lost or damaged.
        """
        async with self._ingesting():
            return await self._knowledge.rebuild(self._scopes, progress)

    async def _ingest(
        self,
        sources: "Source | Iterable[Source]",
        collection: str,
        scope: KnowledgeScope | None,
        metadata: Mapping[str, Any] | None,
        encoding: str | None,
        progress: Progress,
        *,
        replace: bool,
    ) -> IngestReport:
        request = IngestRequest(
            scope=self._reachable(scope),
            collection=collection,
            replace=replace,
            metadata=metadata or {},
            encoding=encoding,
        )
        async with self._ingesting() as alive:
            return await self._knowledge.ingest(self._scopes, sources, request, alive, progress)

    def _reachable(self, scope: str | None) -> KnowledgeScope:
        for name in self._scopes:
            if scope in (None, name):
                return name
        raise InvalidInputError(f"This handle has no scope {scope!r}. Use one of: {', '.join(self._scopes)}.")


def _texts(given: str | Iterable[str], argument: str) -> tuple[str, ...]:
    texts = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(text, str) for text in texts):
        raise InvalidInputError(f"Give {argument} as a string or a list of strings.")
    return texts
