import threading

import pytest

from agents_kit import (
    AgentBackend,
    AgentBuilder,
    AgentConfig,
    AgentStorage,
    ClosedError,
    ConflictError,
    ConversationBackend,
    InvalidConfigError,
    InvalidStateError,
    NotFoundError,
    WorkspaceBackend,
    open_agent,
)
from agents_kit._values.workspaces import ToolSelection
from agents_kit.config import CustomAgentConfig, CustomLoopLimits, CustomToolApproval
from agents_kit.tools import coding_tools
from providers_kit import OllamaConfig, Provider, ProviderConfig, TransportConfig
from providers_kit.testing import ScriptedModel
from storage_kit import LanceStateStoreConfig, SqliteStateStoreConfig, StateStore
from tests.agent.helpers import add, texts


@pytest.fixture
async def storage(tmp_path):
    async with await StateStore.connect(SqliteStateStoreConfig(path=tmp_path / "store")) as store:
        yield AgentStorage(store)


class Toolset:
    def __init__(self, name, closed, fault=None):
        self.name, self.closed, self.fault = name, closed, fault

    async def list_tools(self):
        if self.fault:
            raise self.fault
        return []

    async def close(self):
        self.closed.append(self.name)


async def test_the_builder_makes_an_agent_on_memory_without_a_server():
    async with await StateStore.connect(LanceStateStoreConfig.memory()) as store:
        custom = CustomAgentConfig(
            model="exact-model",
            tool_selection=ToolSelection.NONE,
            loop_limits=CustomLoopLimits(max_model_turns=4, max_tool_actions=0, max_parallel_tool_actions=1),
            tool_approval=CustomToolApproval.DENY,
        )
        config = AgentConfig(runtime=custom, lifecycle_timeout=10, prompt_limit=1)
        provider = Provider.from_config(
            ProviderConfig(kind=OllamaConfig.local(), transport=TransportConfig())
        )
        agent = await AgentBuilder.create(config, AgentStorage(store)).with_provider(provider).build()
        assert (await agent.info()).id == agent.id
        await agent.shutdown()
        assert agent.state == "terminated"


async def test_an_agent_in_memory_leaves_no_thread():
    before = set(threading.enumerate())
    async with open_agent(":memory:", provider=ScriptedModel("hi"), tools=None) as agent:
        await (await (await agent.workspace("w")).conversation("c")).prompt(
            "hello", knowledge_policy="disabled"
        )
    assert set(threading.enumerate()) <= before


async def test_a_second_opening_continues_with_other_settings(bench):
    first = await bench("Hello, Ada.", instructions="Be brief.")
    await first.chat.prompt("I am Ada.")
    await first.agent.shutdown()
    second = await bench("Ada.", model="other", instructions="Be kind.", tools=[add])
    await second.chat.prompt("Who am I?")
    assert (second.agent.id, second.chat.id) == (first.agent.id, first.chat.id)
    assert second.sent() == ["I am Ada.", "Hello, Ada.", "Who am I?"]
    assert (second.model.requests[0].model, second.model.requests[0].system) == ("other", "Be kind.")


async def test_names_keep_the_agents_of_a_store_apart(bench):
    default, other = await bench("one"), await bench(name="other")
    await default.chat.prompt("hello")
    assert await other.chat.history() == []
    with pytest.raises(NotFoundError):
        await other.agent.get_workspace(default.workspace.id)


async def test_create_and_reopen(storage):
    def builder(make, *id):
        return make(AgentConfig(), storage, *id).with_provider(ScriptedModel("hi"))

    async with await builder(AgentBuilder.create).build() as first:
        await (await (await first.workspace("w")).conversation("c")).prompt("hello")
    async with await builder(AgentBuilder.create).build() as second:
        assert [info.name for info in await storage.list_agents()] == ["default", second.id]
    async with await builder(AgentBuilder.reopen, first.id).build() as again:
        assert texts(await (await (await again.workspace("w")).conversation("c")).history()) == [
            "hello",
            "hi",
        ]
    with pytest.raises(NotFoundError):
        await builder(AgentBuilder.reopen, "agent_" + "0" * 32).build()
    with pytest.raises(ConflictError):
        await AgentBuilder.create(AgentConfig(name="default"), storage).build()


async def test_a_failed_build_closes_backends_in_reverse_and_stores_nothing(storage):
    closed, model = [], ScriptedModel()
    builder = AgentBuilder.create(AgentConfig(), storage).with_provider(model)
    builder.with_toolset(Toolset("first", closed)).with_toolset(
        Toolset("second", closed, OSError("no server"))
    )
    with pytest.raises(OSError, match="no server"):
        await builder.build()
    assert (closed, model.closed, await storage.list_agents()) == (["second", "first"], True, [])
    with pytest.raises(InvalidStateError):
        await builder.build()


async def test_a_model_needs_a_provider_and_tools_need_unique_names(storage):
    with pytest.raises(InvalidConfigError, match="with_provider"):
        await AgentBuilder.create(AgentConfig(runtime=CustomAgentConfig(model="m")), storage).build()
    with pytest.raises(InvalidConfigError, match="Two tools are named 'add'"):
        await AgentBuilder.create(AgentConfig(), storage).with_toolset([add, add]).build()


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "nobody/model"},
        {"prompt_limit": 0},
        {"lifecycle_timeout": 0},
        {"promt_limit": 3},
        {"embedder": "word2vec"},
        {"runtime": "other"},
        {"tools": ["add"]},
        {"tools": [coding_tools]},
        {"temperature": 0},
        {"name": " "},
    ],
)
async def test_bad_settings_are_refused_before_a_store_is_made(tmp_path, settings):
    with pytest.raises(InvalidConfigError):
        await open_agent(tmp_path / "store", **settings)
    assert not (tmp_path / "store").exists()


async def test_an_agent_without_a_model_says_how_to_get_one(tmp_path):
    async with open_agent(tmp_path) as agent:
        chat = await (await agent.workspace("w")).conversation("c")
        with pytest.raises(InvalidConfigError, match='model="local"'):
            await chat.prompt("hello")
        assert await chat.history() == []


async def test_handles_meet_their_protocols_and_closing_never_deletes(bench):
    agent, workspace, chat, _ = await bench("hi")
    assert isinstance(agent, AgentBackend)
    assert isinstance(workspace, WorkspaceBackend)
    assert isinstance(chat, ConversationBackend)
    assert [model.selector for model in await agent.list_models()] == ["scripted"]
    await chat.prompt("hello")
    await workspace.close()
    with pytest.raises(ClosedError):
        await chat.history()
    assert len(await (await (await agent.workspace("main")).conversation("chat")).history()) == 2
