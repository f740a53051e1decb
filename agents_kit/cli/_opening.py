"""Opening whatever store, agent and index a program has made, and picking what is meant by a name or id."""

import os
import re
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Protocol, TypeVar

import providers_kit
from _kit_core.errors import InvalidConfigError, InvalidInputError, NotFoundError
from agents_kit import (
    Agent,
    AgentBuilder,
    AgentConfig,
    AgentInfo,
    AgentStorage,
    Conversation,
    Workspace,
    WorkspaceInfo,
)
from agents_kit._api.open import database_of, embedder_of, store_config_of
from agents_kit._calling.declare import ToolSource
from agents_kit._store.agent_store import DEFAULT_NAME, agent_named
from agents_kit._store.catalog import Catalog
from agents_kit._store.read_only import ReadOnlyStore
from agents_kit._values.foreign_paths import ForeignPath
from agents_kit.cli._options import Place, name_for
from providers_kit import Embedder, ProviderBackend
from storage_kit import DatabaseBackend, LanceStateStoreConfig, StateStore
from storage_kit.state._folder import LANCE_TABLE

_CHOICES_SHOWN = 20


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
            f"The folder {place.root} has no store yet.",
            "Name one with --store, or the folder that you gave to ask, chat or ingest with --folder.",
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
    read_only: bool = False,
) -> AsyncIterator[Agent]:
    """The agent that was named, or the obvious one, with the embedder that made its index."""
    embedder = None if place.embedder is None else _embedder_named(place.embedder)
    async with await connect(place, create=create) as store:
        storage = AgentStorage(ReadOnlyStore(store) if read_only else store)
        id = await _agent_id(storage, place.agent, create=create)
        builder = AgentBuilder.reopen(config or AgentConfig(), storage, id).with_toolset(tools)
        if place.embedder is None:
            embedder = await _embedder_of_index(store, id, indexing=indexing)
        builder.with_embedder(embedder)
        if provider:
            builder.with_provider(provider)
        if database := index_database(place, store):
            builder.with_knowledge_database(database)
        async with await builder.build() as agent:
            yield agent


def index_database(place: Place, store: StateStore) -> DatabaseBackend | None:
    knowledge = place.knowledge or (store.folder and store.folder / "knowledge")
    return database_of(knowledge, store_config_of(place.location))


def _holds_lance(path: str | Path) -> bool:
    return Path(os.path.expanduser(path), LANCE_TABLE).exists()  # noqa: PTH111 (Path raises on ~unknown)


async def _agent_id(storage: AgentStorage, wanted: str | None, *, create: bool) -> str:
    agents = await storage.list_agents()
    if create and not matching(agents, wanted):
        return await agent_named(storage, DEFAULT_NAME if wanted is None else wanted)
    if wanted is None:
        agents = matching(agents, DEFAULT_NAME) or agents
    return choose("agent", agents, wanted).id


def _embedder_named(choice: str) -> Embedder | None:
    return None if choice.lower() == "none" else embedder_of(choice)


async def _embedder_of_index(store: StateStore, agent_id: str, *, indexing: bool) -> Embedder | None:
    """Without an embedder that is a program's own, its index can still be searched by words."""
    heads = await Catalog(store).heads_of_agent(agent_id)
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
            f"The index was made with a program's own embedder, {index.embedder!r}.",
            "Ingest from that program, or replace the index with --rebuild and --embedder.",
        )
    return None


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
            f"There are {len(found):,} {kind}s{'' if wanted is None else ' of that name'}.",
            f"Choose one {how or f'with --{kind}'}: {_choices(found)}.",
        )
    if items:
        raise NotFoundError(f"There is no {kind} {wanted!r}.", f"Choose from: {_choices(items)}.")
    raise NotFoundError(f"There is no {kind} here yet.", "Check --store.")


async def _folder_workspace(agent: Agent, place: Place) -> Workspace:
    """The one that was named, or else the folder's. A missing one is made, with the folder as its root."""
    infos = await agent.list_workspaces()
    found = _of_folder(infos, place.root) if place.workspace is None else matching(infos, place.workspace)
    if found:
        return await agent.get_workspace(choose("workspace", found, None).id)
    name = name_for(place.root) if place.workspace is None else place.workspace
    return await agent.workspace(name, root=place.root)


def _of_folder(infos: Sequence[WorkspaceInfo], root: Path) -> list[WorkspaceInfo]:
    local = [(info, cwd) for info in infos if (cwd := info.context.cwd) and not isinstance(cwd, ForeignPath)]
    rooted = [info for info, cwd in local if cwd.resolve() == root]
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


async def ingest_target(agent: Agent, place: Place, *, whole_folder: bool) -> Workspace:
    """A folder never replaces the knowledge of a workspace that stands for another folder."""
    infos = await agent.list_workspaces()
    if place.workspace is None and not _of_folder(infos, place.root):
        if whole_folder:
            infos = [
                info for info in infos if not info.context.cwd or info.name != name_for(info.context.cwd)
            ]
        if infos:
            return await agent.get_workspace(choose("workspace", infos, None).id)
    return await _folder_workspace(agent, place)


async def chat_workspace(agent: Agent, place: Place, conversation: str | None) -> Workspace:
    """That of a conversation that was named, where the folder has no workspace of its own."""
    infos = await agent.list_workspaces()
    if conversation is not None and place.workspace is None and not _of_folder(infos, place.root):
        homes = [
            info
            for info in infos
            if matching(await (await agent.get_workspace(info.id)).list_conversations(), conversation)
        ]
        if homes:
            return await agent.get_workspace(choose("workspace", homes, None).id)
    return await _folder_workspace(agent, place)


async def search_scope(
    agent: Agent, place: Place, conversation: str | None
) -> Agent | Workspace | Conversation:
    """The workspace is the one that was named, the folder's, or the only one."""
    infos = await agent.list_workspaces()
    if place.workspace is None:
        if not infos:
            return agent if conversation is None else choose("conversation", [], conversation)
        infos = _of_folder(infos, place.root) or infos
    workspace = await agent.get_workspace(choose("workspace", infos, place.workspace).id)
    if conversation is None:
        return workspace
    info = choose("conversation", await workspace.list_conversations(), conversation)
    return await workspace.get_conversation(info.id)
