"""Stored rows, key ranges, and the merging of many batches into one write. No I/O."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Final, TypeAlias
from zlib import crc32

from _kit_core.errors import ConflictError, InvalidStateError, UnsupportedError
from storage_kit.state._protocol import ABSENT, MAX_KEY_BYTES, Batch, Entry

FORMAT_VERSION: Final = 1

Row: TypeAlias = tuple[str, bytes, int, int]
"""A key, its value, its revision, and the checksum of all three."""

_ABOVE_ANY_KEY: Final = "\U0010ffff" * (MAX_KEY_BYTES // 4 + 1)


class DamagedRecordError(InvalidStateError):
    """One record cannot be read. It can still be deleted, by its `key`."""

    def __init__(self, message: str, *, key: str = "") -> None:
        super().__init__(message)
        self.key = key


def check_format(version: int, place: str) -> None:
    if version > FORMAT_VERSION:
        raise UnsupportedError(
            f"The store at {place} has format {version}, and this version reads up to {FORMAT_VERSION}. "
            "Upgrade agents-kit."
        )


def damaged(place: str, cause: str) -> InvalidStateError:
    return InvalidStateError(f"The store at {place} is damaged ({cause}). Restore it from a backup.")


def seal(key: str, value: bytes, revision: int) -> Row:
    return key, value, revision, crc32(value, crc32(f"{revision} {key}".encode()))


def unseal(row: Row, place: str) -> Entry:
    key, value, revision, _ = row
    if not isinstance(key, str) or not isinstance(value, bytes) or seal(key, value, revision) != row:
        raise DamagedRecordError(str(damaged(place, f"the record {key!r} fails its checksum")), key=key)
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
                return ConflictError(f"Another writer changed {key!r} first. Read it again and retry.")
        if batch.clears:
            prefixes = tuple(batch.clears)
            self.clears.update(prefixes)
            self.puts = {key: row for key, row in self.puts.items() if not key.startswith(prefixes)}
        for key in batch.deletes:
            self.deletes.add(key)
            self.puts.pop(key, None)
        for key, value in batch.puts.items():
            self.puts[key] = seal(key, value, batch.revision)
        return None

    def _revision(self, key: str, stored: Mapping[str, int]) -> int:
        if key in self.puts:
            return self.puts[key][2]
        if key in self.deletes or (self.clears and key.startswith(tuple(self.clears))):
            return ABSENT
        return stored.get(key, ABSENT)
