"""The one storage primitive: read a key, list a range, and commit a conditional batch."""

import os
import random
from dataclasses import dataclass, field
from typing import Final, NamedTuple, Protocol, runtime_checkable

ABSENT: Final = 0
"""The revision of a key that does not exist."""

MAX_KEY_BYTES: Final = 1024
MAX_VALUE_BYTES: Final = 64 * 1024 * 1024

# Seeded by the system, and private, so that a program's `random.seed` cannot make revisions repeat.
_revisions = random.Random()
os.register_at_fork(after_in_child=_revisions.seed)


class Entry(NamedTuple):
    """A stored value, with the revision of the batch that wrote it."""

    key: str
    value: bytes
    revision: int


@dataclass(slots=True)
class Batch:
    """Changes that land together or not at all: `clears` first, then `deletes`, then `puts`.

    Every key that is put takes the batch's `revision`. It is random, so it is never reused for a key that
    was deleted and made again, and a writer can tell by reading whether its commit landed.
    """

    expects: dict[str, int] = field(default_factory=dict)
    """The revision that each of these keys must have, or `ABSENT`."""
    puts: dict[str, bytes] = field(default_factory=dict)
    deletes: set[str] = field(default_factory=set)
    clears: set[str] = field(default_factory=set)
    """Prefixes, not empty, under which every key is deleted."""
    revision: int = field(default_factory=lambda: _revisions.getrandbits(62) + 1)


@runtime_checkable
class StateStoreBackend(Protocol):
    """An ordered key-value store that many tasks and processes share.

    Keys are non-empty text without NUL, ordered by their UTF-8 bytes. A read sees every commit that had
    returned before it began. No call blocks the event loop, and after `close` each raises `ClosedError`.
    """

    async def get(self, key: str) -> Entry | None:
        """Read one key."""

    async def scan(
        self, prefix: str, *, after: str | None = None, limit: int = 1000, reverse: bool = False
    ) -> list[Entry]:
        """List up to `limit` entries under a literal prefix, from one moment, in key order.

        `after` is a whole key to start beyond: above it, or below it when `reverse` is set.
        """

    async def commit(self, batch: Batch) -> None:
        """Apply a batch atomically, and return once it is as durable as this store can make it.

        `ConflictError` means that an expectation failed and nothing was written. A commit that is cancelled
        or raises `IntegrationError` may have landed: read a key that it put, and compare the revision.
        """

    async def hold(self, owner: str, *, ttl: float) -> None:
        """Keep `owner` alive, even while the event loop is blocked, until `release` or `close`.

        The hold lapses at most `ttl` seconds after its process stops running, and at once for observers on
        the same machine if that process dies. It comes back if a paused process wakes.
        """

    async def release(self, owner: str) -> None:
        """End a hold that this connection made. Releasing again does nothing."""

    async def is_held(self, owner: str) -> bool:
        """Whether any connection to this store is keeping `owner` alive."""

    async def now(self) -> float:
        """Seconds since the epoch, by the clock that all users of this store share."""

    async def close(self) -> None:
        """Finish accepted commits, release holds and stop threads. Closing again does nothing."""
