"""A branch: one call of a workflow function, with the calls that it makes through the flow."""

import asyncio
import heapq
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any
from weakref import WeakKeyDictionary

from _kit_core.errors import InvalidStateError, LimitError
from agents_kit.journal._job_records import FIRST_OF_TASK, StepDropped
from agents_kit.journal._job_state import Step
from agents_kit.workflows._activity import SETTLING_TURNS
from agents_kit.workflows._context import JobContext
from agents_kit.workflows._place import place
from agents_kit.workflows._replay import Signature, Stored

Perform = Callable[[Step], Awaitable[None]]
"""Takes a step from wherever it stands to its end."""

MAX_DEPTH = 50
_CALLS_PER_TURN = 128
"""A replay awaits nothing, so it gives way to other tasks after this many."""
_LONGEST_LINGER = 60


def current_branch(job: JobContext) -> "Branch":
    if not isinstance(branch := place.get(), Branch) or branch.job is not job:
        raise InvalidStateError(
            "A Flow was used inside a step, or outside its workflow.",
            "Make the calls in the workflow, or turn that step into a @workflow.",
        )
    return branch


class Branch:
    def __init__(self, job: JobContext, id: int | None) -> None:
        steps, outer = job.state.children.get(id), place.get()
        self.job, self.id = job, id
        self.depth: int = outer.depth + 1 if id and isinstance(outer, Branch) else 0
        self._task = asyncio.current_task()
        self._stored = Stored(job.replay, steps) if steps else None
        self._turns = self._stored.turns if self._stored else Counter[str]()
        self._lanes: WeakKeyDictionary[asyncio.Task[Any], int] | None = None
        self._order = _Order() if self._stored and self._stored.has_lanes else None
        self._open_calls = self._calls = 0
        self._has_ended = False

    async def run(self, function: Callable[[], Awaitable[Any]]) -> Any:
        if self.depth > MAX_DEPTH:
            raise LimitError(f"Child workflows are nested {MAX_DEPTH} deep.", "Write a loop instead.")
        token, activity = place.set(self), self.job.activity
        activity.has_side_tasks |= self._order is not None
        activity.enter()
        try:
            return await function()
        finally:
            self._has_ended = True
            if not self._open_calls:
                activity.leave()
            elif self.id is not None:
                self._end_waits()
            if asyncio.current_task() is self._task:  # An abandoned coroutine is closed from elsewhere.
                place.reset(token)

    async def call(self, call: Signature, perform: Perform) -> Step:
        """The step that a call is, once its end is stored."""
        job, activity = self.job, self.job.activity
        if job.is_stopped or self._has_ended:
            raise asyncio.CancelledError
        if self._open_calls:  # The first call takes over the count of the branch's own code.
            activity.enter()
        self._open_calls += 1
        try:
            step = await self._identify(call)
            await carry_out(job, step, perform, self._order)
            return step
        finally:
            self._open_calls -= 1
            if self._open_calls or self._has_ended:
                activity.leave()

    async def _identify(self, call: Signature) -> Step:
        task = asyncio.current_task()
        assert task
        lane = None if task is self._task else self._lane_of(task)
        step = await self._find(call, lane) if self._stored else None
        if step is None:
            await self.job.replay.unless_moved(call)
            step = self.job.open(call, self.id, self._turns[call.series], lane)
            self._turns[call.series] += 1
        if lane == FIRST_OF_TASK and self._lanes is not None:
            self._lanes[task] = step.id
        return step

    async def _find(self, call: Signature, lane: int | None) -> Step | None:
        stored, replay = self._stored, self.job.replay
        assert stored
        self._calls += 1
        if lane is None and not self._order and self._calls % _CALLS_PER_TURN == 0:
            await asyncio.sleep(0)
        while (step := stored.matching(call, lane)) is None:
            if (due := stored.next_named(call)) is None:
                return None
            fault = (
                f"The step {call.name!r} (turn {due.turn}) was stored with other arguments than it has now."
            )
            if lane is None and due.lane is None:
                await self.job.block(fault)
            await replay.hold(stored.last_named(call) or due, fault)
        replay.claim(step)
        return step

    def _lane_of(self, task: asyncio.Task[Any]) -> int:
        if self._lanes is None:
            self._lanes, self._order = WeakKeyDictionary(), self._order or _Order()
            self.job.activity.has_side_tasks = True
        self.job.activity.tasks.add(task)
        return self._lanes.get(task, FIRST_OF_TASK)

    def _end_waits(self) -> None:
        """The tasks that a child workflow leaves behind must not take signals, or ask for decisions."""
        for step in self.job.state.children[self.id]:
            if wait := self.job.waits.resting.get(step):
                wait.cancel()


async def carry_out(job: JobContext, step: Step, perform: Perform, order: "_Order | None" = None) -> None:
    try:
        if step.dropped:
            # The workflow is expected to cancel it again: at once after a race, or after its own timeout.
            await asyncio.sleep(min((step.ended_at or 0) - step.opened_at, _LONGEST_LINGER) + 1)
        if not step.is_over:
            if order and step.status != "new" and step.kind not in ("workflow", "map"):
                await order.caught_up()  # It may have lost a race whose winner is still to be replayed.
            await perform(step)
            await job.writer.flushed()
        if order:
            await order.turn_of(step)
    except asyncio.CancelledError:
        if not job.is_stopped and not step.dropped:
            job.withdraw(step)
            job.write(StepDropped(at=job.time(), step=step.id))
            if step.kind == "signal":
                job.waits.offer(step.name)
        raise


class _Order:
    """Hands results to a branch's tasks one by one as they were stored, so a race keeps its winner."""

    def __init__(self) -> None:
        self._ready: list[tuple[int, asyncio.Future[None]]] = []
        self._behind: list[asyncio.Future[None]] = []
        self._is_going = False

    def turn_of(self, step: Step) -> asyncio.Future[None]:
        heapq.heappush(self._ready, (step.ended, future := self._future()))
        return future

    def caught_up(self) -> asyncio.Future[None]:
        self._behind.append(future := self._future())
        return future

    def _future(self) -> asyncio.Future[None]:
        loop = asyncio.get_running_loop()
        if not self._is_going:
            self._is_going = True
            loop.call_soon(self._go_on, loop, SETTLING_TURNS)
        return loop.create_future()

    def _go_on(self, loop: asyncio.AbstractEventLoop, turns: int) -> None:
        if turns:
            loop.call_soon(self._go_on, loop, turns - 1)
            return
        if self._ready:
            released = [heapq.heappop(self._ready)[1]]
            loop.call_soon(self._go_on, loop, SETTLING_TURNS)
        else:
            released, self._behind, self._is_going = self._behind, [], False
        for future in released:
            if not future.done():
                future.set_result(None)
