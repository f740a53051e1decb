"""Sleeps, signals and approvals, and who takes a job up when they end."""

import asyncio
from datetime import timedelta

import pytest

from agents_kit import (
    Allow,
    ConflictError,
    DeadlineError,
    DeniedError,
    Deny,
    InvalidInputError,
    InvalidStateError,
    Submit,
    tool,
)
from agents_kit.testing import skip_sleep
from agents_kit.workflows import step, workflow
from tests.support.waiting import until
from tests.workflows.jobs import reaches

DAY = 86_400


@workflow
async def listen(flow, count: int = 1, timeout: float | None = None):
    return [await flow.wait_for("word", timeout=timeout) for _ in range(count)]


@workflow
async def nap(flow, seconds: float):
    await flow.sleep(seconds)
    return "awake"


async def test_resting_jobs_hold_no_task(office):
    before = len(asyncio.all_tasks())
    jobs = [await office.start(nap, DAY, name=f"nap {n}") for n in range(20)]
    jobs += [await office.start(listen, name=f"listen {n}") for n in range(20)]
    for job in jobs:
        await reaches(job, "waiting")
    await until(lambda: len(asyncio.all_tasks()) <= before)
    assert (await jobs[0].info()).wake_at == pytest.approx((await jobs[0].info()).created_at + DAY, abs=30)


async def test_a_sleep_ends_without_a_worker_or_a_waiter(office):
    await reaches(await office.start(nap, 1.3), "completed")


async def test_a_sleep_is_not_begun_anew_by_a_restart(office):
    await reaches(job := await office.start(nap, DAY), "waiting")
    wake_at = (await job.info()).wake_at
    await office.reopen()
    await reaches(job := await office.start(nap, DAY), "waiting")
    assert (await job.info()).wake_at == wake_at


async def test_a_test_skips_sleeps_and_timeouts_in_order(office):
    @workflow
    async def flow_(flow):
        start = await flow.now()
        await asyncio.gather(flow.sleep(timedelta(days=1)), flow.sleep(DAY))
        with pytest.raises(DeadlineError, match="'word'"):
            await flow.wait_for("word", timeout=DAY)
        await flow.wait_for("word")
        return (await flow.now() - start).days

    job = await office.start(flow_)
    await skip_sleep(job)
    await skip_sleep(job)
    with pytest.raises(InvalidStateError, match="no timer"):
        await skip_sleep(job)
    await job.signal("word")
    assert await job.wait() == 2


async def test_signals_are_kept_in_order_and_each_is_taken_once(office):
    await office.start(listen, 300)
    elsewhere = await (await office.reopen()).get_job("job")
    for number in [*range(300), 0]:
        assert await elsewhere.signal("word", number, idempotency_key=str(number))
    await elsewhere.signal("another", "unwanted")
    assert await office.run(listen, 300) == list(range(300))
    assert not await elsewhere.signal("word")
    assert await elsewhere.signal("word", 0, idempotency_key="0")
    with pytest.raises(InvalidInputError, match="payload of the signal 'word'"):
        await elsewhere.signal("word", object())


async def test_a_signal_after_the_timeout_is_too_late_though_nobody_was_there(office):
    await reaches(await office.start(listen, 1, 1.5), "waiting")
    job = await (await office.reopen()).get_job("job")
    await asyncio.sleep(1.6)
    await job.signal("word")
    with pytest.raises(DeadlineError):
        await office.run(listen, 1, 1.5)


async def test_a_wait_that_loses_a_race_takes_no_signal(office):
    @workflow
    async def flow_(flow):
        heard = []
        while len(heard) < 4:
            tasks = [asyncio.create_task(flow.wait_for(name)) for name in "ab"]
            done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            heard += [task.result() for task in done]
            for task in pending:
                task.cancel()
        return heard

    await office.start(flow_)
    job = await (await office.reopen()).get_job("job")
    for number, name in enumerate("baab"):
        await job.signal(name, number)
    assert await office.run(flow_) == [0, 1, 2, 3]


