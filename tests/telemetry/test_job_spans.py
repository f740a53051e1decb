import asyncio
import json
import threading

import pytest
from opentelemetry import trace

from agents_kit import Allow, DeadlineError, InvalidStateError, open_agent
from agents_kit.testing import skip_sleep
from agents_kit.workflows import step, workflow
from providers_kit.testing import ScriptedModel, call
from tests.support.waiting import until
from tests.telemetry.traces import CAPTURE, outline


def opened(folder, *steps, **settings):
    model = ScriptedModel(*steps)
    return open_agent(folder, name="ops", model="gemini/flash", provider=model, embedder=None, **settings)


async def start(agent, function, *args):
    return await (await agent.workspace("w")).start_workflow(function, *args, name="private-name")


def errors(spans):
    return [(span.name, span.attributes.get("error.type")) for span in spans if not span.status.is_ok]


def statuses(spans):
    return [
        it.attributes.get("agents_kit.job.status") or it.attributes["agents_kit.step.status"] for it in spans
    ]


async def rested(spans):
    await until(lambda: any(span.name.startswith("invoke_workflow") for span in spans()))


def load(ticket: str) -> str:
    with trace.get_tracer("app").start_as_current_span("query"):
        return f"text of {ticket}"


def echo(text: str) -> str:
    return text


@workflow
async def classify(flow, ticket: str) -> str:
    return (await flow.prompt(await flow.step(load, ticket))).output


@workflow
async def triage(flow, tickets: list[str]) -> str:
    labels = await flow.map(classify, tickets, concurrency=1)
    return (await flow.prompt(" ".join(labels))).output


async def test_steps_and_prompts_nest_under_their_workflow_and_hold_no_text(spans, tmp_path):
    async with opened(tmp_path, "private-a", "private-b", "private-c") as agent:
        with trace.get_tracer("app").start_as_current_span("request"):
            job = await start(agent, triage, ["private-1", "private-2"])
            await job.wait()
    child = [
        "execute_step classify",
        "  execute_step load",
        "    query",
        "  invoke_agent ops",
        "    chat flash",
    ]
    inside = [*child, *child, "invoke_agent ops", "  chat flash"]
    assert outline(spans()) == ["request", "  invoke_workflow triage", *(f"    {it}" for it in inside)]
    _, whole, branch, leaf, *_ = (span.attributes for span in spans())
    assert {it["agents_kit.job.id"] for it in (whole, branch, leaf)} == {job.id}
    assert (whole["gen_ai.workflow.name"], whole["agents_kit.job.status"]) == ("triage", "completed")
    assert (branch["agents_kit.step.kind"], branch.get("agents_kit.step.attempt")) == ("workflow", None)
    assert (leaf["agents_kit.step.kind"], leaf["agents_kit.step.attempt"]) == ("step", 1)
    assert not errors(spans())
    assert "private" not in "".join(span.to_json() for span in spans())


async def test_a_rest_is_no_error_and_a_replayed_step_has_no_span(spans, tmp_path):
    @workflow
    async def child(flow):
        await flow.step(load, "1")
        await flow.sleep(86_400)
        await flow.step(echo, "2")

    @workflow
    async def parent(flow):
        await flow.step(echo, "0")
        await flow.step(child)

    async with opened(tmp_path) as agent:
        await skip_sleep(job := await start(agent, parent))
        await job.wait()
    own = [span for span in spans() if span.name != "query"]
    assert [*zip(outline(own), statuses(own), strict=True)] == [
        ("invoke_workflow parent", "waiting"),
        ("  execute_step echo", "completed"),
        ("  execute_step child", "stopped"),
        ("    execute_step load", "completed"),
        ("invoke_workflow parent", "completed"),
        ("  execute_step child", "completed"),
        ("    execute_step echo", "completed"),
    ]
    assert not errors(own)


@pytest.mark.parametrize("ending", ["interrupted", "cancelled"])
async def test_a_job_that_is_stopped_is_no_error(spans, tmp_path, caplog, ending):
    began = asyncio.Event()

    async def hang():
        began.set()
        await asyncio.Event().wait()

    @workflow
    async def child(flow):
        await flow.step(hang)

    @workflow
    async def parent(flow):
        await flow.step(child)

    async with opened(tmp_path, lifecycle_timeout=0.2) as agent:
        job = await start(agent, parent)
        await began.wait()
        if ending == "cancelled":
            await job.cancel()
    await until(lambda: len(spans()) == 3)
    assert statuses(spans()) == [ending, "stopped", "stopped"]
    assert not errors(spans())
    assert not [record for record in caplog.records if record.name.startswith("opentelemetry")]


