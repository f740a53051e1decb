"""The SQLite store: a write-ahead log that is synced at every commit."""

import os
import sqlite3
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Final

from pydantic_core import from_json, to_json

from _kit_core.disk import patiently, sync
from _kit_core.errors import BusyError, InvalidConfigError, KitError
from storage_kit.state._commits import Commit
from storage_kit.state._engine import LOCK_WAIT, LocalEngine
from storage_kit.state._folder import SQLITE_FILE, claim_folder
from storage_kit.state._locks import FileHolds, SharedFile, fork_lock, locked
from storage_kit.state._protocol import Changes, Entry, Row, key_range, to_row
from storage_kit.state._sqlite_file import LOG_SIZE_LIMIT, SCHEMA, connect, explain, lacks_space, open_store
from storage_kit.state._sqlite_lookout import SqliteAnnouncer, SqliteLookout
from storage_kit.state._sqlite_pages import PAGE_BYTES, ChangedPages, Pages

# Small values sit in the key's tree, so a key is stored once. Large ones there would slow every search.
_INLINE_BYTES: Final = 960

_SELECT_ROWS: Final = """
SELECT key, coalesce(value, (SELECT value FROM large_values WHERE key = entries.key)), revision, checksum
FROM entries
"""
_FORWARD = _SELECT_ROWS + "WHERE key >= ? AND key < ? ORDER BY key LIMIT ?"
_BACKWARD = _SELECT_ROWS + "WHERE key >= ? AND key < ? ORDER BY key DESC LIMIT ?"
_REVISIONS = """
SELECT json_group_object(entries.key, revision)
FROM json_each(?) AS wanted CROSS JOIN entries ON entries.key = wanted.value
"""
_DELETE = "DELETE FROM entries WHERE key IN (SELECT value FROM json_each(?))"
_CLEAR = "DELETE FROM entries WHERE key >= ? AND key < ?"
_SIZES = """
SELECT page_count * page_size, freelist_count * page_size
FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""

# A rebuild holds the write lock for a time that grows with the file.
_SMALL_FILE_BYTES = 4 << 20
_LARGEST_REBUILD_BYTES = 256 << 20
_WIPE_WAIT, _SHORT_WAIT = 1.0, 0.1
_WIPE_RETRY_SECONDS = 5.0
"""A wipe that a reader blocks holds up every writer for its wait, so it is not tried often."""
_UPKEEP_FAULTS = (BusyError, OSError, sqlite3.Error)
"""Another process's transaction or a full disk puts upkeep off, and is no fault of the caller's commit."""
_CHECKPOINT_PAGES = 100
_BUSY_LOG_PAGES = 12
"""A log that gets this far is likely to grow to its full length."""


class SqliteEngine(LocalEngine):
    """On a full disk the lasting connections cannot be made, so each call tries for them again."""

    kind = "Sqlite"

    def __init__(self, path: Path | str) -> None:
        self.folder = folder = claim_folder(path, SQLITE_FILE)
        self.place, self.holds = str(folder), FileHolds(folder)
        self._file = SharedFile(folder / SQLITE_FILE)
        self.open_lookout = partial(SqliteLookout, self._file.path)
        self._announcer = SqliteAnnouncer(self._file.path)
        self._read_lock, self._write_lock = fork_lock(), fork_lock()
        self._reading: sqlite3.Connection | None = None
        self._writing: tuple[sqlite3.Connection, Log] | None = None
        self._bytes_put = 0
        self._next_wipe = 0.0
        self._is_wiped = self._has_changed = self._wipe_is_due = False
        with ExitStack() as on_failure:
            on_failure.callback(self._file.close)
            with self._write_lock:
                self._open(folder)
            on_failure.pop_all()

    def _open(self, folder: Path) -> None:
        try:
            try:
                connection = open_store(folder)
                self._writing = connection, Log(self._file, connection)
            except sqlite3.Error as error:
                if not lacks_space(error):
                    raise
                open_store(folder, alone=True).close()
        except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_NOTADB:
                raise InvalidConfigError(
                    f"{self._file.path} is not a SQLite database.",
                    "Restore a backup, or name another folder.",
                ) from error
            raise explain(error, str(folder)) from error

    def select(self, low: str, high: str, limit: int, reverse: bool) -> list[Row]:
        query = _BACKWARD if reverse else _FORWARD
        with self._read_lock:
            connection, lasting = (self._reading, True) if self._reading else self._connect_to_read()
            self._reading = connection if lasting else None
            try:
                return connection.execute(query, (low, high, limit)).fetchall()
            finally:
                if not lasting:
                    connection.close()

    def _connect_to_read(self) -> tuple[sqlite3.Connection, bool]:
        """A connection, and whether others can use the store while it is open."""
        try:
            return connect(self._file.path), True
        except sqlite3.Error as error:
            if not lacks_space(error):
                raise
            return connect(self._file.path, alone=True), False

    def _connect_to_write(self) -> tuple[sqlite3.Connection, "Log"]:
        if not self._writing:
            connection = connect(self._file.path)
            self._writing = connection, Log(self._file, connection)
        return self._writing

    def write(self, keys: set[str], decide: Callable[[Mapping[str, int]], Changes]) -> None:
        with self._write_lock:
            connection, log = self._connect_to_write()
            if log.is_long:
                log.checkpoint()
                if time.monotonic() >= self._next_wipe:
                    self._next_wipe = time.monotonic() + _WIPE_RETRY_SECONDS
                    self._wipe_if_due(_SHORT_WAIT)
            connection.execute("BEGIN IMMEDIATE")
            with connection:
                log.reserve_space()
                changes = decide(_revisions(connection, keys))
                _apply(connection, changes)
            if changes:
                log.count(changes)
                self._bytes_put += sum(len(key) + len(row[1]) for key, row in changes.puts.items())
                self._is_wiped, self._has_changed = False, True
            if changes.clears:
                self._wipe_is_due = True
                self._wipe_if_due(_WIPE_WAIT)

    def announce(self, commits: Sequence[Commit]) -> None:
        self._announcer.announce(commits)

    def wipe(self) -> None:
        with self._write_lock:
            if not self._is_wiped:
                self._wipe_is_due = True
                self._wipe_now(_WIPE_WAIT)

    def _wipe_if_due(self, wait: float) -> None:
        if self._wipe_is_due:
            with suppress(*_UPKEEP_FAULTS):
                self._wipe_now(wait)

    def _wipe_now(self, wait: float) -> None:
        self._connect_to_write()[1].wipe(wait)
        self._is_wiped, self._wipe_is_due = True, False

    def snapshot(self) -> Generator[Row, None, None]:
        try:
            with closing(self._connect_to_read()[0]) as connection:
                yield from connection.execute(_SELECT_ROWS + "ORDER BY key")
        except sqlite3.Error as error:
            raise explain(error, self.place) from error

    def close(self) -> None:
        with self._write_lock, closing(self._file), closing(self._announcer):
            if self._reading:
                self._reading.close()
            if self._writing:
                connection, log = self._writing
                with closing(connection), closing(log):
                    if self._has_changed:
                        with suppress(*_UPKEEP_FAULTS):
                            self._pack(connection)
                    self._wipe_if_due(_SHORT_WAIT)

    def _pack(self, connection: sqlite3.Connection) -> None:
        """Rebuild the file if the work done on it pays for that, and have a small one wiped."""
        [(size, free)] = connection.execute(_SIZES)
        is_small = size <= _SMALL_FILE_BYTES
        self._wipe_is_due |= is_small and not self._is_wiped
        if (is_small and self._bytes_put > size / 8) or size / 2 < free < size <= _LARGEST_REBUILD_BYTES:
            connection.execute(f"PRAGMA busy_timeout = {_SHORT_WAIT * 1000:.0f}")
            connection.execute("VACUUM")
            self._wipe_is_due = True

    def _explain_own(self, error: Exception) -> KitError:
        return explain(error, self.place)


def _revisions(connection: sqlite3.Connection, keys: set[str]) -> dict[str, int]:
    if not keys:
        return {}
    [(found,)] = connection.execute(_REVISIONS, (to_json(keys).decode(),))
    return dict(from_json(found, cache_strings=False))


def _apply(connection: sqlite3.Connection, changes: Changes) -> None:
    if changes.clears:
        connection.executemany(_CLEAR, map(key_range, sorted(changes.clears)))
    if changes.deletes:
        connection.execute(_DELETE, (to_json(changes.deletes).decode(),))
    _insert(connection, changes.puts.values())


class Log:
    """Checkpoints and wipes of the write-ahead log, for the thread that uses the connection `writing`.

    SQLite before 3.51.3 can lose commits if a checkpoint starts on a log that is already copied while another
    connection's commit resets that log (sqlite.org/wal.html#walresetbug). Its automatic checkpoints are
    therefore off. Ours take turns, and each either holds the write lock, so that nobody commits, or follows a
    commit of the same turn, so that the log is not yet copied.
    """

    def __init__(self, file: SharedFile, writing: sqlite3.Connection) -> None:
        self._file = file
        self._log = Path(f"{file.path}-wal")
        self._changed = ChangedPages(file.path)
        self._writing = writing
        self._copying: sqlite3.Connection | None = None
        self._pages = 0.0
        """About how many this connection has added since its last checkpoint."""
        with suppress(OSError):  # Connections that each add little must not let it grow for ever.
            self._pages = _CHECKPOINT_PAGES if self._log.stat().st_size > LOG_SIZE_LIMIT else 0
        self._has_space = False
        self._has_read_all = False
        """Other programs do not list the pages that they change, so the first wipe trusts no list."""

    @property
    def is_long(self) -> bool:
        return self._pages >= _CHECKPOINT_PAGES

    def count(self, changes: Changes) -> None:
        size = sum(len(row[1]) for row in changes.puts.values())
        self._pages += 1 + (len(changes.puts) + len(changes.deletes)) * 0.7 + 4 * size / PAGE_BYTES

    def reserve_space(self) -> None:
        """Within a transaction, extend the log with zeros, which SQLite takes for its end and overwrites.

        A sync takes about twice as long when the file has grown, so it should grow once and not each commit.
        """
        if self._has_space or self._pages < _BUSY_LOG_PAGES:
            return
        self._has_space = True
        with suppress(OSError), self._log.open("r+b", buffering=0) as file:
            length = file.seek(0, os.SEEK_END)
            zeros = bytes(max(0, _CHECKPOINT_PAGES * PAGE_BYTES - length))
            if file.write(zeros) < len(zeros):  # The disk is nearly full, and its last space is needed.
                file.truncate(length)

    def checkpoint(self) -> None:
        """Copy the log into the file, so that the next commit can start it afresh."""
        frames = 0
        # If this fails, the commit that follows says why, or the log only grows for a while.
        with (
            self._excluding_writers(),
            suppress(BusyError, OSError, sqlite3.Error),
            locked(self._log, wait=0),
        ):
            self._changed.add(self._log)
            frames, _ = self._copy()
        kept_from_starting_afresh = frames > 4 * _CHECKPOINT_PAGES
        self._pages = 0.8 * _CHECKPOINT_PAGES if kept_from_starting_afresh else 0

    def wipe(self, wait: float) -> None:
        """Remove the copies of deleted text that `secure_delete` misses, at a cost that follows the changes.

        They linger in the log, and in pages that rows have moved out of.
        """
        self._writing.execute(f"PRAGMA busy_timeout = {wait * 1000:.0f}")
        try:
            with locked(self._log, wait=wait):
                self._wipe(time.monotonic() + wait)
        except (BusyError, sqlite3.OperationalError) as error:
            if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_BUSY) & 0xFF != sqlite3.SQLITE_BUSY:
                raise
            raise BusyError(
                f"Another connection is in the middle of reading or writing {self._file.path}, so deleted "
                "text is still in its files.",
                "Let that transaction end.",
            ) from None
        finally:
            self._writing.execute(f"PRAGMA busy_timeout = {LOCK_WAIT * 1000:.0f}")

    def close(self) -> None:
        if self._has_read_all:
            with suppress(OSError):
                self._changed.drop()
        if self._copying:
            self._copying.close()

    def _wipe(self, deadline: float) -> None:
        with self._excluding_writers():
            self._changed.add(self._log)
            self._copy_all(deadline)
            pages = Pages(self._file.descriptor())
            if pages.recognisable:
                pages.scrub(self._changed.read() if self._has_read_all else None)
            self._has_read_all = True
            commits_of_others = self._pragma("data_version")
            self._forget_cached_pages()
        if not pages.recognisable:
            self._writing.execute("VACUUM")
        self._changed.drop()
        blocked = self._pragma("wal_checkpoint(TRUNCATE)")  # This also syncs what was scrubbed.
        if self._pragma("data_version") == commits_of_others:  # Otherwise pages were copied unlisted.
            self._changed.start()
        if blocked:
            raise BusyError
        self._pages, self._has_space = 0, False

    def _forget_cached_pages(self) -> None:
        """A cached page would bring its old bytes back. Any commit makes other connections drop theirs."""
        self._writing.execute("PRAGMA shrink_memory")
        self._writing.execute(f"PRAGMA user_version = {self._pragma('user_version')}")
        self._writing.commit()

    @contextmanager
    def _excluding_writers(self) -> Iterator[None]:
        self._writing.execute("BEGIN IMMEDIATE")
        try:
            yield
        finally:
            self._writing.rollback()

    def _copy(self) -> tuple[int, bool]:
        """The frames in the log, and whether readers let them all be copied."""
        self._copying = self._copying or connect(self._file.path)
        [(blocked, frames, copied)] = self._copying.execute("PRAGMA wal_checkpoint(PASSIVE)")
        return frames, not blocked and frames == copied

    def _copy_all(self, deadline: float) -> None:
        while not self._copy()[1]:
            if time.monotonic() > deadline:
                raise BusyError
            time.sleep(0.002)

    def _pragma(self, name: str) -> int:
        return int(self._writing.execute(f"PRAGMA {name}").fetchall()[0][0])


def _insert(connection: sqlite3.Connection, rows: Iterable[Row]) -> None:
    """Write many rows per statement: each one gives up the GIL, and a busy loop is slow to hand it back."""
    remaining = iter(rows)
    while chunk := list(islice(remaining, 128)):
        large = {key: value for key, value, _, _ in chunk if len(key) + len(value) > _INLINE_BYTES}
        fields = [(key, None if key in large else value, *rest) for key, value, *rest in chunk]
        marks = ",".join(["(?,?,?,?)"] * len(chunk))
        connection.execute(f"REPLACE INTO entries VALUES {marks}", list(chain(*fields)))
        if large:
            marks = ",".join(["(?,?)"] * len(large))
            connection.execute(f"REPLACE INTO large_values VALUES {marks}", list(chain(*large.items())))


def write_copy(path: Path | str, entries: Generator[Entry, None, None]) -> None:
    """Make a store of `entries`. It takes its name only when whole, so half a copy never opens."""
    folder = claim_folder(path, None)
    draft = folder / f"{SQLITE_FILE}.partial"
    try:
        with closing(entries), closing(connect(draft)) as connection:
            connection.executescript(SCHEMA + "BEGIN;")
            _insert(connection, (to_row(*entry) for entry in entries))
            connection.commit()
            connection.executescript("PRAGMA journal_mode = WAL;")
        patiently(draft.replace, folder / SQLITE_FILE)
        sync(folder)
    except (sqlite3.Error, OSError) as error:
        raise explain(error, str(folder)) from error
    finally:
        if draft.exists():
            patiently(draft.unlink)
