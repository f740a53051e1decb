"""The indexes in the database: which embedder each belongs to, and the lock for writing."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from dataclasses import dataclass, field

from _kit_core.errors import IntegrationError, InvalidConfigError, InvalidStateError, KitError, NotFoundError
from _kit_core.tasks import finish
from _kit_core.values import new_id
from agents_kit._store.catalog import DATABASE_LOCK_KEY, Catalog, Head, Indexes, IndexInfo
from agents_kit.knowledge._embedding import Embedding
from agents_kit.knowledge._erasing import erase_partitions
from agents_kit.knowledge._locks import StoreLocks
from agents_kit.knowledge._places import INDEX_ID_KIND, OutOfReachError, Places
from storage_kit import DatabaseBackend, PartitionView

logger = logging.getLogger("agents_kit")


def check_embedder(heads: Iterable[Head], embedder: str | None) -> None:
    for head in heads:
        if head.passages and head.index and head.index.embedder != embedder:
            raise InvalidConfigError(
                f"This knowledge was indexed with {_named(head.index.embedder)}, but the agent now has "
                f"{_named(embedder)}.",
                "Open it as before, or call rebuild_knowledge() to index it again.",
            )


def _named(embedder: str | None) -> str:
    return "no embedder" if embedder is None else f"the embedder {embedder!r}"


@contextmanager
def index_must_exist() -> Iterator[None]:
    try:
        yield
    except NotFoundError as error:
        raise InvalidStateError(
            "The knowledge index is missing from the database.",
            "Check its location, or call rebuild_knowledge() to make it again from the stored text.",
        ) from error


@dataclass
class IndexManager:
    catalog: Catalog
    locks: StoreLocks
    _database: DatabaseBackend
    _places: Places
    _here: set[str] = field(default_factory=set)
    _whole: set[tuple[str, str]] = field(default_factory=set)

    async def database_of(self, index: IndexInfo, heads: Iterable[Head]) -> DatabaseBackend:
        """The agent's own, except that shared knowledge lies with whichever agent indexed it."""
        if not await self._is_here(index) and all(head.scope == "shared" for head in heads):
            with suppress(OutOfReachError):
                return await self._places.find(index.name) or self._database
        return self._database

    async def check_whole(self, database: DatabaseBackend, index: IndexInfo, heads: Iterable[Head]) -> None:
        """Lance does not sync, so after a power cut an index may lack passages. Each is counted once."""
        for head in heads:
            if (index.name, head.partition) not in self._whole:
                if await database.count(index.name, head.view) != head.passages:
                    raise InvalidStateError(
                        f"The knowledge index does not match the collection {head.name!r}.",
                        "Call rebuild_knowledge() to make it again from the stored text.",
                    )
                self._whole.add((index.name, head.partition))

    def writing(self) -> AbstractAsyncContextManager[dict[str, int]]:
        """Every write to the database holds this lock, briefly."""
        return self.locks.hold(DATABASE_LOCK_KEY)

    async def newest(self, embedder: str | None) -> IndexInfo | None:
        """Of those in the agent's own database. Another agent of the store may keep its own elsewhere."""
        for index in reversed((await self.catalog.indexes()).known):
            if index.embedder == embedder and await self._is_here(index):
                return index
        return None

    async def _is_here(self, index: IndexInfo) -> bool:
        if index.name not in self._here and await self._places.is_here(index.name):
            self._here.add(index.name)
            with suppress(KitError):  # A store that cannot be written can still be searched.
                await self._places.note_here(index.name)
        return index.name in self._here

    async def newest_or_new(self, embedding: Embedding, dimension: int) -> IndexInfo:
        async with self.writing() as lock:
            self._here.clear()  # Erasure may have dropped a damaged one.
            return await self.newest(embedding.name) or await finish(self._create(embedding, dimension, lock))

    async def start_rebuild(self, embedding: Embedding, dimension: int) -> IndexInfo:
        """A new index, or the one that an interrupted rebuild left, with the vectors that it paid for."""
        async with self.writing() as lock:
            rebuilding = (await self.catalog.indexes()).rebuilding
            with suppress(NotFoundError, IntegrationError):
                index = await self.newest(embedding.name)
                wanted = rebuilding, dimension, embedding.variant
                if index and (index.name, index.dimension, index.variant) == wanted:
                    await self._database.count(index.name, PartitionView("", 0))
                    return index
            return await finish(self._create(embedding, dimension, lock, rebuilding=True))

    async def finish_rebuild(self, index: IndexInfo, moved: list[Head]) -> None:
        """Drop the indexes that the collections have left, or clear them out of those still in use."""
        async with self.writing() as lock:
            used = await self.catalog.used_indexes()
            known = (await self.catalog.indexes()).known
            kept = [old for old in known if old == index or await self._leave(old, moved, old.name in used)]
            await self.catalog.save_indexes(Indexes(known=tuple(kept)), lock)

    async def forget_lost(self) -> None:
        """Give up the unused indexes that are out of reach, which would keep erasure waiting for ever."""
        if indexes := (await self.catalog.indexes()).known:
            async with self.writing() as lock:
                used = await self.catalog.used_indexes()
                unused = [index for index in indexes if index.name not in used]
                if lost := [index for index in unused if not await self._is_within_reach(index)]:
                    old = await self.catalog.indexes()
                    known = tuple(index for index in old.known if index not in lost)
                    await self.catalog.save_indexes(Indexes(known=known, rebuilding=old.rebuilding), lock)

    async def _is_within_reach(self, index: IndexInfo) -> bool:
        try:
            await self._places.find(index.name)
        except OutOfReachError:
            logger.warning(
                "This store no longer uses the knowledge index %s, which is out of reach. If the store is a "
                "copy, such as a backup, leave that index to the original. Otherwise remove it.",
                index.name,
            )
            return False
        return True

    async def _leave(self, old: IndexInfo, moved: list[Head], is_used: bool) -> bool:
        """Take the collections that were moved out of an index, and say whether it stays."""
        if not is_used and not await self._is_within_reach(old):
            await self._database.drop_index(old.name)  # Half of it may be here.
            return False
        were_in_it = any(head.index == old for head in moved)
        if is_used:
            with suppress(IntegrationError, OutOfReachError):  # That is for its other users to mend.
                if (database := await self._places.find(old.name)) is self._database or were_in_it:
                    await erase_partitions(database or self._database, old.name, [h.partition for h in moved])
            return True
        database = await self._places.find(old.name) or self._database
        if database is not self._database and not were_in_it:  # Another agent may be filling it.
            return True
        await database.drop_index(old.name)
        return False

    async def _create(
        self, embedding: Embedding, dimension: int, lock: dict[str, int], *, rebuilding: bool = False
    ) -> IndexInfo:
        index = IndexInfo(
            name=new_id(INDEX_ID_KIND),
            embedder=embedding.name,
            dimension=dimension,
            variant=embedding.variant,
        )
        await self._database.create_index(index.name, dimension=dimension)
        await self._places.note_here(index.name)
        old = await self.catalog.indexes()
        unfinished = index.name if rebuilding else old.rebuilding
        await self.catalog.save_indexes(Indexes(known=(*old.known, index), rebuilding=unfinished), lock)
        return index
