"""Seeing one job to its end with the agent of `MODULE:FACTORY`."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from contextlib import redirect_stdout, suppress
from typing import Any

from _kit_core.errors import AbortedError, ClosedError, InvalidStateError
from agents_kit import Agent, Job
from agents_kit._values.jobs import JobInfo
from agents_kit.cli._hosting import agent_from, load_factory, run_until_signalled
from agents_kit.cli._job_showing import described, document_of
from agents_kit.cli._output import show_warnings, write_json

_RESTING = ("completed", "failed", "cancelled", "blocked")


def run_job(target: str, find: Callable[[Agent], Awaitable[Job[Any]]], *, as_json: bool) -> None:
    info: JobInfo | None = None

    async def see_through(agent: Agent) -> None:
        nonlocal info
        with suppress(ClosedError):  # A signal has shut the agent down.
            info = await _ending_of(await find(agent))

    show_warnings()
    with redirect_stdout(sys.stderr):  # What the user's code prints is no part of the result.
        asyncio.run(run_until_signalled(agent_from(load_factory(target), target), see_through))
    if info is None:
        raise KeyboardInterrupt
    _require_completed(info)
    document = document_of(info, "steps")
    write_json(document if as_json else document["result"])


async def _ending_of(job: Job[Any]) -> JobInfo:
    """Only the job's status tells the workflow's own exception from a fault of the store."""
    try:
        await job.wait()
    except Exception:
        if (info := await job.info()).status not in _RESTING:
            raise
        return info
    return await job.info()


def _require_completed(info: JobInfo) -> None:
    if info.status == "cancelled":
        raise AbortedError(f"The job {info.name!r} was cancelled.")
    if info.status != "completed":
        state = "has failed" if info.status == "failed" else f"is {info.status}"
        cause = f" {described(info.error)}" if info.error else ""
        raise InvalidStateError(f"The job {info.name!r} {state}.{cause}")
