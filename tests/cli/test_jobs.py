"""`agents-kit jobs`, and the other commands on a store that has jobs."""

import asyncio
import json
import subprocess
import sys
from contextlib import contextmanager
from datetime import date
from pathlib import Path

import pytest

from agents_kit import open_agent, tool
from agents_kit.workflows import step, workflow
from providers_kit.testing import ScriptedModel, call
from tests.cli.helpers import COMMAND, assert_error, parsed, run
from tests.support.systems import OWN_CONSOLE, WINDOWS, press_ctrl_c
from tests.support.waiting import until
from tests.workflows.jobs import reaches

APP = f"{__name__}:make"
STORE = ("--store", "store")
NASTY = "[red]a\x1b[2J\tb\nc"


@tool(approval=True)
def refund(cents: int) -> str:
    """Refund."""
    return f"Refunded {cents}."


@step(approval=True)
def pay(cents: int) -> int:
    return cents


def read(path: str) -> str:
    return Path(path).read_text()


@workflow
async def weekday(flow, day: date):
    print("chatter")
    return {"day": day.strftime("%A")}


@workflow
async def listen(flow):
    return [await flow.wait_for("word"), await flow.wait_for("word")]


@workflow
async def reading(flow, path: str):
    return await flow.step(read, path)


@workflow
async def paying(flow):
    return await flow.step(pay, 12)


@workflow
async def prompting(flow):
    return (await flow.prompt("Refund.")).output


@workflow
async def raising(flow, text: str):
    raise ValueError(text)


def answer(request):
    last = request.messages[-1]
    return last.text if last.role == "tool" else call("refund", cents=5)


def make(store="store", **settings):
    workflows = [weekday, listen, reading, paying, prompting, raising]
    model = ScriptedModel.from_function(answer)
    return open_agent(store, provider=model, embedder=None, tools=[refund], workflows=workflows, **settings)


def make_copy():
    return make("copy")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)


def left_waiting(function, job="job", workspace="ops", **settings):
    """A program starts a job, and leaves once that waits. Gives its id."""

    async def program():
        async with make(**settings) as agent:
            started = await (await agent.workspace(workspace)).start_workflow(function, name=job)
            await reaches(started, "waiting")
            return started.id

    return asyncio.run(program())


def done(*arguments):
    result = run(*arguments)
    assert result.exit_code == 0, result.stderr
    return result


def result_of(*arguments):
    return json.loads(done("jobs", *arguments).stdout)


def comes_to(status):
    def has_status():
        return [job["status"] for job in parsed("jobs", "list", *STORE)] == [status]

    asyncio.run(until(lambda: asyncio.to_thread(has_status)))


