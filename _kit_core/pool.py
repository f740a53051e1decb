"""Worker threads that end with their owner."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, ParamSpec, TypeVar

from _kit_core.errors import ClosedError

P = ParamSpec("P")
T = TypeVar("T")


class ThreadPool:
    """Runs blocking calls that end by themselves. Threads start on demand."""

    def __init__(self, size: int, owner: str) -> None:
        self._owner = owner
        self._executor = ThreadPoolExecutor(size, thread_name_prefix=owner)
        self._calls: set[Future[Any]] = set()
        self._closed = False

    async def run(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """If the caller is cancelled, a call that has begun runs on unheard."""
        if self._closed:
            raise ClosedError(f"The {self._owner} is closed. Open it again.")
        call = self._executor.submit(function, *args, **kwargs)
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)
        return await asyncio.wrap_future(call)

    async def close(self) -> None:
        """Wait for the calls in progress, and end the threads."""
        self._closed = True
        await asyncio.gather(*map(asyncio.wrap_future, self._calls.copy()), return_exceptions=True)
        self._executor.shutdown()  # The threads are idle, so this does not block.
