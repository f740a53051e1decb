"""Which of a job's steps get a row of their own, and in what order. The others are summed up."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from agents_kit._display.html import MAX_ROWS
from agents_kit._values.jobs import StepInfo

_OF_A_BRANCH = 30
_OF_A_MAP = 10
_SAMPLES = 3
"""The items that stand for a large map in which there is nothing to point out."""
_FAILED, _ASKS, _RUNS, _WAITS, _RETRIED, _ORDINARY = range(6)


class Line(NamedTuple):
    depth: int
    steps: Sequence[StepInfo]
    is_summary: bool = False


class Outline:
    def __init__(self, steps: Sequence[StepInfo]) -> None:
        self.children: defaultdict[int | None, list[StepInfo]] = defaultdict(list)
        self._urgency = {step.id: _urgency(step) for step in steps}
        for step in steps:
            self.children[step.parent].append(step)
        for step in reversed(steps):  # Children come after their parent, which is as urgent as they are.
            if step.parent in self._urgency:
                self._urgency[step.parent] = min(self._urgency[step.parent], self._urgency[step.id])
        self._shown = self._choose()

    def lines(self, parent: StepInfo | None = None, depth: int = 0) -> Iterator[Line]:
        steps = self.children[parent.id if parent else None]
        if not any(map(self.shows, steps)):
            return
        if parent and parent.kind == "map":
            steps = sorted(steps, key=lambda it: (not self.shows(it), self._urgency[it.id] != _FAILED))
        for is_shown, run in groupby(steps, self.shows):
            if not is_shown:
                yield Line(depth, [*run], is_summary=True)
                continue
            for step in run:
                yield Line(depth, [step])
                yield from self.lines(step, depth + 1)

    def shows(self, step: StepInfo) -> bool:
        return step.id in self._shown

    def _choose(self) -> set[int]:
        """The workflow's own steps, and then what is most urgent below those that are shown."""
        shown: set[int] = set()
        offers = [(-1, 0, step.id, 0, step) for step in self._candidates(None)]
        heapq.heapify(offers)
        while offers and len(shown) < MAX_ROWS:
            *_, id, depth, step = heapq.heappop(offers)
            shown.add(id)
            for child in self._candidates(step):
                # A failure is followed down to its cause before the next is begun.
                order = -depth if (urgency := self._urgency[child.id]) == _FAILED else depth
                heapq.heappush(offers, (urgency, order, child.id, depth + 1, child))
        return shown

    def _candidates(self, parent: StepInfo | None) -> list[StepInfo]:
        steps = self.children[parent.id if parent else None]
        if parent and parent.kind == "map" and len(steps) > _OF_A_MAP:
            first = heapq.nsmallest(_OF_A_MAP, steps, key=lambda it: self._urgency[it.id])
            return [it for at, it in enumerate(first) if at < _SAMPLES or self._urgency[it.id] != _ORDINARY]
        # A long branch keeps its beginning and its end, however much has gone wrong in between.
        ranks = (
            (self._urgency[step.id] if (edge := min(at, len(steps) - 1 - at)) else -1, edge, at)
            for at, step in enumerate(steps)
        )
        return [steps[at] for *_, at in heapq.nsmallest(_OF_A_BRANCH, ranks)]


def _urgency(step: StepInfo) -> int:
    if step.status in ("failed", "unknown"):
        return _FAILED
    if step.status == "waiting":
        return _ASKS if step.pending or step.kind == "prompt" else _WAITS
    if step.status == "running" and step.kind not in ("map", "workflow"):
        return _RUNS
    return _RETRIED if step.attempts > 1 else _ORDINARY
