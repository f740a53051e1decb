"""Process trees, on the system's default event loop and on a selector loop such as Jupyter's."""

import asyncio
import json
import os
import subprocess
import sys
import threading

import pytest

from _kit_core.process import Child, running
from _kit_core.supervisor_windows import command_line, find_program
from agents_kit.tools import mcp_tools
from tests.support.systems import WINDOWS, is_alive, kill, only_on_windows
from tests.support.waiting import until
from tests.tools.test_mcp import LEGACY

PYTHON = [sys.executable, "-I", "-S", "-c"]
# It leaves an orphan in a session of its own, prints that one's id, and waits for a line.
ORPHANING = """
import subprocess, sys
sleeper = "import os, time; print(os.getpid(), flush=True); time.sleep(300)"
orphan = subprocess.Popen([sys.executable, "-S", "-c", sleeper], stdout=-1, start_new_session=True)
print(int(orphan.stdout.readline()), flush=True)
input()
sys.exit(3)
"""
OWNER = """
import asyncio, pathlib, sys
from _kit_core.process import running
async def main():
    async with running(sys.argv[1:], env={}, cwd=pathlib.Path.cwd(), stdin=True) as process:
        print(int(await process.stdout.readline()), flush=True)
        await process.wait()
asyncio.run(main())
"""
# None has a percent sign, since the cmd.exe of Wine, unlike that of Windows, expands its own results again.
TEXTS = ["a b", "", 'say "hi" & echo x > made', "a|b^c<d", "!OS!", "end\\", 'q\\"', "é中"]


@pytest.fixture(params=[asyncio.SelectorEventLoop, *([asyncio.ProactorEventLoop] if WINDOWS else [])])
def run(request):
    earlier = set(threading.enumerate())
    with asyncio.Runner(loop_factory=request.param) as runner:
        yield runner.run
    assert not [it for it in set(threading.enumerate()) - earlier if it.name == "agents-kit-pipe"]


async def output_of(command, folder, **env):
    async with running(command, env=env, cwd=folder, stdin=False) as process:
        return await process.stdout.read(), await process.wait()


def test_the_tree_ends_with_the_command_and_when_the_block_is_left(run, tmp_path):
    async def main():
        async with running([*PYTHON, ORPHANING], env={}, cwd=tmp_path, stdin=True) as process:
            orphan = int(await process.stdout.readline())
            process.stdin.write(b"\n")
            assert await process.wait() == 3
            await until(lambda: not is_alive(orphan))
        async with running([*PYTHON, ORPHANING], env={}, cwd=tmp_path, stdin=True) as process:
            orphan = int(await process.stdout.readline())
            assert is_alive(orphan)
        await until(lambda: not is_alive(orphan))

    run(main())


async def test_the_tree_ends_when_its_owner_is_killed():
    with subprocess.Popen([sys.executable, "-c", OWNER, *PYTHON, ORPHANING], stdout=subprocess.PIPE) as owner:
        orphan = int(owner.stdout.readline())
        assert is_alive(orphan)
        kill(owner.pid)
        await until(lambda: not is_alive(orphan))


def test_much_data_passes_unchanged_in_an_empty_environment(run, tmp_path):
    data = bytes(range(256)) * 8192
    echo = "import socket, sys; socket.socket().close(); sys.stdout.buffer.write(sys.stdin.buffer.read())"

    async def main():
        async with running([*PYTHON, echo], env={}, cwd=tmp_path, stdin=True) as process:
            process.stdin.write(data)
            await process.stdin.drain()
            process.stdin.close()
            return await process.stdout.read()

    assert run(main()) == data


def test_a_command_that_neither_reads_nor_is_read_is_stopped(run, tmp_path):
    async def main():
        async with running(
            [*PYTHON, "while 1: print('x' * 999)"], env={}, cwd=tmp_path, stdin=True
        ) as process:
            process.stdin.write(b"x" * 2**20)
            await process.stdout.readline()
        return process.returncode

    assert run(main())


async def test_a_missing_program_is_named(tmp_path):
    output, code = await output_of(["no-such-prögram"], tmp_path)
    assert (code, output.decode().startswith("Cannot run no-such-prögram: No such")) == (127, True)


async def test_a_server_is_stopped_with_its_children():
    child = Child([*PYTHON, ORPHANING.replace("input()", "orphan.wait()")])
    try:
        orphan = int(await until(child.last_words))
    finally:
        await child.stop()
    await until(lambda: not is_alive(orphan))


@only_on_windows("only Windows runs batch files")
async def test_arguments_reach_the_program_behind_a_batch_file_as_text(tmp_path):
    (folder := tmp_path / "Program Files (x86)").mkdir()
    (folder / "npx").write_text("#!/bin/sh\n")
    (folder / "show.py").write_text("import json, sys; print(json.dumps(sys.argv[1:]))")
    (folder / "npx.cmd").write_text(f'@"{sys.executable}" -S "%~dp0show.py" %*\n')
    (tmp_path / "npx.cmd").write_text("@echo from the current folder\n")
    output, code = await output_of(["npx", *TEXTS], tmp_path, Path=f"{folder};{os.environ['PATH']}")
    assert (code, json.loads(output)) == (0, TEXTS)


def test_a_batch_file_is_refused_a_line_break_and_given_no_variable_to_expand():
    env = {"SYSTEMROOT": r"C:\Windows"}
    line = command_line(r"C:\a b\npx.CMD", ["-y", '%X% "&', "a b\\"], env)
    assert line.partition(" /c ")[2] == r'''""C:\a b\npx.CMD" -y "%%cd:~,%X%%cd:~,% ""&" "a b\\""'''
    with pytest.raises(ValueError, match="line break"):
        command_line("npx.cmd", ["a\nb"], env)


def test_only_what_windows_can_run_is_found(tmp_path):
    for name in ("npx", "npx.cmd", "npx.ps1", "script"):
        (tmp_path / name).touch()
    assert find_program("npx", f';"{tmp_path}"') == str(tmp_path / "npx.cmd")
    assert find_program(str(tmp_path / "npx"), "") == str(tmp_path / "npx.cmd")
    assert find_program("script", str(tmp_path)) is None


def test_an_mcp_server_that_refuses_to_end_is_used_and_ended(run, tmp_path):
    note = (
        "import os, sys, time; print(os.getpid(), file=open(sys.argv[1], 'w'), flush=True); time.sleep(300)"
    )
    (pid_file := tmp_path / "pid").touch()

    async def main():
        toolset = mcp_tools([*LEGACY, *PYTHON, note, pid_file])
        assert [tool.name for tool in await toolset.list_tools()] == ["ping"]
        child = int(await until(pid_file.read_text))
        await toolset.close()
        await until(lambda: not is_alive(child))

    run(main())
