"""The folder of an embedded store: what may be in it, its lock, and its faults."""

import errno
import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Final

from _kit_core.errors import BusyError, IntegrationError, InvalidConfigError, KitError, NotFoundError
from _kit_core.values import first_line
from storage_kit.state._forks import close_lock, open_for_locking

SQLITE_FILE: Final = "state.sqlite3"
LANCE_TABLE: Final = "state.lance"
LOCK_WAIT: Final = 30.0
"""Seconds to wait for another process to finish writing."""

_KINDS: Final = {SQLITE_FILE: "Sqlite", LANCE_TABLE: "Lance"}
_LITTER: Final = frozenset(
    {".DS_Store", ".directory", ".gitignore", ".gitkeep", ".keep", "Thumbs.db", "desktop.ini", "lost+found"}
)


def claim_folder(path: Path | str, marker: str | None) -> Path:
    """Resolve a folder that is missing, is empty or holds the store `marker`, and make sure it exists."""
    try:
        folder = Path(path).expanduser().resolve()
        if not folder.is_dir():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            sync(folder.parent)
        names = sorted(item.name for item in folder.iterdir() if not _is_litter(item.name))
        # Looked for after the listing, since another process may be making the store right now.
        if not names or (marker and (folder / marker).exists()):
            return folder
    except (FileExistsError, NotADirectoryError):
        raise InvalidConfigError(f"The store path {path} is a file, or lies in one. Name a folder.") from None
    except (OSError, RuntimeError) as error:
        cause = getattr(error, "strerror", error)
        raise InvalidConfigError(
            f"The store folder {path} cannot be used ({cause}). Name a folder that you can write to."
        ) from error
    kind = next((_KINDS[name] for name in names if name in _KINDS), None)
    if marker and kind:
        raise InvalidConfigError(
            f"The folder {folder} holds a {kind} store. Open it with {kind}StateStoreConfig, or name another."
        )
    raise InvalidConfigError(
        f"The folder {folder} holds other files, such as {names[0]!r}. "
        "Name a new or empty folder for the store."
    )


def require_store(path: Path | str) -> None:
    folder = Path(os.path.expanduser(path))  # noqa: PTH111 (Path raises on ~unknown)
    if not any((folder / marker).exists() for marker in _KINDS):
        raise NotFoundError(f"There is no store in {path}. Check the path.")


def _is_litter(name: str) -> bool:
    return name in _LITTER or name.startswith("._")


@contextmanager
def locked(path: Path, wait: float = LOCK_WAIT) -> Iterator[None]:
    """Exclude other connections. The lock is on the folder or file itself, and ends if the process dies."""
    descriptor = open_for_locking(path, os.O_RDONLY)
    try:
        deadline = time.monotonic() + wait
        while not try_lock(descriptor, fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                raise busy(str(path))
            time.sleep(0.001)
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # A child that is just starting may share the descriptor.
        close_lock(descriptor)


def try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def busy(place: str) -> BusyError:
    return BusyError(
        f"Another process has kept the store at {place} locked for {LOCK_WAIT:g} s. Resume or end it."
    )


def disk_fault(place: str, code: int | None, cause: object) -> KitError:
    """The error for a failure whose `errno` is `code`."""
    if code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return IntegrationError(f"The disk that holds {place} is full. Free some space and try again.")
    if code in (errno.EACCES, errno.EPERM, errno.EROFS):
        return IntegrationError(f"The store at {place} is read-only or forbidden. Make it writable.")
    return IntegrationError(
        f"The store at {place} failed ({first_line(cause)}). Check its disk's free space and permissions."
    )
