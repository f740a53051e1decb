"""Locks on folders and files, which leave nothing on the disk and end when their process dies.

They exclude other holders of the same lock, in any thread or process of this machine, and no other access.
POSIX has `flock` for that. Windows cannot lock a folder, and its locks on files bar readers, so a lock there
is the only instance of a pipe that is named after the path. Nothing is ever sent through it.
"""

import os
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Self

if sys.platform == "win32":
    import _winapi
    from hashlib import sha256

    _PIPE_REJECT_REMOTE_CLIENTS = 8
    _ERROR_FILE_NOT_FOUND, _ERROR_ACCESS_DENIED = 2, 5

    def _pipe_name(path: Path) -> str:
        """Python's versions number the same file differently, so the name rests on the resolved path."""
        resolved = os.path.normcase(os.path.realpath(path))
        plain = resolved.replace("\\\\?\\unc\\", "\\\\").removeprefix("\\\\?\\")
        return rf"\\.\pipe\agents-kit-lock-{sha256(os.fsencode(plain)).hexdigest()}"

    class PathLock:
        """As on POSIX, below. A `descriptor` is not needed."""

        def __init__(self, path: Path, descriptor: int | None = None) -> None:
            self._path, self._name = path, _pipe_name(path)
            self._pipe: int | None = None

        @classmethod
        def on_new_file(cls, path: Path) -> Self:
            lock = cls(path)
            lock.try_acquire()  # The name can be locked before it is a file's.
            try:
                path.touch()
            except OSError:
                lock.close()
                raise
            return lock

        def try_acquire(self) -> bool:
            mode = _winapi.PIPE_ACCESS_INBOUND | _winapi.FILE_FLAG_FIRST_PIPE_INSTANCE
            try:
                self._pipe = _winapi.CreateNamedPipe(
                    self._name, mode, _PIPE_REJECT_REMOTE_CLIENTS, 1, 0, 0, 0, _winapi.NULL
                )
            except OSError as error:
                if error.winerror not in (_ERROR_ACCESS_DENIED, _winapi.ERROR_PIPE_BUSY):
                    raise
                return False
            return True

        def touch(self) -> None:
            with suppress(FileNotFoundError):
                os.utime(self._path)

        def close(self) -> None:
            pipe, self._pipe = self._pipe, None
            if pipe is not None:
                _winapi.CloseHandle(pipe)

    def is_locked(path: Path) -> bool:
        path.stat()  # A missing path raises, as on POSIX.
        try:
            _winapi.WaitNamedPipe(_pipe_name(path), 1)
        except OSError as error:
            return error.winerror != _ERROR_FILE_NOT_FOUND
        return True

else:
    import fcntl

    _guard = threading.RLock()
    """Held over a fork, so that the child finds the set below whole."""
    _descriptors: set[int] = set()
    """A forked child closes these, so that their locks end with this process."""

    def _open(path: Path, flags: int = os.O_RDONLY) -> int:
        with _guard:
            descriptor = os.open(path, flags, 0o666)
            _descriptors.add(descriptor)
        return descriptor

    def _close(descriptor: int) -> None:
        with _guard:
            _descriptors.discard(descriptor)
            os.close(descriptor)

    def _in_child() -> None:
        while _descriptors:
            os.close(_descriptors.pop())
        _guard.release()

    os.register_at_fork(before=_guard.acquire, after_in_parent=_guard.release, after_in_child=_in_child)

    def _try_flock(descriptor: int, mode: int) -> bool:
        try:
            fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    class PathLock:
        """One holder's claim on a folder or file that exists. It has to be closed, whether acquired or not.

        A caller that has the path open may lend its `descriptor`, which it closes itself, after the lock.
        """

        def __init__(self, path: Path, descriptor: int | None = None) -> None:
            self._is_lent = descriptor is not None
            self._descriptor = _open(path) if descriptor is None else descriptor

        @classmethod
        def on_new_file(cls, path: Path) -> Self:
            """Make an empty file that nobody ever finds unlocked before the lock is closed."""
            draft = path.with_name("draft")
            lock = cls(draft, _open(draft, os.O_CREAT | os.O_WRONLY))
            lock._is_lent = False
            try:
                fcntl.flock(lock._descriptor, fcntl.LOCK_EX)
                draft.replace(path)
            except OSError:
                lock.close()
                raise
            return lock

        def try_acquire(self) -> bool:
            """Take the lock without waiting, or say that another has it."""
            return _try_flock(self._descriptor, fcntl.LOCK_EX)

        def touch(self) -> None:
            """Set the time of the file to now."""
            os.utime(self._descriptor)

        def close(self) -> None:
            with suppress(OSError):  # A child that is just starting may share the descriptor.
                fcntl.flock(self._descriptor, fcntl.LOCK_UN)
            if not self._is_lent:
                _close(self._descriptor)

    def is_locked(path: Path) -> bool:
        """Whether anyone holds the lock on a path that exists. Those who only ask do not see each other."""
        descriptor = _open(path)
        try:
            return not _try_flock(descriptor, fcntl.LOCK_SH)
        finally:
            _close(descriptor)
