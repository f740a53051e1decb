"""AG-UI's own client against the service."""

import base64
import json
import uuid

import pytest

from agents_kit import KnowledgeSource
from tests.service import shop
from tests.service.helpers import client_for, on_every_store
from tests.support.waiting import until

pytestmark = pytest.mark.live


class Browser:
    def __init__(self, js):
        self.js = js

    async def open(self, url):
        await self.js(f"agent = agUi({url!r}, 'ann'); seen = []; null")
        await self.js("agent.subscribe({onEvent: ({event}) => void seen.push(event)}); null")

    async def move_to(self, url):
        await self.js(f"agent.url = '{url}/ag-ui'")

    async def add(self, content):
        await self.js(
            f"agent.addMessage({json.dumps({'id': str(uuid.uuid4()), 'role': 'user', 'content': content})})"
        )

    async def run(self, **parameters):
        await self.js(f"agent.runAgent({json.dumps(parameters)})")

    async def send(self, content, **parameters):
        await self.add(content)
        await self.run(**parameters)

    async def begin(self, shown):
        await self.js("reading = agent.runAgent().catch(String); null")
        await until(lambda: self.js(f"agent.messages.at(-1)?.content === {shown!r}"))

    async def answers(self, payload=None, status="resolved"):
        ids = [it["id"] for it in await self.js("agent.pendingInterrupts")]
        return [
            {"interruptId": id, "status": status, **({} if payload is None else {"payload": payload})}
            for id in ids
        ]

    async def said(self):
        return [(it["role"], it.get("content") or "") for it in await self.js("agent.messages")]


@pytest.fixture
def browser(js):
    return Browser(js)


@pytest.fixture
async def server(serve_shop, browser):
    server = await serve_shop("ag-ui")
    await browser.open(server.url)
    return server


async def test_text_thinking_and_tools_read_the_same_streamed_and_after_a_reload(server, browser):
    await browser.run()
    assert await browser.said() == []
    await browser.send("use order 7")
    await browser.send("think")
    said = await browser.said()
    assert [role for role, _ in said] == [
        "user",
        "assistant",
        "tool",
        "assistant",
        "user",
        "reasoning",
        "assistant",
    ]
    assert (json.loads(said[2][1]), said[-2:]) == (
        {"ordered": "7"},
        [("reasoning", "Let me see."), ("assistant", "I see.")],
    )
    calls = await browser.js("agent.messages[1].toolCalls")
    assert calls[0]["function"] == {"name": "order", "arguments": '{"task":"7"}'}

    await browser.run()
    assert await browser.said() == said
    await browser.open(server.url)
    await browser.run()
    assert (await browser.said(), await browser.js("agent.messages[1].toolCalls")) == (said, calls)
    assert len(shop.lines_of("requests")) == 3


async def test_a_steering_message_keeps_its_place_and_is_not_taken_for_a_prompt(server, browser):
    await browser.add("slow")
    await browser.begin("one two ")
    workspace = await server.agent.workspace("acme")
    [info] = await workspace.list_conversations(user="ann")
    await (await workspace.get_conversation(info.id)).steer("Be brief.")
    shop.release()
    await browser.js("reading")
    said = await browser.said()
    assert said[2:] == [("user", "Be brief."), ("assistant", "echo 2: Be brief.")]
    await browser.run()
    assert await browser.said() == said
    await browser.open(server.url)
    await browser.run()
    assert await browser.said() == said

    await browser.send("hi")
    await browser.open(server.url)
    await browser.run()
    assert (await browser.said())[:4] == said
    await browser.js("agent.setMessages(agent.messages.slice(0, 3))")
    await browser.run(forwardedProps={"regenerate": True})
    assert await browser.said() == said[:2]


