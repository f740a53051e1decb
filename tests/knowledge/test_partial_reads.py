import sys

import pytest

from agents_kit import InvalidInputError, KnowledgeSource, open_agent
from tests.knowledge.reading.samples import FULL_PAGE_IMAGE, drawn, pdf


async def test_the_scanned_pages_of_a_pdf_with_text_are_reported(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "rapidocr", None)
    page = drawn((72, 700, "Refunds take thirty days"))
    sources = [
        KnowledgeSource(source_id="mixed.pdf", data=pdf(page, FULL_PAGE_IMAGE, b"", FULL_PAGE_IMAGE)),
        KnowledgeSource(source_id="whole.pdf", data=pdf(page, b"")),
    ]
    async with open_agent(tmp_path, embedder=None) as agent:
        report = await agent.ingest_knowledge(sources)
    assert (report.added, report.failed, list(report.warnings)) == (
        ["mixed.pdf", "whole.pdf"],
        {},
        ["mixed.pdf"],
    )
    assert "mixed.pdf: Scanned pages were not read (2, 4)." in str(report)


async def test_a_folder_with_nothing_readable_does_not_empty_a_collection(tmp_path):
    (wrong := tmp_path / "photos").mkdir()
    (wrong / "photo.jpg").write_bytes(b"\xff\xd8\xff\xe0" + bytes(100))
    (wrong / "empty.txt").touch()
    async with open_agent(tmp_path / "store", embedder=None) as agent:
        await agent.ingest_knowledge(KnowledgeSource(source_id="a.md", text="Refunds take thirty days."))
        with pytest.raises(InvalidInputError, match="nothing was changed"):
            await agent.ingest_knowledge(wrong)
        assert [hit.source_id for hit in await agent.search_knowledge("refunds")] == ["a.md"]