async def test_each_failed_attempt_is_marked_by_type_alone(spans, tmp_path):
    faults = [KeyError("private"), OSError("private")]

    @step(retries=2, retry_delay=0)
    def flaky():
        if faults:
            raise faults.pop(0)

    def broken():
        raise ValueError("private")

    @workflow
    async def child(flow):
        await flow.step(broken)

    @workflow
    async def parent(flow):
        await flow.step(flaky)
        await flow.step(child)

    async with opened(tmp_path) as agent:
        with pytest.raises(ValueError, match="private"):
            await (await start(agent, parent)).wait()
    assert errors(spans()) == [
        ("invoke_workflow parent", "ValueError"),
        ("execute_step flaky", "KeyError"),
        ("execute_step flaky", "OSError"),
        ("execute_step child", "ValueError"),
        ("execute_step broken", "ValueError"),
    ]
    assert [it.attributes["agents_kit.step.attempt"] for it in spans() if "flaky" in it.name] == [1, 2, 3]
    assert "private" not in "".join(span.to_json() for span in spans())


@pytest.mark.parametrize("is_async", [True, False])
@pytest.mark.parametrize(("idempotent", "kind"), [(True, "DeadlineError"), (False, "StepTimeoutError")])
async def test_a_timeout_is_an_error(spans, tmp_path, is_async, idempotent, kind):
    release = threading.Event()

    async def hang():
        await asyncio.Event().wait()

    def block():
        release.wait()

    slow = step(name="slow", timeout=0.01, idempotent=idempotent)(hang if is_async else block)

    @workflow
    async def patient(flow):
        try:
            await flow.step(slow)
        except DeadlineError:
            release.set()

    async with opened(tmp_path) as agent:
        await (await start(agent, patient)).wait()
    assert errors(spans()) == [("execute_step slow", kind)]


async def test_a_step_has_no_span_until_it_is_approved(spans, tmp_path):
    @step(approval=True)
    def refund():
        pass

    @workflow
    async def complaint(flow):
        await flow.step(refund)

    async with opened(tmp_path) as agent:
        job = await start(agent, complaint)
        await rested(spans)
        assert statuses(spans()) == ["waiting"]
        await agent.decide((await agent.pending())[0], Allow())
        await job.wait()
    assert outline(spans())[1:] == ["invoke_workflow complaint", "  execute_step refund"]
    assert not errors(spans())


async def test_a_blocked_job_is_an_error(spans, tmp_path):
    def version(text):
        @workflow
        async def changing(flow):
            await flow.step(echo, text)
            await flow.wait_for("go")

        return changing

    async with opened(tmp_path) as agent:
        await start(agent, version("private-old"))
        await rested(spans)
    async with opened(tmp_path) as agent:
        with pytest.raises(InvalidStateError):
            await (await start(agent, version("private-new"))).wait()
    assert errors(spans()) == [("invoke_workflow changing", "InvalidStateError")]
    assert statuses(spans())[-1] == "blocked"


async def test_a_job_that_a_tool_starts_is_no_part_of_its_conversation(spans, tmp_path):
    @workflow
    async def errand(flow) -> str:
        return await flow.step(echo, "done")

    async def send() -> str:
        return await (await start(agent, errand)).wait()

    async with opened(tmp_path, call("send"), "Sent.", tools=[send]) as agent:
        await (await (await agent.workspace("w")).conversation("c")).prompt("Go.")
    assert outline(spans())[2:5] == [
        "  execute_tool send",
        "    invoke_workflow errand",
        "      execute_step echo",
    ]
    assert ["gen_ai.conversation.id" in it.attributes for it in spans()[2:6]] == [True, False, False, True]


async def test_arguments_and_results_are_recorded_on_request_without_credentials(
    spans, tmp_path, monkeypatch
):
    monkeypatch.setenv(CAPTURE, "true")

    @workflow
    async def leaky(flow):
        await flow.step(echo, "Use sk-" + "a1B2" * 8)

    async with opened(tmp_path) as agent:
        await (await start(agent, leaky)).wait()
    attributes = spans()[1].attributes
    assert json.loads(attributes["agents_kit.step.arguments"]) == {"text": "Use [REDACTED]"}
    assert json.loads(attributes["agents_kit.step.result"]) == "Use [REDACTED]"
