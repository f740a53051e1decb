"""Whether a job can get anywhere by itself, and whether it may start anything."""

import asyncio
import time
from collections.abc import Awaitable
from typing import Any, TypeVar
from weakref import WeakSet

from _kit_core.loops import Bell

T = TypeVar("T")

SETTLING_TURNS = 12
"""Turns of the event loop in which a result passes through nested `gather`s and the like to its next call."""


class Activity:
    def __init__(self) -> None:
        self.bell = Bell()
        """Rung whenever the job's execution has something to look at."""
        self.tasks: WeakSet[asyncio.Task[Any]] = WeakSet()
        """Those that have used the flow, which end with the execution."""
        self.has_side_tasks = False
        """Whether the workflow starts tasks of its own, which may be busy unseen."""
        self.effects = 0
        """The steps and prompts that are running."""
        self.is_closing = False
        """Nothing more starts."""
        self.is_stopped = False
        """The workflow is being cancelled, and its code no longer counts."""
        self.idle_since: float | None = None
        self._busy = 0

    def enter(self) -> None:
        """Count something that will go on without a timer, a signal or a decision."""
        self._busy += 1
        self.idle_since = None

    def leave(self) -> None:
        self._busy -= 1
        if not self._busy:
            self.idle_since = time.monotonic()
            self.bell.ring()

    async def rest(self, wait: Awaitable[T]) -> T:
        """Await something without counting as busy."""
        self.leave()
        try:
            return await wait
        finally:
            self.enter()

    async def begin_effect(self) -> None:
        if self.is_closing:
            await self.rest(asyncio.get_running_loop().create_future())
        self.effects += 1

    def end_effect(self) -> None:
        self.effects -= 1
        if self.is_closing and not self.effects:
            self.bell.ring()
