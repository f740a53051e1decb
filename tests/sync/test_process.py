"""Signals, exits and forks, in programs of their own."""

import subprocess
import sys
import textwrap

import pytest

from agents_kit.sync import open_agent
from providers_kit.testing import ScriptedModel
from tests.support.systems import needs_fork

SETUP = '''
import asyncio, os, signal, sys, threading, warnings
from agents_kit import KitError
from agents_kit.sync import open_agent
from providers_kit.testing import ScriptedModel, call

warnings.filterwarnings("ignore", "This process.*multi-threaded")

class Model(ScriptedModel):
    async def close(self):
        print(await asyncio.to_thread(str, "closed"), flush=True)

async def hang() -> None:
    """Press Ctrl-C, and never return."""
    signal.raise_signal(signal.SIGINT)
    await asyncio.Event().wait()

def linger() -> str:
    """Outlast the main thread."""
    threading.main_thread().join()
    return "Lingered."

def opened(*steps, at="store"):
    agent = open_agent(at, provider=Model(*steps), tools=[hang, linger], lifecycle_timeout=600)
    return agent, agent.workspace("w").conversation("c")

def statuses(chat):
    return [run.status for run in chat.list_runs()]

def in_child(work):
    if not (pid := os.fork()):
        work()
        sys.exit()
    assert os.waitpid(pid, 0)[1] == 0
'''


@pytest.fixture
def run(tmp_path):
    """Gives the lines that a program prints. It must end by itself, and unless it `fails`, in silence."""

    def run(program, *, fails=False):
        command = [sys.executable, "-u", "-W", "error", "-c", SETUP + textwrap.dedent(program)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=100)
        assert bool(done.returncode) == bool(done.stderr) == fails, done.stderr
        return (done.stdout + done.stderr).splitlines()

    return run


def stored(tmp_path):
    with open_agent(tmp_path / "store", provider=ScriptedModel()) as agent:
        return [run.status for run in agent.workspace("w").conversation("c").list_runs()]


@pytest.mark.parametrize(
    ("waiting", "status"),
    [
        ("chat.prompt('Go.')", "aborted"),
        ("list(chat.prompt_stream('Go.'))", "aborted"),
        ("chat.prompt('Go.', idempotency_key='k')", "interrupted"),
        ("chat.start('Go.').wait()", "running"),
    ],
)
def test_ctrl_c_settles_a_run_as_cancelling_does(run, waiting, status):
    assert run(f"""
        agent, chat = opened(call("hang"), "Next.")
        try:
            {waiting}
        except KeyboardInterrupt:
            print(*statuses(chat))
        chat.abort()
        print(chat.prompt("Again.").output)
    """) == [status, "Next.", "closed"]


def test_a_second_ctrl_c_does_not_wait_for_the_call_to_settle(run):
    assert run("""
        from agents_kit.sync import block_on
        async def stubborn():
            try:
                await hang()
            finally:
                await hang()
        try:
            block_on(stubborn())
        except KeyboardInterrupt:
            print(opened("Next.")[1].prompt("Go.").output)
    """) == ["Next.", "closed"]


def test_a_time_limit_that_a_signal_raises_aborts_the_run(run):
    assert run("""
        def expire(*_):
            raise TimeoutError
        signal.signal(signal.SIGINT, expire)
        agent, chat = opened(call("hang"))
        try:
            chat.prompt("Go.")
        except TimeoutError:
            print(*statuses(chat))
    """) == ["aborted", "closed"]


@pytest.mark.parametrize("block", ["with agent", "if True"])
def test_an_uncaught_ctrl_c_waits_for_no_run_and_has_a_short_traceback(run, tmp_path, block):
    lines = run(f"agent, chat = opened(call('hang'))\n{block}: chat.start('Go.').wait()", fails=True)
    assert (lines[0], lines[-1]) == ("closed", "KeyboardInterrupt")
    assert sum(line.startswith("  File") for line in lines) <= 3
    assert stored(tmp_path) == ["interrupted"]


def test_an_agent_that_nobody_closes_finishes_its_run_at_exit(run, tmp_path):
    assert run("""
        import gc
        stream = opened(call("linger"), "Done.")[1].prompt_stream("Go.")
        next(stream)
        opened(at="dropped")
        gc.collect()
    """) == ["closed", "closed"]
    assert stored(tmp_path) == ["completed"]


def test_an_agent_stays_open_for_threads_that_outlast_the_main_one(run):
    assert run("""
        import atexit
        agent, chat = opened("Late.")
        def late():
            threading.main_thread().join()
            print(chat.prompt("Go.").output, bool(chat.export("markdown")))
        threading.Thread(target=late).start()
        threading.Thread(target=lambda: list(chat.events()), daemon=True).start()
        atexit.register(agent.shutdown)
    """) == ["Late. True", "closed"]


@needs_fork
def test_children_open_their_own_agents_whether_or_not_the_parent_had_one(run):
    assert run("""
        import multiprocessing
        def answer():
            print(opened("Child.")[1].prompt("Go.").output)
        in_child(answer)
        opened()[0].shutdown()
        child = multiprocessing.get_context("fork").Process(target=answer)
        child.start()
        child.join()
    """) == ["Child.", "closed", "closed", "Child.", "closed"]


@needs_fork
def test_a_child_is_refused_its_parents_agent_and_does_it_no_harm(run, tmp_path):
    assert run("""
        agent, chat = opened(call("linger"), "Done.")
        started = chat.start("Go.")
        stream = chat.events(after=0)
        next(stream)
        def child():
            readers = (lambda: next(stream), lambda: next(started.events()))
            for use in (lambda: chat.prompt("Go."), started.wait, *readers, opened):
                try:
                    use()
                except KitError as error:
                    print(type(error).__name__, "fork" in str(error))
                    assert not error.remedy.startswith("Start processes")  # gunicorn offers no such choice.
            agent.shutdown()
            print(opened("Child.", at="other")[1].prompt("Go.").output)
        in_child(child)
        print(*statuses(chat))
    """) == [*["ClosedError True"] * 4, "UnsupportedError True", "Child.", "closed", "running", "closed"]
    assert stored(tmp_path) == ["completed"]


def test_importing_starts_no_thread_and_loads_only_what_the_async_api_does():
    program = """
import sys, threading
from agents_kit import open_agent
before = set(sys.modules)
import agents_kit.sync
print(threading.active_count(), *{name.partition("._")[0] for name in set(sys.modules) - before})
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert done.stdout == "1 agents_kit.sync\n"
