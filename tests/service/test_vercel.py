"""Vercel's own chat client against the service."""

import json

import pytest

from agents_kit import Allow, Hooks, KnowledgeSource, Replace
from providers_kit import Image
from tests.service import shop
from tests.service.helpers import client_for, on_every_store
from tests.support.waiting import until

pytestmark = pytest.mark.live

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="


class Browser:
    def __init__(self, js):
        self.js = js

    async def open(self, url):
        """As a page does when it loads."""
        async with client_for(url, "ann") as client:
            messages = (await client.get("/vercel/chat-1/messages")).raise_for_status().text
        await self.js(f"chat = new Chat({url!r}, 'ann', {{messages: {messages}}}); null")
        if messages != "[]":
            await self.js("ai.validateUIMessages({messages: chat.messages})")

    async def send(self, text, **fields):
        await self.js(f"chat.sendMessage({json.dumps({'text': text, **fields})})")

    async def begin(self, text, shown):
        await self.js(f"reading = chat.sendMessage({{text: {text!r}}}); null")
        await self.sees(shown)

    async def sees(self, text):
        async def is_shown():
            return (await self.texts())[-1] == text

        await until(is_shown)

    async def decide(self, approved):
        for part in await self.parts():
            if part.get("state") == "approval-requested":
                response = {"id": part["approval"]["id"], "approved": approved}
                await self.js(f"chat.addToolApprovalResponse({json.dumps(response)})")

    async def settled_on(self, text):
        await self.sees(text)
        await until(lambda: self.js("chat.status == 'ready'"))

    async def parts(self):
        return [it for it in await self.js("chat.lastMessage.parts") if it["type"] != "step-start"]

    async def states(self):
        return [(part["type"], part.get("state")) for part in await self.parts()]

    async def texts(self):
        return [
            "".join(it["text"] for it in message["parts"] if is_text(it))
            for message in await self.js("chat.messages")
        ]


def is_text(part):
    return part["type"] == "text" and "providerMetadata" not in part


@pytest.fixture
def browser(js):
    return Browser(js)


@pytest.fixture
async def server(serve_shop, browser):
    server = await serve_shop("vercel")
    await browser.open(server.url)
    return server


async def stored_prompts(server):
    workspace = await server.agent.workspace("acme")
    [info] = await workspace.list_conversations(user="ann")
    return [run.prompt for run in await (await workspace.get_conversation(info.id)).list_runs()]


async def test_text_thinking_and_tools_read_the_same_streamed_and_after_a_reload(server, browser):
    await browser.send("think")
    assert await browser.states() == [("reasoning", "done"), ("text", "done")]
    await browser.send("use order 7; missing 8")
    ordered, missing, _ = parts = await browser.parts()
    assert (ordered["input"], ordered["output"]) == ({"task": "7"}, {"ordered": "7"})
    assert missing["state"] == "output-error"
    texts = await browser.texts()

    await browser.open(server.url)
    await browser.js("chat.resumeStream()")
    assert (await browser.texts(), await browser.parts()) == (texts, parts)


async def test_a_steering_message_reads_the_same_streamed_and_after_a_reload(server, browser):
    await browser.begin("slow", "one two ")
    workspace = await server.agent.workspace("acme")
    [info] = await workspace.list_conversations(user="ann")
    await (await workspace.get_conversation(info.id)).steer("Be brief.")
    shop.release()
    await browser.settled_on("one two three four.echo 2: Be brief.")
    parts = await browser.parts()
    assert parts[1] == {"type": "data-user-message", "data": {"text": "Be brief."}}
    await browser.open(server.url)
    assert await browser.parts() == parts


async def test_files_go_both_ways_and_sources_are_given(serve_shop, browser):
    def photo(task: str):
        return Image(data=PIXEL)

    server = await serve_shop("vercel", settings={"tools": [photo]})
    await browser.open(server.url)
    csv = {
        "type": "file",
        "mediaType": "text/csv",
        "filename": "a.csv",
        "url": "data:text/csv,dish%0Abr%C3%BBl%C3%A9e",
    }
    await browser.send("read", files=[csv])
    await browser.open(server.url)
    await browser.js("chat.regenerate()")
    assert "brûlée" in (await browser.texts())[-1]
    await browser.send("use photo it")
    assert {
        "type": "file",
        "mediaType": "image/png",
        "url": f"data:image/png;base64,{PIXEL}",
    } in await browser.parts()

    policy = KnowledgeSource(source_id="refunds.md", text="Refunds take thirty days.")
    await (await server.agent.workspace("acme")).add_knowledge(policy)
    await browser.send("How many days do refunds take?")
    assert (await browser.parts())[-1]["filename"] == "refunds.md"


@on_every_store
async def test_an_approval_is_used_once_across_a_restart(launch_shop, browser):
    first = await launch_shop("vercel")
    await browser.open(first.url)
    await browser.send("use refund 7")
    assert await browser.states() == [("tool-refund", "approval-requested")]
    await browser.js("before = structuredClone(chat.messages)")
    await first.kill()

    second = await launch_shop("vercel")
    await browser.js(f"chat.moveTo({second.url!r})")
    await browser.decide(True)
    await browser.settled_on("Done: refunded 7")
    parts = await browser.parts()
    await browser.js("chat.messages = before")  # As in a second tab.
    await browser.decide(False)
    await browser.settled_on("Done: refunded 7")
    assert [part["state"] for part in await browser.parts()] == [part["state"] for part in parts]
    assert shop.effects() == ["refund 7"]


