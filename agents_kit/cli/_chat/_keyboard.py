"""Where the user's lines come from: a line editor in a terminal, and plain stdin elsewhere."""

import asyncio
import os
import signal
import sys
import threading
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext, suppress
from typing import Protocol

import click

from agents_kit.cli._console import decode_line, is_terminal, read_line
from agents_kit.cli._output import PROMPT


class Keyboard(Protocol):
    is_person: bool
    """A person's lines steer a run. A script's lines wait for their turn."""
    on_interrupt: Callable[[], bool]
    """Called for Ctrl-C. It tells whether there was work to stop."""

    async def read(self, prompt: str = PROMPT) -> str | None:
        """The next line, or `None` at the end of input. Cancelling loses no line."""

    def status(self, label: str) -> AbstractContextManager[object]:
        """Show what is going on, where there is room for it."""


@asynccontextmanager
async def open_keyboard(commands: Sequence[str]) -> AsyncIterator[Keyboard]:
    if is_terminal(sys.stdin) and sys.stdout.isatty() and os.environ.get("TERM") != "dumb":
        from agents_kit.cli._chat._editor import Editor

        async with Editor(commands).running() as editor:
            yield editor
        return
    keyboard, loop, usual = _Stdin(), asyncio.get_running_loop(), signal.getsignal(signal.SIGINT)

    def interrupt() -> None:
        if not keyboard.on_interrupt() and callable(usual):
            usual(signal.SIGINT, None)

    signal.signal(signal.SIGINT, lambda *_: loop.call_soon_threadsafe(interrupt))
    try:
        yield keyboard
    finally:
        signal.signal(signal.SIGINT, usual)


class _Stdin:
    def __init__(self) -> None:
        self.is_person = is_terminal(sys.stdin)
        self.on_interrupt: Callable[[], bool] = lambda: False
        self._lines: asyncio.Queue[bytes] = asyncio.Queue()
        self._reading = False

    async def read(self, prompt: str = PROMPT) -> str | None:
        if self.is_person:
            click.echo(prompt, nl=False, err=True)
        if not self._reading:
            self._reading = True
            # A daemon, since nothing can end a read that the other side never answers.
            threading.Thread(target=self._read_line, args=[asyncio.get_running_loop()], daemon=True).start()
        data = await self._lines.get()
        self._reading = False
        return decode_line(data).rstrip("\r\n") if data else None

    def status(self, label: str) -> AbstractContextManager[object]:
        return nullcontext()

    def _read_line(self, loop: asyncio.AbstractEventLoop) -> None:
        data = read_line()
        with suppress(RuntimeError):  # The chat has ended.
            loop.call_soon_threadsafe(self._lines.put_nowait, data)
