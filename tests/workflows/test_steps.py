"""Steps: their results, arguments, exceptions, retries and timeouts, on a first run and on a replay."""

import asyncio
import json
import math
import threading
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial

import httpx
import pytest
from pydantic import BaseModel, Field, SecretStr, ValidationError

from agents_kit import (
    ConflictError,
    DeadlineError,
    InvalidConfigError,
    InvalidInputError,
    InvalidStateError,
    NotFoundError,
    OutcomeUnknownError,
    open_agent,
)
from agents_kit.workflows import step, step_key, workflow
from providers_kit.testing import ScriptedModel
from tests.support.waiting import until
from tests.workflows.jobs import replayed, steps_of


class Ticket(BaseModel):
    number: int = Field(alias="no")
    tags: set[str] = set()


@dataclass
class Price:
    amount: Decimal
    at: datetime


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Ticket, Ticket(no=1, tags={"a", "b"})),
        (list[Price], [Price(Decimal("1.10"), datetime(2026, 1, 1, tzinfo=UTC))]),
        (tuple[int, str], (1, "é\0")),
        (dict[int, bytes], {1: b"\xff\x00"}),
        (float, math.inf),
        (Ticket | None, None),
    ],
)
async def test_a_value_keeps_its_annotated_type(office, kind, value):
    calls, seen = [], []

    def same(given: kind) -> kind:
        calls.append(given)
        return given

    @workflow
    async def flow_(flow, given: kind) -> kind:
        seen.append(await flow.step(same, given))
        await flow.wait_for("go")
        return seen[-1]

    assert await replayed(office, flow_, value) == value
    assert calls == [value]
    assert len(seen) > 1
    assert all(each == value and type(each) is type(value) for each in seen)


async def test_a_result_without_an_annotation_is_json_from_the_first_run(office):
    @workflow
    async def flow_(flow):
        return repr(await flow.step(lambda: {1: (2, 3)}))

    assert await office.run(flow_) == "{'1': [2, 3]}"


def opaque():
    return object()


def mistyped() -> int:
    return "many"


def secret() -> SecretStr:
    return SecretStr("hunter2")


def huge() -> str:
    return "x" * 9_000_000


def broken_text() -> str:
    return "\ud800"


@pytest.mark.parametrize("function", [opaque, mistyped, secret, huge, broken_text])
async def test_a_result_that_cannot_be_stored_names_its_step_and_is_not_tried_again(office, function):
    @workflow
    async def flow_(flow):
        await flow.step(step(function, retries=3))

    with pytest.raises(InvalidInputError, match=f"result of the step '{function.__name__}'"):
        await office.run(flow_)
    [info] = (await (await office.workspace.get_job("job")).info()).steps
    assert info.attempts == 1


async def test_what_cannot_be_stored_is_refused_before_anything_runs(office):
    calls = []

    def connect() -> threading.Thread:
        calls.append("connect")

    @workflow
    async def flow_(flow, _=None):
        with pytest.raises(InvalidInputError, match="result of the step 'connect'"):
            await flow.step(connect)
        with pytest.raises(InvalidInputError, match="argument 'object' of the step 'append'"):
            await flow.map(calls.append, [1, object()])
        with pytest.raises(InvalidInputError, match="was called, and not given"):
            await flow.step(asyncio.sleep(0))

    await office.run(flow_)
    with pytest.raises(InvalidInputError, match="argument '_' of the workflow 'flow_'"):
        await office.start(flow_, object(), name="other")
    assert calls == []


async def test_a_step_cannot_change_the_workflow_s_arguments(office):
    def spoil(items: list[int]) -> int:
        items.append(3)
        return len(items)

    @workflow
    async def flow_(flow):
        items = [1, 2]
        return await flow.step(spoil, items), items

    assert await office.run(flow_) == [3, [1, 2]]


class DeclinedError(Exception):
    def __init__(self, card, *, code):
        super().__init__(f"{card} was declined")
        self.code = code


def invalid():
    try:
        Ticket(no="x")
    except ValidationError as error:
        return error


def http_error():
    request = httpx.Request("GET", "http://127.0.0.1/")
    return httpx.HTTPStatusError("It broke", request=request, response=httpx.Response(500))


class NeedsObjectError(Exception):
    def __init__(self):
        self.thing = object()

    def __str__(self):
        return f"a {type(self.thing).__name__}"


