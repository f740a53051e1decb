"""Hand-off, guardrails, deps and the erasure of a user, with a fault at each commit and with real kills."""

import itertools
from contextlib import suppress
from functools import partial

import pytest

from agents_kit import Block, Hooks, IntegrationError, Replace, ToolContext, tool
from agents_kit.tools import handoff_tool
from tests.durability.faults import FaultyStore
from tests.durability.shop import kill, on_stores, results_of, statuses_of
from tests.durability.test_sweep import check_effects, each_side, sweep
from tests.storage.stores import stored_bytes
from tests.support.waiting import until

each_fault = pytest.mark.parametrize("fault", ["outage", "death"])


def check_input(run, text):
    return Block("Not that.") if "poison" in text else Replace(text.replace(" s3cret", ""))


def leaks(shop, *words):
    stored = stored_bytes(shop.location)
    return [word for word in words if word.encode() in stored]


@each_fault
@each_side
async def test_a_fault_at_any_commit_of_a_hand_off(shop, fault, landed):
    tools = [handoff_tool("billing", instructions="Bill.", tools=shop.tools())]
    async for chat, _ in sweep(shop, "billing then charge reserve refund", fault, landed, tools):
        results = await results_of(chat)
        assert not results.pop("billing").is_error
        check_effects(shop, results)
        assert (await chat.prompt("thanks")).agent == "billing"


@each_fault
@each_side
async def test_a_fault_at_any_commit_lets_nothing_past_a_guardrail(shop, fault, landed):
    hooks = Hooks(check_input=check_input, check_output=lambda run, text: Block("Withheld."))
    shop.agent = partial(shop.agent, hooks=hooks)
    async for chat, _ in sweep(shop, "charge reserve refund s3cret", fault, landed, shop.tools()):
        check_effects(shop, await results_of(chat))
        [answer] = [
            message for message in await chat.history() if message.role == "assistant" and message.text
        ]
        assert (answer.text, answer.stop_reason) == ("Withheld.", "blocked")
    assert leaks(shop, "s3cret", '"text":"done"', "Withheld.") == ["Withheld."]


@pytest.mark.parametrize("number", [1, 2], ids=["prompt", "answer"])
@each_side
async def test_a_blocked_prompt_stays_blocked_in_a_process_without_the_hook(shop, number, landed):
    store = FaultyStore(await shop.connect())
    chat = await shop.chat(store, hooks=Hooks(check_input=check_input))
    store.fail_commit(number, landed=landed, lasting=True)
    with pytest.raises(IntegrationError):
        await chat.prompt("charge poison")
    await store.die()
    await (other := await shop.chat()).resume()
    outputs = [run.output for run in await other.list_runs()]
    assert outputs == ([] if (number, landed) == (1, False) else ["Not that."])
    assert (shop.effects, leaks(shop, "poison")) == ({}, [])


@each_side
async def test_erasing_a_user_again_finishes_what_a_death_cut_short(shop, landed):
    real = await shop.connect()
    whole = await (await shop.agent(real)).workspace("shop")
    for number in itertools.count(1):
        chat = await whole.new_conversation(user="ann")
        await chat.prompt("wombat")
        await (await chat.fork()).prompt("refund wombat")
        workspace = await (await shop.agent(store := FaultyStore(real))).workspace("shop")
        store.fail_commit(number, landed=landed, lasting=True)
        with suppress(IntegrationError):
            await workspace.erase_user("ann")
        await store.die()
        assert (await whole.erase_user("ann")).left == {}
        assert (await whole.list_conversations(), leaks(shop, "wombat")) == ([], [])
        if not store.struck:
            break
    assert number > 5


def specialists(shop):
    @tool(idempotent=True)
    async def look(context: ToolContext) -> str:
        shop.note("look")
        await shop.reach("go")
        return f"{context.user} through {context.deps}"

    return [handoff_tool("billing", instructions="Bill.", tools=[look])]


async def be_handed_off(shop):
    agent = await shop.agent(tools=specialists(shop), deps=lambda run: "the first pool")
    await (await (await agent.workspace("shop")).conversation("chat", user="ann")).prompt("billing then look")


@on_stores("sqlite", "postgres")
async def test_a_specialist_goes_on_after_a_kill_with_the_deps_of_its_new_process(shop):
    process = shop.spawn(be_handed_off)
    await shop.reach("look")
    kill(process)
    shop.note("go")
    chat = await shop.chat(tools=specialists(shop), deps=lambda run: "the second pool")

    async def is_free():
        return await statuses_of(chat) == ["interrupted"]

    await until(is_free)
    assert (await chat.resume()).agent == "billing"
    assert (await results_of(chat))["look"].text == "ann through the second pool"
