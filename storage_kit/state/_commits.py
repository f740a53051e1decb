"""Commits on their way to an engine. Those that touch the same keys keep their order, and others need not."""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from _kit_core.errors import KitError
from storage_kit.state._protocol import Batch, key_range


@dataclass(slots=True, eq=False)
class Commit:
    batch: Batch
    error: KitError | None = None
    begun: bool = False
    cancelled: bool = False

    def begin(self) -> bool:
        """Whether to apply the batch. An engine asks at the last moment at which it can leave it out."""
        self.begun = True  # First, so that whoever cancels it now either stops it or sees that it has begun.
        return not self.cancelled


class Footprint:
    """What some batches check and change."""

    def __init__(self, batches: Iterable[Batch] = ()) -> None:
        self.checked: set[str] = set()
        self.written: set[str] = set()
        self.cleared: set[str] = set()
        for batch in batches:
            self.add(batch)

    def add(self, batch: Batch) -> None:
        self.checked.update(batch.expects)
        self.written.update(batch.puts, batch.deletes)
        self.cleared.update(batch.clears)

    def meets(self, other: "Footprint") -> bool:
        """Whether it may matter which of the two comes first."""
        return bool(self.cleared or other.cleared) or not (
            self.written.isdisjoint(other.written)
            and self.written.isdisjoint(other.checked)
            and self.checked.isdisjoint(other.written)
        )

    def changes_range(self, low: str, high: str) -> bool:
        return any(low <= key < high for key in self.written) or any(
            start < high and low < end for start, end in map(key_range, self.cleared)
        )


def keys_written(commits: Iterable[Commit]) -> set[str]:
    return Footprint(commit.batch for commit in commits if not commit.error).written


class CommitQueue:
    """The commits that were accepted and have no outcome yet, oldest first."""

    def __init__(self) -> None:
        self.abandoned: dict[Commit, Footprint] = {}
        """Those that were cancelled too late to be left out."""
        self._unsettled: dict[Commit, None] = {}
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._waiting = 0

    def add(self, commit: Commit) -> None:
        with self._lock:
            self._unsettled[commit] = None

    def cancel(self, commit: Commit) -> None:
        commit.cancelled = True
        with self._lock:
            if not commit.begun:
                self.settle([commit])
            elif commit in self._unsettled:
                self.abandoned[commit] = Footprint([commit.batch])

    def settle(self, commits: Sequence[Commit]) -> None:
        with self._lock:
            for commit in commits:
                self._unsettled.pop(commit, None)
                self.abandoned.pop(commit, None)
            if self._waiting:
                self._changed.notify_all()

    def wait_for_turn(self, group: Sequence[Commit]) -> None:
        """Wait for the older commits that a group of consecutive ones meets. Other threads have those."""
        members = set(group)
        with self._lock:
            if members.isdisjoint(self._unsettled):
                return
            older = list(takewhile(lambda commit: commit not in members, self._unsettled))
        if older:
            footprint = Footprint(commit.batch for commit in group)
            self._wait_for([commit for commit in older if footprint.meets(Footprint([commit.batch]))])

    def wait_for_abandoned(self, low: str, high: str) -> None:
        """Wait until no commit that was cancelled can still change a range, so that a read of it is final."""
        if self.abandoned:
            with self._lock:
                abandoned = list(self.abandoned.items())
            self._wait_for([commit for commit, footprint in abandoned if footprint.changes_range(low, high)])

    def _wait_for(self, commits: list[Commit]) -> None:
        with self._lock:
            self._waiting += 1
            self._changed.wait_for(lambda: self._unsettled.keys().isdisjoint(commits))
            self._waiting -= 1
