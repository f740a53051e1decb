"""Which paths a workspace's tools may read and write."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from _kit_core.errors import InvalidConfigError, InvalidInputError

if TYPE_CHECKING:  # Worker processes import this module, and start faster without pydantic.
    from agents_kit._values.workspaces import WorkspaceContext, WorkspaceRoot

Access = Literal["read_only", "read_write", "private"]


def real(path: Path) -> Path:
    try:
        return Path(os.path.realpath(path))
    except OSError:  # A link changed as it was read. Any that is left will stop the path from being opened.
        return Path(os.path.normpath(path))


class Reach:
    """A workspace's roots and the agent's store, with links resolved. Making one reads the disk."""

    def __init__(self, context: WorkspaceContext, private_paths: Iterable[Path]) -> None:
        if context.cwd is None:
            raise InvalidConfigError("This workspace has no folder.", "Give it one, with root=.")
        self.cwd = real(context.cwd)
        self.zones: dict[Path, Access] = _root_zones(context) | dict.fromkeys(private_paths, "private")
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

    def resolve(self, path: str | Path, *, write: bool = False) -> Path:
        """The place that `path` leads to now, if it may be used. Open it without following any link."""
        name = os.fspath(path)
        try:
            target = real(self.cwd / os.path.expanduser(name))  # noqa: PTH111 (Path raises on ~unknown)
            os.fsencode(target)
        except ValueError:
            raise InvalidInputError(
                f"{name!r} is not a valid path.", "Leave out its odd characters."
            ) from None
        access = self.access(target)
        if access is None:
            roots = ", ".join(str(root) for root in self.zones if self.can_read(root))
            raise InvalidInputError(f"{name!r} leads outside the workspace.", f"Use a path under: {roots}.")
        if access == "private":
            raise InvalidInputError(
                f"{name!r} is in the agent's own store or the user's logins, which no tool may reach."
            )
        if write and access == "read_only":
            raise InvalidInputError(f"{name!r} is read-only in this workspace.", "Write to a writable root.")
        return target

    def show(self, path: Path) -> str:
        """A path as the model would give it."""
        return str(path.relative_to(self.cwd) if path.is_relative_to(self.cwd) else path)


def _root_zones(context: WorkspaceContext) -> dict[Path, Access]:
    if context.sandbox == "full_access":
        return dict.fromkeys([Path("/"), *(real(root.path) for root in context.roots)], "read_write")
    zones: dict[Path, Access] = {}
    for root in context.roots:
        place = _place_of(root, context)
        locked = context.sandbox == "read_only" or zones.get(place) == "read_only"
        zones[place] = "read_only" if locked else root.access
    return zones


def _place_of(root: WorkspaceRoot, context: WorkspaceContext) -> Path:
    """Resolve a root, but through no link that a command could point elsewhere."""
    others = [real(other.path) for other in context.roots if other != root and other.access == "read_write"]
    if not others or context.sandbox == "read_only":
        return real(root.path)
    place = Path("/")
    for name in root.path.parts[1:]:
        if not any(map(place.is_relative_to, others)):
            place = real(place / name)
        elif (place := place / name).is_symlink():
            raise InvalidConfigError(
                f"The root {root.path} is reached through a link inside a writable root.",
                "List the folder that it should lead to instead.",
            )
    return place
