import time

from agents_kit import open_agent
from providers_kit.testing import ScriptedModel


async def test_what_is_made_within_one_tick_of_the_clock_is_listed_in_order(monkeypatch):
    now = time.time_ns()
    monkeypatch.setattr(time, "time_ns", lambda: now)
    async with open_agent(":memory:", provider=ScriptedModel([])) as agent:
        workspace = await agent.workspace("shop")
        made = [(await workspace.new_conversation()).id for _ in range(20)]
        assert [info.id for info in await workspace.list_conversations()] == made
