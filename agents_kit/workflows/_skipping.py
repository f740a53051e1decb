"""Moving a job's clock, for tests."""

import asyncio

from _kit_core.errors import InvalidStateError
from agents_kit._store.job_views import next_timer
from agents_kit._store.jobs import JobAddress
from agents_kit.journal._job_records import ClockMoved
from agents_kit.workflows._jobs import Jobs

_POLL = 0.01
_MARGIN = 0.002
"""Seconds that make up for rounding, so that the timer has surely passed."""


async def skip_next_timer(jobs: Jobs, address: JobAddress) -> None:
    """The job must have parked, since only then have all its branches set their timers."""
    while True:
        jobs.runs.lifecycle.require_open()
        if execution := await jobs.advance(address):
            await execution.settle(however_long=True)
        log = await jobs.store.log(address)
        if not log.head.is_open or (log.head.status == "blocked" and not execution):
            raise InvalidStateError(f"The job is {log.head.status}, so it has no sleep to skip.")
        if log.head.status == "waiting" and not await log.call_revision():
            at, now = next_timer(state := await log.fold()), await jobs.runs.store.state.now()
            if state.entries == log.head.position and (log.head.wake_at or now + 1) > now:
                if at is None:
                    raise InvalidStateError(
                        "The job waits for a signal or a decision, with no timer to skip."
                    )
                await jobs.send(address, ClockMoved(at=now, seconds=at - now + _MARGIN))
                return
        await asyncio.sleep(_POLL)
