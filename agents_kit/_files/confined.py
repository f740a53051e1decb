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
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import TYPE_CHECKING

from _kit_core.errors import (
    BusyError,
    ConflictError,
    IntegrationError,
    InvalidInputError,
    LimitError,
    NotFoundError,
)
from agents_kit._files.reach import Reach
from agents_kit._files.system import system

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
    for change in changes:
        _require_within(reach, change.path)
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
    contents = {reach.resolve(change.path, write=True): change.content for change, _ in due}
    for target in contents:
        with explained(target):
            system.require_unused(target)
    for target, content in contents.items():
        with explained(target), system.open_folder(target.parent, reach.can_write) as folder:
            if content is None:
                folder.remove(target.name)
            else:
                folder.replace(target.name, content)


def _require_within(reach: Reach, recorded: Path) -> None:
    """The roots may have changed since a path was recorded, and one outside them is not even looked at."""
    if not recorded.is_absolute():
        raise ConflictError(
            f"{recorded.as_posix()} was changed on another system, so it cannot be put back here.",
            "Leave the files alone with files=False.",
        )
    if not reach.can_read(recorded):
        reach.resolve(recorded)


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
        with system.open_folder(target.parent) as folder:
            descriptor = folder.open(target.name)
        if not stat.S_ISREG(mode := os.fstat(descriptor).st_mode):
            os.close(descriptor)
            kind = "a folder" if stat.S_ISDIR(mode) else "not a regular file"
            raise InvalidInputError(f"{target} is {kind}.", "Name a file.")
        with os.fdopen(descriptor, "rb") as file:
            yield file


@contextmanager
def explained(target: Path) -> Iterator[None]:
    """Turn the system's errors about a path into kit errors."""
    try:
        yield
    except FileNotFoundError:
        raise NotFoundError(f"{target} does not exist.", "Check the path.") from None
    except OSError as error:
        if system.is_in_use(error):
            raise BusyError(
                f"{target} is open in another program, so it was left as it is.",
                "Close it there, and try again.",
            ) from None
        cause = f"Cannot use {target}: {str(error.strerror).removesuffix('.')}."
        if error.errno in (errno.ELOOP, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG):
            raise InvalidInputError(cause, "Check the path.") from None
        raise IntegrationError(cause, "Check its rights and disk.") from error


def sha256_of(content: bytes | None) -> str | None:
    return None if content is None else hashlib.sha256(content).hexdigest()


def is_known_to_hold(target: Path, sha256: str | None) -> bool:
    """Whether a resolved path has this content, or with `None` is no file. False if it cannot be read."""
    try:
        return _digest(target) == sha256
    except (BusyError, IntegrationError):
        return False


def _digest(target: Path) -> str | None:
    try:
        with open_file(target) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except NotFoundError:
        return None
    except InvalidInputError:
        return "a link or a folder has taken the file's place"
