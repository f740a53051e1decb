"""Locks across tasks, processes and machines, each a lease in the state store."""

import asyncio
import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from weakref import WeakValueDictionary

from _kit_core.errors import ConflictError, KitError
from _kit_core.tasks import finish
from storage_kit import ABSENT, Batch, StateStoreBackend

_LONGEST_PAUSE = 0.1


class StoreLocks:
    """A lock lasts until it is released, or until its `owner` is no longer held."""

    def __init__(self, store: StateStoreBackend, owner: str) -> None:
        self._store = store
        self._owner = owner
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def hold(self, key: str) -> AsyncIterator[dict[str, int]]:
        """Wait for the lock. The expectation that is given holds for as long as the lock is ours."""
        async with self._locks.setdefault(key, asyncio.Lock()):
            claim = Batch(puts={key: self._owner.encode()})
            try:
                await self._claim(key, claim)
                yield {key: claim.revision}
            finally:
                with suppress(KitError):  # The lock then ends with the owner's hold.
                    await finish(self._store.commit(Batch(expects={key: claim.revision}, deletes={key})))

    async def _claim(self, key: str, claim: Batch) -> None:
        pause = 0.005
        while True:
            entry = await self._store.get(key)
            holder = entry.value.decode() if entry else self._owner
            if holder == self._owner or not await self._store.is_held(holder):
                claim.expects = {key: entry.revision if entry else ABSENT}
                with suppress(ConflictError):
                    return await finish(self._store.commit(claim))
            await asyncio.sleep(pause * random.uniform(0.5, 1))
            pause = min(pause * 2, _LONGEST_PAUSE)
