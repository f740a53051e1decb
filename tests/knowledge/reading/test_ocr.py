"""Scans and images, read by the real models. The pictures are small, which keeps this quick."""

import asyncio
import socket
import subprocess
import sys
import threading

import pytest
from PIL import Image

from agents_kit import KnowledgeSource, open_agent
from tests.knowledge.reading.pdf_samples import STRIP, encoded, lines, picture, piece, scanned
from tests.knowledge.reading.samples import FULL_PAGE_IMAGE, pdf

WORDS = "Refunds take thirty days"
SCAN = scanned(picture(WORDS))
TEXT = piece(72, 70, "Parcels are sent back free of charge, in the box in which they came.")


@pytest.fixture
async def agent(tmp_path):
    async with open_agent(tmp_path, embedder=None) as agent:
        yield agent


@pytest.fixture(autouse=True)
def no_download(monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *_, **__: pytest.fail(f"{host} was looked up."))


def sources(**files):
    return [KnowledgeSource(source_id=name, data=data) for name, data in files.items()]


async def found(agent, query="refunds"):
    return [(hit.location, hit.text) for hit in await agent.search_knowledge(query)]


async def test_only_the_pages_without_text_are_recognized(agent):
    seen = []
    report = await agent.ingest_knowledge(
        sources(a=pdf(TEXT, SCAN, b"", page_entries=STRIP)), progress=seen.append
    )
    assert (report.added, report.warnings, seen[-1].pages_recognized) == (["a"], {}, 1)
    assert await found(agent) == [("page 2", WORDS)]


def transparent():
    ink = Image.new("RGBA", picture(WORDS).size, "black")
    ink.putalpha(picture(WORDS).convert("L").point(lambda value: 255 - value))
    return ink


IMAGES = {
    "JPEG": lambda: encoded(picture(WORDS), "JPEG"),
    "transparent": lambda: encoded(transparent(), "PNG"),
    "askew": lambda: encoded(picture(WORDS).rotate(4, Image.BICUBIC, expand=True, fillcolor="white"), "WEBP"),
    "sideways": lambda: encoded(picture("Refunds take", "thirty days").rotate(90, expand=True), "PNG"),
    "upside down": lambda: encoded(picture("Refunds take", "thirty days").rotate(180), "BMP"),
}


@pytest.mark.parametrize("kind", IMAGES)
async def test_an_image_gives_its_words(agent, kind):
    assert (await agent.ingest_knowledge(sources(a=IMAGES[kind]()))).warnings == {}
    assert [text for _, text in await found(agent)] == [WORDS]


async def test_scanned_columns_are_read_one_after_the_other(agent):
    left = ["Refunds take thirty days", "from the day on which a", "parcel has reached our"]
    right = ["depot, and they are paid", "to the card that was used", "for the order at the time."]
    page = Image.new("RGB", (740, 160), "white")
    page.paste(picture(*left))
    page.paste(picture(*right), (310, 12))
    await agent.ingest_knowledge(sources(a=encoded(page, "PNG")))
    assert [text for _, text in await found(agent)] == [" ".join(left + right)]


async def test_a_tiff_has_pages_and_one_without_words_is_named(agent):
    fax = encoded(picture(""), "TIFF", save_all=True, append_images=[picture(WORDS)])
    report = await agent.ingest_knowledge(sources(a=fax))
    assert report.warnings == {"a": "OCR could read no text on some pages (1)."}
    assert await found(agent) == [("page 2", WORDS)]


async def test_what_cannot_be_recognized_fails_with_its_cause(agent):
    causes = {
        "no text": encoded(picture(""), "PNG"),
        "icon": encoded(picture(WORDS).reduce(4), "PNG"),
        "damaged": encoded(picture(WORDS), "PNG")[:200],
        "80,000,000 pixels": encoded(Image.new("1", (9000, 9000)), "PNG"),
        "limit is 1,000": pdf(*[FULL_PAGE_IMAGE] * 1001),
    }
    report = await agent.ingest_knowledge(sources(**causes))
    assert [cause for cause, message in report.failed.items() if cause in message] == list(causes)


async def test_what_was_left_unread_is_read_once_the_extra_is_installed(agent, monkeypatch):
    files = sources(mixed=pdf(TEXT, SCAN, page_entries=STRIP), text=lines("Hello"), image=IMAGES["JPEG"]())
    with monkeypatch.context() as without:
        without.setitem(sys.modules, "rapidocr", None)
        report = await agent.ingest_knowledge(files)
        assert 'pip install ".[ocr]"' in report.warnings["mixed"]
        assert 'pip install ".[ocr]"' in report.failed["image"]
        assert (await agent.ingest_knowledge(files)).unchanged == ["mixed", "text"]
    report = await agent.ingest_knowledge(files)
    assert (report.added, report.updated, report.unchanged) == (["image"], ["mixed"], ["text"])
    monkeypatch.setitem(sys.modules, "rapidocr", None)  # What it read stays without it.
    assert (await agent.ingest_knowledge(files)).unchanged == ["mixed", "text", "image"]


async def test_a_long_scan_shows_progress_and_stops_when_it_is_cancelled(tmp_path):
    under_way, others = asyncio.Event(), set(threading.enumerate())
    page = picture(WORDS)
    book = sources(book=encoded(page, "TIFF", save_all=True, append_images=[page] * 300))
    async with open_agent(tmp_path, embedder=None) as agent:
        ingest = asyncio.create_task(
            agent.ingest_knowledge(book, progress=lambda now: now.pages_recognized and under_way.set())
        )
        await under_way.wait()
        ingest.cancel()
        with pytest.raises(asyncio.CancelledError):
            await ingest
        assert await found(agent) == []
    assert not [thread for thread in set(threading.enumerate()) - others if thread.name == "knowledge"]


def test_a_pdf_with_text_loads_nothing_for_ocr():
    program = """
import sys
from agents_kit.knowledge.reading import read_document
from agents_kit.knowledge.reading._ocr import Recognition
with Recognition().allowed():
    print(read_document(sys.stdin.buffer.read(), name="a.pdf").blocks[0].text)
print(*{"rapidocr", "cv2", "onnxruntime"} & set(sys.modules))
"""
    done = subprocess.run(
        [sys.executable, "-c", program], input=lines("Hello"), capture_output=True, check=True
    )
    assert done.stdout.split() == [b"Hello"]
