"""Composing an agent from a store, a provider, toolsets, a database and an embedder."""

import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Self

from _kit_core.errors import InvalidConfigError, InvalidStateError
from _kit_core.folders import login_folders
from _kit_core.protocols import implements
from _kit_core.tasks import Deadline
from _kit_core.threads import Threads, in_thread
from agents_kit._api.agent import Agent
from agents_kit._api.handle import LazyJobs, Target
from agents_kit._api.shutdown import unwind
from agents_kit._calling.declare import ToolSource, flatten
from agents_kit._calling.tool import Tool, ToolHealth, ToolsetBackend, list_tools
from agents_kit._runs.env import Resources, RunEnv
from agents_kit._runs.lifecycle import AgentState, Closer, Lifecycle
from agents_kit._runs.runs import Runs
from agents_kit._store.agent_store import AgentStorage, AgentStore, create_agent, store_of
from agents_kit._store.observing import Observers
from agents_kit._store.watched import WatchedStore
from agents_kit._values import displays
from agents_kit._values.credentials import redactor
from agents_kit.config import AgentConfig
from agents_kit.knowledge._lazy import LazyKnowledge
from agents_kit.runtimes._choice import make_runtime
from providers_kit import Embedder, ProviderBackend
from providers_kit.models._prices import PriceList
from storage_kit import DatabaseBackend

_SHORTEST_OPENING = 5.0
"""Seconds that the store gets to open the agent, however short `lifecycle_timeout` is."""


class AgentBuilder:
    """Puts an agent together from backends of your choice. `open_agent` is the short way to use it.

    Start with `create` or `reopen`, add backends, and call `build`. The agent takes those backends over, and
    closes them in reverse order. The state store stays yours to close.
    """

    def __init__(
        self,
        config: AgentConfig,
        storage: AgentStorage,
        identify: Callable[[], Awaitable[str]],
        closers: list[Closer] | None = None,
    ) -> None:
        _require(config, AgentConfig)
        _require(storage, AgentStorage)
        self._config = config
        self._storage = storage
        self._identify = identify
        self._closers = [] if closers is None else closers
        self._provider: ProviderBackend | None = None
        self._tools: list[Tool | ToolsetBackend] = []
        self._database: DatabaseBackend | None = None
        self._embedder: Embedder | None = None
        self._embedder_chosen = False
        self._used = False

    @classmethod
    def create(cls, config: AgentConfig, storage: AgentStorage) -> Self:
        """A builder for a new agent."""
        return cls(config, storage, lambda: create_agent(storage, config.name))

    @classmethod
    def reopen(cls, config: AgentConfig, storage: AgentStorage, id: str) -> Self:
        """A builder for a stored agent, whose model, instructions and tools may all differ from before."""

        async def identify() -> str:
            return (await storage.agent_info(id)).id

        return cls(config, storage, identify)

    def with_provider(self, provider: ProviderBackend) -> Self:
        """Set what answers the agent's model calls."""
        self._provider = self._adopt(provider, ProviderBackend)
        return self

    def with_toolset(self, tools: ToolSource) -> Self:
        """Add a toolset, a tool, a plain function, or a list of those."""
        for source in flatten(tools):
            self._tools.append(source if isinstance(source, Tool) else self._adopt(source, ToolsetBackend))
        return self

    def with_knowledge_database(self, database: DatabaseBackend) -> Self:
        """Set the database that holds the search index of the agent's knowledge."""
        self._database = self._adopt(database, DatabaseBackend)
        return self

    def with_embedder(self, embedder: Embedder | None) -> Self:
        """Replace the default embedder, a small ONNX model in this process. `None` searches by text alone."""
        self._embedder = None if embedder is None else self._adopt(embedder, Embedder)
        self._embedder_chosen = True
        return self

    async def build(self) -> Agent:
        """Start the toolsets and open the agent. This contacts no model. A failure closes the backends."""
        if self._used:
            raise InvalidStateError("This builder has been built.", "Make a new one, with new backends.")
        self._used = True
        try:
            runs = await self._assemble()
            jobs = LazyJobs(runs)
            if self._config.workflows:
                jobs.get()
            viewer = await displays.load().viewer_for(runs) if "IPython" in sys.modules else None
        except BaseException:
            await unwind(self._closers, self._config.lifecycle_timeout)
            raise
        runs.lifecycle.move_to(AgentState.READY)
        return Agent(Target(runs, jobs, viewer))

    async def _assemble(self) -> Runs:
        config, runtime = self._config, make_runtime(self._config, self._provider)
        if self._database and not self._embedder_chosen:
            from providers_kit import OnnxEmbedder

            self.with_embedder(OnnxEmbedder())
        await list_tools(self._tools)
        check_workflows(config)
        logins = await in_thread("agents-kit-open", login_folders)
        with Deadline(max(config.lifecycle_timeout, _SHORTEST_OPENING)):
            id = await self._identify()  # Last, so that a failed build stores no agent.
        state = WatchedStore(store_of(self._storage).backend, config.store_timeout)
        lifecycle = Lifecycle(state, config.lease_timeout, self._closers)
        env = self._make_env(state, lifecycle, runtime.secrets, logins)
        store = AgentStore(
            state, id, env.knowledge.eraser, env.observers.publish if config.observers else None
        )
        return Runs(store, env, lifecycle, runtime)

    def _make_env(
        self,
        state: WatchedStore,
        lifecycle: Lifecycle,
        secrets: Callable[[], frozenset[str]],
        logins: tuple[Path, ...],
    ) -> RunEnv:
        folders = [getattr(backend, "folder", None) for backend in (state.backend, self._database)]
        private_paths, threads, hide = (*filter(None, folders), *logins), Threads(), redactor(secrets)
        knowledge = LazyKnowledge(
            store=state,
            store_folder=folders[0],
            database=self._database,
            embedder=self._embedder,
            owner=lifecycle.owner,
            private_paths=private_paths,
        )
        return RunEnv(
            config=self._config,
            tools=self._tools,
            tool_health=ToolHealth(self._tools, self._config.repair, hide, lifecycle.spawn),
            threads=threads,
            knowledge=knowledge,
            observers=Observers(self._config.observers, threads),
            resources=Resources(threads),
            prices=PriceList(self._config.prices, getattr(self._provider, "hosting_of", None)),
            private_paths=private_paths,
            secrets=secrets,
            redact=hide,
        )

    def _adopt(self, backend: Any, protocol: type) -> Any:
        _require(backend, protocol)
        self._closers.append(Closer(type(backend).__name__, backend.close))
        return backend


def check_workflows(config: AgentConfig) -> None:
    if config.workflows:
        from agents_kit.workflows._jobs import declared_workflows

        declared_workflows(config.workflows)


def _require(value: object, kind: type) -> None:
    if not implements(value, kind):
        raise InvalidConfigError(
            f"A {type(value).__name__} was given where a {kind.__name__} is needed.", "Pass one."
        )
