"""Settling an agent's work, and closing its backends."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from _kit_core.errors import DeadlineError, IntegrationError
from _kit_core.tasks import CANCEL_GRACE, Deadline, NoAnswerError, run_bounded
from _kit_core.values import Value
from agents_kit._core import Core
from agents_kit._runs.lifecycle import AgentState

_SHORTEST_CLOSE = 5.0
"""Seconds that a backend gets to close, however little is left of the deadline."""

logger = logging.getLogger("agents_kit")


class ShutdownReport(Value):
    """What shutdown could not finish."""

    interrupted: tuple[str, ...] = ()
    """The ids of the conversations whose runs outlasted the deadline. `resume` goes on with them."""
    stuck: tuple[str, ...] = ()
    """The plain functions that have not returned. Their daemon threads end with the process."""


class Closer(NamedTuple):
    name: str
    close: Callable[[], Awaitable[object]]


async def shut_down(core: Core, backends: Sequence[Closer]) -> ShutdownReport:
    loop, timeout = asyncio.get_running_loop(), core.config.lifecycle_timeout
    deadline = loop.time() + timeout
    timer = loop.call_at(deadline, core.lifecycle.deadline.expire)
    await core.lifecycle.drain(timeout)
    interrupted = tuple(id for id, run in core.runs.active.items() if run.parent is None)
    await core.lifecycle.stop_the_rest()
    stuck: list[str] = []

    async def end_threads() -> None:
        stuck.extend(await core.threads.close(CANCEL_GRACE))

    async def release_lease() -> None:
        try:
            with Deadline() as no_wait:
                no_wait.expire()
                await core.release()
        except NoAnswerError:
            logger.warning("The state store did not answer at shutdown, so the lease is left to lapse.")

    own = [
        Closer("runs", lambda: core.runs.close(deadline - loop.time())),
        Closer("background commands", core.resources.close),
        Closer("observers", lambda: core.observers.close(2 * CANCEL_GRACE)),
        Closer("threads", end_threads),
        Closer("knowledge", core.knowledge.close),
        Closer("runtime", core.runtime.close),
        Closer("lease", release_lease),
    ]
    failures = await close_all([*own, *reversed(backends)], deadline)
    timer.cancel()
    core.lifecycle.deadline.expire()
    core.lifecycle.move_to(AgentState.TERMINATED)
    if stuck:
        logger.warning("Still running after shutdown, on daemon threads: %s.", ", ".join(stuck))
    if failures:
        causes = "; ".join(f"{name}: {error!r}" for name, error in failures)
        raise IntegrationError(
            f"The agent shut down with its data stored, but not everything closed ({causes}). "
            "Check those backends."
        ) from ExceptionGroup("failures to close", [error for _, error in failures])
    return ShutdownReport(interrupted=interrupted, stuck=tuple(stuck))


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
