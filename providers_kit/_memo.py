"""Results remembered for as long as the frozen value that they came from lives."""

import weakref
from collections.abc import Callable, Sequence
from functools import partial
from itertools import takewhile
from typing import Any, Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Memo(Generic[K, V]):
    """Caches `compute(value)` by identity, since hashing a message costs as much as encoding it.

    A result must not refer to its value, or neither is ever freed.
    """

    def __init__(self, compute: Callable[[K], V]) -> None:
        self._compute = compute
        self._results: dict[int, V] = {}
        self._watchers: dict[int, weakref.ref[K]] = {}

    def __call__(self, value: K) -> V:
        key = id(value)
        if key not in self._results:
            result = self._compute(value)
            self._watchers[key] = weakref.ref(value, partial(self._forget, key))
            self._results[key] = result
        return self._results[key]

    def each(self, values: Sequence[K]) -> list[V]:
        """The results for many values. Those of a known start, as a history has, cost no Python call."""
        results: list[Any] = list(takewhile(bool, map(self._results.get, map(id, values))))
        return results + [self(value) for value in values[len(results) :]]

    def _forget(self, key: int, _: object) -> None:
        self._results.pop(key, None)
        self._watchers.pop(key, None)
