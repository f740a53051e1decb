"""Followers hear of what other processes write, and read nothing while nobody writes to them."""

import asyncio
import threading
from collections import Counter
from contextlib import asynccontextmanager

import pytest

from agents_kit import ClosedError, IntegrationError, NotFoundError
from agents_kit.events import RunEnd
from tests.durability.faults import FaultyStore
from tests.durability.shop import chat_of, kill, on_stores, send
from tests.support.waiting import until

WATCHED = ("sqlite", "postgres", "pooled")


def note_reads(store):
    """Count the store's reads, by what they ask for."""
    reads = Counter()

    def noting(read):
        def noted(key, **options):
            reads[key] += 1
            return read(key, **options)

        return noted

    store.get, store.scan, store.is_held = map(noting, (store.get, store.scan, store.is_held))
    return reads


def reads_of(reads, chats):
    return sum(count for key, count in reads.items() if any(chat.id in key for chat in chats))


async def answers(chat, count=1):
    outputs = []
    async for event in chat.events(after=0):
        if isinstance(event, RunEnd):
            outputs.append(event.response.output)
        if len(outputs) == count:
            break
    return outputs


async def notifications(chat):
    return [notification async for notification in chat.notification_stream()]


async def queued_run(chat):
    return await (await chat.get_run(await chat.enqueue("Nobody takes this up."))).wait()


@asynccontextmanager
async def running(*calls):
    tasks = [asyncio.create_task(call) for call in calls]
    try:
        yield tasks
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def send_to(shop, *names):
    agent = await shop.agent()
    for name in names:
        await (await chat_of(agent, name)).prompt("charge")


@on_stores(*WATCHED)
async def test_a_busy_store_makes_the_followers_of_other_conversations_read_nothing(shop):
    store = await shop.connect()
    agent = await shop.agent(store)
    busy, *idle = [await chat_of(agent, f"chat-{number}") for number in range(31)]
    ways = [answers, notifications, queued_run] * 10
    reads = note_reads(store)
    async with running(*(follow(chat) for follow, chat in zip(ways, idle, strict=True))) as followers:
        await shop.run(send_to, "chat-0")
        await until(lambda: all(reads_of(reads, [chat]) for chat in idle))
        assert await answers(busy) == ["done"]
        await busy.prompt("charge")
        reads.clear()

        async with running(answers(busy, 8)) as [following]:
            await shop.run(send_to, *["chat-0"] * 5)
            await busy.prompt("charge")
            assert await following == ["done"] * 8
        assert reads_of(reads, [busy])
        assert reads_of(reads, idle) == 0

        await shop.run(send_to, "chat-1")
        assert await followers[0] == ["done"]
        assert not any(follower.done() for follower in followers[1:])


async def test_the_followers_of_one_conversation_share_each_read(shop):
    store = await shop.connect()
    chat, other = await shop.chat(store), await shop.chat()
    await other.enqueue("First.")
    streams = [chat.events(after=0) for _ in range(50)]
    await asyncio.gather(*map(anext, streams))
    reads = note_reads(store)
    async with running(*map(anext, streams)) as followers:
        await other.enqueue("Second.")
        assert {event.position for event in await asyncio.gather(*followers)} == {2}
    assert reads_of(reads, [chat]) == 1
    await asyncio.gather(*(stream.aclose() for stream in streams))


async def test_someone_elses_store_gets_one_poll_of_bounded_size(shop):
    store = FaultyStore(await shop.connect())
    agent = await shop.agent(store)
    chats = [await chat_of(agent, f"chat-{number}") for number in range(100)]
    reads, index = note_reads(store), f"unsettled/{agent.id}/"
    async with running(*map(answers, chats)) as followers:
        await shop.run(send_to, "chat-0", "chat-50", "chat-99")
        assert [await followers[number] for number in (0, 50, 99)] == [["done"]] * 3
        reads.clear()
        await until(lambda: reads[index] >= 10)
        assert reads.total() <= (reads[index] + 1) * 33


