"""`bash` and background commands, unconfined and (live) in the sandbox."""

import asyncio
import re
import sys
from contextlib import aclosing

import pytest

from agents_kit import AbortedError
from tests.support.waiting import until
from tests.tools.harness import processes, unique_sleep

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds processes through /proc")

DOOMED_AGENT = """
import asyncio, sys
from agents_kit import Allow, open_agent
from agents_kit.tools import coding_tools
from providers_kit.testing import ScriptedModel, call

async def main(folder, sandbox, command):
    model = ScriptedModel(call("bash", command=command))
    agent = await open_agent(
        f"{folder}/store", model="m", provider=model, tools=coding_tools(),
        embedder=None, approver=lambda _: Allow(),
    )
    workspace = await agent.workspace("work", root=folder, sandbox=sandbox)
    await (await workspace.conversation("chat")).prompt("Go.")

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.fixture(params=["full_access", pytest.param("workspace_write", marks=pytest.mark.live)])
def sandbox(request):
    return request.param


@pytest.fixture
async def shell(drive, sandbox):
    return await drive(sandbox=sandbox)


def stubborn_tree(sleep):
    """Three processes that ignore SIGTERM, one of them an orphan in a session of its own."""
    return f"trap '' TERM; (setsid {sleep} &); {sleep} & {sleep}; :"


def id_in(text):
    return re.search(r"\bsh_\w+", text)[0]


async def read_until(shell, shell_id, wanted, text=""):
    while wanted not in text:
        text += await shell.output("bash_output", id=shell_id, wait=30)
    return text


async def test_output_exit_code_and_environment(shell, root, monkeypatch):
    monkeypatch.setenv("SERVICE_API_KEY", "inherited")
    assert await shell.output("bash", command="cat; pwd; echo $SERVICE_API_KEY.") == f"{root}\n."
    assert await shell.refusal("bash", command="echo out; echo err >&2; exit 3") == "out\nerr\n[Exit code 3.]"
    assert await shell.output("bash", command=r"yes | head -1; printf '\xff'") == "y\n\ufffd"
    assert "null" in await shell.refusal("bash", command="echo \0")


async def test_long_output_keeps_its_end_and_the_rest_can_be_read(shell):
    note, *tail = (await shell.output("bash", command="seq 3000")).split("\n")
    assert tail == [str(number) for number in range(1001, 3001)]
    assert (await shell.output("bash_output", id=id_in(note), offset=1)).startswith("1\n2\n")
    note = (await shell.output("bash", command="seq -f %0100g 60000")).split("\n")[0]
    assert (await shell.output("bash_output", id=id_in(note), offset=50_000)).startswith(f"{50_000:0100}\n")
    assert "were not kept" in await shell.output("bash_output", id=id_in(note), offset=1)


async def test_a_background_command_converses(shell):
    started = await shell.output("bash", command="while read line; do echo got $line; done", background=True)
    shell_id = id_in(started)
    await read_until(shell, shell_id, "got a", await shell.output("bash_input", id=shell_id, input="a\n"))
    answer = await shell.output("bash_input", id=shell_id, input="b\n", close=True)
    rest = await read_until(shell, shell_id, "Exit code 0", answer)
    assert "got b" in rest
    assert "got a" not in rest
    assert "no more input" in await shell.refusal("bash_input", id=shell_id, input="c\n")
    assert "no command" in await shell.refusal("bash_output", id="sh_0")


async def test_a_background_command_notifies_of_its_start_and_of_its_end_after_the_run(shell, root):
    await shell.output("bash", command="until test -e go; do sleep 0.01; done; exit 7", background=True)
    (root / "go").touch()
    states = []
    async with aclosing(shell.chat.notification_stream()) as notifications:
        while len(states) < 2:
            if (notification := await anext(notifications)).kind == "process":
                states.append((notification.data["state"], notification.data["exit_code"]))
    assert states == [("running", None), ("exited", 7)]


async def test_a_secret_that_arrives_in_pieces_is_hidden(shell):
    command = "printf 'key: sk-%s' Zq7xZq7x; read; echo Zq7xZq7xZq7xZq7x"
    shell_id = id_in(await shell.output("bash", command=command, background=True))
    seen = await read_until(shell, shell_id, "key:")
    seen += await shell.output("bash_input", id=shell_id, input="\n")
    assert "Zq7x" not in await read_until(shell, shell_id, "key: [REDACTED]", seen)


async def test_a_timeout_or_an_exit_ends_the_whole_tree(shell):
    sleep = unique_sleep()
    result = await shell.use("bash", command=stubborn_tree(sleep), timeout=0.3)
    assert result.outcome_unknown
    assert "Timed out" in result.text
    assert await shell.output("bash", command=f"(setsid {sleep} &); echo left") == "left"
    assert not processes(sleep)


async def test_an_abort_ends_the_whole_tree(shell):
    sleep = unique_sleep()
    prompt = asyncio.create_task(shell.use("bash", command=stubborn_tree(sleep)))
    await until(lambda: len(processes(sleep)) == 3)
    await shell.chat.abort()
    with pytest.raises(AbortedError):
        await prompt
    assert not processes(sleep)
    assert await shell.output("bash", command="echo again") == "again"


@pytest.mark.parametrize("how", ["kill", "shutdown"])
async def test_a_background_tree_is_ended(shell, how):
    sleep = unique_sleep()
    shell_id = id_in(await shell.output("bash", command=stubborn_tree(sleep), background=True))
    await until(lambda: len(processes(sleep)) == 3)
    await (shell.output("bash_input", id=shell_id, kill=True) if how == "kill" else shell.agent.shutdown())
    assert not processes(sleep)


async def test_our_own_death_ends_the_whole_tree(root, sandbox, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(root.parent))  # A killed agent leaves its scratch folder behind.
    sleep = unique_sleep()
    agent = await asyncio.create_subprocess_exec(
        sys.executable, "-c", DOOMED_AGENT, root, sandbox, stubborn_tree(sleep)
    )
    try:
        await until(lambda: len(processes(sleep)) == 3)
    finally:
        agent.kill()
        await agent.wait()
    await until(lambda: not processes(sleep))


async def test_without_a_sandbox_nothing_runs(coder, root, monkeypatch):
    (root / "bwrap").write_text(f"#!/bin/sh\n: > {root}/ran\n")
    (root / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(root))
    assert "Install bubblewrap" in await coder.refusal("bash", command=": > ran")
    assert not (root / "ran").exists()
