import asyncio
import logging
import socket
from types import SimpleNamespace

import pytest
from a2a.helpers import new_data_part, new_task_from_user_message, new_text_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, Part
from google.protobuf.json_format import MessageToDict
from starlette.applications import Starlette
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import Route

from agents_kit import Allow, Deny, Dismiss, InvalidConfigError, Submit, open_agent
from agents_kit.tools import a2a_tool
from tests.service import shop
from tests.service.helpers import hosted, obedient_model
from tests.support.waiting import until

SECRET = "open-sesame-key"


class Foreign(AgentExecutor):
    """An agent of the plain SDK, which does what its task says and runs every message that it gets."""

    def __init__(self):
        self.heard, self.cancelled, self.release = [], asyncio.Event(), asyncio.Event()
        self.requests = 0
        self.faults = {}
        """What a gateway does to the request of each number: "request lost" or "response lost"."""

    @property
    def polled(self):
        return self.requests > 2  # The card, and the message.

    async def execute(self, context, event_queue):
        self.heard.append(text := context.get_user_input())
        if text == "dawdle":
            await self.release.wait()
        if text in ("message", "dawdle", "leak", "flood"):
            key = context.call_context.state["headers"].get("x-key")
            words = {"leak": f"Your key is {key}.", "flood": "x" * 50_000}.get(text, "Just a message.")
            return await event_queue.enqueue_event(new_text_message(words))
        if not context.current_task:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        await task.start_work()
        if text in ("ask", "again"):
            return await task.requires_input(task.new_agent_message([Part(text="Which city?")]))
        if text == "fail":
            return await task.failed(task.new_agent_message([Part(text="No rooms.")]))
        if text == "hold":
            await self.release.wait()
        await task.add_artifact([Part(text="Boo")], artifact_id="a")
        await task.add_artifact([Part(text=f"ked {text}.")], artifact_id="a", append=True)
        await task.add_artifact([new_data_part({"nights": 2})])
        return await task.complete()

    async def cancel(self, context, event_queue):
        self.cancelled.set()
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


async def discard(message):
    pass


@pytest.fixture
def foreign(stack):
    async def foreign(*, streaming=True, binding="JSONRPC", version="1.0", routes=()):
        agent, card = Foreign(), AgentCard(name="hotel", capabilities=AgentCapabilities(streaming=streaming))
        handler = DefaultRequestHandler(agent, InMemoryTaskStore(), card)
        routes = [
            *routes,
            Route("/.well-known/agent-card.json", lambda request: JSONResponse(MessageToDict(card))),
            *create_jsonrpc_routes(handler, "/rpc", enable_v0_3_compat=True),
            *create_rest_routes(handler),
        ]
        app = Starlette(routes=routes)

        async def counted(scope, receive, send):
            agent.requests += 1
            fault = agent.faults.pop(agent.requests, None)
            if fault != "request lost":
                await app(scope, receive, discard if fault else send)
            if fault:
                await Response(status_code=502)(scope, receive, send)

        agent.card, agent.url = card, await stack.enter_async_context(hosted(counted))
        url = agent.url + ("/rpc" if binding == "JSONRPC" else "")
        card.supported_interfaces.append(
            AgentInterface(url=url, protocol_binding=binding, protocol_version=version)
        )
        stack.push_async_callback(handler.aclose)
        stack.callback(agent.release.set)
        return agent

    return foreign


@pytest.fixture
def caller(stack, tmp_path):
    async def caller(url, **options):
        model, tools = obedient_model(), [a2a_tool("ask", url, **options)]
        opening = open_agent(
            tmp_path / "front", provider=model, tools=tools, embedder=None, lifecycle_timeout=0.05
        )
        agent = await stack.enter_async_context(opening)
        chat = await (await agent.workspace("w")).conversation("c")
        return SimpleNamespace(agent=agent, chat=chat, model=model)

    return caller


async def decide(chat, response, decision):
    [interaction] = response.pending
    await chat.resolve_notification(interaction.id, decision)
    return await chat.resume()


