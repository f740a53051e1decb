"""Which paths a workspace's tools may read and write."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from _kit_core.errors import InvalidConfigError, InvalidInputError, NotFoundError
from agents_kit._files.names import is_misspelled
from agents_kit._files.system import system
from agents_kit._values.foreign_paths import NEW_ROOT, refuse_foreign

if TYPE_CHECKING:  # Worker processes import this module, and start faster without pydantic.
    from agents_kit._values.workspaces import WorkspaceContext, WorkspaceRoot

Access = Literal["read_only", "read_write", "private"]

real = system.real


class Reach:
    """A workspace's roots and the agent's store, with links resolved. Making one reads the disk.

    With `exact`, a file must be named as it is stored, as on Linux. A rule or a person that has judged a
    tool's arguments has then seen the file's own name, and not `.ENV` or `ENV~1` for `.env`.
    """

    def __init__(
        self, context: WorkspaceContext, private_paths: Iterable[Path], *, exact: bool = False
    ) -> None:
        if context.cwd is None:
            raise InvalidConfigError("This workspace has no folder.", "Give it one, with root=.")
        refuse_foreign(context.cwd, *(root.path for root in context.roots))
        self.cwd = real(context.cwd)
        self._exact = exact
        self._roots = {root.path: _place_of(root, context) for root in context.roots}
        """Where each root leads, by the path that was given for it."""
        private = private_paths if system.EXACT_NAMES else map(real, private_paths)
        self.zones: dict[Path, Access] = _root_zones(context, self._roots) | dict.fromkeys(private, "private")
        """The innermost zone that holds a path decides on it."""
        if self.access(self.cwd) == "private":
            raise InvalidConfigError(
                f"The working folder {self.cwd} is the agent's own store or the user's logins, "
                "which no tool may reach.",
                "Open the agent in a folder of its own, such as a subfolder.",
            )

    def access(self, path: Path) -> Access | None:
        """What may be done with a path that holds no link. `None` means that it lies outside."""
        for place in (path, *path.parents):
            if place in self.zones:
                return self.zones[place]
        return None

    def can_read(self, path: Path) -> bool:
        return self.access(path) in ("read_only", "read_write")

    def can_write(self, path: Path) -> bool:
        return self.access(path) == "read_write"

    def resolve(self, path: str | Path, *, write: bool = False) -> Path:
        """The place that `path` leads to now, if it may be used. Open it without following any link."""
        name = os.fspath(path)
        try:
            os.fsencode(name)
            given = system.locate(self.cwd, name)
            target = system.follow(given, self._admit)
        except ValueError:
            raise InvalidInputError(
                f"{name!r} is not a valid path.", "Leave out its odd characters."
            ) from None
        if target and not system.EXACT_NAMES:
            target = _respelled(target, {zone: zone for zone in self.zones})
        if target is None or (access := self.access(target)) is None:
            roots = ", ".join(str(root) for root in self.zones if self.can_read(root))
            raise InvalidInputError(f"{name!r} leads outside the workspace.", f"Use a path under: {roots}.")
        if access == "private":
            raise InvalidInputError(
                f"{name!r} is in the agent's own store or the user's logins, which no tool may reach."
            )
        if write and access == "read_only":
            raise InvalidInputError(f"{name!r} is read-only in this workspace.", "Write to a writable root.")
        if self._exact and not system.EXACT_NAMES:
            self._require_own_name(name, given, target)
        self._require_cwd(target)
        return target

    def show(self, path: Path) -> str:
        """A path as the model would give it."""
        return (path.relative_to(self.cwd) if path.is_relative_to(self.cwd) else path).as_posix()

    def _admit(self, path: Path) -> Path | None:
        """A path that may be looked up, judged by its text alone."""
        path = _respelled(path, self._roots | {zone: zone for zone in self.zones})
        return path if self.access(path) else None

    def _require_own_name(self, name: str, given: Path, target: Path) -> None:
        above = [len(root.parts) for root in self._roots.values() if target.is_relative_to(root)]
        depth = len(target.parts) - min(above, default=1)
        if is_misspelled(Path(os.path.normpath(given)), target, depth=depth):
            raise InvalidInputError(f"{name!r} is spelled {self.show(target)!r} here.", "Use that spelling.")

    def _require_cwd(self, target: Path) -> None:
        """A missing root is made when it is written to, but not the folders above it."""
        if os.path.lexists(self.cwd) or not target.is_relative_to(self.cwd):
            return
        if not self.access(self.cwd.parent) and not os.path.lexists(self.cwd.parent):
            raise NotFoundError(
                f"The workspace's folder {self.cwd} does not exist on this machine.", NEW_ROOT
            )


def follow_within(folder: Path, path: Path) -> Path | None:
    """The place that an absolute path leads to, unless that is outside a resolved folder."""

    def admit(place: Path) -> Path | None:
        place = place if system.EXACT_NAMES else _respelled(place, {folder: folder})
        return place if place.is_relative_to(folder) else None

    target = system.follow(path, admit)
    return target and admit(target)


def _respelled(path: Path, spellings: dict[Path, Path]) -> Path:
    """`path` with the innermost of the folders that it lies in, under any name, replaced by its spelling."""
    for place in (path, *path.parents):
        if place in spellings:
            return spellings[place] / path.relative_to(place)
        for folder, spelling in spellings.items():
            if system.is_same_place(place, folder):
                return spelling / path.relative_to(place)
    return path


def _root_zones(context: WorkspaceContext, places: dict[Path, Path]) -> dict[Path, Access]:
    if context.sandbox == "full_access":
        return dict.fromkeys([*system.everywhere(), *places.values()], "read_write")
    zones: dict[Path, Access] = {}
    for root in context.roots:
        place = places[root.path]
        locked = context.sandbox == "read_only" or zones.get(place) == "read_only"
        zones[place] = "read_only" if locked else root.access
    return zones


def _place_of(root: WorkspaceRoot, context: WorkspaceContext) -> Path:
    """Resolve a root, but through no link that a command could point elsewhere."""
    others = [real(other.path) for other in context.roots if other != root and other.access == "read_write"]
    if not others or context.sandbox != "workspace_write":
        return real(root.path)
    place = real(Path(root.path.anchor))
    for name in root.path.parts[1:]:
        if not any(map(place.is_relative_to, others)):
            place = real(place / name)
        elif system.is_link(place := place / name):
            raise InvalidConfigError(
                f"The root {root.path} is reached through a link inside a writable root.",
                "List the folder that it should lead to instead.",
            )
    return place if system.EXACT_NAMES else real(place)