@on_every_store
@pytest.mark.parametrize("is_finished", [False, True])
async def test_a_killed_server_loses_no_word_and_repeats_no_tool(launch_shop, browser, is_finished):
    first = await launch_shop("vercel")
    await browser.open(first.url)
    await browser.begin("use order fickle", "try 1 ")
    second = await launch_shop("vercel")
    await first.kill()
    await browser.js(f"reading.then(() => chat.moveTo({second.url!r}))")
    if is_finished:
        shop.release()
        async with client_for(second.url, "ann") as client:
            assert "four." in (await client.get("/vercel/chat-1/stream")).text
    await browser.js("reading = chat.resumeStream(); null")
    shop.release()
    await browser.js("reading")
    assert await browser.texts() == ["use order fickle", "try 2 three four."]
    assert await browser.states() == [("tool-order", "output-available"), ("text", "done")]
    assert shop.effects() == ["order fickle"]


@pytest.mark.parametrize(
    ("text", "start", "parts"),
    [("slow", "one two ", ["one two three four."]), ("fickle", "try 1 ", ["try 1 ", "try 2 three four."])],
)
async def test_a_stream_outlives_the_worker_that_wrote_it(launch_shop, server, browser, text, start, parts):
    worker = await launch_shop("vercel")
    await browser.js(f"chat.moveTo({worker.url!r})")
    await browser.begin(text, start)
    await browser.open(server.url)
    await browser.js("reading = chat.resumeStream(); null")
    await browser.sees(start)
    await worker.kill()
    shop.release()
    await browser.js("reading")
    assert [part["text"] for part in await browser.parts()] == parts
    assert await browser.texts() == [text, parts[-1]]


async def test_hanging_up_stops_nothing_and_the_stop_route_does(server, browser):
    await browser.begin("slow", "one two ")
    await browser.js("chat.stop()")
    await browser.js("reading = chat.resumeStream(); null")
    await until(lambda: browser.js("chat.status == 'streaming'"))
    async with client_for(server.url, "ann") as client:
        assert (await client.post("/vercel/chat-1/stop")).status_code == 204
        await browser.js("reading")
        assert (await client.get("/vercel/chat-1/stream")).status_code == 204
    assert await browser.js("chat.status") == "ready"
    await browser.send("next")
    assert await browser.texts() == ["slow", "one two ", "next", "echo 2: next"]


async def test_regenerating_and_editing_replace_the_turn_and_all_after_it(server, browser):
    shop.release()
    for text in ("first", "fickle", "last"):
        await browser.send(text)
    await browser.js("chat.regenerate({messageId: chat.messages[3].id})")
    await browser.js("chat.regenerate()")
    assert await browser.texts() == ["first", "echo 1: first", "fickle", "try 3 three four."]
    await browser.open(server.url)
    await browser.send("use refund 7", messageId=await browser.js("chat.messages[2].id"))
    await browser.send("changed", messageId=await browser.js("chat.messages[0].id"))
    assert await browser.texts() == ["changed", "echo 1: changed"]
    assert (await stored_prompts(server), await server.agent.pending()) == (["changed"], [])


async def test_trying_again_after_a_fault_repeats_no_tool_even_where_a_hook_rewrites(serve_shop, browser):
    hooks = Hooks(check_input=lambda run, text: Replace(text.replace("buy", "use order")))
    await browser.open((await serve_shop("vercel", settings={"hooks": hooks})).url)
    await browser.send("buy fail")
    assert "the model is down" in await browser.js("chat.error.message")
    await browser.js("chat.regenerate()")
    assert (await browser.texts(), shop.effects()) == (["buy fail", "It is up again."], ["order fail"])


async def test_a_denial_a_question_and_a_delegates_approval(server, browser):
    await browser.send("use refund 7; refund 8")
    await browser.decide(False)
    await browser.settled_on("Done: The call was denied by the user and did not run.")
    assert (await browser.states())[:2] == [("tool-refund", "output-denied")] * 2

    await browser.send("use size Which?")
    question = (await browser.parts())[-1]
    assert (question["type"], question["input"]["question"]) == ("tool-ask_user", "Which?")
    await browser.js(f"chat.addToolOutput({{toolCallId: {question['toolCallId']!r}, output: 42}})")
    await browser.settled_on("Done: size 42")

    await browser.send("use helper use refund 9")
    assert [part["input"] for part in await browser.parts()] == [{"task": "use refund 9"}, {"task": "9"}]
    await browser.decide(True)
    await browser.settled_on("Done: Done: refunded 9")
    assert {state for _, state in await browser.states()} == {"output-available", "done"}
    assert shop.effects() == ["refund 9"]


async def test_a_new_message_withdraws_the_users_approval(server, browser):
    await browser.send("use refund 7")
    await browser.send("never mind")
    assert (await browser.texts())[-1] == "echo 2: never mind"
    assert (await server.agent.pending(), shop.effects()) == ([], [])


async def test_the_stream_waits_for_the_approvers_of_a_rule(server, browser):
    await browser.js("reading = chat.sendMessage({text: 'use pay 7'}); null")
    [asked] = await until(server.agent.pending)
    await until(lambda: browser.js("chat.lastMessage.parts.some((it) => it.state == 'input-available')"))
    await server.agent.decide(asked, Allow(), by="boss")
    await browser.js("reading")
    assert (await browser.texts())[-1] == "Done: paid 7"
