import asyncio

import pytest

from agents_kit import Allow, ClosedError, InvalidInputError, tool
from agents_kit._values.workspaces import ToolSelection
from agents_kit.routines import Interval, SendMessage
from tests.agent.helpers import Door
from tests.routines.helpers import runs_reach
from tests.support.waiting import until


@tool(approval=True)
def refund() -> str:
    """Refund an order."""
    return "refunded"


async def test_workers_run_each_queued_prompt_once_and_in_order(node):
    workers = [await node(prompt_limit=2) for _ in range(3)]
    chats = [await workers[0].shop.new_conversation() for _ in range(10)]
    for chat in chats:
        for text in ("one", "two"):
            await chat.enqueue(text)
    for chat in chats:
        await runs_reach(chat, "completed", "completed")
        assert [run.prompt for run in await chat.list_runs()] == ["one", "two"]
    assert sum(len(worker.model.requests) for worker in workers) == 20


async def test_a_worker_takes_no_more_than_its_slots(node, store):
    door = Door()
    worker = await node(tools=[door.tool], prompt_limit=2)
    chats = [await worker.shop.new_conversation() for _ in range(5)]
    for chat in chats:
        await chat.enqueue("call hold")
    await until(lambda: len(worker.model.requests) == 2)
    await store.rounds("unsettled/")
    assert sum([len(await chat.queued()) for chat in chats]) == 3
    door.opened.set()
    for chat in chats:
        await runs_reach(chat, "completed")


async def test_a_decided_run_is_left_to_a_worker_that_has_its_tools(node, store):
    asker, unfit, _ = await node(tools=[refund], work=False), await node(), await node(None)
    chat = await asker.shop.conversation("chat")
    [pending] = (await chat.prompt("call refund")).pending
    await chat.enqueue("Thanks.")
    await chat.resolve_notification(pending.id, Allow())
    await store.rounds("due/", 6)
    assert unfit.model.requests == []
    await node(tools=[refund])
    await runs_reach(chat, "completed", "completed")
    assert (await chat.list_runs())[0].output == "Re: refunded"


async def test_work_that_cannot_be_taken_starves_nothing(node):
    shop = (await node(tools=[refund], work=False)).shop
    for _ in range(260):  # A worker reads 256 entries of an index at a time.
        blocked, unfit = await shop.new_conversation(), await shop.new_conversation()
        await blocked.prompt("call refund")
        await blocked.enqueue("Later.")
        await unfit.enqueue("Now.", tool_selection=ToolSelection(mode="auto", names=("refund",)))
    chat = await shop.new_conversation()
    await chat.enqueue("Last.")
    worker = await node(prompt_limit=1)
    await runs_reach(chat, "completed")
    assert len(worker.model.requests) == 1


async def test_an_idle_worker_reads_only_indexes(node, store):
    shop = (await node(tools=[refund], work=False)).shop
    for number in range(10):
        chat = await shop.new_conversation()
        await chat.prompt("call refund")
        await chat.enqueue("Later.")
        await shop.add_routine(str(number), trigger=Interval(seconds=60), action=SendMessage("Hello."))
    store.reads.clear()
    await node(tools=[refund])
    await store.rounds("due/", 5)
    kinds = [key.partition("/")[0] for key in store.reads]
    assert {"log", "conversation", "of"}.isdisjoint(kinds)
    assert kinds.count("open") <= kinds.count("due")


async def test_a_worker_outlasts_its_store_being_away(node, store):
    worker = await node()
    chat = await worker.shop.conversation("chat")
    store.down = True
    await until(lambda: store.refused >= 4)
    store.down = False
    await chat.enqueue("Hello.")
    await runs_reach(chat, "completed")


async def test_a_suspended_worker_takes_nothing_until_it_is_resumed(node, store):
    worker, sender = await node(), await node(work=False)
    await worker.agent.suspend()
    chat = await sender.shop.conversation("chat")
    await chat.enqueue("Hello.")
    await sender.shop.add_routine("r", trigger=Interval(seconds=60), action=SendMessage("Hello."))
    store.time += 60
    await node(name="another agent")
    await store.rounds("due/", 5)
    assert await chat.list_runs() == await sender.statuses("r") == []
    await worker.agent.resume()
    await runs_reach(chat, "completed")
    await sender.reaches("r", "sent")


async def test_cancelling_leaves_runs_to_the_agent(node):
    door = Door()
    worker = await node(tools=[door.tool])
    chat = await worker.shop.conversation("chat")
    run = await chat.get_run(await chat.enqueue("call hold"))
    await door.entered.wait()
    worker.working.cancel()
    await asyncio.wait([worker.working])
    assert await worker.agent.discover() == []
    door.opened.set()
    assert (await run.wait()).output == "Re: held"


async def test_shutdown_ends_the_worker_and_its_tasks(node, store):
    other, before = await node(work=False), asyncio.all_tasks()
    worker = await node()
    await until(other.agent.discover)
    await worker.agent.shutdown()
    assert await worker.working is None
    assert asyncio.all_tasks() == before
    assert await other.agent.discover() == []
    with pytest.raises(ClosedError):
        await worker.agent.work()


async def test_workers_are_discovered_and_fade_when_they_fall_silent(node, store):
    billing, asker = await node(name="billing", work=False, lease_timeout=300), await node(work=False)
    working = asyncio.create_task(billing.agent.work(capabilities=["refunds"], address="http://127.0.0.1:1"))
    await until(asker.agent.discover)
    [found] = await asker.agent.discover(name="billing", capability="refunds")
    assert (found.agent_id, found.address, found.status) == (billing.agent.id, "http://127.0.0.1:1", "online")
    assert await asker.agent.discover(name="default") == await asker.agent.discover(capability="refund") == []
    for seconds, status in ((250, "degraded"), (700, "offline")):
        store.time += seconds
        assert [worker.status for worker in await asker.agent.discover()] == [status]
    await billing.agent.shutdown()
    await working


@pytest.mark.parametrize("fields", [{"capabilities": "refunds"}, {"address": "http://user:key@127.0.0.1"}])
async def test_a_bad_registration_is_refused(node, fields):
    with pytest.raises(InvalidInputError):
        await (await node(work=False)).agent.work(**fields)
