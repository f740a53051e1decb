"""Bounding work in time: deadlines, work that must finish, and others' code that may never do so."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextvars import ContextVar
from typing import Any, Generic, Self, TypeVar

from _kit_core.errors import DeadlineError, IntegrationError

_innermost: ContextVar["Deadline | None"] = ContextVar("agents_kit_deadline", default=None)


class NoAnswerError(IntegrationError):
    """A call was given up without its answer. It may have had its effect."""


class Deadline:
    """Covers a `with` block, and the tasks that start in it for as long as the block lasts.

    It passes after `seconds` or at `expire`, and cancels nothing. With `seconds`, a call that was given up
    for its sake leaves the block as a `DeadlineError`.
    """

    def __init__(self, seconds: float | None = None) -> None:
        self.passed = False
        self.spent = False
        """Whether a wait has already used up the grace that follows the deadline."""
        self._seconds = seconds
        self._outer: Deadline | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._left = False

    @staticmethod
    def current() -> "Deadline | None":
        return _innermost.get()

    def expire(self) -> None:
        self.passed = True

    def overrun(self) -> "Deadline | None":
        """The outermost deadline that has passed, of this one and those around it."""
        if self._left:
            return None
        return (self._outer and self._outer.overrun()) or (self if self.passed else None)

    def __enter__(self) -> Self:
        self._outer, self._token = _innermost.get(), _innermost.set(self)
        if self._seconds is not None:
            self._timer = asyncio.get_running_loop().call_later(self._seconds, self.expire)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._left, self._outer = True, None
        token = self._token
        del self._token  # It holds the context, which would tie each deadline to the one before.
        if kind is not GeneratorExit:  # An abandoned coroutine is closed from another context.
            _innermost.reset(token)
        if self._timer:
            self._timer.cancel()
            if self.spent and isinstance(error, NoAnswerError):
                raise DeadlineError(
                    f"The deadline of {self._seconds:g} s passed. {error.cause}", error.remedy
                ) from error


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


async def wait_for_event(event: asyncio.Event, seconds: float) -> bool:
    """Wait at most `seconds` for an event, and say whether it is set."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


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
        await work.wait(task, timeout)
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
        self._wakeup: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def run(self) -> T:
        try:
            return await self
        finally:
            self._wake()

    async def wait(self, task: asyncio.Task[T], timeout: float | None) -> None:
        """As `asyncio.wait`, but a turn of the loop sooner, since the task itself wakes the waiter."""
        task.add_done_callback(self._wake)  # It may be cancelled before it starts.
        timer = None if timeout is None else task.get_loop().call_later(timeout, self._wake)
        try:
            await self._wakeup
        finally:
            if timer:
                timer.cancel()

    def _wake(self, _: object = None) -> None:
        if not self._wakeup.done():
            self._wakeup.set_result(None)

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
