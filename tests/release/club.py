"""The workspace "club" of the sample stores since 0.2.0: jobs, users, spend, files and an evaluation."""

import asyncio
from datetime import timedelta

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from agents_kit import Allow, Block, File, Hooks, Price
from agents_kit.evals import Case, contains, evaluate
from agents_kit.routines import Event, StartWorkflow
from agents_kit.tools import handoff_tool, memory_tools
from agents_kit.workflows import Flow, step, workflow
from providers_kit import AssistantMessage, Text, Usage, UserMessage
from providers_kit.testing import ScriptedModel, call
from tests.release.samples import sample_agent
from tests.support.waiting import until

process = "the reader"
"""Which process this is. A step's result shows where it ran."""


class Receipt(BaseModel):
    taken_by: str
    outcome: str


def take() -> str:
    return process


def double(number: int) -> int:
    return 2 * number


@step(approval=True)
def pay_back(cents: int) -> str:
    return f"Refunded {cents}."


async def ship() -> str:
    if process == "the writer":
        await asyncio.Event().wait()
    return "shipped"


@workflow
async def order(flow: Flow, kind: str) -> Receipt:
    taken_by = await flow.step(take)
    if kind == "finished":
        reply, doubles = await flow.prompt("Hello."), await flow.map(double, [1, 2])
        outcome = f"{reply.output} {doubles[0]} {doubles[1]}"
    elif kind == "sleeping":
        await flow.sleep(timedelta(days=36_500))
        outcome = "woke"
    elif kind == "listening":
        outcome = await flow.wait_for("paid")
    elif kind == "asking":
        outcome = await flow.step(pay_back, 3)
    else:
        outcome = await flow.step(ship)
    return Receipt(taken_by=taken_by, outcome=outcome)


_REPLIES = {
    "Write a note.": call("write_note", name="drink", content="Likes tea."),
    "Read the note.": call("read_note", name="drink"),
    "Refund.": call("refund", cents=4),
    "Is this invoice right?": call("billing"),
    "Spend it all.": AssistantMessage(content=[Text(text="Spent.")], usage=Usage(output_tokens=1_000_000)),
}


def answer(request):
    """The model. It repeats what a tool said, and greets where it has no other reply."""
    last = request.messages[-1]
    if last.role == "tool":
        return last.text
    return next((reply for prompt, reply in _REPLIES.items() if last.text.endswith(prompt)), "Hello.")


def club_agent(store, index, model):
    return sample_agent(
        store,
        index,
        model,
        tools=[memory_tools(), handoff_tool("billing", instructions="You handle invoices.")],
        workflows=[order],
        prices={"scripted": Price(input=2, output=8)},
        hooks=Hooks(check_input=lambda run, text: Block("Not here.") if "password" in text else None),
    )


async def evaluate_greetings(agent):
    cases = [Case(prompt="Hello.", expected="Hello"), Case(prompt="Goodbye.", expected="Goodbye")]
    return await evaluate(agent, cases, scorers=[contains], name="greetings")


async def club_views(agent):
    """All that a user can read, as JSON."""
    found = {"pending": await agent.pending()}
    for name in ("club", "evals"):
        workspace = await agent.workspace(name)
        found[name] = [await workspace.info(), await workspace.spend(), await workspace.spend(user="ann")]
        found[f"{name} routines"] = await workspace.list_routines()
        for listed in await workspace.list_jobs():
            found[listed.id] = [await (await workspace.get_job(listed.id)).info()]
        for info in await workspace.list_conversations():
            found |= await _conversation_views(await workspace.get_conversation(info.id), info)
    return to_jsonable_python(found, bytes_mode="base64")


async def _conversation_views(chat, info):
    runs = await chat.list_runs()
    found = {
        "info": info,
        "history": await chat.history(),
        "runs": runs,
        "requests": [await (await chat.get_run(run.id)).requests() for run in runs],
        "approvals": await chat.list_approvals(),
        "notes": await chat.list_knowledge(scope="user") if info.user else [],
    }
    return {f"{info.id} {name}": view for name, view in found.items()}


async def _users(club):
    ann = await club.conversation("ann", user="ann", extra_instructions="Be kind.")
    invoice = File(data=b"Invoice 7: 30 dollars.", name="invoice.txt")
    await ann.prompt("Write a note.", attachments=[invoice], cost_budget=1)
    await ann.resolve_notification((await ann.prompt("Refund.")).pending[0].id, Allow(remember="user"))
    await ann.resume()
    await ann.prompt("Is this invoice right?")
    await (await club.conversation("bob", user="bob")).prompt("My password is 1234.")
    history = [UserMessage(content=[Text(text="Hi.")]), AssistantMessage(content=[Text(text="Hello.")])]
    await club.new_conversation("imported", messages=history)


async def _start_until(club, kind, job_status, step_status):
    job = await club.start_workflow(order, kind, name=kind)

    async def is_there():
        info = await job.info()
        return len(info.steps) > 1 and (info.status, info.steps[-1].status) == (job_status, step_status)

    await until(is_there)


async def write_club(store, index):
    global process
    process = "the writer"
    async with club_agent(store, index, ScriptedModel.from_function(answer)) as agent:
        club = await agent.workspace("club")
        await club.set_budget(usd=5, per="month")
        await _users(club)
        await evaluate_greetings(agent)
        await club.add_routine("order", trigger=Event("ordered"), action=StartWorkflow(order))
        await (await club.start_workflow(order, "finished", name="finished")).wait()
        for kind in ("sleeping", "listening", "asking"):
            await _start_until(club, kind, "waiting", "waiting")
        await _start_until(club, "cut short", "running", "running")
