"""Any state store, with a deadline on each call. A call that passes it is a store fault like any other."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from _kit_core.errors import IntegrationError
from _kit_core.tasks import Deadline, NoAnswerError, run_bounded
from storage_kit import Batch, Entry, StateStore, StateStoreBackend

T = TypeVar("T")

_GRACE = 1.5
"""Seconds that a call gets once its caller's deadline has passed."""
_AFTER_SILENCE = 5.0
"""Seconds that a call gets while the store is known to be silent, so that waits do not add up."""
_TICK = 0.1


class _Wait:
    """A block that can be cut short. `asyncio.timeout` does the same, at several times the cost."""

    __slots__ = ("_cancellations", "_given_up", "_task", "_waits", "deadline", "is_call", "seconds")

    def __init__(self, waits: set["_Wait"], is_call: bool) -> None:
        task = asyncio.current_task()
        assert task
        self.deadline, self.is_call = Deadline.current(), is_call
        self.seconds = 0.0
        """Counted in ticks, so that a paused process or a blocked loop is not taken for a silent store."""
        self._waits, self._task, self._cancellations, self._given_up = waits, task, task.cancelling(), False

    def give_up(self) -> None:
        self._waits.discard(self)
        self._given_up = self._task.cancel()

    def __enter__(self) -> None:
        self._waits.add(self)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._waits.discard(self)
        if self._given_up and self._task.uncancel() <= self._cancellations and kind is asyncio.CancelledError:
            raise NoAnswerError(
                "The state store did not answer in time.", "Check that it is reachable, then try again."
            ) from None


class WatchedLock:
    """A lock whose holder may be waiting for the store with more patience than the next in line has."""

    def __init__(self, watch: Callable[[], _Wait]) -> None:
        self._watch = watch
        self._lock = asyncio.Lock()
        self._claims = 0
        """Its holder and those who wait. The first to come gets it at once, and so needs no watching."""

    async def __aenter__(self) -> None:
        self._claims += 1
        if self._claims == 1:
            await self._lock.acquire()
            return
        try:
            with self._watch():
                await self._lock.acquire()
        except BaseException:
            self._claims -= 1
            raise

    async def __aexit__(self, *_: object) -> None:
        self._claims -= 1
        self._lock.release()


class WatchedStore:
    """A `StateStoreBackend`. One timer looks at all calls, which costs less than a timer for each."""

    def __init__(self, store: StateStoreBackend, timeout: float = 60) -> None:
        self.backend = store
        self._timeout = timeout
        self.shutdown = Deadline()
        """The deadline of the agent's shutdown, which holds for every call."""
        self.faults = 0
        """The calls that failed. It tells the store's `IntegrationError` from a model's."""
        self._heeds_cancellation = isinstance(store, StateStore)
        self._waits: WeakKeyDictionary[asyncio.AbstractEventLoop, set[_Wait]] = WeakKeyDictionary()
        """Of each loop on which the timer runs."""
        self._silent_until = 0.0

    async def get(self, key: str) -> Entry | None:
        return await self.call(self.backend.get(key))

    async def scan(self, prefix: str, **options: Any) -> list[Entry]:
        return await self.call(self.backend.scan(prefix, **options))

    async def commit(self, batch: Batch) -> None:
        await self.call(self.backend.commit(batch))

    async def hold(self, owner: str, *, ttl: float) -> None:
        await self.call(self.backend.hold(owner, ttl=ttl))

    async def release(self, owner: str) -> None:
        await self.call(self.backend.release(owner))

    async def is_held(self, owner: str) -> bool:
        return await self.call(self.backend.is_held(owner))

    async def now(self) -> float:
        return await self.call(self.backend.now())

    async def close(self) -> None:
        await self.call(self.backend.close())

    async def call(self, call: Awaitable[T]) -> T:
        """Await a call to the backend, or raise `NoAnswerError`."""
        try:
            with self._watch(is_call=True):
                result = await (call if self._heeds_cancellation else _abandonable(call))
        except (IntegrationError, OSError):
            self.faults += 1
            raise
        self._silent_until = 0.0
        return result

    def new_lock(self) -> WatchedLock:
        return WatchedLock(self._watch)

    def _watch(self, *, is_call: bool = False) -> _Wait:
        if (waits := self._waits.get(loop := asyncio.get_running_loop())) is None:
            waits = self._waits[loop] = set()
            loop.call_later(_TICK, self._tick, loop)
        return _Wait(waits, is_call)

    def _tick(self, loop: asyncio.AbstractEventLoop) -> None:
        waits = self._waits[loop]
        for wait in waits:
            wait.seconds += _TICK
        silence = max((wait.seconds for wait in waits if wait.is_call), default=0.0)
        for wait in list(waits):
            if self._is_overdue(wait, min(wait.seconds, silence), loop.time()):
                wait.give_up()
        if waits:
            loop.call_later(_TICK, self._tick, loop)
        else:
            del self._waits[loop]

    def _is_overdue(self, wait: _Wait, seconds: float, now: float) -> bool:
        deadline = self.shutdown.overrun() or (wait.deadline and wait.deadline.overrun())
        if deadline and seconds > (_TICK if deadline.spent else _GRACE):
            deadline.spent = True
            return True
        if wait.is_call and seconds > self._timeout:
            self._silent_until = now + self._timeout
            return True
        return seconds > (_AFTER_SILENCE if now < self._silent_until else math.inf)


async def _abandonable(call: Awaitable[T]) -> T:
    """Someone else's store may ignore its cancellation, so the call gets a task that can be left behind."""

    async def awaited() -> T:
        return await call

    task = await run_bounded(awaited(), timeout=None, name="call to the state store")
    assert task
    return task.result()
