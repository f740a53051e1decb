import pytest

from agents_kit import AbortedError, Allow, IntegrationError, InvalidStateError
from agents_kit.tools import delegate_tool
from providers_kit import Usage
from providers_kit.testing import call
from tests.agent.helpers import Door, add, ledger_tool, texts

HAND_OVER = call("delegate", task="Settle the bill.")


async def child_of(b):
    (info,) = [info for info in await b.workspace.list_conversations() if info.delegated_by]
    return await b.workspace.get_conversation(info.id)


async def test_a_child_has_its_own_setup_and_reports_through_its_parent_in_one_slot(bench):
    helper = delegate_tool(instructions="You add.", tools=[add], model="small")
    b = await bench(
        HAND_OVER, call("add", a=1, b=1), "It is 2.", "Done.", tools=[helper], prompt_limit=1, queue_limit=0
    )
    events = [event async for event in b.chat.prompt_stream("go")]
    request = b.model.requests[1]
    assert (request.model, request.system, b.sent(1)) == ("small", "You add.", ["Settle the bill."])
    assert [spec.name for spec in request.tools] == ["add"]
    assert b.sent()[-1] == "It is 2."
    inner = [event.event for event in events if event.type == "delegated"]
    assert [event.call.name for event in inner if event.type == "tool_start"] == ["add"]
    child = await child_of(b)
    replies = [
        message for chat in (b.chat, child) for message in await chat.history() if message.role == "assistant"
    ]
    assert events[-1].response.usage == sum((reply.usage for reply in replies), Usage())
    with pytest.raises(InvalidStateError):
        await child.prompt("psst")
    await b.workspace.delete_conversation(b.chat.id)
    assert await b.workspace.list_conversations() == []


async def test_a_childs_decisions_and_faults_are_settled_on_the_parent_across_restarts(bench):
    ledger = []
    tools = [delegate_tool(instructions="You pay.", tools=[ledger_tool(ledger, approval=True)])]
    first = await bench(HAND_OVER, call("pay", to="a"), tools=tools)
    (interaction,) = (await first.chat.prompt("go")).pending
    assert (interaction.tool, interaction.arguments) == ("pay", {"to": "a"})
    assert await first.agent.pending() == [interaction]
    await first.chat.resolve_notification(interaction.id, Allow(remember="conversation"))
    second = await bench(call("pay", to="b"), IntegrationError("down"), tools=tools)
    with pytest.raises(IntegrationError):
        await second.chat.resume()
    third = await bench("Paid.", "Done.", tools=tools)
    assert [report.status for report in await third.agent.recover()] == ["completed"]
    assert (ledger, texts(third.results())) == ([("a", 1), ("b", 1)], ["Paid."])


async def test_an_inline_approver_decides_for_the_child(bench):
    ledger = []
    tools = [delegate_tool(instructions="You pay.", tools=[ledger_tool(ledger, approval=True)])]
    b = await bench(HAND_OVER, call("pay", to="a"), "Paid.", "Done.", tools=tools, approver=lambda _: Allow())
    assert ((await b.chat.prompt("go")).output, ledger) == ("Done.", [("a", 1)])


async def test_aborting_the_parent_aborts_the_child(bench):
    door = Door()
    b = await bench(
        HAND_OVER, call("hold"), tools=[delegate_tool(instructions="You wait.", tools=[door.tool])]
    )
    run = await b.chat.start("go")
    await door.entered.wait()
    await b.chat.abort()
    with pytest.raises(AbortedError):
        await run.wait()
    assert [run.status for run in await (await child_of(b)).list_runs()] == ["aborted"]


async def test_aborting_a_waiting_parent_withdraws_what_its_child_waits_for(bench):
    tools = [delegate_tool(instructions="You pay.", tools=[ledger_tool([], approval=True)])]
    b = await bench(HAND_OVER, call("pay", to="a"), tools=tools)
    await b.chat.prompt("go")
    await b.chat.abort()
    assert await (await child_of(b)).pending() == []


async def test_depth_is_bounded(bench):
    helper = delegate_tool(instructions="Pass it on.", tools=["delegate"], max_depth=2)
    b = await bench(HAND_OVER, HAND_OVER, HAND_OVER, "three", "two", "one", tools=[helper])
    assert (await b.chat.prompt("go")).output == "one"
    assert "depth of 2" in b.sent(3)[-1]
