"""Knowledge as the state store holds it. The store is the truth; an index can be made again from it.

knowledge/format                                      absent until something is ingested
knowledge/indexes                                     the indexes in the database, oldest first
knowledge/places/INDEX                                the database that has the index
knowledge/erasing/ITEM/PARTITION                      passages of something deleted, and their index
knowledge/turn                                        who may write to the database
knowledge/heads/SCOPE/COLLECTION                      what searches see
knowledge/data/SCOPE/COLLECTION/turn                  who may change the collection
knowledge/data/SCOPE/COLLECTION/sources/SOURCE        the manifest
knowledge/data/SCOPE/COLLECTION/texts/GEN/SOURCE/N    extracted text, in parts
"""

import asyncio
from collections.abc import Iterable
from typing import Any

from pydantic import SerializerFunctionWrapHandler, model_serializer

from _kit_core.errors import UnsupportedError
from _kit_core.values import Value, digest
from agents_kit._store.documents import decode, encode, load, load_all
from agents_kit._values.knowledge import KnowledgeScope
from storage_kit import Batch, Entry, PartitionView, StateStoreBackend

FORMAT_VERSION = 1
FORMAT_KEY = "knowledge/format"
DATABASE_LOCK_KEY = "knowledge/turn"
_INDEXES_KEY = "knowledge/indexes"
_PLACES = "knowledge/places/"
_ALL = 2**31 - 1


class _Record(Value):
    @model_serializer(mode="wrap")
    def _keep_required(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """The codec leaves out `None`, but every release reads a field without a default as required."""
        required = (name for name, field in type(self).model_fields.items() if field.is_required())
        return {**dict.fromkeys(required), **serialize(self)}


class IndexInfo(_Record):
    name: str
    embedder: str | None
    dimension: int
    variant: str | None = None
    """Which of the embedder's weights made it."""


class Indexes(Value):
    known: tuple[IndexInfo, ...] = ()
    rebuilding: str | None = None
    """The index that an unfinished rebuild was filling."""


class IndexPlace(Value):
    """It never holds credentials or other settings. A program's own kind of database has no `uri`."""

    uri: str | None = None
    """A URL or a folder. One inside the store's folder is relative, since it is moved and copied with it."""
    store: str | None = None
    """For an index outside, the store's folder, so that a copy of the store leaves that index alone."""


class Head(_Record):
    """A collection. Changing this one record publishes an ingest."""

    scope: KnowledgeScope
    scope_id: str
    agent_id: str | None
    name: str
    partition: str
    index: IndexInfo | None = None
    generation: int = 0
    """The published one. Passages of later generations are staged, and no search sees them."""
    last_attempt: int = 0
    passages: int = 0
    retired: tuple[str, ...] = ()
    """Groups of passages that are replaced but may not be deleted yet."""
    retired_at: int = 0
    """The last generation that replaced anything."""

    @property
    def key(self) -> str:
        return heads_prefix(self.scope_id) + digest(self.name)

    @property
    def prefix(self) -> str:
        return f"{data_prefix(self.scope_id)}{digest(self.name)}/"

    @property
    def view(self) -> PartitionView:
        return PartitionView(self.partition, self.generation, frozenset(self.retired), self.passages)

    def source_key(self, source_id: str) -> str:
        return f"{self.prefix}sources/{digest(source_id)}"

    def texts_prefix(self, generation: int) -> str:
        return f"{self.prefix}texts/{generation}/"

    def text_keys(self, source: "SourceRecord") -> list[str]:
        prefix = self.texts_prefix(source.generation) + digest(source.source_id)
        return [f"{prefix}/{part}" for part in range(source.text_parts)]


class SourceRecord(_Record):
    """A version of a source."""

    source_id: str
    title: str | None
    metadata: dict[str, Any]
    fingerprint: str
    generation: int
    passages: int = 0
    text_parts: int = 0

    @property
    def group(self) -> str:
        return digest(self.source_id, str(self.generation))


def heads_prefix(scope_id: str) -> str:
    return f"knowledge/heads/{scope_id}/"


def data_prefix(scope_id: str) -> str:
    return f"knowledge/data/{scope_id}/"


def erasing_prefix(item_id: str) -> str:
    return f"knowledge/erasing/{item_id}/"


class Catalog:
    """Reads the records, and writes those of the indexes."""

    def __init__(self, store: StateStoreBackend) -> None:
        self.store = store
        self._in_use = False

    async def in_use(self) -> bool:
        """Whether the store has ever held knowledge. A newer format is refused."""
        if not self._in_use and (entry := await self.store.get(FORMAT_KEY)):
            if not entry.value.isdigit() or int(entry.value) > FORMAT_VERSION:
                raise UnsupportedError(
                    "A newer agents-kit wrote this store's knowledge.", "Upgrade agents-kit."
                )
            self._in_use = True
        return self._in_use

    async def heads(self, scope_ids: Iterable[str] | None = None) -> list[Head]:
        """The collections of these scopes, or of all."""
        if not await self.in_use():
            return []
        prefixes = ["knowledge/heads/"] if scope_ids is None else map(heads_prefix, scope_ids)
        scopes = await asyncio.gather(*(load_all(self.store, prefix, Head) for prefix in prefixes))
        return [head for heads in scopes for head in heads]

    async def heads_of_agent(self, agent_id: str) -> list[Head]:
        return [head for head in await self.heads() if head.agent_id in (None, agent_id)]

    async def used_indexes(self) -> set[str]:
        return {head.index.name for head in await self.heads() if head.index}

    async def indexes(self) -> Indexes:
        stored = await load(self.store, _INDEXES_KEY, Indexes)
        return stored.value if stored else Indexes()

    async def save_indexes(self, indexes: Indexes, lock: dict[str, int]) -> None:
        gone = set((await self.indexes()).known) - set(indexes.known)
        places = {_PLACES + index.name for index in gone}
        await self.store.commit(Batch(expects=lock, puts={_INDEXES_KEY: encode(indexes)}, deletes=places))

    async def place(self, index: str) -> IndexPlace | None:
        stored = await load(self.store, _PLACES + index, IndexPlace)
        return stored.value if stored else None

    async def save_place(self, index: str, place: IndexPlace) -> None:
        await self.store.commit(Batch(puts={_PLACES + index: encode(place)}))

    async def sources(self, head: Head, source_ids: Iterable[str] | None = None) -> dict[str, SourceRecord]:
        """The manifest of a collection, or that part of it."""
        keys = None if source_ids is None else {head.source_key(source_id) for source_id in source_ids}
        if keys is not None and len(keys) <= 64:
            entries = [entry for key in keys if (entry := await self.store.get(key))]
        else:  # One scan is from one moment, so it never shows half of an ingest.
            manifest = await self.store.scan(f"{head.prefix}sources/", limit=_ALL)
            entries = [entry for entry in manifest if keys is None or entry.key in keys]
        sources = {}
        for count, entry in enumerate(entries, 1):
            source = decode(entry, SourceRecord).value
            sources[source.source_id] = source
            if count % 2000 == 0:
                await asyncio.sleep(0)
        return sources

    async def text(self, head: Head, source: SourceRecord) -> Entry | None:
        """A source's document as JSON, or `None` if that version has been replaced."""
        parts = [await self.store.get(key) for key in head.text_keys(source)]
        text = b"".join(part.value for part in parts if part)
        return Entry(head.text_keys(source)[0], text, 0) if all(parts) else None
