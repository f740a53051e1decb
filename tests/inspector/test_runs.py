"""A run's timeline, its steps and their requests."""

import asyncio
import sys

import pytest

from agents_kit import Allow, ClosedError, IntegrationError, tool
from agents_kit.tools import delegate_tool, web_search_tool
from providers_kit import AssistantMessage, Completed, Retrying, Text
from providers_kit.testing import call
from tests.inspector.helpers import look_up, path_of, refund
from tests.providers import searching

DYING = """
import os, sys
from agents_kit.sync import open_agent
from agents_kit.tools import delegate_tool
from providers_kit.testing import ScriptedModel, call

def charge() -> str:
    "Charge the card."
    os._exit(9)

model = ScriptedModel(call("delegate", task="Pay."), call("charge"))
tools = [delegate_tool(instructions="Pay.", tools=[charge])]
agent = open_agent(sys.argv[1], provider=model, tools=tools, embedder=None)
agent.workspace("shop").conversation("one").prompt("Pay.")
"""


async def outline_of(api, path):
    spans = (await api.get(path))["spans"]
    return [(span["key"].count("."), span["kind"], span["status"]) for span in spans], spans


async def after_a_retry(request):
    yield Retrying(attempt=1, delay=0, reason="HTTP 429")
    yield Completed(AssistantMessage(content=(Text(text="Done."),)))


async def test_a_timeline_has_delegates_approvals_faults_and_retries(program, inspect):
    helper = delegate_tool(instructions="Look.", tools=[look_up])
    steps = [call("delegate", task="Find it."), call("look_up", order=2), "Lost.", call("refund", cents=5)]
    agent = await program(*steps, IntegrationError("Away."), after_a_retry, tools=[helper, refund])
    chat = await (await agent.workspace("shop")).conversation("one")
    reply = await chat.prompt("Refund it.")
    await chat.resolve_notification(reply.pending[0].id, Allow(), by="maria")
    with pytest.raises(IntegrationError):
        await chat.resume()
    await chat.resume()
    api, path = await inspect(), await path_of(chat, reply.run_id)
    outline, spans = await outline_of(api, path)
    assert outline == [
        (0, "prompt", None),
        (0, "model", None),
        (0, "delegate", "completed"),
        (1, "prompt", None),
        (1, "model", None),
        (1, "tool", "failed"),
        (1, "model", None),
        (0, "model", None),
        (0, "approval", "allow"),
        (0, "tool", "completed"),
        (0, "stop", "failed"),
        (0, "retry", None),
        (0, "retry", None),
        (0, "model", None),
    ]
    details = [(await api.get(f"{path}/steps/{span['key']}"))["details"] for span in spans]
    assert "in look_up" in details[5]["traceback"]
    assert (details[8]["by"], spans[12]["text"]) == ("maria", "HTTP 429")
    [failed] = await api.get(f"{path}/steps/{spans[10]['key']}/requests")
    [inner] = await api.get(f"{path}/steps/{spans[4]['key']}/requests")
    assert (failed["error"], inner["system"], inner["changes"]) == ("IntegrationError", "Look.", None)
    await api.lists("conversations", ["one"])
    await api.get(f"{path}/steps/999", 404)
    assert ((await api.get(path))["run"]["failed_calls"], spans[4]["text"]) == (1, "look_up(order=2)")


async def test_a_delegates_approval_is_shown_once_and_its_tokens_count_while_it_waits(program, inspect):
    inner = delegate_tool("inner", instructions="Pay.", tools=[refund])
    steps = [call("outer", task="Pay."), call("inner", task="Pay."), call("refund", cents=5)]
    agent = await program(
        *steps, *["Paid."] * 3, tools=[delegate_tool("outer", instructions="Ask.", tools=[inner])]
    )
    chat = await (await agent.workspace("shop")).conversation("one")
    reply = await chat.prompt("Refund it.")
    await chat.resolve_notification(reply.pending[0].id, Allow(), by="maria")
    api, path = await inspect(), await path_of(chat, reply.run_id)
    for status in ("waiting", "completed"):
        outline, spans = await outline_of(api, path)
        assert [row for row in outline if row[1] in ("delegate", "approval")] == [
            (0, "delegate", status),
            (1, "delegate", status),
            (2, "approval", "allow"),
        ]
        [approval] = [span for span in spans if span["kind"] == "approval"]
        assert (await api.get(f"{path}/steps/{approval['key']}"))["details"]["by"] == "maria"
        tokens = sum(span["usage"]["input_tokens"] for span in spans if span["kind"] == "model")
        assert (await api.get(path))["run"]["usage"]["input_tokens"] == tokens > 0
        await chat.resume()


