"""Calls on files that differ by system. They block."""

import os
import re
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

OPEN_FILES_STAY = sys.platform == "win32"
"""Whether a program that has a file open can keep it from being deleted or replaced."""

if sys.platform == "win32":
    BINARY = os.O_BINARY
    _PATIENCE = 2.0

    def sync(path: Path) -> None:
        if not path.is_dir():  # A folder cannot be opened here. NTFS keeps changes of names in its journal.
            with patiently(path.open, "r+b") as file:
                os.fsync(file.fileno())

    def read_at(descriptor: int, size: int, offset: int, /) -> bytes:
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.read(descriptor, size)

    def write_at(descriptor: int, data: bytes, offset: int, /) -> int:
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.write(descriptor, data)

    def is_full(folder: str) -> bool:
        import shutil

        with suppress(OSError):
            return not shutil.disk_usage(folder).free
        return False

    def is_read_only(folder: Path | str) -> bool:
        """`os.access` ignores a folder's rights here, so a file is made that goes when it is closed."""
        try:
            os.close(
                os.open(Path(folder, f"._{os.urandom(8).hex()}"), os.O_CREAT | os.O_EXCL | os.O_TEMPORARY)
            )
        except OSError as error:
            return isinstance(error, PermissionError)
        return False

    def longest_path() -> int | None:
        import winreg

        settings = r"SYSTEM\CurrentControlSet\Control\FileSystem"
        with suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, settings) as key:
            if winreg.QueryValueEx(key, "LongPathsEnabled")[0]:
                return None
        return 259

    def _errno_of(code: int) -> int:
        return OSError(0, "", None, code).errno or 0

else:
    BINARY = 0
    """The flag without which `os.open` would translate the ends of lines."""
    _PATIENCE = 0.0

    def sync(path: Path) -> None:
        """Have a file's content, or a folder's names, reach the disk."""
        descriptor = os.open(path, os.O_RDONLY)
        try:
            flush(descriptor)
        finally:
            os.close(descriptor)

    def flush(descriptor: int) -> None:
        os.fsync(descriptor)
        if sys.platform == "darwin":  # There, `fsync` leaves the data in the drive's cache.
            import fcntl

            with suppress(OSError):  # Not every file system offers it.
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)

    # On Windows these two move the descriptor's position, so only one thread at a time may use it.
    read_at, write_at = os.pread, os.pwrite

    def is_full(folder: str) -> bool:
        with suppress(OSError):
            disk = os.statvfs(folder)
            return bool(disk.f_blocks and not disk.f_bavail) or bool(disk.f_files and not disk.f_favail)
        return False

    def is_read_only(folder: Path | str) -> bool:
        return not os.access(folder, os.W_OK)

    def longest_path() -> int | None:
        """The most characters in a path, where that is so few that people run into it."""
        return None

    def _errno_of(code: int) -> int:
        return code


def errnos_in(message: str) -> list[int]:
    """The `errno` of each failure that a library written in Rust quotes by the system's own number."""
    return [_errno_of(int(code)) for code in re.findall(r"os error (\d+)", message)]


def patiently(call: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
    """Open, replace or delete a file, which Windows refuses while a reader or a virus scanner has it open."""
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            return call(*arguments, **options)
        except PermissionError:
            if time.monotonic() >= deadline:
                raise
        time.sleep(0.005)
