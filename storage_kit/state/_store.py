"""The state store, over any engine: argument checks, group commit, threads and closing."""

import asyncio
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

from _kit_core.errors import ClosedError, InvalidConfigError, InvalidInputError, KitError, LimitError
from _kit_core.extras import needs_extra
from _kit_core.tasks import finish
from _kit_core.threads import Job, Threads, in_thread
from storage_kit.state._commits import Commit, CommitQueue
from storage_kit.state._config import (
    LanceStateStoreConfig,
    PostgresStateStoreConfig,
    SqliteStateStoreConfig,
    StateStoreConfig,
)
from storage_kit.state._engine import Engine, Range
from storage_kit.state._folder import require_store
from storage_kit.state._locks import SPAWN_INSTEAD
from storage_kit.state._protocol import (
    MAX_KEY_BYTES,
    MAX_VALUE_BYTES,
    Batch,
    Entry,
    Row,
    key_range,
    to_entry,
)
from storage_kit.state._watcher import Watcher

T = TypeVar("T")

_TASK = "state-task"
_MAX_INTEGER = 2**63 - 1


class StateStore:
    """A `StateStoreBackend` on SQLite, Lance or PostgreSQL. Open one with `connect`.

    Commits that are waiting together share one transaction and one sync, on a writer thread. Reads have
    their own threads, so they do not queue behind commits.
    """

    def __init__(self, engine: Engine, given_up: threading.Event) -> None:
        self._engine = engine
        self._place = engine.place
        self._given_up = given_up
        """Once it is set, the engine no longer waits for an absent server."""
        self._writer = Threads(
            "state-writer", limit=engine.writers, batch=engine.group, serve=self._serve_writes
        )
        self._readers = Threads(
            "state-reader", limit=engine.readers, batch=32 // engine.readers, serve=self._serve_calls
        )
        self._watcher = Watcher(engine.open_lookout) if engine.open_lookout else None
        self._commits = CommitQueue()
        self._accepting = threading.Lock()
        """Gives the writers their commits in the order of the queue, whatever loops they come from."""
        self._pid = os.getpid()
        self._closing: asyncio.Future[None] | None = None

    @staticmethod
    async def connect(config: StateStoreConfig, *, create: bool = True) -> "StateStore":
        """Open the store that `config` names. A new one is made first, or is a `NotFoundError`."""
        given_up = threading.Event()
        opening = asyncio.create_task(
            in_thread(_TASK, lambda: StateStore(_open(config, create, given_up), given_up))
        )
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
        return self._engine.folder

    async def get(self, key: str) -> Entry | None:
        """Read one key."""
        _check_key(key)
        entries = await self._read(Range(key, key + "\x01", 1, False))
        return entries[0] if entries else None

    async def scan(
        self, prefix: str, *, after: str | None = None, limit: int = 1000, reverse: bool = False
    ) -> list[Entry]:
        """List up to `limit` entries under a literal prefix and beyond the key `after`, in key order."""
        if prefix != "":
            _check_key(prefix, "prefix")
        if after not in (None, ""):
            _check_key(after)
        _check_integer(limit, "limit", least=0)
        return await self._read(Range(*key_range(prefix, after, reverse), limit, reverse))

    async def commit(self, batch: Batch) -> None:
        """Apply a batch atomically, or raise `ConflictError` if one of its expectations fails."""
        self._check_open()
        _check_batch(batch)
        commit = Commit(batch)
        try:
            with self._accepting:
                self._commits.add(commit)
                outcome = self._writer.submit(commit)
            await outcome
        except BaseException:
            self._commits.cancel(commit)
            raise

    async def hold(self, owner: str, *, ttl: float) -> None:
        """Keep `owner` alive until `release` or `close`, or for `ttl` seconds after this process stops."""
        _check_key(owner, "owner")
        if not isinstance(ttl, int | float) or not 0 < ttl < math.inf:
            raise InvalidInputError(f"The ttl {ttl!r:.80} is not valid.", "Use a positive number of seconds.")
        await self._call(partial(self._engine.holds.hold, owner, float(ttl)))

    async def release(self, owner: str) -> None:
        """End a hold that this connection made."""
        _check_key(owner, "owner")
        await self._call(partial(self._engine.holds.release, owner))

    async def is_held(self, owner: str) -> bool:
        """Whether any connection to this store is keeping `owner` alive."""
        _check_key(owner, "owner")
        return await self._call(partial(self._engine.holds.is_held, owner))

    async def now(self) -> float:
        """Seconds since the epoch, by the clock that all users of this store share."""
        if self._engine.server_time:
            return await self._call(self._engine.server_time)
        self._check_open()
        return time.time()

    async def wipe(self) -> None:
        """Remove from the store's files what this connection has deleted, or raise what prevents that."""
        self._check_open()
        await self._writer.submit(None)

    async def backup(self, folder: Path | str) -> None:
        """Copy the state, as of one moment, into a new or empty folder, as a SQLite store."""
        from storage_kit.state._sqlite import write_copy

        self._check_open()
        target = SqliteStateStoreConfig(path=folder).path
        entries = (to_entry(row, self._place) for row in self._engine.snapshot())
        try:
            await in_thread(_TASK, partial(write_copy, target, entries))
        except KitError:
            raise
        except Exception as error:
            raise self._engine.explain(error) from error

    async def close(self) -> None:
        """Finish accepted commits, release holds and stop threads. Closing again does nothing."""
        if self._pid != os.getpid():
            return  # The files, connections and holds are the parent's.
        if self._closing is None:
            # Not a task, for which the loop would wait at its end even if shutdown gave up on the store.
            self._closing = asyncio.get_running_loop().create_future()
            try:
                await in_thread(_TASK, self._shut_down)
            finally:
                self._closing.set_result(None)
        elif not self._closing.done():
            await finish(self._closing)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"<{self._engine.kind}StateStore at {self._place}>"

    def _check_open(self) -> None:
        if self._closing is not None:
            raise ClosedError(f"The store at {self._place} is closed.", "Connect again.")
        if self._pid != os.getpid():  # A forked child has none of the threads.
            raise ClosedError(f"The store at {self._place} was opened before a fork.", SPAWN_INSTEAD)

    def _call(self, work: Callable[[], T]) -> asyncio.Future[T]:
        self._check_open()
        return self._readers.submit(work)

    async def _read(self, span: Range) -> list[Entry]:
        self._check_open()
        entries: list[Entry]
        if not self._engine.in_memory or self._commits.abandoned:
            entries = await self._readers.submit(span)
        else:
            entries = self._entries(*self._rows([span]))
            await asyncio.sleep(0)
        return entries

    def _rows(self, ranges: list[Range]) -> list[list[Row]]:
        for span in ranges:
            self._commits.wait_for_abandoned(span.low, span.high)
        return self._engine.read(ranges)

    def _entries(self, rows: list[Row]) -> list[Entry]:
        return [to_entry(row, self._place) for row in rows]

    def _serve_calls(self, jobs: list[Job]) -> None:
        """A request is a range to read, or a function to call."""
        reads = [job for job in jobs if isinstance(job.request, Range)]
        for together in [reads] if reads and self._engine.reads_together else [[job] for job in reads]:
            with self._failing(together):
                for job, rows in zip(together, self._rows([job.request for job in together]), strict=True):
                    with self._failing([job]):
                        job.result = self._entries(rows)
        for job in jobs:
            if not isinstance(job.request, Range):
                with self._failing([job]):
                    job.result = job.request()

    def _serve_writes(self, jobs: list[Job]) -> None:
        """A job without a commit asks for a wipe, and one wipe serves all who wait together."""
        if commits := [job for job in jobs if job.request is not None]:
            self._serve_commits(commits)
        if wipes := [job for job in jobs if job.request is None]:
            with self._failing(wipes):
                self._engine.wipe()

    def _serve_commits(self, jobs: list[Job]) -> None:
        commits = [job.request for job in jobs]
        try:
            if self._engine.writers > 1:
                self._commits.wait_for_turn(commits)
            self._engine.commit(commits)
            for job in jobs:
                job.error = job.request.error
            self._engine.announce(commits)
        except Exception as error:
            self._fail(jobs, error)
        finally:
            self._commits.settle(commits)

    @contextmanager
    def _failing(self, jobs: list[Job]) -> Iterator[None]:
        """What the block raises becomes the error of these jobs."""
        try:
            yield
        except Exception as error:
            self._fail(jobs, error)

    def _fail(self, jobs: list[Job], error: Exception) -> None:
        for job in jobs:
            job.error = self._engine.explain(error)

    def _shut_down(self) -> None:
        self._given_up.set()
        engine = self._engine
        try:
            with ExitStack() as steps:  # Every step runs, last first, even if one fails.
                for step in (engine.close, engine.holds.close, self._readers.join, self._writer.join):
                    steps.callback(step)
                if self._watcher:
                    steps.callback(self._watcher.close)
        except Exception as error:
            raise self._engine.explain(error) from error


