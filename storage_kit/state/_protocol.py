"""The one storage primitive: read a key, list a range, commit a conditional batch.

Also the rows that batches become, and the merging of many batches into one write. No I/O.
"""

import os
import random
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Final, NamedTuple, Protocol, TypeAlias, runtime_checkable
from zlib import crc32

from _kit_core.errors import ConflictError, InvalidStateError

ABSENT: Final = 0
"""The revision of a key that does not exist."""

MAX_KEY_BYTES: Final = 1024
MAX_VALUE_BYTES: Final = 64 * 1024 * 1024

# Seeded by the system, and private, so that a program's `random.seed` cannot make revisions repeat.
_revisions = random.Random()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_revisions.seed)


class Entry(NamedTuple):
    """A stored value, with the revision of the batch that wrote it."""

    key: str
    """The whole key, with its prefix."""
    value: bytes
    """The bytes that were put under it."""
    revision: int
    """What `Batch.expects` must name to change the key only if nobody else has."""


@dataclass(slots=True)
class Batch:
    """Changes that land together or not at all: `clears` first, then `deletes`, then `puts`.

    Every key that is put takes the batch's `revision`. It is random, so it is never reused for a key that
    was deleted and made again, and a writer can tell by reading whether its commit landed.
    """

    expects: dict[str, int] = field(default_factory=dict)
    """The revision that each of these keys must have, or `ABSENT`."""
    puts: dict[str, bytes] = field(default_factory=dict)
    """The values to store, by key. A key may have 1,024 bytes, and a value 64 MiB."""
    deletes: set[str] = field(default_factory=set)
    """The keys to remove. One that does not exist is ignored."""
    clears: set[str] = field(default_factory=set)
    """Prefixes, not empty, under which every key is deleted."""
    revision: int = field(default_factory=lambda: _revisions.getrandbits(62) + 1)
    """The random number that each key in `puts` gets as its revision."""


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


Row: TypeAlias = tuple[str, bytes, int, int]
"""A key, its value, its revision, and the checksum of all three."""

_ABOVE_ANY_KEY: Final = "\U0010ffff" * (MAX_KEY_BYTES // 4 + 1)


class DamagedRecordError(InvalidStateError):
    """One record cannot be read. It can still be deleted, by its `key`."""

    def __init__(self, cause: str, remedy: str | None, *, key: str) -> None:
        super().__init__(cause, remedy)
        self.key = key


def damaged(place: str, cause: str) -> InvalidStateError:
    return InvalidStateError(f"The store at {place} is damaged ({cause}).", "Restore it from a backup.")


def conflict(key: str) -> ConflictError:
    return ConflictError(f"Another writer changed {key!r} first.", "Read it again and retry.")


def to_row(key: str, value: bytes, revision: int) -> Row:
    return key, value, revision, crc32(value, crc32(f"{revision} {key}".encode()))


def to_entry(row: Row, place: str) -> Entry:
    key, value, revision, _ = row
    if not isinstance(key, str) or not isinstance(value, bytes) or to_row(key, value, revision) != row:
        error = damaged(place, f"the record {key!r} fails its checksum")
        raise DamagedRecordError(error.cause, error.remedy, key=key)
    return Entry(key, value, revision)


def key_range(prefix: str, after: str | None = None, reverse: bool = False) -> tuple[str, str]:
    """The bounds `low <= key < high` of the keys under `prefix` that lie beyond `after`."""
    low, high = prefix, prefix + _ABOVE_ANY_KEY
    if after is None:
        return low, high
    return (low, min(high, after)) if reverse else (max(low, after + "\x01"), high)


@dataclass(slots=True)
class Changes:
    """The net effect of batches that are applied in order: `clears`, then `deletes`, then `puts`."""

    clears: set[str] = field(default_factory=set)
    deletes: set[str] = field(default_factory=set)
    puts: dict[str, Row] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.puts or self.deletes or self.clears)

    def admit(self, batch: Batch, stored: Mapping[str, int]) -> ConflictError | None:
        """Add a batch if its expectations hold after the earlier ones. If not, return its conflict."""
        for key, expected in batch.expects.items():
            if self._revision(key, stored) != expected:
                return conflict(key)
        if batch.clears:
            prefixes = tuple(batch.clears)
            self.clears.update(prefixes)
            self.puts = {key: row for key, row in self.puts.items() if not key.startswith(prefixes)}
        for key in batch.deletes:
            self.deletes.add(key)
            self.puts.pop(key, None)
        for key, value in batch.puts.items():
            self.puts[key] = to_row(key, value, batch.revision)
        return None

    def _revision(self, key: str, stored: Mapping[str, int]) -> int:
        if key in self.puts:
            return self.puts[key][2]
        if key in self.deletes or (self.clears and key.startswith(tuple(self.clears))):
            return ABSENT
        return stored.get(key, ABSENT)
