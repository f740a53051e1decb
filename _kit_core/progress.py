"""Notices and the progress bar, on stderr."""

import asyncio
import math
import shutil
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from _kit_core.tasks import finish

_BAR = "{desc}: {percentage:3.0f}%|{bar}| "
_TIME = "{desc}: {elapsed}"
_BYTES = "{n_fmt}B of {total_fmt}B, {elapsed}"
_REDRAW_SECONDS = 0.2


@dataclass
class Progress:
    """The work sets these as often as it likes. Without a total, only the time is shown."""

    done: int = 0
    total: int = 0
    note: str = ""


def say(notice: str) -> None:
    if sys.stderr is not None:
        print(notice, file=sys.stderr, flush=True)


def is_watched() -> bool:
    """Whether stderr is a terminal or a notebook, where a line can be redrawn."""
    in_notebook = type(sys.stderr).__module__.startswith(("ipykernel", "google.colab"))
    return in_notebook or (sys.stderr is not None and sys.stderr.isatty())


@asynccontextmanager
async def progress_bar(label: str, figures: str = _BYTES, *, delay: float = 0) -> AsyncIterator[Progress]:
    """Show a bar if the work lasts `delay` seconds. A pipe gets only its label and its last state.

    `figures` follows the bar, and has the fields of tqdm's `bar_format`.
    """
    progress, ended = Progress(), asyncio.get_running_loop().create_future()

    async def draw() -> None:
        if delay and (await asyncio.wait([ended], timeout=delay))[0]:
            return
        if not (watched := is_watched()):
            say(f"{label}...")
        with await asyncio.to_thread(_new_bar, label, drawn=watched) as bar:
            while True:
                bar.n, bar.total, bar.postfix = progress.done, progress.total, progress.note
                bar.bar_format = _BAR + figures if progress.total else _TIME
                if ended.done():
                    break
                if watched:
                    bar.refresh()
                await asyncio.wait([ended], timeout=_REDRAW_SECONDS)
            if not watched:
                say(str(bar))

    drawing = asyncio.create_task(draw())
    try:
        yield progress
    finally:
        ended.set_result(None)
        await finish(drawing)


def _new_bar(label: str, *, drawn: bool) -> Any:
    from tqdm import tqdm  # The plain bar, which unlike that of `tqdm.auto` needs no widgets in a notebook.

    class Bar(tqdm):  # type: ignore[type-arg]
        monitor_interval = 0  # Its watchdog thread would outlive the work.

    Bar.set_lock(threading.RLock())  # The default lock is multiprocessing's, which may start a process.
    if not drawn:  # With no end to its delay, tqdm itself never writes.
        return Bar(desc=label, unit_scale=True, delay=math.inf)
    # Left to itself, tqdm draws nothing in a terminal that reports no size, as a container's may.
    columns, rows = shutil.get_terminal_size((100, 24))
    return Bar(desc=label, unit_scale=True, bar_format=_TIME, position=0, ncols=columns - 1, nrows=rows)
