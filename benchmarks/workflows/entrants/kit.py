"""agents-kit. A workflow is always async, so its forms differ in the kind of step."""

from contextlib import asynccontextmanager

from agents_kit import open_agent
from agents_kit.workflows import Flow, workflow
from benchmarks.workflows.work import CONCURRENCY, double, double_async
from providers_kit.testing import ScriptedModel


def open_in(folder, *workflows):
    return open_agent(folder, provider=ScriptedModel(), workflows=workflows)


@asynccontextmanager
async def session(job):
    function = {"sync": double, "async": double_async}[job.form]

    @workflow
    async def row(flow: Flow, steps: int) -> list[int]:
        return [await flow.step(function, number) for number in range(steps)]

    @workflow
    async def fan(flow: Flow, steps: int) -> list[int]:
        return await flow.map(function, range(steps), concurrency=CONCURRENCY)

    async with open_in(job.folder) as agent:
        workspace, chosen = await agent.workspace("benchmark"), {"row": row, "fan": fan}[job.case]

        async def run(name, steps):
            return await (await workspace.start_workflow(chosen, steps, name=name)).wait()

        yield run
