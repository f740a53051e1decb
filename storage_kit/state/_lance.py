"""The Lance store: each commit is one append, and the table is rewritten as appends pile up.

Lance can make a row conditional but not a batch, so writers take turns under the folder's lock. Reads come
from a view in memory, which first catches up with whatever other processes have appended.
"""

import asyncio
import math
import re
import threading
from collections.abc import Callable, Generator, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import lancedb

from _kit_core.errors import InvalidConfigError, KitError
from _kit_core.values import first_line
from storage_kit.state._folder import LANCE_TABLE, claim_folder, disk_fault, locked, sync
from storage_kit.state._holds import FileHolds, MemoryHolds
from storage_kit.state._lance_log import FORMAT_KEY, SCHEMA, View, decode, encode
from storage_kit.state._protocol import Entry
from storage_kit.state._rows import Changes, Row, check_format, damaged
from storage_kit.state._store import StateStore

_MIN_APPENDS = 48


class LanceStateStore(StateStore):
    def __init__(self, path: Path | str | None) -> None:
        self._folder = folder = None if path is None else claim_folder(path, LANCE_TABLE)
        self._place = str(folder or ":memory:")
        self._view = View()
        self._table_lock = threading.Lock()
        # Lance's blocking API would leave a thread behind. Whoever holds the lock drives this loop instead.
        self._loop = asyncio.new_event_loop()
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
            raise self._typed(error) from error
        super().__init__(self._place, folder, FileHolds(folder) if folder else MemoryHolds())

    async def _open_table(self) -> Any:
        # The default caches would keep gigabytes of versions that are never read again.
        session = lancedb.Session(index_cache_size_bytes=1 << 20, metadata_cache_size_bytes=4 << 20)
        database = await lancedb.connect_async(self._folder or "memory://", session=session)
        name = Path(LANCE_TABLE).stem
        if not self._folder or not any(self._folder.glob(f"{LANCE_TABLE}/_versions/*.manifest")):
            if self._folder and any(self._folder.glob(f"{LANCE_TABLE}/data/*")):
                raise damaged(self._place, "its table has no manifest")
            return await database.create_table(name, schema=SCHEMA)
        table = await database.open_table(name)
        version = ((await table.schema()).metadata or {}).get(FORMAT_KEY)
        if version is None:
            raise InvalidConfigError(
                f"{self._place} holds another program's table. Name a new or empty folder for the store."
            )
        check_format(int(version), self._place)
        return table

    def _exclusive(self) -> AbstractContextManager[None]:
        return locked(self._folder) if self._folder else nullcontext()

    def _catch_up(self) -> None:
        if not self._folder:
            return
        with self._table_lock:
            self._run(self._table.checkout_latest())
            version = self._run(self._table.version())
            if version == self._version:
                return
            unseen = self._run(self._table.query().where(f"sequence > {self._sequence}").to_arrow())
            for sequence, changes in decode(unseen):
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

    async def _read(self, low: str, high: str, limit: int, reverse: bool) -> list[Entry]:
        if self._folder or self._abandoned:
            return await super()._read(low, high, limit, reverse)
        self._check_open()
        entries = self._entries(low, high, limit, reverse)  # Nobody else can write, so there is no I/O.
        await asyncio.sleep(0)
        return entries

    def _select(self, low: str, high: str, limit: int, reverse: bool) -> list[Row]:
        self._catch_up_without_waiting()
        return self._view.select(low, high, limit, reverse)

    def _write(self, keys: set[str], decide: Callable[[Mapping[str, int]], Changes]) -> None:
        with self._exclusive():
            self._catch_up()
            changes = decide(self._view.revisions(keys))
            if not changes:
                return
            with self._table_lock:
                self._version = self._run(self._table.add(encode(self._sequence + 1, changes))).version
                self._replay(self._sequence + 1, changes)
            self._holds_deleted_text |= bool(changes.clears or changes.deletes)
            if self._appends >= self._max_appends or (changes.clears and self._folder):
                with suppress(Exception):  # The commit has landed. A later one compacts instead.
                    self._compact()

    def _wipe(self) -> None:
        if self._folder and self._holds_deleted_text:
            with self._exclusive():
                self._catch_up()
                self._compact()

    def _compact(self) -> None:
        """Replace the log by one commit that clears everything and puts the live rows."""
        with self._table_lock:
            rows = encode(self._sequence + 1, Changes(clears={""}, puts=self._view.copy()))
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
            self._holds_deleted_text = False

    def _sync_newest(self) -> None:
        """Lance never syncs, and the old files must not go before their replacement is on the disk."""
        if self._folder:
            for part in ("data", "_versions"):
                folder = self._folder / LANCE_TABLE / part
                times = {file: file.stat().st_mtime_ns for file in folder.iterdir()}
                newest = sorted(times, key=times.__getitem__)[-4:]
                for path in (*newest, folder):
                    sync(path)

    def _snapshot(self) -> Generator[Row, None, None]:
        self._catch_up_without_waiting()
        yield from self._view.copy().values()

    def _disconnect(self) -> None:
        try:
            self._wipe()
        finally:
            with self._table_lock:
                self._table, self._view = None, View()
                self._close_loop()

    def _close_loop(self) -> None:
        self._run(self._loop.shutdown_default_executor())
        self._loop.close()

    def _explain(self, error: Exception) -> KitError:
        code = re.search(r"os error (\d+)", str(error))
        if code:
            return disk_fault(self._place, int(code[1]), error)
        return damaged(self._place, first_line(error))
