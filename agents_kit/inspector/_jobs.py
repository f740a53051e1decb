"""The list of jobs, a job's steps, and the orders that it can be given."""

import json
from typing import Any

from _kit_core.errors import ConflictError
from _kit_core.values import Value
from agents_kit._api.job import Job
from agents_kit._reports.job_progress import JobProgress
from agents_kit._values.jobs import StepInfo
from agents_kit.inspector._decisions import pending_row
from agents_kit.inspector._http import PAGE_SIZE, Call, Row, exact, parsed

_ENDED = ("failed", "completed", "cancelled")
_STEPS_SHOWN = 100
_LONGEST_VALUE = 100_000


class _Signal(Value):
    name: str
    payload: str = ""
    """JSON."""


async def listing(call: Call) -> Row:
    return await call.subject.directory.jobs(call.query())


async def overview(call: Call) -> Row:
    progress = call.subject.progress_of(job := await _job(call))
    row, query = await progress.overview(), call.query(_STEPS_SHOWN)
    steps = [it for it in progress.steps() if query.status in (None, progress.status_of(it[0]))]
    steps = query.search(steps, lambda it: f"{it[0].name} {it[0].error and it[0].error.message}".casefold())
    pending = [it for it in await call.subject.directory.pending() if it.job_id == job.id]
    return row | {
        "job": row["job"].model_dump(exclude={"result", "steps"}),
        "arguments": _shown(json.loads(row["arguments"])),
        "result": _shown(row["job"].result) if row["job"].status == "completed" else None,
        "steps": [_step_row(progress, step) | {"depth": depth} for step, depth in query.page(steps)],
        "total": len(steps),
        "pending": [pending_row(item) for item in pending[:PAGE_SIZE]],
    }


async def step(call: Call) -> Row:
    progress = call.subject.progress_of(await _job(call))
    await progress.overview()
    row = progress.step(int(call.path["step"]))
    info: StepInfo = row.pop("step")
    return (
        row
        | _step_row(progress, info)
        | {"result": _shown(info.result) if info.status == "completed" else None}
    )


async def signal(call: Call) -> Row:
    wanted = await call.body(_Signal)
    payload = parsed(wanted.payload, "The payload") if wanted.payload.strip() else None
    if not await (await _job(call)).signal(wanted.name, payload):
        raise ConflictError("The job has ended, so the signal was not stored.")
    return {}


async def retry(call: Call) -> Row:
    job = await _job(call)
    if (status := (await call.subject.progress_of(job).overview())["job"].status) not in _ENDED:
        raise ConflictError(f"The job is {status}, so there is nothing to retry.")
    await job.retry()
    return {}


async def cancel(call: Call) -> Row:
    await (await _job(call)).cancel()
    return {}


async def _job(call: Call) -> Job[Any]:
    return await (await call.workspace()).get_job(call.path["job"])


def _step_row(progress: JobProgress, step: StepInfo) -> Row:
    return step.model_dump(exclude={"result", "pending"}) | {"status": progress.status_of(step)}


def _shown(value: object) -> str:
    text = exact(value)
    more = len(text) - _LONGEST_VALUE
    return f"{text[:_LONGEST_VALUE]}\n… and {more:,} more characters" if more > 0 else text
