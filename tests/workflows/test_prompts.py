"""Prompts as steps."""

import asyncio

import pytest
from pydantic import BaseModel

from agents_kit import (
    AbortedError,
    Allow,
    IntegrationError,
    InvalidStateError,
    KnowledgePolicy,
    KnowledgeSource,
    tool,
)
from agents_kit.config import RepairConfig
from agents_kit.workflows import workflow
from providers_kit.testing import ScriptedModel, call
from tests.support.waiting import until
from tests.workflows.jobs import reaches


class Label(BaseModel):
    topic: str


@workflow
async def ask(flow, text: str, conversation: str | None = None, user: str | None = None) -> str:
    return (await flow.prompt(text, conversation=conversation, user=user)).output


@pytest.fixture
def refund():
    @tool(approval=True)
    def refund() -> str:
        """Refund it."""
        effects.append("refund")
        return "refunded"

    effects = refund.function.effects = []
    return refund


async def test_a_finished_prompt_is_not_sent_again(office):
    @workflow
    async def flow_(flow) -> Label:
        reply = await flow.prompt("Label it.", output_type=Label)
        await flow.wait_for("go")
        return reply.structured

    await office.reopen(ScriptedModel('{"topic": "billing"}'))
    await reaches(job := await office.start(flow_), "waiting")
    assert (await job.info()).steps[0].result == {"topic": "billing"}
    await office.reopen(ScriptedModel())
    await (job := await office.start(flow_)).signal("go")
    assert await job.wait() == Label(topic="billing")


async def test_a_map_of_prompts_queues_under_the_prompt_limit(office):
    running, most = set(), 0

    async def answer(request):
        nonlocal most
        running.add(text := request.messages[-1].text)
        most = max(most, len(running))
        await asyncio.sleep(0.005)
        running.remove(text)
        return text

    @workflow
    async def flow_(flow, prefix: str):
        return await flow.map(ask, [f"{prefix}{n}" for n in range(20)], concurrency=20)

    await office.reopen(answer, prompt_limit=3, queue_limit=0)
    results = await asyncio.gather(*(office.run(flow_, name, name=name) for name in "ab"))
    assert results == [[f"{prefix}{n}" for n in range(20)] for prefix in "ab"]
    assert most <= 3


async def test_jobs_take_turns_in_a_named_conversation(office):
    @workflow
    async def flow_(flow, prefix: str):
        return await asyncio.gather(*(ask(flow, f"{prefix}{n}", "shared") for n in range(3)))

    results = await asyncio.gather(*(office.run(flow_, name, name=name) for name in "ab"))
    assert results == [[f"re: {prefix}{n}" for n in range(3)] for prefix in "ab"]
    assert len(await (await office.workspace.conversation("shared")).history()) == 12


@pytest.mark.parametrize(
    "decider", ["the same agent", "the same, and resumes", "another", "another, and resumes"]
)
async def test_a_prompt_s_approval_wakes_its_job(office, refund, decider):
    def answer(request):
        return "Done." if request.messages[-1].role == "tool" else call("refund")

    await office.reopen(answer, tools=[refund])
    await reaches(job := await office.start(ask, "Refund it."), "waiting")
    if "another" in decider:
        await office.open(answer, tools=[refund])
    [asked] = await office.agent.pending()
    chat = await office.agent.decide(asked, Allow())
    if "resumes" in decider:
        assert (await chat.resume()).output == "Done."
    if "same" in decider:
        await reaches(job, "completed")
    assert (await job.wait(), refund.function.effects) == ("Done.", ["refund"])


async def test_aborting_a_waiting_prompt_raises_in_the_workflow(office, refund):
    await office.reopen(ScriptedModel(call("refund"), "Never mind."), tools=[refund])
    await reaches(job := await office.start(ask, "Refund it.", "chat"), "waiting")
    await (await office.workspace.conversation("chat")).abort()
    with pytest.raises(AbortedError):
        await job.wait()
    await job.retry()
    assert await job.wait() == "Never mind."


async def test_a_failed_prompt_is_left_to_its_job_and_a_retry_keeps_its_tool_calls(office):
    calls = []

    def look() -> None:
        """Look."""
        calls.append(1)

    model = ScriptedModel(call("look"), IntegrationError("The model is down."), "Seen.")
    await office.reopen(model, tools=[look], repair=RepairConfig(retry_delay=0.001))
    job = await office.start(ask, "Look.")
    with pytest.raises(IntegrationError, match="down"):
        await job.wait()
    assert (await office.agent.diagnose(), await office.agent.recover()) == ([], [])
    await job.retry()
    assert (await job.wait(), calls) == ("Seen.", [1])


@pytest.mark.parametrize("is_waiting", [False, True])
@pytest.mark.parametrize("from_elsewhere", [False, True])
async def test_cancelling_reaches_children_and_prompts(office, refund, is_waiting, from_elsewhere):
    asked = []

    async def answer(request):
        asked.append(request)
        return call("refund") if is_waiting else await asyncio.Event().wait()

    @workflow
    async def flow_(flow):
        try:
            await flow.map(ask, ["a", "b"])
        finally:
            await flow.step(asked.append, "cleanup")

    workspace = await office.reopen(answer, tools=[refund])
    job = await office.start(flow_)
    await (reaches(job, "waiting") if is_waiting else until(lambda: len(asked) == 2))
    await (await (await office.open()).get_job("job") if from_elsewhere else job).cancel()
    with pytest.raises(AbortedError, match="cancelled"):
        await job.wait()
    chats = [await workspace.get_conversation(it.id) for it in await workspace.list_conversations()]
    assert [run.status for chat in chats for run in await chat.list_runs()] == ["aborted"] * 2
    assert (len(asked), await office.agent.pending()) == (2, [])
    with pytest.raises(InvalidStateError, match="cancelled"):
        await job.retry()


async def test_a_tool_can_wait_for_a_job_whose_prompt_needs_its_slot(office):
    async def consult() -> str:
        """Consult."""
        return await office.run(ask, "inner", name="inner")

    await office.reopen(ScriptedModel(call("consult"), "inside", "outside"), tools=[consult], prompt_limit=1)
    assert await office.run(ask, "outer") == "outside"


async def test_erasing_a_user_leaves_no_reply_in_the_job(office):
    @workflow
    async def flow_(flow):
        await flow.prompt("Hello.", user="ann")
        await flow.wait_for("go")

    workspace = await office.reopen(ScriptedModel("Ann lives on Quince Street."))
    await reaches(job := await office.start(flow_), "waiting")
    await workspace.erase_user("ann")
    assert not office.has_on_disk("Quince")
    await job.signal("go")
    with pytest.raises(InvalidStateError, match="erased"):
        await job.wait()


async def test_citations_replay_until_their_source_is_erased(office):
    cited = []

    @workflow
    async def flow_(flow):
        reply = await flow.prompt("Where is the key?", knowledge_policy=KnowledgePolicy())
        cited.append([hit.source_id for hit in reply.citations])
        for _ in range(2):
            await flow.wait_for("go")

    workspace = await office.reopen(lambda request: "Outside [1].")
    await workspace.add_knowledge(KnowledgeSource(source_id="note", text="The key is under the quince tree."))
    await reaches(job := await office.start(flow_), "waiting")
    await job.signal("go")
    await until(lambda: len(cited) == 2)
    await reaches(job, "waiting")
    await workspace.remove_knowledge("note", erase=True)
    assert not office.has_on_disk("quince")
    await job.signal("go")
    await job.wait()
    assert cited == [["note"], ["note"], []]
