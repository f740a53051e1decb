"""Knowledge as it is seen from an agent, a workspace or a conversation. Handles and tools both use this."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any

from _kit_core.errors import InvalidInputError
from agents_kit._values.knowledge import (
    IngestReport,
    KnowledgeHit,
    KnowledgeScope,
    KnowledgeSource,
    KnowledgeSourceInfo,
    Progress,
    SearchMode,
    Source,
)
from agents_kit.knowledge._base import IngestRequest, KnowledgeBase
from agents_kit.knowledge._search import SearchRequest


@dataclass(frozen=True)
class ScopedKnowledge:
    """Changes and listings concern the narrowest scope, unless `scope` names a wider one."""

    _base: KnowledgeBase
    _scopes: Mapping[KnowledgeScope, str]
    _changing: Callable[[], AbstractAsyncContextManager[dict[str, int]]]
    """Admits a change, and gives the store expectations that fail once the narrowest scope is deleted."""
    _delegators: Sequence[str] = ()
    """The conversations that a task works for. A search of its conversation scope takes in theirs."""

    async def add(
        self,
        sources: KnowledgeSource | Iterable[KnowledgeSource],
        collection: str = "added",
        *,
        scope: KnowledgeScope | None = None,
    ) -> IngestReport:
        """For tools, so it takes no path: one that a model chose could lead out of the workspace."""
        given = (
            list(sources)
            if isinstance(sources, Iterable) and not isinstance(sources, KnowledgeSource)
            else [sources]
        )
        if not all(isinstance(item, KnowledgeSource) and item.path is None for item in given):
            raise InvalidInputError("A tool cannot add a path.", "Give KnowledgeSources with text or data.")
        return await self.ingest(given, collection, scope, None, None, False, replace=False)

    async def ingest(
        self,
        sources: Source | Iterable[Source],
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
        async with self._changing() as alive:
            return await self._base.ingest(self._scopes, sources, request, alive, progress)

    async def remove(
        self,
        source_ids: str | Iterable[str],
        collection: str | None = None,
        *,
        scope: KnowledgeScope | None = None,
    ) -> IngestReport:
        ids, scope = self.named(source_ids, scope)
        async with self._changing() as alive:
            return await self._base.remove(self._scopes[scope], ids, collection, alive)

    def named(
        self, source_ids: str | Iterable[str], scope: KnowledgeScope | None
    ) -> tuple[list[str], KnowledgeScope]:
        return list(_texts(source_ids, "source_ids")), self._reachable(scope)

    async def erase_removed(self, collection: str | None, scope: KnowledgeScope) -> None:
        async with self._changing() as alive:
            await self._base.erase_removed(self._scopes[scope], collection, alive)

    async def list_sources(
        self, collection: str | None = None, *, scope: KnowledgeScope | None = None
    ) -> list[KnowledgeSourceInfo]:
        return await self._base.list_sources(self._scopes[self._reachable(scope)], collection)

    async def read(
        self, source_id: str, collection: str, *, scope: KnowledgeScope | None = None
    ) -> str | None:
        return await self._base.read(self._scopes[self._reachable(scope)], collection, source_id)

    async def search(
        self,
        query: str,
        limit: int = 10,
        *,
        mode: SearchMode = "hybrid",
        scope: KnowledgeScope | Sequence[KnowledgeScope] | None = None,
        collection: str | Sequence[str] | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> list[KnowledgeHit]:
        names = self._scopes if scope is None else map(self._reachable, _texts(scope, "scope"))
        scopes = {name: self._scopes[name] for name in names}
        ids = [*scopes.values(), *(self._delegators if "conversation" in scopes else ())]
        collections = None if collection is None else _texts(collection, "collection")
        request = SearchRequest(
            query=query, limit=limit, mode=mode, collections=collections, metadata=metadata or {}
        )
        return await self._base.search(ids, request)

    async def rebuild(self, progress: Progress) -> IngestReport:
        async with self._changing():
            return await self._base.rebuild(self._scopes, progress)

    def _reachable(self, scope: str | None) -> KnowledgeScope:
        for name in self._scopes:
            if scope in (None, name):
                return name
        why = ", which only a conversation that was created with user= has" if scope == "user" else ""
        raise InvalidInputError(
            f"This handle has no scope {scope!r}{why}.", f"Use one of: {', '.join(self._scopes)}."
        )


def _texts(given: str | Iterable[str], argument: str) -> tuple[str, ...]:
    texts = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(text, str) for text in texts):
        raise InvalidInputError(f"Give {argument} as a string or a list of strings.")
    return texts
