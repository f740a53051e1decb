"""What would go wrong in silence is refused, or named."""

import asyncio
import subprocess
import threading
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from functools import partial

import pytest
from pydantic import BaseModel, Field, field_validator

from agents_kit import Allow, InvalidInputError, InvalidStateError, ToolContext, open_agent
from agents_kit.routines import Event, StartWorkflow
from agents_kit.workflows import step, workflow
from providers_kit.testing import ScriptedModel, call
from tests.support.waiting import until
from tests.workflows.jobs import reaches, replayed, steps_of


class Approve(BaseModel):
    reason: str


class Reject(BaseModel):
    reason: str


class Appeal(Reject):
    level: int = 1


class Price(BaseModel):
    cents: int

    @field_validator("cents")
    @classmethod
    def _from_euros(cls, euros):
        return euros * 100


class Reading(BaseModel):
    value: float
    scratch: str = Field(default="", exclude=True)


def returning(annotation, value):
    def produce():
        return value

    produce.__annotations__["return"] = annotation

    @workflow
    async def job(flow):
        return repr(await flow.step(produce))

    return job


@pytest.mark.parametrize(
    ("annotation", "value", "cause"),
    [
        (Approve | Reject, Reject(reason="fraud"), "a Reject would come back as a Approve"),
        (dict[str, list[Approve | Reject]], {"a": [Reject(reason="fraud")]}, "a Reject would come back"),
        (Price, Price(cents=2), "a validator alters its int"),
        (int, None, "is a NoneType that does not fit its annotation"),
    ],
)
async def test_a_result_that_would_change_is_refused(office, annotation, value, cause):
    with pytest.raises(InvalidInputError, match=f"'produce'.*{cause}"):
        await office.run(returning(annotation, value))


async def test_a_result_may_come_back_as_its_annotated_type(office):
    assert await office.run(returning(Reject, Appeal(reason="x")), name="a") == "Reject(reason='x')"
    reading = Reading(value=1, scratch="x")
    assert await office.run(returning(Reading, reading), name="b") == repr(Reading(value=1))
    assert await office.run(returning(list[float], [float("nan")]), name="c") == "[nan]"


async def test_an_argument_that_cannot_be_copied_is_named(office):
    @workflow
    async def job(flow):
        await flow.step(lambda lock: None, threading.Lock())

    with pytest.raises(InvalidInputError, match=r"argument 'lock'.*cannot be copied"):
        await office.run(job)


def sending(*steps):
    @workflow(name="notify")
    async def notify(flow):
        results = [await flow.step(each, "ann") for each in steps]
        await flow.wait_for("go")
        return results

    return notify


async def test_a_method_of_another_class_is_another_step(office):
    sent = []

    class Mail:
        def send(self, to: str) -> str:
            sent.append(type(self).__name__)
            return sent[-1]

    class Sms(Mail):
        pass

    await reaches(await office.start(sending(Mail().send)), "waiting")
    await office.reopen()
    job = await office.start(sending(Sms().send, Mail().send))
    await job.signal("go")
    assert await job.wait() == ["Sms", "Mail"] and sent == ["Mail", "Sms"]


@pytest.mark.parametrize("added", [lambda to: "order", lambda to: 2, lambda to: to.upper()])
async def test_a_lambda_does_not_get_the_result_of_another(office, added):
    await reaches(await office.start(sending(lambda to: 1)), "waiting")
    await office.reopen()
    with pytest.raises(InvalidStateError, match="<lambda>"):
        await office.run(sending(added, lambda to: 1))
    job = await office.start(sending(lambda to: 1))
    await job.signal("go")
    assert await job.wait() == [1]


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    @step(approval=True)
    def refund(order: int, cents: int) -> None:
        paid.append(order)

    return refund


async def test_a_step_that_needs_approval_cannot_run_unasked(office, refund, paid):
    @workflow
    async def through_a_lambda(flow):
        await flow.map(lambda order: refund(order, 5), [1, 2])

    @workflow
    async def directly(flow):
        refund(1, 5)

    for function in (through_a_lambda, directly):
        with pytest.raises(InvalidStateError, match="'refund' needs approval"):
            await office.run(function, name=function.__name__)
    refund(3, 5)
    assert paid == [3]


