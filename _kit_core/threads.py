"""Daemon threads for users' plain functions, so that one that never returns cannot keep a process alive."""

import asyncio
import contextlib
import contextvars
import inspect
import queue
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

_MAX_IDLE = 8
_Job = Callable[[], Callable[[], object]]


class _Worker(threading.Thread):
    def __init__(self, rest: Callable[["_Worker"], bool]) -> None:
        super().__init__(name="agents-kit-call", daemon=True)
        self.jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self.label = ""
        self._rest = rest

    def run(self) -> None:
        while job := self.jobs.get():
            report = job()
            # Rest first, so that the call which the report sets off finds this thread free.
            stays = self._rest(self)
            with contextlib.suppress(RuntimeError):  # The caller's loop has closed.
                report()
            del job, report
            if not stays:
                return


def _resolve(future: asyncio.Future[Any], outcome: tuple[Any, BaseException | None]) -> None:
    if not future.done():
        future.set_result(outcome)


class Threads:
    """Runs each call at once, on an idle thread or a new one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[_Worker] = []
        self._busy: set[_Worker] = set()
        self._closed = False

    async def call(self, function: Callable[..., Any], *arguments: Any, label: str = "") -> Any:
        """Call a sync or async function without blocking the loop. Cancelling cannot stop a sync one."""
        if inspect.iscoroutinefunction(function):
            return await function(*arguments)
        loop, context = asyncio.get_running_loop(), contextvars.copy_context()
        future: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()

        def job() -> Callable[[], object]:
            outcome: tuple[Any, BaseException | None]
            try:
                outcome = context.run(function, *arguments), None
            except BaseException as error:
                outcome = None, error
            return partial(loop.call_soon_threadsafe, _resolve, future, outcome)

        self._take(label or getattr(function, "__name__", "a callback")).jobs.put(job)
        result, error = await future
        if error is not None:
            raise error
        return await result if inspect.isawaitable(result) else result

    def _take(self, label: str) -> _Worker:
        with self._lock:
            worker = self._idle.pop() if self._idle else _Worker(self._rest)
            self._busy.add(worker)
        worker.label = label
        if worker.ident is None:
            worker.start()
        return worker

    def _rest(self, worker: _Worker) -> bool:
        with self._lock:
            self._busy.discard(worker)
            stays = not self._closed and len(self._idle) < _MAX_IDLE
            if stays:
                self._idle.append(worker)
        return stays

    async def close(self, grace: float) -> list[str]:
        """End the threads, and return the labels of the calls that are still running after `grace`."""
        with self._lock:
            self._closed = True
            idle, busy, self._idle = self._idle, list(self._busy), []
        for worker in idle:
            worker.jobs.put(None)
        deadline = time.monotonic() + grace
        for worker in idle + busy:
            while worker.is_alive() and time.monotonic() < deadline:  # noqa: ASYNC110 - join would block
                await asyncio.sleep(0.001)
        return sorted(worker.label for worker in busy if worker.is_alive())
