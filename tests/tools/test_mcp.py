"""`mcp_tools`, against real server processes."""

import asyncio
import base64
import io
import json
import os
import socket
import sys
from asyncio.subprocess import PIPE, STDOUT
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil
import pytest

from agents_kit import IntegrationError, InvalidConfigError
from agents_kit.testing import ToolsetConformance
from agents_kit.tools import mcp_tools
from providers_kit.testing import call
from tests.support.systems import kill
from tests.support.waiting import until

SERVER = [sys.executable, str(Path(__file__).with_name("mcp_server.py"))]
LEGACY = [sys.executable, "-S", str(Path(__file__).with_name("legacy_mcp_server.py"))]


def unique_sleeper():
    return [sys.executable, "-S", "-c", f"import time; time.sleep(300.{int.from_bytes(os.urandom(6))})"]


def processes(command):
    """Those that run this Python command, without the launcher that starts one on Windows."""
    parents = {}
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.cmdline()[1:] == command[1:]:
                parents[process.pid] = process.ppid()
    return list(parents.keys() - parents.values())


class TestConformance(ToolsetConformance):
    @pytest.fixture
    def toolset(self):
        return mcp_tools(LEGACY)

    @pytest.fixture
    def sample_call(self):
        return call("ping")


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@asynccontextmanager
async def http_server(port):
    process = await asyncio.create_subprocess_exec(*SERVER, str(port))
    try:
        await until(lambda: is_listening(port))
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


async def test_a_stdio_server_works_and_is_restarted_without_repeating_a_call(drive, tmp_path):
    toolset = mcp_tools(SERVER, prefix="shop", env={"SERVICE_KEY": "classified"})
    driver = await drive([toolset])
    tools = await toolset.list_tools()
    assert [tool.name.removeprefix("shop_") for tool in tools] == [
        "add",
        "chart_draw",
        "describe",
        "fail",
        "act_and_die",
    ]
    assert [tool.approval for tool in tools] == [False, True, True, True, True]
    assert await driver.output("shop_add", a=1, b=2) == "3"
    [image] = (await driver.use("shop_chart_draw")).content
    assert base64.b64decode(image.data) == b"picture"
    assert json.loads(await driver.output("shop_describe"))["key"] == "[REDACTED]"
    assert await driver.refusal("shop_fail") == "No stock."

    assert (await driver.use("shop_act_and_die", log=str(tmp_path / "log"))).outcome_unknown
    assert await driver.output("shop_add", a=2, b=2) == "4"
    assert (tmp_path / "log").read_text() == "effect\n"


@pytest.mark.live
async def test_an_http_server_is_picked_up_again_after_it_died(drive, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    async with http_server(port) as process:
        driver = await drive([mcp_tools(f"http://127.0.0.1:{port}/mcp")])
        assert (await driver.use("act_and_die", log=str(tmp_path / "log"))).outcome_unknown
        await process.wait()
    unsent = await driver.use("add", a=1, b=2)
    assert "not sent" in unsent.text
    assert not unsent.outcome_unknown
    async with http_server(port):
        assert await driver.output("add", a=1, b=2) == "3"
    assert (tmp_path / "log").read_text() == "effect\n"


async def test_a_refused_login_is_named_without_its_credentials():
    heads = []

    async def refuse(reader, writer):
        heads.append(await reader.readuntil(b"}"))
        writer.write(b"HTTP/1.1 401 No\r\ncontent-length: 0\r\nconnection: close\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/mcp?key=classified"
        with pytest.raises(IntegrationError, match="HTTP 401") as caught:
            await mcp_tools(url, headers={"Authorization": "Bearer classified"}).list_tools()
    assert b"Bearer classified" in heads[0]
    assert "classified" not in str(caught.value)


async def test_it_starts_in_a_notebook_and_a_failed_start_shows_stderr(monkeypatch):
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    toolset = mcp_tools(LEGACY)
    assert len(await toolset.list_tools()) == 1
    await toolset.close()
    with pytest.raises(IntegrationError, match="no config file"):
        await mcp_tools([sys.executable, "-Sc", "raise SystemExit('no config file')"]).list_tools()
    with pytest.raises(IntegrationError, match="Cannot run no-such-server"):
        await mcp_tools("no-such-server --stdio").list_tools()


async def test_a_silent_server_is_given_up_and_ended():
    sleep = unique_sleeper()
    with pytest.raises(IntegrationError, match="no answer within"):
        await mcp_tools(sleep, connect_timeout=0.2).list_tools()
    assert not processes(sleep)


async def test_close_ends_a_server_that_refuses_to_end_and_its_child():
    sleep = unique_sleeper()
    command = [*LEGACY, *sleep]
    toolset = mcp_tools(command)
    await toolset.list_tools()
    assert processes(sleep)
    assert processes(command)
    await toolset.close()
    assert not processes(sleep)
    assert not processes(command)


@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)"])
async def test_a_script_that_never_closes_exits_and_leaves_no_server(ending):
    sleep = unique_sleeper()
    script = f"""
import asyncio, os
from agents_kit.tools import mcp_tools
async def main():
    print(len(await mcp_tools({[*LEGACY, *sleep]}).list_tools()), flush=True)
    {ending}
asyncio.run(main())
"""
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", script, stdout=PIPE, stderr=STDOUT)
    assert (await process.communicate())[0].splitlines() == [b"1"]
    await until(lambda: not processes(sleep))


async def test_a_server_that_died_while_idle_or_was_restarted_is_replaced(drive):
    command = [sys.executable, f"-X{os.urandom(8).hex()}", *LEGACY[1:]]
    toolset = mcp_tools(command)
    driver = await drive([toolset])
    await toolset.list_tools()
    [first] = processes(command)
    await toolset.restart()
    [second] = processes(command)
    assert second != first
    kill(second)

    async def is_replaced():
        await toolset.list_tools()
        return set(processes(command)) - {second}

    await until(is_replaced)
    assert await driver.output("ping") == "pong"


async def test_servers_close_in_opening_order_from_another_task():
    toolsets = [mcp_tools(LEGACY), mcp_tools(LEGACY)]
    before = asyncio.all_tasks()
    for toolset in toolsets:
        await toolset.list_tools()
    for toolset in toolsets * 2:
        await asyncio.create_task(toolset.close())
    assert asyncio.all_tasks() == before


def test_a_toolset_serves_one_event_loop_after_another():
    toolset = mcp_tools(LEGACY)

    async def list_twice():
        return await asyncio.gather(toolset.list_tools(), toolset.list_tools())

    assert asyncio.run(list_twice()) == asyncio.run(list_twice())
    asyncio.run(toolset.close())


@pytest.mark.parametrize(
    ("server", "options"),
    [("", {}), ([], {}), ("http://", {}), ("x", {"prefix": "a b"}), ("x", {"headers": {"a": "b"}})],
)
def test_bad_settings_are_refused_at_once(server, options):
    with pytest.raises(InvalidConfigError):
        mcp_tools(server, **options)
