"""The next generation of a collection: staged out of sight, then published by one commit."""

from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from _kit_core.errors import ConflictError, KitError, NotFoundError
from _kit_core.tasks import finish
from agents_kit._store.catalog import FORMAT_KEY, FORMAT_VERSION, Head, IndexInfo, SourceRecord
from agents_kit._store.documents import Stored, encode, load
from agents_kit.knowledge._embedding import Embedding
from agents_kit.knowledge._indexes import IndexManager, index_must_exist
from storage_kit import ABSENT, Batch, DatabaseBackend, Passage

_WRITES_PER_UPKEEP = 64


class Draft:
    """Nothing is written until something is staged, so an ingest that finds no change costs only reads."""

    def __init__(
        self, indexes: IndexManager, head: Head, fence: dict[str, int], alive: Mapping[str, int]
    ) -> None:
        self.head = head
        self.generation = head.last_attempt + 1
        self.index = head.index if head.passages else None
        """Where passages go. If none is set, it is the embedder's newest."""
        self.exists = fence[head.key] != ABSENT
        self.catalog = indexes.catalog
        self._indexes = indexes
        self._fence = {**fence, **alive}
        self._alive = alive
        self._has_history = head.last_attempt > 0
        self._writes = 0

    async def target_index(self, embedder: str | None) -> IndexInfo | None:
        """Where passages will go, unless that index has yet to be made."""
        return self.index or await self._indexes.newest(embedder)

    async def known_vectors(
        self, embedder: str | None, digests: Collection[str]
    ) -> dict[str, Sequence[float]]:
        """Vectors that were paid for before, by a published ingest or an interrupted one."""
        if not (embedder and self._has_history and (index := await self.target_index(embedder))):
            return {}
        with index_must_exist():
            return await (await self._database(index)).vectors(index.name, self.head.partition, digests)

    async def choose_index(self, embedding: Embedding, dimension: int) -> IndexInfo:
        self.index = self.index or await self._indexes.newest_or_new(embedding, dimension)
        return self.index

    async def stage_texts(self, parts: dict[str, bytes]) -> None:
        """This comes before any passage of those texts, since it also claims the generation."""
        await self._commit(Batch(puts=parts))

    async def stage_passages(self, index: IndexInfo, passages: Sequence[Passage]) -> None:
        self._writes += 1
        async with self._writing(index) as database:
            await finish(database.add(index.name, passages))
            if self._writes % _WRITES_PER_UPKEEP == 0:
                await database.maintain(index.name)

    async def publish(
        self, *, new: Sequence[SourceRecord], old: Sequence[SourceRecord], failed: Sequence[SourceRecord]
    ) -> None:
        """Put `new` sources in the place of `old` ones. What was staged for `failed` ones is thrown away."""
        head = self.head
        if new or old or head.last_attempt > head.generation or self.index not in (None, head.index):
            await self._delete_abandoned()
            moved = self.index != head.index
            retired = [source.group for source in failed]
            retired += [] if moved else [*head.retired, *(source.group for source in old)]
            batch = Batch(
                puts={head.source_key(source.source_id): encode(source) for source in new},
                deletes={key for source in (*old, *failed) for key in head.text_keys(source)},
                clears={head.texts_prefix(dead) for dead in range(head.generation + 1, self.generation)},
            )
            batch.deletes.update(head.source_key(source.source_id) for source in old)
            await self._commit(
                batch,
                index=self.index or head.index,
                generation=self.generation,
                passages=head.passages + sum(s.passages for s in new) - sum(s.passages for s in old),
                retired=tuple(retired),
                retired_at=self.generation if old else head.retired_at,
            )
        if self._writes or self.head.retired:
            with suppress(KitError):  # The ingest is published. The next one tidies whatever is left.
                await self._tidy()

    async def erase_retired(self) -> None:
        """Finish the tidying that a publication may have left, and rewrite the index's files without it."""
        await self.publish(new=(), old=(), failed=())
        await self._tidy(erase=True)

    async def discard(self, *, erase: bool) -> None:
        """Remove this draft's passages, which must not show once another publishes a later generation."""
        if self.index and self._writes and self.head.generation != self.generation:
            async with self._indexes.writing():
                mine = range(self.generation, self.generation + 1)
                database = await self._database(self.index)
                await database.delete(self.index.name, self.head.partition, generations=mine)
                await database.maintain(self.index.name, erase=erase)

    async def _delete_abandoned(self) -> None:
        """Publishing shows every earlier generation, so those that were never published must go first."""
        if self.index is None:
            self.index = self.head.index
        first = self.head.generation + 1 if self.index == self.head.index else 1
        if self.index and (abandoned := range(first, self.generation)):
            async with self._writing(self.index) as database:
                await database.delete(self.index.name, self.head.partition, generations=abandoned)

    async def _tidy(self, *, erase: bool = False) -> None:
        head = self.head
        if head.index is None:
            return
        async with self._writing(head.index) as database:
            if head.retired:
                await database.delete(head.index.name, head.partition, groups=head.retired)
                await self._commit(Batch(), retired=(), last_attempt=head.last_attempt)
            await database.maintain(head.index.name, erase=erase)

    async def _database(self, index: IndexInfo) -> DatabaseBackend:
        return await self._indexes.database_of(index, [self.head])

    @asynccontextmanager
    async def _writing(self, index: IndexInfo) -> AsyncIterator[DatabaseBackend]:
        async with self._indexes.writing():
            await self._check_fence()
            with index_must_exist():
                yield await self._database(index)

    async def _commit(self, batch: Batch, **changes: Any) -> None:
        head = self.head.model_copy(update={"last_attempt": self.generation, **changes})
        batch.expects = dict(self._fence)
        batch.puts[head.key] = encode(head)
        if not await self.catalog.in_use():
            batch.puts[FORMAT_KEY] = b"%d" % FORMAT_VERSION
        try:
            await self.catalog.store.commit(batch)
        except ConflictError:
            await self._check_fence()
            raise
        self.head = head
        self._fence[head.key] = batch.revision

    async def _check_fence(self) -> None:
        for key in sorted(self._fence, key=lambda key: key not in self._alive):
            entry = await self.catalog.store.get(key)
            if (entry.revision if entry else ABSENT) == self._fence[key]:
                continue
            if key in self._alive:
                raise NotFoundError("The workspace or conversation was deleted, so nothing was ingested.")
            raise ConflictError("This process stalled and another took over the collection.", "Ingest again.")


@asynccontextmanager
async def open_draft(indexes: IndexManager, blank: Head, alive: Mapping[str, int]) -> AsyncIterator[Draft]:
    """Wait for the lock on a collection. `blank` stands for it if it does not exist yet."""
    async with indexes.locks.hold(f"{blank.prefix}turn") as lock:
        stored = await load(indexes.catalog.store, blank.key, Head) or Stored(blank.key, blank, ABSENT)
        draft = Draft(indexes, stored.value, lock | stored.expectation, alive)
        try:
            yield draft
        except (ConflictError, NotFoundError) as error:
            with suppress(KitError):
                await draft.discard(erase=isinstance(error, NotFoundError))
            raise
