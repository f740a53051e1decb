"""A real process is killed in the middle of a tool, and another takes over."""

import asyncio

import pytest

from agents_kit import BusyError, KnowledgeSource, open_agent, sync
from providers_kit.testing import HashEmbedder, ScriptedModel
from tests.durability.conftest import shop  # noqa: F401
from tests.durability.shop import kill, on_stores, results_of, send


@on_stores("sqlite", "postgres", "pooled")
async def test_a_tool_cut_short_is_reported_unknown_and_nothing_is_repeated(shop):  # noqa: F811
    owner = shop.spawn(send, "charge then linger then reserve")
    await shop.reach("linger")
    chat = await shop.chat()
    with pytest.raises(BusyError):
        await chat.resume()

    kill(owner)
    response = await chat.resume()  # At the first try: the dead owner's lease is not waited out.

    assert (response.status, [call.name for call in response.unknown_outcomes]) == ("completed", ["linger"])
    assert shop.effects == {"charge": 1, "linger": 1, "reserve": 1, "request": 4}
    assert "outcome unknown" in (await results_of(chat))["linger"].text
    assert await chat.resume() is None


@pytest.mark.live
@pytest.mark.parametrize("new_loop", [asyncio.new_event_loop, asyncio.SelectorEventLoop, None])
def test_postgres_works_on_every_loop_and_through_the_blocking_api(postgres_url, new_loop):
    parts = {"provider": ScriptedModel("Done."), "embedder": HashEmbedder()}
    source = KnowledgeSource(source_id="refunds", text="Refunds take five days.")

    async def ask():
        async with open_agent(postgres_url, **parts) as agent:
            await agent.add_knowledge(source)
            chat = await (await agent.workspace("shop")).conversation("chat")
            return await chat.prompt("How long do refunds take?")

    if new_loop:
        with asyncio.Runner(loop_factory=new_loop) as runner:
            response = runner.run(ask())
    else:
        with sync.open_agent(postgres_url, **parts) as agent:
            agent.add_knowledge(source)
            response = agent.workspace("shop").conversation("chat").prompt("How long do refunds take?")
    assert (response.output, [hit.source_id for hit in response.citations]) == ("Done.", ["refunds"])
