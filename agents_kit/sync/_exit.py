"""Shutting down the agents that are still open when the program ends."""

import asyncio
import logging
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress

from agents_kit._api.agent import Agent
from agents_kit._api.handle import Target, target_of
from agents_kit.sync._loop import wait

logger = logging.getLogger("agents_kit")

_opened: list[Callable[[], Target | None]] = []
"""It is changed only on the loop."""


def shut_down_at_exit(agent: Agent) -> None:
    target = target_of(agent)
    # A notebook closes an agent that a cell has dropped, so there it must not be kept alive.
    reference = weakref.ref(target) if target.viewer else lambda: target
    _opened[:] = [*(it for it in _opened if _is_open(it()) and it() is not target), reference]


def _is_open(target: Target | None) -> bool:
    return target is not None and not target.runs.lifecycle.inherited and Agent(target).state != "terminated"


async def _shut_down_all() -> None:
    """As if each agent's `with` block had ended with whatever ended the program."""
    error = getattr(sys, "last_value", None)
    agents = [Agent(target) for reference in _opened if (target := reference()) and _is_open(target)]
    leaving = (agent.__aexit__(type(error), error, None) for agent in agents)
    for failure in filter(None, await asyncio.gather(*leaving, return_exceptions=True)):
        logger.warning("At exit: %s", failure)


def _other_threads() -> list[threading.Thread]:
    """The program goes on for as long as any thread that is no daemon, and so do its agents."""
    ours = (threading.current_thread(), threading.main_thread())
    return [it for it in threading.enumerate() if it.is_alive() and not it.daemon and it not in ours]


def _shut_down_last() -> None:
    while others := _other_threads():
        others[0].join()
    if _opened:
        wait(_shut_down_all)


def _when_main_thread_ends() -> None:
    with suppress(RuntimeError):  # No thread can start, and the store survives as it would a kill.
        threading.Thread(target=_shut_down_last, name="agents-kit-exit", daemon=False).start()


# `atexit` is too late: Python 3.12 starts no thread by then, and multiprocessing's children skip it.
with suppress(RuntimeError):  # The main thread has ended already.
    threading._register_atexit(_when_main_thread_ends)  # type: ignore[attr-defined]  # noqa: SLF001
