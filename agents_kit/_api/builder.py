"""Composing an agent from a store, a provider, toolsets, a database and an embedder."""

import asyncio
import logging
import sys
from collections.abc import Awaitable, Callable
from typing import Any, Self

from _kit_core.errors import InvalidConfigError, InvalidStateError
from _kit_core.tasks import Deadline, finish
from agents_kit._api.agent import Agent
from agents_kit._api.shutdown import Closer, close_all
from agents_kit._calling.declare import ToolSource, flatten
from agents_kit._calling.tool import Tool, ToolsetBackend, list_tools
from agents_kit._core import Core
from agents_kit._runs.lifecycle import AgentState
from agents_kit._store.agents import AgentStorage
from agents_kit.config import AgentConfig
from agents_kit.runtimes._choice import make_runtime
from providers_kit import Embedder, ProviderBackend
from storage_kit import DatabaseBackend

_SHORTEST_OPENING = 5.0
"""Seconds that the store gets to open the agent, however short `lifecycle_timeout` is."""

logger = logging.getLogger("agents_kit")


class AgentBuilder:
    """Start with `create` or `reopen`. The agent takes over the backends, and closes them in reverse."""

    def __init__(
        self, config: AgentConfig, storage: AgentStorage, identify: Callable[[], Awaitable[str]]
    ) -> None:
        _require(config, AgentConfig)
        _require(storage, AgentStorage)
        self._config = config
        self._storage = storage
        self._identify = identify
        self._closers: list[Closer] = []
        self._provider: ProviderBackend | None = None
        self._tools: list[Tool | ToolsetBackend] = []
        self._database: DatabaseBackend | None = None
        self._embedder: Embedder | None = None
        self._embedder_chosen = False
        self._used = False

    @classmethod
    def create(cls, config: AgentConfig, storage: AgentStorage) -> Self:
        """A builder for a new agent."""
        return cls(config, storage, lambda: storage._create(config.name))

    @classmethod
    def reopen(cls, config: AgentConfig, storage: AgentStorage, id: str) -> Self:
        """A builder for a stored agent, whose model, instructions and tools may all differ from before."""

        async def identify() -> str:
            return (await storage.agent_info(id)).id

        return cls(config, storage, identify)

    def with_provider(self, provider: ProviderBackend) -> Self:
        self._provider = self._adopt(provider, ProviderBackend)
        return self

    def with_toolset(self, tools: ToolSource) -> Self:
        """Add a toolset, a tool, a plain function, or a list of those."""
        for source in flatten(tools):
            self._tools.append(source if isinstance(source, Tool) else self._adopt(source, ToolsetBackend))
        return self

    def with_knowledge_database(self, database: DatabaseBackend) -> Self:
        self._database = self._adopt(database, DatabaseBackend)
        return self

    def with_embedder(self, embedder: Embedder | None) -> Self:
        """Replace the default, a small ONNX model in process. `None` searches by text alone."""
        self._embedder = None if embedder is None else self._adopt(embedder, Embedder)
        self._embedder_chosen = True
        return self

    async def build(self) -> Agent:
        """Start the toolsets and open the agent. This contacts no model. A failure closes the backends."""
        if self._used:
            raise InvalidStateError("This builder has been built. Make a new one, with new backends.")
        self._used = True
        try:
            core = await self._make_core()
            if "IPython" in sys.modules:
                from agents_kit._display.notebook import attach

                await attach(core)
        except BaseException:
            await finish(self._unwind())
            raise
        core.lifecycle.move_to(AgentState.READY)
        return Agent(core, self._closers)

    async def _make_core(self) -> Core:
        runtime = make_runtime(self._config, self._provider)
        if self._database and not self._embedder_chosen:
            from providers_kit import OnnxEmbedder

            self.with_embedder(OnnxEmbedder())
        await list_tools(self._tools)
        with Deadline(max(self._config.lifecycle_timeout, _SHORTEST_OPENING)):
            id = await self._identify()  # Last, so that a failed build stores no agent.
        return Core(
            id=id,
            config=self._config,
            store=self._storage._store,
            runtime=runtime,
            tools=self._tools,
            database=self._database,
            embedder=self._embedder,
        )

    async def _unwind(self) -> None:
        deadline = asyncio.get_running_loop().time() + self._config.lifecycle_timeout
        for name, error in await close_all(self._closers[::-1], deadline):
            logger.warning("After a failed build, the %s did not close: %r", name, error)

    def _adopt(self, backend: Any, protocol: type) -> Any:
        _require(backend, protocol)
        self._closers.append(Closer(type(backend).__name__, backend.close))
        return backend


def _require(value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise InvalidConfigError(
            f"A {type(value).__name__} was given where a {kind.__name__} is needed. Pass one."
        )
