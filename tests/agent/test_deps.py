import asyncio
import threading
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass

import pytest

from agents_kit import (
    AbortedError,
    Allow,
    ClosedError,
    DeadlineError,
    Hooks,
    IntegrationError,
    InvalidConfigError,
    ToolContext,
    tool,
)
from agents_kit.testing import ScriptedToolContext
from agents_kit.tools import delegate_tool
from providers_kit.testing import call
from tests.agent.helpers import Door, texts
from tests.support.waiting import until


@dataclass
class Deps:
    name: str


def whose(context: ToolContext[Deps]) -> str:
    return context.deps.name


def opener(log, name="db"):
    @asynccontextmanager
    async def make(run):
        log.append("open")
        try:
            yield Deps(name)
        except BaseException as error:
            log.append(type(error).__name__)
            raise
        log.append("close")

    return make


async def awaited(run):
    return Deps("db")


async def yielded(run):
    yield Deps("db")


def plainly_yielded(run):
    assert threading.current_thread() is not threading.main_thread()
    yield Deps("db")
    assert threading.current_thread() is not threading.main_thread()


class Acquiring:
    """Both awaitable and a context manager, as asyncpg's is."""

    def __init__(self, run):
        pass

    def __await__(self):
        raise AssertionError("It would never be released.")

    async def __aenter__(self):
        return Deps("db")

    async def __aexit__(self, *error):
        pass


@pytest.mark.parametrize(
    "make",
    [
        lambda run: Deps("db"),
        awaited,
        lambda run: awaited(run),
        yielded,
        asynccontextmanager(yielded),
        plainly_yielded,
        contextmanager(plainly_yielded),
        Acquiring,
    ],
)
async def test_every_form_of_deps_reaches_tools_hooks_and_instructions(bench, make, caplog):
    seen = []
    hooks = Hooks(
        check_input=lambda run, text: seen.append(run.deps),
        before_tool=lambda run, call: seen.append(run.deps),
    )
    b = await bench(
        call("whose"), "ok", tools=[whose], deps=make, hooks=hooks, instructions=lambda run: run.deps.name
    )
    await b.chat.prompt("go")
    assert (texts(b.results()), b.model.requests[0].system, seen) == (["db"], "db", [Deps("db")] * 2)
    assert b.model.requests[0].tools[0].parameters["properties"] == {}
    assert not caplog.records


async def test_deps_are_closed_while_a_run_waits_and_opened_by_whoever_resumes(bench):
    log, tools = [], [tool(whose, approval=True)]
    first = await bench(call("whose"), tools=tools, deps=opener(log, "first"))
    (asked,) = (await first.chat.prompt("go")).pending
    assert log == ["open", "close"]
    second = await bench("ok", tools=tools, deps=opener(log, "second"))
    await (await second.agent.decide(asked, Allow())).resume()
    assert (texts(second.results()), log) == (["second"], ["open", "close"] * 2)


async def test_a_delegate_shares_its_parents_deps(bench):
    log, helper = [], delegate_tool(instructions="Help.", tools=[whose])
    b = await bench(call("delegate", task="t"), call("whose"), "it", "ok", tools=[helper], deps=opener(log))
    await b.chat.prompt("go")
    assert (texts(b.results(2)), log) == (["db"], ["open", "close"])


async def test_deps_hear_of_an_abort_and_cannot_swallow_it(bench):
    door, log = Door(), []

    async def swallowing(run):
        with suppress(asyncio.CancelledError):
            yield None
        log.append("closed")

    b = await bench(call("hold"), tools=[door.tool], deps=swallowing)
    run = await b.chat.start("go")
    await door.entered.wait()
    await b.chat.abort()
    with pytest.raises(AbortedError):
        await run.wait()
    assert log == ["closed"]


async def test_deps_that_fail_to_open_leave_the_run_resumable_and_failing_to_close_is_logged(bench, caplog):
    def down(run):
        raise OSError("no route")

    async def leaky(run):
        yield None
        raise OSError("stuck")

    first = await bench(deps=down)
    with pytest.raises(IntegrationError, match="deps function raised OSError: no route"):
        await first.chat.prompt("go")
    assert (await (await bench("ok", deps=leaky)).chat.resume()).output == "ok"
    assert "did not close: OSError: stuck" in caplog.text


async def test_an_abort_does_not_wait_for_a_blocked_entry_which_is_left_once_it_returns(bench):
    free, log = threading.Event(), []

    def pooled(run):
        log.append("waiting")
        free.wait(30)
        yield None
        log.append("left")

    b = await bench(deps=pooled)
    await b.chat.start("go")
    await until(lambda: log)
    await b.chat.abort()
    assert log == ["waiting"]
    free.set()
    await until(lambda: "left" in log)


async def test_deps_that_never_close_do_not_hold_up_an_abort(bench, caplog):
    async def stuck(run):
        try:
            yield None
        finally:
            await asyncio.Event().wait()

    door = Door()
    b = await bench(call("hold"), tools=[door.tool], deps=stuck)
    await b.chat.start("go")
    await door.entered.wait()
    await b.chat.abort()
    assert [run.status for run in await b.chat.list_runs()] == ["aborted"]
    assert "did not close within" in caplog.text


async def test_a_timeout_and_shutdown_end_the_wait_for_the_deps_of_a_check(bench):
    waiting = asyncio.Event()

    async def never(run):
        waiting.set()
        await asyncio.Event().wait()

    b = await bench(deps=never, hooks=Hooks(check_input=lambda run, text: None))
    with pytest.raises(DeadlineError):
        await b.chat.prompt("go", timeout=0.05)
    assert await b.chat.history() == []
    waiting.clear()
    queueing = asyncio.create_task(b.chat.enqueue("go"))
    await waiting.wait()
    await b.agent.shutdown()
    with pytest.raises(ClosedError):
        await queueing


async def test_extra_instructions_add_up_and_plain_ones_replace(bench):
    async def instructions(run):
        return f"Be safe with {run.user}."

    b = await bench("a", "b", instructions=instructions)
    workspace = await b.agent.workspace("acme", extra_instructions="Say acme.")
    chat = await workspace.new_conversation(user="ann", extra_instructions="Be brief.")
    await chat.prompt("go", extra_instructions="In French.")
    await chat.prompt("go", instructions="Other.")
    assert [request.system for request in b.model.requests] == [
        "Be safe with ann.\n\nSay acme.\n\nBe brief.\n\nIn French.",
        "Other.\n\nSay acme.\n\nBe brief.",
    ]


async def test_no_request_goes_out_without_its_instructions(bench):
    with pytest.raises(IntegrationError, match="instructions function raised ZeroDivisionError"):
        await (await bench(instructions=lambda run: 1 / 0)).chat.prompt("go")
    with pytest.raises(InvalidConfigError, match="returned a list"):
        await (await bench(instructions=lambda run: ["a"])).chat.resume()


def test_a_scripted_context_takes_deps_and_a_user():
    context = ScriptedToolContext(deps=Deps("fake"), user="ann")
    assert (whose(context), context.user) == ("fake", "ann")
    assert "fake" not in repr(context)
