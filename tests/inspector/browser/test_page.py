"""What holds for the whole page: text stays text, streaming, keys, themes, narrow windows and faults."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

import agents_kit
from agents_kit import File, KnowledgeSource, ToolContext, tool
from agents_kit.evals import Case, evaluate
from agents_kit.sync import open_agent
from agents_kit.workflows import Flow, step, workflow
from providers_kit import AssistantMessage, Completed, Text, TextDelta, Thinking
from providers_kit.testing import ScriptedModel, call

pytestmark = pytest.mark.live

MARKUP = "<img id=injected src=x onerror=alert(1)>"
SECTIONS = ["Conversations", "Jobs", "Decisions", "Knowledge", "Spend", "Evaluations", "Workspaces"]


@tool(description=MARKUP, idempotent=True)
async def echo(text: str, context: ToolContext) -> str:
    await context.notify(text, detail=text)
    if text == MARKUP:
        raise ValueError(text)
    return await context.ask(text)


@step(name=MARKUP)
def fail(text: str) -> None:
    raise ValueError(text)


@workflow(name=MARKUP)
async def failing(flow: Flow, text: str) -> None:
    await flow.step(fail, text)


async def fill_with_markup(agent):
    workspace = await agent.workspace(MARKUP)
    source = KnowledgeSource(source_id=MARKUP, title=MARKUP, text=MARKUP, metadata={"note": MARKUP})
    await workspace.ingest_knowledge(source, MARKUP)
    await (await workspace.conversation(f"{MARKUP} asks", user=MARKUP)).prompt("ask")
    chat = await workspace.conversation(MARKUP, user=MARKUP)
    await chat.prompt(MARKUP, instructions=MARKUP, attachments=[File(name=MARKUP, text=MARKUP)])
    with pytest.raises(ValueError, match="injected"):
        await (await workspace.start_workflow(failing, MARKUP, name=MARKUP)).wait()
    cases = [Case(prompt=MARKUP, expected=MARKUP, name=f"{MARKUP}!")]
    await evaluate(agent, cases, scorers={MARKUP: lambda *_: 1}, variants={MARKUP: {}}, name=MARKUP)


def answer(request):
    if (last := request.messages[-1]).role == "tool":
        return MARKUP
    return [Thinking(text=MARKUP), call("echo", text=f"{MARKUP}?" if last.text.endswith("ask") else MARKUP)]


@pytest.fixture(scope="module")
def markup_store(tmp_path_factory):
    """It is filled on another thread, since Playwright has this one's event loop."""

    async def fill():
        model = ScriptedModel.from_function(answer)
        async with agents_kit.open_agent(
            folder, name=MARKUP, provider=model, tools=[echo], embedder=None
        ) as agent:
            await fill_with_markup(agent)

    folder = tmp_path_factory.mktemp("markup")
    with ThreadPoolExecutor() as thread:
        thread.submit(asyncio.run, fill()).result()
    return folder


def test_markup_in_any_field_stays_text_and_fits_a_narrow_window(page, installed, markup_store):
    def check(words):
        expect(page.locator("main")).to_contain_text(words)
        expect(page.locator(".loading")).to_have_count(0)
        while (closed := page.locator("details:not([open]) > summary")).count():
            closed.first.click()
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert page.locator("#injected").count() == 0
        assert page.evaluate("() => document.documentElement.scrollWidth") <= 400

    page.set_viewport_size({"width": 400, "height": 2000})
    with installed.inspecting("--store", markup_store, "--read-only") as address:
        for section in SECTIONS:
            page.goto(f"{address}#/{section.lower()}")
            check(section)
        for section, words in (
            ("jobs?status=failed", "Traceback"),
            ("knowledge", "Passage 1"),
            ("evaluations", "Expected"),
        ):
            page.goto(f"{address}#/{section}")
            page.locator(".row-link").first.click()
            check(words)
        page.goto(f"{address}#/knowledge?q=injected")
        check("BM25")
        page.goto(f"{address}#/conversations?status=completed&user={MARKUP}")
        page.locator(".row-link").click()
        check("Attached")
        page.get_by_role("link", name="echo").click()
        check("Traceback")
        page.get_by_label("Steps").get_by_role("link").last.click()
        for tab, words in (("Request", "System prompt"), ("What changed", "Unchanged")):
            page.get_by_role("link", name=tab, exact=True).click()
            check(words)
        page.goto(f"{address}#/decisions")
        check("A read-only inspector cannot decide")


def test_a_reply_of_another_process_is_shown_as_it_is_written(page, installed, tmp_path):
    may_finish = threading.Event()

    async def slowly(request):
        yield TextDelta("Once upon ")
        await asyncio.to_thread(may_finish.wait, 100)
        yield Completed(AssistantMessage(content=(Text(text="Once upon a time."),)))

    with (
        open_agent(tmp_path, provider=ScriptedModel(slowly), embedder=None) as agent,
        installed.inspecting("--store", tmp_path) as address,
    ):
        agent.workspace("shop").conversation("story").start("Tell me one.")
        page.goto(address)
        page.get_by_role("link", name="story").click()
        expect(page.locator(".unfinished")).to_have_text("Once upon")
        may_finish.set()
        expect(page.locator(".said.assistant")).to_have_text(["Once upon a time."])
        expect(page.get_by_label("Run")).to_contain_text("Completed")


def test_keys_themes_empty_views_and_a_lost_server(page, installed, tmp_path):
    def press(keys):
        for key in keys.split():
            page.keyboard.press(key)

    title = page.get_by_role("heading", level=1)
    with open_agent(tmp_path, provider=ScriptedModel("Hello."), embedder=None) as agent:
        with installed.inspecting("--store", tmp_path) as address:
            for section in SECTIONS:
                page.goto(f"{address}#/{section.lower()}")
                expect(title).to_have_text(section)
                expect(page.locator(".empty")).to_contain_text("No")
            page.goto(f"{address}#/jobs/workspace_0/job_0")
            expect(page.get_by_role("alert")).to_contain_text("workspace_0")
            agent.workspace("shop").conversation("greeting").prompt("Hi")
            press("g c")
            expect(page.locator(".row-link")).to_have_count(1)
            press("/ g r Escape")
            expect(page).to_have_url(f"{address}#/conversations?q=gr")
            press("j Enter")
            expect(title).to_have_text("greeting")
            press("j Enter")
            expect(title).to_have_text("Hi")
            press("k")
            expect(page.get_by_label("Step", exact=True).get_by_role("heading")).to_have_text("Prompt")
            press("?")
            expect(page.get_by_role("dialog")).to_contain_text("Up one level")
            press("Escape u t")
            expect(title).to_have_text("greeting")
            page.reload()
            expect(page.locator("body")).to_have_css("background-color", "rgb(17, 18, 23)")
            expect(title).to_have_text("greeting")
        expect(page.get_by_role("alert")).to_contain_text("The inspector does not answer")
        expect(page.locator(".said.assistant")).to_have_text("Hello.")


def test_an_old_address_says_how_to_get_the_new_one(page, installed, markup_store):
    with installed.inspecting("--store", markup_store) as address:
        page.goto(address[:-1])
        expect(page.get_by_role("alert")).to_contain_text("Each start makes a new one")
