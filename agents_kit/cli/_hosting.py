"""Getting an agent from `MODULE:FACTORY`, and running it until SIGTERM or Ctrl-C shuts it down."""

import asyncio
import importlib
import inspect
import logging
import os
import sys
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from pathlib import Path

from _kit_core.errors import InvalidConfigError, KitError
from agents_kit._api.agent import Agent
from agents_kit._api.handle import runs_of
from agents_kit._values.credentials import redact
from agents_kit.cli._console import on_stop_signal

logger = logging.getLogger("agents_kit")


def load_factory(target: str) -> Callable[[], object]:
    module_name, _, path = target.rpartition(":")
    module_name = module_name.replace(os.sep, "/").removesuffix(".py").removeprefix("./").replace("/", ".")
    if not all(module_name.split(".")) or not path:
        raise InvalidConfigError(f"{target!r} is not MODULE:FACTORY.", "For app.py, write app:make_agent.")
    sys.path.insert(0, str(Path.cwd()))
    with _in_one_line(f"Importing {module_name}"):
        try:
            found: object = importlib.import_module(module_name)
        except ModuleNotFoundError as error:
            if not f"{module_name}.".startswith(f"{error.name}."):
                raise
            raise InvalidConfigError(
                f"There is no module {module_name!r}.", "Run this in the folder that holds it."
            ) from None
    for name in path.split("."):
        found = getattr(found, name, None)
    if not callable(found):
        if hasattr(found, "send") and hasattr(found, "close"):
            found.close()  # Python would warn that `open_agent(...)` was never awaited.
        raise InvalidConfigError(
            f"{module_name} has no function {path!r}.", "Name one that returns open_agent(...)."
        )
    return found


@asynccontextmanager
async def agent_from(factory: Callable[[], object], target: str) -> AsyncIterator[Agent]:
    async with AsyncExitStack() as stack:
        with _in_one_line(f"Calling {target}"):
            made = factory()
            while inspect.isawaitable(made):
                made = await made
            if isinstance(made, AbstractAsyncContextManager) and not isinstance(made, Agent):
                made = await stack.enter_async_context(made)
        if isinstance(getattr(made, "aio", None), Agent):
            made = made.aio  # type: ignore[attr-defined]  # It is from agents_kit.sync.
        if not isinstance(made, Agent):
            raise InvalidConfigError(
                f"{target} returned {type(made).__name__}, not an agent.", "Return open_agent(...)."
            )
        yield await stack.enter_async_context(made)


@contextmanager
def _in_one_line(action: str) -> Iterator[None]:
    try:
        yield
    except KitError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if _is_the_users(Path(frame.filename))]
        place = f" at {Path(own[-1].filename).name}:{own[-1].lineno}" if own else ""
        cause = redact(f"{type(error).__name__}{place}: {error}", ())
        raise InvalidConfigError(f"{action} raised {cause}") from None


def _is_the_users(file: Path) -> bool:
    is_installed = file.is_relative_to(sys.prefix) or file.is_relative_to(Path(__file__).parents[1])
    return file.is_relative_to(Path.cwd()) and not is_installed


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

    running = asyncio.create_task(run())
    on_stop_signal(on_signal)
    with suppress(asyncio.CancelledError):
        await running


async def _drain(agent: Agent) -> None:
    seconds = runs_of(agent).env.config.lifecycle_timeout
    logger.info("Stopping. Running work has %g s to finish; signal again to stop now.", seconds)
    if interrupted := (await agent.shutdown()).interrupted:
        logger.warning("Left for the next worker: %s.", ", ".join(interrupted))
