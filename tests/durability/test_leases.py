"""One writer for each conversation, across tasks and processes."""

import asyncio
import os
import time
from contextlib import suppress

import pytest

from agents_kit import AbortedError, Allow, BusyError, ConflictError, tool
from agents_kit.tools import delegate_tool
from providers_kit import TextDelta
from providers_kit.testing import ScriptedModel
from tests.durability.faults import FaultyStore
from tests.durability.shop import exit_code, obey, on_stores, results_of, send, statuses_of
from tests.support.systems import interpreter
from tests.support.waiting import until

LEASE = 1.0


async def test_of_twenty_runs_on_one_conversation_each_is_stored_whole_or_refused(shop):
    chats = [await shop.chat() for _ in range(4)] * 5
    outcomes = await asyncio.gather(*(chat.prompt("charge") for chat in chats), return_exceptions=True)

    accepted = [outcome for outcome in outcomes if not isinstance(outcome, BusyError)]
    assert {outcome.status for outcome in accepted} == {"completed"}
    assert shop.effects["charge"] == len(accepted)
    roles = [message.role for message in await chats[0].history()]
    assert roles == ["user", "assistant", "tool", "assistant"] * len(accepted)


async def block_the_loop(shop):
    @tool(idempotent=True)
    async def block() -> str:
        """Keep the event loop from running."""
        shop.note("block")
        while not shop.effects["go"]:
            time.sleep(0.01)
        return "done"

    with suppress(AbortedError):
        await (await shop.chat(tools=[block], lease_timeout=LEASE)).prompt("block")


@on_stores("sqlite", "postgres", "pooled")
async def test_a_tool_that_outlasts_the_lease_and_blocks_the_event_loop_runs_once(shop):
    owner = shop.spawn(block_the_loop)
    await shop.reach("block")
    rival = await shop.chat()

    end = time.monotonic() + 1.5 * LEASE
    while time.monotonic() < end:
        with pytest.raises(BusyError):
            await rival.resume()
        await asyncio.sleep(0.05)
    shop.note("go")

    assert await exit_code(owner) == 0
    assert (shop.effects["block"], await statuses_of(rival)) == (1, ["completed"])


async def test_abort_ends_a_run_whose_owner_lives_but_does_not_answer(shop):
    owner = shop.spawn(block_the_loop)
    await shop.reach("block")
    chat = await shop.chat()

    await chat.abort()
    shop.note("go")

    assert await exit_code(owner) == 0
    assert await statuses_of(chat) == ["aborted"]
    assert (await results_of(chat))["block"].outcome_unknown


async def be_overtaken(shop):
    chat = await shop.chat(lease_timeout=0.2)
    with pytest.raises(ConflictError, match="took over"):
        await chat.prompt("linger then charge")


@on_stores("sqlite", "postgres", "pooled")
async def test_a_paused_owner_that_wakes_after_a_takeover_writes_nothing_and_starts_no_tool(shop):
    owner = shop.spawn(be_overtaken)
    await shop.reach("linger")
    interpreter(owner.pid).suspend()
    store = await shop.connect()
    chat = await shop.chat(store)

    async def overtaken():
        with suppress(BusyError):
            return await chat.prompt("hello")

    await until(overtaken)
    stored = await store.scan("")
    shop.note("go")
    interpreter(owner.pid).resume()

    assert await exit_code(owner) == 0
    assert await store.scan("") == stored
    assert shop.effects["charge"] == 0


async def test_a_delegated_run_starts_no_tool_once_its_parent_is_overtaken(shop):
    store, thinking = FaultyStore(await shop.connect()), asyncio.Event()

    async def answer(request):
        if request.messages[-1].text != "delegate":
            shop.note("child")
            await thinking.wait()
        return obey(request)

    tools = [delegate_tool(instructions="Help.", tools=shop.tools())]
    chat = await shop.chat(store, model=ScriptedModel.from_function(answer), tools=tools)
    run = await chat.start("delegate")
    await shop.reach("child")
    await store.die()
    store.mend()  # Its lease has lapsed, and yet it runs.
    await (await shop.chat()).prompt("hello")

    thinking.set()

    with pytest.raises(ConflictError):
        await run.wait()
    assert shop.effects["charge"] == 0


async def be_aborted(shop, text):
    async def stall():
        yield TextDelta("Half an ans")
        shop.note("stall")
        await asyncio.Event().wait()

    model = ScriptedModel(lambda _: stall()) if text == "stall" else None
    with pytest.raises(AbortedError):
        await (await shop.chat(model=model)).prompt(text)


@on_stores("sqlite", "postgres", "pooled")
@pytest.mark.parametrize("step", ["stall", "linger"])
async def test_abort_reaches_a_run_in_another_process(shop, step):
    owner = shop.spawn(be_aborted, step)
    await shop.reach(step)
    chat = await shop.chat()

    await chat.abort()

    last = (await chat.history())[-1]
    assert last.outcome_unknown if step == "linger" else (last.text, last.incomplete) == ("Half an ans", True)
    assert await exit_code(owner) == 0
    assert await chat.resume() is None
    assert (await chat.prompt("hello")).output == "done"


async def send_once(shop):
    chat = await shop.chat()
    await shop.line_up()
    shop.note("run", (await chat.prompt("charge", idempotency_key="order 7")).run_id)


@on_stores("sqlite", "postgres", "pooled")
async def test_a_key_that_four_processes_send_starts_one_run(shop):
    await shop.chat()
    await shop.race(4, send_once)

    assert (shop.effects["run"], len(set(shop.keys("run"))), shop.effects["charge"]) == (4, 1, 1)


async def approve(shop):
    chat = await shop.chat(tools=[])
    [interaction] = await chat.pending()
    await chat.resolve_notification(interaction.id, Allow())


async def resume(shop):
    assert (await (await shop.chat()).resume()).status == "completed"


async def test_pause_approve_and_resume_in_three_processes(shop):
    await shop.run(send, "refund")
    await shop.run(approve)
    assert shop.effects["refund"] == 0
    await shop.run(resume)

    assert shop.effects == {"refund": 1, "request": 2}


async def approve_and_resume(shop):
    chat = await shop.chat()
    [interaction] = await chat.pending()
    await shop.line_up()
    with suppress(ConflictError):
        await chat.resolve_notification(interaction.id, Allow())
        shop.note("granted")
    with suppress(BusyError):
        await chat.resume()


@on_stores("sqlite", "postgres", "pooled")
async def test_an_approval_that_two_processes_grant_at_once_is_used_once(shop):
    chat = await shop.chat()
    await chat.prompt("refund")
    await shop.race(2, approve_and_resume)

    assert (shop.effects["granted"], shop.effects["refund"]) == (1, 1)
    assert (await results_of(chat))["refund"].text == "refund done"


async def update(shop, id):
    agent, mine = await shop.agent(), f"by {os.getpid()}"
    await shop.line_up()
    try:
        await agent.update_workspace(id, expected_revision=1, instructions=mine)
        shop.note("won", mine)
    except ConflictError as error:
        shop.note("lost", error.current_revision)


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    "shop",  # Eight imports of LanceDB are too slow for the quick suite.
    ["sqlite", *(pytest.param(kind, marks=pytest.mark.live) for kind in ("lance", "postgres"))],
    indirect=True,
)
async def test_of_eight_processes_that_race_one_workspace_update_one_wins(shop):
    workspace = await (await shop.agent()).workspace("shop")
    await shop.race(8, update, workspace.id)

    info = await workspace.info()
    assert (shop.keys("won"), info.revision) == ([info.defaults.instructions], 2)
    assert shop.keys("lost") == [2] * 7
