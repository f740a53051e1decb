"""Prompts whose conversation others use too, and prompts that do not complete."""

import asyncio
from contextlib import suppress

import pytest
from pydantic import BaseModel, field_validator

from agents_kit import (
    Allow,
    DeadlineError,
    IntegrationError,
    InvalidStateError,
    ProtocolError,
    tool,
)
from agents_kit.config import Hooks, RepairConfig
from agents_kit.routines import Event, Prompt
from agents_kit.testing import skip_sleep
from agents_kit.tools import delegate_tool
from agents_kit.workflows import OutcomeUnknownError, workflow
from providers_kit.testing import call
from storage_kit import StateStore
from tests.support.waiting import until
from tests.workflows.jobs import reaches, steps_of


@workflow
async def ask(flow, text: str, conversation: str | None = "chat", timeout: float | None = None) -> str:
    return (await flow.prompt(text, conversation=conversation, timeout=timeout, name="ask")).output


class Bank:
    """Its model calls the tools that a prompt lists, and then answers as `after` says for that prompt."""

    def __init__(self):
        self.effects, self.after = [], {}
        self.has_stalled = asyncio.Event()

        def pay() -> None:
            """Pay."""
            self.effects.append("pay")

        @tool(approval=True)
        def refund() -> None:
            """Refund."""
            self.effects.append("refund")

        self.tools = [pay, refund]

    async def answer(self, request):
        at = max(n for n, message in enumerate(request.messages) if message.role == "user")
        text, done = request.messages[at].text, sum(it.role == "tool" for it in request.messages[at:])
        if wanted := [word for word in text.split() if word in ("pay", "refund")][done:]:
            return call(wanted[0])
        if (after := self.after.pop(text, None)) == "fails":
            raise IntegrationError("The model is down.", "Call resume() to try again.")
        if after:
            self.has_stalled.set()
            await after.wait()
        return "done"


@pytest.fixture
async def bank(office):
    bank = Bank()
    await office.reopen(bank.answer, tools=bank.tools)
    return bank


@pytest.fixture
async def start_worker(office):
    tasks = []

    async def start():
        tasks.append(asyncio.create_task(office.agent.work()))
        await until(office.agent.discover)

    yield start
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def runs_in(office):
    return [run.status for run in await (await office.workspace.conversation("chat")).list_runs()]


async def test_a_prompt_does_not_abandon_the_run_of_a_job_that_has_just_stopped(office, bank):
    checks, may_pass, first = [], asyncio.Event(), office.workspace

    async def check(context, text):
        checks.append(text)
        await may_pass.wait()

    stopping, bank.after["pay"] = office.agent, asyncio.Event()
    await office.open(bank.answer, tools=bank.tools, hooks=Hooks(check_input=check))
    second = await office.start(ask, "hello", name="second")
    await until(lambda: checks)
    await first.start_workflow(ask, "pay", name="job")
    await bank.has_stalled.wait()
    await stopping.shutdown()
    may_pass.set()
    assert (await second.wait(), await office.run(ask, "pay")) == ("done", "done")
    assert (bank.effects, checks, await runs_in(office)) == (["pay"], ["hello"], ["completed"] * 2)


@pytest.mark.parametrize("text", ["pay", "hello"])
async def test_a_retry_first_names_the_tools_of_a_run_that_was_abandoned_since(office, bank, text):
    bank.after[text] = "fails"
    job = await office.start(ask, text)
    with pytest.raises(IntegrationError, match=r"down. Call job.retry\(\) to try again.*'ask'"):
        await job.wait()
    await office.run(ask, "other", name="other")
    await job.retry()
    if text == "pay":
        with pytest.raises(OutcomeUnknownError, match=r"'ask' had run these tools: pay.*anew"):
            await job.wait()
        assert bank.effects == ["pay"]
        await job.retry()
    assert await job.wait() == "done"


@pytest.mark.parametrize("how", ["prompt", "undo", "abort"])
async def test_the_error_of_a_run_that_a_person_ended_names_its_tools(office, bank, how):
    bank.after["pay"] = asyncio.Event()
    await office.start(ask, "pay")
    await bank.has_stalled.wait()
    chat = await (await office.reopen(bank.answer, tools=bank.tools)).conversation("chat")
    await (chat.prompt("hello") if how == "prompt" else getattr(chat, how)())
    with pytest.raises(Exception, match=r"'ask' had run these tools: pay.*anew"):
        await (job := await office.start(ask, "pay")).wait()
    await job.retry()
    assert (await job.wait(), bank.effects) == ("done", ["pay", "pay"])


async def test_the_tools_of_a_delegate_are_named_too(office, bank):
    async def answer(request):
        return call("clerk", task="pay") if request.messages[-1].text == "go" else await bank.answer(request)

    clerk = delegate_tool(name="clerk", description="Pays.", instructions="Pay.", tools=bank.tools)
    bank.after["pay"] = asyncio.Event()
    await office.reopen(answer, tools=[clerk])
    job = await office.start(ask, "go")
    await bank.has_stalled.wait()
    await (await office.workspace.conversation("chat")).abort()
    with pytest.raises(Exception, match=r"had run these tools: pay\."):
        await job.wait()


@pytest.mark.parametrize("when", ["enqueued before", "enqueued after", "by a routine"])
async def test_a_failure_that_was_caught_does_not_hold_up_the_queue(office, bank, start_worker, when):
    async def answer(request):
        if when == "enqueued before" and bank.after:
            await chat.enqueue("hello")
        return await bank.answer(request)

    @workflow
    async def flow_(flow):
        with suppress(IntegrationError):
            await ask(flow, "first")

    bank.after["first"] = "fails"
    workspace = await office.reopen(answer)
    chat = await workspace.conversation("chat")
    await office.run(flow_)
    if when == "enqueued after":
        await chat.enqueue("hello")
    elif when == "by a routine":
        await workspace.add_routine("greet", trigger=Event("e"), action=Prompt("hello"), conversation="chat")
        await workspace.emit_event("e")
    await start_worker()

    async def has_gone_on():
        return await runs_in(office) == ["abandoned", "completed"]

    await until(has_gone_on)


