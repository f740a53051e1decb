"""A prompt that stays at the bottom of the terminal, with everything that is printed going above it."""

import asyncio
import io
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Self

from prompt_toolkit import Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import (
    BufferControl,
    ConditionalContainer,
    FormattedTextControl,
    HSplit,
    Layout,
    Window,
)
from prompt_toolkit.layout.menus import CompletionsMenu
from prompt_toolkit.output import Output, create_output
from prompt_toolkit.output.vt100 import Vt100_Output
from rich.console import Console
from rich.text import Text

from _kit_core.tasks import cancel_and_wait
from agents_kit.cli._output import PROMPT, line, notice

_FRAMES = "|/-\\"
_FRAME_SECONDS = 0.2


def _screen() -> Output:
    if sys.platform == "win32":  # Its console obeys terminal codes only once it is told to.
        return create_output(sys.stdout)
    output = Vt100_Output.from_pty(sys.stdout)
    output.enable_cpr = False  # Asking where the cursor is would cost a round trip for each line.
    return output


class Editor:
    is_person = True

    def __init__(self, commands: Sequence[str]) -> None:
        self.on_interrupt: Callable[[], bool] = lambda: False
        self._lines: asyncio.Queue[str | None] = asyncio.Queue()
        self._prompt = PROMPT
        self._labels: list[str] = []
        self._buffer = Buffer(
            completer=WordCompleter([f"/{name}" for name in commands], sentence=True),
            complete_while_typing=Condition(lambda: self._buffer.text.startswith("/")),
            accept_handler=self._accept,
            multiline=False,
        )
        self._app: Application[None] = Application(
            self._layout(),
            key_bindings=self._keys(),
            output=_screen(),
            erase_when_done=True,
            before_render=lambda _: self._print_whole_lines(),
            min_redraw_interval=0.02,
        )
        self._printed = _Printed(self._app.invalidate, sys.stdout.encoding)
        self._unfinished = ""
        self._console = Console()
        self._in_fence = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        stderr = self._printed if sys.stderr.isatty() else sys.stderr
        with redirect_stdout(self._printed), redirect_stderr(stderr):
            started = asyncio.Event()
            tasks = asyncio.create_task(self._run(started)), asyncio.create_task(self._animate())
            try:
                await started.wait()
                yield self
            finally:
                await cancel_and_wait(*tasks)
                self._print_whole_lines()

    async def read(self, prompt: str = PROMPT) -> str | None:
        self._prompt = prompt or PROMPT
        self._app.invalidate()
        try:
            return await self._lines.get()
        finally:
            self._prompt = PROMPT

    @contextmanager
    def status(self, label: str) -> Iterator[None]:
        self._labels.append(label)
        self._app.invalidate()
        try:
            yield
        finally:
            self._labels.remove(label)
            self._app.invalidate()

    async def _run(self, started: asyncio.Event) -> None:
        try:
            with suppress(EOFError):  # The terminal has gone.
                await self._app.run_async(pre_run=started.set, set_exception_handler=False)
        finally:
            started.set()
            self._lines.put_nowait(None)

    async def _animate(self) -> None:
        while True:
            await asyncio.sleep(_FRAME_SECONDS)
            if self._labels:
                self._app.invalidate()

    def _layout(self) -> Layout:
        def shown(text: Callable[[], StyleAndTextTuples], when: Callable[[], object]) -> ConditionalContainer:
            window = Window(FormattedTextControl(text), wrap_lines=True, dont_extend_height=True)
            return ConditionalContainer(window, Condition(lambda: bool(when())))

        def prefix(number: int, wraps: int) -> StyleAndTextTuples:
            return [("bold", self._prompt)] if number == wraps == 0 else [("", "  ")]

        entry = Window(
            BufferControl(self._buffer), wrap_lines=True, get_line_prefix=prefix, dont_extend_height=True
        )
        rows = [
            # The cursor mark scrolls a paragraph that is taller than the terminal to its end.
            shown(lambda: [("", self._unfinished), ("[SetCursorPosition]", "")], lambda: self._unfinished),
            shown(self._status_line, lambda: self._labels),
            entry,
            CompletionsMenu(max_height=8),
        ]
        return Layout(HSplit(rows), focused_element=entry)

    def _status_line(self) -> StyleAndTextTuples:
        frame = _FRAMES[int(time.monotonic() / _FRAME_SECONDS) % len(_FRAMES)]
        return [("dim", f"{frame} {self._labels[-1]} (Ctrl-C aborts)")]

    def _keys(self) -> KeyBindings:
        keys = KeyBindings()
        keys.add("c-c")(self._interrupt)
        keys.add("<sigint>")(self._interrupt)
        keys.add("c-d", filter=Condition(lambda: not self._buffer.text))(
            lambda _: self._lines.put_nowait(None)
        )
        keys.add("escape", "enter")(lambda _: self._buffer.insert_text("\n"))
        keys.add("c-z")(lambda event: event.app.suspend_to_background())
        return keys

    def _interrupt(self, _: KeyPressEvent) -> None:
        if not self.on_interrupt():
            if not self._buffer.text:
                notice("To leave, press Ctrl-D or type /quit.")
            self._buffer.reset()

    def _accept(self, buffer: Buffer) -> bool:
        if buffer.text.strip():
            self._in_fence = False  # An aborted reply may have left one open.
            with self._printed.ahead_of_unfinished():
                for number, text in enumerate(buffer.text.splitlines()):
                    line(f"{'  ' if number else self._prompt}{text}", style="bold")
            self._lines.put_nowait(buffer.text)
        return False

    def _print_whole_lines(self) -> None:
        """The unfinished line is drawn with the prompt until it ends, so that streaming shows at once."""
        whole, unfinished = self._printed.take()
        if whole:
            self._app.renderer.erase()
            for text in whole.split("\n")[:-1]:
                self._app.output.write_raw(f"{self._wrapped(text)}\n")
                self._in_fence ^= text.lstrip().startswith("```")
            self._app.output.flush()
        self._unfinished = self._wrapped(unfinished).expandtabs()

    def _wrapped(self, text: str) -> str:
        """Prose breaks between words. Code, which may be copied, and our own styled lines stay whole."""
        if self._in_fence or text[:1].isspace() or "\x1b" in text:
            return text
        rows = Text(text).wrap(self._console, self._app.output.get_size().columns - 1)
        return "\n".join(row.plain for row in rows)


class _Printed(io.StringIO):
    """Stands in for stdout and stderr. Any thread may write."""

    def __init__(self, on_write: Callable[[], None], encoding: str) -> None:
        super().__init__()
        self._on_write = on_write
        self._encoding = encoding
        self._lock = threading.RLock()
        self._whole = self._unfinished = ""

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return self._encoding

    def isatty(self) -> bool:
        return True

    def write(self, text: str) -> int:
        with self._lock:
            lines, newline, rest = (self._unfinished + text).rpartition("\n")
            self._whole += lines + newline
            self._unfinished = rest.rpartition("\r")[2]  # A progress line redraws itself.
        self._on_write()
        return len(text)

    def take(self) -> tuple[str, str]:
        with self._lock:
            whole, self._whole = self._whole, ""
            return whole, self._unfinished

    @contextmanager
    def ahead_of_unfinished(self) -> Iterator[None]:
        with self._lock:
            held, self._unfinished = self._unfinished, ""
            try:
                yield
            finally:
                self._unfinished = held
