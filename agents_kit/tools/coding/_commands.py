"""The shell commands of one conversation: each a supervised process, with its output."""

import asyncio
import logging
import os
import shutil
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from _kit_core.errors import ClosedError, KitError
from _kit_core.process import Process, running
from _kit_core.tasks import cancel_and_wait, finish
from agents_kit._calling.context import ToolContext
from agents_kit._values.tool_results import ToolError
from agents_kit.tools.coding._output import Output, Snapshot

MAX_BACKGROUND = 16
MAX_FINISHED = 16
"""How many ended commands keep their output for `bash_output`."""

_RUNNING = "Running."

logger = logging.getLogger("agents_kit.tools")


class Command:
    """A process that a task of its own starts, reads and ends."""

    def __init__(self, ctx: ToolContext, line: str, *, background: bool) -> None:
        self.id = f"sh_{os.urandom(4).hex()}"  # Not a count, which would start again after a restart.
        self.background = background
        self.rules = ctx.workspace.context
        self.output = Output()
        self.stdin: asyncio.StreamWriter | None = None
        self.exit_code: int | None = None
        self.status = _RUNNING
        self.started = asyncio.Event()
        self.changed = asyncio.Event()
        self.ended = asyncio.Event()
        self.failure: KitError | None = None
        self.lines_seen = self.bytes_seen = 0
        self._ctx = ctx
        self._label = ctx.redact(line)[:200]

    async def run(
        self, argv: Sequence[str], env: Mapping[str, str], cwd: Path, timeout: float | None
    ) -> None:
        try:
            async with running(argv, env=env, cwd=cwd, stdin=self.background) as process:
                self.stdin = process.stdin
                await self._announce("running")
                self.started.set()
                await self._follow(process, timeout)
        except KitError as error:
            self.failure = error
        finally:
            if self.status == _RUNNING:
                self.status = "Stopped, with all its processes."
            for event in (self.started, self.changed, self.ended):
                event.set()
            if self.stdin:
                await self._announce("exited")

    async def snapshot(self) -> Snapshot:
        return await asyncio.to_thread(self.output.freeze(self._ctx.redact, finished=self.status != _RUNNING))

    async def _follow(self, process: Process, timeout: float | None) -> None:
        assert process.stdout
        try:
            async with asyncio.timeout(timeout):
                while chunk := await process.stdout.read(2**18):
                    self.output.add(chunk)
                    self.changed.set()
                self.exit_code = await process.wait()
            self.status = f"Exit code {self.exit_code}."
        except TimeoutError:
            self.status = f"Timed out after {timeout:g} s and was stopped. Raise timeout, or set background."

    async def _announce(self, state: str) -> None:
        if self.background:
            data = {"id": self.id, "state": state, "exit_code": self.exit_code}
            try:
                await self._ctx.notify(f"{self._label}: {self.status}", kind="process", **data)
            except KitError as error:  # The conversation may have closed since the command began.
                logger.debug("Could not report on command %s: %s", self.id, error)


class Commands:
    """A conversation's resource. Closing it ends every command and removes their /tmp."""

    def __init__(self) -> None:
        self._tasks: dict[Command, asyncio.Task[None]] = {}
        self._scratch: asyncio.Future[str] | None = None
        self._closed = False

    async def scratch(self) -> Path:
        """The folder that sandboxed commands see as /tmp."""
        if self._scratch is None:
            self._scratch = asyncio.ensure_future(asyncio.to_thread(self._make_scratch))
        return Path(await asyncio.shield(self._scratch))

    def start(
        self, command: Command, argv: Sequence[str], env: Mapping[str, str], cwd: Path, timeout: float | None
    ) -> None:
        if self._closed:
            raise ClosedError("The conversation's shell was closed, so the command did not run.")
        finished = [each for each, task in self._tasks.items() if task.done()]
        for old in finished[:-MAX_FINISHED]:
            del self._tasks[old]
        if command.background and len(active := self._active()) >= MAX_BACKGROUND:
            raise ToolError(
                f"{MAX_BACKGROUND} commands are running. Kill one with bash_input: {', '.join(active)}."
            )
        self._tasks[command] = asyncio.create_task(command.run(argv, env, cwd, timeout))

    def get(self, shell_id: str) -> Command:
        for command in self._tasks:
            if command.id == shell_id:
                return command
        raise ToolError(
            f"There is no command {shell_id!r}; commands end on an abort or a restart. "
            f"Running now: {', '.join(self._active()) or 'none'}."
        )

    async def stop(self, command: Command) -> None:
        await finish(cancel_and_wait(self._tasks[command]))

    def forget(self, command: Command) -> None:
        self._tasks.pop(command, None)

    async def close(self) -> None:
        self._closed = True
        await finish(self._close())

    async def _close(self) -> None:
        await cancel_and_wait(*self._tasks.values())
        if self._scratch:
            with suppress(OSError):
                await asyncio.to_thread(shutil.rmtree, await self._scratch, ignore_errors=True)

    def _active(self) -> list[str]:
        return [each.id for each in self._tasks if each.background and not each.ended.is_set()]

    def _make_scratch(self) -> str:
        folder = tempfile.mkdtemp(prefix="agents-kit-shell-")
        weakref.finalize(self, _remove_own, folder, os.getpid())  # For a script that never closes.
        return folder


def _remove_own(folder: str, pid: int) -> None:
    if os.getpid() == pid:  # A forked child exits while its parent goes on.
        shutil.rmtree(folder, ignore_errors=True)
