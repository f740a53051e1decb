"""Child processes that cannot outlive their owner."""

import asyncio
import os
import signal
import sys
from asyncio.subprocess import DEVNULL, PIPE, STDOUT, Process
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from _kit_core.errors import IntegrationError, UnsupportedError
from _kit_core.tasks import finish

_STOP_SECONDS = 3


def supervised(command: Sequence[str]) -> list[str]:
    """The command line that runs `command` so that its whole process tree ends with it, or with us."""
    if os.name != "posix":
        raise UnsupportedError("Tools that start processes need Linux or macOS. On Windows, use WSL.")
    script = Path(__file__).with_name("supervisor.py")
    return [sys.executable, "-I", "-S", str(script), str(os.getpid()), *command]


@asynccontextmanager
async def running(
    command: Sequence[str], *, env: Mapping[str, str], cwd: Path, stdin: bool, stderr: int = STDOUT
) -> AsyncIterator[Process]:
    """Run a command, by default with stderr joined to stdout. Leaving the block ends its process tree."""
    starting = asyncio.ensure_future(
        asyncio.create_subprocess_exec(
            *supervised(command),
            stdin=PIPE if stdin else DEVNULL,
            stdout=PIPE,
            stderr=stderr,
            env=env,
            cwd=cwd,
            start_new_session=True,
        )
    )
    try:
        try:
            process = await asyncio.shield(starting)
        except (OSError, ValueError) as error:
            raise IntegrationError(f"Cannot start the command: {error}.") from error
        yield process
    finally:
        await finish(_stop(starting))


async def _stop(starting: asyncio.Future[Process]) -> None:
    try:
        process = await starting
    except (OSError, ValueError):
        return
    assert process.stdout
    if process.returncode is None:
        with suppress(ProcessLookupError):  # Not terminate(): its poll can take the exit code from asyncio.
            os.kill(process.pid, signal.SIGTERM)
    with suppress(TimeoutError):
        async with asyncio.timeout(_STOP_SECONDS):
            while await process.stdout.read(2**16):  # Unread output would keep the pipe, and `wait`, open.
                pass
            await process.wait()
    process._transport.close()  # type: ignore[attr-defined]  # asyncio has no public way to free the pipes.
