"""Fail a job at each of its commits in turn, and hold what comes of it against the effects."""

import itertools
from contextlib import suppress

import pytest

from agents_kit import Allow, DeadlineError, IntegrationError, InvalidStateError
from agents_kit.testing import skip_sleep
from agents_kit.workflows import OutcomeUnknownError, step, step_key, workflow
from providers_kit.testing import ScriptedModel
from tests.durability.faults import FaultyStore
from tests.durability.shop import obey, results_of
from tests.support.postgres import SERVED
from tests.support.waiting import until

DAY = 86_400
each_side = pytest.mark.parametrize("landed", [False, True], ids=["before", "after"])


def cases(*, offline, live):
    """Pairs of a store and a fault. A sweep takes a while, so most go with the live tests."""
    marked = [*offline, *(pytest.param(*case, marks=pytest.mark.live) for case in live)]
    return pytest.mark.parametrize(("shop", "fault"), marked, indirect=["shop"])


def steps_of(shop):
    def pack(item: str) -> str:
        shop.note(f"pack {item}")
        return "done"

    @step(idempotent=True)
    async def book() -> str:
        shop.note("book", step_key())
        return "done"

    @step(approval=True)
    async def ship() -> str:
        shop.note("ship")
        return "done"

    return pack, book, ship


async def or_unknown(call):
    try:
        return await call
    except OutcomeUnknownError:
        return "unknown"


def order_of(shop):
    """Its three waits for the outside are side by side, so that it rests only once for them."""
    pack, book, ship = steps_of(shop)

    @workflow
    async def part(flow, name: str):
        if name == "ship":
            return await or_unknown(flow.step(ship))
        if name == "prompt":
            return (await flow.prompt("charge refund")).output
        return [await flow.wait_for("note"), await flow.wait_for("note")]

    @workflow
    async def order(flow):
        packed = await flow.map(pack, ["a", "b", "c"], concurrency=2, return_exceptions=True)
        shipped, answer, notes = await flow.map(part, ["ship", "prompt", "notes"])
        await flow.sleep(DAY)
        with suppress(DeadlineError):
            notes.append(await flow.wait_for("note", timeout=0))
        outcomes = {
            f"pack {item}": "unknown" if isinstance(outcome, OutcomeUnknownError) else outcome
            for item, outcome in zip("abc", packed, strict=True)
        }
        return outcomes | {"ship": shipped}, answer, notes, await flow.step(book)

    return order


class Application:
    """Outlives its agents. After a fault it starts again, and repeats only what was not acknowledged."""

    def __init__(self, function):
        self.function, self.acknowledged, self.job_ids = function, set(), set()

    async def start(self, workspace):
        job = await workspace.start_workflow(self.function, name="job")
        self.job_ids.add(job.id)
        assert len(self.job_ids) == 1, "An acknowledged job was started anew."
        return job

    async def approve(self, agent):
        for interaction in await agent.pending():
            assert interaction.tool not in self.acknowledged, "An acknowledged decision was asked for again."
            await agent.decide(interaction, Allow())
            self.acknowledged.add(interaction.tool)

    async def once(self, name, action):
        if name not in self.acknowledged:
            await action()
            self.acknowledged.add(name)


async def at_rest(workspace):
    """The status of the one job, once it has given up its lease."""

    async def status():
        [info] = await workspace.list_jobs()
        return info.status != "running" and info.status

    return await until(status)


async def see_through(app, agent, workspace):
    job = await app.start(workspace)

    async def attend():
        if await at_rest(workspace) != "waiting":
            return True
        await app.approve(agent)
        for note in ("first", "second"):
            await app.once(note, lambda note=note: job.signal("note", note, idempotency_key=note))
        if any(it.kind == "sleep" for it in (await job.info()).steps):
            with suppress(InvalidStateError):  # A skip that was not acknowledged may have landed.
                await app.once("skip", lambda: skip_sleep(job))
        return False

    await until(attend)
    return job, await job.wait()


def watchful_model(shop, workspace):
    """Notes each request whose reply is in the store already."""

    def replies(messages):
        return sum(message.role == "assistant" for message in messages)

    async def answer(request):
        [chat] = await workspace.list_conversations()
        if replies(await (await workspace.get_conversation(chat.id)).history()) > replies(request.messages):
            shop.note("paid twice")
        return obey(request)

    return ScriptedModel.from_function(answer)


