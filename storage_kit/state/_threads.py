"""Daemon threads for blocking work, so that a store left open never keeps the interpreter alive."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from _kit_core.tasks import finish

T = TypeVar("T")


@dataclass(slots=True)
class Job(Generic[T]):
    request: T
    future: asyncio.Future[Any]
    outcome: Any = None
    """The result, or the exception to raise."""


class Workers(Generic[T]):
    """Threads that each take up to `group_size` waiting jobs, serve them, and wake the loop once."""

    def __init__(
        self, name: str, serve: Callable[[list[Job[T]]], None], *, group_size: int, count: int = 1
    ) -> None:
        self._serve = serve
        self._group_size = group_size
        self._queue: SimpleQueue[Job[T] | None] = SimpleQueue()
        self._taking = threading.Lock()
        self._threads = [threading.Thread(target=self._run, name=name, daemon=True) for _ in range(count)]
        for thread in self._threads:
            thread.start()

    def submit(self, request: T) -> asyncio.Future[Any]:
        future = asyncio.get_running_loop().create_future()
        self._queue.put(Job(request, future))
        return future

    def stop(self) -> None:
        """Block until every submitted job is done and the threads have ended."""
        self._queue.put(None)
        for thread in self._threads:
            thread.join()

    def _run(self) -> None:
        while jobs := self._take():
            try:
                self._serve(jobs)
            except Exception as error:
                for job in jobs:
                    job.outcome = error
            _report(jobs)
            del jobs  # An idle thread should not keep large values alive.

    def _take(self) -> list[Job[T]]:
        jobs: list[Job[T]] = []
        with self._taking:
            while (job := self._queue.get()) is not None:
                jobs.append(job)
                if len(jobs) == self._group_size or self._queue.empty():
                    return jobs
            self._queue.put(None)  # The signal to stop stays, for every thread.
        return jobs


def _report(jobs: list[Job[T]]) -> None:
    for loop in {job.future.get_loop() for job in jobs}:
        with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            loop.call_soon_threadsafe(_settle, [job for job in jobs if job.future.get_loop() is loop])


def _settle(jobs: list[Job[T]]) -> None:
    for job in jobs:
        if job.future.done():
            continue
        if isinstance(job.outcome, Exception):
            job.future.set_exception(job.outcome)
        else:
            job.future.set_result(job.outcome)


async def in_thread(work: Callable[[], T]) -> T:
    """Run `work` to its end on a thread of its own, since the user's code may fill the loop's executor."""

    def serve(jobs: list[Job[None]]) -> None:
        jobs[0].outcome = work()

    worker = Workers("state-task", serve, group_size=1)
    outcome = worker.submit(None)
    try:
        result: T = await finish(outcome)
    finally:
        if outcome.done():  # Otherwise the caller was abandoned, and so is the thread.
            worker.stop()
    return result


class Heartbeat:
    """Calls `beat` every `interval` seconds, whatever the event loop is doing."""

    def __init__(self, beat: Callable[[], None]) -> None:
        self._beat = beat
        self._interval = 60.0
        self._stopped = False
        self._wake = threading.Event()
        self._thread = threading.Thread(target=self._run, name="state-heartbeat", daemon=True)
        self._thread.start()

    def keep_within(self, ttl: float) -> None:
        """Beat often enough that a few may be late without a hold of this length lapsing."""
        if ttl / 4 < self._interval:
            self._interval = ttl / 4
            self._wake.set()

    def stop(self) -> None:
        self._stopped = True
        self._wake.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._stopped:
            if self._wake.wait(self._interval):
                self._wake.clear()
            if not self._stopped:
                with suppress(Exception):  # The next beat tries again, and commits report the fault.
                    self._beat()
