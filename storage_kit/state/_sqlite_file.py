"""The file of a SQLite store: its schema, connecting to it, and what its faults mean."""

import errno
import sqlite3
from pathlib import Path
from typing import Final
from urllib.parse import quote

from _kit_core.disk import is_full, is_read_only, sync
from _kit_core.errors import InvalidConfigError, KitError
from storage_kit.state._engine import FORMAT_VERSION, LOCK_WAIT, busy, check_format, disk_fault
from storage_kit.state._folder import SQLITE_FILE
from storage_kit.state._locks import Connection, locked
from storage_kit.state._protocol import damaged

_APPLICATION_ID: Final = int.from_bytes(b"AKit")
SCHEMA: Final = f"""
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
_CACHED_STATEMENTS: Final = 16
"""Each size of a shared commit is another statement, and the large ones seldom come twice."""
# On macOS only a full sync gets past the drive's cache. Checkpoints are made by `Log`. The cache is small,
# since a commit by any other connection empties it, and the system keeps the file's pages too.
_SETTINGS: Final = f"""
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
PRAGMA checkpoint_fullfsync = ON;
PRAGMA foreign_keys = ON;
PRAGMA secure_delete = ON;
PRAGMA cell_size_check = ON;
PRAGMA cache_size = 64;
PRAGMA wal_autocheckpoint = 0;
PRAGMA journal_size_limit = {LOG_SIZE_LIMIT};
"""


def connect(file: Path, *, alone: bool = False) -> sqlite3.Connection:
    """A connection that is `alone` shuts others out, and so needs no disk space to share the log's index."""
    # SQLite cannot make a log in a read-only folder. If none was left, the file alone is the whole store.
    frozen = file.exists() and not Path(f"{file}-wal").exists() and is_read_only(file.parent)
    # Not `as_uri`, which would give a Windows share as a host, and SQLite takes none.
    uri = f"file:{quote(bytes(file), safe='')}" + ("?mode=ro&immutable=1" if frozen else "")
    connection = sqlite3.connect(
        uri,
        uri=True,
        timeout=LOCK_WAIT,
        isolation_level=None,
        check_same_thread=False,
        factory=Connection,
        cached_statements=_CACHED_STATEMENTS,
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
            f"{folder / SQLITE_FILE} is another program's database.",
            "Name a new or empty folder for the store.",
        )
    else:
        connection.executescript("PRAGMA journal_mode = WAL;" + SCHEMA)
        sync(folder)


def lacks_space(error: Exception) -> bool:
    code = getattr(error, "sqlite_errorcode", 0)
    return code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMOPEN, sqlite3.SQLITE_IOERR_SHMSIZE)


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
    if code == sqlite3.SQLITE_READONLY or (code == sqlite3.SQLITE_CANTOPEN and is_read_only(place)):
        return disk_fault(place, errno.EROFS, error)
    if code in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_IOERR) and is_full(place):
        return disk_fault(place, errno.ENOSPC, error)
    return disk_fault(place, getattr(error, "errno", None), error)
