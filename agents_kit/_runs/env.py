"""What the runs of an agent work with, apart from its store."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Callable, Container, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast
from weakref import WeakValueDictionary

from _kit_core.errors import DeadlineError, IntegrationError, InvalidInputError, KitError
from _kit_core.tasks import run_bounded
from _kit_core.threads import Threads
from agents_kit._calling.context import R, Resource
from agents_kit._calling.tool import Tool, ToolHealth, ToolsetBackend
from agents_kit._runs.lifecycle import Lifecycle
from agents_kit._store.agent_store import AgentStore
from agents_kit._store.observing import Observers
from agents_kit._values.conversations import ConversationInfo
from agents_kit._values.workspaces import WorkspaceInfo
from agents_kit.config import AgentConfig
from agents_kit.knowledge._lazy import LazyKnowledge
from providers_kit.models._prices import PriceList

if TYPE_CHECKING:
    from agents_kit.knowledge._scoped import ScopedKnowledge

_CLOSE_SECONDS = 10

logger = logging.getLogger("agents_kit")


class Resources:
    """What tools keep between calls, such as background shells, by the conversation that it belongs to."""

    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        self._kept: dict[tuple[str, str, object], Resource] = {}
        self._making: WeakValueDictionary[tuple[str, str, object], threading.Lock] = WeakValueDictionary()
        self._lock = threading.Lock()

    def get(self, workspace_id: str, conversation_id: str, kind: Callable[[], R]) -> R:
        """Plain tools ask from threads, side by side. One that is slow to make holds up no other."""
        key = workspace_id, conversation_id, kind
        with self._lock:
            making = self._making.setdefault(key, threading.Lock())
        with making:
            if key not in self._kept:
                if not callable(getattr(made := kind(), "close", None)):
                    raise InvalidInputError(f"A {type(made).__name__} is no resource.", "Give it a close().")
                self._kept[key] = made
            return cast(R, self._kept[key])

    async def close(self, owner_id: str | None = None, *, sparing: Container[str] = ()) -> None:
        """Close those of one workspace or conversation, or all, except in the conversations of `sparing`."""
        chosen = [key for key in list(self._kept) if owner_id in (None, *key[:2]) and key[1] not in sparing]
        ending = [self._close(self._kept.pop(key)) for key in chosen]
        for outcome in await asyncio.gather(*ending, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome

    async def close_or_log(self, owner_id: str) -> None:
        """For work that a resource which fails to close must not stop."""
        try:
            await self.close(owner_id)
        except KitError as error:
            logger.warning("%s", error)

    async def _close(self, resource: Resource) -> None:
        name = f"tool's {type(resource).__name__}"
        task = await run_bounded(self._threads.call(resource.close), timeout=_CLOSE_SECONDS, name=name)
        if task is None or task.cancelled():
            raise DeadlineError(f"A {name} did not close within {_CLOSE_SECONDS} s.", "Mend its close().")
        if error := task.exception():
            raise IntegrationError(f"A {name} did not close: {error!r}.", "Mend its close().") from error


@dataclass(frozen=True, kw_only=True)
class RunEnv:
    config: AgentConfig
    tools: Sequence[Tool | ToolsetBackend]
    tool_health: ToolHealth
    threads: Threads
    """Where the user's plain functions run."""
    knowledge: LazyKnowledge
    observers: Observers
    resources: Resources
    prices: PriceList
    private_paths: tuple[Path, ...]
    """The agent's own storage, which no tool may reach."""
    secrets: Callable[[], frozenset[str]]
    redact: Callable[[str], str]


def scoped_knowledge(
    env: RunEnv,
    store: AgentStore,
    lifecycle: Lifecycle,
    place: WorkspaceInfo | ConversationInfo | None,
    delegators: Sequence[str] = (),
) -> "ScopedKnowledge":
    """The knowledge that the agent sees, or a workspace or one of its conversations."""
    from agents_kit.knowledge._scoped import ScopedKnowledge

    @asynccontextmanager
    async def changing() -> AsyncIterator[dict[str, int]]:
        async with lifecycle.work():
            await lifecycle.hold()
            if place is None:
                yield {}
                return
            async with store.workspaces.ingesting(lifecycle.owner, place) as alive:
                yield alive

    return ScopedKnowledge(env.knowledge.get(), store.scopes_of(place), changing, delegators)
