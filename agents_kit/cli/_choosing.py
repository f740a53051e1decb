"""Picking an agent, a workspace or a conversation by name or id, or the obvious one."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, TypeVar

from _kit_core.errors import InvalidInputError, NotFoundError
from agents_kit import Agent, Conversation, Workspace, WorkspaceInfo
from agents_kit.cli._place import Place, name_for

_CHOICES_SHOWN = 20


class Named(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def name(self) -> str: ...


N = TypeVar("N", bound=Named)


def matching(items: Sequence[N], wanted: str | None) -> list[N]:
    return [item for item in items if wanted in (None, item.id, item.name)]


def choose(kind: str, items: Sequence[N], wanted: str | None, *, how: str | None = None) -> N:
    """The one item that is meant. Otherwise the error lists the choices."""
    found = matching(items, wanted)
    if len(found) == 1:
        return found[0]
    if found:
        raise InvalidInputError(
            f"There are {len(found):,} {kind}s{'' if wanted is None else ' of that name'}. "
            f"Choose one {how or f'with --{kind}'}: {_choices(found)}."
        )
    if items:
        raise NotFoundError(f"There is no {kind} {wanted!r}. Choose from: {_choices(items)}.")
    raise NotFoundError(f"There is no {kind} here yet. Check --store.")


async def existing_workspace(agent: Agent, place: Place) -> Workspace | None:
    """The one that was named, the folder's, or the only one. `None` if the agent has none."""
    infos = await agent.list_workspaces()
    if place.workspace is None:
        if not infos:
            return None
        infos = of_folder(infos, place.root) or infos
    return await agent.get_workspace(choose("workspace", infos, place.workspace).id)


async def folder_workspace(agent: Agent, place: Place) -> Workspace:
    """The one that was named, or else the folder's. A missing one is made, with the folder as its root."""
    infos = await agent.list_workspaces()
    found = of_folder(infos, place.root) if place.workspace is None else matching(infos, place.workspace)
    if found:
        return await agent.get_workspace(choose("workspace", found, None).id)
    name = name_for(place.root) if place.workspace is None else place.workspace
    return await agent.workspace(name, root=place.root)


def of_folder(infos: Sequence[WorkspaceInfo], root: Path) -> list[WorkspaceInfo]:
    rooted = [info for info in infos if info.context.cwd and info.context.cwd.resolve() == root]
    return matching(infos, name_for(root)) or rooted


async def numbered_conversation(workspace: Workspace, prefix: str, *, new: bool) -> Conversation:
    """The latest of `prefix-1`, `prefix-2`..., or the next, which takes over its model."""
    infos = {
        int(name[1]): info
        for info in await workspace.list_conversations()
        if (name := re.fullmatch(rf"{prefix}-(\d+)", info.name))
    }
    latest = max(infos, default=0)
    if infos and not new:
        return await workspace.get_conversation(infos[latest].id)
    conversation = await workspace.conversation(f"{prefix}-{latest + 1}")
    if infos and (model := infos[latest].defaults.model):
        await conversation.configure(model=model)
    return conversation


def _choices(items: Sequence[Named]) -> str:
    names = [item.name for item in items]
    shown = [
        item.name if names.count(item.name) == 1 else f"{item.id} ({item.name})"
        for item in items[-_CHOICES_SHOWN:]
    ]
    older = len(items) - len(shown)
    return ", ".join(shown) + (f", and {older:,} older ones" if older else "")
