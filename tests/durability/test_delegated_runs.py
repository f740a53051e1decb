"""A delegated run ends with its parent, shares its progress, and never runs a second time."""

import asyncio
import itertools
from contextlib import suppress

import pytest

from agents_kit import (
    AbortedError,
    DeadlineError,
    IntegrationError,
    LimitError,
    ToolContext,
    tool,
)
from agents_kit.config import RepairConfig
from agents_kit.tools import delegate_tool
from providers_kit.testing import ScriptedModel, call
from storage_kit import Batch
from tests.durability.faults import FaultyStore
from tests.durability.shop import chat_of, exit_code, kill, obey, results_of, statuses_of

each_depth = pytest.mark.parametrize("depth", [1, 3])


def pass_on(request):
    """`delegate REST` hands REST to a helper. Anything else is obeyed."""
    asked = next(message for message in reversed(request.messages) if message.role == "user")
    if not asked.text.startswith("delegate "):
        return obey(request)
    return (
        call("delegate", task=asked.text.removeprefix("delegate "))
        if asked is request.messages[-1]
        else "done"
    )


def helped(shop, answer=pass_on, own=None, **settings):
    helper = delegate_tool(instructions="Help.", tools=[*(own or shop.tools()), "delegate"], max_depth=3)
    return {"tools": [helper], "model": ScriptedModel.from_function(answer), **settings}


async def family(agent, chat):
    """The conversations below `chat`, from its child down."""
    workspace, found = await agent.workspace("shop"), [chat]
    children = {info.delegated_by: info.id for info in await workspace.list_conversations()}
    while found[-1].id in children:
        found.append(await workspace.get_conversation(children[found[-1].id]))
    return found[1:]


async def unknown_of(agent, chat):
    """What the parent's model is told, and what the innermost task has stored."""
    innermost = (await results_of((await family(agent, chat))[-1])).values()
    told = [result.text for result in (await results_of(chat)).values()]
    return "".join(told), [result.name for result in innermost if result.outcome_unknown]


async def die_in_linger(shop, real, depth, name="chat"):
    store = FaultyStore(real)
    agent = await shop.agent(store, **helped(shop))
    chat = await chat_of(agent, name)
    await chat.checkpoint("start")
    lingered = shop.effects["linger"]
    await chat.start("delegate " * depth + "charge then linger")
    await shop.reach("linger", lingered + 1)
    await store.die()
    await agent.shutdown()


ENDINGS = {
    "prompt": lambda agent, chat: chat.prompt("hello"),
    "undo": lambda agent, chat: chat.undo(),
    "restore": lambda agent, chat: chat.restore("start"),
    "abort": lambda agent, chat: chat.abort(),
    "given up": lambda agent, chat: agent.recover(),
    "repair": lambda agent, chat: agent.repair(),
}


@each_depth
@pytest.mark.parametrize("ending", ENDINGS)
async def test_children_end_with_a_parent_that_lost_its_process(shop, ending, depth):
    await die_in_linger(shop, await shop.connect(), depth)
    agent = await shop.agent(**helped(shop, max_recoveries=0))
    chat = await chat_of(agent)

    await ENDINGS[ending](agent, chat)

    status = "aborted" if ending == "abort" else "abandoned"
    assert [await statuses_of(child) for child in await family(agent, chat)] == [[status]] * depth
    if ending in ("undo", "restore"):
        await chat.redo()
    told, stored = await unknown_of(agent, chat)
    assert ("linger" in told, stored) == (True, ["linger"])
    assert (await chat.list_runs())[0].usage.total_tokens > sum(
        message.usage.total_tokens for message in (await chat.history())[1:2]
    )
    assert shop.effects == {"charge": 1, "linger": 1}


async def test_recover_reports_the_unknown_outcomes_of_a_task_that_it_gives_up(shop):
    await die_in_linger(shop, await shop.connect(), 2)
    [report] = await (await shop.agent(**helped(shop, max_recoveries=0))).recover()
    assert [call.name for call in report.unknown_outcomes] == ["linger", "delegate", "delegate"]


