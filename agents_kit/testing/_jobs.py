"""Testing workflows that sleep."""

from functools import partial
from typing import Any

from agents_kit._api.job import Job, place_of


async def skip_sleep(job: Job[Any]) -> None:
    """Wait until a job rests, then move its clock to the end of its next sleep, timeout or retry delay.

    `flow.now()` moves with it. A job that ends first, or rests without a timer, raises `InvalidStateError`.
    """
    from agents_kit.workflows._skipping import skip_next_timer

    jobs, address = place_of(job)
    await jobs.runs.lifecycle.in_turn(partial(skip_next_timer, jobs, address))