@pytest.mark.parametrize(
    "kind", [{}, {"streaming": False}, {"binding": "HTTP+JSON"}, {"version": "0.3"}], ids=str
)
async def test_a_message_a_task_a_failure_and_questions(foreign, caller, kind):
    hotel = await foreign(**kind)
    chat = (await caller(hotel.url)).chat
    assert (await chat.prompt("use ask message")).output == "Just a message."
    assert (await chat.prompt("use ask Rome")).output == 'Booked Rome.\n\n{"nights": 2}'
    failed = await chat.prompt("use ask fail")
    assert (failed.output, failed.unknown_outcomes) == (
        "The other agent did not finish (failed). No rooms.",
        [],
    )
    waiting = await chat.prompt("use ask ask")
    assert waiting.pending[0].title.endswith("Which city?")
    waiting = await decide(chat, waiting, Submit("again"))
    assert (await decide(chat, waiting, Submit("Oslo"))).output.startswith("Booked Oslo.")
    assert hotel.heard == ["message", "Rome", "fail", "ask", "again", "Oslo"]


async def test_only_the_user_decides_an_approval_of_our_own_server(serve_shop, caller):
    server = await serve_shop("a2a")
    front = await caller(server.url, token="ann")
    assert (await front.chat.prompt("use ask hi")).output == "echo 1: hi"
    waiting = await front.chat.prompt("use ask use refund 7")
    [approval] = waiting.pending
    assert (approval.kind, approval.tool) == ("approval", "ask")
    assert approval.arguments == {"tool": "refund", "arguments": {"task": "7"}}
    await front.agent.shutdown()
    chat = (await caller(server.url, token="ann")).chat
    assert (await decide(chat, waiting, Allow())).output == "Done: refunded 7"
    assert (
        "too much" in (await decide(chat, await chat.prompt("use ask use refund 8"), Deny("too much"))).output
    )
    assert (await decide(chat, await chat.prompt("use ask use size hat"), Submit(7))).output == "Done: size 7"
    assert shop.effects() == ["refund 7"]
    assert (await chat.prompt("use ask fail")).unknown_outcomes


async def test_an_approval_is_not_used_for_what_the_other_agent_asks_later(serve_shop, caller):
    server = await serve_shop("a2a")
    chat = (await caller(server.url, token="ann")).chat
    waiting = await chat.prompt("use ask use refund 1; refund 2")
    shown = waiting.pending[0].arguments["arguments"]
    [first] = [it for it in await server.agent.pending() if it.arguments == shown]
    theirs = await (await server.agent.workspace("acme")).get_conversation(first.conversation_id)
    await theirs.resolve_notification(first.id, Deny())
    waiting = await decide(chat, waiting, Allow())
    assert waiting.pending[0].arguments["arguments"] != shown
    assert shop.effects() == []


async def test_agents_that_call_each_other_stop_at_the_depth_limit(serve_shop, caller):
    inner = await serve_shop("a2a")
    tools = [a2a_tool("ask", inner.url, token="ann", max_depth=1)]
    middle = await serve_shop("a2a", settings={"tools": tools})
    chat = (await caller(middle.url, token="ann")).chat
    assert "limited to a depth of 1" in (await chat.prompt("use ask use ask hi")).output


@pytest.mark.parametrize("task", ["hold", "dawdle"])
async def test_a_restarted_caller_finds_its_task_or_reports_an_unknown_outcome(foreign, caller, task):
    hotel = await foreign(streaming=False)
    front = await caller(hotel.url)
    await front.chat.start(f"use ask {task}")
    await until(lambda: hotel.heard)
    if task == "hold":
        await until(lambda: hotel.polled)
    await front.agent.shutdown()
    hotel.release.set()
    response = await (await caller(hotel.url)).chat.resume()
    assert response.output.startswith("Booked hold." if task == "hold" else "Tool outcome unknown")
    assert hotel.heard == [task]
    assert not hotel.cancelled.is_set()


@pytest.mark.parametrize("ending", ["abort at work", "abort at a question", "dismiss"])
async def test_a_task_that_is_given_up_is_cancelled(foreign, caller, ending):
    hotel = await foreign(streaming=False)
    chat = (await caller(hotel.url)).chat
    if ending == "abort at work":
        await chat.start("use ask hold")
        await until(lambda: hotel.polled)
    else:
        waiting = await chat.prompt("use ask ask")
    await (decide(chat, waiting, Dismiss()) if ending == "dismiss" else chat.abort())
    assert hotel.cancelled.is_set()


