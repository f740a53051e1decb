"""Sharing something among event loops, which asyncio's own objects cannot be."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Generic, TypeVar

from _kit_core.errors import InvalidStateError
from _kit_core.tasks import finish

T = TypeVar("T")

_LONGEST_WAIT = 5.0
"""Seconds that a call waits for another loop's turn to end."""
_HOME_RESPONDS_WITHIN = 0.25
_POLL = 0.005


class PerLoop(Generic[T]):
    """A lock or the like, made anew whenever another loop takes its turn."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._loop: asyncio.AbstractEventLoop | None = None

    def get(self) -> T:
        if (loop := asyncio.get_running_loop()) is not self._loop:
            self._loop, self._value = loop, self._make()
        return self._value


class Bell:
    """Wakes one waiter, on whichever loop it is, from any thread. A ring that nobody waits for is kept."""

    def __init__(self) -> None:
        self._is_rung = False
        self._waiter: tuple[asyncio.Future[None], int] | None = None

    def ring(self) -> None:
        if self._is_rung:
            return
        self._is_rung = True
        if waiter := self._waiter:
            future, thread = waiter
            try:
                if thread == threading.get_ident():
                    _release(future)
                else:
                    future.get_loop().call_soon_threadsafe(_release, future)
            except RuntimeError:  # Its loop has closed.
                return

    async def wait(self, seconds: float | None = None) -> None:
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        self._waiter = future, threading.get_ident()
        timer = None if seconds is None else loop.call_later(seconds, _release, future)
        try:
            if not self._is_rung:
                await future
            self._is_rung = False
        finally:
            self._waiter = None
            if timer:
                timer.cancel()


def _release(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


class LoopTurns:
    """Lets one loop at a time work with an agent.

    A call from another loop is carried out on the home loop, where this was made. If that has ended or is
    blocked, the caller's loop takes a turn of its own as soon as nothing is in progress.
    """

    def __init__(self, has_work: Callable[[], bool], caller_is_work: Callable[[], bool]) -> None:
        self._has_work = has_work
        self._caller_is_work = caller_is_work
        self._home = self._current = asyncio.get_running_loop()
        self._calls = 0
        self._lock = threading.Lock()
        self._unanswered_since: float | None = None

    async def run(self, call: Callable[[], Awaitable[T]]) -> T:
        loop = asyncio.get_running_loop()
        if not self._begin(loop, take_over=False) and (host := await self._host_for(loop)):
            return await _run_on(host, lambda: self.run(call))
        try:
            return await call()
        finally:
            with self._lock:
                self._calls -= loop is self._current

    def _begin(self, loop: asyncio.AbstractEventLoop, *, take_over: bool) -> bool:
        with self._lock:
            if loop is self._current:
                if loop is not self._home and not take_over and self._home.is_running() and self._is_idle():
                    return False
            elif take_over and (self._is_idle() or self._current.is_closed()):
                self._current, self._calls = loop, 0
            else:
                return False
            self._calls += 1
            return True

    def _is_idle(self) -> bool:
        return not self._calls and not self._has_work()

    async def _host_for(self, loop: asyncio.AbstractEventLoop) -> asyncio.AbstractEventLoop | None:
        """The loop that is to carry out the call, or `None` once the caller's own has begun its turn."""
        if self._caller_is_work() and loop is not self._current and self._current.is_running():
            return self._current  # A tool's thread, whose run holds the turn.
        give_up = time.monotonic() + _LONGEST_WAIT
        while time.monotonic() < give_up:
            if loop is not self._home and await self._home_responds():
                return self._home
            if self._begin(loop, take_over=True):
                return None
            await asyncio.sleep(_POLL)
        raise _not_shareable("is in use on another event loop, so this call was not made")

    async def _home_responds(self) -> bool:
        """It does not while it waits, without `await`, for the very thread that asks."""
        if not self._home.is_running():
            return False
        if (since := self._unanswered_since) is None:
            since = self._unanswered_since = time.monotonic()
            with suppress(RuntimeError):  # It has just closed.
                self._home.call_soon_threadsafe(self._answer)
        while self._unanswered_since == since:
            if time.monotonic() - since > _HOME_RESPONDS_WITHIN:
                return False
            await asyncio.sleep(_POLL / 10)
        return True

    def _answer(self) -> None:
        self._unanswered_since = None


async def _run_on(host: asyncio.AbstractEventLoop, call: Callable[[], Awaitable[T]]) -> T:
    """Await a call on another thread's loop. Cancelling passes over to it, and waits for its end."""
    ended: Future[asyncio.Future[T]] = Future()
    tasks: list[asyncio.Future[T]] = []

    def start() -> None:
        tasks.append(asyncio.ensure_future(call()))
        tasks[0].add_done_callback(ended.set_result)

    def tell(order: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # The loop has closed, which the wait notices.
            host.call_soon_threadsafe(order)

    tell(start)
    end = asyncio.wrap_future(ended)
    try:
        await _wait_while_running(host, end, None)
    finally:
        if not ended.done():
            tell(lambda: tasks[0].cancel())
            await finish(_wait_while_running(host, end, _LONGEST_WAIT))
    if not ended.done() or ended.result().cancelled():
        raise _not_shareable("was carrying out this call on another event loop, which has ended")
    return ended.result().result()


async def _wait_while_running(
    host: asyncio.AbstractEventLoop, end: asyncio.Future[Any], seconds: float | None
) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while host.is_running() and not end.done():
                await asyncio.wait([end], timeout=0.1)


def _not_shareable(fault: str) -> InvalidStateError:
    return InvalidStateError(
        f"The agent {fault}.", "Open an agent in each thread, or keep the loop that opened this one running."
    )
