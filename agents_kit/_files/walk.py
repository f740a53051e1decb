"""Walking a folder as git sees it, without ever leaving it."""

import errno
import os
import re
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from _kit_core.errors import InvalidInputError
from agents_kit._files.reach import follow_within
from agents_kit._files.system import system


class _Rule(NamedTuple):
    """One line of an ignore file."""

    prefix: str  # Of the paths that the file governs.
    pattern: re.Pattern[str]
    ignores: bool
    only_folders: bool


_Rules = tuple[_Rule, ...]  # Strongest first.


class WalkedFile(NamedTuple):
    """A regular file, or something that could not be examined."""

    relative: str
    """The POSIX path under the root. That of a folder which could not be listed ends in a slash."""
    path: Path
    status: os.stat_result | OSError
    target: Path
    """The path without links."""


def walk_files(
    root: Path, *, under: Path | None = None, hidden: bool = False, skip: Sequence[Path] = ()
) -> Iterator[WalkedFile]:
    """Yield the files of `root`, or of its subfolder `under`, in a stable order. This blocks.

    Left out are whatever the .gitignore files in `root` and below name, `.git`, other hidden names unless
    `hidden` is set, the paths in `skip`, links that leave `root`, and all that is not a regular file.
    """
    walk = _Walk(system.real(root), hidden, [system.real(path) for path in skip])
    prefix = ""
    rules: _Rules = ()
    for name in system.real(under).relative_to(walk.root).parts if under else ():
        rules = _with_ignore_file(rules, walk.root / prefix, prefix)
        prefix += f"{name}/"
    return walk.files(_Folder(walk.root / prefix, prefix, rules))


class _Folder(NamedTuple):
    path: Path
    prefix: str
    rules: _Rules


class _Walk:
    def __init__(self, root: Path, hidden: bool, skip: list[Path]) -> None:
        self.root = root
        self._hidden = hidden
        self._skip = {path for path in skip if not root.is_relative_to(path)}
        self._folders: list[_Folder] = []
        self._linked_folders: list[_Folder] = []

    def files(self, start: _Folder) -> Iterator[WalkedFile]:
        # Linked folders come last and no folder comes twice, so files keep their own names and cycles end.
        seen: set[Path] = set()
        self._folders.append(start)
        while self._folders or self._linked_folders:
            folder = (self._folders or self._linked_folders).pop()
            if folder.path not in seen:
                seen.add(folder.path)
                known = len(self._folders)
                yield from self._list(folder)
                self._folders[known:] = reversed(self._folders[known:])

    def _list(self, folder: _Folder) -> Iterator[WalkedFile]:
        try:
            with os.scandir(system.for_system(folder.path)) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            yield WalkedFile(folder.prefix or "./", folder.path, error, folder.path)
            return
        rules = _with_ignore_file(folder.rules, folder.path, folder.prefix)
        for entry in entries:
            hidden = entry.name == ".git" or (entry.name.startswith(".") and not self._hidden)
            if hidden or (path := folder.path / entry.name) in self._skip:
                continue
            if found := self._examine(entry, path, folder.prefix + entry.name, rules):
                yield found

    def _examine(
        self, entry: os.DirEntry[str], path: Path, relative: str, rules: _Rules
    ) -> WalkedFile | None:
        try:
            is_link = system.is_link(entry)
            if (target := self._follow(path) if is_link else path) is None:
                return None
            status = system.for_system(target).stat() if is_link else entry.stat()
        except InvalidInputError:  # The link leads to a device or a stream.
            return None
        except OSError as error:
            left_out = error.errno == errno.ELOOP or _is_ignored(rules, relative)
            return None if left_out else WalkedFile(relative, path, error, path)
        if stat.S_ISREG(status.st_mode):
            return None if _is_ignored(rules, relative) else WalkedFile(relative, path, status, target)
        if stat.S_ISDIR(status.st_mode) and not _is_ignored(rules, relative, is_folder=True):
            waiting = self._linked_folders if is_link else self._folders
            waiting.append(_Folder(target, f"{relative}/", rules))
        return None

    def _follow(self, link: Path) -> Path | None:
        target = follow_within(self.root, link)
        return None if target is None or any(map(target.is_relative_to, self._skip)) else target


def _is_ignored(rules: _Rules, relative: str, *, is_folder: bool = False) -> bool:
    for rule in rules:
        match = (is_folder or not rule.only_folders) and rule.pattern.search(relative[len(rule.prefix) :])
        # A pathspec pattern also matches all below a folder that it names, and then fills its one group.
        # Git judges each name on its own, which is what lets a later rule take a folder back.
        if match and match.lastindex is None:
            return rule.ignores
    return False


def _with_ignore_file(rules: _Rules, folder: Path, prefix: str) -> _Rules:
    path = system.for_system(folder / ".gitignore")
    try:
        if not stat.S_ISREG(path.lstat().st_mode):
            return rules
        lines = path.read_text("utf-8-sig", "surrogateescape").splitlines()
    except OSError:
        return rules
    return (*filter(None, (_rule(line, prefix) for line in reversed(lines))), *rules)


def _rule(line: str, prefix: str) -> _Rule | None:
    only_folders = line.rstrip().endswith("/")
    try:
        parsed = GitIgnoreSpecPattern(line.rstrip().removesuffix("/") if only_folders else line)
    except (ValueError, re.error):  # Git, too, passes over a malformed line.
        return None
    if parsed.regex is None or parsed.include is None:
        return None
    return _Rule(prefix, parsed.regex, parsed.include, only_folders)