async def test_a_file_is_read_and_sources_are_given(server, browser):
    source = {"type": "data", "value": base64.b64encode("brûlée".encode()).decode(), "mimeType": "text/plain"}
    await browser.send([{"type": "text", "text": "read"}, {"type": "document", "source": source}])
    assert "brûlée" in (await browser.said())[-1][1]
    policy = KnowledgeSource(source_id="refunds.md", text="Refunds take thirty days.")
    await (await server.agent.workspace("acme")).add_knowledge(policy)
    await browser.send("How many days do refunds take?")
    assert await browser.js("seen.find((it) => it.name == 'sources').value[0].source_id") == "refunds.md"


@on_every_store
async def test_an_approval_is_used_once_across_a_restart(launch_shop, browser):
    first = await launch_shop("ag-ui")
    await browser.open(first.url)
    await browser.send("use refund 7")
    assert await browser.js("agent.pendingInterrupts[0].metadata") == {
        "tool": "refund",
        "arguments": {"task": "7"},
    }
    await first.kill()

    await browser.move_to((await launch_shop("ag-ui")).url)
    for unclear in (None, "yes", {"approved": True, "editedArgs": {"task": "8"}}):
        with pytest.raises(RuntimeError, match="422"):
            await browser.run(resume=await browser.answers(unclear))
    resume = await browser.answers({"approved": True})
    for _ in range(2):
        await browser.run(resume=resume)
        assert (await browser.said())[1:] == [
            ("assistant", ""),
            ("tool", "refunded 7"),
            ("assistant", "Done: refunded 7"),
        ]
    assert shop.effects() == ["refund 7"]


@on_every_store
async def test_a_killed_server_loses_no_word_and_repeats_no_tool(launch_shop, browser):
    first = await launch_shop("ag-ui")
    await browser.open(first.url)
    await browser.add("use order fickle")
    await browser.begin("try 1 ")
    second = await launch_shop("ag-ui")
    await first.kill()
    await browser.js("reading")
    await browser.move_to(second.url)
    shop.release()
    await browser.run()
    said = await browser.said()
    assert ([role for role, _ in said], said[-1][1]) == (
        ["user", "assistant", "tool", "assistant"],
        "try 2 three four.",
    )
    assert shop.effects() == ["order fickle"]


async def test_a_stream_outlives_the_worker_that_wrote_it_and_takes_its_text_back(
    launch_shop, server, browser
):
    worker = await launch_shop("ag-ui")
    await browser.move_to(worker.url)
    await browser.add("fickle")
    await browser.begin("try 1 ")
    await browser.js("agent.abortRun(); reading")
    await browser.open(server.url)
    await browser.begin("try 1 ")
    await worker.kill()
    shop.release()
    await browser.js("reading")
    assert await browser.said() == [("user", "fickle"), ("assistant", "try 2 three four.")]


async def test_stopping_regenerating_and_trying_again(server, browser):
    await browser.add("fickle")
    await browser.begin("try 1 ")
    async with client_for(server.url, "ann") as client:
        assert (await client.post("/ag-ui/chat-1/stop")).status_code == 204
    assert await browser.js("reading.then(() => seen.at(-1).outcome.type)") == "cancelled"
    shop.release()
    await browser.run(forwardedProps={"regenerate": True})
    assert await browser.said() == [("user", "fickle"), ("assistant", "try 2 three four.")]

    await browser.send("use order fail")
    assert "the model is down" in await browser.js("seen.at(-1).message")
    await browser.run()
    assert ((await browser.said())[-1][1], shop.effects()) == ("It is up again.", ["order fail"])


async def test_a_question_is_answered_and_a_new_message_withdraws_an_approval(server, browser):
    await browser.send("use size Which?")
    assert await browser.js("agent.pendingInterrupts[0].responseSchema") == {"type": "integer"}
    await browser.run(resume=await browser.answers(42))
    assert (await browser.said())[-1][1] == "Done: size 42"

    await browser.send("use refund 7")
    await browser.send("never mind", resume=await browser.answers(status="cancelled"))
    said = (await browser.said())[-5:]
    assert [role for role, _ in said] == ["user", "assistant", "tool", "user", "assistant"]
    assert (said[-1][1], shop.effects()) == ("echo 3: never mind", [])
