import asyncio
import time
from datetime import UTC, datetime

import pytest

from agents_kit import Budget, InvalidConfigError, InvalidInputError, LimitError, NotFoundError
from agents_kit.tools import delegate_tool, handoff_tool
from providers_kit import RequestOptions, Retrying
from providers_kit.testing import ScriptedModel, call
from tests.agent.helpers import Door, add
from tests.agent.pricing import MILLION, PRICED, dollar


def endless():
    return ScriptedModel.from_function(lambda request: dollar(call("add", a=1, b=2)))


def answering(**options):
    return ScriptedModel.from_function(lambda request: dollar(), **options)


async def test_a_prompt_stops_before_the_call_after_its_budget(bench):
    b = await bench(provider=endless(), tools=[add], **PRICED)
    with pytest.raises(LimitError, match=r"cost \$3, .* cost_budget=2.5"):
        await b.chat.prompt("Add.", cost_budget=2.5)
    [run] = await b.chat.list_runs()
    assert (run.status, run.usage.cost, len(b.model.requests)) == ("limit_reached", 3, 3)


async def test_an_answer_that_passes_the_budget_is_kept(bench):
    b = await bench(dollar(), **PRICED)
    assert (await b.chat.prompt("Hi.", cost_budget=0.5)).output == "Done."


async def test_delegates_side_by_side_share_the_budget_of_their_prompt(bench):
    def answer(request):
        tasks = [call("delegate", task="Add.") for _ in range(3)]
        return dollar(call("add", a=1, b=2)) if request.messages[0].text == "Add." else dollar(*tasks)

    tools = [delegate_tool(instructions="Help.", tools=[add])]
    b = await bench(provider=ScriptedModel.from_function(answer), tools=tools, **PRICED)
    with pytest.raises(LimitError, match="cost_budget"):
        await b.chat.prompt("Go.", cost_budget=10)
    [run] = await b.chat.list_runs()
    assert 10 <= run.usage.cost == (await b.workspace.spend()).cost == len(b.model.requests) <= 12


async def test_a_retry_is_not_made_past_the_budget(bench):
    async def garbles(request):
        while True:
            yield Retrying(1, 0, "garbled", usage=MILLION)

    b = await bench(garbles, **PRICED)
    with pytest.raises(LimitError):
        await b.chat.prompt("Hi.", cost_budget=2)
    assert (await b.workspace.spend()).cost == 2


@pytest.mark.parametrize(
    "fields", [{"model": "openai/x"}, {"request_options": RequestOptions(fallback_models=["openai/x"])}]
)
async def test_a_model_without_a_price_is_not_called_under_a_budget(bench, fields):
    b = await bench(**PRICED)
    with pytest.raises(InvalidConfigError, match="No price is known for openai/x"):
        await b.chat.prompt("Hi.", cost_budget=1, **fields)
    await b.workspace.set_budget(usd=1)
    with pytest.raises(InvalidConfigError, match="No price is known for openai/x"):
        await b.chat.prompt("Hi.", **fields)


async def test_a_specialist_without_a_price_is_not_called_under_a_budget(bench):
    tools = [handoff_tool("expert", instructions="Go.", model="mystery")]
    b = await bench(dollar(call(tools[0].spec.name)), tools=tools, **PRICED)
    with pytest.raises(InvalidConfigError, match="mystery"):
        await b.chat.prompt("Hi.", cost_budget=5)


async def test_a_budget_counts_earlier_spend_holds_for_other_agents_and_can_be_lifted(bench):
    b, other = await bench(provider=answering(), **PRICED), await bench(provider=answering(), **PRICED)
    await b.chat.prompt("One.")
    await b.workspace.set_budget(usd=2, per="month")
    assert (await other.workspace.info()).budget == Budget(usd=2, per="month")
    await other.chat.prompt("Two.")
    for refused in (lambda: other.chat.prompt("Three."), b.chat.compact):
        with pytest.raises(LimitError, match=r"budget of \$2 a month"):
            await refused()
    await (await (await b.agent.workspace("elsewhere")).conversation("chat")).prompt("Hi.")
    await b.workspace.set_budget(usd=None)
    await other.chat.prompt("Four.")
    assert (await b.workspace.spend()).cost == 3


