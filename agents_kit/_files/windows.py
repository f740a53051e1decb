"""Confined access on Windows, which opens files only by their whole paths.

So each folder on the way is held open, which keeps it from being renamed or replaced, and must not be a link.
The system is then asked where the opened file really is. `posix` describes the functions that both have.
"""

import errno
import msvcrt
import os
import re
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from _kit_core.disk import patiently
from agents_kit._files import win32
from agents_kit._files.names import folded, windows_path, with_prefix, without_prefix

assert sys.platform == "win32"

EXACT_NAMES = False
_MOST_LINKS = 63
_STANDS_FOR_A_NAME = 0x20000000
"""Set in the tags of symbolic links and junctions, but not in those of files that lie in the cloud."""
_WHOLE_VOLUME = re.compile(r"\\\\\?\\Volume\{[^\\]*\}\\?")
_IN_USE = (32, 33)  # ERROR_SHARING_VIOLATION, ERROR_LOCK_VIOLATION
_KEPT_ATTRIBUTES = (
    stat.FILE_ATTRIBUTE_READONLY
    | stat.FILE_ATTRIBUTE_HIDDEN
    | stat.FILE_ATTRIBUTE_SYSTEM
    | stat.FILE_ATTRIBUTE_ENCRYPTED
    | stat.FILE_ATTRIBUTE_NOT_CONTENT_INDEXED
)


def everywhere() -> list[Path]:
    """Shares are left out, since Windows offers the user's credentials to any host that a path names."""
    return win32.drives()


def for_system(path: Path) -> Path:
    return Path(with_prefix(path))


def locate(cwd: Path, name: str) -> Path:
    # Windows would take any name that starts with a tilde, such as Office's ~$a.docx, for a user's.
    is_at_home = re.match(r"~(?:[/\\]|$)", name)
    return Path(windows_path(cwd, os.path.expanduser(name) if is_at_home else name))  # noqa: PTH111


def real(path: Path) -> Path:
    place = Path(os.path.abspath(path))  # noqa: PTH100 (it also drops trailing dots, as Windows does)
    try:
        return Path(without_prefix(os.path.realpath(with_prefix(place))))
    except OSError:
        return Path(without_prefix(str(place)))


def follow(path: Path, admit: Callable[[Path], Path | None]) -> Path | None:
    """Links are read one by one. Before a path is touched, `admit` gives its spelling or refuses it."""
    for _ in range(_MOST_LINKS):
        if (admitted := admit(path)) is None:
            return None
        path, is_final = _up_to_link(admitted)
        if is_final:
            return locate(path, str(path))  # A link may have brought in the name of a stream or a device.
    return admit(path)  # The links go in a circle, so opening it fails.


def _up_to_link(path: Path) -> tuple[Path, bool]:
    """The path with its first link replaced and `False`, or if it has none, as it is stored and `True`."""
    with ExitStack() as stack:
        deepest: tuple[int, Path] | None = None
        for place in _way_to(path):
            try:
                with suppress(PermissionError):  # Even a file in use opens when no access is asked for.
                    deepest = stack.enter_context(win32.opened(place, 0, win32.SHARE_ALL)), place
                    stack.enter_context(_held(place))
                if target := _link_target(place):
                    return Path(os.path.normpath(place.parent / target / path.relative_to(place))), False
            except PermissionError:  # Passing through a folder needs no right to look at it.
                continue
            except OSError:
                break
        with suppress(OSError):  # Opening it will fail in the same way.
            if deepest:
                return win32.final_path(deepest[0]) / path.relative_to(deepest[1]), True
        return path, True


def is_same_place(one: Path, other: Path) -> bool:
    return folded(str(one)) == folded(str(other))


def is_link(path: Path | os.DirEntry[str]) -> bool:
    try:
        if isinstance(path, Path):
            return _link_target(path) is not None
        # The listing has the attributes, so most entries cost no further call.
        if not path.stat(follow_symlinks=False).st_file_attributes & stat.FILE_ATTRIBUTE_REPARSE_POINT:
            return False
        place = Path(without_prefix(path.path))
        return _link_target(place) is not None or real(place) != place
    except OSError as error:
        return error.errno == errno.ELOOP


def _link_target(path: Path) -> str | None:
    """Where a symbolic link or a junction points. A folder at which a volume is mounted is no link."""
    if not os.lstat(with_prefix(path)).st_reparse_tag & _STANDS_FOR_A_NAME:
        return None
    try:
        target = os.readlink(with_prefix(path))  # noqa: PTH115
    except ValueError:  # Python cannot read this kind, such as a link that WSL made.
        raise _link_in_the_way() from None
    return None if _WHOLE_VOLUME.fullmatch(target) else without_prefix(target)


