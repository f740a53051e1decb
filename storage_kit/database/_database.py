"""The knowledge database that comes with the kit, on LanceDB."""

import errno
import importlib
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import asynccontextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from _kit_core.disk import OPEN_FILES_STAY, errnos_in
from _kit_core.errors import ClosedError, IntegrationError, InvalidConfigError, KitError, NotFoundError
from _kit_core.threads import Threads
from storage_kit.database._config import LanceDatabaseConfig
from storage_kit.database._protocol import PartitionView, Passage, PassageMatch, PassageQuery

if TYPE_CHECKING:
    from storage_kit.database._table import PassageTable

T = TypeVar("T")
_TRIES = 4
_CACHE_BYTES = 256 * 1024 * 1024


class DamagedIndexError(IntegrationError):
    """The files of an index can be opened, but are not whole."""


class Database:
    """A `DatabaseBackend` on LanceDB. It connects, and imports LanceDB, on first use."""

    def __init__(self, config: LanceDatabaseConfig) -> None:
        if not isinstance(config, LanceDatabaseConfig):
            raise InvalidConfigError(
                "Give Database a LanceDatabaseConfig, such as LanceDatabaseConfig.memory()."
            )
        self._config = config
        self._threads = Threads("knowledge database", limit=1, daemon=False)
        self._connection: Any = None
        self._tables: dict[str, PassageTable] = {}
        self._closed = False

    @classmethod
    def from_config(cls, config: LanceDatabaseConfig) -> Self:
        """Make a database, as `Database(config)` does. This does no I/O."""
        return cls(config)

    @property
    def uri(self) -> str:
        """The folder or URL that holds the data."""
        return self._config.uri

    @property
    def folder(self) -> Path | None:
        """The folder that holds the data, or `None` if that is in memory or in an object store."""
        return None if "://" in self._config.uri else Path(self._config.uri)

    async def create_index(self, index: str, *, dimension: int) -> None:
        """Make an empty index under a new name. A dimension of 0 means that it has no vectors."""
        async with self._connected() as connection:
            from storage_kit.database._table import PassageTable

            self._tables[index] = await PassageTable.create(connection, index, dimension)

    async def drop_index(self, index: str) -> None:
        """Erase an index. Dropping again does nothing."""
        async with self._connected() as connection:
            self._tables.pop(index, None)
            await connection.drop_table(index, ignore_missing=True)

    async def add(self, index: str, passages: Sequence[Passage]) -> None:
        """Add passages, all or none."""
        await self._use(index, lambda table: table.add(passages, self._threads), tries=1)

    async def delete(
        self,
        index: str,
        partition: str,
        *,
        groups: Collection[str] | None = None,
        generations: range | None = None,
    ) -> None:
        """Delete the passages of a partition that meet every condition given."""
        await self._change(index, lambda table: table.delete(partition, groups, generations))

    async def count(self, index: str, view: PartitionView) -> int:
        """How many passages a view holds."""
        return await self._use(index, lambda table: table.count(view))

    async def vectors(
        self, index: str, partition: str, digests: Collection[str]
    ) -> dict[str, Sequence[float]]:
        """The vectors that a partition has for any of these digests, in any generation."""
        return await self._use(index, lambda table: table.vectors(partition, digests))

    async def search(self, index: str, query: PassageQuery) -> list[PassageMatch]:
        """Each passage that the query finds, once, in any order."""
        return await self._use(index, lambda table: table.search(query))

    async def maintain(self, index: str, *, erase: bool = False) -> None:
        """Index and compact if that is due. With `erase`, also leave no trace of deleted passages."""
        if await self._change(index, lambda table: table.maintain(erase)):
            await self._threads.run(_return_freed_memory)
        if erase and OPEN_FILES_STAY and self.folder:
            folder = self.folder / f"{index}.lance"
            await self._use(index, lambda table: table.remove_leftovers(folder, self._threads))

    async def close(self) -> None:
        """Release the connection and its thread. Closing again does nothing."""
        self._closed = True
        await self._threads.close()
        self._tables.clear()
        if connection := self._connection:
            self._connection = None
            connection.close()

    async def _change(self, index: str, work: Callable[["PassageTable"], Awaitable[T]]) -> T:
        try:
            return await self._use(index, work)
        except IntegrationError as error:
            if self.folder and await self._is_damaged(index):
                raise DamagedIndexError(error.cause, error.remedy) from error.__cause__
            raise

    async def _is_damaged(self, index: str) -> bool:
        """Whether it cannot be read, for another cause than the system's refusal."""
        try:
            await self._use(index, lambda table: table.read_through(), tries=1)
        except IntegrationError as error:
            return all(code == errno.ENOENT for code in errnos_in(str(error.__cause__ or error)))
        return False

    async def _use(
        self, index: str, work: Callable[["PassageTable"], Awaitable[T]], tries: int = _TRIES
    ) -> T:
        """Compaction may delete the version that `work` is reading, so a failure is tried on a new handle."""
        async with self._connected() as connection:
            from storage_kit.database._table import PassageTable

            while True:
                try:
                    if (table := self._tables.get(index)) is None:
                        table = self._tables[index] = await PassageTable.open(connection, index)
                    return await work(table)
                except KitError:
                    raise
                except Exception as error:
                    self._tables.pop(index, None)
                    if f"Table '{index}' was not found" in str(error):
                        raise NotFoundError(f"There is no index {index} in {self._config.uri}.") from error
                    if (tries := tries - 1) == 0:
                        raise

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[Any]:
        """Give the connection, and turn what LanceDB raises into a kit error."""
        if self._closed:
            raise ClosedError("The knowledge database is closed.", "Open it again.")
        try:
            yield self._connection or await self._connect()
        except KitError:
            raise
        except Exception as error:
            cause = str(error).partition("\n")[0]
            for name, value in self._config.storage_options.items():
                if any(word in name.lower() for word in ("key", "secret", "token")) and value:
                    cause = cause.replace(value.get_secret_value(), "***")
            # An object store's answer may quote a credential, so its error is not chained.
            raise IntegrationError(
                f"The knowledge database at {self._config.uri} failed ({cause[:300]}).",
                "Check that it can be reached and written; if its files are damaged, call "
                "rebuild_knowledge().",
            ) from (None if self._config.storage_options else error)

    async def _connect(self) -> Any:
        # Lance warns on stderr about routine upkeep, such as splitting a cluster.
        os.environ.setdefault("LANCEDB_LOG", "error")
        await self._threads.run(importlib.import_module, "._table", __package__)
        import lancedb

        options = {name: value.get_secret_value() for name, value in self._config.storage_options.items()}
        connection = await lancedb.connect_async(
            self._config.uri,
            storage_options=options or None,
            read_consistency_interval=timedelta(0),  # Otherwise other processes' writes are not seen.
            session=lancedb.Session(_CACHE_BYTES, _CACHE_BYTES // 8),
        )
        # Of two first calls, one connection is kept: each has its own `memory://`.
        self._connection = self._connection or connection
        return self._connection


async def delete_partitions(database: Database, index: str, partitions: Collection[str]) -> None:
    """Delete all the passages of these partitions, in one write."""
    await database._change(index, lambda table: table.delete_partitions(partitions))  # noqa: SLF001


def _return_freed_memory() -> None:
    """glibc keeps what a compaction has freed, which adds up to hundreds of megabytes in a long ingest."""
    import ctypes

    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
