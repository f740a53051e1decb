"""A paused reply with searches, as each protocol's client gets it."""

import asyncio
import json

import pytest

from agents_kit.service import Caller
from agents_kit.tools import web_search_tool
from providers_kit.testing import ScriptedModel
from tests.providers.searching import PAGE, cites, found, paused, reply, search
from tests.service.helpers import client_for, hosted

ANSWER = "Let me look. \n\nAt 80 degrees."


@pytest.fixture
async def post(new_agent, stack):
    from agents_kit.service import create_app

    model = ScriptedModel(paused("Let me look. ", search()), reply(found(), cites()))
    agent = await new_agent(provider=model, tools=[web_search_tool()])
    await agent.workspace("online", network=True)
    app = create_app(
        agent, protocols=["vercel", "ag-ui", "openai"], auth=lambda _: Caller(workspace="online")
    )
    client = await stack.enter_async_context(client_for(await stack.enter_async_context(hosted(app))))

    async def post(path, **body):
        lines = (await client.post(path, json=body)).raise_for_status().text.splitlines()
        return [json.loads(line[5:]) for line in lines if line.startswith("data: {")]

    return post


async def test_vercel_gets_a_source_url(post):
    message = {"id": "m", "role": "user", "parts": [{"type": "text", "text": "Tea?"}]}
    chunks = await post("/vercel", id="chat", messages=[message], trigger="submit-message")
    assert "".join(chunk.get("delta", "") for chunk in chunks) == ANSWER
    sources = [(it["type"], it["url"], it["title"]) for it in chunks if it["type"].startswith("source")]
    assert sources == [("source-url", PAGE.url, "Tea")]


async def test_ag_ui_gets_the_url_among_the_sources(post):
    message = {"id": "m", "role": "user", "content": "Tea?"}
    events = await post("/ag-ui", threadId="chat", runId="r", messages=[message])
    assert [it["value"][0]["url"] for it in events if it.get("name") == "sources"] == [PAGE.url]


async def test_openai_gets_the_whole_answer_once(post):
    messages = [{"role": "user", "content": "Tea?"}]
    chunks = await post("/v1/chat/completions", model="any", messages=messages, stream=True)
    assert "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks) == ANSWER


async def test_an_a2a_stream_that_joins_after_a_pause_gets_the_whole_answer(new_agent, stack):
    from agents_kit.service import create_app

    has_paused, has_joined = asyncio.Event(), asyncio.Event()

    class Waiting(ScriptedModel):
        async def stream(self, request):
            if self.requests:
                has_paused.set()
                await has_joined.wait()
            async for event in super().stream(request):
                yield event

    def rpc(method, **params):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return {"json": body, "headers": {"A2A-Version": "1.0"}}

    model = Waiting(paused("Let me look. ", search()), reply(found(), cites()))
    agent = await new_agent(provider=model, tools=[web_search_tool()])
    await agent.workspace("online", network=True)
    app = create_app(agent, protocols=["a2a"], auth=lambda _: Caller(workspace="online"))
    client = await stack.enter_async_context(client_for(await stack.enter_async_context(hosted(app))))
    message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "Tea?"}]}
    sending = rpc("SendMessage", message=message, configuration={"returnImmediately": True})
    task = (await client.post("/a2a", **sending)).json()["result"]["task"]
    await has_paused.wait()
    texts = []
    async with client.stream("POST", "/a2a", **rpc("SubscribeToTask", id=task["id"])) as stream:
        async for line in stream.aiter_lines():
            has_joined.set()
            update = line.startswith("data:") and json.loads(line[5:])["result"].get("artifactUpdate")
            if update and update["artifact"]["artifactId"] == "answer":
                texts.append(update["artifact"]["parts"][0]["text"])
    assert "".join(texts) == ANSWER
