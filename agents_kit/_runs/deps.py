"""Opening and closing what the agent's `deps` function gives."""

import asyncio
import inspect
import logging
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
)
from dataclasses import replace
from typing import Any

from _kit_core.errors import IntegrationError
from _kit_core.tasks import CANCEL_GRACE
from _kit_core.values import first_line
from agents_kit._runs.env import RunEnv
from agents_kit._values.policy import RunContext

_CLOSE_SECONDS = 10

logger = logging.getLogger("agents_kit")


@asynccontextmanager
async def with_deps(env: RunEnv, context: RunContext) -> AsyncIterator[RunContext]:
    """The context with its deps. A context manager hears of an error, but cannot swallow or replace it."""
    if (make := env.config.deps) is None:
        yield context
        return
    stack = AsyncExitStack()
    try:
        try:
            deps = await _open(env, stack, make, context)
        except Exception as error:
            raise failed(env, "deps", error) from error
        yield replace(context, deps=deps)
    except BaseException as error:
        await _close(env, stack, error)
        raise
    await _close(env, stack, None)


async def _close(env: RunEnv, stack: AsyncExitStack, cause: BaseException | None) -> None:
    """In the task that opened them, which a context manager may rely on, and in bounded time."""
    seconds = 2 * CANCEL_GRACE if isinstance(cause, asyncio.CancelledError) else _CLOSE_SECONDS
    outcome = (None, None, None) if cause is None else (type(cause), cause, cause.__traceback__)
    try:
        async with asyncio.timeout(seconds) as deadline:
            await stack.__aexit__(*outcome)
    except Exception as error:  # What the run did is stored, and stands.
        if deadline.expired():
            logger.warning("The deps of a run did not close within %g s.", seconds)
        elif error is not cause:
            logger.warning("The deps of a run did not close: %s", _cause(env, error))


async def _open(env: RunEnv, stack: AsyncExitStack, make: Callable[..., Any], context: RunContext) -> Any:
    if inspect.iscoroutinefunction(make):
        return await make(context)
    if inspect.isasyncgenfunction(make):
        make = asynccontextmanager(make)
    elif inspect.isgeneratorfunction(make):
        make = contextmanager(make)
    # In a list, or it would be awaited: what a pool's `acquire()` gives can be, but has to be entered.
    [made] = await env.threads.call(lambda: [make(context)], label="deps")
    if isinstance(made, AbstractAsyncContextManager):
        return await stack.enter_async_context(made)
    if isinstance(made, AbstractContextManager):
        return await _enter_in_thread(env, stack, made)
    return await made if inspect.isawaitable(made) else made


async def _enter_in_thread(env: RunEnv, stack: AsyncExitStack, manager: AbstractContextManager[Any]) -> Any:
    """A caller who is cancelled does not wait for the entry. Of the two, the later one sees to leaving."""
    first = threading.Lock()

    def enter() -> list[Any]:
        deps = manager.__enter__()
        if not first.acquire(blocking=False):
            manager.__exit__(None, None, None)
        return [deps]

    async def leave(*outcome: Any) -> None:
        await env.threads.call(manager.__exit__, *outcome, label="deps")

    try:
        [deps] = await env.threads.call(enter, label="deps")
    finally:
        if not first.acquire(blocking=False):
            stack.push_async_exit(leave)
    return deps


def failed(env: RunEnv, function: str, error: Exception) -> IntegrationError:
    return IntegrationError(
        f"The {function} function raised {_cause(env, error)}.", "Mend it, then try again."
    )


def _cause(env: RunEnv, error: Exception) -> str:
    return f"{type(error).__name__}: {first_line(env.redact(str(error))).rstrip('.')}"