@pytest.mark.parametrize("delegated", [False, True])
async def test_a_budget_reaches_a_run_in_progress_elsewhere(bench, delegated):
    door = Door()
    steps = [dollar(call("delegate", task="Hold."))] * delegated + [dollar(call("hold"))]
    b = await bench(*steps, tools=[door.tool, delegate_tool(instructions="Go.", tools=[door.tool])], **PRICED)
    run = await b.chat.start("Hold.")
    await door.entered.wait()
    await (await bench()).workspace.set_budget(usd=1)
    door.opened.set()
    with pytest.raises(LimitError, match="workspace"):
        await run.wait()


async def test_runs_side_by_side_overshoot_by_at_most_a_call_each(bench):
    benches = [await bench(provider=endless(), tools=[add], **PRICED) for _ in range(2)]
    await benches[0].workspace.set_budget(usd=150)
    chats = [await b.workspace.new_conversation() for b in benches for _ in range(4)]
    errors = await asyncio.gather(*(chat.prompt("Add.") for chat in chats), return_exceptions=True)
    assert all("workspace" in str(error) for error in errors)
    calls = sum(len(b.model.requests) for b in benches)
    assert 150 <= (await benches[0].workspace.spend()).cost == calls < 150 + len(chats)


async def test_spend_outlives_conversations_and_users_but_not_its_workspace(bench):
    b = await bench(provider=answering(), **PRICED)
    chat = await b.workspace.conversation("ticket", user="ann")
    await chat.prompt("One.")
    await b.chat.prompt("Two.")
    since = time.time()
    await (await chat.fork()).prompt("Three.")
    await chat.undo()
    await b.workspace.erase_user("ann")
    await b.workspace.delete_conversation(b.chat.id)
    spend = b.workspace.spend
    assert [(await spend(user=user)).cost for user in (None, "ann", "bob")] == [3, 2, 0]
    assert (await spend(since)).cost == (await spend(datetime.fromtimestamp(since, UTC), "ann")).cost == 1
    await b.agent.delete_workspace(b.workspace.id, expected_revision=1)
    with pytest.raises(NotFoundError):
        await spend()
    assert (await (await b.agent.workspace("main")).spend()).cost == 0


async def test_bad_amounts_and_times_are_refused(bench):
    b = await bench()
    for wrong in (-1, float("nan"), "much"):
        with pytest.raises(InvalidInputError, match="usd"):
            await b.workspace.set_budget(usd=wrong)
        with pytest.raises(InvalidInputError, match="cost_budget"):
            await b.chat.prompt("Hi.", cost_budget=wrong)
    with pytest.raises(InvalidInputError, match="per"):
        await b.workspace.set_budget(usd=1, per="week")
    with pytest.raises(InvalidInputError, match="since"):
        await b.workspace.spend("yesterday")


async def test_a_budget_reaches_a_run_that_waits_for_a_slot(bench):
    door = Door()
    b = await bench(dollar(call("hold")), tools=[door.tool], prompt_limit=1, **PRICED)
    runs = [await b.chat.start("Hold.")]
    await door.entered.wait()
    runs.append(await (await b.workspace.new_conversation()).start("Next."))
    await (await bench()).workspace.set_budget(usd=1)
    await asyncio.sleep(0.1)  # A shorter wait is no cause to read the journal again.
    door.opened.set()
    for run in runs:
        with pytest.raises(LimitError, match="workspace"):
            await run.wait()


async def test_a_summary_is_paid_for_if_its_conversation_is_deleted_meanwhile(bench):
    async def summarise(request):
        await b.workspace.delete_conversation(b.chat.id)
        return dollar()

    b = await bench(dollar(), dollar(), summarise, **PRICED)
    await b.chat.prompt("One.")
    await b.chat.prompt("Two.")
    with pytest.raises(NotFoundError):
        await b.chat.compact()
    assert (await b.workspace.spend()).cost == 3