@pytest.mark.parametrize("is_resting", [False, True])
async def test_a_waiter_hears_a_signal_from_another_agent(office, is_resting):
    async def busy(flow):
        while not is_resting:
            await flow.step(abs, 1)

    @workflow
    async def flow_(flow):
        working = asyncio.create_task(busy(flow))
        word = await flow.wait_for("word")
        working.cancel()
        return word

    job = await office.start(flow_)
    if is_resting:
        await reaches(job, "waiting")
    await (await (await office.open()).get_job("job")).signal("word", {"by": "ops"})
    assert await job.wait() == {"by": "ops"}


async def test_a_worker_wakes_sleepers_and_takes_signals(office):
    await office.start(nap, 1.5, name="nap")
    await office.start(listen, name="listen")
    await office.reopen(workflows=[nap, listen])
    worker, working = office.agent, asyncio.create_task(office.agent.work())
    client = await office.open()
    await (await client.get_job("listen")).signal("word", 1)
    assert [await (await client.get_job(name)).wait() for name in ("nap", "listen")] == ["awake", [1]]
    await worker.shutdown()
    await working


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def refunding(refunds):
    @step(approval=lambda workspace, arguments: arguments["amount"] > 10)
    def refund(amount: int) -> None:
        refunds.append(amount)

    @workflow
    async def refunding(flow, *amounts: int):
        for amount in amounts:
            await flow.step(refund, amount)

    return refunding


async def test_any_agent_decides_a_step_once(office, refunding, refunds):
    job = await office.start(refunding, 5, 50)
    await office.open()
    [asked] = await until(office.agent.pending)
    assert (asked.tool, asked.arguments, asked.job_id, refunds) == ("refund", {"amount": 50}, job.id, [5])
    with pytest.raises(InvalidInputError, match="does not settle"):
        await office.agent.decide(asked, Submit("yes"))
    decisions = [office.agent.decide(asked, Allow()) for _ in range(4)]
    outcomes = await asyncio.gather(*decisions, return_exceptions=True)
    assert sum(isinstance(outcome, ConflictError) for outcome in outcomes) == 3
    assert not any(it.pending for it in (await job.info()).steps)
    await job.wait()
    assert (refunds, await office.agent.pending()) == ([5, 50], [])


async def test_a_denied_step_raises_and_a_retry_asks_again(office, refunding, refunds):
    job = await office.start(refunding, 50)
    await office.agent.decide((await until(office.agent.pending))[0], Deny("too much"))
    with pytest.raises(DeniedError, match="too much"):
        await job.wait()
    await job.retry()
    await until(office.agent.pending)
    await job.cancel()
    assert (refunds, await office.agent.pending()) == ([], [])


@pytest.mark.parametrize(("scope", "asks_again"), [("conversation", True), ("workspace", False)])
async def test_an_approval_is_remembered(office, refunding, refunds, scope, asks_again):
    job = await office.start(refunding, 50, 60)
    await office.agent.decide((await until(office.agent.pending))[0], Allow(remember=scope))
    await job.wait()
    await reaches(await office.start(refunding, 70, name="next"), "waiting" if asks_again else "completed")
    assert refunds == ([50, 60] if asks_again else [50, 60, 70])


async def test_the_approver_decides_inline(office, refunding, refunds):
    await office.reopen(approver=lambda asked: Allow() if asked.arguments["amount"] < 60 else Deny())
    with pytest.raises(DeniedError):
        await office.run(refunding, 50, 60)
    assert refunds == [50]


async def test_a_tool_keeps_its_approval_as_a_step(office):
    @tool(approval=True)
    def wipe() -> str:
        """Wipe it."""
        return "wiped"

    @workflow
    async def flow_(flow):
        return await flow.step(wipe)

    await office.start(flow_)
    job = await office.agent.decide((await until(office.agent.pending))[0], Allow())
    assert await job.wait() == "wiped"
