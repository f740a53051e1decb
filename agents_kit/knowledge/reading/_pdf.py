"""PDF files, through PDFium."""

import math
import re
import threading
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

import pypdfium2 as pdfium
from pypdfium2 import raw

from _kit_core.errors import UnsupportedError
from agents_kit.knowledge.reading._document import Block, Document
from agents_kit.knowledge.reading._ocr import (
    OCR_REMEDY,
    can_recognize,
    check_page_count,
    check_stopped,
    scale_for,
)
from agents_kit.knowledge.reading._page_faults import Fault, warning_about
from agents_kit.knowledge.reading._pdf_annotations import annotations
from agents_kit.knowledge.reading._pdf_drawings import mark_struck_text, pictures
from agents_kit.knowledge.reading._pdf_glyphs import UNKNOWN, Glyphs
from agents_kit.knowledge.reading._pdf_hyphens import with_whole_words
from agents_kit.knowledge.reading._pdf_layout import Word, page_blocks
from agents_kit.knowledge.reading._pdf_words import is_garbled, is_jumbled, is_overprinted, page_words
from agents_kit.knowledge.reading._refusals import check_text_size, check_unpacked_size, damaged, encrypted

if TYPE_CHECKING:
    from PIL.Image import Image

# PDFium is not thread-safe, even across documents. Its objects are closed under the lock, never by the GC.
_PDFIUM = threading.Lock()
_PACKED_STREAM = re.compile(rb"stream\r?\n(?=[\x08-\x78])(?<!endstream\n)")
_PLACEHOLDER_TITLE = re.compile(r"^\(|^untitled|^Microsoft \w+ - |^PowerPoint Pres|\.\w{3,4}$", re.IGNORECASE)
_STAMP_CHARACTERS = 40  # What a scanner or a numbering tool prints on a scanned page.
_OUTLINES = 50  # So many shapes on a page without text may be letters that were turned into curves.
_LARGE_PICTURE = 0.15  # As a share of its page.
_MAX_DOTS_PER_INCH = 300
_STEP = 1 << 14


class _Page(NamedTuple):
    blocks: list[Block]
    fault: Fault | None = None
    notes: tuple[Block, ...] = ()


def read_pdf(data: bytes) -> Document:
    _check_streams(data)
    pages: list[_Page] = []
    size = 0
    with _opened(data) as pdf:
        with _PDFIUM:
            title, count, left_out = pdf.get_metadata_value("Title").strip(), len(pdf), list(_left_out(pdf))
        for index in range(count):
            check_stopped()
            pages.append(page := _read_page(pdf, index))
            check_text_size(size := size + sum(len(block.text) for block in (*page.blocks, *page.notes)))
        unread = [index for index, page in enumerate(pages) if page.fault in ("scanned", "garbled")]
        if unread and can_recognize():
            check_page_count(len(unread))
            for index in unread:
                pages[index] = _recognized_page(pdf, index, pages[index])
    _check_has_text(pages)
    warning = " ".join(filter(None, [warning_about([page.fault for page in pages]), *left_out]))
    return Document(
        blocks=with_whole_words([block for page in pages for block in (*page.blocks, *page.notes)]),
        title=None if _PLACEHOLDER_TITLE.search(title) else title or None,
        warning=warning or None,
    )


def count_pages(data: bytes) -> int:
    with _PDFIUM, closing(_open(data)) as pdf:
        return len(pdf)


@contextmanager
def _opened(data: bytes) -> Iterator[Any]:
    """The lock is not held meanwhile, so that a long scan does not keep other files waiting."""
    with _PDFIUM:
        pdf = _open(data)
    try:
        with _PDFIUM:
            if pdf.get_formtype() == raw.FORMTYPE_ACRO_FORM:
                pdf.init_forms()
        yield pdf
    finally:
        with _PDFIUM:
            pdf.close()


def _open(data: bytes) -> Any:
    try:
        return pdfium.PdfDocument(data)
    except pdfium.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise encrypted() from error
        raise


def _check_streams(data: bytes) -> None:
    """Measure the compressed streams before PDFium, which sets no limit, unpacks them. Images stay packed."""
    size = done = 0
    for stream in _PACKED_STREAM.finditer(data):
        dictionary = data[max(done, stream.start() - 1000) : stream.start()].rpartition(b" obj")[2]
        if stream.start() < done or re.search(rb"/Subtype\s*/Image", dictionary):
            continue
        unpacker, position = zlib.decompressobj(), stream.end()
        try:
            while not unpacker.eof and position < len(data):
                size += len(unpacker.decompress(data[position : position + _STEP]))
                check_unpacked_size(size)
                done, position = position, position + _STEP
        except zlib.error:  # The stream is packed in another way, or not at all.
            continue