async def test_a_follower_of_someone_elses_store_hears_of_its_fault(shop):
    store = FaultyStore(await shop.connect())
    chat = await shop.chat(store)
    reads = note_reads(store)
    async with running(answers(chat)) as [follower]:
        await until(lambda: reads[f"log/{chat.id}/{1:010d}"])
        store.down = True
        with pytest.raises(IntegrationError, match="store is away"):
            await follower
    store.mend()


@on_stores(*WATCHED)
async def test_those_who_wait_for_a_run_share_one_look_at_its_owner_and_hear_of_its_death(shop):
    store = await shop.connect()
    chat = await shop.chat(store)
    owner = shop.spawn(send, "linger")
    await shop.reach("linger")
    [info] = await chat.list_runs()
    run, reads = await chat.get_run(info.id), note_reads(store)

    def looks():
        return sum(count for key, count in reads.items() if key.startswith("owner_"))

    async with running(*(run.wait() for _ in range(20))) as waiters:
        seen = await until(lambda: looks() > 21 and looks())
        await until(lambda: looks() > seen)
        assert looks() < seen + 20
        kill(owner)
        outcomes = await asyncio.gather(*waiters, return_exceptions=True)
    assert {type(outcome) for outcome in outcomes} == {ClosedError}


async def delete(shop, what):
    agent = await shop.agent()
    workspace, chat = await agent.workspace("shop"), await chat_of(agent)
    if what == "chat":
        await workspace.delete_conversation(chat.id)
    else:
        await agent.delete_workspace(workspace.id, expected_revision=(await workspace.info()).revision)


@on_stores(*WATCHED)
@pytest.mark.parametrize(("what", "wrap"), [("chat", None), ("workspace", None), ("chat", FaultyStore)])
async def test_followers_hear_that_their_conversation_was_deleted(shop, what, wrap):
    chat = await shop.chat(wrap and wrap(await shop.connect()))
    async with running(answers(chat), notifications(chat), queued_run(chat)) as followers:
        await until(chat.queued)
        await shop.run(delete, what)
        outcomes = await asyncio.gather(*followers, return_exceptions=True)
    assert [type(outcome) for outcome in outcomes] == [NotFoundError] * 3


@pytest.mark.parametrize("wrap", [None, FaultyStore])
@pytest.mark.parametrize("closed", ["chat", "workspace", "agent"])
async def test_closing_a_handle_ends_its_idle_followers(shop, closed, wrap):
    agent = await shop.agent(wrap and wrap(await shop.connect()))
    workspace = await agent.workspace("shop")
    chat = await workspace.conversation("chat")
    async with running(answers(chat), notifications(chat)) as followers:
        await chat.enqueue("Later.")
        await {"chat": chat.close, "workspace": workspace.close, "agent": agent.shutdown}[closed]()
        assert await asyncio.gather(*followers) == [[], []]


def watching_threads():
    return [it for it in threading.enumerate() if it.name in ("state-watcher", "state-listener")]


@on_stores(*WATCHED)
async def test_only_following_starts_the_watcher_and_closing_the_store_ends_it(shop):
    store = await shop.connect()
    agent = await shop.agent(store)
    chat = await chat_of(agent)
    await chat.prompt("charge")
    assert [event async for event in chat.prompt_stream("charge")]
    assert not watching_threads()
    async with running(queued_run(chat)) as [waiter]:
        await until(watching_threads)
        await agent.shutdown()
        with pytest.raises(ClosedError):
            await waiter
    await store.close()
    assert not watching_threads()


@pytest.mark.parametrize("wrap", [None, FaultyStore])
async def test_followers_on_other_event_loops_are_woken(shop, wrap):
    chat = await shop.chat(wrap and wrap(await shop.connect()))
    async with running(*(asyncio.to_thread(asyncio.run, answers(chat)) for _ in range(2))) as followers:
        await shop.run(send, "charge")
        assert await asyncio.gather(*followers) == [["done"]] * 2
