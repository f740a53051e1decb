import pytest

from agents_kit import Allow, InvalidConfigError
from agents_kit.config import ToolSelection
from agents_kit.tools import handoff_tool
from providers_kit.testing import call
from tests.agent.helpers import add, ledger_tool, texts


def offered(b, index=-1):
    request = b.model.requests[index]
    return request.system, request.model, sorted(spec.name for spec in request.tools)


async def test_a_specialist_takes_over_with_the_history_and_stays_until_it_hands_back(bench):
    ledger = []
    tools = [add, handoff_tool("billing", instructions="Invoices.", tools=[ledger_tool(ledger)], model="big")]
    b = await bench(
        [call("billing"), call("add", a=1, b=1)],
        call("pay", to="a"),
        "Paid.",
        tools=tools,
        instructions="Main.",
    )
    reply = await b.chat.prompt("Refund me.", extra_instructions="Be kind.")
    assert (reply.output, reply.agent, ledger) == ("Paid.", "billing", [("a", 1)])
    assert offered(b) == ("Invoices.\n\nBe kind.", "big", ["hand_back", "pay"])
    assert (b.sent()[0], texts(b.results())[1]) == ("Refund me.", "2")

    later = await bench("Still me.", call("hand_back"), "Main here.", tools=tools, instructions="Main.")
    assert (await later.chat.prompt("And?")).agent == "billing"
    assert (await later.chat.prompt("Something else.")).agent is None
    assert offered(later) == ("Main.", "scripted", ["add", "billing"])
    assert [run.agent for run in await later.chat.list_runs()] == ["billing", "billing", None]


async def test_the_specialist_follows_compaction_forks_and_undo(bench):
    tools = [handoff_tool("billing", instructions="Invoices.")]
    b = await bench("hi", call("billing"), "a", "b", "c", "summary", tools=tools)
    replies = [await b.chat.prompt(text) for text in "1234"]
    await b.chat.compact()
    other = await bench(*"wxyz", tools=tools)
    assert (await other.chat.prompt("go")).agent == "billing"
    assert (await (await other.chat.fork()).prompt("go")).agent == "billing"
    assert (await (await other.chat.fork(at=replies[0])).prompt("go")).agent is None
    for _ in range(4):
        await other.chat.undo()
    assert (await other.chat.prompt("go")).agent is None


async def test_a_waiting_run_needs_its_specialist_but_a_new_prompt_does_not(bench):
    ledger = []
    tools = [handoff_tool("billing", instructions="Invoices.", tools=[ledger_tool(ledger, approval=True)])]
    first = await bench(call("billing"), call("pay", to="a"), tools=tools)
    reply = await first.chat.prompt("go")
    assert (reply.status, reply.agent) == ("waiting", "billing")
    await first.agent.decide(reply.pending[0], Allow())
    lacking = await bench("I am all there is.")
    with pytest.raises(InvalidConfigError, match="handed to 'billing'"):
        await lacking.chat.resume()
    assert (await (await bench("Paid.", tools=tools)).chat.resume()).agent == "billing"
    assert ((await lacking.chat.prompt("go")).agent, ledger) == (None, [("a", 1)])


async def test_specialists_reach_each_other_and_only_the_first_hand_off_of_a_reply_counts(bench):
    tools = [
        handoff_tool("billing", instructions="Invoices.", tools=["legal", "add"]),
        handoff_tool("legal", instructions="Law.", tools=["billing"]),
        handoff_tool("broken", instructions="Lacks.", tools=["missing"]),
        add,
    ]
    b = await bench(call("broken"), [call("billing"), call("legal")], call("legal"), "ok", tools=tools)
    assert (await b.chat.prompt("go")).agent == "legal"
    assert [result.is_error for result in b.results()] == [True, False, True, False]
    assert offered(b, 2)[2] == ["add", "hand_back", "legal"]


async def test_a_tool_selection_also_bounds_a_specialist(bench):
    tools = [add, handoff_tool("billing", instructions="Invoices.", tools=[ledger_tool([])])]
    b = await bench(call("billing"), "a", "b", "c", tools=tools)
    await b.chat.prompt("go")
    assert (await b.chat.prompt("go", tool_selection=ToolSelection.NONE)).agent == "billing"
    assert offered(b)[2] == []
    assert (await b.chat.prompt("go", tool_selection=ToolSelection.allowed("add"))).agent is None
    assert offered(b)[2] == ["add"]


async def test_an_approved_call_is_kept_for_a_process_whose_specialist_has_the_tool(bench):
    ledger = []
    billing = handoff_tool("billing", instructions="Invoices.", tools=[ledger_tool(ledger, approval=True)])
    b = await bench(call("billing"), call("pay", to="a"), "paid", tools=[billing])
    (asked,) = (await b.chat.prompt("go")).pending
    older = await bench(tools=[handoff_tool("billing", instructions="Invoices.")])
    await older.chat.resolve_notification(asked.id, Allow())
    with pytest.raises(InvalidConfigError, match="needs the tool 'pay'"):
        await older.chat.resume()
    assert ((await b.chat.resume()).output, ledger) == ("paid", [("a", 1)])
