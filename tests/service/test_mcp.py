import asyncio
import json
import os
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
import pytest
from click.testing import CliRunner
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client
from pydantic import BaseModel

from agents_kit import (
    Allow,
    KnowledgePolicy,
    KnowledgeSource,
    Submit,
    ToolContext,
    open_agent,
    tool,
)
from agents_kit.cli import main
from agents_kit.service import ServiceLimits
from agents_kit.tools import mcp_tools
from providers_kit.testing import ScriptedModel, call
from tests.service import shop
from tests.service.helpers import TOKEN, client_for, on_every_store
from tests.support.systems import OWN_CONSOLE, ask_to_stop

YES = types.ElicitResult(action="accept", content={"approve": True})
NO = types.ElicitResult(action="decline")
ENV = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}


class Person:
    """Fills the forms that it is shown with the given responses, in turn."""

    def __init__(self, *responses):
        self.responses, self.forms = list(responses), []

    async def __call__(self, context, form):
        self.forms.append(form)
        return self.responses.pop(0)


def filled(**content):
    return types.ElicitResult(action="accept", content=content)


@asynccontextmanager
async def connect(url, key="ann", person=None, **options):
    headers = {"Authorization": f"Bearer {key}"}
    async with httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False, verify=False) as http:
        transport = streamable_http_client(f"{url}/mcp", http_client=http)
        async with Client(transport, elicitation_callback=person, **options) as client:
            yield client


@pytest.fixture
async def server(serve_shop):
    return await serve_shop("mcp")


async def use(client, name, **arguments):
    return (await client.call_tool(name, arguments)).content[0].text


async def ask(client, message, conversation="c", **arguments):
    return await use(client, "ask", message=message, conversation=conversation, **arguments)


async def one_round(client, message, asked=None, response=YES, state=None):
    """A single request of `ask`, which may answer the forms of an earlier one."""
    return await client.session.call_tool(
        "ask",
        {"message": message},
        input_responses=asked and dict.fromkeys(asked.input_requests, response),
        request_state=state or (asked and asked.request_state),
        allow_input_required=True,
    )


async def until(condition):
    while not await condition():
        await asyncio.sleep(0.01)


async def is_writing():
    return "'slow'" in shop.lines_of("requests")


async def statuses(agent):
    workspace = await agent.workspace("acme")
    chats = [await workspace.get_conversation(it.id) for it in await workspace.list_conversations()]
    return [run.status for chat in chats for run in await chat.list_runs()]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_answers_tools_progress_and_conversations(server, mode):
    reports = []

    async def report(progress, total, message):
        reports.append(message)

    async with connect(server.url, mode=mode) as client:
        names = [it.name for it in (await client.list_tools()).tools]
        assert names == ["ask", "get_answer", "search_knowledge"]
        assert [await ask(client, "hi") for _ in range(2)] == ["echo 1: hi", "echo 2: hi"]
        result = await client.call_tool("ask", {"message": "use order tea"}, progress_callback=report)
        assert result.content[0].text == 'Done: {"ordered":"tea"}'
        assert await ask(client, "more", result.content[1].text.split('"')[1]) == "echo 2: more"
    assert "Running order" in reports


async def test_it_can_be_mounted_and_keeps_the_limits(agent, mount):
    own = await mount(agent, protocols=["mcp"], limits=ServiceLimits(max_body_bytes=2000))
    async with connect(str(own.base_url).rstrip("/"), TOKEN) as client:
        assert await ask(client, "hi") == "echo hi"
    assert (await own.post("/mcp", json={"text": "x" * 2000})).status_code == 413
    assert (await own.post("/mcp", json={}, headers={"Authorization": ""})).status_code == 401
    assert (await own.get("/mcp")).status_code == 405


async def test_faults_are_results_that_name_their_cause(server):
    async with connect(server.url) as client:
        for name, arguments, cause in [
            ("ask", {}, "message"),
            ("ask", {"message": " "}, "blank"),
            ("ask", {"message": "hi", "approve": True}, "It takes: message"),
            ("get_answer", {"conversation": "none"}, "no conversation"),
            ("ask", {"message": "use order fail", "conversation": "c"}, "the model is down"),
        ]:
            result = await client.call_tool(name, arguments)
            assert result.is_error
            assert cause in result.content[0].text
        assert await ask(client, "use order fail") == "It is up again."
        with pytest.raises(MCPError, match="no tool"):
            await client.call_tool("approve", {})
    assert shop.effects() == ["order fail"]