@pytest.mark.parametrize(
    ("error", "detail"),
    [
        (KeyError("k"), lambda error: error.args),
        (DeclinedError("visa", code=51), lambda error: (str(error), error.code)),
        (FileNotFoundError(2, "No such file", "a.txt"), lambda error: (error.errno, error.filename)),
        (OSError(13, "In use", "a", 32, "b"), lambda error: (str(error), error.errno, error.filename2)),
        (OSError(22, "Refused", None, 1225), lambda error: (str(error), error.errno)),
        (json.JSONDecodeError("Bad", "{x", 1), lambda error: (str(error), error.pos)),
        (UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"), lambda error: error.object),
        (invalid(), lambda error: [(it["loc"], it["type"]) for it in error.errors()]),
        (http_error(), str),
        (NeedsObjectError(), str),
        (ExceptionGroup("two", [KeyError(1), OSError("x")]), lambda error: repr(error.exceptions)),
        (NotFoundError("It is gone.", "Look elsewhere."), lambda error: (str(error), error.remedy)),
    ],
    ids=lambda it: type(it).__name__,
)
async def test_an_exception_replays_as_the_same_kind(office, error, detail):
    calls, caught = [], []

    def fail():
        calls.append(1)
        raise error

    @workflow
    async def flow_(flow):
        try:
            await flow.step(fail)
        except type(error) as raised:
            caught.append(detail(raised))
        await flow.wait_for("go")

    await replayed(office, flow_)
    assert calls == [1]
    assert len(caught) > 1
    assert all(each == detail(error) for each in caught)


async def test_a_local_exception_class_is_caught_after_it_is_defined_again(office):
    def build():
        class LocalError(Exception):
            pass

        def fail():
            raise LocalError

        @workflow
        async def flow_(flow):
            try:
                await flow.step(fail)
            except LocalError:
                return await flow.wait_for("go")

        return flow_

    await until(lambda: office.start(build()))
    await office.reopen()
    job = await office.start(build())
    await job.signal("go", "caught")
    assert await job.wait() == "caught"


async def test_wait_raises_the_exception_with_its_traceback_in_any_agent(office):
    def divide(by: int) -> float:
        return 1 / by

    @workflow
    async def flow_(flow):
        await flow.step(divide, 0)

    with pytest.raises(ZeroDivisionError):
        await office.run(flow_)
    job = await (await office.reopen()).get_job("job")
    with pytest.raises(ZeroDivisionError) as raised:
        await job.wait()
    assert "return 1 / by" in str(raised.value.__cause__)
    assert (await job.info()).error.kind == "ZeroDivisionError"


async def test_exit_in_a_step_fails_only_the_step(office):
    def leave():
        raise SystemExit(3)

    @workflow
    async def flow_(flow):
        await flow.step(leave)

    with pytest.raises(RuntimeError, match="SystemExit"):
        await office.run(flow_)


async def test_each_retry_is_stored_and_keeps_the_key(office):
    keys = []

    @step(retries=3, retry_delay=0)
    async def flaky() -> int:
        keys.append(step_key())
        if len(keys) % 3:
            raise ConnectionError(len(keys))
        return len(keys)

    @workflow
    async def flow_(flow):
        return [await flow.step(flaky), await flow.step(flaky)]

    job = await office.start(flow_)
    assert await job.wait() == [3, 6]
    assert keys == [keys[0]] * 3 + [keys[3]] * 3
    assert keys[0] != keys[3]
    failures = [event.error.message async for event in job.events() if event.type == "step_wait"]
    assert failures == ["1", "2", "4", "5"]
    assert [it.attempts for it in (await job.info()).steps] == [3, 3]
    with pytest.raises(InvalidStateError, match="outside a step"):
        step_key()


async def test_retries_are_counted_across_restarts(office):
    calls = []

    @step(retries=2, retry_delay=0.3)
    def failing():
        calls.append(1)
        raise ValueError("no")

    @workflow
    async def flow_(flow):
        await flow.step(failing)

    await office.start(flow_)
    await until(lambda: calls)
    await office.reopen()
    with pytest.raises(ValueError, match="no"):
        await office.run(flow_)
    assert len(calls) == 3


@pytest.mark.parametrize("idempotent", [False, True])
@pytest.mark.parametrize("nap", [asyncio.sleep, time.sleep])
async def test_a_timeout_is_retried_only_if_the_step_is_idempotent(office, idempotent, nap):
    @workflow
    async def flow_(flow):
        await flow.step(step(nap, timeout=0.02, retries=1, retry_delay=0, idempotent=idempotent), 0.4)

    job = await office.start(flow_)
    with pytest.raises(DeadlineError) as raised:
        await job.wait()
    assert isinstance(raised.value, OutcomeUnknownError) != idempotent
    assert (await job.info()).steps[0].attempts == 1 + idempotent


@pytest.mark.parametrize("idempotent", [False, True])
async def test_a_step_that_was_cut_short_runs_again_only_if_idempotent_or_retried(office, idempotent):
    keys = []

    @step(idempotent=idempotent, retries=5)
    async def charge() -> str:
        keys.append(step_key())
        if len(keys) == 1:
            await asyncio.Event().wait()
        return "charged"

    @workflow
    async def flow_(flow):
        return await flow.step(charge)

    await office.start(flow_)
    await until(lambda: keys)
    assert [it.status for it in await (await office.reopen()).list_jobs()] == ["interrupted"]
    job = await office.start(flow_)
    if not idempotent:
        with pytest.raises(OutcomeUnknownError, match="'charge'"):
            await job.wait()
        assert (len(keys), await steps_of(job)) == (1, [("charge", "unknown")])
        await job.retry()
    assert await job.wait() == "charged"
    assert keys == [keys[0]] * 2


async def test_methods_partials_and_built_ins_are_steps(office):
    class Bank:
        @step(idempotent=True)
        def pay(self, amount: int, *notes: str, **tags: int) -> str:
            return f"{amount} {notes} {tags}"

    @workflow
    async def flow_(flow, *amounts: int):
        pay = partial(Bank().pay, amounts[0], x=1)
        return [await flow.step(pay, "a"), await flow.step(max, *amounts), await flow.step(Ticket, no=2)]

    assert await office.run(flow_, 5, 7) == ["5 ('a',) {'x': 1}", 7, {"number": 2, "tags": []}]


async def test_the_flow_is_refused_inside_a_step(office):
    @workflow
    async def flow_(flow):
        async def inner():
            await flow.step(print)

        await flow.step(inner)

    with pytest.raises(InvalidStateError, match="inside a step"):
        await office.run(flow_)


async def test_time_random_numbers_and_ids_are_the_same_at_a_replay(office):
    seen = []

    @workflow
    async def flow_(flow):
        seen.append((await flow.now(), await flow.random(), await flow.uuid(), await flow.uuid()))
        await flow.wait_for("go")

    await replayed(office, flow_)
    [(now, number, first, second)] = set(seen)
    assert len(seen) > 1
    assert now.tzinfo is UTC
    assert 0 <= number < 1
    assert first != second


async def test_a_name_is_one_job(office):
    calls = []

    @workflow
    async def flow_(flow, tags: set[str]):
        await flow.step(calls.append, 1)

    @workflow
    async def other(flow, tags: set[str]):
        pass

    first, second = await asyncio.gather(*(office.start(flow_, {"a", "b"}) for _ in range(2)))
    await first.wait()
    assert first.id == second.id == (await office.start(flow_, ["b", "a"])).id
    assert calls == [1]
    with pytest.raises(ConflictError, match="other arguments"):
        await office.start(flow_, {"a"})
    with pytest.raises(ConflictError, match="of the workflow 'flow_'"):
        await office.start(other, {"a", "b"})
    unnamed = await office.workspace.start_workflow(other, set())
    assert [it.name for it in await office.workspace.list_jobs()] == ["job", unnamed.id]
    assert [it.id for it in await office.workspace.list_jobs(after=first.id, limit=1)] == [unnamed.id]
    with pytest.raises(NotFoundError, match="no job named"):
        await (await office.agent.workspace("another")).get_job(first.id)


async def test_bad_declarations_are_refused(tmp_path):
    async def plain(flow):
        pass

    with pytest.raises(InvalidConfigError, match="cannot be a workflow"):
        workflow(lambda flow: None)
    with pytest.raises(InvalidConfigError, match="retries"):
        step(retries=-1)
    with pytest.raises(InvalidConfigError, match="plain is not a workflow"):
        await open_agent(tmp_path / "store", workflows=[plain])
    with pytest.raises(InvalidConfigError, match="Two workflows"):
        await open_agent(tmp_path / "store", workflows=[workflow(plain), workflow(plain)])
    assert not (tmp_path / "store").exists()


async def test_the_agent_s_credentials_stay_out_of_the_store(office):
    class Keyed(ScriptedModel):
        def secrets(self):
            return frozenset({"a-very-secret-key-1234"})

    def fail():
        raise ValueError("bad key a-very-secret-key-1234")

    @workflow
    async def flow_(flow):
        await flow.step(lambda: "key a-very-secret-key-1234")
        await flow.step(fail)

    await office.reopen(Keyed())
    with pytest.raises(ValueError, match="bad key"):
        await office.run(flow_)
    assert not office.has_on_disk("secret-key-1234")
