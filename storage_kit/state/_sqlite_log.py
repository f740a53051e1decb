"""Checkpoints of the write-ahead log, and wiping deleted text from the log and the file.

SQLite before 3.51.3 can lose commits if a checkpoint starts on a log that is already copied while another
connection's commit resets that log (sqlite.org/wal.html#walresetbug). Its automatic checkpoints are
therefore off. Ours take turns, and each either holds the write lock, so that nobody commits, or follows a
commit of the same turn, so that the log is not yet copied.
"""

import os
import sqlite3
import time
from array import array
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from _kit_core.errors import BusyError
from storage_kit.state._folder import LOCK_WAIT, locked
from storage_kit.state._forks import SharedFile
from storage_kit.state._rows import Changes
from storage_kit.state._sqlite_file import LOG_SIZE_LIMIT, connect
from storage_kit.state._sqlite_pages import Pages, pages_in_log

_CHECKPOINT_PAGES = 100
_PAGE_BYTES = 4096


class Log:
    """The log, for the thread that uses the connection `writing`."""

    def __init__(self, file: SharedFile, writing: sqlite3.Connection) -> None:
        self._file = file
        self._log = Path(f"{file.path}-wal")
        self._changed = _ChangedPages(file.path)
        self._writing = writing
        self._copying: sqlite3.Connection | None = None
        self._pages = 0.0
        """About how many this connection has added since its last checkpoint."""
        with suppress(OSError):  # Connections that each add little must not let it grow for ever.
            self._pages = _CHECKPOINT_PAGES if self._log.stat().st_size > LOG_SIZE_LIMIT else 0
        self._has_read_all = False
        """Other programs do not list the pages that they change, so the first wipe trusts no list."""

    @property
    def is_long(self) -> bool:
        return self._pages >= _CHECKPOINT_PAGES

    def count(self, changes: Changes) -> None:
        size = sum(len(row[1]) for row in changes.puts.values())
        self._pages += 1 + (len(changes.puts) + len(changes.deletes)) * 0.7 + 4 * size / _PAGE_BYTES

    def checkpoint(self) -> None:
        """Copy the log into the file, so that the next commit can start it afresh."""
        frames = 0
        # If this fails, the commit that follows says why, or the log only grows for a while.
        with self._write_lock(), suppress(BusyError, OSError, sqlite3.Error), locked(self._log, wait=0):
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
                "text is still in its files. Let that transaction end."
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
        with self._write_lock():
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
        self._pages = 0

    def _forget_cached_pages(self) -> None:
        """A cached page would bring its old bytes back. Any commit makes other connections drop theirs."""
        self._writing.execute("PRAGMA shrink_memory")
        self._writing.execute(f"PRAGMA user_version = {self._pragma('user_version')}")
        self._writing.commit()

    @contextmanager
    def _write_lock(self) -> Iterator[None]:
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


class _ChangedPages:
    """A file that lists the pages which any process has changed since the last wipe. Without it, all have."""

    def __init__(self, database: Path) -> None:
        self._database = database
        self._path = Path(f"{database}-changed")

    def start(self) -> None:
        with suppress(OSError):
            self._path.touch()

    def drop(self) -> None:
        self._path.unlink(missing_ok=True)

    def read(self) -> set[int] | None:
        try:
            return set(array("I", self._path.read_bytes()))
        except (FileNotFoundError, ValueError):
            return None

    def add(self, log: Path) -> None:
        try:
            with os.fdopen(os.open(self._path, os.O_WRONLY | os.O_APPEND), "ab") as file:
                file.write(array("I", pages_in_log(log)))
                # Once it has more entries than the database has pages, reading them all costs no more.
                is_useful = file.tell() < _PAGE_BYTES + self._database.stat().st_size / 1024
        except FileNotFoundError:
            return
        except OSError:
            is_useful = False
        if not is_useful:
            self.drop()
