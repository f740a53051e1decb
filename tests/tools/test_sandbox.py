"""What bubblewrap lets a command do."""

import asyncio
import subprocess

import pytest

from agents_kit.tools import coding_tools
from providers_kit.testing import call
from tests.tools.harness import make_files

pytestmark = pytest.mark.live


async def test_a_failing_test_is_found_fixed_and_undone(drive, root):
    source = b"def mean(values):\r\n    return sum(values) / (len(values) - 1)\r\n"
    test = "from stats import mean\n\ndef test_mean():\n    assert mean([2, 4]) == 3\n"
    make_files(root, {"stats.py": source, "test_stats.py": test, ".gitignore": "state/\n__pycache__/\n"})
    subprocess.run(["git", "init", "-q", root], check=True)
    subprocess.run(["git", "-C", root, "add", "."], check=True)
    coder = await drive(options={"approver": None})
    failed, found, _, _, passed, diff = await coder.use_all(
        call("bash", command="python -m pytest -q test_stats.py"),
        call("grep", pattern="def mean"),
        call("read", path="stats.py"),
        call("edit", path="stats.py", old_string="(len(values) - 1)", new_string="len(values)"),
        call("bash", command="python -m pytest -q test_stats.py"),
        call("bash", command="git diff --name-only"),
    )
    assert "1 failed" in failed.text
    assert found.text == "stats.py:1:def mean(values):"
    assert "1 passed" in passed.text
    assert diff.text == "stats.py"
    await coder.chat.undo(files=True)
    assert (root / "stats.py").read_bytes() == source


async def test_nothing_outside_is_seen_or_written(coder, root):
    make_files(root.parent, {"outside": "classified"})
    (root / "link").symlink_to(root.parent / "outside")
    for command in ["cat ../outside", "cat link", "echo x > ../outside", "echo x > link", "touch ../new"]:
        assert "classified" not in await coder.refusal("bash", command=command)
    assert (root.parent / "outside").read_text() == "classified"
    writable = await coder.output(
        "bash", command="for d in / /usr /etc . /tmp; do test -w $d && echo $d; done"
    )
    assert writable == ".\n/tmp"


async def test_tmp_lasts_for_the_conversation_and_is_its_own(coder):
    await coder.output("bash", command="echo kept > /tmp/note")
    assert await coder.output("bash", command="cat /tmp/note") == "kept"
    [other] = await coder.use_all(
        call("bash", command="cat /tmp/note"), chat=await coder.workspace.conversation("b")
    )
    assert other.is_error


async def test_the_store_can_be_neither_read_nor_moved(coder, root):
    assert await coder.output("bash", command="ls -A state/store") == "[No output.]"
    for command in ["touch state/store/x", "mv state/store moved", "mv state moved", "rm -r state"]:
        await coder.refusal("bash", command=command)
    assert any((root / "state/store").iterdir())


async def test_read_only_roots_stay_as_they_are(drive, root):
    make_files(root, {"a/vendor/lib": "original", "a/vendor/patches/fix": ""})
    read_only = [{"path": root / name, "access": "read_only"} for name in ("a/vendor", "missing")]
    coder = await drive(roots=[root, *read_only, root / "a/vendor/patches"])
    for command in ["echo x > a/vendor/lib", "mv a b", "ln a/vendor/lib hard", "mkdir -p missing/x"]:
        await coder.refusal("bash", command=command)
    assert (
        await coder.output("bash", command="touch a/new a/vendor/patches/new; cat a/vendor/lib") == "original"
    )


async def test_read_only_mode_writes_only_to_tmp(drive):
    coder = await drive(sandbox="read_only")
    assert "Read-only" in await coder.refusal("bash", command="touch file")
    await coder.output("bash", command="touch /tmp/file")


@pytest.mark.parametrize("network", [False, True])
async def test_the_network_is_as_the_workspace_says(drive, network):
    def greet(_, writer):
        writer.write(b"greetings")
        writer.close()

    coder = await drive(network=network)
    async with await asyncio.start_server(greet, "127.0.0.1", 0) as server:
        result = await coder.use(
            "bash", command=f"cat < /dev/tcp/127.0.0.1/{server.sockets[0].getsockname()[1]}"
        )
    assert (result.text == "greetings") == network


async def test_only_given_variables_get_in(drive, monkeypatch):
    monkeypatch.setenv("INNOCENT_NAME", "classified")
    coder = await drive(coding_tools(env={"GIVEN": "welcome"}))
    seen = await coder.output("bash", command="env")
    assert "GIVEN=welcome" in seen
    assert "classified" not in seen
