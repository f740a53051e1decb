"""The SQLite store: a write-ahead log that is synced at every commit."""

import json
import sqlite3
from collections.abc import Callable, Generator, Mapping
from contextlib import closing, suppress
from pathlib import Path

from _kit_core.errors import InvalidConfigError, KitError
from storage_kit.state._folder import LOCK_WAIT, SQLITE_FILE, claim_folder
from storage_kit.state._holds import FileHolds
from storage_kit.state._rows import Changes, Row, key_range
from storage_kit.state._sqlite_file import SELECT_ROWS, connect, explain, insert, open_store
from storage_kit.state._store import StateStore

_FORWARD = SELECT_ROWS + "WHERE key >= ? AND key < ? ORDER BY key LIMIT ?"
_BACKWARD = SELECT_ROWS + "WHERE key >= ? AND key < ? ORDER BY key DESC LIMIT ?"
_REVISIONS = """
SELECT json_group_object(entries.key, revision)
FROM json_each(?) AS wanted CROSS JOIN entries ON entries.key = wanted.value
"""
_DELETE = "DELETE FROM entries WHERE key IN (SELECT value FROM json_each(?))"
_CLEAR = "DELETE FROM entries WHERE key >= ? AND key < ?"
_SIZE = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"

# A rebuild holds the write lock for a time that grows with the file.
_QUICK_REBUILD_BYTES = 4 << 20
_SLOW_REBUILD_BYTES = 256 << 20


class SqliteStateStore(StateStore):
    def __init__(self, path: Path | str) -> None:
        folder = claim_folder(path, SQLITE_FILE)
        self._file = folder / SQLITE_FILE
        try:
            self._writing = open_store(folder)
            self._reading = connect(self._file)
        except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_NOTADB:
                raise InvalidConfigError(
                    f"{self._file} is not a SQLite database. Restore a backup, or name another folder."
                ) from error
            raise explain(error, str(folder)) from error
        self._erase_due = False
        self._rebuild_at_close = 0
        """The size up to which the file is rebuilt on closing."""
        super().__init__(str(folder), folder, FileHolds(folder))

    def _select(self, low: str, high: str, limit: int, reverse: bool) -> list[Row]:
        return self._reading.execute(_BACKWARD if reverse else _FORWARD, (low, high, limit)).fetchall()

    def _write(self, keys: set[str], decide: Callable[[Mapping[str, int]], Changes]) -> None:
        connection = self._writing
        connection.execute("BEGIN IMMEDIATE")
        with connection:
            changes = decide(self._revisions(keys))
            for prefix in changes.clears:
                connection.execute(_CLEAR, key_range(prefix))
            if changes.deletes:
                connection.execute(_DELETE, (json.dumps(list(changes.deletes)),))
            insert(connection, changes.puts.values())
        if changes.clears:
            self._rebuild_at_close = _SLOW_REBUILD_BYTES
            self._erase(rebuild_up_to=_QUICK_REBUILD_BYTES, wait=1)
        elif changes:
            self._rebuild_at_close = self._rebuild_at_close or _QUICK_REBUILD_BYTES
            if self._erase_due:
                self._erase(rebuild_up_to=0, wait=0)

    def _revisions(self, keys: set[str]) -> dict[str, int]:
        if not keys:
            return {}
        [(found,)] = self._writing.execute(_REVISIONS, (json.dumps(list(keys)),))
        return dict(json.loads(found))

    def _erase(self, *, rebuild_up_to: int, wait: float) -> None:
        """Remove the copies of deleted text that `secure_delete` misses.

        They linger in the log, and in the unused part of pages that rows have moved out of. Another
        process's transaction or a full disk puts this off, and is no fault of the caller's commit.
        """
        connection = self._writing
        connection.execute(f"PRAGMA busy_timeout = {wait * 1000:.0f}")
        self._erase_due = True
        with suppress(sqlite3.Error):
            if connection.execute(_SIZE).fetchone()[0] <= rebuild_up_to:
                connection.execute("VACUUM")
        with suppress(sqlite3.Error):
            self._erase_due = bool(connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0])
        connection.execute(f"PRAGMA busy_timeout = {LOCK_WAIT * 1000:.0f}")

    def _snapshot(self) -> Generator[Row, None, None]:
        try:
            with closing(connect(self._file)) as connection:
                yield from connection.execute(SELECT_ROWS + "ORDER BY key")
        except sqlite3.Error as error:
            raise self._explain(error) from error

    def _disconnect(self) -> None:
        self._reading.close()
        with closing(self._writing):
            self._erase(rebuild_up_to=self._rebuild_at_close, wait=0.1)

    def _explain(self, error: Exception) -> KitError:
        return explain(error, self._place)
