"""The process's one background event loop, and waiting for work on it from any other thread."""

import asyncio
import inspect
import os
import signal
import sys
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from types import TracebackType
from typing import Any, Generic, TypeVar, TypeVarTuple

from _kit_core.errors import ClosedError, InvalidInputError, InvalidStateError
from _kit_core.threads import Threads

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

_SIGNAL_POLL = 0.1
"""A signal that reaches another thread wakes nobody, so the main thread looks for one this often."""
_PLUMBING = ("agents_kit.sync.", "agents_kit._api.handle", "_kit_core.loops")


if sys.platform == "win32":

    class _SystemLoop(asyncio.ProactorEventLoop):
        """Windows' usual loop. A selector there fails beyond 512 sockets."""

        def __init__(self) -> None:
            # Made in the main thread, it would take Ctrl-C's wake-up away from that thread's own loop.
            is_main = threading.current_thread() is threading.main_thread()
            wake_up = signal.set_wakeup_fd(-1) if is_main else -1
            super().__init__()
            if is_main:
                signal.set_wakeup_fd(wake_up)

else:
    _SystemLoop = asyncio.SelectorEventLoop


class _Loop(_SystemLoop):
    """Runs on a daemon thread until the process ends."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: set[asyncio.Task[None]] = set()
        self._workers = Threads("agents-kit-sync-worker")
        self.thread = threading.Thread(target=self._serve, name="agents-kit-sync", daemon=True)

    def run_in_executor(self, executor: Any, func: Callable[[*Ts], T], *args: *Ts) -> asyncio.Future[T]:
        """The default executor refuses work once the main thread ends, when agents have yet to shut down."""
        if executor is None:
            return self._workers.submit(partial(func, *args))
        return super().run_in_executor(executor, func, *args)

    def _serve(self) -> None:
        while True:
            # asyncio stops for these two, but they also reach the call whose hook or tool raised them.
            with suppress(KeyboardInterrupt, SystemExit):
                self.run_forever()


_loops: dict[int, _Loop] = {}
"""By process id. A forked child keeps its parent's untouched, since closing it would deafen the parent."""
_starting: dict[int, threading.RLock] = {}


def _own_loop() -> _Loop:
    pid = os.getpid()
    with _starting.setdefault(pid, threading.RLock()):
        loop = _loops.get(pid) or _loops.setdefault(pid, _Loop())
        if loop.thread.ident is None:
            loop.thread.start()
    return loop


class _Call(Generic[T]):
    """One piece of work on the loop. `start` and `cancel` are called there, in this order."""

    result: T

    def __init__(self, work: Callable[[], Awaitable[T]], loop: _Loop, context: Context) -> None:
        self.error: BaseException | None = None
        self._work, self._loop, self._context = work, loop, context
        self._task: asyncio.Task[None] | None = None
        self._ended = False
        self._wake = threading.Lock()  # Unlike an `Event`, it cannot be left half-taken by Ctrl-C.
        self._wake.acquire(blocking=False)

    def start(self) -> None:
        self._task = self._loop.create_task(self._carry_out(), context=self._context)
        self._loop.calls.add(self._task)
        self._task.add_done_callback(self._loop.calls.discard)
        self._task.add_done_callback(self._end)

    def cancel(self) -> None:
        if self._task:
            self._task.cancel()
        else:  # The caller was interrupted before it had handed the work over.
            self._end()

    def join(self) -> None:
        while not self._ended:
            self._wake.acquire(timeout=_SIGNAL_POLL)

    async def _carry_out(self) -> None:
        try:
            self.result = await self._work()
        except BaseException as error:
            self.error = error.with_traceback(_beyond_plumbing(error.__traceback__))

    def _end(self, _: object = None) -> None:
        self._ended = True
        self._wake.release()


def wait(work: Callable[[], Awaitable[T]], context: Context | None = None) -> T:
    """Carry out work on the loop, in a copy of the caller's context.

    Whatever interrupts the wait, such as Ctrl-C or a task queue's time limit, cancels the work and is raised
    once that has settled. A second interruption leaves it to settle alone.
    """
    __tracebackhide__ = True
    if sys.is_finalizing():
        raise ClosedError("Python is exiting, and the agents have shut down.", "Make the call earlier.")
    loop = _own_loop()
    if threading.current_thread() is loop.thread:
        raise InvalidStateError(
            "A blocking call was made on the agent's own event loop, where it would wait for itself.",
            "In an async function, await the method of `handle.aio`; or make the call from a plain tool.",
        )
    call = _Call(work, loop, copy_context() if context is None else context)
    try:
        loop.call_soon_threadsafe(call.start)
        call.join()
    except BaseException as interruption:
        loop.call_soon_threadsafe(call.cancel)
        call.join()
        raise interruption.with_traceback(_beyond_plumbing(interruption.__traceback__))  # noqa: B904
    if call.error is not None:
        raise call.error
    return call.result


def block_on(awaitable: Awaitable[T]) -> T:
    """Wait for any other awaitable on the agents' event loop, such as `context.ask(...)` in a plain tool."""
    if not inspect.isawaitable(awaitable):
        raise InvalidInputError(
            f"A {type(awaitable).__name__} cannot be awaited.", "Pass what calling an async function returns."
        )
    try:
        return wait(lambda: awaitable)
    except BaseException:
        if inspect.iscoroutine(awaitable) and inspect.getcoroutinestate(awaitable) == inspect.CORO_CREATED:
            awaitable.close()  # The error says it all, without a warning that this was never awaited.
        raise


def start_unheard(work: Callable[[], Awaitable[object]], context: Context) -> None:
    """Hand work to the loop without waiting or taking a lock, as a finalizer on any thread must."""
    if not sys.is_finalizing():
        loop = _loops[os.getpid()]
        loop.call_soon_threadsafe(_Call(work, loop, context).start)


def _beyond_plumbing(traceback: TracebackType | None) -> TracebackType | None:
    while traceback and traceback.tb_frame.f_globals.get("__name__", "").startswith(_PLUMBING):
        traceback = traceback.tb_next
    return traceback
