"""Where each index lies. A store can serve several databases, and a process is given at most one."""

import asyncio
from contextlib import suppress
from pathlib import Path

from _kit_core.errors import IntegrationError, InvalidConfigError, NotFoundError
from agents_kit._store.catalog import Catalog, IndexPlace
from agents_kit._values.foreign_paths import is_foreign
from storage_kit import Database, DatabaseBackend, LanceDatabaseConfig, PartitionView, PostgresDatabase

INDEX_ID_KIND = "passages"
_MEMORY = "memory://"


class OutOfReachError(InvalidConfigError):
    """An index may exist, but not where this process can get at it."""


class StoreDatabase(PostgresDatabase):
    """The state store's own PostgreSQL database, which an agent gets when it names no other."""

    _has_answered = True


class Places:
    def __init__(self, catalog: Catalog, folder: Path | None, own: DatabaseBackend | None) -> None:
        self.own = own
        self._catalog = catalog
        self._folder = folder
        self._folder_name = str(folder) if folder else None
        self._others: dict[Path, Database] = {}
        self._noted: set[str] = set()

    async def is_here(self, index: str) -> bool:
        """Whether the agent's own database has an index, whole or not."""
        if self.own is None:
            return False
        try:
            await self.own.count(index, PartitionView("", 0))
        except NotFoundError:
            return False
        except IntegrationError:
            folder = self.own.folder
            if folder is None or not await asyncio.to_thread(lambda: list(folder.glob(f"{index}.*"))):
                raise
        return True

    async def may_use_own(self) -> bool:
        """A database that nobody named must not start a second index beside one that lies elsewhere."""
        if not isinstance(self.own, StoreDatabase) or self._noted:
            return True
        known, own_place = (await self._catalog.indexes()).known, await asyncio.to_thread(self._own_place)
        places = [await self._catalog.place(index.name) for index in known]
        if own_place in places or all(place and place.uri == _MEMORY for place in places):
            return True
        return any([await self.is_here(index.name) for index in known])

    async def note_here(self, index: str) -> None:
        """The last release noted no places, and an index may have been moved."""
        if index not in self._noted:
            place = await asyncio.to_thread(self._own_place)
            if await self._catalog.place(index) != place:
                await self._catalog.save_place(index, place)
            self._noted.add(index)

    async def note_dropped(self, index: str) -> None:
        """Like one in memory, it has no files any more."""
        await self._catalog.save_place(index, IndexPlace(uri=_MEMORY))
        self._noted.discard(index)

    async def find(self, index: str) -> DatabaseBackend | None:
        """The database that has an index, or had it last. `None` for one in another process's memory."""
        place, own_place = await self._catalog.place(index), await asyncio.to_thread(self._own_place)
        try:
            if await self.is_here(index):
                return self.own
        except IntegrationError:  # It may be damaged, and can then still be dropped.
            if place in (None, own_place):
                return self.own
        if place and place.uri == _MEMORY:
            return None
        is_away = place is not None and await asyncio.to_thread(_is_away, place)
        if own_place.uri and place == own_place and not is_away:
            return self.own
        if place and not is_away and (folder := self._local_folder(place)):
            if folder not in self._others:
                self._others[folder] = Database(LanceDatabaseConfig.directory(folder))
            return self._others[folder]
        where = f" at {place.uri}" if place and place.uri else ""
        raise OutOfReachError(
            f"The knowledge index{where} is out of reach.",
            "Open the agent with its knowledge= and call recover(), or call rebuild_knowledge() if that "
            "index is gone.",
        )

    async def close(self) -> None:
        while self._others:
            await self._others.popitem()[1].close()

    def _own_place(self) -> IndexPlace:
        if not isinstance(self.own, Database | PostgresDatabase):
            return IndexPlace()
        if not self.own.folder:
            return IndexPlace(uri=self.own.uri)
        folder = self.own.folder.resolve()
        if self._folder and folder.is_relative_to(self._folder):
            return IndexPlace(uri=folder.relative_to(self._folder).as_posix())
        return IndexPlace(uri=str(folder), store=self._folder_name)

    def _local_folder(self, place: IndexPlace) -> Path | None:
        """An object store is not tried: without its settings, the request could go to the wrong server."""
        if not place.uri or "://" in place.uri:
            return None
        folder = Path(place.uri)
        if not folder.is_absolute() and not is_foreign(place.uri):
            return self._folder and self._folder / folder
        return folder if place.store == self._folder_name else None


def _is_away(place: IndexPlace) -> bool:
    """A folder outside the store that holds no index may be another machine's, or an empty mount point.

    A table that PostgreSQL does not show may be in a schema that only another user or URL sees.
    """
    if place.uri and place.uri.startswith("postgresql://"):
        return True
    if not place.uri:
        return False
    if not Path(place.uri).is_absolute():
        return is_foreign(place.uri)
    with suppress(OSError):
        return not any(Path(place.uri).glob(f"{INDEX_ID_KIND}_*"))
    return True