def _left_out(pdf: Any) -> Iterator[str]:
    if pdf.count_attachments():
        yield "The files attached to the PDF were not read. Save them, and ingest them too."
    if pdf.get_formtype() == raw.FORMTYPE_XFA_FULL:
        yield "The PDF's XFA form was not read. Print it to a new PDF."


def _read_page(pdf: Any, index: int) -> _Page:
    try:
        with _PDFIUM, closing(pdf[index]) as page:
            words, fault = _text_layer(page)
            notes = tuple(annotations(page, f"page {index + 1}"))
    except pdfium.PdfiumError:
        return _Page([], "damaged")
    return _Page(list(page_blocks(words, f"page {index + 1}")), fault, notes)


def _recognized_page(pdf: Any, index: int, unread: _Page) -> _Page:
    from agents_kit.knowledge.reading._ocr_engine import recognize

    with _PDFIUM, closing(pdf[index]) as page:
        picture = _picture(page)
    words, fault = recognize(picture)
    printed = sum(len(block.text) for block in unread.blocks)
    if sum(len(word.text) for word in words) <= 1.1 * printed:  # A title on a photograph, best as it is.
        return unread._replace(fault=fault)
    return _Page(list(page_blocks(words, f"page {index + 1}")), fault, unread.notes)


def _upright_text(page: Any) -> Any:
    """PDFium sorts the pieces of a line as the page is shown, which is backwards if that is upside down."""
    text_page = page.get_textpage()
    count, opposite = text_page.count_chars(), (page.get_rotation() + 180) % 360
    angles = [raw.FPDFText_GetCharAngle(text_page, index) for index in range(0, count, count // 9 + 1)]
    if 2 * sum(-round(math.degrees(angle)) % 360 == opposite for angle in angles) <= len(angles):
        return text_page
    text_page.close()
    page.set_rotation(opposite)
    return page.get_textpage()


def _text_layer(page: Any) -> tuple[list[Word], Fault | None]:
    with closing(_upright_text(page)) as text_page:
        glyphs = Glyphs(text_page)
        if is_garbled(glyphs):
            return [], "garbled"
        mark_struck_text(page, glyphs)
        words = page_words(glyphs)
        has_picture = _has_unread_picture(page, text_page)
    if _is_scan(page, words):
        return words, "scanned"
    if is_jumbled(glyphs.text):
        return words, "jumbled"
    if UNKNOWN in glyphs.text:
        return words, "incomplete"
    if is_overprinted(words):
        return words, "overprinted"
    return words, "illustrated" if has_picture else None


def _is_scan(page: Any, words: list[Word]) -> bool:
    """Whether a page shows a picture, with no text or only a stamp."""
    _, bottom, _, top = page.get_bbox()
    margin = 0.1 * (top - bottom)
    body = (word for word in words if word.turns or bottom + margin < word.bottom < top - margin)
    if any(size >= _STAMP_CHARACTERS for size in accumulate(len(word.text) for word in body)):
        return False
    covered = sum(share for share, _ in pictures(page))
    return covered > 0.6 if words else covered > 0.02 or len(list(page.get_objects())) >= _OUTLINES


def _has_unread_picture(page: Any, text_page: Any) -> bool:
    """A picture with text on it is a background, or a scan that has been through OCR."""
    large = (bounds for share, bounds in pictures(page) if share > _LARGE_PICTURE)
    return any(len(text_page.get_text_bounded(*bounds).strip()) < _STAMP_CHARACTERS for bounds in large)


def _picture(page: Any) -> "Image":
    scale = min(scale_for(*page.get_size()), _MAX_DOTS_PER_INCH / 72)
    with closing(page.render(scale, draw_annots=False, may_draw_forms=False)) as bitmap:
        picture: Image = bitmap.to_pil().convert("RGB")  # A copy, which outlives the bitmap.
    return picture


def _check_has_text(pages: list[_Page]) -> None:
    """A stamp on a scan that was not read does not count."""
    read = (page for page in pages if page.fault != "scanned")
    if any(block.text for page in read for block in (*page.blocks, *page.notes)):
        return
    faults = {page.fault for page in pages}
    if "damaged" in faults:
        raise damaged("PDF")
    if "garbled" in faults:
        raise UnsupportedError(
            "The PDF has no text that can be read, as its fonts hide their letters.", OCR_REMEDY
        )
    if "scanned" in faults:
        raise UnsupportedError("The PDF has no text: it is a scan.", OCR_REMEDY)
    raise UnsupportedError("The PDF has no text: it is blank, or OCR could read none.", "Check its pages.")
