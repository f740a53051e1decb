"""Between HTTP and a job: starting it, signalling it, reporting on it, and its events."""

import asyncio
import logging
import re
import sys
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from functools import partial
from typing import Any

from sse_starlette import ServerSentEvent

from _kit_core.errors import BusyError, ConflictError, InvalidInputError, KitError
from _kit_core.values import digest
from agents_kit._api.declared import start_declared
from agents_kit._api.handle import target_of
from agents_kit._api.job import Job, place_of
from agents_kit._api.workspace import Workspace
from agents_kit._values.jobs import JobInfo
from agents_kit.service._conversations import bind_key
from agents_kit.service._values import IncomingDecision, IncomingJob, IncomingSignal

logger = logging.getLogger("agents_kit.service")


class _SentSignal(IncomingSignal):
    """What a signal's key is bound to."""

    job_id: str


async def start(workspace: Workspace, body: IncomingJob, key: str | None, max_jobs: int) -> Job[Any]:
    """A key names a job that has no name, so that a repeat finds it."""
    if (jobs := target_of(workspace).jobs.loaded) and len(jobs.active) >= max_jobs:
        raise BusyError(f"This server is executing {len(jobs.active)} jobs.", "Try again, or raise max_jobs.")
    await bind_key(workspace, key, body, salted=True)
    name = f"key-{digest(key)}" if body.name is None and key is not None else body.name
    return await start_declared(workspace, body.workflow, body.args, name)


async def signal(workspace: Workspace, job: Job[Any], body: IncomingSignal, key: str | None) -> None:
    await bind_key(workspace, key, _SentSignal(job_id=job.id, **dict(body)), salted=True)
    if not await job.signal(body.name, body.payload, idempotency_key=key):
        raise ConflictError(f"The job {job.name!r} has ended, and takes no more signals.")


async def decide(job: Job[Any], interaction_id: str, body: IncomingDecision) -> None:
    jobs, address = place_of(job)
    await jobs.runs.lifecycle.in_turn(partial(jobs.decide, address, interaction_id, body.decision, body.by))


async def report(job: Job[Any], wait: float, *, steps: bool) -> JobInfo:
    """Where a job stands once it has ended, or after `wait` seconds."""
    if wait:
        # Its events end where `job.wait()` would, but do not raise the workflow's exception.
        with suppress(TimeoutError):
            async with asyncio.timeout(wait), aclosing(job.events(after=sys.maxsize)) as none:
                await anext(none, None)
    info = await job.info()
    return info if steps else info.model_copy(update={"steps": []})


async def position_of(job: Job[Any], last_id: str | None) -> int:
    jobs, address = place_of(job)

    async def last_position() -> int:
        return (await (await jobs.store.log(address)).fold()).count

    if not last_id:
        return 0
    if re.fullmatch(r"[0-9]{1,10}", last_id) and int(last_id) <= await jobs.runs.lifecycle.in_turn(
        last_position
    ):
        return int(last_id)
    raise InvalidInputError(
        f"This job has no event {last_id!r:.80}.", "Send the id of the last event that arrived."
    )


async def events_after(job: Job[Any], position: int) -> AsyncGenerator[ServerSentEvent, None]:
    try:
        async with aclosing(job.events(after=position)) as events:
            async for event in events:
                yield ServerSentEvent(event.model_dump_json(), event=event.type, id=str(event.position))
    except KitError as error:  # The client hears of it when it reconnects.
        logger.info("A stream of %s ended: %s", job.id, error)
