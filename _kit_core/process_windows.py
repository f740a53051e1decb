"""How `process` starts and ends a tree on Windows: in a job object, on any kind of event loop."""

import asyncio
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any

from _kit_core import supervisor_windows
from _kit_core.pipes import PipeReader, PipeWriter
from _kit_core.threads import in_thread

assert sys.platform == "win32"

_ESSENTIAL = (
    *("SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "COMSPEC", "PATH", "PATHEXT", "TEMP", "TMP"),
    *("USERNAME", "USERPROFILE", "APPDATA", "LOCALAPPDATA", "PROGRAMDATA", "PROGRAMFILES"),
    *("PROCESSOR_ARCHITECTURE", "NUMBER_OF_PROCESSORS"),
)
"""Without these, programs fail to open a socket, to load a library or to find their folders."""
_STOP_SECONDS = 3
_POLL_SECONDS = 0.005


class Tree:
    """The processes of one command. They end at `end`, with the command, or with us, and get no grace."""

    def __init__(self) -> None:
        self._name = f"agents-kit-{os.urandom(16).hex()}"
        self._job = supervisor_windows.create_job(self._name)
        self._is_open = True

    def command_line(self, command: Sequence[str | Path]) -> list[str]:
        # A virtual environment's python.exe only starts this one, and would stay outside the job.
        python = getattr(sys, "_base_executable", sys.executable)
        return [python, "-I", "-S", supervisor_windows.__file__, self._name, *map(str, command)]

    def start(
        self, command: Sequence[str | Path], env: Mapping[str, str], **options: Any
    ) -> subprocess.Popen[bytes]:
        variables = {name: os.environ[name] for name in _ESSENTIAL if name in os.environ}
        variables |= {name.upper(): value for name, value in env.items()}
        try:
            # A console of its own, without a window, also keeps the user's Ctrl-C away.
            return subprocess.Popen(
                self.command_line(command),
                env=variables,
                bufsize=0,
                creationflags=subprocess.CREATE_NO_WINDOW,
                **options,
            )
        except BaseException:
            self.close()
            raise

    def end(self) -> None:
        if self._is_open:
            supervisor_windows.kernel32.TerminateJobObject(self._job, 1)

    def close(self) -> None:
        """End the tree without waiting. A supervisor that has not joined it yet will start nothing."""
        if self._is_open:
            self._is_open = False
            supervisor_windows.kernel32.CloseHandle(self._job)

    async def stop(self, supervisor: subprocess.Popen[bytes]) -> None:
        """Wait until the tree has gone, since until then its files and folders cannot be removed."""
        try:
            supervisor.kill()
            self.end()
            await until(lambda: supervisor.poll() is not None and self._is_empty())
        finally:
            self.close()

    def _is_empty(self) -> bool:
        return not self._is_open or not supervisor_windows.count_processes(self._job)


async def until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _STOP_SECONDS
    while not condition() and time.monotonic() < deadline:  # noqa: ASYNC110 (there is no event to await)
        await asyncio.sleep(_POLL_SECONDS)


class Process:
    """What `running` needs of `asyncio.subprocess.Process`."""

    def __init__(self, tree: Tree, supervisor: subprocess.Popen[bytes]) -> None:
        assert supervisor.stdout
        self._tree, self._supervisor = tree, supervisor
        self.pid = supervisor.pid
        self.stdout = asyncio.StreamReader()
        reader = PipeReader(supervisor.stdout, asyncio.StreamReaderProtocol(self.stdout), tree.end)
        self._pipes: list[PipeReader | PipeWriter] = [reader]
        self.stdin = self._writer(supervisor.stdin) if supervisor.stdin else None

    def _writer(self, pipe: IO[bytes]) -> asyncio.StreamWriter:
        flow = asyncio.streams.FlowControlMixin()
        self._pipes.append(writer := PipeWriter(pipe, flow))
        return asyncio.StreamWriter(writer, flow, None, asyncio.get_running_loop())

    @property
    def returncode(self) -> int | None:
        return self._supervisor.poll()

    async def wait(self) -> int:
        while (code := self.returncode) is None:  # noqa: ASYNC110 (a process has no event to await)
            await asyncio.sleep(_POLL_SECONDS)
        return code

    async def stop(self) -> None:
        for pipe in self._pipes:
            pipe.close()
        await self._tree.stop(self._supervisor)
        await until(lambda: not any(pipe.thread.is_alive() for pipe in self._pipes))


async def start(command: Sequence[str], env: Mapping[str, str], **options: Any) -> Process:
    tree = Tree()
    return Process(tree, await in_thread("agents-kit-start", partial(tree.start, command, env, **options)))
