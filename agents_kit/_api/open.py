"""`open_agent`: the short way to call the builder."""

import os
import re
from collections.abc import Callable, Coroutine, Generator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

import providers_kit
from _kit_core.errors import InvalidConfigError
from _kit_core.values import StrPath
from agents_kit._api.agent import Agent
from agents_kit._api.builder import AgentBuilder, check_workflows
from agents_kit._api.handle import runs_of, target_of
from agents_kit._api.shutdown import unwind
from agents_kit._calling.declare import ToolSource, flatten
from agents_kit._runs.lifecycle import Closer
from agents_kit._store.agent_store import DEFAULT_NAME, AgentStorage, agent_named
from agents_kit._values.decisions import Approver
from agents_kit._values.policy import Hooks, Rule, RunContext
from agents_kit._values.workspaces import ToolSelection
from agents_kit.config import (
    AgentConfig,
    CompactionConfig,
    CustomAgentConfig,
    CustomLoopLimits,
    CustomToolApproval,
    Instructions,
    RepairConfig,
    RuntimeConfig,
)
from agents_kit.events import Observer
from agents_kit.knowledge._places import StoreDatabase
from agents_kit.runtimes._choice import provider_for, runtime_config
from providers_kit import Embedder, Price, ProviderBackend, RequestOptions, ThinkingLevel
from storage_kit import (
    Database,
    DatabaseBackend,
    LanceDatabaseConfig,
    LanceStateStoreConfig,
    PostgresDatabase,
    PostgresStateStoreConfig,
    SqliteStateStoreConfig,
    StateStore,
    StateStoreConfig,
)

_POSTGRES = ("postgresql://", "postgres://")
_CONNECTION_STRING = re.compile(r"(host|hostaddr|port|dbname|user|password)=\S* +\w+=")


class Settings(TypedDict, total=False):
    """The fields of `AgentConfig` and `CustomAgentConfig`, as keywords."""

    instructions: Instructions | None
    deps: Callable[[RunContext], object] | None
    prices: Mapping[str, Price]
    lifecycle_timeout: float
    prompt_limit: int
    queue_limit: int
    prompt_timeout: float | None
    lease_timeout: float
    store_timeout: float
    max_recoveries: int
    repair: RepairConfig
    policy: Sequence[Rule]
    approver: Approver | None
    hooks: Hooks
    observers: Sequence[Observer]
    workflows: Sequence[Callable[..., Any]]
    tool_selection: ToolSelection
    loop_limits: CustomLoopLimits
    tool_approval: CustomToolApproval | Literal["per_tool", "interaction", "allow", "deny"]
    reasoning_effort: ThinkingLevel | None
    context_window: int | None
    compaction: CompactionConfig
    request_options: RequestOptions
    steering_mode: Literal["one_at_a_time", "all"]
    follow_up_mode: Literal["one_at_a_time", "all"]


_OR_BLOCKING = "or import open_agent from agents_kit.sync."


class Opening(Coroutine[Any, Any, Agent]):
    """What `open_agent` returns.

    Await it for the agent, or use `async with` to have it shut down afterwards.
    """

    def __init__(self, opening: Coroutine[Any, Any, Agent]) -> None:
        self._opening = opening

    def __await__(self) -> Generator[Any, None, Agent]:
        return self._opening.__await__()

    def send(self, value: Any) -> Any:
        """Part of the coroutine protocol, so that `asyncio.run` and `create_task` accept this object."""
        return self._opening.send(value)

    def throw(self, *error: Any) -> Any:
        """Part of the coroutine protocol, by which a task is cancelled."""
        return self._opening.throw(*error)

    def close(self) -> None:
        """Give up an opening that was never awaited. To end an open agent, call `Agent.shutdown`."""
        self._opening.close()

    async def __aenter__(self) -> Agent:
        self._agent = await self._opening
        return self._agent

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self._agent.__aexit__(kind, error, traceback)

    if not TYPE_CHECKING:  # Type checkers must go on reporting these mistakes.

        def __enter__(self):
            self.close()
            raise TypeError(f"This open_agent is async. Write `async with`, {_OR_BLOCKING}")

        def __exit__(self, *error):
            """Python looks for it before it calls `__enter__`."""

        def __getattr__(self, name):
            raise AttributeError(f"open_agent(...) has no {name!r}. Await it for the agent, {_OR_BLOCKING}")