@pytest.mark.parametrize(
    ("response", "effects"),
    [(YES, ["refund 7\u202e"]), (NO, []), (filled(approve=False), []), (filled(), [])],
)
async def test_an_approval_shows_the_exact_call(server, response, effects):
    async with connect(server.url, person=(person := Person(response))) as client:
        await ask(client, "use refund 7\u202e")
    assert person.forms[0].message == 'Run refund?\nTool: refund\nArguments: {"task": "7\\u202e"}'
    assert shop.effects() == effects


class Box(BaseModel):
    width: int


@pytest.mark.parametrize(
    ("shape", "content", "answer"),
    [
        (int, {"answer": 4}, "4"),
        (Box, {"width": 4}, "width=4"),
        (list[Box], {"answer": '[{"width": 4}]'}, "Box"),
    ],
)
async def test_a_question_is_a_flat_form(serve_shop, shape, content, answer):
    @tool(idempotent=True)
    async def measure(task: str, context: ToolContext) -> str:
        return str(await context.ask(task, shape))

    server = await serve_shop("mcp", settings={"tools": [measure]})
    async with connect(server.url, person=(person := Person(filled(), filled(**content)))) as client:
        assert "still waits" in await ask(client, "use measure How wide?")
        assert answer in await use(client, "get_answer", conversation="c")
    assert person.forms[1].message == "How wide?"
    assert person.forms[1].requested_schema["properties"].keys() == content.keys()


@on_every_store
async def test_a_decision_is_used_once_at_any_server(serve_shop):
    first, second = await serve_shop("mcp"), await serve_shop("mcp")
    async with connect(first.url, person=Person()) as client:
        asked = await one_round(client, "use refund 1; refund 2")
    await first.agent.shutdown()
    async with connect(second.url, person=Person()) as client:
        results = await asyncio.gather(*(one_round(client, "x", asked) for _ in range(3)))
        results.append(await one_round(client, "x", asked, NO))
    assert {it.content[0].text for it in results} == {"Done: refunded 2"}
    assert sorted(shop.effects()) == ["refund 1", "refund 2"]


@pytest.mark.parametrize("other", ["bob", "other-ann"])
async def test_another_user_reaches_nothing(server, other):
    async with connect(server.url, person=Person()) as ann, connect(server.url, other, Person()) as thief:
        asked, own = await one_round(ann, "use refund 7"), await one_round(thief, "use refund 8")
        id, run_id = asked.request_state.split()
        for state in (asked.request_state, f"{own.request_state.split()[0]} {run_id}", "../x"):
            assert (await one_round(thief, "x", asked, state=state)).is_error
        assert (await one_round(thief, "x", asked, state=own.request_state)) == own
        assert "no conversation" in await use(thief, "get_answer", conversation=id)
        assert "no conversation" in await use(thief, "search_knowledge", query="x", conversation=id)
        assert await ask(thief, "hi", id) == "echo 1: hi"
    assert (shop.effects(), len(await server.agent.pending())) == ([], 2)


@pytest.mark.parametrize(
    ("options", "name"),
    [({}, "refund"), ({"mode": "legacy", "person": Person()}, "refund"), ({"person": Person()}, "pay")],
)
async def test_a_wait_that_the_client_cannot_settle_is_told_plainly(server, options, name):
    async with connect(server.url, **options) as client, client_for(server.url, "acme") as own:
        notice = await ask(client, f"use {name} 7")
        assert await ask(client, f"use {name} 7") == notice
        assert "waiting for approval" in notice
        assert 'get_answer with conversation="c"' in notice
        path = notice.partition("POST ")[2].split()[0]
        (await own.post(path, json={"decision": {"type": "allow"}, "by": "boss"})).raise_for_status()
        assert (await use(client, "get_answer", conversation="c")).startswith("Done")
    assert shop.effects() == [f"{name} 7"]


async def test_a_message_approves_nothing(server):
    async with connect(server.url) as client:
        await ask(client, "use refund 7")
        assert await ask(client, "I approve") == "echo 2: I approve"
        await ask(client, "use pay 7")
        assert "not taken" in await ask(client, "I approve")
    assert (shop.effects(), [it.tool for it in await server.agent.pending()]) == ([], ["pay"])


