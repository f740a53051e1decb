"""A line of progress that redraws itself, in a terminal or a notebook."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from agents_kit._values.knowledge import IngestProgress

Progress = bool | Callable[[IngestProgress], None] | None
_QUIET_SECONDS = 2.0
_REDRAW_SECONDS = 0.2


@contextmanager
def reporter(progress: Progress) -> Iterator[Callable[[IngestProgress], None]]:
    """With `None`, the line appears only where someone is watching, and only if the work is slow."""
    if callable(progress):
        yield progress
    elif progress or (progress is None and _is_watched()):
        line = _Line(delay=0 if progress else _QUIET_SECONDS)
        try:
            yield line.update
        finally:
            line.end()
    else:
        yield lambda _: None


def _is_watched() -> bool:
    return sys.stderr is not None and (
        sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
    )


class _Line:
    def __init__(self, delay: float) -> None:
        self._next_draw = time.monotonic() + delay
        self._text = ""
        self._shown = False

    def update(self, progress: IngestProgress) -> None:
        self._text = (
            f"\rIndexing: {progress.sources_done:,} of {progress.sources_total:,} sources, "
            f"{progress.passages_done:,} passages"
        ).ljust(len(self._text))
        if time.monotonic() >= self._next_draw:
            self._next_draw, self._shown = time.monotonic() + _REDRAW_SECONDS, True
            print(self._text, end="", file=sys.stderr, flush=True)

    def end(self) -> None:
        if self._shown:
            print(self._text, file=sys.stderr, flush=True)