def watcher_of(store: StateStore) -> Watcher | None:
    """What all who follow this store share, if its engine can watch. It is no part of the protocol."""
    return store._watcher  # noqa: SLF001


def _open(config: StateStoreConfig, create: bool, given_up: threading.Event) -> Engine:
    """Import only the engine that is asked for: the others are slow to load, or not installed."""
    if not create and (path := getattr(config, "path", None)):
        require_store(path)
    if isinstance(config, SqliteStateStoreConfig):
        from storage_kit.state._sqlite import SqliteEngine

        return SqliteEngine(config.path)
    if isinstance(config, LanceStateStoreConfig):
        from storage_kit.state._lance import LanceEngine

        return LanceEngine(config.path)
    if isinstance(config, PostgresStateStoreConfig):
        with needs_extra("postgres", "A PostgreSQL store"):
            from storage_kit.state._postgres import PostgresEngine

        return PostgresEngine(config.url, create=create, given_up=given_up)
    raise InvalidConfigError(
        f"A {type(config).__name__} does not name a store.",
        "Pass a SqliteStateStoreConfig, LanceStateStoreConfig or PostgresStateStoreConfig.",
    )


def _check_key(key: object, what: str = "key") -> None:
    if not isinstance(key, str) or not key or "\0" in key:
        raise InvalidInputError(f"The {what} {key!r:.80} is not valid.", "Use non-empty text without NUL.")
    try:
        size = len(key.encode())
    except UnicodeEncodeError:
        raise InvalidInputError(f"The {what} {key!r:.80} has a lone surrogate.", "Remove it.") from None
    if size > MAX_KEY_BYTES:
        raise LimitError(f"The {what} {key[:40]!r}... has {size} bytes.", f"Use at most {MAX_KEY_BYTES}.")


