"""One agent, used from more than one event loop."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from agents_kit import Hooks, InvalidStateError, open_agent
from agents_kit.service import create_app
from providers_kit import OllamaConfig, Provider, ProviderConfig
from providers_kit.testing import ScriptedModel, call
from tests.agent.helpers import Door
from tests.service.helpers import hosted, say


async def echo(request):
    await asyncio.sleep(0.001)
    return f"echo {request.messages[-1].text}"


def opening(tmp_path, answer=echo, **settings):
    provider = ScriptedModel.from_function(answer)
    return open_agent(tmp_path / "store", provider=provider, embedder=None, prompt_limit=1, **settings)


async def chat_of(agent, name="chat"):
    return await (await agent.workspace("main")).conversation(name)


async def talk(agent, name):
    """Enough at once for every lock to be contended."""
    chat, other = await chat_of(agent, name), await chat_of(agent, f"{name} too")
    first, *_ = await asyncio.gather(chat.prompt(name), other.prompt(name), chat.history(), chat.history())
    events = [event async for event in chat.prompt_stream("stream")]
    started = await chat.start("start")
    return [first.output, events[-1].response.output, (await started.wait()).output]


def answers(name):
    return [f"echo {text}" for text in (name, "stream", "start")]


def test_one_loop_after_another(tmp_path):
    heard = []
    agent = asyncio.run(opening(tmp_path, observers=[heard.append]))
    for _ in range(3):
        assert asyncio.run(talk(agent, "a")) == answers("a")
    paused = asyncio.new_event_loop()
    assert paused.run_until_complete(talk(agent, "b")) == answers("b")
    assert asyncio.run(talk(agent, "c")) == answers("c")
    assert asyncio.run(agent.shutdown()).interrupted == ()
    paused.run_until_complete(asyncio.wait(asyncio.all_tasks(paused)))
    paused.close()
    assert len({event.run_id for event in heard if event.type == "run_end"}) > 12


def test_threads_take_turns_once_the_opening_loop_has_ended(tmp_path):
    agent = asyncio.run(opening(tmp_path))

    def attempt(name):
        try:
            return asyncio.run(talk(agent, name)) == answers(name)
        except InvalidStateError as error:
            assert "Open an agent in each thread" in str(error)

    with ThreadPoolExecutor(5) as threads:
        outcomes = set(threads.map(attempt, map(str, range(20))))
    asyncio.run(agent.shutdown())
    assert outcomes - {None} == {True}


async def test_threads_share_the_loop_that_opened_the_agent(tmp_path):
    async with opening(tmp_path) as agent:
        worker = asyncio.create_task(agent.work())
        names = list("abcde")
        talks = (asyncio.to_thread(asyncio.run, talk(agent, name)) for name in names)
        assert await asyncio.gather(*talks) == list(map(answers, names))
    await worker


async def test_a_cell_may_block_on_the_thread_that_uses_its_agent(tmp_path):
    async with opening(tmp_path) as agent:
        for name in "ab":
            assert await talk(agent, name) == answers(name)
            with ThreadPoolExecutor(1) as threads:
                assert threads.submit(asyncio.run, talk(agent, name)).result() == answers(name)


def test_a_plain_tool_may_call_the_agent_from_its_thread(tmp_path):
    def count() -> int:
        return len(asyncio.run(chat.history()))

    def answer(request):
        return request.messages[-1].text if request.messages[-1].role == "tool" else call("count")

    agent = asyncio.run(opening(tmp_path, answer, tools=[count]))
    chat = asyncio.run(chat_of(agent))
    assert asyncio.run(chat.prompt("hi")).output == "2"
    asyncio.run(agent.shutdown())


async def test_cancelling_in_a_thread_aborts_the_run(tmp_path):
    door, entered = Door(), threading.Event()

    async def give_up(chat):
        prompt = asyncio.create_task(chat.prompt("hi"))
        await asyncio.to_thread(entered.wait)
        prompt.cancel()
        await asyncio.wait([prompt])
        return prompt.cancelled()

    async with opening(tmp_path, lambda _: call("hold"), tools=[door.tool]) as agent:
        chat = await chat_of(agent)
        thread = asyncio.create_task(asyncio.to_thread(asyncio.run, give_up(chat)))
        await door.entered.wait()
        entered.set()
        assert await thread
        assert [run.status for run in await chat.list_runs()] == ["aborted"]


async def test_a_loop_that_keeps_the_agent_busy_makes_another_fail_clearly(tmp_path):
    door = Door()
    async with opening(tmp_path, lambda _: call("hold"), tools=[door.tool], lifecycle_timeout=0.01) as agent:
        chat = await chat_of(agent)
        await chat.start("hi")
        with ThreadPoolExecutor(1) as threads, pytest.raises(InvalidStateError, match="another event loop"):
            threads.submit(asyncio.run, chat.enqueue("more")).result()
        assert await chat.queued() == []


async def test_a_provider_over_http_serves_several_loops():
    async def ollama(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": b'{"models": []}'})

    async with hosted(ollama) as url:
        provider = Provider.from_config(ProviderConfig(kind=OllamaConfig(base_url=url)))
        assert await provider.list_models() == []
        assert await asyncio.to_thread(asyncio.run, provider.list_models()) == []
        assert await provider.list_models() == []
        await provider.close()


async def test_a_service_on_another_loop_does_its_work_on_the_agents(tmp_path):
    loops = []

    async def note_loop(run, text):
        loops.append(asyncio.get_running_loop())

    async def post(app):
        headers = {"Authorization": "Bearer secret"}
        async with (
            hosted(app) as url,
            httpx.AsyncClient(base_url=url, headers=headers, trust_env=False) as client,
        ):
            return await say(client, "hello")

    async with opening(tmp_path, hooks=Hooks(before_run=note_loop)) as agent:
        report = await asyncio.to_thread(asyncio.run, post(create_app(agent, token="secret")))
    assert (report["response"]["output"], loops) == ("echo hello", [asyncio.get_running_loop()])
