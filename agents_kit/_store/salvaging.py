"""Listing keys for erasure, which must also get rid of what cannot be read."""

from collections.abc import AsyncIterator

from storage_kit import StateStoreBackend
from storage_kit.state._rows import DamagedRecordError


async def scan_past_damage(
    store: StateStoreBackend, prefix: str, *, page: int = 256, after: str | None = None
) -> AsyncIterator[tuple[str, bytes | None]]:
    """Each key under a prefix, without that prefix, and its value unless that fails its checksum."""
    limit = page
    while True:
        try:
            entries = await store.scan(prefix, after=after, limit=limit)
        except DamagedRecordError as error:
            limit //= 2
            if not limit:  # All before it have been listed.
                yield error.key.removeprefix(prefix), None
                after, limit = error.key, page
            continue
        for entry in entries:
            yield entry.key.removeprefix(prefix), entry.value
        if len(entries) < limit:
            return
        after = entries[-1].key
