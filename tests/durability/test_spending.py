"""Spend and budgets through faults, over days and months, and what they ask of the store."""

import itertools
from contextlib import suppress
from datetime import UTC, datetime

import pytest

from agents_kit import IntegrationError, LimitError
from agents_kit.config import CustomAgentConfig, CustomLoopLimits
from agents_kit.tools import delegate_tool
from providers_kit.testing import ScriptedModel, call
from tests.agent.pricing import PRICES, dollar
from tests.durability.faults import FaultyStore
from tests.durability.shop import chat_of, statuses_of
from tests.durability.test_sweep import each_side

CASES = [
    ("sqlite", "blip", "prompt"),
    ("sqlite", "outage", "workspace"),
    ("sqlite", "death", "prompt"),
    pytest.param("postgres", "death", "workspace", marks=pytest.mark.live),
]
RUNTIME = CustomAgentConfig(model="openai/m", loop_limits=CustomLoopLimits(max_model_turns=200))


class Observed(FaultyStore):
    """Its clock stands where the test puts it, and it counts calls and the entries of spend read."""

    time, scanned, calls = 0.0, 0, 0

    def _check(self):
        self.calls += 1
        super()._check()

    def set_date(self, month, day):
        self.time = datetime(2031, month, day, 12, tzinfo=UTC).timestamp()

    async def now(self):
        self._check()
        return self.time

    async def scan(self, prefix, **options):
        entries = await super().scan(prefix, **options)
        self.scanned += len(entries) if "/spen" in prefix else 0
        return entries


async def spender(shop, store):
    """An agent that never stops calling tools, at a dollar a reply, and delegates that if asked to."""

    def answer(request):
        shop.note("request")
        if request.messages[-1].text == "delegate":
            return dollar(call("delegate", task="Go."))
        return dollar() if request.messages[-1].text == "answer" else dollar(call("reserve"))

    tools = [*shop.tools(), delegate_tool(instructions="Help.", tools=shop.tools())]
    model = ScriptedModel.from_function(answer)
    return await shop.agent(store, model=model, tools=tools, runtime=RUNTIME, prices=PRICES)


async def run_out(chat, budget):
    while await statuses_of(chat) != ["limit_reached"]:
        with suppress(LimitError):
            await (chat.resume() if await chat.list_runs() else chat.prompt("delegate", cost_budget=budget))


@pytest.mark.parametrize(("shop", "fault", "level"), CASES, indirect=["shop"])
@each_side
async def test_a_fault_at_any_commit_neither_lifts_a_budget_nor_counts_twice(shop, fault, landed, level):
    real = await shop.connect()
    for number in itertools.count(1):
        shop.forget()
        store, budget = FaultyStore(real), 3 if level == "prompt" else None
        agent = await spender(shop, store)
        workspace = await agent.workspace(f"fault at {number}")
        await workspace.set_budget(usd=None if budget else 3)
        chat = await workspace.conversation("chat")
        store.fail_commit(number, landed=landed, lasting=fault != "blip")
        with suppress(IntegrationError):
            await run_out(chat, budget)
        if not store.struck:
            assert number > 8, "The sweep met too few commits."
            return
        if fault == "death":
            await store.die()
            await agent.shutdown()
            agent = await spender(shop, real)
            workspace = await agent.workspace(f"fault at {number}")
            chat = await workspace.conversation("chat")
        store.down = fault == "death"
        await run_out(chat, budget)
        [run] = await chat.list_runs()
        assert run.usage.cost == (await workspace.spend()).cost == 3
        # Only a reply that dies with its process is asked for without being counted.
        assert shop.effects["request"] in ((3, 4) if fault == "death" and not landed else (3,))
        await agent.shutdown()


@pytest.mark.parametrize(("per", "renewed"), [("day", (3, 31)), ("month", (4, 1))])
async def test_a_budget_renews_by_the_clock_of_the_store(shop, per, renewed):
    store = Observed(await shop.connect())
    agent = await spender(shop, store)
    workspace, chat = await agent.workspace("shop"), await chat_of(agent)
    await workspace.set_budget(usd=1, per=per)
    store.set_date(3, 1 if per == "month" else 30)
    await chat.prompt("answer")
    store.set_date(3, 30)
    with pytest.raises(LimitError):
        await chat.prompt("answer")
    store.set_date(*renewed)
    await chat.prompt("answer")
    assert [(await workspace.spend(since)).cost for since in (None, store.time - 1)] == [2, 1]


async def test_a_priced_step_asks_only_its_two_commits_of_the_store(shop):
    store, seen = Observed(await shop.connect()), []

    def answer(request):
        seen.append(store.calls)
        return dollar(call("reserve")) if len(seen) < 12 else dollar()

    agent = await shop.agent(store, model=ScriptedModel.from_function(answer), runtime=RUNTIME, prices=PRICES)
    assert (await (await chat_of(agent)).prompt("Go.")).usage.cost == 12
    # The agent also looks for signals now and then, whatever its runs do.
    assert min(after - before for before, after in itertools.pairwise(seen)) == 2


async def test_many_calls_are_summed_once_and_can_still_be_told_apart(shop):
    store = Observed(real := await shop.connect())
    agent = await spender(shop, store)
    workspace = await agent.workspace("shop")
    await workspace.set_budget(usd=1000)
    for day, user in [(1, "ann"), (2, "bob"), (3, "ann")]:
        store.set_date(3, day)
        with pytest.raises(LimitError, match="cost_budget"):
            await (await workspace.new_conversation(user=user)).prompt("Go.", cost_budget=50)
    store.scanned = 0
    await (await workspace.new_conversation()).prompt("answer")
    assert 0 < store.scanned < 50
    noon, hour = store.time - 86_400, 3600
    for since, everyone, ann in [(None, 151, 100), (noon - hour, 101, 50), (noon + hour, 51, 50)]:
        assert [(await workspace.spend(since, user)).cost for user in (None, "ann")] == [everyone, ann]
    kept = [entry for entry in await real.scan(f"of/{workspace.id}/") if "/spen" in entry.key]
    assert kept
    assert not any(b"bob" in entry.value or "bob" in entry.key for entry in kept)
    await agent.delete_workspace(workspace.id, expected_revision=1)
    assert await real.scan(f"of/{workspace.id}/") == []