async def test_a_step_shows_what_changed_since_the_request_before(program, inspect):
    agent = await program("One.", call("look_up", order=1), "Two.", tools=[look_up])
    chat = await (await agent.workspace("shop")).conversation("one")
    await chat.prompt("First", instructions="Be kind.\nBe brief.")
    reply = await chat.prompt("Second", instructions="Be kind.\nBe thorough.")
    api, path = await inspect(), await path_of(chat, reply.run_id)
    keys = [span["key"] for span in (await api.get(path))["spans"] if span["kind"] == "model"]
    [first], [second] = [await api.get(f"{path}/steps/{key}/requests") for key in keys]
    assert first["changes"]["system"] == [" Be kind.", "-Be brief.", "+Be thorough."]
    assert [tool["name"] for tool in second["tools"]] == ["look_up"]
    changes = second["changes"]
    assert (changes["system"], changes["tools"], changes["settings"], changes["kept"]) == ([], [], [], 3)
    assert [(it["change"], it["message"]["role"]) for it in changes["messages"]] == [
        ("added", "assistant"),
        ("added", "tool"),
    ]


async def test_a_compaction_shows_the_messages_that_it_took_out_of_the_request(program, inspect):
    agent = await program("One. " * 200, "Two.", "A summary.", "Three.")
    chat = await (await agent.workspace("shop")).conversation("one")
    await chat.prompt("First")
    await chat.prompt("Second")
    await chat.compact()
    reply = await chat.prompt("Third")
    api, path = await inspect(), await path_of(chat, reply.run_id)
    [request] = await api.get(f"{path}/steps/{(await api.get(path))['spans'][-1]['key']}/requests")
    changes = [(it["change"], it["message"]["parts"][0]["text"]) for it in request["changes"]["messages"]]
    assert [change for change, _ in changes] == ["removed", "removed", "added", "added", "added"]
    assert (changes[0][1], "A summary." in changes[2][1], request["changes"]["kept"]) == ("First", True, 1)


async def test_an_unknown_outcome_stands_out_and_looking_resumes_nothing(program, inspect):
    started = asyncio.Event()

    @tool
    async def charge() -> str:
        """Charge the card."""
        started.set()
        return await asyncio.Future()

    dying = await program(call("charge"), tools=[charge], lifecycle_timeout=0.01)
    chat = await (await dying.workspace("shop")).conversation("one")
    run = await chat.start("Pay.")
    await started.wait()
    heir = await program("Unsure.", tools=[charge])
    api, path = await inspect(heir), await path_of(chat, run.id)
    assert (await outline_of(api, path))[0][-1] == (0, "tool", "running")
    await api.lists("conversations", ["one"], status="running")
    await dying.shutdown()
    with pytest.raises(ClosedError):
        await run.wait()
    assert (0, "tool", "outcome_unknown") in (await outline_of(api, path))[0]
    await api.lists("conversations", ["one"], status="interrupted")
    async with api.session.get(f"{api.origin}/api/{path}/text", headers=api.headers) as response:
        await response.read()
    assert (await api.get(path))["run"]["status"] == "interrupted"
    await heir.recover()
    assert (await outline_of(api, path))[0][-2:] == [(0, "recovery", None), (0, "model", None)]
    await api.lists("conversations", ["one"], status="outcome_unknown")


async def test_the_list_marks_a_call_that_a_killed_process_left_in_a_delegate(program, inspect, tmp_path):
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", DYING, tmp_path / "store")
    assert await process.wait() == 9
    found = await (await inspect()).lists("conversations", ["one"], status="outcome_unknown")
    assert found["statuses"] == {"interrupted": 1, "outcome_unknown": 1}
    assert found["rows"][0]["unknown_outcomes"] == 1


async def test_a_run_with_hosted_searches(program, inspect):
    agent = await program(searching.ANSWER, tools=[web_search_tool()])
    chat = await searching.online_chat(agent)
    path = await path_of(chat, (await chat.prompt("Tea?")).run_id)
    api = await inspect()
    assert searching.PAGE.url in str(await api.get(await path_of(chat)))
    assert (await api.get("spend"))["total"]["web_searches"] == 1
    _, spans = await outline_of(api, path)
    step = f"{path}/steps/{spans[-1]['key']}"
    assert searching.OTHER.url in str(await api.get(step))
    assert "web_search" in str(await api.get(f"{step}/requests"))


async def test_a_failed_search_and_cited_spans(program, inspect):
    failed = searching.found().model_copy(update={"sources": (), "error": "max_uses_exceeded"})
    last = searching.reply(failed, "At ", searching.cites("80"), ".")
    agent = await program(searching.paused("Look:", searching.search()), last, tools=[web_search_tool()])
    chat = await searching.online_chat(agent)
    path = await path_of(chat, (await chat.prompt("Tea?")).run_id)
    api = await inspect()
    _, before, call, after = (await api.get(await path_of(chat)))["runs"][0]["exchange"]
    assert (before["text"], after["text"]) == ("Look:", "At 80.")
    assert (call["status"], call["error"]) == ("failed", "max_uses_exceeded")
    assert (await api.get(f"{path}/steps/{call['step']}"))["kind"] == "model"
    _, spans = await outline_of(api, path)
    result, text = (await api.get(f"{path}/steps/{spans[-1]['key']}"))["details"]["message"]["parts"]
    assert (result["is_error"], text["text"]) == (True, "At 80.")
