"""From a file's bytes to its text."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby

from _kit_core.errors import InvalidInputError, KitError, UnsupportedError
from _kit_core.extras import needs_extra
from _kit_core.values import well_formed
from agents_kit._files.decoding import Decoded, decode_text
from agents_kit.knowledge.reading._document import Block, Document
from agents_kit.knowledge.reading._formats import (
    BinaryFormat,
    TextFormat,
    binary_format,
    is_mail,
    promised_format,
    text_format,
)
from agents_kit.knowledge.reading._json import read_json, read_json_lines, read_notebook
from agents_kit.knowledge.reading._mail import MailReader, Part
from agents_kit.knowledge.reading._markdown import read_markdown
from agents_kit.knowledge.reading._refusals import check_file_size, check_text_size, damaged, too_deep
from agents_kit.knowledge.reading._tables import read_csv
from agents_kit.knowledge.reading._warnings import combined, garbled

# Terminal colours, control characters, soft hyphens, stray byte-order marks, and the bytes of inline images.
_NOISE = re.compile(
    r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0e-\x1f\x7f-\x84\x86-\x9f\xad\ufeff\ufffe\uffff]"
    r"|;base64,[A-Za-z0-9+/=]{200,}"
)
_ODD_SPACE = re.compile("[\v\f\r\x85\xa0\u2028\u2029\u202f]")
_TRAILING_SPACE = re.compile(r"(?<![ \t])[ \t]+$", re.MULTILINE)


def read_document(
    data: bytes, *, name: str, media_type: str | None = None, encoding: str | None = None
) -> Document:
    """Extract a file's text, or raise a `KitError` that says why there is none. This blocks.

    The content decides the format where it can, and otherwise `media_type`, then the suffix of `name`.
    `encoding` replaces detection, for the formats that are text.
    """
    check_file_size(len(data))
    document = _finished(_read(Part(name, data, media_type, encoding), MailReader(_read)))
    return document.model_copy(update={"warning": combined(document.warning, garbled(document))})


def _read(file: Part, mail_reader: MailReader) -> Document:
    """Read a file, or a part of an email."""
    name, data, media_type, encoding = file
    if binary := binary_format(data):
        with _reading(binary):
            return _read_binary(data, binary, mail_reader)
    if is_mail(data, name, media_type):
        from agents_kit.knowledge.reading._eml import parse_eml

        with _reading("EML"):
            return mail_reader.document(parse_eml(data))
    text, warning = _decoded(data, name, encoding)
    textual = text_format(text, name, media_type)
    with _reading(textual):
        document = _read_text(text, textual, is_in_mail=mail_reader.is_reading)
    return document.model_copy(update={"warning": combined(warning, document.warning)})


@contextmanager
def _reading(format_name: str) -> Iterator[None]:
    try:
        with needs_extra("documents", f"Reading {format_name}"):
            yield
    except (KitError, MemoryError, ImportError):
        raise
    except RecursionError:
        raise too_deep() from None
    except Exception as error:  # Parsers meet damage with errors of every kind.
        raise damaged(format_name) from error


def _decoded(data: bytes, name: str, encoding: str | None) -> Decoded:
    promised = promised_format(name)
    try:
        text, warning = decode_text(data, encoding)
    except UnsupportedError:
        if promised:
            raise damaged(promised) from None
        raise
    if not text.strip():
        raise InvalidInputError("The file is empty.", "Add text to it, or remove it.")
    if text.startswith("version https://git-lfs.") and len(text) < 300:
        raise InvalidInputError("The file is only a Git LFS pointer.", "Fetch its content with: git lfs pull")
    # One line under a document's name is what a failed download leaves, not a misnamed text.
    if promised and "\n" not in text.strip() and text_format(text, name, None) != "HTML":
        raise damaged(promised)
    check_text_size(len(text))
    return Decoded(well_formed(text), warning)


def _read_binary(data: bytes, format_name: BinaryFormat, mail_reader: MailReader) -> Document:  # noqa: C901
    match format_name:
        case "PDF":
            from agents_kit.knowledge.reading._pdf import read_pdf as read
        case "image":
            from agents_kit.knowledge.reading._ocr_images import read_image as read
        case "DOCX":
            from agents_kit.knowledge.reading._docx import read_docx as read
        case "PPTX":
            from agents_kit.knowledge.reading._pptx import read_pptx as read
        case "XLSX":
            from agents_kit.knowledge.reading._xlsx import read_xlsx as read
        case "XLS":
            from agents_kit.knowledge.reading._xls import read_xls as read
        case "OpenDocument":
            from agents_kit.knowledge.reading._opendocument import read_opendocument as read
        case "EPUB":
            from agents_kit.knowledge.reading._epub import read_epub as read
        case "RTF":
            from agents_kit.knowledge.reading._rtf import read_rtf as read
        case "MSG":
            from agents_kit.knowledge.reading._msg import parse_msg

            return mail_reader.document(parse_msg(data))
    return read(data)


def _read_text(text: str, format_name: TextFormat, *, is_in_mail: bool) -> Document:
    match format_name:
        case "HTML":
            from agents_kit.knowledge.reading._html import read_html

            return read_html(text, is_web_page=not is_in_mail)
        case "Markdown":
            return read_markdown(text)
        case "CSV":
            return read_csv(text)
        case "JSON":
            return read_json(text)
        case "JSON Lines":
            return read_json_lines(text)
        case "notebook":
            return read_notebook(text)
    return Document(blocks=(Block(text=text, kind="lines" if format_name == "code" else "prose", line=1),))


def _finished(document: Document) -> Document:
    check_text_size(sum(len(block.text) for block in document.blocks))
    blocks = tuple(_merged(block for block in map(_trimmed, document.blocks) if block.text))
    if not blocks:
        cause = combined("The file has no text.", document.warning) or ""
        raise InvalidInputError(cause, "If its words are in pictures, use an OCR tool.")
    first_heading = blocks[0].text if blocks[0].kind == "heading" else ""
    title = " ".join(_normalised(document.title or first_heading).split())[:200]
    return Document(blocks=blocks, title=title or None, warning=document.warning)


def _merged(blocks: Iterable[Block]) -> Iterator[Block]:
    """Store a run of paragraphs as one block."""
    for (place, is_plain), run in groupby(blocks, lambda b: (b.place, b.kind == "prose" and not b.line)):
        if is_plain:
            yield Block(text="\n\n".join(block.text for block in run), place=place)
        else:
            yield from run


def _trimmed(block: Block) -> Block:
    text = _normalised(block.text).rstrip()
    skipped = len(text) - len(text.lstrip("\n"))
    numbers = {unit: first + skipped for unit, first in (("line", block.line), ("row", block.row)) if first}
    return block.model_copy(update={"text": text[skipped:], "place": _normalised(block.place), **numbers})


def _normalised(text: str) -> str:
    """One spelling for text that looks the same. The number of lines does not change."""
    text = _ODD_SPACE.sub(" ", _NOISE.sub("", well_formed(text)))
    if " \n" in text or "\t\n" in text:  # Far quicker than the pattern.
        text = _TRAILING_SPACE.sub("", text)
    return unicodedata.normalize("NFC", text.rstrip(" \t"))
