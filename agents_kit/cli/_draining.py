"""Turning SIGTERM and Ctrl-C into an agent's shutdown."""

import asyncio
import logging
import signal
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress

from agents_kit._api.agent import Agent

logger = logging.getLogger("agents_kit")


async def run_until_signalled(
    opening: AbstractAsyncContextManager[Agent], job: Callable[[Agent], Awaitable[None]]
) -> None:
    """The first signal lets running work finish. A second, or one before the agent is open, does not wait."""
    signalled, is_open = asyncio.Event(), asyncio.Event()

    async def run() -> None:
        async with opening as agent:
            is_open.set()
            working = asyncio.ensure_future(job(agent))
            working.add_done_callback(lambda _: signalled.set())
            try:
                await signalled.wait()
                if not working.done():
                    await _drain(agent)
                await working
            finally:
                working.cancel()
                await asyncio.wait([working])

    def on_signal() -> None:
        if signalled.is_set() or not is_open.is_set():
            running.cancel()
        signalled.set()

    running, loop = asyncio.create_task(run()), asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        try:
            loop.add_signal_handler(number, on_signal)
        except NotImplementedError:  # Windows.
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(on_signal))
    with suppress(asyncio.CancelledError):
        await running


async def _drain(agent: Agent) -> None:
    seconds = agent._core.config.lifecycle_timeout
    logger.info("Stopping. Running work has %g s to finish; signal again to stop now.", seconds)
    if interrupted := (await agent.shutdown()).interrupted:
        logger.warning("Left for the next worker: %s.", ", ".join(interrupted))
