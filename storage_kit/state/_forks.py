"""What a forked child inherits from open stores, and how it is kept from using or harming that."""

import os
import sqlite3
import threading
import time
from collections import Counter
from pathlib import Path
from weakref import WeakSet

from _kit_core.errors import UnsupportedError

SPAWN_INSTEAD = 'Start processes with multiprocessing\'s "spawn" method, and open the store in each.'
_LONGEST_PAUSE = 1.0
"""Seconds that a fork waits for calls to SQLite. One that takes longer is mostly waiting itself."""

_guard = threading.RLock()
"""Held over a fork, so that the child finds the records below whole."""
_lock_descriptors: set[int] = set()
_connections: WeakSet[sqlite3.Connection] = WeakSet()
_gates: WeakSet["Gate"] = WeakSet()
_closed_gates: list["Gate"] = []
_users: Counter[Path] = Counter()
_raw_descriptors: dict[Path, list[int]] = {}
_inherited_files: set[Path] = set()


def open_for_locking(path: Path, flags: int) -> int:
    """A descriptor that forked children close, so that its `flock` ends with this process."""
    with _guard:
        descriptor = os.open(path, flags, 0o666)
        _lock_descriptors.add(descriptor)
    return descriptor


def close_lock(descriptor: int) -> None:
    with _guard:
        _lock_descriptors.discard(descriptor)
        os.close(descriptor)


class Connection(sqlite3.Connection):
    """One that a forked child never closes: that could delete a log which others have written since."""

    def __init__(self, *arguments: object, **options: object) -> None:
        super().__init__(*arguments, **options)  # type: ignore[arg-type]
        with _guard:
            _connections.add(self)


class Gate:
    """Held while a thread is in SQLite. A fork waits for it, or the child could inherit a locked mutex."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        with _guard:
            _gates.add(self)


class SharedFile:
    """One store's use of a SQLite file. The locks on that file belong to the process as a whole."""

    def __init__(self, path: Path) -> None:
        if path in _inherited_files:
            # The child's SQLite would count on locks that only the parent has, and lose commits.
            raise UnsupportedError(
                f"The store at {path.parent} was open when this process was forked, so it cannot be opened "
                f"here. {SPAWN_INSTEAD}"
            )
        self.path = path
        with _guard:
            _users[path] += 1

    def descriptor(self) -> int:
        """Closing a descriptor drops all of the process's locks, so it stays until the last user leaves."""
        with _guard:
            opened = _raw_descriptors.setdefault(self.path, [])
            if not opened or not os.path.samestat(os.fstat(opened[-1]), self.path.stat()):
                opened.append(os.open(self.path, os.O_RDWR))
            return opened[-1]

    def close(self) -> None:
        with _guard:
            _users[self.path] -= 1
            if not _users[self.path]:
                del _users[self.path]
                for descriptor in _raw_descriptors.pop(self.path, ()):
                    os.close(descriptor)


def _before_fork() -> None:
    with _guard:
        gates = list(_gates)
    deadline = time.monotonic() + _LONGEST_PAUSE
    closed = [gate for gate in gates if gate.lock.acquire(timeout=max(0, deadline - time.monotonic()))]
    _guard.acquire()
    _closed_gates[:] = closed


def _in_parent() -> None:
    while _closed_gates:
        _closed_gates.pop().lock.release()
    _guard.release()


def _in_child() -> None:
    global _guard
    _guard = threading.RLock()
    _gates.clear()
    _closed_gates.clear()
    _inherited_files.update(_users)
    while _lock_descriptors:
        os.close(_lock_descriptors.pop())
    for connection in _connections:
        _keep_for_ever(connection)


def _keep_for_ever(thing: object) -> None:
    """An ordinary reference would be dropped when the interpreter exits."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))


os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