def open_agent(
    location: StrPath,
    *,
    model: str | None = None,
    name: str = DEFAULT_NAME,
    tools: ToolSource | None = None,
    skills: StrPath | Sequence[StrPath] = (),
    provider: ProviderBackend | None = None,
    embedder: Embedder | str | None = "default",
    knowledge: StrPath | LanceDatabaseConfig | DatabaseBackend | None = None,
    runtime: str | RuntimeConfig = "custom",
    **settings: Unpack[Settings],
) -> Opening:
    """Open the agent with this name, creating it the first time. This contacts no model and runs nothing.

    Use it with `async with`, or await it and call `shutdown` at the end. No setting is stored, so each
    opening may bring another model, other instructions or other tools.

    Args:
        location: The store: a folder, `":memory:"`, or a `postgresql://` URL.
        model: `"provider/model"`, or `"local"` to have an Ollama and a model set up. An agent needs none to
            inspect, decide, ingest or search.
        name: Which agent of the store to open.
        tools: Functions, tools and toolsets.
        skills: Folders of `SKILL.md` folders, listed in the system prompt and read on demand.
        provider: Replaces the providers that come from the environment.
        embedder: `"ollama/NAME"`, `"openai/NAME"`, an `Embedder`, or `None` for text search alone. The
            default is a small model that runs in this process.
        knowledge: Where the search index lives: a folder, or an `s3://` or `postgresql://` URL. By default,
            beside the state.
        runtime: `"custom"` for the kit's own loop, `"codex"`, `"opencode"`, or the config of one of them.
        **settings: The other fields of `AgentConfig` and `CustomAgentConfig`, such as `instructions`, `hooks`
            and `policy`.

    Raises:
        InvalidConfigError: An argument is unknown or cannot work.
    """

    async def opening() -> Agent:
        # Whatever can be refused is refused before a store is created.
        config, sources = _config(name, model, runtime, {**settings}), flatten(() if tools is None else tools)
        check_workflows(config)
        if skills:
            from agents_kit.tools._skills import skill_tools

            sources.append(skill_tools(skills))
        store_config = store_config_of(location)
        parts = provider_for(config, provider), embedder_of(embedder)
        database = database_of(knowledge, store_config)
        storage = AgentStorage(store := await StateStore.connect(store_config))
        closers = [Closer("state store", store.close)]
        builder = AgentBuilder(config, storage, partial(agent_named, storage, name), closers)
        try:
            if parts[0]:
                builder.with_provider(parts[0])
            builder.with_embedder(parts[1]).with_toolset(sources)
            if database:
                builder.with_knowledge_database(database)
        except BaseException:
            await unwind(closers, config.lifecycle_timeout)
            raise
        agent = await builder.build()
        if viewer := target_of(agent).viewer:
            viewer.close_when_dropped(runs_of(agent), (provider, embedder, knowledge, *sources))
        return agent

    return Opening(opening())


def _config(
    name: str, model: str | None, runtime: str | RuntimeConfig, settings: dict[str, Any]
) -> AgentConfig:
    own = {key: settings.pop(key) for key in list(settings) if key in CustomAgentConfig.model_fields}
    for key in ("policy", "observers", "workflows"):
        if isinstance(single := settings.get(key), Rule) or callable(single):
            settings[key] = [single]
    if unknown := sorted(settings.keys() - Settings.__annotations__.keys()):
        in_options = unknown[0] in RequestOptions.model_fields
        remedy = (
            f"Pass request_options=RequestOptions({unknown[0]}=...)." if in_options else "See docs/agents.md."
        )
        raise InvalidConfigError(f"open_agent has no argument {unknown[0]!r}.", remedy)
    if model is not None:
        own["model"] = model
    return AgentConfig(name=name, runtime=runtime_config(runtime, own), **settings)


def store_config_of(location: StrPath) -> StateStoreConfig:
    if not isinstance(location, str | os.PathLike):
        raise InvalidConfigError('The location must be a folder, ":memory:" or a postgresql:// URL.')
    text = os.fspath(location)
    if text == ":memory:":
        return LanceStateStoreConfig.memory()
    if text.startswith(_POSTGRES):
        return PostgresStateStoreConfig(url=text)
    if "://" in text or _CONNECTION_STRING.match(text):  # It may hold a password, so it is not quoted.
        raise InvalidConfigError(
            "The location is a URL or a connection string of a kind that no store takes.",
            "Give a folder, or postgresql://user:password@host:port/database with no driver such as "
            "+psycopg.",
        )
    return SqliteStateStoreConfig(path=text)


def database_of(
    knowledge: StrPath | LanceDatabaseConfig | DatabaseBackend | None, store: StateStoreConfig
) -> DatabaseBackend | None:
    if knowledge is None and isinstance(store, PostgresStateStoreConfig):
        return StoreDatabase(store.url)
    if isinstance(knowledge, str) and knowledge.startswith(_POSTGRES):
        return PostgresDatabase(knowledge)
    if knowledge is None and isinstance(store, SqliteStateStoreConfig):
        knowledge = Path(store.path) / "knowledge"
    if knowledge == ":memory:" or (knowledge is None and isinstance(store, LanceStateStoreConfig)):
        knowledge = LanceDatabaseConfig.memory()
    if isinstance(knowledge, str | os.PathLike):
        knowledge = LanceDatabaseConfig(uri=os.fspath(knowledge))
    return Database.from_config(knowledge) if isinstance(knowledge, LanceDatabaseConfig) else knowledge


def embedder_of(embedder: Embedder | str | None) -> Embedder | None:
    if not isinstance(embedder, str):
        return embedder
    vendor, _, model = embedder.partition("/")
    if embedder == "default":
        return providers_kit.OnnxEmbedder()
    if vendor == "ollama" and model:
        return providers_kit.OllamaEmbedder(model)
    if vendor == "openai" and model:
        return providers_kit.OpenAIEmbedder(model)
    raise InvalidConfigError(
        f"There is no embedder {embedder!r}.",
        'Use "ollama/NAME", "openai/NAME", or OnnxEmbedder(model_or_folder).',
    )