def _check_integer(number: object, what: str, *, least: int) -> None:
    if type(number) is not int or not least <= number <= _MAX_INTEGER:
        raise InvalidInputError(
            f"The {what} {number!r:.80} is not valid.", f"Use an integer from {least} to 2**63 - 1."
        )


def _check_batch(batch: Batch) -> None:
    if not isinstance(batch, Batch):
        raise InvalidInputError(f"A {type(batch).__name__} cannot be committed.", "Pass a Batch.")
    if isinstance(batch.clears, str) or isinstance(batch.deletes, str):
        raise InvalidInputError("The clears or deletes of a batch are one string.", "Pass a set of strings.")
    _check_integer(batch.revision, "revision", least=1)
    for key, revision in batch.expects.items():
        _check_key(key)
        _check_integer(revision, "expected revision", least=0)
    for key, value in batch.puts.items():
        _check_key(key)
        if not isinstance(value, bytes):
            raise InvalidInputError(
                f"The value of {key!r} is a {type(value).__name__}.", "Encode it as bytes."
            )
        if len(value) > MAX_VALUE_BYTES:
            raise LimitError(
                f"The value of {key!r} has {len(value)} bytes.", f"Use at most {MAX_VALUE_BYTES}."
            )
    for key in batch.deletes:
        _check_key(key)
    for prefix in batch.clears:
        _check_key(prefix, "prefix to clear")
