"""When pictures are read by OCR: during an ingest, if the `ocr` extra is installed.

A page takes seconds, so only a caller that shows progress and can stop allows it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from typing import TYPE_CHECKING, Literal

from _kit_core.errors import ClosedError, LimitError

if TYPE_CHECKING:
    from PIL.Image import Image

    from agents_kit.knowledge.reading._pdf_layout import Word

OCR_REMEDY = "Ingest it with the 'ocr' extra installed. In the agents-kit folder, run: pip install \".[ocr]\""
LONGEST_SIDE = 2000
"""In pixels. A page is scaled to this."""
MAX_PAGES = 1000
"""The most pages of one file that OCR reads."""
_AWAITS_OCR = "+ocr"


class Recognition:
    """The OCR of one ingest, which reads one source at a time."""

    def __init__(self) -> None:
        self.pages = 0
        self.is_stopped = False
        self.is_installed = find_spec("rapidocr") is not None
        self.was_missed = False
        """Whether the last source had a use for it while it was not installed."""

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


def check_page_count(pages: int) -> None:
    if pages > MAX_PAGES:
        raise LimitError(f"The file has too many pages for OCR: the limit is {MAX_PAGES:,}.", "Split it.")


def check_stopped() -> None:
    if (recognition := _current.get()) and recognition.is_stopped:
        raise ClosedError("The ingest was stopped.")


def recognize(picture: "Image") -> tuple[list["Word"], Literal["wordless", "doubtful"] | None]:
    """The words of one page, and what is wrong with them. This blocks for seconds."""
    from agents_kit.knowledge.reading._ocr_engine import read_picture

    words, is_doubtful = read_picture(picture, check_stopped)
    if recognition := _current.get():
        recognition.pages += 1
    return words, "wordless" if not words else "doubtful" if is_doubtful else None
