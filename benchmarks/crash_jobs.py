"""The workflow that `crashes.py` kills, and what its processes do to jobs."""

import asyncio
import multiprocessing
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from crash_workload import Site

from agents_kit import (
    Agent,
    Allow,
    ConflictError,
    DeadlineError,
    Interaction,
    InvalidStateError,
    Job,
    NotFoundError,
    Workspace,
)
from agents_kit.workflows import Flow, OutcomeUnknownError, step, step_key, workflow

OPEN_JOBS = 8
"""The processes start another job whenever fewer are open."""
NOTES = ("first", "second")
"""The payloads of a job's signals, which are their idempotency keys too."""
OVER = ("completed", "cancelled")
OUT_OF_STOCK = "out of stock"
_PACKS = ("pack 1", "pack 2", "pack 3", "pack 4")

Workflow = Callable[[Flow], Awaitable[list[str]]]


def order_at(site: Site) -> Workflow:
    """The ledger gets each effect, and each outcome that the workflow is handed, at every replay."""

    def act(job: str, name: str) -> str:
        time.sleep(random.uniform(0, 0.01))
        site.note("effect", tool=name, order=job, key=step_key())
        time.sleep(random.uniform(0, 0.01))
        return f"{name} done"

    @step(approval=True)
    def ship(job: str) -> str:
        return act(job, "ship")

    @step(idempotent=True, retries=1, retry_delay=0.01)
    def book(job: str) -> str:
        """It fails a quarter of the jobs, which then need `retry()`."""
        if random.random() < 0.5:
            raise LookupError(OUT_OF_STOCK)
        return act(job, "book")

    async def noted(flow: Flow, name: str, call: Awaitable[str]) -> None:
        try:
            outcome = await call
        except OutcomeUnknownError:
            outcome = "unknown"
        site.note("outcome", job=flow.job_id, name=name, outcome=outcome)

    @workflow
    async def pack(flow: Flow, name: str) -> None:
        await noted(flow, name, flow.step(act, flow.job_id, name))

    async def settle(flow: Flow) -> str:
        return (await flow.prompt(f"order {flow.job_id}")).output

    @workflow
    async def order(flow: Flow) -> list[str]:
        await flow.map(pack, _PACKS, concurrency=3)
        await asyncio.gather(
            noted(flow, "prompt", settle(flow)), noted(flow, "ship", flow.step(ship, flow.job_id))
        )
        await flow.sleep(0.02 if await flow.random() < 0.8 else 1.2)  # The long one gives up the lease.
        notes = [await flow.wait_for("note") for _ in NOTES]
        await noted(flow, "book", flow.step(book, flow.job_id))
        with suppress(DeadlineError):
            notes.append(await flow.wait_for("note", timeout=0))
        return notes

    return order


class Dispatcher:
    """The operations on jobs. None waits for a job, so whichever worker is alive must take it up."""

    def __init__(self, site: Site, agent: Agent, workspace: Workspace, order: Workflow) -> None:
        self._site, self._agent, self._workspace, self._order = site, agent, workspace, order
        self._settled: str | None = None
        """The job up to which all are over."""

    async def do_something(self) -> None:
        infos = await self._workspace.list_jobs(after=self._settled)
        while infos and infos[0].status in OVER:
            self._settled = infos.pop(0).id
        if sum(info.status not in OVER for info in infos) < OPEN_JOBS:
            await self.start(f"order {time.time():.1f}")  # Processes race for the name.
            return
        weights = {self.attend: 60, self.look: 10, self.cancel: 1, self.delete: 1}
        job = await self._workspace.get_job(random.choice(infos).id)
        await random.choices(list(weights), list(weights.values()))[0](job)

    async def start(self, name: str) -> Job[list[str]]:
        job = await self._workspace.start_workflow(self._order, name=name)
        self._site.note("job", job=job.id)
        return job

    async def attend(self, job: Job[Any]) -> None:
        if pending := await self._agent.pending():
            await self.approve(random.choice(pending))
        await self.signal(job, random.choice(NOTES))
        if (await job.info()).status == "failed":
            await self.retry(job)

    async def approve(self, interaction: Interaction) -> None:
        """Both steps and tools have the job's id as their only argument."""
        [job] = (interaction.arguments or {}).values()
        self._site.note("approving", job=job, name=interaction.tool)
        await self._agent.decide(interaction, Allow())
        self._site.note("approval", job=job, name=interaction.tool)

    async def signal(self, job: Job[Any], note: str) -> None:
        if await job.signal("note", note, idempotency_key=note):
            self._site.note("signal", job=job.id, name=note)

    async def retry(self, job: Job[Any]) -> None:
        if (error := (await job.info()).error) and OUT_OF_STOCK not in error.message:
            self._site.note("error", error=f"{job.id}: {error!r}")
        with suppress(InvalidStateError):  # Someone else has retried it, and it is over.
            await job.retry()
            self._site.note("retry", job=job.id)

    async def look(self, job: Job[Any]) -> None:
        if (info := await job.info()).status in OVER:
            self._site.note("ending", job=job.id, status=info.status, result=info.result)

    async def cancel(self, job: Job[Any]) -> None:
        self._site.note("cancelling", job=job.id)
        await job.cancel()
        await self.look(job)

    async def delete(self, job: Job[Any]) -> None:
        self._site.note("cancelling", job=job.id)
        self._site.note("deleting", job=job.id)
        await self._workspace.delete_job(job.id)
        self._site.note("deletion", job=job.id)


async def work_on_jobs(site: Site, round: int, ready: Any) -> None:
    """Be a worker, and give jobs orders, until killed or until the benchmark is."""
    order = order_at(site)
    async with site.agent(workflows=[order]) as agent:
        dispatcher = Dispatcher(site, agent, await agent.workspace("shop"), order)
        working = asyncio.create_task(agent.work())
        ready.send(True)
        driver = multiprocessing.parent_process()
        while driver and driver.is_alive() and not working.done():
            try:
                await dispatcher.do_something()
            except (ConflictError, NotFoundError):  # Another process has decided it, or deleted the job.
                pass
            except Exception as error:
                site.note("error", error=repr(error))
            await asyncio.sleep(0.02)
    await working
