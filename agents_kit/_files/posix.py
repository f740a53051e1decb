"""Confined access on Linux and macOS, where each name is opened relative to its folder's descriptor."""

import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from _kit_core import disk
from agents_kit._files.names import as_stored, is_same_entry

assert sys.platform != "win32"

EXACT_NAMES = sys.platform != "darwin"
"""Whether a path without links is the only one that leads to its file."""


def everywhere() -> list[Path]:
    return [Path("/")]


def for_system(path: Path) -> Path:
    """An absolute path in the form to hand to the system."""
    return path


def locate(cwd: Path, name: str) -> Path:
    """The absolute path that a name stands for. Nothing is touched."""
    return cwd / os.path.expanduser(name)  # noqa: PTH111 (Path raises on ~unknown)


def real(path: Path) -> Path:
    """A trusted path without links, spelled as it is stored."""
    try:
        place = Path(os.path.realpath(path))
    except OSError:  # A link changed as it was read. Any that is left will stop the path from being opened.
        place = Path(os.path.normpath(path))
    return place if EXACT_NAMES else as_stored(place)


def follow(path: Path, admit: Callable[[Path], Path | None]) -> Path | None:
    """`real` for a path that is not trusted. To look one up does no harm here, so `admit` is not asked."""
    return real(path)


def is_same_place(one: Path, other: Path) -> bool:
    """On macOS a folder also has a second path without links, under /System/Volumes/Data."""
    return is_same_entry(one, other)


def is_link(path: Path | os.DirEntry[str]) -> bool:
    return path.is_symlink()


class Folder:
    """An open folder. Nothing that is done in it follows a link."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self.path = path
        self.descriptor: int | None = descriptor

    def entries(self) -> AbstractContextManager[Iterator[os.DirEntry[str]]]:
        return os.scandir(self.descriptor)

    def status(self, name: str) -> os.stat_result:
        return os.stat(name, dir_fd=self.descriptor, follow_symlinks=False)

    def open(self, name: str) -> int:
        """A descriptor to read from."""
        # Without O_NONBLOCK, opening a named pipe would wait for ever.
        return os.open(name or ".", os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=self.descriptor)

    def remove(self, name: str) -> None:
        os.unlink(name, dir_fd=self.descriptor)

    def replace(self, name: str, content: bytes) -> None:
        """Give a file new content in one step, keeping its mode and, where that is allowed, its owner."""
        assert self.descriptor is not None
        draft = f".agents-kit-{os.urandom(8).hex()}.tmp"
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=self.descriptor)
        try:
            with os.fdopen(descriptor, "wb") as file:
                with suppress(FileNotFoundError):
                    _inherit(descriptor, self.status(name))
                file.write(content)
                file.flush()
                disk.flush(descriptor)
            os.replace(draft, name, src_dir_fd=self.descriptor, dst_dir_fd=self.descriptor)
        except BaseException:
            self.remove(draft)
            raise
        disk.flush(self.descriptor)


@contextmanager
def open_folder(path: Path, may_create: Callable[[Path], bool] | None = None) -> Iterator[Folder]:
    """Open a resolved folder, making those on the way that are missing where `may_create` allows."""
    passing = os.O_DIRECTORY | os.O_NOFOLLOW | getattr(os, "O_PATH", 0)  # O_PATH needs no right to list.
    folder = os.open("/", passing)
    try:
        for depth, name in enumerate(path.parts[1:], start=2):
            if may_create and may_create(Path(*path.parts[:depth])):
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
            parent, folder = folder, os.open(name, passing, dir_fd=folder)
            os.close(parent)
        parent, folder = folder, os.open(".", os.O_DIRECTORY, dir_fd=folder)
        os.close(parent)
        yield Folder(path, folder)
    finally:
        os.close(folder)


def is_writable(path: Path) -> bool:
    return os.access(path, os.W_OK)


def require_unused(path: Path) -> None:
    """Raise if another program keeps a file from being replaced, which none can here."""


def is_in_use(error: OSError) -> bool:
    return False


def _inherit(descriptor: int, old: os.stat_result) -> None:
    if stat.S_ISREG(old.st_mode):
        with suppress(OSError):
            os.fchown(descriptor, old.st_uid, old.st_gid)
        os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
