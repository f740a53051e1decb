"""The SQLite file: its format, how it is opened and written, and what its errors mean."""

import errno
import os
import sqlite3
from collections.abc import Generator, Iterable
from contextlib import closing, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Final

from _kit_core.errors import InvalidConfigError, KitError
from storage_kit.state._folder import LOCK_WAIT, SQLITE_FILE, busy, claim_folder, disk_fault, locked, sync
from storage_kit.state._forks import Connection
from storage_kit.state._protocol import Entry
from storage_kit.state._rows import FORMAT_VERSION, Row, check_format, damaged, seal

_APPLICATION_ID: Final = int.from_bytes(b"AKit")

# Small values sit in the key's tree, so a key is stored once. Large ones there would slow every search.
_INLINE_BYTES: Final = 960
_SCHEMA: Final = f"""
BEGIN IMMEDIATE;
CREATE TABLE entries (
    key TEXT PRIMARY KEY, value BLOB, revision INTEGER NOT NULL, checksum INTEGER NOT NULL
) WITHOUT ROWID;
CREATE TABLE large_values (key TEXT PRIMARY KEY REFERENCES entries ON DELETE CASCADE, value BLOB NOT NULL);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
LOG_SIZE_LIMIT: Final = 1 << 20
# On macOS only a full sync gets past the drive's cache. Checkpoints are made in `_sqlite_log`.
_SETTINGS: Final = f"""
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
PRAGMA checkpoint_fullfsync = ON;
PRAGMA foreign_keys = ON;
PRAGMA secure_delete = ON;
PRAGMA cell_size_check = ON;
PRAGMA wal_autocheckpoint = 0;
PRAGMA journal_size_limit = {LOG_SIZE_LIMIT};
"""
SELECT_ROWS: Final = """
SELECT key, coalesce(value, (SELECT value FROM large_values WHERE key = entries.key)), revision, checksum
FROM entries
"""


def connect(file: Path, *, alone: bool = False) -> sqlite3.Connection:
    """A connection that is `alone` shuts others out, and so needs no disk space to share the log's index."""
    # SQLite cannot make a log in a read-only folder. If none was left, the file alone is the whole store.
    frozen = not os.access(file.parent, os.W_OK) and file.exists() and not Path(f"{file}-wal").exists()
    uri = file.as_uri() + ("?mode=ro&immutable=1" if frozen else "")
    connection = sqlite3.connect(
        uri, uri=True, timeout=LOCK_WAIT, isolation_level=None, check_same_thread=False, factory=Connection
    )
    try:
        connection.executescript(("PRAGMA locking_mode = EXCLUSIVE;" if alone else "") + _SETTINGS)
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def open_store(folder: Path, *, alone: bool = False) -> sqlite3.Connection:
    """Connect to the folder's store after checking its format, or making it if there is none."""
    with locked(folder):
        connection = connect(folder / SQLITE_FILE, alone=alone)
        try:
            _prepare(connection, folder)
        except BaseException:
            connection.close()
            raise
    return connection


def _prepare(connection: sqlite3.Connection, folder: Path) -> None:
    application, version, tables = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if application == _APPLICATION_ID:
        check_format(version, str(folder))
    elif application or version or tables:
        raise InvalidConfigError(
            f"{folder / SQLITE_FILE} is another program's database. Name a new or empty folder for the store."
        )
    else:
        connection.executescript("PRAGMA journal_mode = WAL;" + _SCHEMA)
        sync(folder)


def insert(connection: sqlite3.Connection, rows: Iterable[Row]) -> None:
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
            connection.executescript(_SCHEMA + "BEGIN;")
            insert(connection, (seal(*entry) for entry in entries))
            connection.commit()
            connection.executescript("PRAGMA journal_mode = WAL;")
        draft.replace(folder / SQLITE_FILE)
        sync(folder)
    except (sqlite3.Error, OSError) as error:
        raise explain(error, str(folder)) from error
    finally:
        if draft.exists():
            draft.unlink()


def lacks_space(error: Exception) -> bool:
    code = getattr(error, "sqlite_errorcode", 0)
    return code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMOPEN, sqlite3.SQLITE_IOERR_SHMSIZE)


def _is_full(folder: str) -> bool:
    with suppress(OSError):
        disk = os.statvfs(folder)
        return bool(disk.f_blocks and not disk.f_bavail) or bool(disk.f_files and not disk.f_favail)
    return False


def explain(error: Exception, place: str) -> KitError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
        return damaged(place, str(error))
    if isinstance(error, UnicodeDecodeError) or "Could not decode" in str(error):
        return damaged(place, "a key is not valid text")
    if code == sqlite3.SQLITE_BUSY:
        return busy(place)
    if lacks_space(error):
        return disk_fault(place, errno.ENOSPC, error)
    if code == sqlite3.SQLITE_READONLY or (code == sqlite3.SQLITE_CANTOPEN and not os.access(place, os.W_OK)):
        return disk_fault(place, errno.EROFS, error)
    if code in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_IOERR) and _is_full(place):
        return disk_fault(place, errno.ENOSPC, error)
    return disk_fault(place, getattr(error, "errno", None), error)
