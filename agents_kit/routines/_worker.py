"""The worker: a few duties, each repeated in a task of its own, none of which a fault ends."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Protocol, cast

from _kit_core.errors import InvalidInputError, KitError
from _kit_core.loops import Bell
from _kit_core.tasks import cancel_and_wait
from _kit_core.values import new_id
from agents_kit._runs.runs import Runs
from agents_kit._store.agent_store import load_agent
from agents_kit._store.backlog import Backlog
from agents_kit._store.workers import Beat, WorkerInfo, list_workers, put_beat, remove_workers
from agents_kit.routines._duties import Clock, Dispatcher

_FIRST_RETRY = 0.1
_SLOWEST_RETRY = 5
_SUSPENDED = 0.1
_WITHOUT_TIMERS = 5
"""Seconds between looks at an index that is empty. The watcher tells of its first entry."""
_TIDY_INTERVAL = 300
_BEATS_PER_LEASE = 3
_FORGOTTEN_AFTER = 3600
_CREDENTIALS = re.compile(r"[^/]*//[^/]*@")
_FAREWELL = 1
"""Seconds for leaving the registry. If the store is away, the entry turns offline instead."""

logger = logging.getLogger("agents_kit")

Duty = Callable[[], Awaitable[float]]
"""Does one round, and returns the seconds until the next."""


class JobDuty(Protocol):
    """What a worker does for an agent that has workflows."""

    index: str

    async def tick(self) -> float: ...


class Worker:
    def __init__(
        self, runs: Runs, capabilities: Sequence[str], address: str | None, jobs: JobDuty | None = None
    ) -> None:
        if isinstance(address, str) and _CREDENTIALS.match(address):
            raise InvalidInputError("The address holds credentials, and it is stored.", "Leave them out.")
        self._runs, self._lifecycle, self._store = runs, runs.lifecycle, runs.store.state
        self._jobs = jobs
        self._info = WorkerInfo(
            id=new_id("worker"),
            agent_id=runs.store.agent_id,
            name="",
            capabilities=cast("tuple[str, ...]", capabilities),  # Validation refuses a lone string.
            address=address,
            status="online",
            last_seen=0,
        )

    async def run(self) -> None:
        runs, backlog, due = self._runs, Backlog(self._runs.store), Bell()
        watching: list[tuple[str, Duty, Bell, str]] = [
            ("routines", Clock(runs, backlog.timers, due.ring).tick, Bell(), backlog.timers.prefix),
            ("runs", Dispatcher(runs).tick, due, backlog.due.prefix),
        ]
        if jobs := self._jobs:
            timers, due_jobs = backlog.job_timers, Bell()
            watching += [
                (
                    "job routines",
                    Clock(runs, timers, due_jobs.ring, _WITHOUT_TIMERS).tick,
                    Bell(),
                    timers.prefix,
                ),
                ("jobs", jobs.tick, due_jobs, jobs.index),
            ]
        duties: list[tuple[str, Duty, Bell]] = [
            ("registry", self._beat, Bell()),
            *((name, self._unless_suspended(duty), bell) for name, duty, bell, _ in watching),
            ("tidying", self._tidy, Bell()),
        ]
        tasks = [asyncio.create_task(_repeat(*duty), name=f"agents-kit {duty[0]}") for duty in duties]
        async with self._lifecycle.ending_with(lambda: self._leave(tasks)):
            with ExitStack() as watches:
                for _, _, bell, index in watching:
                    watches.enter_context(runs.store.followers.watching(index, bell.ring))
                await self._lifecycle.retiring.wait()

    async def _beat(self) -> float:
        """Show in the registry that this worker is there."""
        await self._lifecycle.hold()
        changes = {
            "name": self._info.name or (await load_agent(self._store, self._info.agent_id)).name,
            "status": "online" if self._lifecycle.accepting else "degraded",
            "last_seen": await self._store.now(),
        }
        self._info = self._info.model_copy(update=changes)
        interval = self._runs.env.config.lease_timeout / _BEATS_PER_LEASE
        await put_beat(self._store, Beat(worker=self._info, owner=self._lifecycle.owner, interval=interval))
        return interval

    def _unless_suspended(self, duty: Duty) -> Duty:
        async def guarded() -> float:
            return await duty() if self._lifecycle.accepting else _SUSPENDED

        return guarded

    async def _tidy(self) -> float:
        await self._runs.store.empty_trash()
        horizon, workers = await self._store.now() - _FORGOTTEN_AFTER, await list_workers(self._store)
        if dead := [it.id for it in workers if it.status == "offline" and it.last_seen < horizon]:
            await remove_workers(self._store, *dead)
        return _TIDY_INTERVAL

    async def _leave(self, tasks: list[asyncio.Task[None]]) -> None:
        await cancel_and_wait(*tasks)
        with suppress(KitError, OSError):
            await asyncio.wait_for(remove_workers(self._store, self._info.id), _FAREWELL)


async def _repeat(name: str, duty: Duty, wake: Bell) -> None:
    retry = 0.0
    while True:
        try:
            pause, retry = await duty(), 0
        except Exception as error:
            if not retry:  # One line for each outage.
                expected = isinstance(error, KitError | OSError)
                logger.warning(
                    "The worker's %s failed, and will go on: %s", name, error, exc_info=not expected
                )
            pause = retry = min(max(retry * 2, _FIRST_RETRY), _SLOWEST_RETRY)
        await (asyncio.sleep(pause) if retry else wake.wait(pause))
