"""A Lance table as a log of changes, and the sorted view that replaying it gives."""

import threading
from bisect import bisect_left, insort
from collections.abc import Iterable
from typing import Any, Final

import pyarrow as pa

from storage_kit.state._rows import FORMAT_VERSION, Changes, Row, key_range

FORMAT_KEY: Final = b"agents_kit.state.format"
SCHEMA: Final = pa.schema(
    [
        ("sequence", pa.int64()),
        ("action", pa.string()),
        ("key", pa.string()),
        ("value", pa.large_binary()),
        ("revision", pa.int64()),
        ("checksum", pa.int64()),
    ],
    metadata={FORMAT_KEY: str(FORMAT_VERSION)},
)


def encode(sequence: int, changes: Changes) -> Any:
    """The Arrow rows of one commit."""
    rows = [("clear", prefix, b"", 0, 0) for prefix in changes.clears]
    rows += [("delete", key, b"", 0, 0) for key in changes.deletes]
    rows += [("put", *row) for row in changes.puts.values()]
    return pa.table([[sequence] * len(rows), *zip(*rows, strict=True)], schema=SCHEMA)


def decode(table: Any) -> list[tuple[int, Changes]]:
    """The commits that Arrow rows hold, oldest first."""
    commits: dict[int, Changes] = {}
    columns = (table[name].to_pylist() for name in SCHEMA.names)
    for sequence, action, key, value, revision, checksum in zip(*columns, strict=True):
        changes = commits.setdefault(sequence, Changes())
        if action == "put":
            changes.puts[key] = (key, value, revision, checksum)
        else:
            {"clear": changes.clears, "delete": changes.deletes}[action].add(key)
    return sorted(commits.items())


class View:
    """The live rows in key order. Any thread may read while one applies changes."""

    def __init__(self) -> None:
        self._rows: dict[str, Row] = {}
        self._keys: list[str] = []
        self._lock = threading.Lock()

    def select(self, low: str, high: str, limit: int, reverse: bool) -> list[Row]:
        with self._lock:
            start, end = bisect_left(self._keys, low), bisect_left(self._keys, high)
            if reverse:
                keys = self._keys[max(start, end - limit) : end][::-1]
            else:
                keys = self._keys[start : min(end, start + limit)]
            return [self._rows[key] for key in keys]

    def revisions(self, keys: Iterable[str]) -> dict[str, int]:
        with self._lock:
            return {key: self._rows[key][2] for key in keys if key in self._rows}

    def copy(self) -> dict[str, Row]:
        with self._lock:
            return {key: self._rows[key] for key in self._keys}

    def apply(self, changes: Changes) -> None:
        with self._lock:
            for prefix in changes.clears:
                self._remove(*key_range(prefix))
            for key in changes.deletes:
                self._remove(key, key + "\x01")
            for key in changes.puts:
                if key not in self._rows:
                    insort(self._keys, key)
            self._rows.update(changes.puts)

    def _remove(self, low: str, high: str) -> None:
        span = slice(bisect_left(self._keys, low), bisect_left(self._keys, high))
        for key in self._keys[span]:
            del self._rows[key]
        del self._keys[span]