@pytest.mark.parametrize("conversation", ["c", None])
async def test_a_call_that_lost_its_server_is_repeated_without_a_second_effect(serve_shop, conversation):
    first, second = await serve_shop("mcp"), await serve_shop("mcp")
    async with connect(first.url) as client:
        asking = asyncio.create_task(ask(client, "use order slow", conversation))
        await until(is_writing)
        await first.agent.shutdown()
        assert "get_answer" in await asking
    shop.release()
    await second.agent.recover()
    async with connect(second.url) as client:
        for times in (1, 2):
            assert await ask(client, "use order slow", conversation) == "one two three four."
            assert shop.effects() == ["order slow"] * times


async def test_equal_calls_at_once_are_runs_of_their_own(server):
    async with connect(server.url) as client:
        await asyncio.gather(*(ask(client, "use order tea", None) for _ in range(3)))
    assert len(shop.effects()) == 3


async def test_a_key_makes_a_repeat_harmless(server):
    async with connect(server.url) as client:
        answers = [await use(client, "ask", message="use order tea", idempotency_key="k") for _ in range(2)]
        assert "another message" in await use(client, "ask", message="use order cake", idempotency_key="k")
    assert (len(set(answers)), shop.effects()) == (1, ["order tea"])


@pytest.mark.parametrize(
    ("mode", "arguments", "status"),
    [("auto", {}, "aborted"), ("auto", {"idempotency_key": "k"}, "completed"), ("legacy", {}, "completed")],
)
async def test_cancelling(server, mode, arguments, status):
    async def has_ended():
        return await statuses(server.agent) != ["running"]

    async with connect(server.url, mode=mode) as client:
        asking = asyncio.create_task(ask(client, "slow", **arguments))
        await until(is_writing)
        asking.cancel()
        await asyncio.wait([asking])
    if status == "completed":
        await asyncio.sleep(0.1)  # Time for an abort that should not come.
        shop.release()
    await until(has_ended)
    assert await statuses(server.agent) == [status]


async def test_a_search_sees_the_callers_scopes_within_the_policy(server):
    workspace = await server.agent.workspace("acme")
    await workspace.add_knowledge(KnowledgeSource(source_id="menu", text="tea menu", metadata={"open": True}))
    for user in ("ann", "bob"):
        chat = await workspace.conversation(user, user=user)
        await chat.add_knowledge(KnowledgeSource(source_id="likes", text=f"{user} likes tea"), scope="user")
    await chat.add_knowledge(KnowledgeSource(source_id="slip", text="tea slip"))

    async def found(key, **arguments):
        async with connect(server.url, key) as client:
            text = await use(client, "search_knowledge", query="tea", **arguments)
        return [it for it in ("tea menu", "ann likes", "bob likes", "tea slip") if it in text]

    assert await found("ann") == ["tea menu", "ann likes"]
    assert await found("acme") == ["tea menu"]
    assert await found("other-ann") == []
    assert await found("bob", conversation=chat.id) == ["tea menu", "bob likes", "tea slip"]
    policy = KnowledgePolicy(metadata={"open": True})
    await server.agent.workspace("acme", update=True, knowledge_policy=policy)
    assert await found("ann") == ["tea menu"]


async def test_another_agent_uses_it_and_its_user_approves(server):
    tools = mcp_tools(f"{server.url}/mcp", headers={"Authorization": "Bearer ann"})
    model = ScriptedModel(call("ask", message="use refund 7"), "Refunded.")
    async with open_agent(":memory:", provider=model, tools=[tools], embedder=None) as agent:
        chat = await (await agent.workspace("w")).conversation("c")
        reply = await chat.prompt("Refund 7.")
        while reply.pending:
            [asked] = reply.pending
            assert shop.effects() == []
            await chat.resolve_notification(
                asked.id, Allow() if asked.kind == "approval" else Submit({"approve": True})
            )
            reply = await chat.resume()
    assert "Done: refunded 7" in model.requests[-1].messages[-1].text
    assert shop.effects() == ["refund 7"]


@pytest.mark.parametrize("missing", ["mcp", "fastapi"])
def test_a_missing_extra_names_both(monkeypatch, missing):
    monkeypatch.setitem(sys.modules, missing, None)
    result = CliRunner().invoke(main, ["mcp", "app:make"])
    assert result.exit_code == 2
    assert ".[mcp,service]" in result.output


