"""A state store that can only be read."""

from typing import Any, NoReturn

from _kit_core.errors import UnsupportedError
from storage_kit import Batch, Entry, StateStore


class ReadOnlyStore:
    """A `StateStoreBackend` that refuses every commit and lease, whichever code asks."""

    def __init__(self, store: StateStore) -> None:
        self._store, self.folder = store, store.folder

    async def get(self, key: str) -> Entry | None:
        return await self._store.get(key)

    async def scan(self, prefix: str, **options: Any) -> list[Entry]:
        return await self._store.scan(prefix, **options)

    async def is_held(self, owner: str) -> bool:
        return await self._store.is_held(owner)

    async def now(self) -> float:
        return await self._store.now()

    async def commit(self, batch: Batch) -> None:
        _refuse()

    async def hold(self, owner: str, *, ttl: float) -> None:
        _refuse()

    async def release(self, owner: str) -> None:
        """Nothing is ever held."""

    async def close(self) -> None:
        await self._store.close()


def _refuse() -> NoReturn:
    raise UnsupportedError("The store was opened read-only.", "Leave out --read-only to change it.")
