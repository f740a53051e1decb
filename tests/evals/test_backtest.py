import asyncio
from decimal import Decimal

import pytest
from pydantic import BaseModel

from agents_kit import (
    Block,
    ClosedError,
    Deny,
    Hooks,
    IntegrationError,
    InvalidInputError,
    KnowledgeSource,
    Price,
    Replace,
    tool,
)
from agents_kit.evals import backtest
from agents_kit.tools import Rule, ToolResult, delegate_tool, handoff_tool
from providers_kit import File, Text
from providers_kit.testing import ScriptedModel, call

EFFECTS = []


@pytest.fixture(autouse=True)
def no_effects_yet():
    EFFECTS.clear()


def lookup(order: int, detailed: bool = False) -> str:
    """Look an order up."""
    EFFECTS.append(order)
    return f"order {order}, look {len(EFFECTS)}"


@tool(approval=True)
def refund(order: int) -> str:
    """Refund an order."""
    EFFECTS.append("refund")
    return "refunded"


TOOLS = [lookup, refund]
ONE, TWO = call("lookup", order=1), call("lookup", order=2)


def results(request):
    return " | ".join(message.text for message in request.messages if message.role == "tool")


async def recorded(lab, *steps, **settings):
    await lab.open(steps, **{"tools": TOOLS, **settings})
    chat = await lab.chat()
    await chat.prompt("Help.")
    return await chat.list_runs()


async def again(lab, runs, *steps, **settings):
    """The one row of a backtest by an agent that plays these steps. No tool may run."""
    before = [*EFFECTS]
    [row] = (await backtest(await lab.open(steps, **{"tools": TOOLS, **settings}), runs)).rows
    assert before == EFFECTS
    lab.model.assert_done()
    return row


async def test_a_run_from_the_middle_gets_its_history_and_changes_nothing(lab):
    await lab.open(["Hello.", ONE, "Shipped.", "Bye."], tools=TOOLS, instructions="Old.")
    chat = await lab.chat(user="ann")
    for text in ("Hi.", "Where is it?", "Thanks."):
        await chat.prompt(text)
    runs, sent = await chat.list_runs(), lab.model.requests
    stored = [await lab.agent.sql(f"FROM {view}") for view in ("conversations", "runs", "messages")]

    seen = []
    agent = await lab.open([ONE, results], tools=TOOLS, observers=[seen.append])
    [row] = (await backtest(agent, runs[1:2], model="other", instructions="New.")).rows

    assert (row.run_id, row.same_calls, row.first_difference) == (runs[1].id, True, None)
    assert (row.status, row.output, row.original_output) == ("completed", "order 1, look 1", "Shipped.")
    first = lab.model.requests[0]
    assert (first.model, first.system) == ("other", "New.")
    assert (first.messages, first.tools) == (sent[1].messages, sent[1].tools)
    assert (EFFECTS, seen) == ([1], [])
    assert stored == [await agent.sql(f"FROM {view}") for view in ("conversations", "runs", "messages")]
    await (await agent.workspace("shop")).erase_user("ann")
    assert not lab.has_on_disk("Where is it?")
    [row] = (await backtest(agent, runs[1:2])).rows
    assert (row.status, row.same_calls) == ("failed", False)
    assert "deleted" in row.detail


@pytest.mark.parametrize(
    ("original", "new", "status", "difference"),
    [
        ([[ONE, TWO]], [[TWO, ONE]], "completed", None),
        ([[ONE, TWO]], [TWO, ONE], "completed", None),
        ([ONE, TWO], [[TWO, ONE]], "completed", None),
        ([ONE], [call("lookup", detailed=False, order="1")], "completed", None),
        ([ONE, TWO], [TWO, ONE], "completed", "(order=2) where the original called lookup(order=1)"),
        ([ONE, TWO], [ONE], "completed", "without calling lookup(order=2)"),
        ([ONE], [TWO], "stopped", "no recorded result. The original called lookup(order=1)"),
        ([ONE], [call("lookup", order=1, detailed=True)], "stopped", "detailed=true"),
        ([ONE], [ONE, ONE], "stopped", "The original made no further call"),
        ([ONE], [[ONE, call("refund", order=1)]], "stopped", "refund(order=1)"),
        ([], [call("made_up")], "stopped", "made_up()"),
    ],
)
async def test_calls_are_compared(lab, original, new, status, difference):
    runs = await recorded(lab, *original, "Done.")
    row = await again(lab, runs, *new, *(["Done."] if status == "completed" else []))
    assert (row.status, row.same_calls) == (status, difference is None)
    assert difference in row.first_difference if difference else row.first_difference is None
    assert ("no recorded result" in (row.detail or "")) == (status == "stopped")


