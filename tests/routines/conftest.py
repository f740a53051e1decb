import asyncio
from contextlib import AsyncExitStack

import pytest

from agents_kit import AgentBuilder, AgentConfig, AgentStorage
from agents_kit.config import RepairConfig
from providers_kit.testing import ScriptedModel
from storage_kit import SqliteStateStoreConfig, StateStore
from tests.routines.helpers import Node, VirtualStore, calls_what_it_is_told


@pytest.fixture
async def store(tmp_path):
    async with await StateStore.connect(SqliteStateStoreConfig(path=tmp_path / "store")) as real:
        yield VirtualStore(real)


@pytest.fixture
async def node(store):
    """Opens agents on one store, as workers."""
    storage, workers = AgentStorage(store), []

    async def open_node(answer=calls_what_it_is_told, *, tools=(), work=True, name="default", **settings):
        # Records carry the real time, so a virtual clock that is far ahead would make every run look stalled.
        settings = {"lifecycle_timeout": 0.1, "repair": RepairConfig(stall_timeout=1e12), **settings}
        config = AgentConfig(name=name, **settings)
        known = [info.id for info in await storage.list_agents() if info.name == name]
        builder = (
            AgentBuilder.reopen(config, storage, *known) if known else AgentBuilder.create(config, storage)
        )
        if model := answer and ScriptedModel.from_function(answer):
            builder.with_provider(model)
        agent = await stack.enter_async_context(await builder.with_toolset(tools).build())
        shop = await agent.workspace("shop")
        if work:
            workers.append(asyncio.create_task(agent.work()))
        return Node(agent, shop, model, workers[-1] if work else None)

    async with AsyncExitStack() as stack:
        yield open_node
    await asyncio.gather(*(worker for worker in workers if not worker.cancelled()))
