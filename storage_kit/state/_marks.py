"""What is being watched: keys and prefixes, each with the revision at which it was last seen. No I/O."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Final

from storage_kit.state._locks import fork_lock
from storage_kit.state._notices import topic_of

UNKNOWN: Final = -1
"""A revision that nothing has, so the next look finds a change."""
FIRST_KEYS: Final = 64
MODULUS: Final = 2**48
"""The revision of a prefix is the sum of those of its `FIRST_KEYS`, each taken modulo this."""


@dataclass(slots=True, eq=False)
class Watch:
    """Calls `ring`, from any thread, whenever `key` is found to have left the revision that it had.

    It compares states, so a change that came before the watch began is not lost. It may ring needlessly.
    """

    key: str
    """A key, or a prefix of two parts such as `due/AGENT/`."""
    revision: int
    ring: Callable[[], object]
    urgent: bool = True
    """If not, a poll looks at it only about once a second."""


def is_prefix(key: str) -> bool:
    return key.endswith("/")


class Marks:
    """Any thread may use it. A look that finds nothing costs no loop over the watches."""

    def __init__(self) -> None:
        self._lock = fork_lock()
        self._watches: dict[str, set[Watch]] = {}
        self._seen: dict[str, int] = {}
        self._urgent: dict[str, int] = {}
        self._by_topic: dict[str, str] = {}
        self._suspects: set[str] = set()
        self._discarded: list[Watch] = []

    def __len__(self) -> int:
        if not self._discarded:  # An idle watcher asks a hundred times a second.
            return len(self._watches)
        with self._current():
            return len(self._watches)

    def add(self, watch: Watch) -> None:
        key = watch.key
        with self._current():
            self._watches.setdefault(key, set()).add(watch)
            self._by_topic[topic_of(key)] = key
            self._seen[key] = UNKNOWN
            if watch.urgent or key in self._urgent:
                self._urgent[key] = UNKNOWN
                self._suspects.add(key)

    def discard(self, watch: Watch) -> None:
        """It takes no lock, since the collector may call it for an abandoned follower, amid any call."""
        self._discarded.append(watch)

    def suspect(self, topics: Iterable[str]) -> bool:
        """Note the keys that a writer has named, and say whether any is watched."""
        with self._current():
            named = {self._by_topic[topic] for topic in topics if topic in self._by_topic}
            self._suspects |= named
        return bool(named)

    def take_suspects(self) -> dict[str, int]:
        """The keys that were newly watched or named since the last call."""
        if not self._suspects:
            return {}
        with self._current():
            suspects, self._suspects = self._suspects, set()
            return {key: self._seen[key] for key in suspects}

    def seen(self, *, only_urgent: bool) -> dict[str, int]:
        with self._current():
            return (self._urgent if only_urgent else self._seen).copy()

    def seen_at(self, keys: Iterable[str]) -> dict[str, int]:
        """Of those keys that are still watched."""
        with self._current():
            return {key: self._seen[key] for key in keys if key in self._seen}

    def report(self, revisions: Mapping[str, int]) -> None:
        """Ring the watches that knew another revision."""
        behind = []
        with self._current():
            for key in revisions.keys() & self._watches.keys():
                self._seen[key] = revision = revisions[key]
                if key in self._urgent:
                    self._urgent[key] = revision
                for watch in self._watches[key]:
                    if watch.revision != revision:
                        watch.revision = revision
                        behind.append(watch)
        for watch in behind:
            watch.ring()

    def ring(self, keys: Iterable[str] | None = None) -> None:
        """Those whose keys cannot be watched, by default all, have to read for themselves and learn why."""
        with self._current():
            chosen = self._watches if keys is None else keys
            watches = [watch for key in chosen for watch in self._watches.get(key, ())]
        for watch in watches:
            watch.ring()

    @contextmanager
    def _current(self) -> Iterator[None]:
        with self._lock:
            while self._discarded:
                self._remove(self._discarded.pop())
            yield

    def _remove(self, watch: Watch) -> None:
        watches = self._watches[key := watch.key]
        watches.remove(watch)
        if not watches:
            del self._watches[key], self._seen[key]
            self._urgent.pop(key, None)
            self._by_topic.pop(topic_of(key), None)
            self._suspects.discard(key)
