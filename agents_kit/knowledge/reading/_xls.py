"""Workbooks of Excel 2003 and older, through xlrd."""

import io
import struct
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import xlrd

from agents_kit.knowledge.reading._cells import built_in_format, shown
from agents_kit.knowledge.reading._document import Block, Document
from agents_kit.knowledge.reading._notation import Effect, joined
from agents_kit.knowledge.reading._refusals import encrypted, within_text_limit
from agents_kit.knowledge.reading._tables import table_blocks
from agents_kit.knowledge.reading._warnings import Omissions

_EFFECTS: dict[int, Effect] = {1: "raised", 2: "lowered"}
_START_RECORD, _OBJECT_RECORD, _TEXT_RECORD = 0x809, 0x5D, 0x1B6
_CHART, _PICTURE, _NOTE = 0x20, 8, 25


def read_xls(data: bytes) -> Document:
    try:
        book = xlrd.open_workbook(
            file_contents=data,
            formatting_info=True,
            on_demand=True,
            ragged_rows=True,
            ignore_workbook_corruption=True,  # Some exporters write a container that only Excel forgives.
            logfile=io.StringIO(),  # Or it prints its remarks.
        )
    except xlrd.XLRDError as error:
        if "encrypted" in str(error):
            raise encrypted() from None
        raise
    with book:
        return Document(blocks=tuple(within_text_limit(_blocks(book))), warning=_omissions(book).warning())


def _blocks(book: Any) -> Iterator[Block]:
    for index in range(book.nsheets):
        sheet = book.sheet_by_index(index)
        place = f"sheet {sheet.name}"
        rows = (
            [_text(sheet, row, column) for column in range(sheet.row_len(row))] for row in range(sheet.nrows)
        )
        yield from table_blocks(rows, place=place, numbered=True)
        notes = (f"Comment on {xlrd.cellname(*at)}: {note.text}" for at, note in sheet.cell_note_map.items())
        yield Block(text="\n\n".join(notes), place=f"{place}, comments")
        book.unload_sheet(index)


def _text(sheet: Any, row: int, column: int) -> str:
    book, kind, value = sheet.book, sheet.cell_type(row, column), sheet.cell_value(row, column)
    if kind in (xlrd.XL_CELL_NUMBER, xlrd.XL_CELL_DATE):
        key = book.xf_list[sheet.cell_xf_index(row, column)].format_key
        number_format = getattr(book.format_map.get(key), "format_str", None) or built_in_format(key)
        return shown(value, number_format, from_1904=bool(book.datemode))
    if kind == xlrd.XL_CELL_BOOLEAN:
        return "TRUE" if value else "FALSE"
    if kind == xlrd.XL_CELL_ERROR:
        return str(xlrd.error_text_from_code.get(value, "#ERROR"))
    if not (runs := sheet.rich_text_runlist_map.get((row, column))):
        return str(value)
    effects = dict(enumerate(_EFFECTS.get(font.escapement, "") for font in book.font_list))
    spans = pairwise([(0, -1), *runs, (len(value), -1)])
    return joined((value[start:end], effects.get(font, "")) for (start, font), (end, _) in spans)


def _omissions(book: Any) -> Omissions:
    """xlrd passes over drawings in silence, so their records are counted here."""
    omissions, at, latest_object = Omissions(), book.base, 0
    end = min(book.base + book.stream_len, len(book.mem or b""))
    while at + 16 <= end:
        record, size, *fields = struct.unpack_from("<8H", book.mem, at)
        if record == _START_RECORD and fields[1] == _CHART:
            omissions.add("chart")
        elif record == _OBJECT_RECORD and (latest_object := fields[2]) == _PICTURE:
            omissions.add("picture")
        elif record == _TEXT_RECORD and latest_object != _NOTE and fields[5]:  # The length of its text.
            omissions.add("text box")
        at += 4 + size
    return omissions
