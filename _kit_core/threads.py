"""Threads for blocking work. They are our own, since a user's code may fill the loop's executor."""

import asyncio
import contextvars
import inspect
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, ParamSpec, TypeVar

from _kit_core.errors import ClosedError
from _kit_core.tasks import finish

P = ParamSpec("P")
T = TypeVar("T")

_MAX_IDLE = 8


@dataclass(slots=True, eq=False)
class Job:
    request: Any
    future: asyncio.Future[Any]
    label: str
    result: Any = None
    error: BaseException | None = None


def _call_each(jobs: list[Job]) -> None:
    for job in jobs:
        try:
            job.result = job.request()
        except BaseException as error:
            job.error = error


class Threads:
    """Serves jobs in order, on threads that start when they are needed.

    Args:
        limit: The most threads. Without one, no job waits for another.
        batch: A thread takes up to this many waiting jobs, serves them, and wakes the loop once.
        serve: Gives each job of a batch its result or error. By default, a request is a function to call.
        daemon: Whether the process may exit in the middle of a job. Native code can crash it then, so
            threads for such code are no daemons, and end as soon as they are idle.
    """

    def __init__(
        self,
        name: str = "agents-kit-call",
        *,
        limit: float = math.inf,
        batch: int = 1,
        serve: Callable[[list[Job]], None] = _call_each,
        daemon: bool = True,
    ) -> None:
        self._name = name
        self._limit = limit
        self._batch = batch
        self._serve = serve
        self._daemon = daemon
        self._closed = False
        self._queue: SimpleQueue[Job | None] = SimpleQueue()
        """Each `None` ends one thread."""
        self._taking = threading.Lock()
        self._lock = threading.Lock()
        self._unfinished: set[Job] = set()
        self._threads: list[threading.Thread] = []
        self._staying = 0
        """The number of threads, less those for which a `None` was queued."""

    def submit(self, request: object, label: str = "") -> asyncio.Future[Any]:
        """Queue a job. It is served even if its future is cancelled."""
        job = Job(request, asyncio.get_running_loop().create_future(), label)
        with self._lock:
            try:
                if self._staying < self._limit and self._staying <= len(self._unfinished):
                    self._start_thread()
                self._unfinished.add(job)
                self._queue.put(job)
            finally:
                self._end_spare_threads()  # Ctrl-C may have left the new thread without its job.
        return job.future

    async def run(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Call a blocking function. If the caller is cancelled, a call that has begun runs on unheard."""
        if self._closed:
            raise ClosedError(f"The {self._name} is closed.", "Open it again.")
        is_wanted = True
        try:
            result: T = await self.submit(lambda: function(*args, **kwargs) if is_wanted else None)
        finally:
            is_wanted = False  # A call that has not begun never will.
        return result

    async def call(self, function: Callable[..., Any], *arguments: Any, label: str = "") -> Any:
        """Call a user's sync or async function, in the caller's context. Cancelling stops no sync one."""
        if inspect.iscoroutinefunction(function):
            return await function(*arguments)
        context = contextvars.copy_context()

        def outcome() -> tuple[Any, BaseException | None]:
            try:
                return context.run(function, *arguments), None
            except BaseException as error:  # A future cannot carry all of them, such as `StopIteration`.
                return None, error

        result, error = await self.submit(outcome, label or getattr(function, "__name__", "a callback"))
        if error is not None:
            raise error
        return await result if inspect.isawaitable(result) else result

    async def close(self, grace: float = math.inf) -> list[str]:
        """End the threads once their jobs are done. Return the labels of those that outlast `grace`."""
        deadline = time.monotonic() + grace
        for thread in self._wind_down():
            while thread.is_alive() and time.monotonic() < deadline:  # noqa: ASYNC110 - join would block
                await asyncio.sleep(0.001)
        with self._lock:
            return sorted(job.label for job in self._unfinished)

    def join(self) -> None:
        """As `close` without a time limit, for a caller that may block."""
        for thread in self._wind_down():
            thread.join()

    def _wind_down(self) -> list[threading.Thread]:
        with self._lock:
            self._closed = True
            self._end_spare_threads()
            return self._threads

    def _start_thread(self) -> None:
        """The thread is counted first, because Ctrl-C may come while `start` waits for it to run."""
        thread = threading.Thread(target=self._work, name=self._name, daemon=self._daemon)
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        self._staying += 1
        try:
            thread.start()
        except RuntimeError:  # The system has no thread to spare.
            self._threads.pop()
            self._staying -= 1
            raise

    def _end_spare_threads(self) -> None:
        may_idle = _MAX_IDLE if self._daemon and not self._closed else 0
        while self._staying > len(self._unfinished) + may_idle:
            self._staying -= 1
            self._queue.put(None)

    def _work(self) -> None:
        while jobs := self._take():
            try:
                self._serve(jobs)
            except Exception as error:
                for job in jobs:
                    job.error = error
            # Before the report, so that the job which it sets off finds this thread free.
            with self._lock:
                self._unfinished.difference_update(jobs)
                self._end_spare_threads()
            _report(jobs)
            del jobs  # An idle thread should not keep large values alive.

    def _take(self) -> list[Job]:
        jobs: list[Job] = []
        with self._taking:
            while job := self._queue.get():
                jobs.append(job)
                if len(jobs) == self._batch or self._queue.empty():
                    return jobs
            if jobs:
                self._queue.put(None)  # This thread has work, so another ends, or this one later.
        return jobs


def _report(jobs: list[Job]) -> None:
    for loop in {job.future.get_loop() for job in jobs}:
        with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            loop.call_soon_threadsafe(_settle, [job for job in jobs if job.future.get_loop() is loop])


def _settle(jobs: list[Job]) -> None:
    for job in jobs:
        if job.future.done():
            continue
        if job.error is None:
            job.future.set_result(job.result)
        else:
            job.future.set_exception(job.error)


async def in_thread(name: str, work: Callable[[], T]) -> T:
    """Run `work` on a thread of its own, to its end even if the caller is cancelled."""
    threads = Threads(name)
    outcome: asyncio.Future[T] = threads.submit(work)
    try:
        return await finish(outcome)
    finally:
        if outcome.done():  # Otherwise the caller was abandoned, and so is the thread.
            threads.join()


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
