"""The checks that every test is under can fail. Each sample runs in a pytest of its own, on our settings."""

import re
import subprocess
import sys

SAMPLES = """
import asyncio, gc, threading, time, warnings
from contextlib import suppress

from agents_kit import open_agent
from providers_kit.testing import ScriptedModel, call

ours = {"__name__": "storage_kit.sample", "time": time}
exec("def doze(): time.sleep(0)", ours)

async def test_our_code_blocks():
    with suppress(Exception):
        ours["doze"]()

async def test_our_code_runs_on_a_thread():
    await asyncio.to_thread(ours["doze"])

async def test_a_tool_of_the_test_blocks():
    async def nap() -> str:
        time.sleep(0)
        return "rested"

    model = ScriptedModel(call("nap"), "done")
    async with open_agent(":memory:", provider=model, tools=[nap], embedder=None) as agent:
        await (await (await agent.workspace("w")).conversation("c")).prompt("Go.")
    assert model.requests[-1].messages[-1].text == "rested"

def test_a_warning():
    warnings.warn("old", DeprecationWarning)

def test_a_file_left_open():
    open(__file__)
    gc.collect()

def test_a_thread_that_raises():
    thread = threading.Thread(target=lambda: 1 / 0)
    thread.start()
    thread.join()
"""


def test_a_blocked_loop_and_a_warning_fail_a_test(tmp_path, pytestconfig):
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/test_samples.py").write_text(SAMPLES)
    options = ["-c", pytestconfig.inipath, "--rootdir", tmp_path, "-p", "tests.support.blocking"]
    command = [sys.executable, "-m", "pytest", *options, "--basetemp", tmp_path / "temp", "--color=no"]
    done = subprocess.run([*command, tmp_path], cwd=pytestconfig.rootpath, capture_output=True, text=True)

    failed = re.findall(r"^(?:FAILED|ERROR) \S*::(\w+)", done.stdout, re.MULTILINE)
    assert set(failed) == {
        "test_our_code_blocks",
        "test_a_warning",
        "test_a_file_left_open",
        "test_a_thread_that_raises",
    }, done.stdout + done.stderr
    assert "collected 6 items" in done.stdout
    assert re.search(r"The event loop was blocked by time.sleep at.*in doze", done.stdout, re.DOTALL)
