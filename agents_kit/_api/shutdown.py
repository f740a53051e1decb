"""Settling an agent's work, and closing its backends."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from _kit_core.errors import DeadlineError, IntegrationError
from _kit_core.tasks import CANCEL_GRACE, finish, run_bounded
from _kit_core.values import Value
from agents_kit._runs.lifecycle import AgentState, Closer
from agents_kit._runs.runs import Runs

_SHORTEST_CLOSE = 5.0
"""Seconds that a backend gets to close, however little is left of the deadline."""

logger = logging.getLogger("agents_kit")


class ShutdownReport(Value):
    """What shutdown could not finish."""

    interrupted: tuple[str, ...] = ()
    """The ids of the conversations whose runs outlasted the deadline. `resume` goes on with them."""
    stuck: tuple[str, ...] = ()
    """The names of the sync functions, such as tools, that have not returned. They end with the process."""


async def shut_down(runs: Runs) -> ShutdownReport:
    """A second call waits for the first. Cancelling one skips the rest of the wait, and still closes all."""
    lifecycle = runs.lifecycle
    if lifecycle.inherited:
        return ShutdownReport()  # Its runs, programs and connections are the parent process's to end.
    if (task := lifecycle.shutdown) is None:
        lifecycle.move_to(AgentState.RETIRING)
        task = lifecycle.shutdown = asyncio.create_task(_settle_and_close(runs), name="agents-kit shutdown")
    elif task.done() and not task.cancelled() and task.exception():
        return ShutdownReport()  # The first call has reported the failures.
    try:
        report: ShutdownReport = await asyncio.shield(task)
    except asyncio.CancelledError:
        lifecycle.hurry()
        with suppress(Exception):
            await finish(task)
        raise
    return report


async def _settle_and_close(runs: Runs) -> ShutdownReport:
    lifecycle, env, store_deadline = runs.lifecycle, runs.env, runs.store.state.shutdown
    loop, timeout = asyncio.get_running_loop(), env.config.lifecycle_timeout
    deadline = loop.time() + timeout
    timer = loop.call_at(deadline, store_deadline.expire)
    await lifecycle.drain(timeout)
    interrupted = tuple(id for id, run in runs.supervisor.active.items() if run.is_resumable)
    await lifecycle.stop_the_rest()
    stuck: list[str] = []

    async def end_threads() -> None:
        stuck.extend(await env.threads.close(CANCEL_GRACE))

    own = [
        Closer("runs", lambda: runs.supervisor.close(deadline - loop.time())),
        Closer("followers", runs.store.followers.close),
        Closer("resources of tools", env.resources.close),
        Closer("observers", lambda: env.observers.close(2 * CANCEL_GRACE)),
        Closer("threads", end_threads),
        Closer("knowledge", env.knowledge.close),
        Closer("runtime", runs.runtime.close),
        Closer("lease", lifecycle.release),
    ]
    failures = await close_all([*own, *reversed(lifecycle.closers)], deadline)
    timer.cancel()
    store_deadline.expire()
    lifecycle.move_to(AgentState.TERMINATED)
    if stuck:
        logger.warning("Still running after shutdown, on daemon threads: %s.", ", ".join(stuck))
    if failures:
        causes = "; ".join(f"{name}: {error!r}" for name, error in failures)
        raise IntegrationError(
            f"The agent shut down with its data stored, but not everything closed ({causes}).",
            "Check those backends.",
        ) from ExceptionGroup("failures to close", [error for _, error in failures])
    return ShutdownReport(interrupted=interrupted, stuck=tuple(stuck))


async def unwind(closers: Sequence[Closer], timeout: float) -> None:
    """Close the backends of an agent that could not be built."""
    for name, error in await finish(close_all(closers[::-1], asyncio.get_running_loop().time() + timeout)):
        logger.warning("After a failed build, the %s did not close: %r", name, error)


async def close_all(closers: Sequence[Closer], deadline: float) -> list[tuple[str, Exception]]:
    """Close each in turn, whatever the others do, and return the failures."""
    loop = asyncio.get_running_loop()
    failures: list[tuple[str, Exception]] = []
    for name, close in closers:
        seconds = max(deadline - loop.time(), _SHORTEST_CLOSE)
        task = await run_bounded(_failure_of(close), timeout=seconds, name=f"closing of the {name}")
        if task is None:
            failures.append((name, DeadlineError(f"It did not close within {seconds:.0f} s.")))
        elif task.cancelled():
            failures.append((name, IntegrationError("Its close() raised CancelledError.")))
        elif error := task.result():
            failures.append((name, error))
    return failures


async def _failure_of(close: Callable[[], Awaitable[object]]) -> Exception | None:
    try:
        await close()
    except Exception as error:
        return error
    return None
