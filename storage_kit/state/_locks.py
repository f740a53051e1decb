"""How processes share an embedded store: its locks, and the holds that rest on them and cost no commit.

A forked child inherits the locks, and is kept from using or harming them.
"""

import os
import secrets
import shutil
import sqlite3
import sys
import threading
import time
from _thread import LockType
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TypeAlias
from weakref import WeakSet

from _kit_core.disk import BINARY, patiently
from _kit_core.errors import UnsupportedError
from _kit_core.locks import PathLock, is_locked
from _kit_core.threads import Heartbeat
from _kit_core.values import digest
from storage_kit.state._engine import LOCK_WAIT, busy

SPAWN_INSTEAD = (
    "Close it before the fork or open it only afterwards, or start processes with multiprocessing's "
    '"spawn" method.'
)
_UNFINISHED_AGE = 3600
_LONGEST_PAUSE = 1.0
"""Seconds that a fork waits for calls to SQLite. One that takes longer is mostly waiting itself."""

_Identity: TypeAlias = tuple[int, int | Path]
"""Of a store's folder. Its path would not do: on macOS, it can be spelled in any case."""

_guard = threading.RLock()
"""Held over a fork, so that the child finds the records below whole."""
_connections: WeakSet[sqlite3.Connection] = WeakSet()
_fork_locks: WeakSet[LockType] = WeakSet()
_held_locks: list[LockType] = []
_users: Counter[_Identity] = Counter()
_raw_descriptors: dict[_Identity, list[int]] = {}
_inherited_files: set[_Identity] = set()


class Connection(sqlite3.Connection):
    """One that a forked child never closes: that could delete a log which others have written since."""

    def __init__(self, *arguments: object, **options: object) -> None:
        super().__init__(*arguments, **options)  # type: ignore[arg-type]
        with _guard:
            _connections.add(self)


def fork_lock() -> LockType:
    """To hold while a thread is in SQLite. A fork waits for it, or the child could inherit a locked mutex."""
    lock = threading.Lock()
    with _guard:
        _fork_locks.add(lock)
    return lock


class SharedFile:
    """One store's use of a SQLite file. The locks on that file belong to the process as a whole."""

    def __init__(self, path: Path) -> None:
        folder = path.parent.stat()
        self._identity: _Identity = folder.st_dev, folder.st_ino or path  # Some file systems number nothing.
        if self._identity in _inherited_files:
            # The child's SQLite would count on locks that only the parent has, and lose commits.
            raise UnsupportedError(
                f"The store at {path.parent} was open when this process was forked, so it cannot be opened "
                "here.",
                SPAWN_INSTEAD,
            )
        self.path = path
        with _guard:
            _users[self._identity] += 1

    def descriptor(self) -> int:
        """Closing a descriptor drops all of the process's locks, so it stays until the last user leaves."""
        with _guard:
            opened = _raw_descriptors.setdefault(self._identity, [])
            if not opened or not os.path.samestat(os.fstat(opened[-1]), self.path.stat()):
                opened.append(os.open(self.path, os.O_RDWR | BINARY))
            return opened[-1]

    def close(self) -> None:
        with _guard:
            _users[self._identity] -= 1
            if not _users[self._identity]:
                del _users[self._identity]
                for descriptor in _raw_descriptors.pop(self._identity, ()):
                    os.close(descriptor)


def _before_fork() -> None:
    with _guard:
        locks = list(_fork_locks)
    deadline = time.monotonic() + _LONGEST_PAUSE
    held = [lock for lock in locks if lock.acquire(timeout=max(0, deadline - time.monotonic()))]
    _guard.acquire()
    _held_locks[:] = held


def _in_parent() -> None:
    while _held_locks:
        _held_locks.pop().release()
    _guard.release()


def _in_child() -> None:
    global _guard
    _guard = threading.RLock()
    _fork_locks.clear()
    _held_locks.clear()
    _inherited_files.update(_users)
    for connection in _connections:
        _keep_for_ever(connection)


def _keep_for_ever(thing: object) -> None:
    """An ordinary reference would be dropped when the interpreter exits."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))


if sys.platform != "win32":
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)


@contextmanager
def locked(path: Path, wait: float = LOCK_WAIT) -> Iterator[None]:
    """Exclude other connections. The lock is on the folder or file itself, and ends if the process dies."""
    with closing(PathLock(path)) as lock:
        deadline = time.monotonic() + wait
        while not lock.try_acquire():
            if time.monotonic() >= deadline:
                raise busy(str(path))
            time.sleep(0.001)
        yield


class FileHolds:
    """Each connection has a folder under `holds/`, with a `pulse` file and a file for each owner.

    The lock on the pulse shows that the process exists, and its time shows that the process runs.
    """

    def __init__(self, store_folder: Path) -> None:
        self._root = store_folder / "holds"
        self._own = self._root / secrets.token_hex(8)
        self._pulse: PathLock | None = None
        self._heartbeat: Heartbeat | None = None

    def hold(self, owner: str, ttl: float) -> None:
        self._pulse = self._pulse or self._start()
        self._heartbeat = self._heartbeat or Heartbeat(self._pulse.touch)
        self._heartbeat.keep_within(ttl)
        self._pulse.touch()
        draft = self._own / "draft"
        patiently(draft.write_text, str(ttl))
        patiently(draft.replace, self._own / digest(owner))

    def release(self, owner: str) -> None:
        patiently((self._own / digest(owner)).unlink, missing_ok=True)

    def is_held(self, owner: str) -> bool:
        name = digest(owner)
        return any(patiently(self._is_held_by, folder, name) for folder in self._connections())

    def _is_held_by(self, folder: Path, name: str) -> bool:
        with suppress(FileNotFoundError, NotADirectoryError, ValueError):
            ttl = float((folder / name).read_text())
            pulse = folder / "pulse"
            return is_locked(pulse) and (folder == self._own or time.time() - pulse.stat().st_mtime < ttl)
        return False

    def close(self) -> None:
        if self._heartbeat:
            self._heartbeat.stop()
        if self._pulse:
            shutil.rmtree(self._own, ignore_errors=True)
            self._pulse.close()

    def _start(self) -> PathLock:
        self._sweep()
        self._root.mkdir(exist_ok=True)
        self._own.mkdir(exist_ok=True)
        return PathLock.on_new_file(self._own / "pulse")  # No sweep may take it for a dead one.

    def _connections(self) -> list[Path]:
        return list(self._root.iterdir()) if self._root.exists() else []

    def _sweep(self) -> None:
        for folder in self._connections():
            with suppress(OSError):
                try:
                    dead = not is_locked(folder / "pulse")
                except FileNotFoundError:
                    dead = time.time() - folder.stat().st_mtime > _UNFINISHED_AGE
                if dead:
                    shutil.rmtree(folder)
