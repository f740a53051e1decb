import asyncio
import json
import subprocess
import sys

import pytest
from opentelemetry import trace

from agents_kit import IntegrationError, open_agent
from agents_kit.service import serve
from agents_kit.tools import delegate_tool, remote_agent_tool
from providers_kit.testing import ScriptedModel, call
from tests.agent.pricing import PRICED, dollar
from tests.service.helpers import TOKEN
from tests.support.waiting import until
from tests.telemetry.traces import CAPTURE, outline


def lookup(order: str) -> str:
    with trace.get_tracer("app").start_as_current_span("query"):
        if order == "private-0":
            raise KeyError(order)
        return "private-result"


def agent_with(folder, *steps, name="support", tools=(lookup,)):
    return open_agent(folder, name=name, model="gemini/flash", provider=ScriptedModel(*steps), tools=tools)


async def chat_of(agent):
    return await (await agent.workspace("w")).conversation("c")


async def test_spans_nest_through_delegation_and_hold_no_text(spans, tmp_path, caplog):
    caplog.set_level("DEBUG", "agents_kit")
    helper = delegate_tool("helper", instructions="private-rules", tools=[lookup])
    steps = call("helper", task="private-task"), call("lookup", order="private-1"), "private-a", "private-b"
    async with agent_with(tmp_path, *steps, tools=[helper]) as agent:
        chat = await chat_of(agent)
        with trace.get_tracer("app").start_as_current_span("request"):
            response = await chat.prompt("private-question")
    assert outline(spans()) == [
        "request",
        "  invoke_agent support",
        "    chat flash",
        "    execute_tool helper",
        "      invoke_agent helper",
        "        chat flash",
        "        execute_tool lookup",
        "          query",
        "        chat flash",
        "    chat flash",
    ]
    _, run, model, *_ = spans()
    assert run.attributes["agents_kit.run.id"] == response.run_id
    assert model.kind is trace.SpanKind.CLIENT
    assert model.attributes["gen_ai.provider.name"] == "gcp.gemini"
    assert model.attributes["gen_ai.conversation.id"] == chat.id
    used = sum(span.attributes.get("gen_ai.usage.input_tokens", 0) for span in spans())
    assert used == response.usage.input_tokens > 0
    assert f"Run {response.run_id} of {chat.id}: completed." in caplog.messages
    assert "private" not in caplog.text + "".join(span.to_json() for span in spans())


async def test_failures_are_marked_by_type_alone(spans, tmp_path):
    async with agent_with(tmp_path, call("lookup", order="private-0"), IntegrationError("private")) as agent:
        with pytest.raises(IntegrationError):
            await (await chat_of(agent)).prompt("hi")
    own = [span for span in spans() if span.name != "query"]
    assert [(span.name, span.attributes["error.type"]) for span in own if not span.status.is_ok] == [
        ("invoke_agent support", "IntegrationError"),
        ("execute_tool lookup", "tool_error"),
        ("chat flash", "IntegrationError"),
    ]
    assert "private" not in "".join(span.to_json() for span in own)


async def test_content_is_recorded_on_request_without_credentials(spans, tmp_path, monkeypatch):
    monkeypatch.setenv(CAPTURE, "true")
    async with agent_with(tmp_path, call("lookup", order="7"), "Done.") as agent:
        await (await chat_of(agent)).prompt("Use sk-" + "a1B2" * 8)
    _, _, tool, _, last = (span.attributes for span in spans())
    assert json.loads(tool["gen_ai.tool.call.arguments"]) == {"order": "7"}
    question, _, result = json.loads(last["gen_ai.input.messages"])
    assert question == {"role": "user", "parts": [{"type": "text", "content": "Use [REDACTED]"}]}
    assert result["parts"][0]["response"] == "private-result"
    assert json.loads(last["gen_ai.output.messages"])[0]["parts"][0]["content"] == "Done."


async def test_a_queued_run_does_not_join_the_trace_of_the_run_before(spans, tmp_path):
    async with agent_with(tmp_path, "one", "two") as agent:
        chat = await chat_of(agent)
        queued = await chat.get_run(await chat.enqueue("second"))
        with trace.get_tracer("app").start_as_current_span("request"):
            await chat.prompt("first")
        await queued.wait()
    assert outline(spans())[-2:] == ["invoke_agent support", "  chat flash"]


async def test_a_trace_goes_on_in_a_remote_agent(spans, tmp_path):
    ask = remote_agent_tool("ask", agent="books", token=TOKEN)
    async with agent_with(tmp_path, "42", name="books") as books:
        serving = asyncio.create_task(serve(books, port=0, token=TOKEN))
        await until(books.discover)
        async with agent_with(tmp_path, call("ask", task="sum"), "It is 42.", tools=[ask]) as agent:
            await (await chat_of(agent)).prompt("hi")
    await serving
    assert outline(spans())[2:5] == ["  execute_tool ask", "    POST /messages", "      invoke_agent books"]


def test_a_run_imports_nothing_of_opentelemetry(tmp_path):
    script = """
import asyncio, sys
from agents_kit import open_agent
from providers_kit.testing import ScriptedModel, call

def ping(): return "pong"

async def main():
    async with open_agent("store", provider=ScriptedModel(call("ping"), "done"), tools=[ping]) as agent:
        print((await (await (await agent.workspace("w")).conversation("c")).prompt("hi")).output)

asyncio.run(main())
print([name for name in sys.modules if name.startswith(("opentelemetry", "fastapi"))])
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("done\n[]\n", "")


async def test_a_model_call_shows_its_cost(spans, tmp_path):
    async with open_agent(tmp_path, provider=ScriptedModel(dollar()), **PRICED) as agent:
        await (await chat_of(agent)).prompt("Hi.")
    assert [span.attributes.get("agents_kit.usage.cost") for span in spans()] == [None, 1]
