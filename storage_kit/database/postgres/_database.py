"""The knowledge database in PostgreSQL, with the pgvector extension."""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, TypeVar

from pydantic import SecretStr

from _kit_core.errors import ClosedError, InvalidConfigError
from _kit_core.extras import needs_extra
from _kit_core.threads import Threads, in_thread
from storage_kit.database._protocol import PartitionView, Passage, PassageMatch, PassageQuery

if TYPE_CHECKING:
    from storage_kit.database.postgres._server import Server

T = TypeVar("T")
_SCHEMES = ("postgresql://", "postgres://")
_CONNECTIONS = 4


class PostgresDatabase:
    """A `DatabaseBackend` in the database at a `postgresql://` URL. It connects on first use."""

    _has_answered = False
    """Whether the URL is known to be right, so that even the first call waits out an outage."""

    def __init__(self, url: SecretStr | str) -> None:
        self._url = SecretStr(url) if isinstance(url, str) else url
        if not isinstance(self._url, SecretStr) or not self._url.get_secret_value().startswith(_SCHEMES):
            raise InvalidConfigError("Give PostgresDatabase a URL like postgresql://user:password@host/name.")
        self._threads = Threads("knowledge database", limit=_CONNECTIONS)
        self._closing = threading.Event()
        self._starting = threading.Lock()
        self._server: Server | None = None
        self._changed: defaultdict[str, set[str]] = defaultdict(set)
        """For each index, the partitions that were written since its last upkeep."""

    @property
    def uri(self) -> str:
        """The host and the database, without user, password or settings."""
        return self._started().place

    @property
    def folder(self) -> None:
        """Always `None`, since the data lies on the server."""
        return None

    async def create_index(self, index: str, *, dimension: int) -> None:
        """Make an empty index under a new name. A dimension of 0 means that it has no vectors."""
        await self._use(lambda server: server.create(index, dimension))

    async def drop_index(self, index: str) -> None:
        """Erase an index. Dropping again does nothing."""
        await self._use(lambda server: server.drop(index))
        self._changed.pop(index, None)

    async def add(self, index: str, passages: Sequence[Passage]) -> None:
        """Add passages, all or none."""
        self._changed[index].update(passage.partition for passage in passages)
        await self._use(lambda server: server.add(index, passages))

    async def delete(
        self,
        index: str,
        partition: str,
        *,
        groups: Collection[str] | None = None,
        generations: range | None = None,
    ) -> None:
        """Delete the passages of a partition that meet every condition given."""
        self._changed[index].add(partition)
        await self._use(lambda server: server.delete(index, partition, groups, generations))

    async def count(self, index: str, view: PartitionView) -> int:
        """How many passages a view holds."""
        return await self._use(lambda server: server.count(index, view))

    async def vectors(
        self, index: str, partition: str, digests: Collection[str]
    ) -> dict[str, Sequence[float]]:
        """The vectors that a partition has for any of these digests, in any generation."""
        return await self._use(lambda server: server.vectors(index, partition, digests))

    async def search(self, index: str, query: PassageQuery) -> list[PassageMatch]:
        """Each passage that the query finds, once, in any order."""
        return await self._use(lambda server: server.search(index, query))

    async def maintain(self, index: str, *, erase: bool = False) -> None:
        """Index the partitions that were written, if that is due.

        Deleted rows leave the server's files when it vacuums, with `erase` or without.
        """
        partitions = self._changed.pop(index, set())
        await self._use(lambda server: server.maintain(index, partitions))

    async def close(self) -> None:
        """Release the connections and threads. Closing again does nothing."""
        self._closing.set()
        await self._threads.close()
        if server := self._server:
            self._server = None
            await in_thread("knowledge database", server.close)

    async def _use(self, work: Callable[["Server"], T]) -> T:
        return await self._threads.run(lambda: work(self._started()))

    def _started(self) -> "Server":
        with self._starting:
            if self._closing.is_set():
                raise ClosedError("The knowledge database is closed.", "Open it again.")
            if self._server is None:
                with needs_extra("postgres", "Knowledge in PostgreSQL"):
                    from storage_kit.database.postgres._server import Server

                self._server = Server(
                    self._url.get_secret_value(), self._closing, _CONNECTIONS, self._has_answered
                )
            return self._server


async def require_extension(database: PostgresDatabase) -> None:
    """Create the extension if the database lacks it. Raises `InvalidConfigError` if it cannot."""
    await database._use(lambda server: server.prepare())  # noqa: SLF001
