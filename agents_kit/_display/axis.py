"""The axis of a timeline. A long wait is drawn short, or nothing else could be seen beside it."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import NamedTuple

_LONG = 60
"""Seconds below which a stretch is always drawn to scale."""
_DWARFS = 3
"""A wait is shortened if it is this many times as long as all work and all shorter waits together."""
_SHARE_OF_ONE, _SHARE_OF_ALL = 0.15, 0.6
"""The width of the shortened stretches, relative to the rest."""


class Span(NamedTuple):
    start: float
    end: float
    is_work: bool


class Axis:
    """It is made of stretches, each from one start or end to the next."""

    def __init__(self, spans: Iterable[Span]) -> None:
        changes: Counter[float] = Counter()
        for start, end, is_work in spans:
            changes[start] += is_work
            changes[end] -= is_work
        self._moments = sorted(changes)
        at_work = accumulate(changes[moment] for moment in self._moments)
        stretches = [
            Span(*ends, bool(busy)) for ends, busy in zip(pairwise(self._moments), at_work, strict=False)
        ]
        self.cuts = _cuts(stretches)
        cuts = set(self.cuts)
        rest = sum(it.end - it.start for it in stretches if it not in cuts) or 1
        width = rest * min(_SHARE_OF_ONE, _SHARE_OF_ALL / (len(cuts) or 1))
        widths = (width if it in cuts else it.end - it.start for it in stretches)
        self._places = [*accumulate(widths, initial=0.0)]

    def place(self, moment: float) -> float:
        """From 0 to 1, for the start or the end of a span."""
        return self._places[bisect_right(self._moments, moment) - 1] / (self._places[-1] or 1)

    def is_cut(self, start: float, end: float) -> bool:
        return any(start <= cut.start < end for cut in self.cuts)


def _cuts(stretches: list[Span]) -> list[Span]:
    waits = sorted((it for it in stretches if not it.is_work), key=lambda it: it.end - it.start)
    rest = sum(it.end - it.start for it in stretches if it.is_work)
    for at, (start, end, _) in enumerate(waits):
        if end - start >= max(_LONG, _DWARFS * rest):
            return waits[at:]
        rest += end - start
    return []
