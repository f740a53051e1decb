"""Programs that fork with an agent open. Each prints what the test compares."""

import asyncio
import multiprocessing
import os
import signal
import sys

from agents_kit import AgentBuilder, AgentConfig, AgentStorage, KitError, KnowledgeSource, open_agent
from providers_kit.testing import ScriptedModel, call
from storage_kit import Batch, LanceStateStoreConfig, SqliteStateStoreConfig, StateStore

processes = multiprocessing.get_context("fork")


def say(*words):
    print(*words, flush=True)


def model():
    return ScriptedModel.from_function(lambda request: "Done.")


async def open_chat(location, **settings):
    if location.endswith(".lance"):
        store = await StateStore.connect(LanceStateStoreConfig.directory(location))
        storage = AgentStorage(store)
        known = await storage.list_agents()
        config = AgentConfig()
        builder = (
            AgentBuilder.reopen(config, storage, known[0].id)
            if known
            else AgentBuilder.create(config, storage)
        )
        agent = await builder.with_provider(model()).build()
    else:
        agent = await open_agent(location, **{"provider": model(), "embedder": None, **settings})
    return agent, await (await agent.workspace("main")).conversation("chat")


async def outcome_of(work):
    try:
        await work
    except KitError as error:
        return f"{type(error).__name__}:{'spawn' in str(error)}"
    return "ok"


def start(work):
    child = processes.Process(target=lambda: asyncio.run(work()), daemon=True)
    child.start()
    return child


async def child_outlives_parents_agent(location):
    agent, chat = await open_chat(location)
    await chat.prompt("parent")
    opened, closed = processes.Event(), processes.Event()

    async def prompt_around_the_shutdown():
        own, chat = await open_chat(location)
        await chat.prompt("child")
        opened.set()
        closed.wait()
        for _ in range(3):
            await chat.prompt("child")
        await own.shutdown()

    async def in_child():
        say(await outcome_of(prompt_around_the_shutdown()))
        opened.set()

    child = start(in_child)
    await asyncio.to_thread(opened.wait)
    await agent.shutdown()
    closed.set()
    await asyncio.to_thread(child.join)
    _, chat = await open_chat(location)
    say(len(await chat.list_runs()))


async def parent_follows_across_a_fork(location):
    agent, chat = await open_chat(location)
    await chat.enqueue("First.")
    events = chat.events(after=0)
    await anext(events)
    following = asyncio.ensure_future(anext(events))
    await asyncio.sleep(0)

    async def in_child():
        say(await outcome_of(anext(chat.events())))
        await agent.shutdown()

    await asyncio.to_thread(start(in_child).join)
    other, same_chat = await open_chat(location)
    await same_chat.enqueue("Second.")
    say((await following).position)
    await other.shutdown()
    await agent.shutdown()


async def children_open_stores_of_their_own(location):
    """The parent is deep in SQLite, and has used Lance, when it forks."""
    agent, _ = await open_chat(location)
    await agent.add_knowledge(KnowledgeSource(source_id="parent", text="fact"))
    store = await StateStore.connect(SqliteStateStoreConfig(path=location))

    async def keep_busy():
        while True:
            await store.commit(Batch(puts={f"busy/{n}": b"x" * 500 for n in range(2000)}))

    async def in_child():
        own, chat = await open_chat(f"{location}-{os.getpid()}")
        await own.add_knowledge(KnowledgeSource(source_id="child", text="fact"))
        say(
            (await chat.prompt("Hello")).output,
            *(hit.source_id for hit in await own.search_knowledge("fact")),
        )
        await own.shutdown()

    busy = asyncio.create_task(keep_busy())
    for _ in range(3):
        await store.commit(Batch(puts={"turn": b""}))
        await asyncio.to_thread(start(in_child).join)
    busy.cancel()


async def child_uses_parents_agent(location):
    agent, chat = await open_chat(location)
    await chat.prompt("parent")

    async def in_child():
        calls = (
            chat.prompt("child"),
            chat.history(),
            agent.workspace("other"),
            agent.recover(),
            agent.shutdown(),
        )
        say(*[await outcome_of(work) for work in calls])

    await asyncio.to_thread(start(in_child).join)
    await chat.prompt("parent")
    say(len(await chat.list_runs()))


async def tool_uses_a_pool(location):
    def total() -> int:
        with processes.Pool(2) as pool:
            return sum(pool.map(abs, [-1, -2, -3]))

    _, chat = await open_chat(location, provider=ScriptedModel(call("total"), "Done."), tools=[total])
    await chat.prompt("go")
    say(*[message.text for message in await chat.history()])


async def parent_dies(location):
    """Leaves a child that waits for its input to end, and then exits the ordinary way."""
    store = await StateStore.connect(SqliteStateStoreConfig(path=location))
    await store.hold("parent", ttl=3600)
    await store.commit(Batch(puts={"parent": b""}))
    if os.fork():
        os.kill(os.getpid(), signal.SIGKILL)
    say("forked")
    sys.stdin.read()
    vars(store).clear()  # As the end of the interpreter may do.


if __name__ == "__main__":
    asyncio.run(globals()[sys.argv[1]](sys.argv[2]))
