"""What an agent holds of its knowledge from the start. Most agents never need the rest."""

import threading
from pathlib import Path
from typing import TYPE_CHECKING

from _kit_core.threads import Threads
from agents_kit._store.catalog import Catalog
from agents_kit.knowledge._erasing import Eraser
from agents_kit.knowledge._locks import StoreLocks
from agents_kit.knowledge._places import Places
from providers_kit import Embedder
from storage_kit import DatabaseBackend, StateStoreBackend

if TYPE_CHECKING:
    from agents_kit.knowledge._base import KnowledgeBase


class LazyKnowledge:
    """An agent's knowledge. The code that ingests and searches is imported on first use."""

    def __init__(
        self,
        *,
        store: StateStoreBackend,
        store_folder: Path | None,
        database: DatabaseBackend | None,
        embedder: Embedder | None,
        owner: str,
        private_paths: tuple[Path, ...],
    ) -> None:
        self._catalog = Catalog(store)
        self._locks = StoreLocks(store, owner)
        self._places = Places(self._catalog, store_folder, database)
        self._embedder = embedder
        self._private_paths = private_paths
        self._threads = Threads("knowledge", limit=4, daemon=False)
        self._base: KnowledgeBase | None = None
        self._making = threading.Lock()  # Plain tools ask from threads.
        self.eraser = Eraser(self._catalog, self._places)

    def get(self) -> "KnowledgeBase":
        from agents_kit.knowledge._base import KnowledgeBase

        with self._making:
            self._base = self._base or KnowledgeBase(
                catalog=self._catalog,
                locks=self._locks,
                places=self._places,
                embedder=self._embedder,
                threads=self._threads,
                private_paths=self._private_paths,
            )
            return self._base

    async def close(self) -> None:
        await self._threads.close()
        await self._places.close()
