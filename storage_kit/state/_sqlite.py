"""The SQLite store: a write-ahead log that is synced at every commit."""

import json
import sqlite3
import time
from collections.abc import Callable, Generator, Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from _kit_core.errors import BusyError, InvalidConfigError, KitError
from storage_kit.state._folder import SQLITE_FILE, claim_folder
from storage_kit.state._forks import Gate, SharedFile
from storage_kit.state._holds import FileHolds
from storage_kit.state._rows import Changes, Row, key_range
from storage_kit.state._sqlite_file import SELECT_ROWS, connect, explain, insert, lacks_space, open_store
from storage_kit.state._sqlite_log import Log
from storage_kit.state._store import StateStore

_FORWARD = SELECT_ROWS + "WHERE key >= ? AND key < ? ORDER BY key LIMIT ?"
_BACKWARD = SELECT_ROWS + "WHERE key >= ? AND key < ? ORDER BY key DESC LIMIT ?"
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


class SqliteStateStore(StateStore):
    """On a full disk the lasting connections cannot be made, so each call tries for them again."""

    def __init__(self, path: Path | str) -> None:
        folder = claim_folder(path, SQLITE_FILE)
        self._file = SharedFile(folder / SQLITE_FILE)
        self._read_gate, self._write_gate = Gate(), Gate()
        self._reading: sqlite3.Connection | None = None
        self._writing: tuple[sqlite3.Connection, Log] | None = None
        self._bytes_put = 0
        self._next_wipe = 0.0
        self._is_wiped = self._has_changed = self._wipe_is_due = False
        with ExitStack() as on_failure:
            on_failure.callback(self._file.close)
            with self._write_gate.lock:
                self._open(folder)
            on_failure.pop_all()
        super().__init__(str(folder), folder, FileHolds(folder))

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
                    f"{self._file.path} is not a SQLite database. Restore a backup, or name another folder."
                ) from error
            raise explain(error, str(folder)) from error

    def _select(self, low: str, high: str, limit: int, reverse: bool) -> list[Row]:
        query = _BACKWARD if reverse else _FORWARD
        with self._read_gate.lock:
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

    def _connect_to_write(self) -> tuple[sqlite3.Connection, Log]:
        if not self._writing:
            connection = connect(self._file.path)
            self._writing = connection, Log(self._file, connection)
        return self._writing

    def _write(self, keys: set[str], decide: Callable[[Mapping[str, int]], Changes]) -> None:
        with self._write_gate.lock:
            connection, log = self._connect_to_write()
            if log.is_long:
                log.checkpoint()
                if time.monotonic() >= self._next_wipe:
                    self._next_wipe = time.monotonic() + _WIPE_RETRY_SECONDS
                    self._wipe_if_due(_SHORT_WAIT)
            connection.execute("BEGIN IMMEDIATE")
            with connection:
                changes = decide(_revisions(connection, keys))
                _apply(connection, changes)
            if changes:
                log.count(changes)
                self._bytes_put += sum(len(key) + len(row[1]) for key, row in changes.puts.items())
                self._is_wiped, self._has_changed = False, True
            if changes.clears:
                self._wipe_is_due = True
                self._wipe_if_due(_WIPE_WAIT)

    def _wipe(self) -> None:
        with self._write_gate.lock:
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

    def _snapshot(self) -> Generator[Row, None, None]:
        try:
            with closing(self._connect_to_read()[0]) as connection:
                yield from connection.execute(SELECT_ROWS + "ORDER BY key")
        except sqlite3.Error as error:
            raise self._explain(error) from error

    def _disconnect(self) -> None:
        with self._write_gate.lock, closing(self._file):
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

    def _explain(self, error: Exception) -> KitError:
        return explain(error, self._place)


def _revisions(connection: sqlite3.Connection, keys: set[str]) -> dict[str, int]:
    if not keys:
        return {}
    [(found,)] = connection.execute(_REVISIONS, (json.dumps(list(keys)),))
    return dict(json.loads(found))


def _apply(connection: sqlite3.Connection, changes: Changes) -> None:
    if changes.clears:
        connection.executemany(_CLEAR, map(key_range, sorted(changes.clears)))
    if changes.deletes:
        connection.execute(_DELETE, (json.dumps(list(changes.deletes)),))
    insert(connection, changes.puts.values())
