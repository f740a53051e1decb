"""Our threads and child processes end with their owner, at awkward moments too."""

import asyncio
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from _kit_core.process import Child
from _kit_core.threads import Threads
from tests.support.systems import not_on_windows

INTERRUPTED = """
import asyncio, threading
from _kit_core.threads import Threads

def start(thread, start=threading.Thread.start):
    start(thread)
    raise KeyboardInterrupt

threading.Thread.start = start
try:
    asyncio.run(Threads(limit=1, daemon=False).run(print, "called"))
except KeyboardInterrupt:
    print("interrupted")
"""


def test_ctrl_c_while_a_thread_starts_does_not_keep_the_process_alive():
    ended = subprocess.run([sys.executable, "-c", INTERRUPTED], capture_output=True, text=True, timeout=60)
    assert (ended.returncode, ended.stdout) == (0, "interrupted\n")


async def test_a_call_that_gets_no_thread_is_not_made_and_the_next_one_is(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    threads, calls = Threads(limit=1), []
    with monkeypatch.context() as patch, pytest.raises(RuntimeError):
        patch.setattr(threading.Thread, "start", refuse)
        await threads.run(calls.append, "refused")
    await threads.run(calls.append, "next")
    assert (await threads.close(), calls) == ([], ["next"])


@not_on_windows("There is no supervisor on Windows, where a job object ends the command.")
def test_a_command_whose_owner_has_gone_is_told_to_end_at_once():
    from _kit_core.process import supervised

    # The shell stays between us and the supervisor, whose parent is then not the one that it was given.
    command = ["sh", "-c", '"$@"; exit $?', "sh", *supervised(["sleep", "300"])]
    for _ in range(5):
        assert subprocess.run(command, capture_output=True, timeout=60).returncode == 128 + signal.SIGTERM


async def test_a_server_is_stopped_while_the_loops_executor_is_full():
    loop, release = asyncio.get_running_loop(), threading.Event()
    child = await asyncio.to_thread(Child, [sys.executable, "-c", "import time; time.sleep(300)"])
    loop.set_default_executor(ThreadPoolExecutor(1))
    filling = loop.run_in_executor(None, release.wait)
    stopping = asyncio.create_task(child.stop())
    stopped, _ = await asyncio.wait([stopping], timeout=20)
    release.set()
    await asyncio.gather(filling, stopping)
    assert stopped
