"""Maps, child workflows, gathers and races, and what a retry runs again."""

import asyncio
from collections import Counter
from contextlib import suppress

import pytest

from agents_kit import InvalidInputError, InvalidStateError, LimitError
from agents_kit.workflows import workflow
from tests.workflows.jobs import reaches, replayed, steps_of


class Work:
    """A step that counts its calls, and fails for the items in `bad`."""

    def __init__(self, *bad):
        self.bad, self.calls = set(bad), Counter()
        self.running = self.most = 0

    async def __call__(self, item: int) -> int:
        self.calls[item] += 1
        self.running += 1
        self.most = max(self.most, self.running)
        await asyncio.sleep(0.002 * (item % 5))
        self.running -= 1
        if item in self.bad:
            raise ValueError(item)
        return item * 2

    @property
    def repeated(self):
        return {item for item, count in self.calls.items() if count > 1}


def through_child(work):
    @workflow
    async def child(flow, item: int) -> int:
        return await flow.step(work, item)

    return child


either = pytest.mark.parametrize("wrap", [lambda work: work, through_child], ids=["step", "workflow"])


@either
async def test_a_map_keeps_order_and_bound(office, wrap):
    work = Work()

    @workflow
    async def flow_(flow):
        results = await flow.map(wrap(work), range(40), concurrency=4), await flow.map(work, [])
        await flow.wait_for("go")
        return results

    assert await replayed(office, flow_) == [[item * 2 for item in range(40)], []]
    assert 1 < work.most <= 4
    assert not work.repeated


@either
async def test_a_failure_stops_a_map_and_a_retry_runs_only_what_is_missing(office, wrap):
    work = Work(5)

    @workflow
    async def flow_(flow):
        return await flow.map(wrap(work), range(100), concurrency=3)

    job = await office.start(flow_)
    with pytest.raises(ValueError, match="5"):
        await job.wait()
    assert len(work.calls) < 100
    work.bad.clear()
    with pytest.raises(ValueError, match="5"):
        await office.run(flow_)
    await job.retry()
    assert await job.wait() == [item * 2 for item in range(100)]
    assert work.repeated == {5}
    with pytest.raises(InvalidStateError, match="has completed"):
        await job.retry()


@either
async def test_collected_failures_can_be_retried(office, wrap):
    work = Work(1, 3)

    @workflow
    async def flow_(flow):
        return list(map(repr, await flow.map(wrap(work), range(4), return_exceptions=True)))

    job = await office.start(flow_)
    assert await job.wait() == ["0", "ValueError(1)", "4", "ValueError(3)"]
    work.bad.remove(1)
    await job.retry()
    assert await job.wait() == ["0", "2", "4", "ValueError(3)"]
    assert work.repeated == {1, 3}


async def test_a_retry_leaves_a_failure_that_the_workflow_went_on_from(office):
    work = Work(1, 3)

    @workflow
    async def flow_(flow):
        try:
            first = await flow.step(work, 1)
        except ValueError:
            first = await flow.step(work, 2)
        return first, await flow.step(work, 3)

    job = await office.start(flow_)
    await reaches(job, "failed")
    work.bad.clear()
    await job.retry()
    assert await job.wait() == [4, 6]
    assert work.repeated == {3}


async def test_a_retry_passes_by_the_steps_that_answered_the_failure(office):
    work, told = Work(1), []

    @workflow
    async def flow_(flow):
        try:
            await flow.step(work, 1)
        except ValueError as error:
            await flow.step(told.append, "failed")
            raise RuntimeError("gave up") from error
        await flow.step(told.append, "done")

    job = await office.start(flow_)
    await reaches(job, "failed")
    await job.retry()
    await reaches(job, "failed")
    work.bad.clear()
    await job.retry()
    await job.wait()
    assert (work.calls[1], told) == (3, ["failed", "done"])


async def test_a_failed_gather_lets_its_other_steps_end_and_retries_every_failure(office):
    work = Work(0, 3)

    @workflow
    async def flow_(flow):
        return await asyncio.gather(*(flow.step(work, item) for item in range(5)))

    job = await office.start(flow_)
    await reaches(job, "failed")
    work.bad.clear()
    await job.retry()
    assert await job.wait() == [0, 2, 4, 6, 8]
    assert work.repeated == {0, 3}


async def test_a_retry_runs_what_a_task_group_cancelled(office):
    work, is_quick = Work(0), False

    async def slow() -> str:
        await asyncio.sleep(0 if is_quick else 60)
        return "slow"

    @workflow
    async def flow_(flow):
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(flow.step(slow)), group.create_task(flow.step(work, 0))]
        return [task.result() for task in tasks]

    job = await office.start(flow_)
    with pytest.raises(ExceptionGroup):
        await job.wait()
    assert await steps_of(job) == [("slow", "unknown"), ("Work", "failed")]
    work.bad.clear()
    is_quick = True
    await job.retry()
    assert await job.wait() == ["slow", 0]


@pytest.mark.parametrize("cancels", [False, True])
async def test_a_race_keeps_its_winner(office, cancels):
    winners, calls = [], []

    async def run(name: str, seconds: float) -> str:
        calls.append(name)
        await asyncio.sleep(seconds)
        return name

    @workflow
    async def flow_(flow):
        async def hare():
            await flow.step(run, "nap", 0)
            return await flow.step(run, "hare", 0)

        tasks = [asyncio.create_task(flow.step(run, "tortoise", 0.5)), asyncio.create_task(hare())]
        done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        winners.append([task.result() for task in done])
        for task in pending if cancels else ():
            task.cancel()
        await flow.wait_for("go")

    await replayed(office, flow_)
    assert len(winners) > 1
    assert all(each == winners[0] for each in winners)
    assert sorted(calls) == ["hare", "nap", "tortoise"]


async def test_a_step_under_the_workflow_s_own_timeout_takes_the_same_path_again(office):
    calls = []

    async def hang():
        calls.append(1)
        await asyncio.Event().wait()

    @workflow
    async def flow_(flow):
        with suppress(TimeoutError):
            async with asyncio.timeout(0.5):
                return await flow.step(hang)
        await flow.wait_for("go")
        return "gave up"

    assert (await replayed(office, flow_), calls) == ("gave up", [1])


async def test_children_nest_to_a_limit(office):
    @workflow
    async def factorial(flow, n: int) -> int:
        return 1 if n == 0 else n * await flow.step(factorial, n - 1)

    assert await office.run(factorial, 10) == 3_628_800
    with pytest.raises(LimitError, match="nested"):
        await office.run(factorial, 1000, name="deep")


@pytest.mark.parametrize(("items", "concurrency"), [({1}, 1), ("ab", 1), (5, 1), ([1], 0)])
async def test_a_bad_map_is_refused(office, items, concurrency):
    @workflow
    async def flow_(flow):
        await flow.map(repr, items, concurrency=concurrency)

    with pytest.raises(InvalidInputError):
        await office.run(flow_)


async def test_a_map_shows_its_progress_in_a_terminal(office, capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)

    @workflow
    async def flow_(flow):
        await flow.map(asyncio.sleep, [0.1] * 6, concurrency=1)

    await office.run(flow_)
    assert "map(sleep): 100%" in (shown := capsys.readouterr().err)
    assert "6 of 6" in shown
