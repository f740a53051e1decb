"""A PDF is sent as it is where the model takes it, and as text everywhere else."""

import base64
import json

import pytest

from agents_kit import File, KitError, open_agent
from providers_kit import RequestOptions
from tests.agent.test_attachments import invoice
from tests.knowledge.reading.samples import FULL_PAGE_IMAGE, drawn, pdf
from tests.providers.hosted import Claude, Gemini, OpenAI
from tests.providers.server import Raw
from tests.providers.vendors import CHAT, OLLAMA, Responses, says

DATA = base64.b64encode(invoice().data).decode()
URL = f"data:application/pdf;base64,{DATA}"
SOURCE = {"type": "base64", "media_type": "application/pdf", "data": DATA}


async def converse(folder, provider, model, *later, **fields):
    async with open_agent(folder, provider=provider, model=model, embedder=None) as agent:
        chat = await (await agent.workspace("main")).conversation("chat")
        await chat.prompt("Right?", attachments=[invoice()], **fields)
        for other in later:
            await chat.prompt("Sure?", model=other)


def forms(server):
    return [(DATA in body, "120 euros" in body) for body in map(json.dumps, server.bodies)]


@pytest.mark.parametrize(
    ("vendor", "model", "part"),
    [
        (Claude(), "claude-haiku-4-5", {"type": "document", "source": SOURCE, "title": "invoice.pdf"}),
        (OpenAI(), "gpt-4o", {"type": "file", "file": {"filename": "invoice.pdf", "file_data": URL}}),
        (Responses(), "gpt-5", {"type": "input_file", "filename": "invoice.pdf", "file_data": URL}),
        (Gemini(), "gemini-2.5-flash", {"type": "image_url", "image_url": {"url": URL}}),
    ],
)
async def test_each_vendor_gets_its_own_form(connect, tmp_path, vendor, model, part):
    provider, server = await connect(vendor, says())
    await converse(tmp_path, provider, model)
    [body] = server.bodies
    assert (body.get("messages") or body["input"])[-1]["content"][0] == part


@pytest.mark.parametrize(("vendor", "model"), [(CHAT, "test-model"), (OLLAMA, "test-model")])
async def test_other_models_get_the_text(connect, tmp_path, vendor, model):
    provider, server = await connect(vendor, says())
    await converse(tmp_path, provider, model)
    assert forms(server) == [(False, True)]


@pytest.mark.parametrize("words", ["Invalid content part type: file", "At most 100 PDF pages", "Bad request"])
async def test_a_refused_pdf_is_sent_as_text_from_then_on(connect, tmp_path, words):
    provider, server = await connect(CHAT, Raw({"error": {"message": words}}, 400), says(), says())
    await converse(tmp_path, provider, "gpt-4o", "gpt-4o")
    assert forms(server) == [(True, False), (False, True), (False, True)]


async def test_a_pdf_that_overflows_is_sent_as_text(connect, tmp_path):
    provider, server = await connect(CHAT, OverflowError(), says())
    await converse(tmp_path, provider, "gpt-4o")
    assert forms(server) == [(True, False), (False, True)]


async def test_a_fallback_and_a_later_model_get_what_they_take(connect, tmp_path):
    down = Raw({"error": {"message": "Overloaded"}}, 503)
    provider, server = await connect(CHAT, down, says(), says(), says(), transport={"max_retries": 0})
    options = RequestOptions(fallback_models=["test-model"])
    await converse(tmp_path, provider, "gpt-4o", "another", "gpt-4o", request_options=options)
    assert forms(server) == [(True, False), (False, True), (False, True), (True, False)]


async def test_a_pdf_that_is_refused_in_every_form_does_not_stop_later_prompts(connect, tmp_path):
    refusal = Raw({"error": {"message": "Bad request"}}, 400)
    provider, server = await connect(CHAT, *[refusal] * 4, says())
    async with open_agent(tmp_path, provider=provider, model="gpt-4o", embedder=None) as agent:
        chat = await (await agent.workspace("main")).conversation("chat")
        with pytest.raises(KitError, match="Bad request"):
            await chat.prompt("Right?", attachments=[invoice()])
        await chat.prompt("Hello?")
    assert forms(server)[-1] == (False, False)


async def test_a_scan_reaches_a_model_that_takes_pdfs_and_another_is_told(connect, tmp_path, caplog):
    provider, server = await connect(CHAT, says(), says())
    scan = File(data=pdf(FULL_PAGE_IMAGE), name="scan.pdf")
    async with open_agent(tmp_path, provider=provider, model="gpt-4o", embedder=None) as agent:
        chat = await (await agent.workspace("main")).conversation("chat")
        await chat.prompt("Right?", attachments=[scan])
        await chat.prompt("Sure?", model="test-model")
    data = base64.b64encode(scan.data).decode()
    sent = [(data in body, "cannot be shown" in body) for body in map(json.dumps, server.bodies)]
    assert sent == [(True, False), (False, True)]
    assert "only by a model that takes PDFs" in caplog.text


async def test_scanned_pages_count_against_the_window(connect, tmp_path):
    provider, server = await connect(CHAT, says())
    book = File(data=pdf(drawn((72, 700, "Total: 120 euros")), *[FULL_PAGE_IMAGE] * 100), name="book.pdf")
    async with open_agent(tmp_path, provider=provider, model="gpt-4o", embedder=None) as agent:
        await (await (await agent.workspace("main")).conversation("chat")).prompt(
            "Right?", attachments=[book]
        )
    assert "Scanned pages were not read" in json.dumps(server.bodies)
