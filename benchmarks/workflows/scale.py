"""The measured processes that only agents-kit has: long jobs that resume, and many jobs that sleep."""

import asyncio
import time

from agents_kit.workflows import Flow, step, workflow
from benchmarks.workflows.entrants.kit import open_in
from benchmarks.workflows.work import CONCURRENCY, WARM_UP_STEPS, check, die

DAY = 86_400
SETTLING_SECONDS = 2


def long_job(case, on_step):
    # Idempotent, so that the step which the crash cuts short is the first to run afterwards.
    @step(idempotent=True)
    async def double(number: int) -> int:
        await on_step(number)
        return 2 * number

    @workflow
    async def row(flow: Flow, steps: int) -> list[int]:
        return [await flow.step(double, number) for number in range(steps)]

    @workflow
    async def fan(flow: Flow, steps: int) -> list[int]:
        return await flow.map(double, range(steps), concurrency=CONCURRENCY)

    return {"row": row, "fan": fan}[case]


async def crash(job):
    """Leave a job that has finished all its steps but the last."""
    reached = asyncio.Event()

    async def hang_in_the_last(number):
        if number == job.steps:
            reached.set()
            await asyncio.Future()

    async with open_in(job.folder) as agent:
        workspace = await agent.workspace("benchmark")
        long = await workspace.start_workflow(
            long_job(job.case, hang_in_the_last), job.steps + 1, name="long"
        )
        await reached.wait()
        while sum(it.status == "completed" for it in (await long.info()).steps) < job.steps:
            await asyncio.sleep(0.1)
        die({})


async def resume(job):
    began = {}

    async def note(number):
        began[number] = time.perf_counter()

    function = long_job(job.case, note)
    async with open_in(job.folder) as agent:
        workspace = await agent.workspace("benchmark")
        await (await workspace.start_workflow(function, WARM_UP_STEPS)).wait()
        began.clear()
        start = time.perf_counter()
        long = await workspace.start_workflow(function, job.steps + 1, name="long")
        check(await long.wait(), job.steps + 1)
    if list(began) != [job.steps]:
        raise RuntimeError(f"The resumed job ran {len(began)} steps, and only its last one was left.")
    return {"seconds": began[job.steps] - start}


@workflow
async def nap(flow: Flow) -> None:
    await flow.sleep(DAY)


async def asleep(workspace):
    return sum(it.status == "waiting" and it.wake_at is not None for it in await workspace.list_jobs())


async def count_tasks():
    await asyncio.sleep(SETTLING_SECONDS)
    return len(asyncio.all_tasks())


async def start_sleepers(job):
    async with open_in(job.folder) as agent:
        workspace, numbers = await agent.workspace("benchmark"), iter(range(job.jobs))

        async def start_some():
            for _ in numbers:
                await workspace.start_workflow(nap)

        await asyncio.gather(*(start_some() for _ in range(CONCURRENCY)))
        while await asleep(workspace) < job.jobs:
            await asyncio.sleep(0.5)
        return {"starter_tasks": await count_tasks()}


async def idle(job):
    async with open_in(job.folder, nap) as agent:
        working = asyncio.create_task(agent.work())
        tasks = await count_tasks()
        wall, cpu = time.perf_counter(), time.process_time()
        await asyncio.sleep(job.seconds)
        share = (time.process_time() - cpu) / (time.perf_counter() - wall)
        if not working.cancel():
            raise RuntimeError("The worker ended by itself.") from working.exception()
        await asyncio.wait([working])
        if (sleeping := await asleep(await agent.workspace("benchmark"))) != job.jobs:
            raise RuntimeError(f"{sleeping} of {job.jobs} jobs are still asleep.")
    return {"worker_tasks": tasks, "share": share}
