"""The Lance store: each commit is one append, and the table is rewritten as appends pile up.

Lance can make a row conditional but not a batch, so writers take turns under the folder's lock. Reads come
from a view in memory, which first catches up with whatever other processes have appended.
"""

import asyncio
import math
import selectors
import sys
import threading
from bisect import bisect_left, insort
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, Final

import lancedb
import pyarrow as pa

from _kit_core.disk import OPEN_FILES_STAY, errnos_in, patiently, sync
from _kit_core.errors import InvalidConfigError, KitError
from _kit_core.values import first_line
from storage_kit.state._engine import FORMAT_VERSION, LocalEngine, check_format, disk_fault
from storage_kit.state._folder import LANCE_TABLE, claim_folder
from storage_kit.state._locks import FileHolds, locked
from storage_kit.state._protocol import Changes, Row, damaged, key_range

_MIN_APPENDS = 48
_FORMAT_KEY: Final = b"agents_kit.state.format"
_SCHEMA: Final = pa.schema(
    [
        ("sequence", pa.int64()),
        ("action", pa.string()),
        ("key", pa.string()),
        ("value", pa.large_binary()),
        ("revision", pa.int64()),
        ("checksum", pa.int64()),
    ],
    metadata={_FORMAT_KEY: str(FORMAT_VERSION)},
)


class _RestlessSelector(selectors.SelectSelector):
    """Wine can lose the byte by which Lance's thread wakes a selector, so this one wakes by itself too."""

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        return super().select(0.1 if timeout is None else timeout)


def _private_loop() -> asyncio.AbstractEventLoop:
    """Not Windows' default loop, which keeps a read pending that belongs to the thread that began it."""
    return asyncio.SelectorEventLoop(_RestlessSelector() if sys.platform == "win32" else None)


