import asyncio
import socket

import pytest

from agents_kit import AbortedError, Allow, ToolContext
from agents_kit.service import serve
from agents_kit.tools import remote_agent_tool
from tests.service.helpers import TOKEN
from tests.support.waiting import until


async def stop(task):
    task.cancel()
    await asyncio.wait([task])


@pytest.fixture
def start(new_agent, stack):
    """Starts a server of the named agent, or with `address` only a worker that claims to be one."""

    async def start(name, address=None, **settings):
        agent = await new_agent(name=name, **settings)
        before = len(await agent.discover())
        options = {"capabilities": ["billing"], "address": address}
        job = agent.work(**options) if address else serve(agent, port=0, token=TOKEN, **options)
        stack.push_async_callback(stop, asyncio.create_task(job))

        async def is_registered():
            return len(await agent.discover()) > before

        await until(is_registered)
        return agent

    return start


@pytest.fixture
def caller(new_agent):
    async def caller(**options):
        ask = remote_agent_tool("ask", **{"capability": "billing", "token": TOKEN, **options})
        agent = await new_agent(name="front", tools=[ask])
        return agent, await (await agent.workspace("w")).conversation("c")

    return caller


async def test_a_dead_server_is_passed_over(start, caller):
    _, chat = await caller()
    assert "no live server" in (await chat.prompt("use ask hi")).output
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        await start("broken", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        response = await chat.prompt("use ask hi")
        assert "cannot be reached" in response.output
        assert not response.unknown_outcomes
        await start("books")
        assert [(await chat.prompt(f"use ask {n}")).output for n in range(4)] == [
            f"echo {n}" for n in range(4)
        ]


async def test_a_restarted_caller_gets_the_first_answer_and_asks_no_second_agent(start, caller, desk):
    await start("books")
    agent, chat = await caller()
    await chat.start("use ask use hold a")
    await desk.holding.wait()
    await agent.shutdown()
    for name in ("rival", "another"):
        await start(name)
    desk.release.set()
    _, chat = await caller()
    assert (await chat.resume()).output == "held a"
    assert desk.effects == ["a"]


async def test_a_call_fails_over_to_another_server_without_a_second_effect(start, caller, desk):
    first = await start("books")
    _, chat = await caller(agent="books", capability=None)
    run = await chat.start("use ask use hold a")
    await desk.holding.wait()
    await first.shutdown()
    await start("books")
    assert len((await run.wait()).unknown_outcomes) == 1
    assert desk.effects == ["a"]


async def test_a_call_waits_for_a_decision_and_passes_on_an_abort(start, caller, desk):
    books = await start("books")
    _, chat = await caller()

    async def waits(count):
        notes = [note async for note in chat.notification_stream(follow=False)]
        return sum("waits for a decision" in note.text for note in notes) == count

    run = await chat.start("use ask use refund 7")
    [asked] = await until(books.pending)
    await until(lambda: waits(1))
    remote = await (await books.workspace("default")).get_conversation(asked.conversation_id)
    await remote.resolve_notification(asked.id, Allow())
    assert (await run.wait()).output == "refunded 7"

    async def is_withdrawn():
        return not await books.pending()

    run = await chat.start("use ask use refund 8")
    await until(lambda: waits(2))
    await chat.abort()
    with pytest.raises(AbortedError):
        await run.wait()
    await until(is_withdrawn)
    assert desk.effects == ["7"]


async def test_agents_that_call_each_other_stop_at_the_depth_limit(start, caller):
    for name, other in ("ab", "ba"):
        await start(name, tools=[remote_agent_tool("ask", agent=other, token=TOKEN, max_depth=2)])
    _, chat = await caller(agent="a")
    assert "depth of 2" in (await chat.prompt("use ask " * 5 + "hi")).output


async def test_the_token_shows_nowhere(start, caller, tmp_path, caplog):
    caplog.set_level("DEBUG", "agents_kit")
    await start("books")
    _, chat = await caller(token="not-the-right-token")
    assert "401" in (await chat.prompt("use ask hi")).output
    stored = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert b"answered 401" in stored
    for token in (TOKEN, "not-the-right-token"):
        assert token not in caplog.text + repr(remote_agent_tool("ask", agent="a", token=token))
        assert token.encode() not in stored


async def test_the_other_agent_tells_the_callers_users_apart(start, caller):
    async def whose(task: str, context: ToolContext) -> str:
        return str(context.user)

    await start("books", tools=[whose])
    agent, _ = await caller()
    seen = []
    for tenant, user in [("w", "ann"), ("w", "ann"), ("w", "bob"), ("other", "ann"), ("w", None)]:
        chat = await (await agent.workspace(tenant)).new_conversation(user=user)
        seen.append((await chat.prompt("use ask use whose .")).output)
    assert (seen[0], len(set(seen)), seen[-1]) == (seen[1], 4, "None")
