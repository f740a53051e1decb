"""A newer reader makes an index read again only the files that it reads differently."""

from agents_kit import KnowledgeSource, open_agent
from agents_kit.knowledge._sources import Input
from agents_kit.knowledge.reading import _formats
from tests.knowledge.reading.containers import paragraph, word
from tests.knowledge.reading.samples import drawn, pdf


async def test_only_the_changed_format_and_mail_are_read_again(tmp_path, monkeypatch):
    files = {
        "a.docx": word(paragraph("Rent")),
        "a.eml": b"Subject: Rent\n\nIt is due.",
        "a.md": b"# Rent",
        "misnamed.txt": pdf(drawn((72, 700, "Rent"))),
    }
    sources = [KnowledgeSource(source_id=name, data=data) for name, data in files.items()]
    async with open_agent(tmp_path, embedder=None) as agent:
        await agent.ingest_knowledge(sources)
        monkeypatch.setitem(_formats._READER_VERSIONS, "PDF", 99)
        report = await agent.ingest_knowledge(sources)
    assert (report.updated, report.unchanged) == (["a.eml", "misnamed.txt"], ["a.docx", "a.md"])


def test_plain_text_keeps_the_fingerprint_of_the_first_release():
    assert (
        Input(source_id="a.md", content=b"# Rent").fingerprint(b"# Rent")
        == "0f25cb1f741bc60fa3677f6589907e7c"
    )