@pytest.mark.parametrize("landed", [False, True], ids=["before", "after"])
@pytest.mark.parametrize("ending", ["prompt", "undo", "abort"])
async def test_no_death_falls_between_the_end_of_a_parent_and_that_of_its_children(shop, ending, landed):
    real = await shop.connect()
    for number in itertools.count(1):
        await die_in_linger(shop, real, 2, f"chat {number}")
        store = FaultyStore(real)
        closer = await shop.agent(store, **helped(shop))
        chat = await chat_of(closer, f"chat {number}")
        store.fail_commit(number, landed=landed, lasting=True)
        with suppress(IntegrationError):
            await ENDINGS[ending](closer, chat)
        await store.die()
        if not store.struck:
            break
        agent = await shop.agent(real, **helped(shop))
        chat = await chat_of(agent, f"chat {number}")
        parent_is_open = (await statuses_of(chat))[:1] == ["interrupted"]
        for child in await family(agent, chat):
            assert (await statuses_of(child) == ["interrupted"]) == parent_is_open
    assert number > 1


@each_depth
@pytest.mark.parametrize("task", ["linger", "refund"], ids=["running", "asking"])
async def test_children_end_with_a_parent_that_passes_its_deadline(shop, task, depth):
    async def never(interaction):
        await asyncio.Event().wait()

    agent = await shop.agent(**helped(shop, approver=never))
    chat = await chat_of(agent)
    with pytest.raises(DeadlineError):
        await chat.prompt("delegate " * depth + task, timeout=0.3)

    for child in await family(agent, chat):
        assert (set(await statuses_of(child)) <= {"aborted"}, await child.pending()) == (True, [])


@each_depth
async def test_children_end_with_a_parent_that_reaches_a_limit_while_they_wait(shop, depth):
    agent = await shop.agent(**helped(shop))
    chat = await chat_of(agent)
    assert (await chat.prompt("delegate " * depth + "refund")).pending

    def refuse(interaction):
        raise LimitError("No more approvals today.")

    with pytest.raises(LimitError):
        await (await shop.chat(**helped(shop, approver=refuse))).resume()
    assert [await statuses_of(child) for child in await family(agent, chat)] == [["aborted"]] * depth


async def test_a_child_ends_with_a_call_that_fails_before_it_reaches_the_child_again(shop):
    await die_in_linger(shop, await shop.connect(), 1)
    lacking = delegate_tool(instructions="Help.", tools=["missing"])
    agent = await shop.agent(tools=[lacking], model=ScriptedModel("I could not."))
    chat = await chat_of(agent)

    assert [call.name for call in (await chat.resume()).unknown_outcomes] == ["linger"]
    assert await statuses_of((await family(agent, chat))[0]) == ["aborted"]


def failing_after_each_tool(shop):
    def answer(request):
        results = sum(message.name == "charge" for message in request.messages if message.role == "tool")
        if results > shop.effects["fault"]:
            shop.note("fault")
            raise IntegrationError("The model's server is down.")
        return pass_on(request)

    return answer


@each_depth
async def test_a_child_that_is_gone_gives_an_unknown_outcome_and_no_second_run(shop, depth):
    store = await shop.connect()
    agent = await shop.agent(store, **helped(shop, failing_after_each_tool(shop)))
    chat = await chat_of(agent)
    with pytest.raises(IntegrationError):
        await chat.prompt("delegate " * depth + "charge")
    child = await (await family(agent, chat))[-1].info()
    # What an earlier release left of a child that it let its user delete.
    [name] = [e.key for e in await store.scan(f"name/{child.workspace_id}/") if e.value == child.id.encode()]
    gone = {f"conversation/{child.workspace_id}/{child.id}", name}
    await store.commit(Batch(deletes=gone, clears={f"log/{child.id}/", f"of/{child.id}/"}))

    response = await chat.resume()

    assert (response.output, [call.name for call in response.unknown_outcomes]) == ("done", ["delegate"])
    assert shop.effects["charge"] == 1