class LanceEngine(LocalEngine):
    kind = "Lance"

    def __init__(self, path: Path | str | None) -> None:
        self.folder = folder = None if path is None else claim_folder(path, LANCE_TABLE)
        self.place = str(folder or ":memory:")
        self.holds = FileHolds(folder) if folder else MemoryHolds()
        self.in_memory = folder is None
        self._view = View()
        self._table_lock = threading.Lock()
        # Lance's blocking API would leave a thread behind. Whoever holds the lock drives this loop instead.
        self._loop = _private_loop()
        self._run = self._loop.run_until_complete
        self._version = self._sequence = self._appends = 0
        self._max_appends = _MIN_APPENDS
        self._holds_deleted_text = False
        try:
            with self._exclusive():
                self._table = self._run(self._open_table())
                self._catch_up()
        except Exception as error:
            self._close_loop()
            raise self.explain(error) from error

    async def _open_table(self) -> Any:
        # The default caches would keep gigabytes of versions that are never read again.
        session = lancedb.Session(index_cache_size_bytes=1 << 20, metadata_cache_size_bytes=4 << 20)
        database = await lancedb.connect_async(self.folder or "memory://", session=session)
        name = Path(LANCE_TABLE).stem
        if not self.folder or not any(self.folder.glob(f"{LANCE_TABLE}/_versions/*.manifest")):
            if self.folder and any(self.folder.glob(f"{LANCE_TABLE}/data/*")):
                raise damaged(self.place, "its table has no manifest")
            return await database.create_table(name, schema=_SCHEMA)
        table = await database.open_table(name)
        version = ((await table.schema()).metadata or {}).get(_FORMAT_KEY)
        if version is None:
            raise InvalidConfigError(
                f"{self.place} holds another program's table.", "Name a new or empty folder for the store."
            )
        check_format(int(version), self.place)
        return table

    def _exclusive(self) -> AbstractContextManager[None]:
        return locked(self.folder) if self.folder else nullcontext()

    def _catch_up(self) -> None:
        if not self.folder:
            return
        with self._table_lock:
            self._run(self._table.checkout_latest())
            version = self._run(self._table.version())
            if version == self._version:
                return
            unseen = self._run(self._table.query().where(f"sequence > {self._sequence}").to_arrow())
            for sequence, changes in _decode(unseen):
                self._replay(sequence, changes)
            self._version = version

    def _catch_up_without_waiting(self) -> None:
        try:
            self._catch_up()
        except Exception:  # A rewrite may have removed files under this read. It cannot under the lock.
            with self._exclusive():
                self._catch_up()

    def _replay(self, sequence: int, changes: Changes) -> None:
        self._view.apply(changes)
        self._sequence = sequence
        self._appends = 0 if "" in changes.clears else self._appends + 1

    def select(self, low: str, high: str, limit: int, reverse: bool) -> list[Row]:
        self._catch_up_without_waiting()
        return self._view.select(low, high, limit, reverse)

    def write(self, keys: set[str], decide: Callable[[Mapping[str, int]], Changes]) -> None:
        with self._exclusive():
            self._catch_up()
            changes = decide(self._view.revisions(keys))
            if not changes:
                return
            with self._table_lock:
                self._version = self._run(self._table.add(_encode(self._sequence + 1, changes))).version
                self._replay(self._sequence + 1, changes)
            self._holds_deleted_text |= bool(changes.clears or changes.deletes)
            if self._appends >= self._max_appends or (changes.clears and self.folder):
                with suppress(Exception):  # The commit has landed. A later one compacts instead.
                    self._compact()

    def wipe(self) -> None:
        if self.folder and self._holds_deleted_text:
            with self._exclusive():
                self._catch_up()
                self._compact()

    def _compact(self) -> None:
        """Replace the log by one commit that clears everything and puts the live rows."""
        with self._table_lock:
            replaced = (
                list(self.folder.glob(f"{LANCE_TABLE}/data/*")) if self.folder and OPEN_FILES_STAY else []
            )
            rows = _encode(self._sequence + 1, Changes(clears={""}, puts=self._view.copy()))
            self._version = self._run(self._table.add(rows, mode="overwrite")).version
            self._sequence += 1
            self._appends = 0
            # Appends slow as they pile up, and rewrites as the store grows. This balances the two.
            self._max_appends = max(_MIN_APPENDS, math.isqrt(rows.nbytes // 1000))
            self._sync_newest()
            # Zero would draw a warning about concurrent readers, which retry here.
            self._run(
                self._table.optimize(cleanup_older_than=timedelta(milliseconds=1), delete_unverified=True)
            )
            for file in replaced:  # Lance says nothing of a file that it could not delete.
                patiently(file.unlink, missing_ok=True)
            self._holds_deleted_text = False

    def _sync_newest(self) -> None:
        """Lance never syncs, and the old files must not go before their replacement is on the disk."""
        if self.folder:
            for part in ("data", "_versions"):
                folder = self.folder / LANCE_TABLE / part
                times = {file: file.stat().st_mtime_ns for file in folder.iterdir()}
                since = min(sorted(times.values())[-4:], default=0)  # A coarse clock gives many one time.
                newest = [file for file, written in times.items() if written >= since]
                for path in (*newest, folder):
                    sync(path)

    def snapshot(self) -> Generator[Row, None, None]:
        self._catch_up_without_waiting()
        yield from self._view.copy().values()

    def close(self) -> None:
        try:
            self.wipe()
        finally:
            with self._table_lock:
                self._table, self._view = None, View()
                self._close_loop()

    def _close_loop(self) -> None:
        self._run(self._loop.shutdown_default_executor())
        self._loop.close()

    def _explain_own(self, error: Exception) -> KitError:
        if codes := errnos_in(str(error)):
            return disk_fault(self.place, codes[0], error)
        return damaged(self.place, first_line(error))


class MemoryHolds:
    """Only this process can see a store in memory, so its holds never lapse."""

    def __init__(self) -> None:
        self._owners: set[str] = set()

    def hold(self, owner: str, ttl: float) -> None:
        self._owners.add(owner)

    def release(self, owner: str) -> None:
        self._owners.discard(owner)

    def is_held(self, owner: str) -> bool:
        return owner in self._owners

    def close(self) -> None:
        self._owners.clear()


def _encode(sequence: int, changes: Changes) -> Any:
    """The Arrow rows of one commit."""
    rows = [("clear", prefix, b"", 0, 0) for prefix in changes.clears]
    rows += [("delete", key, b"", 0, 0) for key in changes.deletes]
    rows += [("put", *row) for row in changes.puts.values()]
    return pa.table([[sequence] * len(rows), *zip(*rows, strict=True)], schema=_SCHEMA)


def _decode(table: Any) -> list[tuple[int, Changes]]:
    """The commits that Arrow rows hold, oldest first."""
    commits: dict[int, Changes] = {}
    columns = (table[name].to_pylist() for name in _SCHEMA.names)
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
