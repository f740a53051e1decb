import asyncio
import random
import re

import pytest

from agents_kit import Failure, open_agent, sync
from agents_kit._api.handle import target_of
from agents_kit._display.handles import current_html, current_job_html
from agents_kit._display.values import list_html
from agents_kit.workflows import JobInfo, StepInfo, step, workflow
from providers_kit.testing import ScriptedModel
from tests.notebooks.test_html import MARKUP, assert_inert
from tests.support.waiting import until

DAY = 86_400


def opened(folder, *steps):
    return open_agent(folder, provider=ScriptedModel(*steps), embedder=None)


async def rests(workspace, status):
    """Until the newest job has stored this status. `info` also says "waiting" of a brief pause."""

    async def has_status():
        return (await workspace.list_jobs())[-1].status == status

    await until(has_status)


def rows(html):
    """The text of each row but the header."""
    return [" ".join(re.sub("<[^>]*>", " ", row).split()) for row in re.findall("(?s)<tr.*?</tr>", html)[1:]]


def bars(html):
    """The start and width of each row's bar, in percent."""
    found = re.findall(r"left:(-?[\d.]+)%;width:(-?[\d.]+)%", html.partition("<tbody")[2])
    return [(float(left), float(width)) for left, width in found]


def made(id, start, end, **fields):
    fields = {"name": f"s{id}", "turn": 0, "kind": "step", "status": "completed", **fields}
    return StepInfo(id=id, started_at=start, ended_at=end, **fields)


def shown(steps, status="completed"):
    end = max(it.ended_at or it.started_at for it in steps)
    names = {"id": "job_1", "workspace_id": "w", "name": "job", "workflow": "work"}
    return JobInfo(**names, status=status, created_at=0, updated_at=end, steps=steps)._repr_html_()


async def test_a_job_shows_nesting_attempts_errors_and_what_it_waits_for(tmp_path):
    faults = [OSError("Busy.")]

    @step(retries=1, retry_delay=0)
    def fetch(number: int) -> int:
        if number == 1:
            raise KeyError("no such ticket")
        if faults:
            raise faults.pop()
        return number

    @step(approval=True)
    def refund(cents: int):
        pass

    @workflow
    async def handle(flow, number: int):
        await flow.step(fetch, number)

    @workflow
    async def desk(flow):
        await flow.map(handle, [0, 1], concurrency=1, return_exceptions=True)
        await asyncio.gather(flow.step(refund, 12), flow.sleep(DAY))

    async with opened(tmp_path) as agent:
        job = await (workspace := await agent.workspace("w")).start_workflow(desk)
        await until(agent.pending)
        await rests(workspace, "waiting")
        html, [approval] = await current_job_html(job), await agent.pending()
    expected = [
        r"map\(handle\) completed .* 1 completed, 1 failed",
        r"handle \[1\] failed \S+ \w+",
        "fetch failed .* 2 attempts KeyError: .*no such ticket.*",
        r"handle \[0\] completed .*",
        "fetch completed .* 2 attempts",
        rf"refund waiting refund\(cents=12\) waiting Needs approval · {approval.id}",
        "sleep waiting until .* UTC",
    ]
    for pattern, row in zip(expected, rows(html), strict=True):
        assert re.fullmatch(pattern, row)
    assert re.findall(r"padding-left:([\d.]+)em", html) == ["0", "1.1", "2.2", "1.1", "2.2", "0", "0"]


async def test_a_jobs_text_stays_text(tmp_path):
    @step(name=MARKUP, approval=True)
    def ask(text: str):
        pass

    @workflow(name=MARKUP)
    async def broken(flow):
        raise ValueError(MARKUP * 9)

    @workflow(name=f"{MARKUP}2")
    async def waiting(flow):
        await asyncio.gather(flow.step(broken), flow.step(ask, MARKUP), return_exceptions=True)

    @workflow
    async def done(flow):
        return (await flow.prompt("Hi.", name=MARKUP)).output

    async with opened(tmp_path, MARKUP) as agent:
        workspace = await agent.workspace("w")
        for function, status in ((broken, "failed"), (waiting, "waiting"), (done, "completed")):
            job = await workspace.start_workflow(function, name=MARKUP + status)
            await rests(workspace, status)
            assert_inert(job._repr_html_())
            assert_inert((await job.info())._repr_html_())
        for html in (list_html(await workspace.list_jobs()), await current_html(target_of(workspace))):
            assert_inert(html)
            assert [row.split()[-1] for row in rows(html)[:3]] == ["failed", "waiting", "completed"]


