"""An agent's states, its hold on leases, the work and tasks that it has, and how those are settled."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from enum import StrEnum
from typing import Any, NamedTuple, TypeVar

from _kit_core.errors import BusyError, ClosedError, InvalidStateError
from _kit_core.loops import LoopTurns, PerLoop
from _kit_core.tasks import Deadline, NoAnswerError, cancel_and_wait, finish
from _kit_core.values import new_id
from agents_kit._store.watched import WatchedStore

T = TypeVar("T")

STOP_GRACE = 1.5
"""Seconds for work that was stopped at the deadline to store where it got to."""


logger = logging.getLogger("agents_kit")


class AgentState(StrEnum):
    """Where an open agent stands in this process, as `Agent.state` gives it."""

    INIT = "init"
    """It is still being built."""
    READY = "ready"
    """It takes work, and has had none yet."""
    ACTIVE = "active"
    """It takes work, and has had a run or an ingest."""
    SUSPENDED = "suspended"
    """New work raises `BusyError` until `Agent.resume`. Running work goes on."""
    RETIRING = "retiring"
    """It is shutting down. New work raises `ClosedError`, and running work goes on."""
    TERMINATED = "terminated"
    """It has shut down."""


_NEXT = {
    AgentState.INIT: {AgentState.READY, AgentState.RETIRING},
    AgentState.READY: {AgentState.ACTIVE, AgentState.SUSPENDED, AgentState.RETIRING},
    AgentState.ACTIVE: {AgentState.SUSPENDED, AgentState.RETIRING},
    AgentState.SUSPENDED: {AgentState.ACTIVE, AgentState.RETIRING},
    AgentState.RETIRING: {AgentState.TERMINATED},
    AgentState.TERMINATED: set(),
}
_working_for: ContextVar["Lifecycle | None"] = ContextVar("agents_kit_working_for", default=None)


class Closer(NamedTuple):
    name: str
    close: Callable[[], Awaitable[object]]


class Lifecycle:
    def __init__(self, store: WatchedStore, lease_timeout: float, closers: Sequence[Closer]) -> None:
        self.owner = new_id("owner")
        """The name under which this open agent holds leases."""
        self.closers = closers
        """Those of the backends, in the order in which the agent took them over."""
        self.shutdown: asyncio.Task[Any] | None = None
        self.state = AgentState.INIT
        self.sealed = False
        """Set once work is settled and the backends begin to close."""
        self.on_retiring: list[Callable[[], None]] = []
        self._retiring = PerLoop(asyncio.Event)
        self._store, self._lease_timeout = store, lease_timeout
        self._holding, self._hold_lock = False, store.new_lock()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._stoppers: set[Callable[[], None]] = set()
        self._idle = PerLoop(asyncio.Event)
        self._pid = os.getpid()
        self._turns = LoopTurns(lambda: bool(self._stoppers), lambda: _working_for.get() is self)

    def in_turn(self, call: Callable[[], Awaitable[T]]) -> Awaitable[T]:
        """Make a call of the user's, whichever event loop it comes from."""
        return call() if self.state is AgentState.TERMINATED or self.inherited else self._turns.run(call)

    @property
    def retiring(self) -> asyncio.Event:
        event = self._retiring.get()
        if self.state in (AgentState.RETIRING, AgentState.TERMINATED):
            event.set()
        return event

    @property
    def inherited(self) -> bool:
        """Whether this is a forked child's copy, whose threads, locks and programs are the parent's."""
        return self._pid != os.getpid()

    @property
    def accepting(self) -> bool:
        return self.state in (AgentState.READY, AgentState.ACTIVE)

    def move_to(self, state: AgentState) -> None:
        if state not in _NEXT[self.state]:
            raise InvalidStateError(
                f"An agent that is {self.state} cannot become {state}.", "Check agent.state first."
            )
        self.state = state
        if state is AgentState.RETIRING:
            self.retiring.set()
            for tell in self.on_retiring:
                tell()

    def require_open(self) -> None:
        if self.inherited:
            raise ClosedError(
                "This agent was opened before a fork, and belongs to the parent process.",
                "Open an agent in each process on first use, not at import, or start processes with "
                'multiprocessing\'s "spawn" method.',
            )
        if self.sealed:
            raise ClosedError("The agent was shut down.", "Open it again to go on.")

    def admit(self) -> None:
        """Refuse new work unless the agent takes some. What a running tool starts is part of its own work."""
        self.require_open()
        if self.state is AgentState.READY:
            self.state = AgentState.ACTIVE
        if self.state is AgentState.ACTIVE or _working_for.get() is self:
            return
        if self.state is AgentState.SUSPENDED:
            raise BusyError("The agent is suspended and takes no new work.", "Call agent.resume() first.")
        raise ClosedError("The agent is shutting down and takes no new work.", "Open it again to go on.")

    async def hold(self) -> None:
        """Show other processes that this agent is alive, from its first work on."""
        if not self._holding:
            async with self._hold_lock:
                if not self._holding:
                    await self._store.hold(self.owner, ttl=self._lease_timeout)
                    self._holding = True

    async def release(self) -> None:
        try:
            with Deadline() as no_wait:
                no_wait.expire()
                if self._holding:
                    await self._store.release(self.owner)
        except NoAnswerError:
            logger.warning("The state store did not answer at shutdown, so the lease is left to lapse.")

    def spawn(self, work: Coroutine[Any, Any, T], name: str) -> asyncio.Task[T]:
        """Start a task that shutdown will end."""
        task = asyncio.create_task(work, name=name)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def end_tasks(self) -> None:
        loop = asyncio.get_running_loop()  # What an earlier loop left behind ends with that loop.
        await cancel_and_wait(*(task for task in list(self._tasks) if task.get_loop() is loop))

    def mark_task(self) -> None:
        """Count the current task, and what it starts, as admitted work."""
        _working_for.set(self)

    def enter(self, stop: Callable[[], None]) -> None:
        """Make shutdown wait for some work, and call `stop` if it outlasts the deadline."""
        self._stoppers.add(stop)

    def leave(self, stop: Callable[[], None]) -> None:
        self._stoppers.discard(stop)
        if not self._stoppers:
            self._idle.get().set()

    @asynccontextmanager
    async def ending_with(self, farewell: Callable[[], Coroutine[Any, Any, None]]) -> AsyncIterator[None]:
        """For a block that ends once the agent retires. Shutdown waits for it and for its farewell."""

        def stop() -> None:
            """The block is already ending by the time that this is called."""

        self.enter(stop)
        try:
            yield
        finally:
            try:
                await finish(farewell())
            finally:
                self.leave(stop)

    @asynccontextmanager
    async def work(self, *, reading: bool = False) -> AsyncIterator[None]:
        """Admit work that runs in its caller's task. At shutdown's deadline it raises `ClosedError`."""
        if reading:  # A suspended agent can still be read.
            self.require_open()
        else:
            self.admit()
        deadline = asyncio.timeout(None)

        def stop() -> None:
            deadline.reschedule(0)

        try:
            async with deadline:
                self.enter(stop)
                try:
                    yield
                finally:
                    self.leave(stop)
        except TimeoutError:
            if deadline.expired():
                raise ClosedError(
                    "The agent shut down before this work ended.", "Open it and try again."
                ) from None
            raise

    def hurry(self) -> None:
        """Make `drain` return without waiting for the deadline."""
        self._store.shutdown.expire()
        self._idle.get().set()

    async def drain(self, timeout: float) -> None:
        """Wait for admitted work, and refuse everything from then on."""
        await self._wait_until_idle(timeout)
        self.sealed = True

    async def stop_the_rest(self) -> None:
        for stop in list(self._stoppers):
            stop()
        await self._wait_until_idle(STOP_GRACE)

    async def _wait_until_idle(self, timeout: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while self._stoppers and (self.sealed or not self._store.shutdown.passed):
                    self._idle.get().clear()
                    await self._idle.get().wait()
