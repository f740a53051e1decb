"""Helpers for work that must finish, or be ended, whatever happens to its caller."""

import asyncio
from collections.abc import Awaitable
from typing import Any, TypeVar

from _kit_core.deadlines import Deadline

T = TypeVar("T")


async def finish(work: Awaitable[T]) -> T:
    """Await `work` to its end even if the caller is cancelled, then let that cancellation go on.

    The cancellation is the deadline of the work, which from then on does not wait for a silent store.
    """
    cancellation = None
    with Deadline() as deadline:
        if (caller := asyncio.current_task()) and caller.cancelling():
            deadline.expire()
        task = asyncio.ensure_future(work)
        while not task.done():
            try:
                await asyncio.wait([task])
            except asyncio.CancelledError as error:
                cancellation = error
                deadline.expire()
    if cancellation is not None:
        raise cancellation from (None if task.cancelled() else task.exception())
    return task.result()


async def cancel_and_wait(*tasks: asyncio.Future[Any]) -> None:
    """Cancel tasks and wait until they have ended, dropping their outcomes."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