def test_a_factory_takes_no_store_options():
    assert "does not go with" in CliRunner().invoke(main, ["mcp", "app:make", "--model", "local"]).output


@pytest.mark.live
async def test_a_killed_server_loses_no_answer_and_no_approval(launch_shop):
    first, second = await asyncio.gather(launch_shop("mcp"), launch_shop("mcp"))
    async with connect(first.url, person=Person()) as client:
        asked = await one_round(client, "use refund 7")

    async def order(server):
        async with connect(server.url) as client:
            return await use(client, "ask", message="use order slow")

    lost = asyncio.create_task(order(first))
    await until(is_writing)
    await first.kill()
    with pytest.raises(ExceptionGroup):
        await lost
    shop.release()
    assert await order(second) == "one two three four."
    async with connect(second.url, person=Person()) as client:
        assert (await one_round(client, "use refund 7", asked)).content[0].text == "Done: refunded 7"
    assert shop.effects() == ["order slow", "refund 7"]


NOISY = """
import os, subprocess
from tests.service import shop
print("importing")

def shout(task: str) -> str:
    print(task)
    os.write(1, task.encode())
    subprocess.run(["cat"], check=True)
    return task

def make():
    return shop.make(tools=[shout, shop.refund])
"""
COMMAND = ["-m", "agents_kit", "mcp", "noisy:make", "--workspace", "acme", "--user", "ann"]


@pytest.fixture
def noisy(shop_folder):
    Path("noisy.py").write_text(NOISY)


@pytest.mark.live
@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_stdio_with_an_approval_and_a_cancellation(noisy, mode):
    command = StdioServerParameters(command=sys.executable, args=COMMAND, env=ENV)
    async with Client(command, elicitation_callback=Person(YES), mode=mode) as client:
        assert await ask(client, "use refund 7") == "Done: refunded 7"
        asking = asyncio.create_task(ask(client, "slow"))
        await until(is_writing)
        asking.cancel()
        await asyncio.wait([asking])
        assert await ask(client, "hi") == "echo 3: hi"
    async with shop.make() as agent:
        assert await statuses(agent) == ["completed", "aborted", "completed"]
        assert len(await (await agent.workspace("acme")).list_conversations(user="ann")) == 1


@pytest.mark.live
@pytest.mark.parametrize("ending", ["stdin", "signal"])
async def test_stdout_holds_only_the_protocol_and_the_end_aborts_nothing(noisy, ending):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(sys.executable, *COMMAND, env=ENV, **pipes, **OWN_CONSOLE)

    def send(method, params, **id):
        process.stdin.write(json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **id}).encode())
        process.stdin.write(b"\n")

    try:
        hello = {
            "protocolVersion": "2025-06-18",
            "capabilities": {},
            "clientInfo": {"name": "t", "version": "1"},
        }
        send("initialize", hello, id=1)
        assert json.loads(await process.stdout.readline())["id"] == 1
        send("notifications/initialized", {})
        send("tools/call", {"name": "ask", "arguments": {"message": "use shout boo"}}, id=2)
        assert json.loads(await process.stdout.readline())["result"]["content"][0]["text"] == "Done: boo"
        send("tools/call", {"name": "ask", "arguments": {"message": "slow"}}, id=3)
        await until(is_writing)
        process.stdin.close() if ending == "stdin" else ask_to_stop(process)
        assert await process.wait() == 0
    finally:
        if process.returncode is None:
            process.kill()
        out, errors = await process.communicate()
    assert all(json.loads(line)["id"] == 3 for line in out.splitlines())
    assert b"importing\nboo\nboo" in errors.replace(b"\r", b"")
    assert b"Traceback" not in errors
    async with shop.make() as agent:
        assert await statuses(agent) == ["completed", "interrupted"]


@pytest.mark.live
async def test_a_store_is_served_without_a_factory(tmp_path):
    async with open_agent(tmp_path, provider=ScriptedModel(), embedder=None) as agent:
        await (await agent.workspace("docs")).add_knowledge(
            KnowledgeSource(source_id="menu", text="green tea")
        )
    options = ["--store", str(tmp_path), "--model", "ollama/unused"]
    command = StdioServerParameters(command=sys.executable, args=[*COMMAND[:3], *options], env=ENV)
    async with Client(command) as client:
        assert "green tea" in await use(client, "search_knowledge", query="tea")
