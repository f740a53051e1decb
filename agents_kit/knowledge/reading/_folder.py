"""Finding the files of a folder that are worth reading."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from _kit_core.errors import LimitError
from agents_kit._files.walk import walk_files
from agents_kit.knowledge.reading._refusals import check_file_size

_OFFICE_LOCK_PREFIX = "~$"
_HIDDEN_ON_WINDOWS = frozenset({"thumbs.db", "desktop.ini"})


@dataclass(frozen=True, slots=True)
class FoundFile:
    """A file to read, or with `error` one to report."""

    source_id: str
    """The POSIX path under the folder. That of a subfolder which could not be listed ends in a slash."""
    path: Path
    error: str | None = None


def walk_folder(folder: Path, *, skip: Sequence[Path] = ()) -> Iterator[FoundFile]:
    """Yield a folder's files in a stable order, without the ignored, hidden and special ones. This blocks."""
    for relative, path, status in walk_files(folder, skip=skip):
        if path.name.startswith(_OFFICE_LOCK_PREFIX) or path.name.lower() in _HIDDEN_ON_WINDOWS:
            continue
        # A name that is not UTF-8 could not be stored.
        source_id = os.fsencode(relative).decode("utf-8", "backslashreplace")
        if isinstance(status, OSError):
            cause = f"It cannot be read ({status.strerror}). Check that it exists, and its permissions."
            yield FoundFile(source_id, path, error=cause)
        else:
            yield FoundFile(source_id, path, _size_fault(status.st_size))


def _size_fault(size: int) -> str | None:
    try:
        check_file_size(size)
    except LimitError as error:
        return str(error)
    return None
