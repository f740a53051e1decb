"""When pictures are read by OCR: during an ingest, if the `ocr` extra is installed.

A page takes seconds, so only a caller that shows progress and can stop allows it.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from importlib.util import find_spec

from _kit_core.errors import ClosedError, LimitError

OCR_REMEDY = "Ingest it with the 'ocr' extra installed. In the agents-kit folder, run: pip install \".[ocr]\""
_SHORTER_SIDE, _PIXELS, _LONGER_SIDE = 1600, 8_000_000, 8000
MAX_PAGES = 1000
"""The most pages of one file that OCR reads."""
_AWAITS_OCR = "+ocr"


class Recognition:
    """The OCR of one ingest, which reads one source at a time."""

    def __init__(self) -> None:
        self.pages = 0
        self.is_stopped = False
        self.was_missed = False
        """Whether the last source had a use for it while it was not installed."""

    @cached_property
    def is_installed(self) -> bool:
        """Asking blocks."""
        return find_spec("rapidocr") is not None

    @contextmanager
    def allowed(self) -> Iterator[None]:
        """Wrap the reading of one source."""
        self.was_missed = False
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def marked(self, fingerprint: str) -> str:
        """The fingerprint to store for the source that was just read."""
        return fingerprint + _AWAITS_OCR if self.was_missed else fingerprint

    def matches(self, stored: str, fingerprint: str) -> bool:
        """A source with unread pages counts as changed once they can be read."""
        return stored == fingerprint or (stored == fingerprint + _AWAITS_OCR and not self.is_installed)


_current: ContextVar[Recognition | None] = ContextVar("recognition", default=None)


def can_recognize() -> bool:
    """Ask only for a picture that needs it, since a refusal is remembered."""
    if (recognition := _current.get()) is None:
        return False
    recognition.was_missed = not recognition.is_installed
    return recognition.is_installed


def scale_for(width: float, height: float) -> float:
    """The factor that gives a page the size in pixels at which it is read."""
    return min(
        _SHORTER_SIDE / min(width, height),
        _LONGER_SIDE / max(width, height),
        math.sqrt(_PIXELS / (width * height)),
    )


def check_page_count(pages: int) -> None:
    if pages > MAX_PAGES:
        raise LimitError(f"The file has too many pages for OCR: the limit is {MAX_PAGES:,}.", "Split it.")


def check_stopped() -> None:
    if (recognition := _current.get()) and recognition.is_stopped:
        raise ClosedError("The ingest was stopped.")


def count_page() -> None:
    if recognition := _current.get():
        recognition.pages += 1
