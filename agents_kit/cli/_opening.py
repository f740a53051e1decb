"""Opening whatever store, agent and index a program has made. Only `create=True` makes anything."""

import os
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import providers_kit
from _kit_core.errors import InvalidConfigError, NotFoundError
from agents_kit import Agent, AgentBuilder, AgentConfig, AgentInfo, AgentStorage
from agents_kit._api.open import embedder_of, store_config_of
from agents_kit._calling.declare import ToolSource
from agents_kit._store.agents import DEFAULT_NAME
from agents_kit._store.catalog import Catalog
from agents_kit.cli._choosing import choose, matching
from agents_kit.cli._place import Place
from providers_kit import Embedder, ProviderBackend
from storage_kit import Database, LanceDatabaseConfig, LanceStateStoreConfig, StateStore
from storage_kit.state._folder import LANCE_TABLE


async def connect(place: Place, *, create: bool = False) -> StateStore:
    config = store_config_of(place.location)
    if (path := getattr(config, "path", None)) and _holds_lance(path):
        config = LanceStateStoreConfig.directory(path)
    try:
        return await StateStore.connect(config, create=create)
    except NotFoundError:
        if place.store is not None:
            raise
        raise NotFoundError(
            f"The folder {place.root} has no store yet. Name one with --store, or the folder that you gave "
            "to ask, chat or ingest with --folder."
        ) from None


async def each_agent(store: StateStore, place: Place) -> AsyncGenerator[tuple[AgentInfo, Agent]]:
    """The agent that was named, or else all, with no model and no index. Close it with `aclosing`."""
    storage = AgentStorage(store)
    infos = await storage.list_agents()
    for info in infos if place.agent is None else [choose("agent", infos, place.agent)]:
        async with await AgentBuilder.reopen(AgentConfig(), storage, info.id).build() as agent:
            yield info, agent


@asynccontextmanager
async def one_agent(
    place: Place,
    config: AgentConfig | None = None,
    *,
    create: bool = False,
    indexing: bool = False,
    provider: ProviderBackend | None = None,
    tools: ToolSource = (),
) -> AsyncIterator[Agent]:
    """The agent that was named, or the obvious one, with the embedder that made its index."""
    embedder = None if place.embedder is None else _embedder_named(place.embedder)
    async with await connect(place, create=create) as store:
        storage = AgentStorage(store)
        id = await _agent_id(storage, place.agent, create=create)
        builder = AgentBuilder.reopen(config or AgentConfig(), storage, id).with_toolset(tools)
        if place.embedder is None:
            embedder = await _embedder_of_index(store, id, indexing=indexing)
        builder.with_embedder(embedder)
        if provider:
            builder.with_provider(provider)
        if database := database_of(place, store):
            builder.with_knowledge_database(database)
        async with await builder.build() as agent:
            yield agent


def database_of(place: Place, store: StateStore) -> Database | None:
    if uri := place.knowledge or (store.folder and str(store.folder / "knowledge")):
        return Database.from_config(LanceDatabaseConfig(uri=uri))
    return Database.from_config(LanceDatabaseConfig.memory()) if place.store == ":memory:" else None


def _holds_lance(path: str | Path) -> bool:
    return Path(os.path.expanduser(path), LANCE_TABLE).exists()  # noqa: PTH111 (Path raises on ~unknown)


async def _agent_id(storage: AgentStorage, wanted: str | None, *, create: bool) -> str:
    agents = await storage.list_agents()
    if create and not matching(agents, wanted):
        return await storage._get_or_create(DEFAULT_NAME if wanted is None else wanted)
    if wanted is None:
        agents = matching(agents, DEFAULT_NAME) or agents
    return choose("agent", agents, wanted).id


def _embedder_named(choice: str) -> Embedder | None:
    return None if choice.lower() == "none" else embedder_of(choice)


async def _embedder_of_index(store: StateStore, agent_id: str, *, indexing: bool) -> Embedder | None:
    """Without an embedder that is a program's own, its index can still be searched by words."""
    heads = [head for head in await Catalog(store).heads() if head.agent_id in (None, agent_id)]
    index = next((head.index for head in heads if head.passages and head.index), None)
    if index is None:
        return embedder_of("default")
    vendor, _, model = (index.embedder or "").partition("/")
    if vendor == "onnx":
        pooled_by_cls = model.endswith("#cls")
        return providers_kit.OnnxEmbedder(
            model.removesuffix("#cls"), pooling="cls" if pooled_by_cls else "mean"
        )
    if vendor in ("ollama", "openai") and model:
        return embedder_of(index.embedder)
    if indexing and index.embedder:
        raise InvalidConfigError(
            f"The index was made with a program's own embedder, {index.embedder!r}. "
            "Ingest from that program, or replace the index with --rebuild and --embedder."
        )
    return None
