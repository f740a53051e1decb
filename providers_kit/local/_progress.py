"""Set-up notices and progress on stderr."""

import asyncio
import shutil
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Self

from _kit_core.tasks import cancel_and_wait

_REDRAW_SECONDS = 0.2
_LOG_SECONDS = 10


def say(notice: str) -> None:
    _write(f"{notice}\n")


def size(count: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count / 1e3:.0f} kB"


class Progress:
    """One line that is redrawn in a terminal or a notebook, and a line now and then in a pipe."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._redraws = _can_redraw()
        self._began = self._drawn_at = time.monotonic()
        self._amount = self._drawn = ""
        self._total = 0

    def __enter__(self) -> Self:
        self._draw(f"{self._label}...")
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None:
            self._amount = f"{size(self._total)}, " if self._total else ""
            self._draw(self._line("done in "))
        if self._redraws:
            _write("\n")

    def update(self, done: int = 0, total: int = 0) -> None:
        """Report bytes. With none, only the time moves on."""
        first_size = total and not self._total
        self._total = total or done or self._total
        if total:
            self._amount = f"{size(done)} of {size(total)} ({done / total:.0%}), "
        elif done:
            self._amount = f"{size(done)}, "
        pause = _REDRAW_SECONDS if self._redraws else _LOG_SECONDS
        if first_size or time.monotonic() - self._drawn_at >= pause:
            self._draw(self._line())

    def _line(self, state: str = "") -> str:
        return f"{self._label}: {self._amount}{state}{time.monotonic() - self._began:.0f} s"

    def _draw(self, line: str) -> None:
        if self._redraws:
            # A line that wraps cannot be redrawn. The figures are at its end.
            line = line[1 - shutil.get_terminal_size((120, 24)).columns :]
            _write(f"\r{line.ljust(len(self._drawn))}")
        else:
            say(line)
        self._drawn, self._drawn_at = line, time.monotonic()


@asynccontextmanager
async def ticking(label: str) -> AsyncIterator[None]:
    """Show the time passing during work that reports no amounts."""

    async def tick() -> None:
        while True:
            await asyncio.sleep(_REDRAW_SECONDS)
            progress.update()

    with Progress(label) as progress:
        ticker = asyncio.create_task(tick())
        try:
            yield
        finally:
            await cancel_and_wait(ticker)


def _can_redraw() -> bool:
    in_notebook = type(sys.stderr).__module__.startswith(("ipykernel", "google.colab"))
    return in_notebook or (sys.stderr is not None and sys.stderr.isatty())


def _write(text: str) -> None:
    if sys.stderr is not None:
        sys.stderr.write(text)
        sys.stderr.flush()
