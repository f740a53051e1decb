"""Watching a SQLite store. Writers append their notices to a file, once a lookout has made it."""

import json
import os
import sqlite3
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import Any, Final

from _kit_core.disk import BINARY, read_at
from storage_kit.state._commits import Commit, keys_written
from storage_kit.state._engine import Hear
from storage_kit.state._folder import SQLITE_FILE
from storage_kit.state._locks import fork_lock
from storage_kit.state._marks import FIRST_KEYS, MODULUS
from storage_kit.state._notices import EVERYTHING, QUIET, notice_of
from storage_kit.state._sqlite_file import connect

_NOTICES: Final = f"{SQLITE_FILE}-notices"
_LONGEST_FILE: Final = 1 << 16
"""A writer empties the file once it knows of this many bytes in it."""
_CHANGED: Final = f"""
SELECT json_group_object(key, found) FROM (
    SELECT seen.key, seen.value AS known, coalesce(CASE WHEN substr(seen.key, -1) = '/' THEN (
        SELECT sum(revision % {MODULUS}) FROM (
            SELECT revision FROM entries
            WHERE key >= seen.key AND key < seen.key || char(1114111) ORDER BY key LIMIT {FIRST_KEYS}
        )
    ) ELSE (SELECT revision FROM entries WHERE key = seen.key) END, 0) AS found
    FROM json_each(?) AS seen
) WHERE found != known
"""


class SqliteLookout:
    """It has its own connection, so that it holds up no read, and sees this process's commits as others'."""

    def __init__(self, file: Path, hear: Hear) -> None:
        self._file, self._hear = file, hear
        self._lock = fork_lock()
        self._connection: sqlite3.Connection | None = None
        self._notices: FileIO | None = None
        self._told_from = time.monotonic() + 2 * QUIET
        self._offset = 0
        with suppress(OSError):  # In a folder that is read-only, it polls.
            self._notices = FileIO(file.with_name(_NOTICES), "a+")
            self._offset = self._notices.seek(0, os.SEEK_END)

    def listen(self) -> bool:
        if not self._notices:
            return False
        status, offset = os.fstat(self._notices.fileno()), self._offset
        self._offset = status.st_size
        if status.st_size < offset:  # It was emptied, perhaps of notices that were not read yet.
            self._hear(EVERYTHING)
        elif status.st_size > offset:
            self._hear(read_at(self._notices.fileno(), status.st_size - offset, offset).decode("latin-1"))
        return status.st_nlink > 0 and time.monotonic() > self._told_from

    def version(self) -> object:
        return self._ask("PRAGMA data_version")

    def changed(self, seen: Mapping[str, int]) -> dict[str, int]:
        return dict(json.loads(self._ask(_CHANGED, json.dumps(seen))))

    def close(self) -> None:
        if self._notices:
            self._notices.close()
        with self._lock:
            if self._connection:
                self._connection.close()

    def _ask(self, query: str, *arguments: str) -> Any:
        with self._lock:
            self._connection = self._connection or connect(self._file)
            [(answer,)] = self._connection.execute(query, arguments)
        return answer


class SqliteAnnouncer:
    """For the writing thread. A notice costs one unsynced write, and nothing in a store never followed."""

    def __init__(self, file: Path) -> None:
        self._path = file.with_name(_NOTICES)
        self._notices: FileIO | None = None
        self._size = 0
        self._quiet_until = 0.0

    def announce(self, commits: Iterable[Commit]) -> None:
        if time.monotonic() < self._quiet_until or not (keys := keys_written(commits)):
            return
        try:
            self._append(f"{notice_of(keys)}\n".encode())
        except OSError:
            self.close()
            self._quiet_until = time.monotonic() + QUIET

    def close(self) -> None:
        if self._notices:
            self._notices.close()
            self._notices = None

    def _append(self, notice: bytes) -> None:
        if not self._notices:
            self._notices = FileIO(os.open(self._path, os.O_WRONLY | os.O_APPEND | BINARY), "a")
            self._size = self._notices.tell()
        if self._size > _LONGEST_FILE:
            self._size = self._notices.truncate(0)
        self._size += self._notices.write(notice)
