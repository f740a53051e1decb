"""A real store, seen through a connection that fails on cue."""

import asyncio

from agents_kit import IntegrationError


class FaultyStore:
    """Fails one commit, before or after it lands. After a `lasting` fault every call fails until `mend`."""

    def __init__(self, store):
        self.struck = self.down = False
        self._store = store
        self._countdown = None
        self._owners = []
        self._landing = asyncio.Lock()

    def fail_commit(self, number, *, landed, lasting):
        self._countdown, self._landed, self._lasting = number, landed, lasting

    def mend(self):
        self.down = False

    async def die(self):
        """What others see of a killed process: no further write, and its holds gone."""
        self.down = True
        async with self._landing:  # Other calls fail while the commit that is to land is still under way.
            for owner in self._owners:
                await self._store.release(owner)

    async def commit(self, batch):
        self._check()
        if self._countdown is not None:
            self._countdown -= 1
        if self._countdown != 0:
            return await self._store.commit(batch)
        self.struck, self.down = True, self._lasting
        if self._landed:
            async with self._landing:
                await self._store.commit(batch)
        raise IntegrationError("The store went away. Bring it back.")

    async def get(self, key):
        self._check()
        return await self._store.get(key)

    async def scan(self, prefix, **options):
        self._check()
        return await self._store.scan(prefix, **options)

    async def hold(self, owner, *, ttl):
        self._owners.append(owner)
        await self._store.hold(owner, ttl=ttl)

    async def release(self, owner):
        await self._store.release(owner)

    async def is_held(self, owner):
        self._check()
        return await self._store.is_held(owner)

    async def now(self):
        return await self._store.now()

    async def close(self):
        """The real store is closed by whoever connected it."""

    def _check(self):
        if self.down:
            raise IntegrationError("The store is away. Bring it back.")
