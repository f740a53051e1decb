"""What the three stores share: argument checks, group commit, threads and closing."""

import asyncio
import math
import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

from _kit_core.errors import ClosedError, InvalidConfigError, InvalidInputError, KitError
from _kit_core.extras import needs_extra
from _kit_core.tasks import finish
from storage_kit.state._checks import check_batch, check_integer, check_key
from storage_kit.state._config import (
    LanceStateStoreConfig,
    PostgresStateStoreConfig,
    SqliteStateStoreConfig,
    StateStoreConfig,
)
from storage_kit.state._folder import disk_fault, require_store
from storage_kit.state._forks import SPAWN_INSTEAD
from storage_kit.state._holds import Holds
from storage_kit.state._protocol import Batch, Entry
from storage_kit.state._rows import Changes, Row, key_range, unseal
from storage_kit.state._threads import Job, Workers, in_thread

T = TypeVar("T")


class StateStore(ABC):
    """A `StateStoreBackend` on SQLite, Lance or PostgreSQL. Open one with `connect`.

    Commits that are waiting together share one transaction and one sync, on a writer thread. Reads have
    their own threads, so they do not queue behind commits.
    """

    def __init__(self, place: str, folder: Path | None, holds: Holds, *, readers: int = 1) -> None:
        self._place = place
        self._folder = folder
        self._holds = holds
        self._writer = Workers("state-writer", self._serve_writes, group_size=512)
        self._readers = Workers("state-reader", self._serve_calls, group_size=32 // readers, count=readers)
        self._applying = threading.Lock()
        """Held from when the writer picks the batches to apply until their outcome is final."""
        self._abandoned = False
        self._pid = os.getpid()
        self._closing: asyncio.Future[None] | None = None

    @staticmethod
    async def connect(config: StateStoreConfig, *, create: bool = True) -> "StateStore":
        """Open the store that `config` names. A new one is made first, or is a `NotFoundError`."""
        given_up = threading.Event()
        opening = asyncio.create_task(in_thread(partial(_open, config, create, given_up)))
        try:
            return await asyncio.shield(opening)
        except asyncio.CancelledError:
            given_up.set()
            with suppress(asyncio.CancelledError):
                await finish(asyncio.wait([opening]))
            if not opening.cancelled() and opening.exception() is None:
                await opening.result().close()
            raise

    @property
    def folder(self) -> Path | None:
        """The resolved folder that this store owns, if it has one."""
        return self._folder

    async def get(self, key: str) -> Entry | None:
        """Read one key."""
        check_key(key)
        entries = await self._read(key, key + "\x01", 1, False)
        return entries[0] if entries else None

    async def scan(
        self, prefix: str, *, after: str | None = None, limit: int = 1000, reverse: bool = False
    ) -> list[Entry]:
        """List up to `limit` entries under a literal prefix and beyond the key `after`, in key order."""
        if prefix != "":
            check_key(prefix, "prefix")
        if after not in (None, ""):
            check_key(after)
        check_integer(limit, "limit", least=0)
        return await self._read(*key_range(prefix, after, reverse), limit, reverse)

    async def commit(self, batch: Batch) -> None:
        """Apply a batch atomically, or raise `ConflictError` if one of its expectations fails."""
        self._check_open()
        check_batch(batch)
        try:
            await self._writer.submit(batch)
        except asyncio.CancelledError:
            self._abandoned = True
            raise

    async def hold(self, owner: str, *, ttl: float) -> None:
        """Keep `owner` alive until `release` or `close`, or for `ttl` seconds after this process stops."""
        check_key(owner, "owner")
        if not isinstance(ttl, int | float) or not 0 < ttl < math.inf:
            raise InvalidInputError(f"The ttl {ttl!r:.80} is not valid. Use a positive number of seconds.")
        await self._call(partial(self._holds.hold, owner, float(ttl)))

    async def release(self, owner: str) -> None:
        """End a hold that this connection made."""
        check_key(owner, "owner")
        await self._call(partial(self._holds.release, owner))

    async def is_held(self, owner: str) -> bool:
        """Whether any connection to this store is keeping `owner` alive."""
        check_key(owner, "owner")
        return await self._call(partial(self._holds.is_held, owner))

    async def now(self) -> float:
        """Seconds since the epoch, by the clock that all users of this store share."""
        self._check_open()
        return time.time()

    async def wipe(self) -> None:
        """Remove from the store's files what this connection has deleted, or raise what prevents that."""
        self._check_open()
        await self._writer.submit(None)

    async def backup(self, folder: Path | str) -> None:
        """Copy the state, as of one moment, into a new or empty folder, as a SQLite store."""
        from storage_kit.state._sqlite_file import write_copy

        self._check_open()
        target = SqliteStateStoreConfig(path=folder).path
        entries = (unseal(row, self._place) for row in self._snapshot())
        try:
            await in_thread(partial(write_copy, target, entries))
        except KitError:
            raise
        except Exception as error:
            raise self._typed(error) from error

    async def close(self) -> None:
        """Finish accepted commits, release holds and stop threads. Closing again does nothing."""
        if self._pid != os.getpid():
            return  # The files, connections and holds are the parent's.
        if self._closing is None:
            # Not a task, for which the loop would wait at its end even if shutdown gave up on the store.
            self._closing = asyncio.get_running_loop().create_future()
            try:
                await in_thread(self._shut_down)
            finally:
                self._closing.set_result(None)
        elif not self._closing.done():
            await finish(self._closing)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} at {self._place}>"

    # Each store supplies these. They block, and run off the event loop.

    @abstractmethod
    def _select(self, low: str, high: str, limit: int, reverse: bool) -> list[Row]:
        """Read rows with `low <= key < high`."""

    @abstractmethod
    def _write(self, keys: set[str], decide: Callable[[Mapping[str, int]], Changes]) -> None:
        """Exclude other writers, pass the revisions of `keys` to `decide`, and store what it returns."""

    @abstractmethod
    def _snapshot(self) -> Generator[Row, None, None]:
        """Yield every row, as of one moment."""

    @abstractmethod
    def _disconnect(self) -> None:
        """Let go of files and connections, once the threads have ended."""

    @abstractmethod
    def _explain(self, error: Exception) -> KitError:
        """Turn an error of the engine into one of ours."""

    def _wipe(self) -> None:  # noqa: B027 (a server's files are not ours to wipe)
        """Remove what is left of deleted rows."""

    def _check_open(self) -> None:
        if self._closing is not None:
            raise ClosedError(f"The store at {self._place} is closed. Connect again.")
        if self._pid != os.getpid():  # A forked child has none of the threads.
            raise ClosedError(f"The store at {self._place} was opened before a fork. {SPAWN_INSTEAD}")

    def _call(self, work: Callable[[], T]) -> asyncio.Future[T]:
        self._check_open()
        return self._readers.submit(work)

    async def _read(self, low: str, high: str, limit: int, reverse: bool) -> list[Entry]:
        return await self._call(partial(self._entries, low, high, limit, reverse))

    def _entries(self, low: str, high: str, limit: int, reverse: bool) -> list[Entry]:
        if self._abandoned:
            # A cancelled commit is either being applied or never will be. Waiting makes this read final.
            with self._applying:
                self._abandoned = False
        return [unseal(row, self._place) for row in self._select(low, high, limit, reverse)]

    def _serve_calls(self, jobs: list[Job[Callable[[], Any]]]) -> None:
        for job in jobs:
            try:
                job.outcome = job.request()
            except Exception as error:
                job.outcome = self._typed(error)

    def _serve_writes(self, jobs: list[Job[Any]]) -> None:
        """A job without a batch asks for a wipe, and one wipe serves all who wait together."""
        if commits := [job for job in jobs if job.request is not None]:
            self._serve_commits(commits)
        if wipes := [job for job in jobs if job.request is None]:
            try:
                self._wipe()
            except Exception as error:
                for job in wipes:
                    job.outcome = self._typed(error)

    def _serve_commits(self, jobs: list[Job[Batch]]) -> None:
        deciding = False

        def decide(stored: Mapping[str, int]) -> Changes:
            nonlocal deciding
            deciding = deciding or self._applying.acquire()
            changes = Changes()
            for job in jobs:
                if not job.future.cancelled():
                    job.outcome = changes.admit(job.request, stored)
            return changes

        try:
            self._write({key for job in jobs for key in job.request.expects}, decide)
        except Exception as error:
            for job in jobs:
                job.outcome = self._typed(error)
        finally:
            if deciding:
                self._applying.release()

    def _typed(self, error: Exception) -> KitError:
        if isinstance(error, KitError):
            return error
        if isinstance(error, OSError) and error.errno:
            typed = disk_fault(self._place, error.errno, error)
        else:
            typed = self._explain(error)
        typed.__cause__ = error
        return typed

    def _shut_down(self) -> None:
        try:
            with ExitStack() as steps:  # Every step runs, last first, even if one fails.
                for step in (self._disconnect, self._holds.close, self._readers.stop, self._writer.stop):
                    steps.callback(step)
        except Exception as error:
            raise self._typed(error) from error


def _open(config: StateStoreConfig, create: bool, given_up: threading.Event) -> StateStore:
    """Import only the store that is asked for: the others are slow to load, or not installed."""
    if not create and (path := getattr(config, "path", None)):
        require_store(path)
    if isinstance(config, SqliteStateStoreConfig):
        from storage_kit.state._sqlite import SqliteStateStore

        return SqliteStateStore(config.path)
    if isinstance(config, LanceStateStoreConfig):
        from storage_kit.state._lance import LanceStateStore

        return LanceStateStore(config.path)
    if isinstance(config, PostgresStateStoreConfig):
        with needs_extra("postgres", "A PostgreSQL store"):
            from storage_kit.state._postgres import PostgresStateStore

        return PostgresStateStore(config.url, create=create, given_up=given_up)
    raise InvalidConfigError(
        f"A {type(config).__name__} does not name a store. Pass a SqliteStateStoreConfig, "
        "LanceStateStoreConfig or PostgresStateStoreConfig."
    )
