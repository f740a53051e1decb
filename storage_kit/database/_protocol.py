"""What a knowledge database must do: hold passages, and find them by their words and by their vectors."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable


class Passage(NamedTuple):
    """A row of an index. It is never changed, only added and deleted.

    The names of partitions and groups hold no line break.
    """

    partition: str
    """The part of the index that holds it. Each collection of knowledge has its own."""
    generation: int
    """Which write to its partition added it."""
    group: str
    """Names the passages that come and go together, such as those of one version of a file."""
    position: int
    """Unique within the group."""
    text: str
    """What text search matches."""
    digest: str
    """Equal for passages that have the same vector."""
    vector: Sequence[float] | None
    """Of unit length, or `None` in an index without vectors."""
    tags: Sequence[str]
    """Labels by which `PassageQuery.tags` narrows a search."""
    payload: str
    """Handed back with each match."""


@dataclass(frozen=True, slots=True)
class PartitionView:
    """The passages of a partition up to a generation, without the hidden groups."""

    partition: str
    """The partition to look at."""
    generation: int
    """Passages with a higher generation are left out."""
    hidden: frozenset[str] = frozenset()
    """The groups whose passages are left out."""
    size: int = 0
    """About how many passages that is, as a hint for planning."""


@dataclass(frozen=True, slots=True, kw_only=True)
class PassageQuery:
    """Asks for the best `limit` passages by `text`, together with the best `limit` by `vector`."""

    views: Sequence[PartitionView]
    """The passages to search among."""
    limit: int
    """The most matches by text, and also the most by vector."""
    text: str | None = None
    """Plain words in any language, in which no character has a special meaning. `None` searches no text."""
    vector: Sequence[float] | None = None
    """The embedding to find the nearest passages to, of unit length. `None` searches no vectors."""
    tags: Sequence[Sequence[str]] = ()
    """A passage must have one tag from each of these lists."""


class PassageMatch(NamedTuple):
    """A passage that a search found."""

    partition: str
    """The partition that holds the passage."""
    group: str
    """The passage's group."""
    position: int
    """The passage's position in that group."""
    payload: str
    """What the passage was added with as its `payload`."""
    text_score: float | None
    """Its BM25 score if it is among the best by text, and otherwise `None`."""
    similarity: float | None
    """Its cosine with the query's vector, whichever way it was found. `None` if the query has no vector."""


@runtime_checkable
class DatabaseBackend(Protocol):
    """Named indexes of passages, which many processes may search while one at a time writes.

    Index names hold lowercase letters, digits and underscores. A read sees every write that had returned
    before it began. A write that is cancelled or fails may have landed. Using an index that does not exist
    raises `NotFoundError`, and any call after `close` raises `ClosedError`.
    """

    @property
    def folder(self) -> Path | None:
        """Where the data lies on this machine, if it does."""

    async def create_index(self, index: str, *, dimension: int) -> None:
        """Make an empty index under a new name. A dimension of 0 means that it has no vectors."""

    async def drop_index(self, index: str) -> None:
        """Erase an index, even a damaged one. Dropping again does nothing."""

    async def add(self, index: str, passages: Sequence[Passage]) -> None:
        """Add passages, all or none."""

    async def delete(
        self,
        index: str,
        partition: str,
        *,
        groups: Collection[str] | None = None,
        generations: range | None = None,
    ) -> None:
        """Delete the passages of a partition that meet every condition given."""

    async def count(self, index: str, view: PartitionView) -> int:
        """How many passages a view holds."""

    async def vectors(
        self, index: str, partition: str, digests: Collection[str]
    ) -> dict[str, Sequence[float]]:
        """The vectors that a partition has for any of these digests, in any generation."""

    async def search(self, index: str, query: PassageQuery) -> list[PassageMatch]:
        """Each passage that the query finds, once, in any order."""

    async def maintain(self, index: str, *, erase: bool = False) -> None:
        """Index and compact if that is due. With `erase`, also leave no trace of deleted passages."""

    async def close(self) -> None:
        """Release connections and threads. Closing again does nothing."""
