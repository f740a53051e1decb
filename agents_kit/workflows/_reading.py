"""How a job stands, as users see it."""

import asyncio

from agents_kit._store.job_views import info_of, is_resting, next_timer, step_info
from agents_kit._store.jobs import JobAddress
from agents_kit._values.jobs import JobInfo
from agents_kit.journal._job_records import StepDecided
from agents_kit.workflows._children import ITEMS_PER_TURN
from agents_kit.workflows._jobs import Jobs


async def job_info(jobs: Jobs, address: JobAddress) -> JobInfo:
    log = await jobs.store.log(address)
    orders = await log.orders()  # First, or one that is appended meanwhile would be missed.
    state = await log.fold()
    if (execution := jobs.active.get(address.id)) and (state.status != "running" or is_resting(state)):
        await execution.settle()
    while (await log.refresh()).position > state.entries:
        await log.fold(state)
    for order in orders:
        if isinstance(order, StepDecided) and order.step in state.steps:
            state.apply(order)
    steps = []
    for step in state.steps.values():
        steps.append(step_info(step, state))
        if len(steps) % ITEMS_PER_TURN == 0:
            await asyncio.sleep(0)
    status = await jobs.store.status_of(log.head, jobs.is_live)
    fields: dict[str, object] = {"steps": steps}
    if status == "running" and log.id not in jobs.active and is_resting(state):
        fields |= {"status": "waiting", "wake_at": next_timer(state)}  # Its owner is about to leave.
    return info_of(log.head, status, state).model_copy(update=fields)


async def list_jobs(jobs: Jobs, workspace_id: str, after: str | None, limit: int | None) -> list[JobInfo]:
    heads = await jobs.store.heads(workspace_id, after=after, limit=limit)
    return [info_of(head, await jobs.store.status_of(head, jobs.is_live)) for head in heads]