class Folder:
    descriptor: int | None = None

    def __init__(self, path: Path) -> None:
        self.path = path

    def entries(self) -> AbstractContextManager[Iterator[os.DirEntry[str]]]:
        return os.scandir(with_prefix(self.path))

    def status(self, name: str) -> os.stat_result:
        return os.lstat(with_prefix(self.path / name))

    def open(self, name: str) -> int:
        path = self.path / name
        with ExitStack() as stack:
            _hold_soon(stack, path)
            if stat.S_ISDIR(self.status(name).st_mode):
                raise IsADirectoryError(errno.EISDIR, "It is a folder")
            # It is opened again in the usual way, which fetches a file that lies in the cloud.
            descriptor = os.open(with_prefix(path), os.O_RDONLY | os.O_BINARY)
        try:
            _require_at(msvcrt.get_osfhandle(descriptor), path)
        except OSError:
            os.close(descriptor)
            raise
        return descriptor

    def remove(self, name: str) -> None:
        path = self.path / name
        with _changeable(path):
            patiently(for_system(path).unlink)

    def replace(self, name: str, content: bytes) -> None:
        """Give a file new content in one step, keeping its access list, attributes and, if allowed, owner."""
        path, draft = self.path / name, self.path / f".agents-kit-{os.urandom(8).hex()}.tmp"
        attributes, access_list = stat.FILE_ATTRIBUTE_ARCHIVE, None
        with suppress(FileNotFoundError):
            attributes |= self.status(name).st_file_attributes & _KEPT_ATTRIBUTES
            access_list = win32.security_of(path, win32.ACCESS_LIST)
        handle = win32.create(draft, attributes, access_list)
        try:
            with os.fdopen(msvcrt.open_osfhandle(handle, os.O_NOINHERIT), "wb") as file:
                _require_at(handle, draft)  # An empty folder can become a junction even while it is held.
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            with suppress(OSError):
                if owner := win32.security_of(path, win32.OWNER):
                    win32.set_security(draft, win32.OWNER, owner)
            with _changeable(path):
                patiently(win32.move, draft, path)
        except BaseException:
            with suppress(OSError):
                self.remove(draft.name)
            raise


@contextmanager
def open_folder(path: Path, may_create: Callable[[Path], bool] | None = None) -> Iterator[Folder]:
    with ExitStack() as stack:
        for place in _way_to(path):
            if may_create and place != place.parent and may_create(place):
                with suppress(FileExistsError):
                    for_system(place).mkdir()
            if place == path:
                _require_at(_hold_soon(stack, place), place)
            else:
                with suppress(PermissionError):  # Passing through a folder needs no right to open it.
                    _hold(stack, place)
            if not _may_be_folder(place):
                raise NotADirectoryError(errno.ENOTDIR, "Not a directory")
        yield Folder(path)


def _may_be_folder(path: Path) -> bool:
    with suppress(PermissionError):
        return stat.S_ISDIR(os.lstat(with_prefix(path)).st_mode)
    return True


def is_writable(path: Path) -> bool:
    """`os.access` sees only the read-only attribute, and not the access list."""
    try:
        with win32.opened(path, win32.WRITE_DATA, win32.SHARE_ALL):
            return os.access(with_prefix(path), os.W_OK)
    except OSError as error:
        return is_in_use(error) or not isinstance(error, PermissionError)


def require_unused(path: Path) -> None:
    with ExitStack() as stack, suppress(FileNotFoundError):
        try:
            patiently(lambda: stack.enter_context(win32.opened(path, win32.DELETE, win32.SHARE_NOTHING)))
        except PermissionError as error:
            if is_in_use(error):
                raise


def is_in_use(error: OSError) -> bool:
    return error.winerror in _IN_USE


@contextmanager
def _changeable(path: Path) -> Iterator[None]:
    """Wait until a file can be replaced or deleted. If that then fails, it is read-only again if it was."""
    require_unused(path)  # Replacing a file in use would only say that access is denied.
    attributes = 0
    with suppress(FileNotFoundError):
        attributes = os.lstat(with_prefix(path)).st_file_attributes
    if is_read_only := attributes & stat.FILE_ATTRIBUTE_READONLY:
        for_system(path).chmod(stat.S_IWRITE)
    try:
        yield
    except BaseException:
        if is_read_only:
            for_system(path).chmod(stat.S_IREAD)
        raise


def _way_to(path: Path) -> list[Path]:
    return [*reversed(path.parents), path]


def _held(path: Path) -> AbstractContextManager[int]:
    """Nobody can rename or delete what is open for reading without leave to do so."""
    return win32.opened(path, win32.READ_DATA, win32.SHARE_READ_AND_WRITE)


def _hold(stack: ExitStack, path: Path) -> int:
    handle = stack.enter_context(_held(path))
    if _link_target(path) is not None:
        raise _link_in_the_way()
    return handle


def _hold_soon(stack: ExitStack, path: Path) -> int:
    """Outwait a file's replacement, but briefly, since a search may meet many files that stay locked."""
    for _ in range(10):
        with suppress(PermissionError):
            return _hold(stack, path)
        time.sleep(0.01)
    return _hold(stack, path)


def _require_at(handle: int, path: Path) -> None:
    if win32.final_path(handle) != path:
        raise _link_in_the_way()


def _link_in_the_way() -> OSError:
    return OSError(errno.ELOOP, "A link is in the way")