async def test_no_message_is_sent_twice_when_a_gateway_fails(foreign, caller):
    hotel = await foreign(streaming=False)
    chat = (await caller(hotel.url)).chat
    hotel.faults = {2: "response lost"}
    assert (await chat.prompt("use ask message")).unknown_outcomes
    waiting = await chat.prompt("use ask ask")
    # The card and the task are read first. The poll after the reply is tried again.
    hotel.faults = {hotel.requests + 3: "response lost", hotel.requests + 4: "request lost"}
    assert (await decide(chat, waiting, Submit("Oslo"))).output.startswith("Booked Oslo.")
    assert (hotel.heard, hotel.faults) == (["message", "ask", "Oslo"], {})


@pytest.mark.live  # It waits for seconds to see whether the reply has arrived.
async def test_a_reply_that_may_be_lost_has_an_unknown_outcome(foreign, caller):
    hotel = await foreign(streaming=False)
    chat = (await caller(hotel.url)).chat
    waiting = await chat.prompt("use ask ask")
    hotel.faults = {hotel.requests + 3: "request lost"}
    assert (await decide(chat, waiting, Submit("Oslo"))).unknown_outcomes
    assert hotel.heard == ["ask"]


async def test_time_and_size_are_bounded(foreign, caller):
    hotel = await foreign()
    front = await caller(hotel.url, max_reply_bytes=10_000)
    assert "longer than 10,000 bytes" in (await front.chat.prompt("use ask flood")).output
    response = await (await caller(hotel.url, timeout=0.2)).chat.prompt("use ask hold")
    assert "timed out" in response.output
    assert response.unknown_outcomes


async def test_a_refusal_is_a_plain_error(serve_shop, caller):
    server = await serve_shop("a2a")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for url, cause in [(server.url, "401"), (f"http://127.0.0.1:{deaf.getsockname()[1]}", "connect")]:
            response = await (await caller(url, token="nobody")).chat.prompt("use ask hi")
            assert response.output.startswith("The task was not handed over")
            assert cause in response.output
            assert not response.unknown_outcomes


async def test_credentials_stay_with_their_origin_and_out_of_everything_else(
    foreign, caller, tmp_path, caplog
):
    caplog.set_level(logging.DEBUG, "agents_kit")
    caplog.set_level(logging.DEBUG, "httpx")
    other = await foreign()
    moves = [
        Route("/away", lambda request: RedirectResponse(f"{other.url}/rpc"), methods=["POST"]),
        Route("/near", lambda request: RedirectResponse("/rpc"), methods=["POST"]),
    ]
    hotel = await foreign(routes=moves)
    front = await caller(hotel.url, headers={"X-Key": SECRET})
    for url, expected in [
        (f"{hotel.url}/near", "Your key is [REDACTED]."),
        (f"{hotel.url}/away", "not handed over: it redirects to another origin"),
        (f"{other.url}/rpc", "not handed over: its card names another origin"),
    ]:
        hotel.card.supported_interfaces[0].url = url
        assert expected in (await front.chat.prompt("use ask leak")).output
    assert not other.requests
    assert SECRET not in f"{a2a_tool('ask', hotel.url, token=SECRET)!r} {front.model.requests} {caplog.text}"
    await front.agent.shutdown()
    stored = await asyncio.to_thread(lambda: [it.read_bytes() for it in tmp_path.rglob("*") if it.is_file()])
    assert stored
    assert SECRET.encode() not in b"".join(stored)


@pytest.mark.parametrize(
    "options",
    [
        {"url": "agent.example"},
        {"url": f"https://me:{SECRET}@agent.example"},
        {"url": f"https://agent.example?key={SECRET}"},
        {"token": f"{SECRET}\nX: y"},
        {"token": ""},
        {"timeout": 0},
    ],
)
def test_bad_settings_are_refused_without_quoting_a_credential(options):
    with pytest.raises(InvalidConfigError) as refusal:
        a2a_tool("ask", **{"url": "https://agent.example", **options})
    assert SECRET not in str(refusal.value)


async def has_a_task(chat):
    return any(["has taken the task" in it.text async for it in chat.notification_stream(follow=False)])


@pytest.mark.live
async def test_a_call_outlives_a_kill_of_the_other_server(launch_shop, caller):
    server = await launch_shop("a2a")
    chat = (await caller(server.url, token="ann")).chat
    run = await chat.start("use ask use order fickle")
    await until(lambda: "'fickle'" in shop.lines_of("requests"))
    await until(lambda: has_a_task(chat))  # Or the outcome would rightly be unknown.
    await server.kill()
    shop.release()
    await launch_shop("a2a", port=server.url.rpartition(":")[2])
    assert (await run.wait()).output == "try 2 three four."
    assert shop.effects() == ["order fickle"]
