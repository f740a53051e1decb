import asyncio
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import providers_kit
from providers_kit.testing import HashEmbedder
from tests.providers.server import Server
from tests.providers.vendors import Ollama, says
from tests.release import examples

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SETS_GLOBALS = ROOT / "docs/observability.md"
TESTED_APART = [SETS_GLOBALS, ROOT / "docs/tutorial.md"]
WITH_EXAMPLES = [
    it for it in PAGES if examples.EXAMPLE.search(it.read_text("utf-8")) and it not in TESTED_APART
]


@pytest.fixture
async def ollama_stand_in(tmp_path, monkeypatch):
    """A reader's folder with a handbook, an Ollama on loopback, and an embedder that needs no download."""
    server = Server(Ollama(), [says("Yes, within 30 days.")] * 20)
    await server.start()
    (tmp_path / "handbook").mkdir()
    (tmp_path / "handbook/refunds.md").write_text("# Refunds\n\nAn order can be refunded for 30 days.\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OLLAMA_HOST", server.url)
    monkeypatch.setenv("AGENTS_KIT_LOCAL_PROGRAM_SOURCES", "running")
    monkeypatch.setenv("AGENTS_KIT_LOCAL_MODEL_SOURCES", "installed")
    monkeypatch.setattr(providers_kit, "OnnxEmbedder", HashEmbedder)
    yield server
    await server.close()
    assert server.violations == []


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
async def test_the_examples_of_a_page_run(page, ollama_stand_in):
    await examples.run_page(page)


PRINTS = '```python\nprint("run", 17, "done")\nprint("bye")\n```\n\n'


@pytest.mark.parametrize(
    "text",
    [
        PRINTS + "```text\nrun 17 done\nbye\n```\n",
        PRINTS + "It prints\nthis:\n\n```text\nrun ... done\n...\n```\n",
        "```python\nx = 1\n```\n\n## A picture\n\n```text\nnot output\n```\n",
    ],
)
async def test_the_right_output_passes(text, tmp_path):
    (tmp_path / "page.md").write_text(text)
    await examples.run_page(tmp_path / "page.md")


@pytest.mark.parametrize(
    "text",
    [
        PRINTS,
        PRINTS + "```text\nrun 18 done\nbye\n```\n",
        PRINTS + "```text\nrun 1. done\nbye\n```\n",
        PRINTS + "```text\nrun ...\n```\n",
        PRINTS + "```text\nrun 17 done\nbye\nagain\n```\n",
        "```python\nx = 1\n```\n\n```text\n1\n```\n",
    ],
)
async def test_wrong_or_missing_output_fails(text, tmp_path):
    (tmp_path / "page.md").write_text(text)
    with pytest.raises(AssertionError, match=r"page\.md:1 shows"):
        await examples.run_page(tmp_path / "page.md")


def test_the_examples_that_set_up_logging_and_tracing_run():
    subprocess.run([sys.executable, examples.__file__, SETS_GLOBALS], check=True)


async def test_the_readme_script_continues_when_it_is_run_again(ollama_stand_in, capsys, monkeypatch):
    shutil.rmtree("handbook")  # It needs nothing beside it.
    Path("support.py").write_text(examples.EXAMPLE.search(PAGES[0].read_text("utf-8"))[1])
    await asyncio.to_thread(runpy.run_path, "support.py", run_name="__main__")
    embedded, embed = [], HashEmbedder.embed
    monkeypatch.setattr(
        HashEmbedder, "embed", lambda self, texts: embedded.extend(texts) or embed(self, texts)
    )
    await asyncio.to_thread(runpy.run_path, "support.py", run_name="__main__")
    assert capsys.readouterr().out == "Yes, within 30 days. ['refunds.md']\n" * 2
    roles = [message["role"] for message in ollama_stand_in.bodies[-1]["messages"]]
    assert roles[-3:] == ["user", "assistant", "user"]
    assert embedded == ["Can order 1009 still be refunded?"]


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = []
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = (page.parent / path).resolve() if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_navigation_and_the_index_pages_list_every_page():
    docs = ROOT / "docs"
    navigation = (ROOT / "mkdocs.yml").read_text("utf-8").partition("\nnav:")[2]
    assert sorted(docs / name for name in re.findall(r"\S+\.md", navigation)) == PAGES[1:]
    listed = {
        index.parent / name
        for index in docs.rglob("index.md")
        for name in re.findall(r"\]\(([^)#]+\.md)", index.read_text("utf-8"))
    }
    assert set(PAGES[1:]) - listed == {docs / "index.md"}
