"""What was typed into a PDF's form, and its comments. Neither is part of a page's text."""

import ctypes
from collections.abc import Iterator
from typing import Any

from pypdfium2 import raw

from agents_kit.knowledge.reading._document import Block

_KEYS = (b"T", b"V", b"Contents")


def annotations(page: Any, place: str) -> Iterator[Block]:
    # The buttons of a group each give the group's value.
    return (Block(text=text, place=place) for text in dict.fromkeys(_texts(page)) if text)


def _texts(page: Any) -> Iterator[str]:
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        try:
            yield _text(annotation, page.formenv)
        finally:
            raw.FPDFPage_CloseAnnot(annotation)


def _text(annotation: Any, form: Any) -> str:
    kind = raw.FPDFAnnot_GetSubtype(annotation)
    if kind in (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP):
        return ""
    name, value, comment = (_string(raw.FPDFAnnot_GetStringValue, annotation, key) for key in _KEYS)
    if form and kind == raw.FPDF_ANNOT_WIDGET and not name:  # It is one box of a field, which has the value.
        name = _string(raw.FPDFAnnot_GetFormFieldName, form, annotation)
        value = _string(raw.FPDFAnnot_GetFormFieldValue, form, annotation)
    return f"{name}: {value}" if value else comment


def _string(getter: Any, *arguments: Any) -> str:
    size = getter(*arguments, None, 0)
    buffer = ctypes.create_string_buffer(size)
    getter(*arguments, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), size)
    return " ".join(buffer.raw[:-2].decode("utf-16-le", "replace").split())
