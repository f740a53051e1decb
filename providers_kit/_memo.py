"""Results remembered for as long as the frozen value that they came from lives."""

import weakref
from collections.abc import Callable, Iterable
from functools import partial
from typing import Generic, TypeVar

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

    def each(self, values: Iterable[K]) -> list[V]:
        """The results for many values, without a Python call for those already known."""
        known = self._results.get
        return [known(id(value)) or self(value) for value in values]

    def _forget(self, key: int, _: object) -> None:
        self._results.pop(key, None)
        self._watchers.pop(key, None)
