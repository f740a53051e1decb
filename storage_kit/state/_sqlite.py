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
        self._log_holds_cleared_text = False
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
        if changes.clears or self._log_holds_cleared_text:
            self._log_holds_cleared_text = not self._empty_log(wait=1 if changes.clears else 0)

    def _revisions(self, keys: set[str]) -> dict[str, int]:
        if not keys:
            return {}
        [(found,)] = self._writing.execute(_REVISIONS, (json.dumps(list(keys)),))
        return dict(json.loads(found))

    def _empty_log(self, wait: float) -> bool:
        """Truncate the log, where deleted text lingers. A long read or a full disk puts this off."""
        self._writing.execute(f"PRAGMA busy_timeout = {wait * 1000:.0f}")
        blocked = True
        with suppress(sqlite3.Error):
            blocked, _, _ = self._writing.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        self._writing.execute(f"PRAGMA busy_timeout = {LOCK_WAIT * 1000:.0f}")
        return not blocked

    def _snapshot(self) -> Generator[Row, None, None]:
        try:
            with closing(connect(self._file)) as connection:
                yield from connection.execute(SELECT_ROWS + "ORDER BY key")
        except sqlite3.Error as error:
            raise self._explain(error) from error

    def _disconnect(self) -> None:
        self._reading.close()
        with closing(self._writing):
            self._empty_log(wait=0.1)

    def _explain(self, error: Exception) -> KitError:
        return explain(error, self._place)
