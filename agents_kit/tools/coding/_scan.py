"""The work of `grep` and `find`. It runs in a worker process, since a pattern can take for ever to match."""

import os
import re
import stat
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from _kit_core.errors import BusyError, InvalidInputError, KitError, LimitError
from agents_kit._files.confined import MAX_FILE_BYTES, explained, read_bytes
from agents_kit._files.reach import Reach
from agents_kit._files.system import system
from agents_kit._files.walk import walk_files
from agents_kit._values.credentials import redact
from agents_kit.tools.coding._text import decode, split_lines

_SURROUNDINGS = 4000
"""How much of a long line is passed on, either side of the match: enough to recognise any secret."""


class Line(NamedTuple):
    """A line of `grep`'s output. Number 0 stands for a file that was not searched, and `text` says why."""

    file: str
    number: int
    text: str = ""
    column: int | None = None
    """Where the match starts, or `None` in a line of context."""


def find_files(reach: Reach, path: str, glob: str, limit: int) -> Iterator[str]:
    names = (name for name, target in _files(reach, path, glob) if _is_in_place(target))
    return islice(names, limit)


def grep_files(
    reach: Reach, path: str, glob: str | None, pattern: str, flags: int, context: int, limit: int
) -> Iterator[Line]:
    try:
        regex = re.compile(pattern, flags)
    except (re.error, OverflowError, RecursionError) as error:
        raise InvalidInputError(
            f"Invalid regular expression: {error}.", "Escape it, or set literal."
        ) from None
    for name, target in _files(reach, path, glob):
        for line in _grep_file(name, target, regex, context):
            yield line
            if line.column is not None and (limit := limit - 1) == 0:
                return


def _grep_file(name: str, target: Path, regex: re.Pattern[str], context: int) -> Iterator[Line]:
    try:
        file = decode(read_bytes(target))
    except KitError as error:
        if isinstance(error, LimitError):
            yield Line(name, 0, f"over {MAX_FILE_BYTES // 2**20} MiB")
        elif isinstance(error, BusyError):
            yield Line(name, 0, "locked by another program")
        return
    if file is None or not any(map(regex.search, split_lines(file.text))):
        return
    lines = split_lines(redact(file.text, ()))  # One line of a private key could not be recognised later.
    columns = {index: match.start() for index, match in enumerate(map(regex.search, lines)) if match}
    shown = 0
    for hit in columns:
        for index in range(max(shown, hit - context), shown := min(hit + context + 1, len(lines))):
            column = columns.get(index)
            start = max((column or 0) - _SURROUNDINGS, 0)
            excerpt = lines[index][start : start + 2 * _SURROUNDINGS]
            yield Line(name, index + 1, excerpt, None if column is None else column - start)


def _files(reach: Reach, path: str, glob: str | None) -> Iterator[tuple[str, Path]]:
    """The name to show and the resolved path of each file under `path` that may be read."""
    start = reach.resolve(path)
    with explained(start):
        status = system.for_system(start).stat()
    if not stat.S_ISDIR(status.st_mode):
        yield reach.show(start), start
        return
    wanted = _matcher(glob.replace(os.sep, "/")) if glob else None
    root = next((up for up in (start, *start.parents) if up in reach.zones and up != up.parent), start)
    private = [zone for zone in reach.zones if not reach.can_read(zone)]
    for found in walk_files(root, under=start, hidden=True, skip=private):
        place = root / found.relative
        if isinstance(found.status, OSError):
            continue
        if wanted and not wanted(place.relative_to(start).as_posix()):
            continue
        if reach.can_read(found.target):
            yield reach.show(place), found.target


def _matcher(glob: str) -> Callable[[str], bool]:
    """A glob matches a name at any depth or, if it has a slash, a path under the folder searched."""
    excludes = glob.startswith("!")
    globs = [
        re.sub(r"^[#!]", r"\\\g<0>", each) for each in _expand(glob.removeprefix("!").removeprefix("./"))
    ]
    try:
        spec = GitIgnoreSpec.from_lines(globs)
    except (ValueError, re.error):
        raise InvalidInputError(f"{glob!r} is not a valid glob.", "Try one like **/*.py.") from None
    return lambda relative: spec.match_file(relative) != excludes


def _expand(glob: str) -> list[str]:
    """`*.{ts,tsx}` as two globs."""
    braces = re.search(r"\{([^{}]*,[^{}]*)\}", glob)
    if braces is None:
        return [glob]
    head, tail = glob[: braces.start()], glob[braces.end() :]
    return [each for choice in braces[1].split(",") for each in _expand(head + choice + tail)]


def _is_in_place(target: Path) -> bool:
    """False for a name that the walk saw only through a link which was swapped in and out again."""
    try:
        with system.open_folder(target.parent) as folder:
            folder.status(target.name)
    except OSError:
        return False
    return True
