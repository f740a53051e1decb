"""PDF files, through PDFium."""

import ctypes
import re
import threading
import unicodedata
import zlib
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import pypdfium2 as pdfium
from pypdfium2 import raw

from _kit_core.errors import UnsupportedError
from agents_kit.knowledge.reading._document import Block, Document
from agents_kit.knowledge.reading._pdf_layout import LINE_END_HYPHEN, Word, page_blocks
from agents_kit.knowledge.reading._refusals import check_text_size, check_unpacked_size, encrypted

# PDFium is not thread-safe, even across documents. Its objects are closed under the lock, never by the GC.
_PDFIUM = threading.Lock()
_WORD = re.compile(rf"[^\s{LINE_END_HYPHEN}]+{LINE_END_HYPHEN}?")
_PACKED_STREAM = re.compile(rb"stream\r?\n(?=[\x08-\x78])(?<!endstream\n)")
_PLACEHOLDER_TITLE = re.compile(r"^\(|^untitled|^Microsoft \w+ - |^PowerPoint Pres|\.\w{3,4}$", re.IGNORECASE)
_STAMP_CHARACTERS = 40  # What a scanner or a numbering tool prints on a scanned page.
_STEP = 1 << 14


def read_pdf(data: bytes) -> Document:
    _check_streams(data)
    blocks: list[Block] = []
    size = 0
    with _PDFIUM, closing(_open(data)) as pdf:
        title = pdf.get_metadata_value("Title").strip()
        scanned: list[int] = []
        has_text = False
        for index in range(len(pdf)):
            with closing(pdf[index]) as page:
                found = [*page_blocks(_words(page), f"page {index + 1}"), *_annotations(page, index + 1)]
                characters = sum(len(block.text) for block in found)
                if characters < _STAMP_CHARACTERS and _is_image(page):
                    scanned.append(index + 1)
                elif characters:
                    has_text = True
            size += characters
            check_text_size(size)
            blocks += found
    if not has_text:
        raise UnsupportedError(
            "The PDF has no text: it is blank or a scan.", "Add a text layer with an OCR tool."
        )
    _check_legible(blocks)
    title = "" if _PLACEHOLDER_TITLE.search(title) else title
    return Document(blocks=tuple(blocks), title=title or None, warning=_unread(scanned))


def count_pages(data: bytes) -> int:
    with _PDFIUM, closing(_open(data)) as pdf:
        return len(pdf)


def _unread(scanned: list[int]) -> str | None:
    pages = ", ".join(map(str, scanned[:20])) + (", ..." if len(scanned) > 20 else "")
    return f"Scanned pages were not read ({pages}). Add a text layer with an OCR tool." if scanned else None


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


def _words(page: Any) -> Iterator[Word]:
    with closing(page.get_textpage()) as text_page:
        handle, first, last = text_page.raw, raw.FS_RECTF(), raw.FS_RECTF()
        codes = (raw.FPDFText_GetUnicode(handle, index) for index in range(text_page.count_chars()))
        text = "".join(chr(code) if code <= 0x10FFFF else "\ufffd" for code in codes)
        done = 0
        for word in _WORD.finditer(text):
            raw.FPDFText_GetLooseCharBox(handle, word.start(), first)
            raw.FPDFText_GetLooseCharBox(handle, word.end() - 1, last)
            starts_line = not done or "\n" in text[done : word.start()] or text[done - 1] == LINE_END_HYPHEN
            left, right = min(first.left, last.left), max(first.right, last.right)
            yield Word(word[0], left, right, first.bottom, first.top, starts_line)
            done = word.end()


def _annotations(page: Any, number: int) -> Iterator[Block]:
    """What was typed into a form's fields, and comments. Neither is part of the page's text."""
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        try:
            if value := _entry(annotation, b"V"):
                yield Block(text=f"{_entry(annotation, b'T')}: {value}", place=f"page {number}")
            elif raw.FPDFAnnot_GetSubtype(annotation) not in (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP):
                yield Block(text=_entry(annotation, b"Contents"), place=f"page {number}")
        finally:
            raw.FPDFPage_CloseAnnot(annotation)


def _entry(annotation: Any, key: bytes) -> str:
    size = raw.FPDFAnnot_GetStringValue(annotation, key, None, 0)
    buffer = ctypes.create_string_buffer(size)
    raw.FPDFAnnot_GetStringValue(annotation, key, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), size)
    return " ".join(buffer.raw[:-2].decode("utf-16-le", "replace").split())


def _is_image(page: Any) -> bool:
    """Whether one picture covers most of the page."""
    width, height = page.get_size()
    bounds = (image.get_bounds() for image in page.get_objects(filter=[raw.FPDF_PAGEOBJ_IMAGE]))
    return any((right - left) * (top - bottom) > 0.7 * width * height for left, bottom, right, top in bounds)


def _check_legible(blocks: list[Block]) -> None:
    sample = "".join("".join(block.text[:500].split()) for block in blocks[:200])
    if sum(c == "\ufffd" or unicodedata.category(c) in ("Cc", "Co") for c in sample) * 3 > len(sample):
        raise UnsupportedError(
            "The PDF has no text that can be read, as its fonts hide their letters.", "Use an OCR tool."
        )
