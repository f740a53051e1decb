"""Holds of the embedded stores, which cost no commit."""

import fcntl
import hashlib
import os
import secrets
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from storage_kit.state._folder import try_lock
from storage_kit.state._forks import close_lock, open_for_locking
from storage_kit.state._threads import Heartbeat

_UNFINISHED_AGE = 3600


class Holds(Protocol):
    """The holds of one connection. Calls may block."""

    def hold(self, owner: str, ttl: float) -> None: ...
    def release(self, owner: str) -> None: ...
    def is_held(self, owner: str) -> bool: ...
    def close(self) -> None: ...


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


class FileHolds:
    """Each connection has a folder under `holds/`, with a `pulse` file and a file for each owner.

    The lock on the pulse shows that the process exists, and its time shows that the process runs.
    """

    def __init__(self, store_folder: Path) -> None:
        self._root = store_folder / "holds"
        self._own = self._root / secrets.token_hex(8)
        self._pulse = -1
        self._heartbeat: Heartbeat | None = None

    def hold(self, owner: str, ttl: float) -> None:
        self._heartbeat = self._heartbeat or self._start()
        self._heartbeat.keep_within(ttl)
        self._beat()
        draft = self._own / "draft"
        draft.write_text(str(ttl))
        draft.replace(self._own / _file_name(owner))

    def release(self, owner: str) -> None:
        (self._own / _file_name(owner)).unlink(missing_ok=True)

    def is_held(self, owner: str) -> bool:
        name = _file_name(owner)
        for folder in self._connections():
            with suppress(FileNotFoundError, NotADirectoryError, ValueError):
                ttl = float((folder / name).read_text())
                pulse = folder / "pulse"
                if _is_locked(pulse) and (folder == self._own or time.time() - pulse.stat().st_mtime < ttl):
                    return True
        return False

    def close(self) -> None:
        if self._heartbeat:
            self._heartbeat.stop()
            shutil.rmtree(self._own, ignore_errors=True)
            close_lock(self._pulse)

    def _start(self) -> Heartbeat:
        self._sweep()
        self._root.mkdir(exist_ok=True)
        self._own.mkdir(exist_ok=True)
        # The pulse gets its name once it is locked, so that no sweep takes it for a dead one.
        draft = self._own / "draft"
        self._pulse = open_for_locking(draft, os.O_CREAT | os.O_WRONLY)
        fcntl.flock(self._pulse, fcntl.LOCK_EX)
        draft.replace(self._own / "pulse")
        return Heartbeat(self._beat)

    def _beat(self) -> None:
        os.utime(self._pulse)

    def _connections(self) -> list[Path]:
        return list(self._root.iterdir()) if self._root.exists() else []

    def _sweep(self) -> None:
        for folder in self._connections():
            with suppress(OSError):
                try:
                    dead = not _is_locked(folder / "pulse")
                except FileNotFoundError:
                    dead = time.time() - folder.stat().st_mtime > _UNFINISHED_AGE
                if dead:
                    shutil.rmtree(folder)


def _file_name(owner: str) -> str:
    return hashlib.sha256(owner.encode()).hexdigest()[:32]


def _is_locked(pulse: Path) -> bool:
    descriptor = open_for_locking(pulse, os.O_RDONLY)
    try:
        return not try_lock(descriptor, fcntl.LOCK_SH)
    finally:
        close_lock(descriptor)