async def sweep(shop, function, drive, fault, landed):
    """Yield what `drive` returns, and its agent and workspace, after a fault at each commit."""
    real, witness = await shop.connect(), await shop.agent()
    for number in itertools.count(1):
        shop.forget()
        store, app, name = FaultyStore(real), Application(function), f"fault at {number}"
        watched = await witness.workspace(name)
        agent = await shop.agent(store, model=watchful_model(shop, watched))
        workspace = await agent.workspace(name)
        store.fail_commit(number, landed=landed, lasting=fault != "blip")
        try:
            outcome = await drive(app, agent, workspace)
        except IntegrationError:
            assert store.struck
            if fault == "death":
                await store.die()
                await agent.shutdown()
                agent = await shop.agent(real, model=watchful_model(shop, watched))
                workspace = await agent.workspace(name)
            else:
                store.mend()
            outcome = await drive(app, agent, workspace)
        if not store.struck:
            assert number > 12, "The sweep met too few commits."
            return
        yield outcome, agent, workspace
        assert (await agent.pending(), await agent.diagnose(), await agent.recover()) == ([], [], [])
        await agent.shutdown()


@pytest.mark.timeout(300)
@cases(
    offline=[("sqlite", "death")],
    live=[("sqlite", "blip"), ("sqlite", "outage"), *((store, "death") for store in ("lance", *SERVED))],
)
@each_side
async def test_a_fault_at_any_commit_of_a_job_loses_nothing_and_repeats_nothing(shop, fault, landed):
    unknown = 0
    async for (job, result), _, workspace in sweep(shop, order_of(shop), see_through, fault, landed):
        outcomes, *rest = result
        assert rest == ["done", ["first", "second"], "done"]
        steps = (await job.info()).steps
        assert {it.status for it in steps} <= {"completed", "unknown", "failed"}
        [chat] = await workspace.list_conversations()
        assert [chat.id] == [it.conversation_id for it in steps if it.kind == "prompt"]
        chat = await workspace.get_conversation(chat.id)
        assert [run.status for run in await chat.list_runs()] == ["completed"]
        tools = await results_of(chat)
        outcomes |= {
            name: "unknown" if tools[name].outcome_unknown else "done" for name in ("charge", "refund")
        }
        for name, outcome in outcomes.items():
            assert (outcome, shop.effects[name]) in {("done", 1), ("unknown", 0), ("unknown", 1)}, name
        assert len(set(shop.keys("book"))) == 1
        assert shop.effects["book"] <= (2 if fault == "death" and not landed else 1)
        assert not shop.effects["paid twice"]
        unknown += list(outcomes.values()).count("unknown")
    # An agent that lives on knows what its steps did, however long the store was away.
    assert bool(unknown) == (fault == "death")


def doomed_of(shop):
    """Fails until it is retried, and then waits for three things that never come."""
    pack, _, ship = steps_of(shop)

    @step(idempotent=True)
    async def check() -> None:
        if not shop.effects["mended"]:
            raise ValueError("out of stock")

    @workflow
    async def part(flow, name: str):
        await (flow.step(ship) if name == "ship" else flow.prompt("refund"))

    @workflow
    async def doomed(flow):
        await or_unknown(flow.step(pack, "the secret"))
        await flow.step(check)
        await flow.map(part, ["ship", "prompt"])

    return doomed


@pytest.mark.timeout(300)
@cases(offline=[("sqlite", "death")], live=[("sqlite", "outage"), ("lance", "death"), ("postgres", "death")])
@each_side
async def test_a_fault_at_any_commit_of_a_retry_a_cancellation_or_a_deletion(shop, fault, landed):
    async def give_up(app, agent, workspace):
        if "cancel" not in app.acknowledged:
            job = await app.start(workspace)
            if await at_rest(workspace) == "failed":
                assert "retry" not in app.acknowledged, "An acknowledged retry was lost."
                shop.note("mended")
                await app.once("retry", job.retry)
                await at_rest(workspace)
            await app.once("cancel", job.cancel)
        if await workspace.list_jobs():
            assert (await at_rest(workspace), await agent.pending()) == ("cancelled", [])
            await workspace.delete_job("job")
        await agent.recover()  # It finishes an erasure that was cut short.
        return app.job_ids

    real = await shop.connect()
    async for [id], _, workspace in sweep(shop, doomed_of(shop), give_up, fault, landed):
        assert shop.effects["pack the secret"] <= 1
        assert (shop.effects["ship"], shop.effects["refund"]) == (0, 0)
        assert (await workspace.list_jobs(), await workspace.list_conversations()) == ([], [])
        assert [it.key for it in await real.scan("") if id in it.key or id.encode() in it.value] == []