async def test_a_repeated_call_gets_its_results_in_order(lab):
    runs = await recorded(lab, ONE, ONE, "Done.")
    assert (await again(lab, runs, ONE, ONE, results)).output == "order 1, look 1 | order 1, look 2"


async def test_denials_and_unknown_outcomes_come_back_and_nobody_is_asked(lab):
    def charge() -> ToolResult:
        """Charge a card."""
        return ToolResult(content=[Text(text="The line dropped.")], outcome_unknown=True)

    tools, steps, asked = [refund, charge], [call("refund", order=1), call("charge")], []
    runs = await recorded(lab, *steps, "Sorry.", tools=tools, approver=lambda _: Deny("Too late."))
    hooks = Hooks(before_tool=lambda *_: asked.append(1), after_tool=lambda *_: asked.append(2))
    row = await again(lab, runs, *steps, results, tools=tools, approver=asked.append, hooks=hooks)
    assert (row.same_calls, asked, await lab.agent.pending()) == (True, [], [])
    assert "Too late." in row.output
    assert lab.model.requests[-1].messages[-1].outcome_unknown


async def test_a_call_is_known_by_the_arguments_that_the_model_gave(lab):
    runs = await recorded(lab, ONE, "Done.", hooks=Hooks(before_tool=lambda run, call: {"order": 9}))
    assert (await again(lab, runs, ONE, results)).output == "order 9, look 1"


@pytest.mark.parametrize("is_aborted", [False, True])
async def test_a_run_that_waited_stops_where_its_recording_ends(lab, is_aborted):
    runs = await recorded(lab, ONE, call("refund", order=1))
    if is_aborted:
        await (await lab.chat()).abort()
    row = await again(lab, runs, ONE, call("refund", order=1))
    assert (row.status, row.same_calls, row.output) == ("stopped", True, "")
    assert len(await lab.agent.pending()) == (not is_aborted)


async def test_a_failed_run_can_be_tried_on_a_model_that_works(lab):
    with pytest.raises(IntegrationError):
        await recorded(lab, ONE, IntegrationError("Down."))
    runs = await (await lab.chat()).list_runs()
    assert (await again(lab, runs, ONE, "Shipped.")).same_calls
    assert "did not get this far" in (await again(lab, runs, ONE, TWO)).first_difference


async def test_a_hand_off_is_followed_and_a_delegate_does_not_run(lab):
    billing = handoff_tool("billing", instructions="Invoices.", tools=[lookup])
    tools = [billing, delegate_tool(instructions="Help out.", tools=[lookup])]
    task = call("delegate", task="Find it.")
    await lab.open([task, ONE, "Found.", call("billing"), TWO, "Paid.", "Welcome."], tools=tools)
    chat = await lab.chat()
    await chat.prompt("Help.")
    await chat.prompt("Thanks.")
    first, second = await chat.list_runs()

    row = await again(lab, [first], task, call("billing"), TWO, "Paid.", tools=tools, instructions="Main.")
    assert (row.same_calls, row.same_output) == (True, True)
    assert [request.system for request in lab.model.requests] == ["Main.", "Main.", "Invoices.", "Invoices."]
    assert row.usage.total_tokens < first.usage.total_tokens
    assert (await again(lab, [second], lambda request: request.system, tools=tools)).output == "Invoices."
    shop = await lab.agent.workspace("shop")
    chats = [await shop.get_conversation(it.id) for it in await shop.list_conversations()]
    runs = [run for chat in chats for run in await chat.list_runs()]
    agent = await lab.open([task, call("billing"), TWO, "Paid.", "Welcome."], tools=tools)
    report = await backtest(agent, runs, concurrency=1)
    assert (len(report.rows), report.changed, report.skipped) == (2, [], [runs[2].id])
    assert "delegates were skipped: 1" in str(report)
    with pytest.raises(InvalidInputError, match="from 0 to 1"):
        report.require(95)
    with pytest.raises(InvalidInputError, match="delegated"):
        await backtest(agent, runs[2:])


