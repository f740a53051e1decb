import os
import sys

import pytest

from agents_kit import InvalidInputError, LimitError, open_agent
from agents_kit.knowledge._sources import find_inputs
from agents_kit.knowledge.reading import MAX_FILE_BYTES
from providers_kit.testing import HashEmbedder, ScriptedModel
from tests.support.links import needs_visible_links
from tests.support.systems import WINDOWS, WINE


def make(folder, *names, **ignore_files):
    files = dict.fromkeys(names, "text")
    files |= {f"{'.' if under == 'top' else under}/.gitignore": text for under, text in ignore_files.items()}
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())


def walk(folder, skip=()):
    return find_inputs(folder, skip=skip, metadata={}, encoding=None)


def ids(folder, skip=()):
    return [found.source_id for found in walk(folder, skip)]


def test_files_come_in_a_stable_order(tmp_path):
    make(tmp_path, "b/z.md", "z.md", "a/b/c.md", "a/d.md", "a.md")
    assert ids(tmp_path) == ["a.md", "z.md", "a/d.md", "a/b/c.md", "b/z.md"]
    assert walk(tmp_path)[0].read() == b"text"


def test_nested_ignore_files_work_as_in_git(tmp_path):
    names = ["a.log", "top.md", "build/kept.md", "sub/b.log", "sub/keep.log", "sub/top.md", "sub/own.md"]
    rules = "\ufeff*.log\r\n/top.md\r\nbuild/\r\n!build/kept.md\r\n!\r\nbad\\"
    make(tmp_path, *names, "sub/build", "own.md", top=rules, sub="!keep.log\n/own.md")
    assert ids(tmp_path) == ["own.md", "sub/build", "sub/keep.log", "sub/top.md"]


def test_an_allow_list_works_as_in_git(tmp_path):
    make(tmp_path, "a.md", "a.txt", "sub/b.md", "sub/b.txt", top="*\n!*/\n!*.md")
    assert ids(tmp_path) == ["a.md", "sub/b.md"]


def test_a_file_can_be_taken_back_from_a_folder_whose_contents_are_ignored(tmp_path):
    make(tmp_path, "data/a.md", "data/keep.md", top="data/**\n!data/keep.md")
    assert ids(tmp_path) == ["data/keep.md"]


def test_a_folder_that_is_taken_back_is_walked(tmp_path):
    make(tmp_path, "build/a.md", "sub/build/b.md", "sub/build/c.log", top="build/\n*.log", sub="!build/")
    assert ids(tmp_path) == ["sub/build/b.md"]


def test_hidden_skipped_and_special_files_are_left_out(tmp_path, make_link):
    root = tmp_path / ".hidden-root"
    make(root, "a.md", ".env", ".git/config", "~$a.docx", "Thumbs.db", "store/state.db")
    if not WINDOWS:
        os.mkfifo(root / "pipe")
    make_link(root / "state", "store")
    if not WINE:
        make_link(root / "state.db", "store/state.db")
    assert ids(root, skip=[root / "store"]) == ["a.md"]


@needs_visible_links
def test_links_are_followed_only_inside_the_folder_and_never_in_circles(tmp_path, make_link):
    make(tmp_path, "outside/secret.md", "root/docs/a.md", "root/.versions/2/b.md")
    root = tmp_path / "root"
    links = {"out": "../outside", "out.md": "../outside/secret.md", "docs/up": "..", "loop": "loop"}
    for name, target in (links | {"alias": "docs", "in.md": "docs/a.md", "latest": ".versions/2"}).items():
        make_link(root / name, target)
    assert ids(root) == ["in.md", "docs/a.md", "latest/b.md"]


def test_links_to_folders_neither_lead_out_nor_go_in_circles(tmp_path, make_link):
    make(tmp_path, "outside/secret.md", "root/docs/a.md", "root/.versions/2/b.md")
    for name, target in {"out": "../outside", "docs/up": "..", "latest": ".versions/2"}.items():
        make_link(tmp_path / "root" / name, target)
    assert ids(tmp_path / "root") == ["docs/a.md", "latest/b.md"]


@needs_visible_links
def test_what_cannot_be_read_is_reported(tmp_path, make_link):
    make_link(tmp_path / "broken", "gone")
    with (tmp_path / "huge.txt").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    broken, huge = walk(tmp_path)
    with pytest.raises(InvalidInputError, match="cannot be read"):
        broken.read()
    with pytest.raises(LimitError, match="too large"):
        huge.read()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_that_is_not_utf8_can_be_stored(tmp_path):
    make(tmp_path, os.fsdecode(b"caf\xe9.md"))
    assert ids(tmp_path) == ["caf\\xe9.md"]


@pytest.mark.parametrize("first, second", [("caf\xe9", "cafe\u0301"), ("cafe\u0301", "caf\xe9")])
async def test_a_file_keeps_its_id_however_its_accents_are_spelled(tmp_path, first, second):
    make(tmp_path, f"here/{first}.md", f"there/{second}.md", "here/sub/a.md", "there/sub/a.md")
    options = {"model": "scripted", "provider": ScriptedModel([]), "embedder": HashEmbedder()}
    async with open_agent(":memory:", **options) as agent:
        stored = (await agent.ingest_knowledge(tmp_path / "here")).added
        again = await agent.ingest_knowledge(tmp_path / "there")
        workspace = await agent.workspace("work")
        await workspace.add_knowledge(tmp_path / f"here/{first}.md")
        single = await workspace.add_knowledge(tmp_path / f"there/{second}.md")
    assert stored == [f"{first}.md", "sub/a.md"]
    assert (again.unchanged, again.added, again.removed) == (stored, [], [])
    assert (single.unchanged, single.added) == (stored[:1], [])