async def test_a_remembered_approval_answers_the_other_items_of_a_map(office, refund, paid):
    @workflow
    async def refunds(flow):
        await flow.map(partial(refund, cents=5), [1, 2, 3], concurrency=2)

    async def both_ask():
        return len(await office.agent.pending()) == 2

    job = await office.start(refunds)
    await until(both_ask)
    await office.agent.decide((await office.agent.pending())[0], Allow(remember="conversation"))
    await job.wait()
    assert sorted(paid) == [1, 2, 3]


async def test_a_step_that_a_failure_cancelled_half_way_is_named_before_a_retry(office):
    began = asyncio.Event()

    async def charge() -> None:
        began.set()
        await asyncio.Event().wait()

    async def reserve() -> None:
        await began.wait()
        raise ValueError("sold out")

    @workflow
    async def order(flow):
        async with asyncio.TaskGroup() as group:
            group.create_task(flow.step(charge))
            group.create_task(flow.step(reserve))

    job = await office.start(order)
    with pytest.raises(ExceptionGroup, match=r"may have had their effect: charge\."):
        await job.wait()
    assert await steps_of(job) == [("charge", "unknown"), ("reserve", "failed")]


class Reason(Enum):
    LATE = 1


@dataclass(frozen=True)
class RefusedError(Exception):
    reason: Reason
    day: date
    amount: Decimal


async def test_an_exception_keeps_typed_attributes_at_a_replay(office):
    def refuse():
        raise RefusedError(Reason.LATE, date(2026, 1, 2), Decimal("1.10"))

    def run():
        raise subprocess.CalledProcessError(2, ["make"], stderr=b"\xff no rule")

    @workflow
    async def job(flow):
        try:
            await flow.step(refuse)
        except RefusedError as error:
            refused = (error.reason, error.day, error.amount)
        try:
            await flow.step(run)
        except subprocess.CalledProcessError as error:
            output = error.stderr
        await flow.wait_for("go")
        return refused == (Reason.LATE, date(2026, 1, 2), Decimal("1.10")) and output == b"\xff no rule"

    assert await replayed(office, job) is True


async def test_waiting_in_an_agent_without_the_workflow_says_so(office, caplog):
    await reaches(await office.start(sending()), "waiting")
    job = await (await office.reopen()).get_job("job")
    waiting = asyncio.create_task(job.wait())

    async def has_warned():
        return "has the workflow 'notify'" in caplog.text

    await until(has_warned)
    await office.start(sending())
    await job.signal("go")
    assert await waiting == []


async def test_a_job_whose_event_has_a_bad_payload_fails_and_holds_up_no_other(office):
    @workflow
    async def double(flow, number: int) -> int:
        return 2 * number

    workspace = await office.reopen(workflows=[double])
    await workspace.add_routine("r", trigger=Event("e"), action=StartWorkflow(double), overlap="skip")
    [bad] = await workspace.emit_event("e", "many")
    with pytest.raises(InvalidInputError, match="'number' does not fit"):
        await (await workspace.get_job(bad.job_id)).wait()
    [good] = await workspace.emit_event("e", 21)
    assert await (await workspace.get_job(good.job_id)).wait() == 42


async def test_no_job_stores_the_agents_credentials(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "made-up-provider-key")

    @workflow
    async def use(flow, text: str):
        await flow.step(step(len, approval=True), key)

    async with open_agent(tmp_path, model="openai/gpt-4o", embedder=None) as agent:
        workspace = await agent.workspace("w")
        with pytest.raises(InvalidInputError, match="credentials"):
            await workspace.start_workflow(use, key)
        job = await workspace.start_workflow(use, "plain")
        with pytest.raises(InvalidInputError, match="credentials"):
            await job.signal("key", {"key": key})
        await agent.decide((await until(agent.pending))[0], Allow())
        await job.wait()
    assert not any(key.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


async def test_what_tools_keep_in_a_prompts_own_conversation_is_closed(office):
    closed = []

    class Session:
        def close(self):
            closed.append(self)

    def browse(context: ToolContext) -> str:
        """Open a page."""
        context.resource(Session)
        return "opened"

    @workflow
    async def job(flow):
        await flow.prompt("Browse.")
        await flow.prompt("Browse.", conversation="kept")

    await office.reopen(ScriptedModel(call("browse"), "Done.", call("browse"), "Done."), tools=[browse])
    await office.run(job)
    assert len(closed) == 1