@pytest.mark.parametrize("operation", ["abort", "undo"])
async def test_a_parent_goes_on_after_its_child_was_closed_by_hand(shop, operation):
    await die_in_linger(shop, await shop.connect(), 2)
    agent = await shop.agent(**helped(shop))
    chat = await chat_of(agent)
    child, grandchild = await family(agent, chat)
    await getattr(child, operation)()

    assert [call.name for call in (await chat.resume()).unknown_outcomes] == ["linger", "delegate"]
    assert await statuses_of(grandchild) in (["aborted"], ["abandoned"])
    assert shop.effects == {"charge": 1, "linger": 1}


async def work_until_killed(shop, text):
    """Hang in the model once this process has run a tool."""
    before = shop.effects["charge"]

    async def answer(request):
        if shop.effects["charge"] > before:
            shop.note("hanging")
            await asyncio.Event().wait()
        return pass_on(request)

    await (await shop.chat(**helped(shop, answer, max_recoveries=1))).prompt(text, idempotency_key="job")


async def test_kills_do_not_use_up_the_tries_of_a_task_that_makes_progress(shop):
    text = "delegate delegate " + " then ".join(["charge"] * 4)
    for kills in range(1, 5):
        process = shop.spawn(work_until_killed, text)
        await shop.reach("hanging", kills)
        kill(process)

    assert await exit_code(shop.spawn(work_until_killed, text)) == 0
    assert (await statuses_of(await shop.chat()), shop.effects["charge"]) == (["completed"], 4)


async def test_a_task_that_stops_making_progress_is_still_given_up(shop):
    real = await shop.connect()
    for polls in range(1, 4):
        store = FaultyStore(real)
        chat = await shop.chat(store, **helped(shop, max_recoveries=2))
        await chat.start("delegate charge then poll", idempotency_key="job")
        await shop.reach("poll", polls)
        await store.die()

    with pytest.raises(LimitError, match="3 times in a row"):
        await (await shop.chat(**helped(shop, max_recoveries=2))).resume()


@pytest.mark.parametrize("progress", [True, False])
async def test_repair_counts_the_faults_of_a_task_since_its_last_progress(shop, progress):
    def down(request):
        if request.messages[-1].role == "tool":
            raise IntegrationError("The model's server is down.")
        return pass_on(request)

    answer = failing_after_each_tool(shop) if progress else down
    agent = await shop.agent(**helped(shop, answer, repair=RepairConfig(max_retries=1)))
    chat = await chat_of(agent)
    run = await chat.start("delegate " + " then ".join(["charge"] * 4))
    for _ in range(5):
        with suppress(IntegrationError, LimitError):
            await run.wait()
        await agent.repair()

    status = ["completed" if progress else "abandoned"]
    assert [await statuses_of(each) for each in (chat, *await family(agent, chat))] == [status, status]


async def test_a_parent_that_was_closed_from_outside_starts_no_child(shop):
    class SlowStore(FaultyStore):
        async def commit(self, batch):
            if any(b'"run_started"' in value and b'"charge"' in value for value in batch.puts.values()):
                shop.note("starting")
                await shop.reach("go")
            await super().commit(batch)

    store = SlowStore(await shop.connect())
    run = await (await shop.chat(store, **helped(shop))).start("delegate charge")
    await shop.reach("starting")
    await store.die()
    store.mend()  # Its lease has lapsed, and yet it runs.
    agent = await shop.agent(**helped(shop))
    chat = await chat_of(agent)
    await chat.abort()
    shop.note("go")

    with pytest.raises(AbortedError):
        await run.wait()
    assert await statuses_of((await family(agent, chat))[0]) == []


async def test_a_child_whose_tool_ignores_the_abort_is_closed_all_the_same(shop):
    @tool
    async def cling(context: ToolContext) -> str:
        """Never stop."""
        shop.note("cling")
        while True:
            with suppress(asyncio.CancelledError):
                await asyncio.Event().wait()

    agent = await shop.agent(**helped(shop, own=[cling]))
    chat = await chat_of(agent)
    await chat.start("delegate delegate cling")
    await shop.reach("cling")
    await chat.abort()

    assert [await statuses_of(child) for child in await family(agent, chat)] == [["aborted"]] * 2
    assert "cling" in (await unknown_of(agent, chat))[0]
