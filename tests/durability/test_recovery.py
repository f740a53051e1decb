"""Real processes that are killed, and what the next one makes of their runs."""

import pytest

from agents_kit import Allow, IntegrationError, LimitError, tool
from agents_kit.tools import delegate_tool
from providers_kit.testing import ScriptedModel, call
from tests.durability.shop import chat_of, exit_code, kill, on_stores, results_of, send, statuses_of
from tests.support.systems import KILLED, die


async def kill_in(shop, text, *tools):
    process = shop.spawn(send, text)
    for name in tools:
        await shop.reach(name)
    kill(process)
    shop.note("go")


@on_stores("sqlite", "postgres")
async def test_after_a_kill_only_the_idempotent_tool_runs_again(shop):
    await kill_in(shop, "charge then linger poll", "linger", "poll")

    chat = await shop.chat(lease_timeout=3600)
    response = await chat.resume()  # At the first try: the dead owner's lease is not waited out.

    assert (response.status, [call.name for call in response.unknown_outcomes]) == ("completed", ["linger"])
    assert shop.effects == {"charge": 1, "linger": 1, "poll": 2, "request": 3, "go": 1}
    assert len(set(shop.keys("poll"))) == 1
    assert "outcome unknown" in (await results_of(chat))["linger"].text
    assert await chat.resume() is None


async def test_a_prompt_after_a_kill_closes_the_old_run_without_running_anything(shop):
    await kill_in(shop, "linger poll", "linger", "poll")
    model = ScriptedModel("hello")
    chat = await shop.chat(model=model)
    assert await statuses_of(chat) == ["interrupted"]

    await chat.prompt("hi")

    results = [message for message in model.requests[0].messages if message.role == "tool"]
    assert [result.outcome_unknown for result in results] == [True, True]
    assert (shop.effects["linger"], shop.effects["poll"]) == (1, 1)
    assert await statuses_of(chat) == ["abandoned", "completed"]


async def start_several(shop):
    agent = await shop.agent()
    await (await chat_of(agent, "finished")).prompt("charge")
    await (await chat_of(agent, "waiting")).prompt("refund")
    await (await chat_of(agent, "killed")).prompt("linger")


async def test_recover_reports_each_open_run_and_leaves_those_whose_tools_it_lacks(shop):
    process = shop.spawn(start_several)
    await shop.reach("linger")
    agent = await shop.agent()
    assert [report.status for report in await agent.recover()] == ["waiting"]  # The other has an owner.
    kill(process)

    skipped = await (await shop.agent(tools=[])).recover()
    assert [(report.status, "lacks" in report.detail) for report in skipped] == [("skipped", True)] * 2

    reports = {report.status: report for report in await agent.recover()}
    assert set(reports) == {"waiting", "completed"}
    assert reports["completed"].conversation_id == (await chat_of(agent, "killed")).id
    assert [call.name for call in reports["completed"].unknown_outcomes] == ["linger"]
    assert shop.effects["linger"] == 1


async def test_resume_after_a_provider_fault_repeats_only_that_step(shop):
    model = ScriptedModel(call("charge"), IntegrationError("The server is down. Start it."), "done")
    chat = await shop.chat(model=model)
    with pytest.raises(IntegrationError, match="server is down"):
        await chat.prompt("pay")

    assert (await chat.resume()).output == "done"
    assert model.requests[1] == model.requests[2]
    assert shop.effects["charge"] == 1


def deadly_tools(shop):
    @tool(idempotent=True)
    def explode() -> str:
        """Kill the process."""
        shop.note("explode")
        die()

    return [explode]


async def keep_trying(shop):
    chat = await shop.chat(tools=deadly_tools(shop), max_recoveries=2)
    if not await chat.list_runs():
        await chat.prompt("explode")
    with pytest.raises(LimitError, match="lost its process 3 times"):
        await chat.resume()


async def test_a_run_that_kills_every_process_is_given_up(shop):
    assert [await exit_code(shop.spawn(keep_trying)) for _ in range(4)] == [KILLED] * 3 + [0]

    chat = await shop.chat()
    assert shop.effects["explode"] == 3
    assert (await results_of(chat))["explode"].outcome_unknown
    assert await chat.resume() is None
    assert (await chat.prompt("hello")).output == "done"


async def take_one_step(shop):
    chat = await shop.chat()
    for interaction in await chat.pending():
        await chat.resolve_notification(interaction.id, Allow())
    await chat.resume()


async def test_three_approvals_with_a_restart_after_each_repeat_nothing(shop):
    await shop.run(send, "charge refund then refund then refund")
    for _ in range(3):
        await shop.run(take_one_step)

    assert shop.effects == {"charge": 1, "refund": 3, "request": 4}
    assert await statuses_of(await shop.chat()) == ["completed"]


def delegating(shop):
    lingering = tool(shop.tools()[3].function, name="charge", description="Charge, slowly.")
    return [delegate_tool(instructions="Help.", tools=[lingering])]


async def delegate(shop):
    await (await shop.chat(tools=delegating(shop))).prompt("delegate")


async def test_a_kill_in_a_delegated_tool_is_recovered_and_reported_through_the_parent(shop):
    process = shop.spawn(delegate)
    await shop.reach("linger")
    kill(process)

    [report] = await (await shop.agent(tools=delegating(shop))).recover()

    assert (report.status, [call.name for call in report.unknown_outcomes]) == ("completed", ["charge"])
    assert shop.effects == {"linger": 1, "request": 4}
