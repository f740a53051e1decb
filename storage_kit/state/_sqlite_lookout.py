"""Watching a SQLite store. Whether anyone has committed is read from shared memory, which costs little."""

import json
import sqlite3
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final

from storage_kit.state._locks import fork_lock
from storage_kit.state._marks import FIRST_KEYS, MODULUS
from storage_kit.state._sqlite_file import connect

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

    is_told = False

    def __init__(self, file: Path) -> None:
        self._file = file
        self._lock = fork_lock()
        self._connection: sqlite3.Connection | None = None

    def version(self) -> object:
        return self._ask("PRAGMA data_version")

    def changed(self, seen: Mapping[str, int]) -> dict[str, int]:
        return dict(json.loads(self._ask(_CHANGED, json.dumps(seen))))

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()

    def _ask(self, query: str, *arguments: str) -> Any:
        with self._lock:
            self._connection = self._connection or connect(self._file)
            [(answer,)] = self._connection.execute(query, arguments)
        return answer
