"""Jobs in flight while their code changes."""

import asyncio
from functools import partial

import pytest

from agents_kit import InvalidStateError
from agents_kit.workflows import workflow
from tests.workflows.jobs import reaches

calls = []


@pytest.fixture(autouse=True)
def _no_calls_yet():
    calls.clear()


def pay(amount: int) -> int:
    calls.append(amount)
    return amount


def audit(amount: int) -> None:
    calls.append("audit")


def version(body):
    @workflow(name="order")
    async def order(flow):
        try:
            paid = await body(flow)
        except Exception:
            paid = await flow.step(audit, 0)
        await flow.wait_for("go")
        return paid

    return order


def in_turn(*amounts):
    async def body(flow):
        return [await flow.step(pay, amount) for amount in amounts]

    return body


def at_once(*amounts):
    return lambda flow: asyncio.gather(*(flow.step(pay, amount) for amount in amounts))


def mapped(*amounts):
    return lambda flow: flow.map(pay, amounts)


def bound(*amounts):
    return lambda flow: asyncio.gather(*(flow.step(partial(pay, amount)) for amount in amounts))


def in_child(name):
    return lambda flow: flow.step(workflow(in_turn(1, 2), name=name))


async def retyped(flow):
    def pay(amount: int) -> list[str]:
        calls.append(amount)

    return await flow.step(pay, 1)


async def change(office, old, new):
    await reaches(await office.start(version(old)), "waiting")
    await office.reopen()
    calls.clear()
    return await office.start(version(new))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (in_turn(1, 2), in_turn(1, 3)),
        (in_turn(1, 2), in_turn(0, 1, 2)),
        (in_turn(1, 2), in_turn(2, 1)),
        (in_turn(1, 2), at_once(1, 3)),
        (at_once(1, 2), at_once(1, 3)),
        (bound(1, 2), bound(1, 3)),
        (mapped(1, 2), mapped(1, 3)),
        (in_turn(1, 2), mapped(1, 2)),
        (mapped(1, 2), in_turn(1, 2)),
        (in_turn(1, 2), in_child("new")),
        (in_child("old"), in_child("new")),
        (in_turn(1, 2), retyped),
    ],
)
async def test_code_that_does_not_fit_runs_nothing_and_the_job_goes_on_once_it_is_right(office, old, new):
    job = await change(office, old, new)
    with pytest.raises(InvalidStateError, match="pay"):
        await job.wait()
    assert (await job.info()).status == "blocked"
    assert [problem.job_id for problem in await office.agent.diagnose()] == [job.id]
    await job.signal("go")
    assert await office.run(version(old)) == [1, 2]
    assert calls == []


async def with_audit(flow):
    await flow.step(audit, 1)
    return await in_turn(1, 2)(flow)


async def by_keyword(flow):
    return [await flow.step(pay, amount=1), await flow.step(pay, amount=2)]


@pytest.mark.parametrize(
    ("old", "new", "new_calls", "result"),
    [
        (in_turn(1, 2), with_audit, ["audit"], [1, 2]),
        (with_audit, in_turn(1, 2), [], [1, 2]),
        (in_turn(1, 2), in_turn(1, 2, 3), [3], [1, 2, 3]),
        (in_turn(1, 2), by_keyword, [], [1, 2]),
        (in_turn(1, 2), at_once(2, 1), [], [2, 1]),
        (at_once(1, 2), at_once(3, 2, 1), [3], [3, 2, 1]),
    ],
)
async def test_code_that_fits_runs_only_what_is_new(office, old, new, new_calls, result):
    job = await change(office, old, new)
    await job.signal("go")
    assert (await job.wait(), calls) == (result, new_calls)


async def test_a_worker_with_the_right_code_takes_up_a_blocked_job(office):
    job = await change(office, in_turn(1), in_turn(2))
    await reaches(job, "blocked")
    await job.signal("go")
    await office.open(workflows=[version(in_turn(1))])
    working = asyncio.create_task(office.agent.work())
    await reaches(job, "completed")
    await office.agent.shutdown()
    await working
    assert (await job.wait(), calls) == ([1], [])