async def test_passages_and_attachments_are_those_of_the_original(lab):
    agent = await lab.open(["Thirty days."] * 2)
    shop, chat = await agent.workspace("shop"), await lab.chat()
    await shop.ingest_knowledge([KnowledgeSource(source_id="rules", text="Refunds are open for 30 days.")])
    await chat.prompt("How long are refunds open?", attachments=[File(data=b"Receipt 77", name="r.txt")])
    await shop.ingest_knowledge([KnowledgeSource(source_id="rules", text="Refunds are open for 5 days.")])
    await backtest(agent, await chat.list_runs())
    original, rerun = lab.model.requests
    assert rerun.messages == original.messages
    assert "30 days" in rerun.messages[0].text
    assert "Receipt 77" in rerun.messages[0].text


async def test_compacted_forked_and_undone_runs_get_the_history_that_they_had(lab):
    agent = await lab.open(lambda request: f"Reply {len(request.messages)}.")
    chat = await lab.chat()
    for text in ("One.", "Two."):
        await chat.prompt(text)
    await chat.compact()
    await chat.prompt("Three.")
    fork = await chat.fork()
    await fork.prompt("Four.")
    runs = await fork.list_runs()
    await fork.undo()
    await (await agent.workspace("shop")).delete_conversation(chat.id)
    sent = [request.messages for request in lab.model.requests]
    del sent[2], lab.model.requests[:]  # That of the summary.
    await backtest(agent, runs, concurrency=1)
    assert [request.messages for request in lab.model.requests] == sent


async def test_a_smaller_model_gets_a_summary_that_is_not_stored(lab):
    await lab.open(lambda request: "Noted.")
    chat = await lab.chat()
    for number in range(6):
        await chat.prompt(f"Fact {number}. " + "word " * 500)
    agent = await lab.open(lambda request: "A new summary.", window=2500)
    [row] = (await backtest(agent, (await chat.list_runs())[-1:])).rows
    assert row.status == "completed"
    assert "<summary>" in lab.model.requests[-1].messages[0].text
    assert not lab.has_on_disk("A new summary.")


async def test_the_rest_of_a_cut_result_is_read_from_the_recording(lab):
    def dump() -> str:
        """Give a lot."""
        return "word " * 20_000

    def read_on(request):
        return call("read_output", call_id=request.messages[-1].call_id, offset=90_000)

    runs = await recorded(lab, call("dump"), read_on, "Done.", tools=[dump])
    assert (await again(lab, runs, call("dump"), read_on, "Done.", tools=[dump])).same_calls


async def test_messages_that_came_during_the_run_come_at_the_same_points(lab):
    async def interrupt(request):
        await chat.steer("Also order 2.")
        await chat.follow_up("And thanks.")
        return ONE

    agent = await lab.open([interrupt, TWO, "Both shipped.", "Welcome."], tools=TOOLS)
    chat = await lab.chat()
    await chat.prompt("Order 1?")
    sent, runs = lab.model.requests, await chat.list_runs()
    row = await again(lab, runs, ONE, TWO, "Both shipped.", "Welcome.")
    assert (row.same_calls, row.output) == (True, "Welcome.")
    texts = [[[it.text for it in request.messages] for request in run] for run in (sent, lab.model.requests)]
    assert texts[0] == texts[1]
    assert await agent.recover() == []


async def test_structured_output_and_guardrails_apply(lab):
    class Label(BaseModel):
        topic: str

    hooks = Hooks(
        check_input=lambda run, text: Block("No.") if "secret" in text else None,
        check_output=lambda run, text: Replace(text.replace("4111", "****")),
    )
    await lab.open(['{"topic": "a"}'], hooks=hooks)
    chat = await lab.chat()
    await chat.prompt("Label it.", output_type=Label)
    await chat.prompt("The secret?")
    typed, blocked = await chat.list_runs()
    row = await again(lab, [typed], "not JSON", '{"topic": "4111"}', hooks=hooks)
    assert (row.output, lab.model.requests[0].output_schema["title"]) == ('{"topic": "****"}', "Label")
    assert (await again(lab, [blocked], hooks=hooks)).output == "No."


