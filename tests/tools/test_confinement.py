"""The ways out of a workspace that the file, search and SQL tools refuse."""

import os
import threading

import pytest

from _kit_core.disk import patiently
from agents_kit import Deny, KitError
from agents_kit.tools import coding_tools, sql_tool
from providers_kit.testing import call
from tests.support.links import needs_visible_links
from tests.support.systems import WINE
from tests.tools.harness import make_files


@pytest.fixture
def outside(root):
    make_files(root.parent, {"root-outside/data.csv": "word\nclassified\n"})
    return root.parent / "root-outside"


def file_calls(path):
    return [
        call("read", path=path),
        call("write", path=path, content="changed"),
        call("edit", path=path, old_string="word", new_string="changed"),
        call("ls", path=os.path.dirname(path) or path),  # noqa: PTH120
    ]


async def test_no_path_leads_out(drive, root, outside, make_link):
    make_link(root / "folder-link", outside)
    make_link(root / "link.csv", outside / "data.csv")
    coder = await drive([coding_tools(), sql_tool()])
    paths = [
        "../root-outside/data.csv",
        f"{outside}/data.csv",
        "folder-link/data.csv",
        "link.csv",
    ]
    if not WINE:  # It cannot see a link that leads nowhere.
        make_link(root / "dangling", outside / "new")
        paths.append("dangling")
    calls = [each for path in paths for each in file_calls(path)]
    calls += [call("grep", pattern=".", path="folder-link"), call("sql", query="FROM 'link.csv'")]
    for result in await coder.use_all(*calls):
        assert result.is_error
        assert "outside the workspace" in result.text
    assert await coder.output("grep", pattern="classified") == "[No matches.]"
    assert [(path.name, path.read_text()) for path in outside.iterdir()] == [
        ("data.csv", "word\nclassified\n")
    ]


@pytest.mark.parametrize("sandbox", ["workspace_write", "full_access"])
async def test_the_store_is_out_of_reach_inside_a_root(drive, root, sandbox, make_link):
    coder = await drive([coding_tools(), sql_tool()], sandbox=sandbox)
    make_files(root, {"state/store/data.csv": "word\nclassified\n", "open.csv": "word\npublic\n"})
    make_link(root / "link.csv", "state/store/data.csv")
    for result in await coder.use_all(*file_calls("state/store/data.csv"), *file_calls("link.csv")):
        assert "own store" in result.text
    assert "0 entries" in await coder.output("ls", path="state")
    assert await coder.output("grep", pattern="classified") == "[No matches.]"
    assert await coder.output("find", pattern="*") == ("link.csv\n" if WINE else "") + "open.csv"
    assert await coder.output("sql", query="FROM '**/*.csv'") == "word\npublic"


async def test_the_innermost_root_decides(drive, root, make_link):
    make_files(root, {"vendor/lib.py": "word", "vendor/patches/fix": "word"})
    make_link(root / "link", "vendor")
    coder = await drive(
        roots=[root, {"path": root / "vendor", "access": "read_only"}, root / "vendor/patches"]
    )
    for path in ["vendor/lib.py", "link/lib.py", "vendor/new/file"]:
        assert "read-only" in await coder.refusal("write", path=path, content="changed")
    assert await coder.output("read", path="vendor/lib.py") == "word"
    await coder.output("write", path="vendor/patches/fix", content="changed")
    assert not (root / "vendor/new").exists()


@needs_visible_links
async def test_a_root_replaced_by_a_link_grants_nothing(drive, root, outside, make_link):
    (root / "inner").mkdir()
    coder = await drive(roots=[root, root / "inner"])
    (root / "inner").rmdir()
    make_link(root / "inner", outside)
    assert "through a link" in await coder.refusal("read", path="inner/data.csv")


async def test_read_only_mode_writes_nothing(drive, root):
    coder = await drive(sandbox="read_only")
    assert "read-only" in await coder.refusal("write", path="file", content="")
    assert not (root / "file").exists()


async def test_full_access_lifts_the_roots_but_asks_before_changes(drive, outside):
    coder = await drive(sandbox="full_access", options={"approver": lambda _: Deny(reason="Not today")})
    assert "classified" in await coder.output("read", path=str(outside / "data.csv"))
    changes = [
        *file_calls(str(outside / "data.csv"))[1:3],
        call("bash", command=":"),
        call("bash_input", id="x"),
    ]
    assert all("Not today" in result.text for result in await coder.use_all(*changes))


async def test_a_root_that_is_the_store_says_so(drive, root):
    assert "folder of its own" in await (await drive(roots=[root / "state/store"])).refusal(
        "bash", command=":"
    )


async def test_a_workspace_without_roots_says_so(drive):
    assert "root=" in await (await drive(roots=[])).refusal("ls")


@needs_visible_links
async def test_a_link_swapped_in_during_a_read_is_not_followed(coder, root, outside, make_link):
    make_files(root, {"folder/data.csv": "public"})
    make_link(root / "link", outside)
    done = threading.Event()

    def swap():
        while not done.is_set():
            for name in ("folder", "link"):
                patiently((root / name).rename, root / "swapped")
                patiently((root / "swapped").rename, root / name)

    swapper = threading.Thread(target=swap)
    swapper.start()
    seen = []
    try:
        while len(seen) < 20:
            try:
                seen.append((await coder.chat.read_file("swapped/data.csv")).data)
            except KitError:
                continue
    finally:
        done.set()
        swapper.join()
    assert set(seen) == {b"public"}
