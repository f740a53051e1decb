"""The indexes in the database: which embedder each belongs to, and whose turn it is to write."""

from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

from _kit_core.errors import IntegrationError, InvalidConfigError, InvalidStateError, NotFoundError
from _kit_core.tasks import finish
from agents_kit._ids import new_id
from agents_kit.knowledge._catalog import (
    DATABASE_TURN_KEY,
    INDEXES_KEY,
    Catalog,
    Head,
    Indexes,
    IndexInfo,
    encode,
)
from agents_kit.knowledge._turns import Turns
from storage_kit import Batch, DatabaseBackend, PartitionView


def check_embedder(heads: Iterable[Head], embedder: str | None) -> None:
    for head in heads:
        if head.passages and head.index and head.index.embedder != embedder:
            raise InvalidConfigError(
                f"This knowledge was indexed with {_named(head.index.embedder)}, but the agent now has "
                f"{_named(embedder)}. Open it as before, or call rebuild_knowledge() to index it again."
            )


def _named(embedder: str | None) -> str:
    return "no embedder" if embedder is None else f"the embedder {embedder!r}"


@contextmanager
def index_must_exist() -> Iterator[None]:
    try:
        yield
    except NotFoundError as error:
        raise InvalidStateError(
            "The knowledge index is missing from the database. Check its location, or call "
            "rebuild_knowledge() to make it again from the stored text."
        ) from error


class IndexKeeper:
    def __init__(self, catalog: Catalog, database: DatabaseBackend, turns: Turns) -> None:
        self.database = database
        self._catalog = catalog
        self._turns = turns
        self._whole: set[tuple[str, str]] = set()

    async def check_whole(self, index: IndexInfo, heads: Iterable[Head]) -> None:
        """Lance does not sync, so after a power cut an index may lack passages. Each is counted once."""
        for head in heads:
            if (index.name, head.partition) not in self._whole:
                if await self.database.count(index.name, head.view) != head.passages:
                    raise InvalidStateError(
                        f"The knowledge index does not match the collection {head.name!r}. "
                        "Call rebuild_knowledge() to make it again from the stored text."
                    )
                self._whole.add((index.name, head.partition))

    @asynccontextmanager
    async def writing(self) -> AsyncIterator[dict[str, int]]:
        """Every write to the database happens in one of these short turns."""
        async with self._turns.take(DATABASE_TURN_KEY) as turn:
            yield turn

    async def newest(self, embedder: str | None) -> IndexInfo | None:
        known = (await self._catalog.indexes()).known
        return next((index for index in reversed(known) if index.embedder == embedder), None)

    async def newest_or_new(self, embedder: str | None, dimension: int) -> IndexInfo:
        async with self.writing() as turn:
            return await self.newest(embedder) or await finish(self._create(embedder, dimension, turn))

    async def start_rebuild(self, embedder: str | None, dimension: int) -> IndexInfo:
        """A new index, or the one that an interrupted rebuild left, with the vectors that it paid for."""
        async with self.writing() as turn:
            index = await self.newest(embedder)
            rebuilding = (await self._catalog.indexes()).rebuilding
            if index and (index.name, index.dimension) == (rebuilding, dimension):
                with suppress(NotFoundError, IntegrationError):
                    await self.database.count(index.name, PartitionView("", 0))
                    return index
            return await finish(self._create(embedder, dimension, turn, rebuilding=True))

    async def finish_rebuild(self, index: IndexInfo, moved: Iterable[Head]) -> None:
        """Drop the indexes that the collections have left, or clear them out of those still in use."""
        async with self.writing() as turn:
            used = {index.name, *(head.index.name for head in await self._catalog.heads() if head.index)}
            known = (await self._catalog.indexes()).known
            for old in known:
                if old.name not in used:
                    await self.database.drop_index(old.name)
                elif old != index:
                    with suppress(IntegrationError):  # A damaged index is for its other users to rebuild.
                        await self._erase(old, [head.partition for head in moved])
            await self._save(Indexes(known=tuple(kept for kept in known if kept.name in used)), turn)

    async def erase(self, partitions: list[str]) -> None:
        async with self.writing():
            for index in (await self._catalog.indexes()).known:
                await self._erase(index, partitions)

    async def _erase(self, index: IndexInfo, partitions: list[str]) -> None:
        with suppress(NotFoundError):
            for partition in partitions:
                await self.database.delete(index.name, partition)
            await self.database.maintain(index.name, erase=True)

    async def _create(
        self, embedder: str | None, dimension: int, turn: dict[str, int], *, rebuilding: bool = False
    ) -> IndexInfo:
        index = IndexInfo(name=new_id("passages"), embedder=embedder, dimension=dimension)
        await self.database.create_index(index.name, dimension=dimension)
        old = await self._catalog.indexes()
        unfinished = index.name if rebuilding else old.rebuilding
        await self._save(Indexes(known=(*old.known, index), rebuilding=unfinished), turn)
        return index

    async def _save(self, indexes: Indexes, turn: dict[str, int]) -> None:
        await self._catalog.store.commit(Batch(expects=turn, puts={INDEXES_KEY: encode(indexes)}))
