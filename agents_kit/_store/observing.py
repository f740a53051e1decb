"""Handing events to readers without ever waiting for one."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from _kit_core.loops import Bell
from _kit_core.tasks import cancel_and_wait
from _kit_core.threads import Threads
from agents_kit.events import ArgumentsDelta, Delegated, Event, Lagged, Observer, TextDelta, ThinkingDelta

MAX_BACKLOG = 20_000
_NEWER = frozenset({"arguments_delta", "hosted_tool_start", "hosted_tool_end"})

logger = logging.getLogger("agents_kit")


class Subscription:
    """One reader's backlog. At half full deltas are merged, and when full the oldest event is dropped."""

    def __init__(self, on_close: Callable[["Subscription"], None] = lambda _: None) -> None:
        self._events: deque[Event] = deque()
        self._dropped = 0
        self.bell = Bell()
        self._on_close = on_close
        self.closed = False
        self.takes_newer = False
        """Readers of the older streams may refuse an event that they do not know."""

    @property
    def is_waiting(self) -> bool:
        """Whether `get` would have to wait."""
        return not self._events and not self.closed

    def put(self, event: Event) -> None:
        if not self.takes_newer and is_newer(event):
            return
        if len(self._events) >= MAX_BACKLOG // 2 and (merged := _merged(self._events[-1], event)):
            self._events[-1] = merged
            return
        if len(self._events) >= MAX_BACKLOG:
            self._events.popleft()
            self._dropped += 1
        self._events.append(event)
        self.bell.ring()

    async def get(self) -> Event | None:
        """The next event, or `None` once the subscription is closed and read to its end."""
        while not self._events:
            if self.closed:
                return None
            await self.bell.wait()
        if self._dropped:
            dropped, self._dropped = self._dropped, 0
            return Lagged(conversation_id=self._events[0].conversation_id, dropped=dropped)
        return self._events.popleft()

    def close(self) -> None:
        self.closed = True
        self._on_close(self)
        self.bell.ring()


def is_newer(event: Event) -> bool:
    """Whether it is of a type that only `run.events()` gives."""
    return is_newer(event.event) if event.type == "delegated" else event.type in _NEWER


def _merged(last: Event, event: Event) -> Event | None:
    return joined([last, event]) if strand_of(last) == strand_of(event) else None


def strand_of(event: Event) -> object:
    """Equal for deltas that can be joined, and for no other two events."""
    match event:
        case TextDelta() | ThinkingDelta():
            return event.type, event.run_id
        case ArgumentsDelta():
            return event.type, event.run_id, event.index
        case Delegated():
            return event.call_id, strand_of(event.event)
    return object()


def joined(events: Sequence[Any], tidy: Callable[[str], str] = str) -> Event:
    """One event for those of one strand."""
    last: Event = events[-1]
    match last:
        case TextDelta() | ThinkingDelta() | ArgumentsDelta():
            return last.model_copy(update={"text": tidy("".join(event.text for event in events))})
        case Delegated():
            return last.model_copy(update={"event": joined([event.event for event in events], tidy)})
    return last


class Observers:
    """An agent's observers, each with a backlog and a task of its own."""

    def __init__(self, observers: Sequence[Observer], threads: Threads) -> None:
        self._backlogs = [(observer, Subscription()) for observer in observers]
        self._threads = threads
        self._tasks: list[asyncio.Task[None]] = []
        self._closed = False

    def publish(self, event: Event) -> None:
        if not self._closed:
            self._feed_on_this_loop()
        for _, backlog in self._backlogs:
            backlog.put(event)

    def _feed_on_this_loop(self) -> None:
        """The tasks end with their loop, and the agent may go on in another."""
        if self._tasks and self._tasks[0].get_loop() is asyncio.get_running_loop():
            return
        for task in self._tasks:
            with suppress(RuntimeError):  # Its loop has closed.
                task.get_loop().call_soon_threadsafe(task.cancel)
        self._tasks = [asyncio.create_task(self._feed(*pair), name="observer") for pair in self._backlogs]

    async def _feed(self, observer: Observer, backlog: Subscription) -> None:
        while event := await backlog.get():
            try:
                await self._threads.call(observer, event)
            except Exception:
                logger.exception("An observer failed on a %s event.", event.type)

    async def close(self, grace: float) -> None:
        """Let the observers read to the end, for up to `grace` seconds."""
        self._closed = True
        for _, backlog in self._backlogs:
            backlog.close()
        if self._tasks:
            self._feed_on_this_loop()
            await asyncio.wait(self._tasks, timeout=grace)
            await cancel_and_wait(*self._tasks)
