"""The steps that wait for a time, a signal or an order. They are woken in the order in which those came."""

import asyncio
import heapq
from collections import defaultdict, deque
from collections.abc import Callable
from itertools import count

from agents_kit.journal._job_state import JobState, Step
from agents_kit.workflows._activity import Activity


class Waits:
    def __init__(
        self, state: JobState, activity: Activity, end_wait: Callable[[Step, str | None], None]
    ) -> None:
        """`end_wait` ends a sleep or a `wait_for`: with a signal of that name, or as its time is up."""
        self.resting: dict[Step, asyncio.Future[None]] = {}
        self._state, self._activity, self._end_wait = state, activity, end_wait
        self._listeners: defaultdict[str, deque[Step]] = defaultdict(deque)
        self._due: list[tuple[float, int, Step | str]] = []
        """A heap of timers, and of the names of signals that someone may be waiting for."""
        self._turns = count()

    @property
    def next_at(self) -> float | None:
        return self._due[0][0] if self._due else None

    async def rest(self, step: Step, signal: str | None = None) -> None:
        """Until the step's `until`, a signal of that name, or `rouse`."""
        self.resting[step] = future = asyncio.get_running_loop().create_future()
        if step.until is not None:
            self._push(step.until, step)
        if signal is not None:
            self._listeners[signal].append(step)
            self.offer(signal)
        try:
            await self._activity.rest(future)
        finally:
            self.resting.pop(step, None)

    def rouse(self, step: Step) -> None:
        if self._is_resting(step):
            self.resting.pop(step).set_result(None)

    def offer(self, signal: str) -> None:
        """Note that a signal of this name has come, or that it is waited for."""
        if self._listeners.get(signal) and (kept := self._state.signals.get(signal)):
            self._push(kept[0].at, signal)

    def wake(self, now: float) -> float | None:
        """Wake those whose time or signal has come. Returns the time of the next."""
        while self._due:
            at, _, subject = self._due[0]
            is_stale = isinstance(subject, Step) and not (self._is_resting(subject) and subject.until == at)
            if at > now and not is_stale:
                return at
            heapq.heappop(self._due)
            if isinstance(subject, str):
                self._deliver(subject, at)
            elif not is_stale:
                if subject.kind in ("sleep", "signal"):
                    self._end_wait(subject, None)
                self.rouse(subject)
        return None

    def _deliver(self, signal: str, at: float) -> None:
        listeners, kept = self._listeners[signal], self._state.signals[signal]
        while listeners and not self._is_resting(listeners[0]):
            listeners.popleft()
        if listeners and kept and kept[0].at <= at:
            self._end_wait(step := listeners.popleft(), signal)
            self.rouse(step)
            self.offer(signal)

    def _is_resting(self, step: Step) -> bool:
        return step in self.resting and not self.resting[step].done()

    def _push(self, at: float, subject: Step | str) -> None:
        heapq.heappush(self._due, (at, next(self._turns), subject))
        self._activity.bell.ring()
