import asyncio
import os
import socket
import sys

import pytest
from click.testing import CliRunner

from agents_kit.cli import main
from tests.service.helpers import STALLED_REQUEST, TOKEN, client_for, events_of, path_of, say, send
from tests.support.systems import OWN_CONSOLE, ask_to_stop, press_ctrl_c
from tests.support.waiting import until

APP = """
from pathlib import Path
from agents_kit import open_agent
from providers_kit.testing import ScriptedModel
from tests.support.waiting import until

async def answer(request):
    Path("asked").touch()
    await until(Path("go").exists)
    return "done"

def make():
    return open_agent("store", provider=ScriptedModel.from_function(answer), lifecycle_timeout=100)

async def make_later():
    return await make()

def make_blocking():
    from agents_kit import sync
    return sync.open_agent("store", provider=ScriptedModel.from_function(answer), lifecycle_timeout=100)

def nothing():
    pass

def broken():
    return {}["key"]

opening = 3
"""


@pytest.fixture
async def launch(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    processes = []

    async def launch(*arguments):
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "agents_kit", *arguments),
            cwd=tmp_path,
            env={**os.environ, "AGENTS_KIT_TOKEN": TOKEN},
            stderr=asyncio.subprocess.PIPE,
            **OWN_CONSOLE,
        )
        processes.append(process)
        return process

    yield launch
    for process in processes:
        if process.returncode is None:
            process.kill()
        await process.communicate()


async def line_with(process, text):
    async for line in process.stderr:
        assert b"Traceback" not in line
        if text in line.decode():
            return line.decode()
    raise AssertionError(f"The process ended without saying {text!r}.")


async def test_sigterm_finishes_running_work_and_ends_open_streams(launch, tmp_path):
    server = await launch("serve", "app:make", "--port", "0")
    async with client_for((await line_with(server, "Serving on")).split()[-1]) as client:
        _, stalled = await asyncio.open_connection(client.base_url.host, client.base_url.port)
        stalled.write(STALLED_REQUEST)
        report = await say(client, "hi", wait=0)
        async with client.stream("GET", f"{path_of(report)}/events") as stream:
            ask_to_stop(server)
            await line_with(server, "Stopping")
            assert (await client.get("/health")).status_code == 503
            assert (await send(client, "more")).status_code == 503
            (tmp_path / "go").touch()
            events = [event async for _, event in events_of(stream)]
    assert events[-1]["response"]["output"] == "done"
    _, log = await server.communicate()
    stalled.close()
    assert (server.returncode, b"ERROR" in log) == (0, False), log


@pytest.mark.parametrize("factory", ["make_later", "make_blocking"])
async def test_a_second_signal_leaves_a_workers_run_resumable(launch, agent, tmp_path, factory):
    chat = await (await agent.workspace("w")).conversation("c")
    await chat.enqueue("hi")
    worker = await launch("worker", f"app:{factory}", "--capability", "billing")
    await until(lambda: asyncio.to_thread((tmp_path / "asked").exists))
    await until(lambda: agent.discover(capability="billing"))
    ask_to_stop(worker)
    await line_with(worker, "Stopping")
    press_ctrl_c(worker)
    _, log = await worker.communicate()
    assert (worker.returncode, b"Traceback" in log) == (0, False), log
    assert await agent.discover() == []
    assert (await chat.resume()).output == "echo hi"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("worker served", "MODULE:FACTORY"),
        ("worker .served:make", "MODULE:FACTORY"),
        ("worker absent.module:make", "no module 'absent.module'"),
        ("worker needy:make", "ModuleNotFoundError at needy.py:1"),
        ("worker garbled:make", "SyntaxError"),
        ("worker served:absent", "no function 'absent'"),
        ("worker served:opening", "no function 'opening'"),
        ("worker served:answer", "missing 1 required"),
        ("worker served:nothing", "returned NoneType"),
        ("worker served:broken", "KeyError at served.py:"),
        ("serve served:make", "AGENTS_KIT_TOKEN"),
        ("serve served.py:make --token t --port {taken}", "Cannot listen"),
    ],
)
def test_a_mistake_is_told_in_one_line(command, cause, tmp_path, monkeypatch, caplog):
    for name, text in {"served": APP, "needy": "import absent", "garbled": "def"}.items():
        (tmp_path / f"{name}.py").write_text(text)
    caplog.set_level("WARNING", "agents_kit")  # Has the level that the command sets put back.
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "served", raising=False)
    monkeypatch.delenv("AGENTS_KIT_TOKEN", raising=False)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = CliRunner().invoke(main, command.format(taken=taken.getsockname()[1]).split())
    [line] = result.stderr.splitlines()
    assert cause in line
    assert result.exit_code == 2