@contextmanager
def launched(*arguments):
    with subprocess.Popen(
        [*COMMAND, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **OWN_CONSOLE,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def test_start_prints_only_the_result_and_a_repeat_attaches():
    command = ("start", APP, "weekday", '"2024-01-01"', "--name", "first")
    assert result_of(*command) == {"day": "Monday"}
    info = parsed("jobs", *command)
    assert (info["name"], info["status"], info["result"]) == ("first", "completed", {"day": "Monday"})
    [listed] = parsed("jobs", "list", *STORE)
    assert (listed["id"], listed["workspace"], listed["agent"]) == (info["id"], "default", "default")
    assert_error(run("jobs", "start", APP, "weekday", '"2024-01-02"', "--name", "first"), 4, "--name")


@pytest.mark.parametrize(
    ("arguments", "code", "word"),
    [
        (["start", APP, "pay", "1"], 3, "weekday"),
        (["start", APP, "weekday"], 2, "day"),
        (["start", APP, "weekday", "2024-01-01"], 2, "quotes"),
        (["start", APP, "weekday", '"soon"'], 2, "'day'"),
        (["start", "absent:make", "weekday"], 2, "absent"),
        (["wait", APP, "typo"], 3, "jobs list"),
        (["wait", APP, "job", "--workspace", "typo"], 3, "ops"),
        (["list", "--workspace", "typo", *STORE], 3, "ops"),
        (["list", "--store", "absent"], 3, "absent"),
        (["signal", "job", "word", "NaN", *STORE], 2, "JSON"),
        (["signal", "job", "", *STORE], 2, "name"),
        (["retry", "job", *STORE], 4, "waiting"),
        *(([command, "typo", *STORE], 3, "typo") for command in ("show", "cancel", "retry", "delete")),
    ],
)
def test_a_mistake_is_told_in_one_line(arguments, code, word):
    left_waiting(listen)
    assert_error(run("jobs", *arguments), code, word)
    assert [job["status"] for job in parsed("jobs", "list", *STORE)] == ["waiting"]


def test_signals_are_kept_until_the_job_is_run():
    left_waiting(listen)
    for _ in range(2):
        done("jobs", "signal", "job", "word", '{"n": 1}', "--idempotency-key", "k", *STORE)
    done("jobs", "signal", "job", "word", *STORE)
    assert result_of("wait", APP, "job") == [{"n": 1}, None]
    assert_error(run("jobs", "signal", "job", "word", *STORE), 4, "ended")
    assert_error(run("jobs", "cancel", "job", *STORE), 4, "completed")


def test_a_failed_job_is_shown_and_retried():
    failed = run("jobs", "start", APP, "reading", '"note"', "--name", "job")
    assert (failed.exit_code, failed.stdout, "FileNotFoundError" in failed.stderr) == (1, "", True)
    assert "\tread\tstep\tfailed\t1\tFileNotFoundError" in done("jobs", "show", "job", *STORE).stdout
    assert parsed("jobs", "list", "--status", "completed", *STORE) == []
    assert len(parsed("jobs", "list", "--status", "completed", "--status", "failed", *STORE)) == 1
    Path("note").write_text("Here.")
    done("jobs", "retry", "job", *STORE)
    assert result_of("wait", APP, "job") == "Here."
    [shown] = parsed("jobs", "show", "job", *STORE)["steps"]
    assert (shown["attempts"], shown["result"]) == (2, "Here.")


def test_a_job_is_cancelled_and_deleted():
    left_waiting(prompting)
    done("jobs", "cancel", "job", *STORE)
    assert parsed("pending", *STORE) == []
    assert_error(run("jobs", "wait", APP, "job"), 1, "cancelled")
    done("jobs", "delete", "job", *STORE)
    assert parsed("jobs", "list", *STORE) == parsed("history", "--list", *STORE) == []


def test_a_name_that_several_jobs_have_needs_a_choice():
    ids = [left_waiting(listen), left_waiting(listen, workspace="lab"), left_waiting(listen, name="sales")]
    assert_error(run("jobs", "delete", "job", *STORE), 2, *ids)
    assert_error(run("jobs", "wait", APP, "job"), 2, *ids[:2])
    for choice, id in zip(
        ([ids[0]], ["job", "--workspace", "lab"], ["job", "--agent", "sales"]), ids, strict=True
    ):
        assert parsed("jobs", "show", *choice, *STORE)["id"] == id


def test_users_text_stays_text():
    failed = run("jobs", "start", APP, "raising", json.dumps(NASTY), "--name", NASTY)
    listed, shown = done("jobs", "list", *STORE), done("jobs", "show", NASTY, *STORE)
    assert failed.exit_code == 1
    for result in (failed, listed, shown):
        assert "[red]a" in result.output and "\x1b" not in result.output and "\nc" not in result.output
    assert [line.count("\t") for line in listed.stdout.splitlines()] == [5, 5]
    assert parsed("jobs", "show", NASTY, *STORE)["name"] == NASTY


@pytest.mark.parametrize(("function", "result"), [(paying, 12), (prompting, "Refunded 5.")])
def test_an_approval_is_decided_without_the_program(function, result):
    left_waiting(function)
    [asked] = parsed("pending", *STORE)
    assert (asked["job"], asked["workspace"]) == ("job", "ops")
    assert "ops / job job" in done("pending", *STORE).stdout
    assert "has its workflow" in done("approve", asked["id"], *STORE).stderr
    assert_error(run("deny", asked["id"], *STORE), 3, "decided")
    assert result_of("wait", APP, "job") == result


def test_a_denial_reaches_the_workflow_and_the_audit():
    left_waiting(paying)
    [asked] = parsed("pending", *STORE)
    assert asked["id"] in done("jobs", "show", "job", *STORE).stdout
    assert_error(run("approve", asked["id"], "--remember", "user", *STORE), 2, "--remember workspace")
    done("deny", asked["id"], "--reason", "Too much.", "--by", "finance", *STORE)
    assert_error(run("jobs", "wait", APP, "job"), 1, "DeniedError", "Too much.")
    assert parsed("sql", "SELECT decided_by FROM steps", *STORE) == [{"decided_by": "finance"}]


def test_a_backup_holds_jobs_that_can_go_on():
    left_waiting(paying)
    done("backup", "copy", *STORE)
    findings = json.loads(run("doctor", "--store", "copy", "--json").stdout)
    assert [it["status"] for it in findings if it["check"] in ("store", "erasure")] == ["ok"]
    [asked] = parsed("pending", "--store", "copy")
    done("approve", asked["id"], "--store", "copy")
    assert result_of("wait", f"{__name__}:make_copy", "job") == 12
    assert parsed("pending", *STORE) == [asked]


def test_ctrl_c_leaves_a_job_that_a_worker_finishes():
    with launched("jobs", "start", APP, "listen", "--name", "job") as starter:
        assert starter.stderr.readline() == "The job is job.\n"
        comes_to("waiting")
        press_ctrl_c(starter)
        assert (starter.communicate(), starter.returncode) == (("", "Interrupted.\n"), 130)
    with launched("worker", APP) as worker:
        for word in ("1", "2"):
            done("jobs", "signal", "job", "word", word, *STORE)
        comes_to("completed")
        press_ctrl_c(worker) if WINDOWS else worker.terminate()
        assert worker.wait() == 0
    assert parsed("jobs", "show", "job", *STORE)["result"] == [1, 2]
