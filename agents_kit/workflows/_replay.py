"""Which stored step a call is, and when a call must not run because the code no longer fits the job."""

import asyncio
from collections import Counter, defaultdict, deque
from collections.abc import Hashable
from typing import NamedTuple

from _kit_core.errors import InvalidStateError
from agents_kit.journal._job_state import JobState, Step
from agents_kit.workflows._activity import Activity

PUT_RIGHT = "Put the code right and start the job again, or cancel it. A new step needs a name of its own."


class Signature(NamedTuple):
    """What a call is known by, apart from its turn."""

    kind: str
    name: str
    digest: str

    @property
    def series(self) -> str:
        """The calls that share its turns. A step and a signal may have one name."""
        return f"{self.kind if self.kind in ('sleep', 'signal', 'value') else ''}:{self.name}"


def signature_of(step: Step) -> Signature:
    return Signature(step.kind, step.name, step.digest)


class Replay:
    """The steps that earlier executions stored. Each is claimed by one call of this one."""

    def __init__(self, state: JobState, activity: Activity) -> None:
        self._state, self._activity = state, activity
        self.unclaimed = set(state.steps.values())
        self._effects: defaultdict[Signature, list[Step]] = defaultdict(list)
        self._held: dict[Step, list[asyncio.Future[None]]] = {}
        self._faults: dict[asyncio.Future[None], str] = {}
        for step in state.steps.values():
            if step.kind in ("step", "prompt") and step.attempts and not step.is_optional:
                self._effects[signature_of(step)].append(step)

    @property
    def mismatch(self) -> InvalidStateError | None:
        """What is wrong, if the job has come to rest with a call still held."""
        return next((InvalidStateError(cause, PUT_RIGHT) for cause in self._faults.values()), None)

    def claim(self, step: Step) -> None:
        self.unclaimed.discard(step)
        for future in self._held.pop(step, ()):
            if not future.done():
                future.set_result(None)

    async def hold(self, until: Step, fault: str) -> None:
        """Keep a call back until another task has claimed a step. If none does, that is the `fault`."""
        future = asyncio.get_running_loop().create_future()
        self._held.setdefault(until, []).append(future)
        self._faults[future] = fault
        try:
            await self._activity.rest(future)
        finally:
            del self._faults[future]

    async def unless_moved(self, call: Signature) -> None:
        """Hold a new call while the same one, stored in another branch, may have been moved here."""
        twins = self._effects.get(call)
        while twins:
            if missing := self._unreached(twins[-1]):
                fault = f"The step {call.name!r} has run with these arguments in another branch of this job."
                await self.hold(missing, fault)
            else:
                twins.pop()

    def _unreached(self, step: Step) -> Step | None:
        """The outermost of a step and its ancestors that the workflow has yet to come by."""
        missing = None
        while step in self.unclaimed:
            if step.is_optional or step.dropped:
                return None
            if step.parent is None:
                return step
            missing, step = step, self._state.steps[step.parent]
        return None if step.is_over or step.dropped or step.kind == "map" else missing


class Stored:
    """The stored steps of one branch, as its calls look them up."""

    def __init__(self, replay: Replay, steps: list[Step]) -> None:
        self._unclaimed = replay.unclaimed
        self._queues: defaultdict[Hashable, deque[Step]] = defaultdict(deque)
        self.has_lanes = any(step.lane is not None for step in steps)
        self.turns = Counter[str]()
        for step in steps:
            self._queues[call := signature_of(step)].append(step)
            self.turns[call.series] += 1
            if self.has_lanes:
                self._queues[call, step.lane].append(step)
            if not step.is_optional:
                self._queues[call.series].append(step)

    def matching(self, call: Signature, lane: int | None) -> Step | None:
        """In a branch's own task, calls keep their turns. Other tasks may come in any order."""
        same, due = self._first((call, lane)) or self._first(call), self.next_named(call)
        is_out_of_turn = same and due and lane is None and due.lane is None and due.opened < same.opened
        return None if is_out_of_turn else same

    def next_named(self, call: Signature) -> Step | None:
        return self._first(call.series)

    def last_named(self, call: Signature) -> Step | None:
        queue = self._queues.get(call.series)
        while queue and queue[-1] not in self._unclaimed:
            queue.pop()
        return queue[-1] if queue else None

    def _first(self, key: Hashable) -> Step | None:
        queue = self._queues.get(key)
        while queue and queue[0] not in self._unclaimed:
            queue.popleft()
        return queue[0] if queue else None