async def test_an_agent_that_lacks_a_tool_leaves_the_job_to_one_that_has_it(office, bank):
    await reaches(job := await office.start(ask, "refund"), "waiting")
    assert [(await job.info()).wake_at, (await office.workspace.list_jobs())[0].wake_at] == [None, None]
    await office.reopen(bank.answer, workflows=[ask])
    await office.agent.decide((await office.agent.pending())[0], Allow())
    with pytest.raises(InvalidStateError, match=r"'ask' cannot go on here.*lacks"):
        await office.run(ask, "refund")
    await office.reopen(bank.answer, tools=bank.tools)
    assert (await office.run(ask, "refund"), bank.effects) == ("done", ["refund"])


async def test_a_job_attaches_to_its_run_once_another_process_has_taken_that_over(office, bank, monkeypatch):
    async def has_lapsed(store, owner):
        return False

    bank.after["pay"] = paused = asyncio.Event()
    job = await office.start(ask, "pay")
    await bank.has_stalled.wait()
    bank.has_stalled.clear()
    bank.after["pay"] = slow = asyncio.Event()
    chat = await (await office.open(bank.answer, tools=bank.tools)).conversation("chat")
    with monkeypatch.context() as patch:
        patch.setattr(StateStore, "is_held", has_lapsed)
        resuming = asyncio.create_task(chat.resume())
        await bank.has_stalled.wait()
    paused.set()
    await asyncio.sleep(0.05)
    slow.set()
    assert (await job.wait(), (await resuming).output, bank.effects) == ("done", "done", ["pay"])


async def test_a_prompt_that_waits_for_its_conversation_holds_no_turn_and_rests(office, bank):
    checks = []
    hooks = Hooks(check_input=lambda context, text: checks.append(text))
    workspace = await office.reopen(bank.answer, tools=bank.tools, prompt_limit=1, hooks=hooks)
    await (chat := await workspace.conversation("chat")).prompt("refund")
    patient = await office.start(ask, "patient")
    with pytest.raises(DeadlineError, match="'chat' stayed busy"):
        await office.run(ask, "hasty", "chat", 0.05, name="hasty")
    assert await office.run(ask, "elsewhere", None, name="elsewhere") == "done"
    await reaches(patient, "waiting")
    await chat.abort()
    with suppress(InvalidStateError):  # It may have looked again by itself.
        await skip_sleep(patient)
    assert (await patient.wait(), checks) == ("done", ["refund", "elsewhere", "patient"])


@pytest.mark.parametrize("conversation", [None, "chat"])
async def test_a_job_that_fails_withdraws_what_its_prompts_ask(office, bank, conversation):
    def check(problem: str | None):
        if problem and len(bank.effects) == 1 and not retried:
            raise ValueError(problem)

    @workflow
    async def flow_(flow):
        async def other():
            await flow.step(check, await flow.wait_for("go"))

        return (await asyncio.gather(ask(flow, "pay refund", conversation), other()))[0]

    retried, job = False, await office.start(flow_)
    await until(office.agent.pending)
    await job.signal("go", "broken")
    with pytest.raises(ValueError, match=r"ask \(which ran pay\)"):
        await job.wait()
    assert (await office.agent.pending(), (await steps_of(job))[0]) == ([], ("ask", "unknown"))
    retried = True
    await job.retry()
    await office.agent.decide((await until(office.agent.pending))[0], Allow())
    assert (await job.wait(), bank.effects) == ("done", ["pay", "pay", "refund"])


async def test_a_prompt_waits_for_a_run_that_a_worker_will_retry(office, bank, start_worker):
    workspace = await office.reopen(bank.answer, repair=RepairConfig(retry_delay=0.001))
    await start_worker()
    bank.after["person"] = "fails"
    with pytest.raises(IntegrationError):
        await (await workspace.conversation("chat")).prompt("person")
    await office.run(ask, "job")
    assert await runs_in(office) == ["completed"] * 2


@pytest.mark.parametrize("is_refused", ["at once", "at a replay"])
async def test_no_error_keeps_the_reply_of_a_user_in_the_job(office, is_refused):
    class Place(BaseModel):
        street: str

        @field_validator("street")
        @classmethod
        def check(cls, street):
            if is_strict:
                raise ValueError(f"{street} is unknown")
            return street

    @workflow
    async def flow_(flow):
        await flow.prompt("Where?", user="ann", output_type=Place)
        await flow.wait_for("go")

    is_strict = is_refused == "at once"
    workspace = await office.reopen(lambda request: '{"street": "Quince Street"}')
    job = await office.start(flow_)
    if not is_strict:
        await reaches(job, "waiting")
        is_strict = True
        await job.signal("go")
    with pytest.raises(ProtocolError if is_refused == "at once" else InvalidStateError, match="user's"):
        await job.wait()
    await workspace.erase_user("ann")
    assert not office.has_on_disk("Quince")


async def test_a_finished_prompt_may_get_a_timeout(office):
    @workflow
    async def flow_(flow):
        reply = await flow.prompt("Hello.", **options)
        await flow.wait_for("go")
        return reply.output

    options = {}
    await reaches(job := await office.start(flow_), "waiting")
    options["timeout"] = 30
    await job.signal("go")
    assert await job.wait() == "re: Hello."
