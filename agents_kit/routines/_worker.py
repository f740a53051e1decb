"""The worker: a few duties, each repeated in a task of its own, none of which a fault ends."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from _kit_core.errors import KitError
from _kit_core.tasks import cancel_and_wait, finish
from agents_kit._core import Core
from agents_kit.routines._clock import Clock
from agents_kit.routines._dispatch import Dispatcher
from agents_kit.routines._registry import Registration, forget_dead_workers

_FIRST_RETRY = 0.1
_SLOWEST_RETRY = 5
_SUSPENDED = 0.1
_TIDY_INTERVAL = 300
_FAREWELL = 1
"""Seconds for leaving the registry. If the store is away, the entry turns offline instead."""

logger = logging.getLogger("agents_kit")

Duty = Callable[[], Awaitable[float]]
"""Does one round, and returns the seconds until the next."""


class Worker:
    def __init__(self, core: Core, registration: Registration) -> None:
        self._core = core
        self._registration = registration

    async def run(self) -> None:
        core, fired = self._core, asyncio.Event()
        duties: list[tuple[str, Duty, asyncio.Event]] = [
            ("registry", self._registration.beat, asyncio.Event()),
            ("routines", self._unless_suspended(Clock(core, fired).tick), asyncio.Event()),
            ("runs", self._unless_suspended(Dispatcher(core).tick), fired),
            ("tidying", self._tidy, asyncio.Event()),
        ]
        tasks = [asyncio.create_task(_repeat(*duty), name=f"agents-kit {duty[0]}") for duty in duties]

        def stop() -> None:
            """Shutdown waits for the worker, which is already leaving by the time that this is called."""

        core.lifecycle.enter(stop)
        try:
            await core.lifecycle.retiring.wait()
        finally:
            try:
                await finish(self._leave(tasks))
            finally:
                core.lifecycle.leave(stop)

    def _unless_suspended(self, duty: Duty) -> Duty:
        async def guarded() -> float:
            return await duty() if self._core.lifecycle.accepting else _SUSPENDED

        return guarded

    async def _tidy(self) -> float:
        await self._core.empty_trash()
        await forget_dead_workers(self._core)
        return _TIDY_INTERVAL

    async def _leave(self, tasks: list[asyncio.Task[None]]) -> None:
        await cancel_and_wait(*tasks)
        with suppress(KitError, OSError):
            await asyncio.wait_for(self._registration.end(), _FAREWELL)


async def _repeat(name: str, duty: Duty, wake: asyncio.Event) -> None:
    retry = 0.0
    while True:
        wake.clear()
        try:
            pause, retry = await duty(), 0
        except Exception as error:
            if not retry:  # One line for each outage.
                expected = isinstance(error, KitError | OSError)
                logger.warning(
                    "The worker's %s failed, and will go on: %s", name, error, exc_info=not expected
                )
            pause = retry = min(max(retry * 2, _FIRST_RETRY), _SLOWEST_RETRY)
        with suppress(TimeoutError):
            async with asyncio.timeout(pause):
                await wake.wait()