async def test_a_fault_stays_in_its_row_and_concurrency_is_bounded(lab):
    busy, most = 0, 0

    async def answer(request):
        nonlocal busy, most
        most = max(most, busy := busy + 1)
        await asyncio.sleep(0.01)
        busy -= 1
        return (
            ValueError("Broken.") if (request.model, request.messages[-1].text) == ("new", "3") else "Fine."
        )

    agent, runs = await lab.open(answer), []
    for number in range(8):
        chat = await lab.chat(str(number), workspace=f"tenant {number % 3}")
        await chat.prompt(str(number))
        runs += await chat.list_runs()
    report = await backtest(agent, runs, model="new", concurrency=3)
    assert [row.run_id for row in report.rows] == [run.id for run in runs]
    assert [(row.prompt, row.status) for row in report.changed] == [("3", "failed")]
    assert (most, report.same_calls.mean, report.same_calls.errors) == (3, 7 / 8, 1)
    assert report.to_arrow()["same_calls"].to_pylist().count(True) == 7
    report.require(0.8)
    with pytest.raises(AssertionError, match="Broken"):
        report.require()


async def test_spend_goes_to_the_workspace_and_its_budget_and_policy_hold(lab):
    settings = {"prices": {"scripted": Price(input=1000, output=1000)}}
    agent = await lab.open(lambda request: "Fine.", **settings)
    shop, chat = await agent.workspace("shop"), await lab.chat(user="ann")
    cost = (await chat.prompt("Hi.")).usage.cost
    runs = await chat.list_runs()
    await shop.set_budget(usd=cost * Decimal("2.5"))
    report = await backtest(agent, runs * 3, concurrency=1)
    assert [row.status for row in report.rows] == ["completed", "completed", "failed"]
    assert "budget" in report.rows[2].detail
    assert (report.usage.cost, (await shop.spend()).cost) == (2 * cost, 3 * cost)
    assert (await shop.spend(user="ann")).cost == cost
    row = await again(lab, runs, policy=[Rule(effect="escalate", model="*")], approver=EFFECTS.append)
    assert "decision" in row.detail


async def test_cancelling_or_shutting_down_ends_the_model_calls(lab):
    runs, asked, ended = await recorded(lab, "Done."), asyncio.Queue(), []

    async def hang(request):
        try:
            asked.put_nowait(request)
            await asyncio.Event().wait()
        finally:
            ended.append(request)

    agent = await lab.open(hang)
    task = asyncio.create_task(backtest(agent, runs))
    await asked.get()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert len(ended) == 1
    task = asyncio.create_task(backtest(agent, runs * 20, concurrency=1))
    await asked.get()
    assert (await agent.shutdown()).interrupted == ()
    with pytest.raises(ClosedError):
        await task


async def test_tools_that_the_agent_lacks_are_named(lab):
    runs = await recorded(lab, "Done.")
    assert "lookup, refund" in str(await backtest(await lab.open(["Done."]), runs))


async def test_what_is_no_list_of_runs_is_refused(lab):
    [run] = await recorded(lab, "Done.")
    for runs in ([], run, [run.id], None):
        with pytest.raises(InvalidInputError, match="list_runs"):
            await backtest(lab.agent, runs)
    with pytest.raises(InvalidInputError, match="model"):
        await backtest(lab.agent, [run], model=ScriptedModel())


async def test_an_imported_history_is_put_to_todays_deps_instructions_and_hooks(lab):
    await recorded(lab, ONE, "Done.")
    history = await (await lab.chat()).history()
    shop = await lab.agent.workspace("shop")
    chat = await shop.new_conversation(messages=[*history, {"role": "user", "content": "Again."}], user="ann")
    row = await again(
        lab,
        (await chat.list_runs())[1:],
        lambda request: f"{request.system} {[it.text for it in request.messages]}",
        deps=lambda run: "gold",
        instructions=lambda run: f"{run.user} is {run.deps}.",
        hooks=Hooks(transform_context=lambda run, messages: messages[-2:]),
    )
    assert row.output == "ann is gold. ['Done.', 'Again.']"
    assert (await again(lab, (await chat.list_runs())[:1], ONE, results)).output == "order 1, look 1"
