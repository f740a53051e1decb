"""Child processes that cannot outlive their owner."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from asyncio.subprocess import DEVNULL, PIPE, STDOUT
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import IO, Any, TextIO

from _kit_core.errors import IntegrationError
from _kit_core.tasks import finish

_COMMAND_GRACE, _SERVER_GRACE = 0.25, 3.0
"""Seconds between SIGTERM and SIGKILL."""
_STOP_SECONDS = 3
_TAIL_BYTES = 4096
_STDIN, _STDERR = 0, 2

if sys.platform == "win32":
    from _kit_core.pipes import PipeReader
    from _kit_core.process_windows import Process as Process
    from _kit_core.process_windows import Tree, until
    from _kit_core.process_windows import start as _start
    from _kit_core.supervisor_windows import find_program

    _end = Process.stop
else:
    from asyncio.subprocess import Process as Process

    def _supervisor(lifeline: int, grace: float) -> list[str]:
        script = Path(__file__).with_name("supervisor.py")
        return [sys.executable, "-I", "-S", str(script), str(os.getpid()), str(lifeline), str(grace)]

    def supervised(command: Sequence[str]) -> list[str]:
        """The command line that runs `command` so that its whole process tree ends with it, or with us."""
        return [*_supervisor(_STDERR, _COMMAND_GRACE), *command]

    async def _start(command: Sequence[str], env: Mapping[str, str], **options: Any) -> Process:
        line = supervised(command)
        return await asyncio.create_subprocess_exec(*line, env=env, start_new_session=True, **options)

    async def _end(process: Process) -> None:
        assert process.stdout
        if process.returncode is None:
            # Not terminate(): its poll can take the exit code from asyncio.
            with suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGTERM)
        with suppress(TimeoutError):
            async with asyncio.timeout(_STOP_SECONDS):
                while await process.stdout.read(2**16):  # Unread output keeps the pipe, and `wait`, open.
                    pass
                await process.wait()
        # asyncio has no public way to free the pipes.
        process._transport.close()  # type: ignore[attr-defined]  # noqa: SLF001


def environment_with(variables: Mapping[str, str]) -> dict[str, str]:
    """Our variables, with these in their place. On Windows, `Path` and `PATH` are the same one."""
    if sys.platform == "win32":
        variables = {name.upper(): value for name, value in variables.items()}
    return {**os.environ, **variables}


def which(name: str, path: str | None = None) -> str | None:
    """Where a program is, on `path` or else on our PATH. It blocks."""
    if sys.platform == "win32":
        return find_program(name, os.environ.get("PATH", "") if path is None else path)
    return shutil.which(name, path=path)


@asynccontextmanager
async def supervised_by(
    listener: asyncio.Protocol, command: Sequence[str]
) -> AsyncIterator[tuple[list[str], TextIO]]:
    """A command line and a stderr, for a library that starts the process itself. Close that stderr then.

    `listener` gets what is written to it. Closing its transport, or leaving the block, ends the tree.
    """
    reader, writer = os.pipe()
    with os.fdopen(writer, "w") as stderr:
        pipe = os.fdopen(reader, "rb", buffering=0)
        if sys.platform == "win32":
            tree = Tree()
            line, transport = tree.command_line(command), PipeReader(pipe, listener, tree.close)
        else:
            line = supervised(command)
            transport, _ = await asyncio.get_running_loop().connect_read_pipe(lambda: listener, pipe)
        try:
            yield line, stderr
        finally:
            transport.close()
            if sys.platform == "win32":
                stderr.close()
                await finish(until(lambda: not transport.thread.is_alive()))


@asynccontextmanager
async def running(
    command: Sequence[str], *, env: Mapping[str, str], cwd: Path, stdin: bool, stderr: int = STDOUT
) -> AsyncIterator[Process]:
    """Run a command, by default with stderr joined to stdout. Leaving the block ends its process tree.

    On Windows, `env` is filled up with the variables that no program can do without.
    """
    starting = asyncio.ensure_future(
        _start(command, env, stdin=PIPE if stdin else DEVNULL, stdout=PIPE, stderr=stderr, cwd=cwd)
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
    await _end(process)


def tail(log: IO[bytes]) -> str:
    """The end of a program's log."""
    log.seek(max(0, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
    return log.read().decode(errors="replace")


class Child:
    """A supervised server or installer. It is tied to no event loop, and its output goes to a file."""

    def __init__(self, command: Sequence[str | Path], variables: Mapping[str, str] | None = None) -> None:
        env = environment_with(variables or {})
        with tempfile.NamedTemporaryFile(prefix="agents-kit-", suffix=".log") as log:
            # Windows removes the file with its last handle, and only lets those open it who agree to that.
            self._output = os.fdopen(os.open(log.name, os.O_RDONLY | getattr(os, "O_TEMPORARY", 0)), "rb", 0)
            if sys.platform == "win32":
                self._tree = Tree()
                self._process = self._tree.start(command, env, stdin=DEVNULL, stdout=log, stderr=log)
            else:
                self._process = subprocess.Popen(
                    [*_supervisor(_STDIN, _SERVER_GRACE), *command],
                    stdin=PIPE,
                    stdout=log,
                    stderr=log,
                    env=env,
                    start_new_session=True,  # Ctrl-C aborts a run; it must not take the server down.
                )

    @property
    def exit_code(self) -> int | None:
        return self._process.poll()

    def last_words(self, lines: int = 1) -> str:
        """The end of the output so far, on one line."""
        written = [line.strip() for line in tail(self._output).splitlines()]
        return " ".join([line for line in written if line][-lines:])[-400:]

    async def stop(self) -> None:
        """End the program and its children, and wait for that even if cancelled."""
        await finish(self._end())

    async def _end(self) -> None:
        if sys.platform == "win32":
            await self._tree.stop(self._process)
        else:
            assert self._process.stdin is not None
            self._process.stdin.close()
            self._process.terminate()  # A fork of this process would hold the pipe open.
        while self.exit_code is None:  # noqa: ASYNC110 (a process has no event to await)
            await asyncio.sleep(0.02)
        self._output.close()
