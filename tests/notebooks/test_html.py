import re

import pyarrow
import pytest

from agents_kit import (
    Allow,
    Deny,
    IngestReport,
    IntegrationError,
    KnowledgeHit,
    KnowledgeSource,
    display_stream,
    open_agent,
    tool,
)
from agents_kit._api.handle import target_of
from agents_kit._display import handles
from agents_kit._display.values import arrow_html, list_html
from providers_kit import AssistantMessage, Completed, Retrying, Text, TextDelta, Thinking
from providers_kit.testing import ScriptedModel, call

MARKUP = '<script>alert(1)</script><img src="x"> ![x](y.png) [x](javascript:alert(1))'


@tool(approval=True)
def refund(order: str) -> str:
    """Refund an order."""
    return f"Refunded {order}"


async def current_html(handle):
    return await handles.current_html(target_of(handle))


def opened(folder, *steps, **settings):
    return open_agent(folder, provider=ScriptedModel(*steps), tools=[refund], embedder=None, **settings)


def assert_inert(html):
    assert "&lt;script&gt;" in html
    assert not re.search('<(script|img|style)|href="javascript', html)
    assert set(re.findall(r"[\";]color:(\w+)", html)) <= {"inherit"}, "a fixed colour fails in one theme"


@pytest.fixture
def frames(monkeypatch):
    """What `display_stream` draws."""
    drawn = []

    class Output:
        def update(self, bundle, **_):
            drawn.append(bundle["text/html"])

    monkeypatch.setattr("IPython.get_ipython", object)
    monkeypatch.setattr("IPython.display.display", lambda *_, **__: Output())
    return drawn


async def test_outside_ipython_only_the_text_of_the_reply_is_printed(tmp_path, capsys):
    async with opened(tmp_path, [Thinking(text="Hm."), "1 < 2"]) as agent:
        chat = await (await agent.workspace("w")).conversation("c")
        await display_stream(chat.prompt_stream("Which is less?"))
    assert capsys.readouterr().out == "1 < 2\n"


async def test_all_text_stays_text(tmp_path, frames):
    steps = [call("refund", order=MARKUP)] * 2, [Thinking(text=MARKUP), MARKUP]
    async with opened(tmp_path, *steps, name=MARKUP) as agent:
        workspace = await agent.workspace(MARKUP, instructions=MARKUP)
        chat = await workspace.conversation(MARKUP)
        waiting = await display_stream(chat.prompt_stream(MARKUP))
        for item, decision in zip(waiting.pending, [Allow(), Deny(reason=MARKUP)], strict=True):
            await chat.resolve_notification(item.id, decision, by=MARKUP)
        hit = KnowledgeHit(source_id=MARKUP, text=MARKUP * 9, location=MARKUP, score=1)
        report = IngestReport(added=[MARKUP], failed={MARKUP: MARKUP})
        for value in (waiting, await chat.resume(), hit, report, agent, workspace, chat):
            assert_inert(value._repr_html_())
        for handle in (agent, workspace, chat):
            assert_inert(await current_html(handle))
    for html in (frames[-1], list_html(waiting.pending), arrow_html(pyarrow.table({MARKUP: [MARKUP, None]}))):
        assert_inert(html)


async def test_a_reopened_conversation_shows_calls_decisions_citations_and_usage(tmp_path):
    async with opened(tmp_path, call("refund", order="1009"), "Paid **back**.", "Bye.") as agent:
        desk = await agent.workspace("desk")
        await desk.ingest_knowledge([KnowledgeSource(source_id="policy", text="Refunds take 30 days.")])
        chat = await desk.conversation("ticket")
        [approval] = (await chat.prompt("Refund it.")).pending
        assert "waiting" in await current_html(desk)
        await chat.resolve_notification(approval.id, Allow(), by="grace")
        reply = await chat.resume()
        await chat.prompt("Thanks.")
        assert all(text in chat._repr_html_() for text in ("Refund it.", "Refunded 1009", "Bye."))
    async with opened(tmp_path) as agent:
        html = await current_html(await (await agent.workspace("desk")).conversation("ticket"))
    shown = ["Refund it.", "refund(order=", "Refunded 1009", "allowed by grace", "<strong>back", "30 days"]
    places = [html.index(text) for text in [*shown, f"{reply.usage.input_tokens} tokens in", "Bye."]]
    assert places == sorted(places)


async def test_a_long_conversation_shows_its_end_and_says_so(tmp_path):
    async with opened(tmp_path, *["Yes."] * 24, "word " * 20_000) as agent:
        chat = await (await agent.workspace("desk")).conversation("long")
        for number in range(25):
            await chat.prompt(f"Question {number}?")
        html = await current_html(chat)
    assert all(text in html for text in ("Question 24?", "Earlier messages", "more characters"))
    assert "Question 4?" not in html and len(html) < 80_000


def test_only_lists_of_hits_become_a_table():
    hits = [KnowledgeHit(source_id=f"page-{number}", text="Text.", score=1) for number in range(60)]
    html = list_html(hits)
    assert (html.count("<table"), html.count("page-")) == (1, 50) and "first 50 of 60" in html
    assert [list_html(other) for other in ([], [1], [*hits, 1])] == [None] * 3


async def test_a_stream_is_throttled_and_drops_what_a_retry_voids(tmp_path, frames):
    async def flaky(request):
        yield TextDelta("Void.")
        yield Retrying(attempt=1, delay=0, reason="overloaded")
        for _ in range(500):
            yield TextDelta("ha ")
        yield Completed(AssistantMessage(content=(Text(text="ha " * 500),)))

    async def broken(request):
        yield TextDelta("Void.")
        yield Retrying(attempt=1, delay=0, reason="overloaded")
        raise IntegrationError("The model is down.")

    async with opened(tmp_path, flaky, broken) as agent:
        chat = await (await agent.workspace("desk")).conversation("chat")
        reply = await display_stream(chat.prompt_stream("Laugh."))
        assert reply.output == "ha " * 500
        assert len(frames) < 100 and frames[-1].count(reply.output.strip()) == 1 and "completed" in frames[-1]
        with pytest.raises(IntegrationError):
            await display_stream(chat.prompt_stream("Again."))
        assert "The model is down." in frames[-1] and "Void." not in frames[-1]
