"""A job among shutdown, recovery, other agents, routines and deletion."""

import asyncio
import time

import pytest

from agents_kit import (
    AbortedError,
    BusyError,
    ClosedError,
    InvalidInputError,
    InvalidStateError,
    NotFoundError,
    sync,
)
from agents_kit.routines import Event, Interval, Prompt, StartWorkflow
from agents_kit.workflows import step, workflow
from providers_kit.testing import ScriptedModel
from storage_kit import Batch, SqliteStateStoreConfig, StateStore
from tests.support.waiting import until
from tests.workflows.jobs import reaches


@workflow
async def add(flow, *numbers: int) -> int:
    return await flow.step(sum, numbers)


def gated(gate, calls):
    @step(idempotent=True)
    async def pass_gate() -> None:
        calls.append(1)
        await gate.wait()

    @workflow
    async def gated(flow):
        await flow.step(pass_gate)
        return "through"

    return gated


async def test_shutdown_stops_a_long_job_between_steps(office):
    done = []

    def send(number: int) -> None:
        time.sleep(0.01)
        done.append(number)

    @workflow
    async def flow_(flow):
        for number in range(300):
            await flow.step(send, number)

    await office.reopen(lifecycle_timeout=3)
    waiting = asyncio.create_task(office.run(flow_))
    await until(lambda: done)
    await office.reopen()
    with pytest.raises(ClosedError):
        await waiting
    assert len(done) < 300
    await office.run(flow_)
    assert done == list(range(300))


async def test_shutdown_lets_a_short_job_finish(office):
    await office.reopen(lifecycle_timeout=30)
    await office.start(add, 1, 2)
    assert [it.status for it in await (await office.reopen()).list_jobs()] == ["completed"]


async def test_shutdown_does_not_wait_for_a_workflow_that_ignores_it(office):
    began = asyncio.Event()

    @workflow
    async def stubborn(flow):
        while True:
            began.set()
            try:
                await asyncio.sleep(60)
            except asyncio.CancelledError:
                continue

    await office.start(stubborn)
    await began.wait()
    assert [it.status for it in await (await office.reopen()).list_jobs()] == ["interrupted"]


async def test_one_of_many_agents_runs_a_job_and_cancelling_a_wait_stops_nothing(office):
    flow_ = gated(gate := asyncio.Event(), calls := [])
    workspaces = [await office.open() for _ in range(3)]
    jobs = await asyncio.gather(*(it.start_workflow(flow_, name="job") for it in workspaces))
    waits = [asyncio.create_task(job.wait()) for job in jobs]
    await until(lambda: calls)
    for wait in waits:
        wait.cancel()
    gate.set()
    assert [await job.wait() for job in jobs] == ["through"] * 3
    assert calls == [1]


async def test_recover_and_repair_take_up_interrupted_jobs(office):
    flow_ = gated(gate := asyncio.Event(), calls := [])
    first, second = [await office.start(flow_, name=name) for name in "ab"]
    await until(lambda: len(calls) == 2)
    await office.reopen()
    assert [(it.status, "'gated'" in it.detail) for it in await office.agent.recover()] == [
        ("skipped", True)
    ] * 2
    await office.reopen(workflows=[flow_])
    gate.set()
    problem = next(it for it in await office.agent.diagnose() if it.job_id == first.id)
    assert [(problem.kind, it.outcome) for it in await office.agent.repair(problem)] == [
        ("interrupted", "resumed")
    ]
    assert [(it.job_id, it.status) for it in await office.agent.recover()] == [(second.id, "completed")]
    assert await (await office.workspace.get_job("a")).wait() == "through"


async def test_a_suspended_agent_starts_no_job_but_cancels_one(office):
    job = await office.start(gated(asyncio.Event(), []))
    await office.agent.suspend()
    with pytest.raises(BusyError):
        await office.start(add, name="other")
    await job.cancel()
    assert (await job.info()).status == "cancelled"


async def test_events_follow_a_job_from_another_agent_and_go_on_from_a_position(office):
    await office.start(gated(gate := asyncio.Event(), []))
    job, seen = await (await office.open()).get_job("job"), []
    async for event in job.events():
        seen.append(event)
        if event.type == "step_start":
            gate.set()
    assert [it.type for it in seen] == ["job_start", "step_start", "step_end", "job_end"]
    assert [it async for it in job.events(after=seen[1].position)] == seen[2:]
    with pytest.raises(InvalidInputError):
        await anext(job.events(after=-1))


