"""Awaiting others' code, which may hang or ignore cancellation, for no longer than a stated time."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Coroutine, Generator
from typing import Any, Generic, TypeVar

T = TypeVar("T")

CANCEL_GRACE = 0.5
"""Seconds that cancelled code has to clean up."""

logger = logging.getLogger("agents_kit")


async def run_bounded(
    coroutine: Coroutine[Any, Any, T], *, timeout: float | None, name: str
) -> asyncio.Task[T] | None:
    """Its finished task, or `None` if it ran out of time. If the caller is cancelled, so is the coroutine."""
    work = _Abandonable(coroutine)
    task = asyncio.create_task(work.run(), name=name)
    try:
        await asyncio.wait([task], timeout=timeout)
        return task if task.done() else None
    except asyncio.CancelledError:
        _drop_outcome(task)  # It may have failed at the very moment of the cancellation.
        raise
    finally:
        if not task.done():
            _drop_outcome(task)
            await work.end(task)


def _drop_outcome(task: asyncio.Task[Any]) -> None:
    task.add_done_callback(lambda _: task.cancelled() or task.exception())


class _Abandonable(Generic[T]):
    """Steps a coroutine, and can stop doing so. A task that swallows cancellation would block exit."""

    def __init__(self, coroutine: Coroutine[Any, Any, T]) -> None:
        self._coroutine = coroutine
        self._abandoned = False

    async def run(self) -> T:
        return await self

    def __await__(self) -> Generator[Any, Any, T]:
        step: Callable[[Any], Any] = self._coroutine.send
        value: Any = None
        while not self._abandoned:
            try:
                awaited = step(value)
            except StopIteration as stop:
                result: T = stop.value
                return result
            try:
                step, value = self._coroutine.send, (yield awaited)
            except BaseException as error:
                step, value = self._coroutine.throw, error
        raise asyncio.CancelledError

    async def end(self, task: asyncio.Task[T]) -> None:
        """Cancel the task, and drop the coroutine if it has not ended within the grace."""
        task.cancel()
        try:
            await asyncio.wait([task], timeout=CANCEL_GRACE)
        finally:
            if task.cancel():
                logger.warning("The %s ignored its cancellation and was abandoned.", task.get_name())
                self._abandoned = True
                await asyncio.wait([task], timeout=CANCEL_GRACE)
            with contextlib.suppress(Exception):  # It may refuse even this.
                self._coroutine.close()
