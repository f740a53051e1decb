"""Trying sources in turn, and the lock that lets one process at a time fill the cache."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TypeVar

import filelock

from _kit_core.errors import IntegrationError, NotFoundError
from _kit_core.progress import say
from _kit_core.tasks import finish

S = TypeVar("S", bound=str)
T = TypeVar("T")


class DownloadError(IntegrationError):
    """A download was refused, or its host is out of reach."""


async def first_that_works(
    sources: Sequence[S], attempt: Callable[[S], Awaitable[T]], *, wanted: str, remedy: str
) -> T:
    """Pass over an absent source (`NotFoundError`) quietly, and a failing one with a notice."""
    faults: list[Exception] = []
    for source in sources:
        try:
            return await attempt(source)
        except (NotFoundError, IntegrationError) as fault:
            faults.append(fault)
            if isinstance(fault, IntegrationError) and len(faults) < len(sources):
                say(f"Trying another source, because {_one_line(fault)}.")
    kind = DownloadError if any(isinstance(fault, DownloadError) for fault in faults) else IntegrationError
    raise kind(f"Could not set up {wanted}: {'; '.join(map(_one_line, faults))}.", remedy) from faults[-1]


@asynccontextmanager
async def exclusive(path: Path) -> AsyncIterator[None]:
    """Hold a lock across processes. The system releases it if its holder dies."""
    await asyncio.to_thread(path.parent.mkdir, parents=True, exist_ok=True)
    lock = filelock.FileLock(path, blocking=False, thread_local=False)
    try:
        if not await _acquired(lock):
            say("Waiting for another set-up to finish...")
            while not await _acquired(lock):  # noqa: ASYNC110 (the holder is another process)
                await asyncio.sleep(0.1)
        yield
    finally:
        lock.release()


async def _acquired(lock: filelock.BaseFileLock) -> bool:
    try:
        await finish(asyncio.to_thread(lock.acquire))
    except filelock.Timeout:
        return False
    return True


def _one_line(fault: Exception) -> str:
    return " ".join(str(fault).split()).rstrip(".")