async def test_a_routine_starts_a_workflow(office):
    workspace = await office.reopen(workflows=[add])
    working = asyncio.create_task(office.agent.work())
    await workspace.add_routine("heard", trigger=Event("number"), action=Prompt("To be replaced."))
    await workspace.add_routine("heard", trigger=Event("number"), action=StartWorkflow(add, args=[1]))
    await workspace.add_routine("timed", trigger=Interval(0.05), action=StartWorkflow("add", args=[2, 3]))
    [fired], [repeat] = [await workspace.emit_event("number", 41, idempotency_key="k") for _ in range(2)]
    assert fired.job_id == repeat.job_id
    assert await (await workspace.get_job(fired.job_id)).wait() == 42
    timed = (await until(lambda: workspace.list_routine_runs("timed")))[-1]
    assert await (await workspace.get_job(timed.job_id)).wait() == 5
    assert [run.status for run in await workspace.list_routine_runs("heard")] == ["completed"]
    assert [it.name for it in await workspace.list_routines()] == ["heard", "timed"]
    await office.agent.shutdown()
    await working


async def test_a_routine_skips_while_its_job_is_open(office):
    action = StartWorkflow("elsewhere")
    await office.workspace.add_routine("r", trigger=Event("e"), action=action, overlap="skip")
    assert [(await office.workspace.emit_event("e"))[0].status for _ in range(2)] == ["queued", "skipped"]


@pytest.mark.parametrize("what", ["job", "workspace"])
async def test_deleting_erases_the_job(office, what):
    @workflow
    async def flow_(flow, text: str):
        await flow.step(str.upper, text)
        await flow.prompt("prompt-quince")
        await flow.step(step(len, approval=True), "asked-quince")

    workspace = await office.reopen(ScriptedModel("reply-quince"))
    job = await office.start(flow_, "argument-quince", name="name-quince")
    await until(office.agent.pending)
    await job.signal("unheard", "signal-quince")
    await reaches(job, "waiting")
    waiting = asyncio.create_task(job.wait())
    assert office.has_on_disk("QUINCE")
    if what == "job":
        report = await workspace.delete_job("name-quince")
        assert await workspace.list_jobs() == await workspace.list_conversations() == []
    else:
        report = await office.agent.delete_workspace(workspace.id, expected_revision=1)
    with pytest.raises((AbortedError, NotFoundError)):
        await waiting
    assert not (report.left or office.has_on_disk("quince") or office.has_on_disk("QUINCE"))
    assert await office.agent.pending() == await office.agent.recover() == []


async def test_a_running_job_keeps_its_workspace_from_being_deleted(office):
    await office.start(gated(asyncio.Event(), []))
    with pytest.raises(BusyError, match="job_"):
        await office.agent.delete_workspace(office.workspace.id, expected_revision=1)
    await office.workspace.delete_job("job")
    assert await office.run(add, 1) == 1


def test_the_blocking_api_runs_jobs(tmp_path):
    with sync.open_agent(tmp_path, provider=ScriptedModel(), embedder=None) as agent:
        job = agent.workspace("ops").start_workflow(add, 1, 2, name="sum")
        assert job.wait() == job.info().result == 3
        assert [event.type for event in job.events()][-1] == "job_end"


@pytest.mark.parametrize(
    ("part", "damage"),
    [
        ("/job/", b"{"),
        ("/log/0000000002", b"["),
        ("/log/0000000002", b'[{"type":"dropped","at":1,"step":99}]'),
    ],
)
async def test_a_damaged_job_says_so_and_can_be_deleted(office, part, damage):
    @workflow
    async def flow_(flow, text: str):
        await flow.wait_for("go")

    await reaches(await office.start(flow_, "quince"), "waiting")
    async with await StateStore.connect(SqliteStateStoreConfig(path=office.folder)) as store:
        [key] = [entry.key for entry in await store.scan("of/") if part in entry.key]
        await store.commit(Batch(puts={key: damage}))
    with pytest.raises(InvalidStateError, match="job_"):
        await office.run(flow_, "quince")
    await office.workspace.delete_job("job")
    assert not office.has_on_disk("quince")
    assert await office.run(add, 1) == 1


async def test_a_name_cannot_stand_for_another_job_s_id(office):
    job = await office.start(add, 1)
    with pytest.raises(InvalidInputError, match="is an id"):
        await office.start(add, 1, name=job.id)
