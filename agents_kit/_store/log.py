"""The fenced, append-only log under conversations and jobs."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Generic, TypeVar

from _kit_core.errors import ConflictError
from _kit_core.loops import PerLoop
from agents_kit._store.documents import Stored, commit
from agents_kit._store.watched import WatchedStore
from storage_kit import ABSENT, Batch

R = TypeVar("R")

_MAX_CONFLICTS = 1000


class FencedLog(ABC, Generic[R]):
    stored: Stored[Any]
    """The value that stands for the log. Changing or deleting it stops every writer's next append."""

    def __init__(self, store: WatchedStore, id: str) -> None:
        self.id = id
        self._store = store
        self._lock = PerLoop(store.new_lock)

    async def append(self, plan: Callable[[Batch], Awaitable[Sequence[R]]], *, refresh: bool = True) -> None:
        """Commit what `plan` gives, on condition that the log is still as the plan saw it.

        That condition is the fence: whoever was overtaken learns so here, before anything is written.
        """
        async with self._lock.get():
            for conflicts in range(_MAX_CONFLICTS):
                if refresh or conflicts or self._is_half_read:
                    await self._catch_up()
                batch = Batch(expects=self.stored.expectation)
                self.fence(batch)
                await self._stage(batch, records := await plan(batch))
                try:
                    if batch.puts or batch.deletes:
                        await commit(self._store, batch)
                except ConflictError:
                    continue
                return await self._take_in(batch, records)
        raise ConflictError(f"Other writers kept changing {self.id}.", "Try again.")

    def fence(self, batch: Batch) -> None:
        """Make a batch, also another log's, land only while this one stands where it does now."""
        batch.expects[self._next_key()] = ABSENT

    @property
    def _is_half_read(self) -> bool:
        """Whether a read was cut short after `stored`, so that the fence would pass a stale state."""
        return False

    @abstractmethod
    def _next_key(self) -> str: ...

    @abstractmethod
    async def _catch_up(self) -> None:
        """Read what others have done. If the log was deleted, raise `NotFoundError`."""

    @abstractmethod
    async def _stage(self, batch: Batch, records: Sequence[R]) -> None:
        """Add records to a batch, with the index keys that follow from them."""

    @abstractmethod
    async def _take_in(self, batch: Batch, records: Sequence[R]) -> None:
        """Move on, now that the batch has landed."""
