"""Confined file access. Everything here blocks, so call it in a thread.

A path is resolved and checked first, and then opened one folder at a time without following any link.
A link that is swapped in between the two makes the opening fail.
"""

from __future__ import annotations

import errno
import hashlib
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import TYPE_CHECKING

from _kit_core.errors import ConflictError, IntegrationError, InvalidInputError, LimitError, NotFoundError
from agents_kit._files.reach import Reach

if TYPE_CHECKING:
    from agents_kit._values.workspaces import WorkspaceContext

MAX_FILE_BYTES = 64 * 2**20
"""The largest file that is read whole."""


@dataclass(frozen=True)
class FileRevert:
    """Put `content` at `path`, if the file's digest is one of those expected. `None` stands for no file."""

    path: Path
    expected_sha256: frozenset[str | None]
    content: bytes | None


def read_confined(context: WorkspaceContext, private_paths: Iterable[Path], path: str | Path) -> bytes:
    """The bytes of a file within the workspace, of at most `MAX_FILE_BYTES`."""
    return read_bytes(Reach(context, private_paths).resolve(path))


def revert_files(
    context: WorkspaceContext, private_paths: Iterable[Path], changes: Sequence[FileRevert]
) -> None:
    """Put files back, or raise `ConflictError` and touch none if someone else has changed any."""
    if not changes:
        return
    reach = Reach(context, private_paths)
    digests = [_digest(Path(change.path)) for change in changes]
    due = [
        (change, now)
        for change, now in zip(changes, digests, strict=True)
        if now != sha256_of(change.content)
    ]
    if changed := [str(change.path) for change, now in due if now not in change.expected_sha256]:
        raise ConflictError(
            f"Changed by someone else since the agent wrote: {', '.join(changed)}.",
            "Put that right by hand, or leave the files alone with files=False.",
        )
    for target, content in [(reach.resolve(change.path, write=True), change.content) for change, _ in due]:
        with explained(target), open_folder(target.parent, create_within=reach) as folder:
            if content is None:
                os.unlink(target.name, dir_fd=folder)
            else:
                replace_file(folder, target.name, content)


def read_bytes(target: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    """Read a resolved path."""
    with open_file(target) as file:
        if os.fstat(file.fileno()).st_size > limit or len(data := file.read()) > limit:
            raise LimitError(
                f"{target} is larger than the limit of {limit // 2**20} MiB.", "Use it in parts."
            )
    return data


@contextmanager
def open_file(target: Path) -> Iterator[BufferedReader]:
    """Open a resolved path for reading, if it is a regular file."""
    with explained(target):
        with open_folder(target.parent) as folder:
            # Without O_NONBLOCK, opening a named pipe would wait for ever.
            descriptor = os.open(target.name or ".", os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        if not stat.S_ISREG(mode := os.fstat(descriptor).st_mode):
            os.close(descriptor)
            kind = "a folder" if stat.S_ISDIR(mode) else "not a regular file"
            raise InvalidInputError(f"{target} is {kind}.", "Name a file.")
        with os.fdopen(descriptor, "rb") as file:
            yield file


@contextmanager
def open_folder(path: Path, *, create_within: Reach | None = None) -> Iterator[int]:
    """A descriptor of a resolved folder. With `create_within`, missing folders are made where it allows."""
    passing = os.O_DIRECTORY | os.O_NOFOLLOW | getattr(os, "O_PATH", 0)  # O_PATH needs no right to list.
    folder = os.open("/", passing)
    try:
        for depth, name in enumerate(path.parts[1:], start=2):
            if create_within and create_within.access(Path(*path.parts[:depth])) == "read_write":
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
            parent, folder = folder, os.open(name, passing, dir_fd=folder)
            os.close(parent)
        parent, folder = folder, os.open(".", os.O_DIRECTORY, dir_fd=folder)
        os.close(parent)
        yield folder
    finally:
        os.close(folder)


def replace_file(folder: int, name: str, content: bytes) -> None:
    """Give a file new content in one step, keeping its mode and, where that is allowed, its owner."""
    draft = f".agents-kit-{os.urandom(8).hex()}.tmp"
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder)
    try:
        with os.fdopen(descriptor, "wb") as file:
            with suppress(FileNotFoundError):
                _inherit(descriptor, os.stat(name, dir_fd=folder, follow_symlinks=False))
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        os.unlink(draft, dir_fd=folder)
        raise
    os.fsync(folder)


@contextmanager
def explained(target: Path) -> Iterator[None]:
    """Turn the system's errors about a path into kit errors."""
    try:
        yield
    except FileNotFoundError:
        raise NotFoundError(f"{target} does not exist.", "Check the path.") from None
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG):
            raise InvalidInputError(f"Cannot use {target}: {error.strerror}.", "Check the path.") from None
        raise IntegrationError(
            f"Cannot use {target}: {error.strerror}.", "Check its rights and disk."
        ) from error


def _inherit(descriptor: int, old: os.stat_result) -> None:
    if stat.S_ISREG(old.st_mode):
        with suppress(OSError):
            os.fchown(descriptor, old.st_uid, old.st_gid)
        os.fchmod(descriptor, stat.S_IMODE(old.st_mode))


def sha256_of(content: bytes | None) -> str | None:
    return None if content is None else hashlib.sha256(content).hexdigest()


def _digest(target: Path) -> str | None:
    try:
        with open_file(target) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except NotFoundError:
        return None
    except InvalidInputError:
        return "a link or a folder has taken the file's place"
