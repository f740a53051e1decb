"""The agent's states, and a shutdown that settles whatever its tools and backends do."""

import asyncio
import contextlib
import sys
import threading
from pathlib import Path

import pytest

from agents_kit import (
    BusyError,
    ClosedError,
    IntegrationError,
    InvalidStateError,
    ToolsetBackend,
    open_agent,
    tool,
)
from tests.durability.faults import FaultyStore
from tests.durability.shop import chat_of, results_of, statuses_of
from tests.storage.stores import kill
from tests.support.waiting import until


async def begin_shutdown(agent):
    async def retiring():
        return agent.state == "retiring"

    shutdown = asyncio.create_task(agent.shutdown())
    await until(retiring)
    return shutdown


async def test_the_states_follow_one_another_and_other_moves_are_refused(shop):
    agent = await shop.agent(lifecycle_timeout=60)
    chat, other = await chat_of(agent), await chat_of(agent, "other")
    assert agent.state == "ready"
    with pytest.raises(InvalidStateError):
        await agent.resume()

    run = await chat.start("linger then charge")
    assert agent.state == "active"

    await agent.suspend()
    assert agent.state == "suspended"
    for work in (other.prompt("charge"), other.follow_up("charge"), agent.recover()):
        with pytest.raises(BusyError, match="suspended"):
            await work
    with pytest.raises(InvalidStateError):
        await agent.suspend()
    await agent.resume()
    assert (await other.prompt("hello")).output == "done"

    shutdown = await begin_shutdown(agent)
    with pytest.raises(ClosedError):
        await other.prompt("charge")
    shop.note("go")
    assert (await shutdown).interrupted == ()
    assert ((await run.wait()).status, shop.effects["charge"]) == ("completed", 1)

    assert agent.state == "terminated"
    for move in (agent.suspend, agent.resume):
        with pytest.raises(InvalidStateError):
            await move()
    with pytest.raises(ClosedError):
        await chat.history()


async def test_what_outlasts_the_deadline_is_resumable_and_no_task_or_thread_is_left(shop):
    @tool
    async def stubborn() -> str:
        """Ignore cancellation."""
        shop.note("stubborn")
        while True:
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.sleep(60)

    @tool
    def plain() -> str:
        """Use a thread."""
        return "ran"

    tasks, threads = asyncio.all_tasks(), set(threading.enumerate())
    options = {"tools": [stubborn, plain], "embedder": None, "lifecycle_timeout": 0.01, "prompt_limit": 1}
    agent = await open_agent(shop.location, provider=shop.model(), observers=[lambda _: None], **options)
    chats = [await chat_of(agent, name) for name in ("running", "queued")]
    runs = [await chats[0].start("plain then stubborn"), await chats[1].start("plain")]
    await shop.reach("stubborn")

    report = await agent.shutdown()

    assert report.interrupted == tuple(chat.id for chat in chats)
    assert asyncio.all_tasks() <= tasks
    assert set(threading.enumerate()) <= threads
    for run in runs:
        with pytest.raises(ClosedError, match="resume"):
            await run.wait()
    async with open_agent(shop.location, provider=shop.model(), **options) as agent:
        reports = await agent.recover()
    assert [(item.status, len(item.unknown_outcomes)) for item in reports] == [
        ("completed", 1),
        ("completed", 0),
    ]
    assert shop.effects["stubborn"] == 1


async def test_a_cancelled_shutdown_skips_the_wait_and_still_closes_everything(shop):
    model = shop.model()
    agent = await shop.agent(model=model, lifecycle_timeout=3600)
    await (await chat_of(agent)).start("linger")
    await shop.reach("linger")
    first, second = await begin_shutdown(agent), asyncio.create_task(agent.shutdown())

    first.cancel()
    await asyncio.sleep(0)
    first.cancel()

    await asyncio.wait([first])
    assert (first.cancelled(), agent.state, model.closed) == (True, "terminated", True)
    assert await second == await agent.shutdown()
    assert await statuses_of(await shop.chat()) == ["interrupted"]


class Backend(ToolsetBackend):
    def __init__(self, name, closed):
        self._name, self._closed = name, closed

    async def list_tools(self):
        return []

    async def close(self):
        self._closed.append(self._name)
        while self._name == "hangs":
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.sleep(60)
        if self._name != "sound":
            raise asyncio.CancelledError if self._name == "cancels" else OSError("it jammed")


async def test_backends_close_once_in_reverse_order_and_every_failure_is_reported(shop):
    closed, names, model = [], ["sound", "fails", "cancels", "hangs"], shop.model()
    agent = await shop.agent(model=model, tools=[Backend(name, closed) for name in names])

    with pytest.raises(IntegrationError, match=r"did not close.*CancelledError.*it jammed") as caught:
        await agent.shutdown()
    await agent.shutdown()

    assert len(caught.value.__cause__.exceptions) == 3
    assert (closed, model.closed, agent.state) == (names[::-1], True, "terminated")


async def test_shutdown_stores_a_result_that_an_outage_held_back(shop):
    store = FaultyStore(await shop.connect())
    agent = await shop.agent(store)
    chat = await chat_of(agent)
    store.fail_commit(3, landed=False, lasting=True)
    with pytest.raises(IntegrationError):
        await chat.prompt("charge")

    store.mend()
    await agent.shutdown()

    assert (await results_of(await shop.chat()))["charge"].text == "charge done"


async def test_shutdown_does_not_wait_for_a_store_that_hangs(shop):
    store = FaultyStore(await shop.connect())
    agent = await shop.agent(store)
    chat = await chat_of(agent)
    await chat.start("linger")
    await shop.reach("linger")
    store.commit = lambda batch: asyncio.Event().wait()

    assert (await agent.shutdown()).interrupted == (chat.id,)
    assert (await (await shop.chat()).resume()).status == "completed"


@pytest.mark.parametrize("ending", ["shuts down", "forgets"])
async def test_a_script_with_tools_that_never_return_exits_with_its_data_stored(shop, ending):
    script = Path(__file__).with_name("script.py")
    pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(sys.executable, script, shop.location, ending, **pipes)
    shop.push_async_callback(kill, process)

    output, errors = await asyncio.wait_for(process.communicate(), 60)

    assert (process.returncode, b"Traceback" in errors) == (0, False), errors
    assert output.decode().strip() == ("('block',)" if ending == "shuts down" else "")
    assert await statuses_of(await shop.chat()) == ["completed", "interrupted"]
