"""Child processes that cannot outlive their owner."""

import asyncio
import os
import signal
import subprocess
import sys
import tempfile
from asyncio.subprocess import DEVNULL, PIPE, STDOUT, Process
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import IO

from _kit_core.errors import IntegrationError, UnsupportedError
from _kit_core.tasks import finish

_COMMAND_GRACE, _SERVER_GRACE = 0.25, 3.0
"""Seconds between SIGTERM and SIGKILL."""
_STOP_SECONDS = 3
_TAIL_BYTES = 4096
_STDIN, _STDERR = 0, 2


def _supervisor(lifeline: int, grace: float) -> list[str]:
    script = Path(__file__).with_name("supervisor.py")
    return [sys.executable, "-I", "-S", str(script), str(os.getpid()), str(lifeline), str(grace)]


def supervised(command: Sequence[str]) -> list[str]:
    """The command line that runs `command` so that its whole process tree ends with it, or with us."""
    if os.name != "posix":
        raise UnsupportedError("Tools that start processes need Linux or macOS.", "On Windows, use WSL.")
    return [*_supervisor(_STDERR, _COMMAND_GRACE), *command]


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
    # asyncio has no public way to free the pipes.
    process._transport.close()  # type: ignore[attr-defined]  # noqa: SLF001


def tail(log: IO[bytes]) -> str:
    """The end of a program's log."""
    log.seek(max(0, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
    return log.read().decode(errors="replace")


class Child:
    """A supervised server or installer. It is tied to no event loop, and its output goes to a file."""

    def __init__(self, command: Sequence[str | Path], variables: Mapping[str, str] | None = None) -> None:
        descriptor, name = tempfile.mkstemp(prefix="agents-kit-", suffix=".log")
        self._log = Path(name)
        self._output = self._log.open("rb", buffering=0)
        try:
            self._process = subprocess.Popen(
                [*_supervisor(_STDIN, _SERVER_GRACE), *command],
                stdin=subprocess.PIPE,
                stdout=descriptor,
                stderr=descriptor,
                env={**os.environ, **(variables or {})},
                start_new_session=True,  # Ctrl-C aborts a run; it must not take the server down.
            )
        finally:
            os.close(descriptor)
            self._remove_log()

    @property
    def exit_code(self) -> int | None:
        return self._process.poll()

    def last_words(self, lines: int = 1) -> str:
        """The end of the output so far, on one line."""
        written = [line.strip() for line in tail(self._output).splitlines()]
        return " ".join([line for line in written if line][-lines:])[-400:]

    async def stop(self) -> None:
        """End the program and its children, and wait for that even if cancelled."""
        assert self._process.stdin is not None
        self._process.stdin.close()
        if sys.platform != "win32":  # A fork of this process would hold the pipe open.
            self._process.terminate()
        await finish(self._reap())

    async def _reap(self) -> None:
        while self.exit_code is None:  # noqa: ASYNC110 (a process has no event to await)
            await asyncio.sleep(0.02)
        self._output.close()
        if sys.platform == "win32":  # Elsewhere it is gone, and a full executor must not delay the stop.
            await asyncio.to_thread(self._remove_log)

    def _remove_log(self) -> None:
        with suppress(OSError):  # Windows refuses while the file is open.
            self._log.unlink()
