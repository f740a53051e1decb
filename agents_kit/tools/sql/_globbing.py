"""Wildcards in the names of a query's files. Python's `glob` would follow links out of the workspace."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

from _kit_core.errors import KitError
from agents_kit._files.reach import Reach
from agents_kit._files.system import system


def matches(reach: Reach, pattern: str) -> set[str]:
    """The names that match, with forward slashes. Some may be those of folders or of nothing."""
    pattern = pattern.replace(os.sep, "/")
    start = re.sub(r"(?s)[^/]*[*?[].*", "", pattern)
    reach.resolve(start)
    return set(_expand(reach, start, pattern[len(start) :].split("/"), ()))


def _expand(reach: Reach, folder: str, parts: list[str], above: tuple[Path, ...]) -> Iterator[str]:
    """`folder` is empty or ends in a slash. `above` holds the folders that `**` has led through."""
    part, *rest = parts
    if part == "**":
        place, names = _listing(reach, folder, "*", only_folders=True)
        if place and place not in above:
            yield from _expand(reach, folder, rest or ["*"], ())
            for name in names:
                yield from _expand(reach, f"{folder}{name}/", parts, (*above, place))
        return
    is_plain = not re.search(r"[*?[]", part)
    for name in [part] if is_plain else _listing(reach, folder, part, only_folders=bool(rest))[1]:
        yield from _expand(reach, f"{folder}{name}/", rest, ()) if rest else [folder + name]


def _listing(reach: Reach, folder: str, pattern: str, *, only_folders: bool) -> tuple[Path | None, list[str]]:
    """Where a folder is, and its names that match. As in a shell, a leading dot must be asked for."""
    try:
        place = reach.resolve(folder)
        with system.open_folder(place) as opened, opened.entries() as entries:
            names = [entry.name for entry in entries if not only_folders or _may_be_folder(entry)]
    except (KitError, OSError):
        return None, []
    return place, [name for name in names if fnmatch(name, pattern) and (name[0] != "." or pattern[0] == ".")]


def _may_be_folder(entry: os.DirEntry[str]) -> bool:
    return system.is_link(entry) or entry.is_dir()
