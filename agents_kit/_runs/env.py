"""What the runs of an agent work with, apart from its store."""

import asyncio
from collections.abc import AsyncIterator, Callable, Container, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from _kit_core.threads import Threads
from agents_kit._calling.context import R, Resource
from agents_kit._calling.tool import Tool, ToolHealth, ToolsetBackend
from agents_kit._runs.lifecycle import Lifecycle
from agents_kit._store.agent_store import AgentStore
from agents_kit._store.observing import Observers
from agents_kit.config import AgentConfig
from agents_kit.knowledge._base import KnowledgeBase
from agents_kit.knowledge._scoped import ScopedKnowledge, scopes_of


class Resources:
    """What tools keep between calls, such as background shells, by the conversation that it belongs to."""

    def __init__(self) -> None:
        self._kept: dict[tuple[str, str, object], Resource] = {}

    def get(self, workspace_id: str, conversation_id: str, kind: Callable[[], R]) -> R:
        key = workspace_id, conversation_id, kind
        if key not in self._kept:
            self._kept[key] = kind()
        return cast(R, self._kept[key])

    async def close(self, owner_id: str | None = None, *, sparing: Container[str] = ()) -> None:
        """Close those of one workspace or conversation, or all, except in the conversations of `sparing`."""
        chosen = [
            key for key in self._kept if (owner_id is None or owner_id in key) and key[1] not in sparing
        ]
        ending = [self._kept.pop(key) for key in chosen]
        for outcome in await asyncio.gather(*(item.close() for item in ending), return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome


@dataclass(frozen=True, kw_only=True)
class RunEnv:
    config: AgentConfig
    tools: Sequence[Tool | ToolsetBackend]
    tool_health: ToolHealth
    threads: Threads
    """Where the user's plain functions run."""
    knowledge: KnowledgeBase
    observers: Observers
    resources: Resources
    private_paths: tuple[Path, ...]
    """The agent's own storage, which no tool may reach."""
    secrets: Callable[[], frozenset[str]]
    redact: Callable[[str], str]


def scoped_knowledge(env: RunEnv, store: AgentStore, lifecycle: Lifecycle, *ids: str) -> ScopedKnowledge:
    """The knowledge that the agent sees, or with `ids` a workspace or one of its conversations."""

    @asynccontextmanager
    async def changing() -> AsyncIterator[dict[str, int]]:
        async with lifecycle.work():
            await lifecycle.hold()
            if not ids:
                yield {}
                return
            async with store.workspaces.ingesting(lifecycle.owner, *ids) as alive:
                yield alive

    return ScopedKnowledge(env.knowledge, scopes_of(store.agent_id, *ids), changing)
