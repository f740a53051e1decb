"""The different spellings that lead to one file on Windows and macOS. This works on any system."""

import ntpath
import os
import re
import unicodedata
from functools import lru_cache
from pathlib import Path, PurePath, PureWindowsPath

from _kit_core.errors import InvalidInputError

_DEVICE = r"(?i)(?:CON|PRN|AUX|NUL|CONIN\$|CONOUT\$|(?:COM|LPT)[1-9¹²³]) *(?:\..*)?"
_FORBIDDEN = r'[\x00-\x1f<>"|?*]'
_LONGEST_NAME = 255
_SHARE = r"\\\\[^\\?*]+\\[^\\?*]+"
_SHORT_NAME = r"(?=[^.]*~)[^.]{1,8}(?:\.[^.]{1,3})?"


def folded(name: str) -> str:
    """The same text for all names that a volume which ignores case and normalisation may take for one."""
    if name.isascii():
        return name.lower()
    visible = "".join(char for char in name if unicodedata.category(char) != "Cf")  # HFS+ skips these.
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", visible).upper().casefold())


def is_misspelled(given: PurePath, found: PurePath, *, depth: int) -> bool:
    """Whether one of the last `depth` names was given in another case or form, or by its short name."""
    for name, stored in list(zip(reversed(given.parts), reversed(found.parts), strict=False))[:depth]:
        # A model cannot see that a stored name is decomposed, so it may give the composed form.
        if name not in (stored, unicodedata.normalize("NFC", stored)):
            # Any other difference comes from a link, above which the two paths cannot be compared.
            return folded(name) == folded(stored) or bool(re.fullmatch(_SHORT_NAME, name))
    return False


def windows_path(cwd: PurePath, name: str) -> PureWindowsPath:
    """The absolute path that a name stands for, if it can only mean an ordinary file. It touches nothing."""
    path = PureWindowsPath(name)
    if fault := _fault_in_start(name, path) or next(filter(None, map(_fault_in_name, _names(path))), None):
        raise InvalidInputError(
            f"{name!r} is not a valid path: {fault}.",
            "Give the plain name of a file, relative to the working folder or in full as in C:/folder/file.",
        )
    return PureWindowsPath(ntpath.normpath(PureWindowsPath(cwd) / path))


def _names(path: PureWindowsPath) -> list[str]:
    return [name for name in path.parts[bool(path.anchor) :] if name != ".."]


def _fault_in_start(name: str, path: PureWindowsPath) -> str | None:
    start = name.replace("/", "\\")
    if start.startswith(("\\\\?\\", "\\\\.\\", "\\??\\")):
        return "its prefix leads to devices"
    if start.startswith("\\\\"):
        return None if re.fullmatch(_SHARE, path.drive) else "it names no share"
    if path.drive and not path.root:
        return "it has a drive but no slash after it"
    return "it starts with a slash but has no drive" if path.root and not path.drive else None


def _fault_in_name(name: str) -> str | None:
    if ":" in name:
        return "a colon names a stream within a file"
    if odd := re.search(_FORBIDDEN, name):
        return f"Windows allows no {odd[0]!r} in a name"
    if len(name.encode("utf-16-le", "surrogatepass")) // 2 > _LONGEST_NAME:
        return f"a name of over {_LONGEST_NAME} characters is too long"
    if name.endswith((".", " ")):
        return "Windows drops a dot or a space at the end of a name"
    return f"{name} names a device" if re.fullmatch(_DEVICE, name) else None


def with_prefix(path: PurePath) -> str:
    """An absolute Windows path in the form that may be of any length, and whose names are taken literally."""
    text = str(path)
    if text.startswith(("\\\\?\\", "\\\\.\\")):
        return text
    text = ntpath.normpath(text)
    return "\\\\?\\UNC" + text[1:] if text.startswith("\\\\") else "\\\\?\\" + text


def without_prefix(path: str) -> str:
    """The usual form of a Windows path, if it has one."""
    return re.sub(r"(?i)^\\\\\?\\(?:UNC(\\)|(?=[a-z]:))", r"\1\1", path)


def as_stored(path: Path) -> Path:
    """An absolute path without links, with each name that exists spelled as its folder lists it."""
    place = Path(path.anchor)
    for name in path.parts[1:]:
        place /= _stored_name(place, name)
    return place


def _stored_name(folder: Path, name: str) -> str:
    try:
        (folder / name).lstat()  # On a volume that heeds case, another spelling fails here.
        listed = _listing(str(folder), folder.stat().st_mtime_ns)
    except OSError:
        return name
    wanted = folded(name)
    return name if name in listed else next((other for other in listed if folded(other) == wanted), name)


@lru_cache(maxsize=32)
def _listing(folder: str, _changed_at: int) -> frozenset[str]:
    """Kept, since a query over all the files of a folder would otherwise list it once for each."""
    return frozenset(os.listdir(folder))  # noqa: PTH208


def is_same_entry(one: Path, other: Path) -> bool:
    """Whether two paths without links lead to one place, or may do so once it is made."""
    first, second = _identity(one), _identity(other)
    if first or second:
        return first == second
    if one == one.parent or folded(one.name) != folded(other.name):
        return False
    return is_same_entry(one.parent, other.parent)


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.lstat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
