"""Backends behind a wrapper with `__getattr__`, which `isinstance` refuses since Python 3.12."""

import pytest

from agents_kit import AgentStorage, InvalidConfigError, open_agent, tool
from providers_kit.testing import ScriptedModel, call
from storage_kit import SqliteStateStoreConfig, StateStore


class Forwarding:
    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return getattr(self.inner, name)


class Clock:
    async def list_tools(self):
        def now() -> str:
            return "noon"

        return [tool(now)]

    async def close(self):
        pass


async def test_a_provider_and_a_toolset_may_forward_their_methods():
    model = ScriptedModel(call("now"), "It is noon.")
    provider, tools = Forwarding(model), [Forwarding(Clock())]
    async with open_agent(":memory:", provider=provider, tools=tools, embedder=None) as agent:
        await (await (await agent.workspace("w")).conversation("c")).prompt("What time is it?")
    assert model.requests[-1].messages[-1].text == "noon"


async def test_a_state_store_may_forward_its_methods(tmp_path):
    store = await StateStore.connect(SqliteStateStoreConfig(path=tmp_path / "state.sqlite3"))
    try:
        assert await AgentStorage(Forwarding(store)).list_agents() == []
    finally:
        await store.close()


def test_a_wrapper_of_something_else_is_refused():
    with pytest.raises(InvalidConfigError, match="not a state store"):
        AgentStorage(Forwarding(Clock()))