def test_outside_a_notebook_a_handle_claims_no_status(tmp_path):
    @workflow
    async def quick(flow):
        await flow.now()

    with sync.open_agent(tmp_path, provider=ScriptedModel(), embedder=None) as agent:
        job = agent.workspace("w").start_workflow(quick, name="week-52")
        job.wait()
        assert "week-52" in job._repr_html_() and "running" not in job._repr_html_()
        assert rows(job.info()._repr_html_())[0].startswith("now completed")


def test_a_large_map_is_summed_up_with_its_failures_first():
    steps = [made(1, 0, 100, kind="map")]
    for turn in range(10_000):
        fault = {"status": "failed", "error": Failure(kind="OSError", message="x" * 50_000)}
        fields = fault if turn % 500 == 499 else {}
        steps.append(
            made(turn + 2, turn / 100, turn / 100 + 0.01, parent=1, turn=turn, name="item", **fields)
        )
    html = shown(steps)
    whole, *items, rest = rows(html)
    assert whole.endswith("9,980 completed, 20 failed") and rest.endswith("9,980 completed, 10 failed")
    assert [row.split()[1:3] for row in items] == [[f"[{turn}]", "failed"] for turn in range(499, 5000, 500)]
    assert len(html) < 40_000


def test_a_long_sequence_keeps_its_ends_and_its_failure():
    steps = [made(id, id, id + 1, status="failed" if id == 500 else "completed") for id in range(1, 1001)]
    names = [row.split()[0] for row in rows(shown(steps))]
    assert [names[0], *names[15:18], names[-1]] == ["s1", "484", "s500", "486", "s1000"]


@pytest.mark.parametrize("sleeps", [1, 10])
def test_steps_stay_wide_beside_sleeps_of_a_day(sleeps):
    steps = []
    for day in range(sleeps + 1):
        steps.append(made(2 * day + 1, day * DAY, day * DAY + 1))
        steps.append(made(2 * day + 2, day * DAY + 1, (day + 1) * DAY, kind="sleep"))
    html = shown(steps[:-1])
    assert sum(width for _, width in bars(html)[::2]) > 60
    assert html.partition("<tbody")[2].count("gradient") == sleeps and "not to scale" in html


def test_without_a_long_wait_bars_are_to_scale():
    html = shown([made(1, 0, 100), made(2, 100.001, 300, kind="sleep"), made(3, 300, 400)])
    assert bars(html) == [(0, 25), (25, 50), (75, 25)] and "not to scale" not in html


def test_nothing_is_shown_as_running_in_an_interrupted_job():
    html = shown([made(1, 0, None, status="running"), made(2, 0, 1, status="unknown")], "interrupted")
    assert rows(html) == ["s1 interrupted", "s2 outcome unknown 1.0 s"]


@pytest.mark.parametrize("seed", range(20))
def test_any_tree_is_small_and_its_bars_stay_in_their_track(seed):
    rng, steps, branches = random.Random(seed), [], [None]
    for id in range(1, rng.choice([2, 5, 60, 2000])):
        kind, start = rng.choice(["step", "sleep", "map", "workflow"]), rng.choice([0, 1, DAY]) * rng.random()
        status = rng.choice(["completed", "failed", "running", "waiting", "cancelled"])
        end = rng.choice([None, start, start - 1, start + rng.random(), start + DAY])  # Clocks differ.
        parent = rng.choice([None, branches[-1], rng.choice(branches)])
        steps.append(made(id, start, end, kind=kind, status=status, parent=parent))
        branches += [id] * (kind in ("map", "workflow"))
    html = shown(steps, "running")
    assert len(bars(html)) == len(rows(html)) <= 150
    assert all(left >= 0 and width >= 0 and left + width <= 100.02 for left, width in bars(html))
