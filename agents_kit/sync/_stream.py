"""An async stream as a plain generator."""

import asyncio
import os
from collections.abc import AsyncIterator, Generator
from contextlib import suppress
from contextvars import Context
from typing import Any, TypeVar

from _kit_core.errors import ClosedError
from agents_kit.sync._loop import start_unheard, wait

T = TypeVar("T")

_END: Any = object()


def iterate(items: AsyncIterator[T], context: Context) -> Generator[T, None, None]:
    """Take each item when it is asked for, and always in the same context, as one task would."""
    __tracebackhide__ = True
    pid, has_begun = os.getpid(), False

    async def step() -> T:
        nonlocal has_begun
        has_begun = True
        return await anext(items, _END)

    try:
        while (item := wait(step, context)) is not _END:
            yield item
            if os.getpid() != pid:
                raise ClosedError(
                    "This stream was begun before a fork, and belongs to the parent process.",
                    "Open an agent in each process.",
                )
    except GeneratorExit:
        if os.getpid() == pid and (close := getattr(items, "aclose", None)):
            start_unheard(close, context)
        raise
    except BaseException:
        if has_begun and os.getpid() == pid:
            with suppress(Exception, asyncio.CancelledError):  # The caller is owed the first error.
                wait(lambda: _cancel_within(items), context)
        raise


async def _cancel_within(items: AsyncIterator[Any]) -> None:
    """Ctrl-C may come just as an item does, and then its cancellation has missed the stream."""
    task = asyncio.current_task()
    assert task
    task.cancel()
    async for _ in items:
        pass
