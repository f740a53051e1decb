"""Erasing the knowledge of a deleted workspace or conversation: its text at once, then its passages."""

import logging
from collections.abc import Collection
from contextlib import suppress

from _kit_core.errors import KitError, NotFoundError
from _kit_core.tasks import finish
from _kit_core.values import new_id
from agents_kit._store.catalog import (
    DATABASE_LOCK_KEY,
    Catalog,
    Head,
    data_prefix,
    erasing_prefix,
    heads_prefix,
)
from agents_kit._store.documents import scan_all
from agents_kit.knowledge._locks import StoreLocks
from agents_kit.knowledge._places import OutOfReachError, Places
from storage_kit import Batch, Database, DatabaseBackend, Entry
from storage_kit.database._database import DamagedIndexError, delete_partitions

_HOLD_SECONDS = 30
_ANY_INDEX = b""

logger = logging.getLogger("agents_kit")


async def erase_partitions(database: DatabaseBackend, index: str, partitions: Collection[str]) -> bool:
    """Returns whether the index stays. Rows cannot be picked out of a broken one, so that goes whole."""
    try:
        if isinstance(database, Database):
            await delete_partitions(database, index, partitions)
        else:
            for partition in partitions:
                await database.delete(index, partition)
        await database.maintain(index, erase=True)
        return True
    except NotFoundError:  # A drop that was cut short leaves files.
        await database.drop_index(index)
    except DamagedIndexError:
        await database.drop_index(index)
        logger.warning(
            "The damaged knowledge index %s was erased. Call rebuild_knowledge() if it was in use.", index
        )
    return False


class Eraser:
    def __init__(self, catalog: Catalog, places: Places) -> None:
        self._catalog = catalog
        self._places = places

    async def plan_drop(self, batch: Batch, scope_id: str, item_id: str) -> None:
        """Add the removal of a scope's text to a batch, with a note under `item_id` for its passages."""
        if await self._catalog.in_use():
            batch.clears.add(data_prefix(scope_id))
        for head in await self._catalog.heads([scope_id]):
            is_settled = head.last_attempt <= head.generation
            index = head.index.name.encode() if head.index and is_settled else _ANY_INDEX
            batch.puts[erasing_prefix(item_id) + head.partition] = index
            batch.clears.add(heads_prefix(scope_id))

    async def erase_dropped(self, item_ids: list[str]) -> dict[str, str]:
        """Erase the passages noted under these ids. Returns why those of some are left."""
        if not await self._catalog.in_use():
            return {}
        notes: dict[str, list[Entry]] = {}
        for id in item_ids:
            async for note in scan_all(self._catalog.store, erasing_prefix(id)):
                notes.setdefault(id, []).append(note)
        if not notes:
            return {}
        faults = await self._erase(
            [note.key.rpartition("/")[2] for found in notes.values() for note in found]
        )
        left = {id: cause for id, found in notes.items() if (cause := _cause(found, faults))}
        if done := {note.key for id, found in notes.items() if id not in left for note in found}:
            await self._catalog.store.commit(Batch(deletes=done))
        return left

    async def erase_strays(self, head: Head) -> None:
        """Erase the copies of a collection that a rebuild which was cut short has left in other indexes."""
        for index in (await self._catalog.indexes()).known:
            if index != head.index:
                with suppress(OutOfReachError):  # It is another agent's.
                    await self._erase_from(index.name, [head.partition])

    async def _erase(self, partitions: list[str]) -> dict[bytes, str]:
        """Try every index, since a rebuild may have left copies. Returns the faults by index."""
        store, owner = self._catalog.store, new_id("eraser")
        faults: dict[bytes, str] = {}
        try:
            await store.hold(owner, ttl=_HOLD_SECONDS)
            async with StoreLocks(store, owner).hold(DATABASE_LOCK_KEY):
                for index in (await self._catalog.indexes()).known:
                    try:
                        await self._erase_from(index.name, partitions)
                    except KitError as error:
                        faults[index.name.encode()] = str(error)
                        if not isinstance(error, OutOfReachError) and not await self._is_used(index.name):
                            faults[_ANY_INDEX] = str(error)
        finally:
            await finish(store.release(owner))
        return faults

    async def _erase_from(self, index: str, partitions: list[str]) -> None:
        places = self._places
        if await places.is_here(index):
            await places.note_here(index)
        elif places.own and places.own.folder:
            with suppress(KitError):  # Half of one may be here, whether or not its place was noted.
                await places.own.drop_index(index)
        if (database := await places.find(index)) and not await erase_partitions(database, index, partitions):
            await places.note_dropped(index)

    async def _is_used(self, index: str) -> bool:
        """One that no collection uses is left from a rebuild, and may have anyone's passages."""
        return index in await self._catalog.used_indexes()


def _cause(notes: list[Entry], faults: dict[bytes, str]) -> str | None:
    """A fault of another agent's index does not hold an item back."""
    indexes = {note.value for note in notes}
    causes = (
        cause for index, cause in faults.items() if index in {*indexes, _ANY_INDEX} or _ANY_INDEX in indexes
    )
    return next(causes, None)
