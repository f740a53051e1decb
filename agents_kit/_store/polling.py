"""The shared polls: of keys in a store that has no watcher of its own, and of what no key shows."""

import asyncio
import contextvars
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice

from _kit_core.tasks import cancel_and_wait
from agents_kit._store import keys
from agents_kit._store.documents import PAGE
from agents_kit._store.watched import WatchedStore
from storage_kit import ABSENT
from storage_kit.state._marks import FIRST_KEYS, MODULUS, Marks, Watch, is_prefix

_KEY_INTERVAL = 0.1
_KEYS_PER_TICK = 16
"""Of the keys that were watched last, and again of all in turn."""
_TICKS_PER_SWEEP = 10
_CONDITION_INTERVAL = 0.2

Condition = Callable[[], Awaitable[bool]]


class Ticker:
    """Calls `tick` at an interval for as long as it `is_needed`, on the loop that last asked for that."""

    def __init__(
        self, tick: Callable[[], Awaitable[None]], interval: float, is_needed: Callable[[], bool]
    ) -> None:
        self._tick, self._interval, self._is_needed = tick, interval, is_needed
        self._task: asyncio.Task[None] | None = None
        self._is_closed = False

    def keep_going(self) -> None:
        task = self._task
        is_going = task and not task.done() and task.get_loop() is asyncio.get_running_loop()
        if not is_going and not self._is_closed and self._is_needed():
            # It serves many callers, so it takes on the deadline and the trace of none.
            self._task = asyncio.create_task(
                self._run(), name="agents-kit poll", context=contextvars.Context()
            )

    async def close(self) -> None:
        self._is_closed = True
        if self._task and self._task.get_loop() is asyncio.get_running_loop():
            await cancel_and_wait(self._task)

    async def _run(self) -> None:
        while self._is_needed():
            await asyncio.sleep(self._interval)
            if self._is_closed or self._task is not asyncio.current_task():
                return  # Another event loop has the agent now.
            await self._tick()


class KeyPoll:
    """Watches with `get` and `scan` alone. A tick reads a bounded number of keys, however many there are.

    It reads the keys that were watched last and the journals that have a run going. The others take turns.
    """

    def __init__(self, store: WatchedStore, agent_id: str) -> None:
        self._store, self._agent_id = store, agent_id
        self._marks = Marks()
        self._urgent: dict[str, set[Watch]] = {}
        """By their keys up to the last slash, which for a journal is its prefix. The newest come last."""
        self._running: set[str] = set()
        self._turns: deque[str] = deque()
        self._ticks = 0
        self._has_swept = False
        self.ticker = Ticker(self._tick, _KEY_INTERVAL, lambda: bool(self._marks))

    def add(self, watch: Watch) -> None:
        self._marks.add(watch)
        if watch.urgent:
            prefix = _prefix_of(watch)
            self._urgent[prefix] = self._urgent.pop(prefix, set())
            self._urgent[prefix].add(watch)
        self.ticker.keep_going()

    def discard(self, watch: Watch) -> None:
        self._marks.discard(watch)
        if watches := self._urgent.get(prefix := _prefix_of(watch)):
            watches.discard(watch)
            if not watches:
                del self._urgent[prefix]

    async def _tick(self) -> None:
        lively = {*await self._with_runs(), *islice(reversed(self._urgent), _KEYS_PER_TICK)}
        chosen = {watch.key for prefix in lively for watch in self._urgent.get(prefix, ())}
        due = list(self._marks.seen_at(chosen.union(self._next_in_turn())))
        found = await asyncio.gather(*map(self._revision, due), return_exceptions=True)
        revisions = {key: it for key, it in zip(due, found, strict=True) if isinstance(it, int)}
        self._marks.report(revisions)
        self._marks.ring(set(due) - revisions.keys())

    async def _with_runs(self) -> set[str]:
        """The prefixes of the journals whose runs are going, or were at the last tick."""
        before, self._running = self._running, set()
        if len(self._urgent) > _KEYS_PER_TICK:
            with suppress(Exception):  # The reads that follow meet the fault too.
                page = await self._store.scan(keys.unsettled(self._agent_id), limit=PAGE)
                self._running = {keys.log(entry.key.rpartition("/")[2]) for entry in page}
        return before | self._running

    def _next_in_turn(self) -> list[str]:
        """The keys that are not urgent join a round once a second, and at most every other round."""
        self._ticks += 1
        if not self._turns:
            is_sweep = self._ticks >= _TICKS_PER_SWEEP and not self._has_swept
            self._turns.extend(self._marks.seen(only_urgent=not is_sweep))
            self._ticks, self._has_swept = 0 if is_sweep else self._ticks, is_sweep
        return [self._turns.popleft() for _ in range(min(_KEYS_PER_TICK, len(self._turns)))]

    async def _revision(self, key: str) -> int:
        if is_prefix(key):
            return sum(entry.revision % MODULUS for entry in await self._store.scan(key, limit=FIRST_KEYS))
        entry = await self._store.get(key)
        return entry.revision if entry else ABSENT


def _prefix_of(watch: Watch) -> str:
    return watch.key[: watch.key.rfind("/") + 1]


class ConditionPoll:
    """An owner that dies changes no key. Each such condition is asked once for all who rely on it."""

    def __init__(self) -> None:
        self._relied_on: dict[str, tuple[Condition, set[Callable[[], None]]]] = {}
        self.ticker = Ticker(self._tick, _CONDITION_INTERVAL, lambda: bool(self._relied_on))

    @contextmanager
    def relying_on(self, name: str, holds: Condition, ring: Callable[[], None]) -> Iterator[None]:
        """Call `ring` while the condition of this name is false, or cannot be asked."""
        _, rings = self._relied_on.setdefault(name, (holds, set()))
        rings.add(ring)
        self.ticker.keep_going()
        try:
            yield
        finally:
            rings.discard(ring)
            if not rings:
                del self._relied_on[name]

    async def _tick(self) -> None:
        await asyncio.gather(*(self._ask(*each) for each in list(self._relied_on.values())))

    async def _ask(self, holds: Condition, rings: set[Callable[[], None]]) -> None:
        with suppress(Exception):  # Those who are woken meet the fault themselves.
            if await holds():
                return
        for ring in tuple(rings):
            ring()
