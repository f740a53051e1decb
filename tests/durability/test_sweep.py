"""Fail a run at each of its commits in turn, and hold what comes of it against the effects."""

import itertools
from contextlib import suppress

import pytest

from agents_kit import Allow, BusyError, IntegrationError
from agents_kit.tools import delegate_tool
from tests.durability.faults import FaultyStore
from tests.durability.shop import chat_of, results_of, statuses_of
from tests.support.postgres import SERVED
from tests.support.waiting import until

each_side = pytest.mark.parametrize("landed", [False, True], ids=["before", "after"])
# A blip fails one commit. An outage also fails the reads that would tell whether it landed.
FAULTS = ["blip", "outage", "death"]
CASES = [
    *(("sqlite", fault) for fault in FAULTS),
    ("lance", "blip"),
    ("lance", "death"),
    *(pytest.param(kind, fault, marks=pytest.mark.live) for kind in SERVED for fault in FAULTS),
]


async def see_through(chat, text, approved):
    """Do what is left of prompting, approving and resuming, as an application would."""
    if not await chat.list_runs():
        await chat.prompt(text)
    while await statuses_of(chat) != ["completed"]:
        for interaction in await chat.pending():
            assert interaction.call_id not in approved, "An acknowledged decision was asked for again."
            await chat.resolve_notification(interaction.id, Allow())
            approved.add(interaction.call_id)
        await chat.resume()


async def sweep(shop, text, fault, landed, tools):
    """Yield the finished conversation, and its agent, after a fault at each commit."""
    real = await shop.connect()
    for number in itertools.count(1):
        shop.forget()
        store, approved, model = FaultyStore(real), set(), shop.model()
        agent = await shop.agent(store, model=model, tools=tools)
        chat = await chat_of(agent, f"fault at {number}")
        store.fail_commit(number, landed=landed, lasting=fault != "blip")
        with suppress(IntegrationError):
            await see_through(chat, text, approved)
        if not store.struck:
            assert number > 8, "The sweep met too few commits."
            return
        if fault == "death":
            await store.die()
            await agent.shutdown()
            agent = await shop.agent(real, tools=tools)
            chat = await chat_of(agent, f"fault at {number}")
        store.down = fault == "death"
        await see_through(chat, text, approved)
        model.assert_done()
        assert await agent.recover() == []
        yield chat, agent
        await agent.shutdown()


def check_effects(shop, results):
    assert set(results) == {"charge", "reserve", "refund"}
    for name in ("charge", "refund"):
        if results[name].outcome_unknown:
            assert shop.effects[name] <= 1
            assert "outcome unknown" in results[name].text
        else:
            assert (shop.effects[name], results[name].text) == (1, f"{name} done")
    assert results["reserve"].text == "reserve done"
    assert len(set(shop.keys("reserve"))) == 1


@pytest.mark.parametrize(("shop", "fault"), CASES, indirect=["shop"])
@each_side
async def test_a_fault_at_any_commit_loses_nothing_and_repeats_nothing(shop, fault, landed):
    unknown = 0
    async for chat, _ in sweep(shop, "charge reserve refund", fault, landed, shop.tools()):
        results = await results_of(chat)
        check_effects(shop, results)
        roles = [message.role for message in await chat.history()]
        assert roles == ["user", "assistant", "tool", "tool", "tool", "assistant"]
        assert shop.effects["request"] <= (2 if landed else 3), "A stored reply was asked for again."
        assert [entry.decision for entry in await chat.audit()].count("allow") == 3
        unknown += sum(result.outcome_unknown for result in results.values())
    # An agent that lives on knows what its tools did, however long the store was away.
    assert bool(unknown) == (fault == "death")


@pytest.mark.parametrize("fault", ["outage", "death"])
@each_side
async def test_a_fault_at_any_commit_of_a_delegation(shop, fault, landed):
    tools = [delegate_tool(instructions="Help.", tools=shop.tools())]
    async for chat, agent in sweep(shop, "delegate", fault, landed, tools):
        workspace = await agent.workspace("shop")
        [child] = [info for info in await workspace.list_conversations() if info.delegated_by == chat.id]
        results = await results_of(await workspace.get_conversation(child.id))
        check_effects(shop, results)
        assert (await results_of(chat))["delegate"].text == "done"
        [run] = await chat.list_runs()
        response = await (await chat.get_run(run.id)).wait()
        unknown = {name for name, result in results.items() if result.outcome_unknown}
        assert {call.name for call in response.unknown_outcomes} == unknown


@pytest.mark.parametrize("number", [1, 3], ids=["admission", "result"])
async def test_a_lease_that_an_outage_left_held_is_freed_for_other_agents(shop, number):
    store = FaultyStore(await shop.connect())
    chat, other = await shop.chat(store), await shop.chat()
    store.fail_commit(number, landed=number == 1, lasting=True)
    with pytest.raises(IntegrationError):
        await chat.prompt("charge")
    with pytest.raises(BusyError):
        await other.resume()

    store.mend()

    async def freed():
        return await statuses_of(other) == ["failed"]

    await until(freed)
    assert (await other.resume()).unknown_outcomes == []
    assert shop.effects["charge"] == 1
