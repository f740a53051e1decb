"""What a store needs from SQLite, Lance or PostgreSQL, and the faults that they share."""

import errno
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping, Sequence
from pathlib import Path
from typing import Final, NamedTuple, Protocol, TypeAlias

from _kit_core.errors import BusyError, IntegrationError, KitError, UnsupportedError
from _kit_core.values import first_line
from storage_kit.state._commits import Commit
from storage_kit.state._protocol import Changes, Row

LOCK_WAIT: Final = 30.0
"""Seconds to wait for another process to finish writing."""

FORMAT_VERSION: Final = 1


class Holds(Protocol):
    """The holds of one connection. Calls may block."""

    def hold(self, owner: str, ttl: float) -> None: ...
    def release(self, owner: str) -> None: ...
    def is_held(self, owner: str) -> bool: ...
    def close(self) -> None: ...


Hear: TypeAlias = Callable[[str], None]
"""Takes writers' notices, on any thread."""


class Lookout(Protocol):
    """An engine's means of watching keys. Calls block, and come from one thread."""

    def listen(self) -> bool:
        """Pass on the notices that have come, without waiting. False if writers cannot reach us for now."""

    def version(self) -> object:
        """A cheap value that differs after any commit."""

    def changed(self, seen: Mapping[str, int]) -> dict[str, int]:
        """The revisions of those keys and prefixes that are no longer as they were seen."""

    def close(self) -> None: ...


class Range(NamedTuple):
    """The first `limit` rows with `low <= key < high`, or with `reverse` the last."""

    low: str
    high: str
    limit: int
    reverse: bool


class Engine(ABC):
    """Its calls block. Some threads write, while others read."""

    kind: str
    place: str
    """Names the store in messages."""
    holds: Holds
    folder: Path | None = None
    readers = 1
    """How many threads can read at once."""
    reads_together = False
    """Whether `read` is worth calling with several ranges."""
    writers = 1
    """How many threads can commit at once."""
    group = 512
    """The most commits that `commit` takes."""
    in_memory = False
    """Whether a read needs no I/O, since nobody else can write."""
    server_time: Callable[[], float] | None = None
    """Reads the clock that the store's users share, if that is not this machine's."""
    open_lookout: Callable[[Hear], Lookout] | None = None
    """Set if the engine can watch many keys at once. It does no I/O itself."""

    @abstractmethod
    def read(self, ranges: Sequence[Range]) -> list[list[Row]]:
        """The rows of each range."""

    @abstractmethod
    def commit(self, commits: Sequence[Commit]) -> None:
        """Apply commits as if one by one, and give each that fails its `error`, or raise the error of all."""

    def announce(self, commits: Sequence[Commit]) -> None:  # noqa: B027 (only for an engine with a lookout)
        """Tell lookouts of those commits that have landed. This neither waits nor raises."""

    def wipe(self) -> None:  # noqa: B027 (a server's files are not ours to wipe)
        """Remove what is left of deleted rows."""

    @abstractmethod
    def snapshot(self) -> Generator[Row, None, None]:
        """Yield every row, as of one moment."""

    @abstractmethod
    def close(self) -> None:
        """Let go of files and connections, once the threads have ended."""

    def explain(self, error: Exception) -> KitError:
        """Turn whatever a call raised into one of our errors."""
        if isinstance(error, KitError):
            return error
        if isinstance(error, OSError) and error.errno:
            explained = disk_fault(self.place, error.errno, error)
        else:
            explained = self._explain_own(error)
        explained.__cause__ = error
        return explained

    @abstractmethod
    def _explain_own(self, error: Exception) -> KitError:
        """As `explain`, for an error of the engine's library."""


class LocalEngine(Engine):
    """One whose rows are so near that it can keep all other writers out while this process decides."""

    @abstractmethod
    def select(self, low: str, high: str, limit: int, reverse: bool) -> list[Row]:
        """Read rows with `low <= key < high`."""

    @abstractmethod
    def write(self, keys: set[str], decide: Callable[[Mapping[str, int]], Changes]) -> None:
        """Exclude other writers, pass the revisions of `keys` to `decide`, and store what it returns."""

    def read(self, ranges: Sequence[Range]) -> list[list[Row]]:
        return [self.select(*span) for span in ranges]

    def commit(self, commits: Sequence[Commit]) -> None:
        def decide(stored: Mapping[str, int]) -> Changes:
            changes = Changes()
            for commit in commits:
                if commit.begin():
                    commit.error = changes.admit(commit.batch, stored)
            return changes

        self.write({key for commit in commits for key in commit.batch.expects}, decide)


def check_format(version: int, place: str) -> None:
    if version > FORMAT_VERSION:
        raise UnsupportedError(
            f"The store at {place} has format {version}, and this version reads up to {FORMAT_VERSION}.",
            "Upgrade agents-kit.",
        )


def busy(place: str) -> BusyError:
    return BusyError(
        f"Another process has kept the store at {place} locked for {LOCK_WAIT:g} s.", "Resume or end it."
    )


def disk_fault(place: str, code: int | None, cause: object) -> KitError:
    """The error for a failure whose `errno` is `code`."""
    if code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return IntegrationError(f"The disk that holds {place} is full.", "Free some space and try again.")
    if code in (errno.EACCES, errno.EPERM, errno.EROFS):
        return IntegrationError(f"The store at {place} is read-only or forbidden.", "Make it writable.")
    return IntegrationError(
        f"The store at {place} failed ({first_line(cause)}).", "Check its disk's free space and permissions."
    )
