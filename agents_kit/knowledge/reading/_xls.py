"""Workbooks of Excel 2003 and older, through xlrd."""

import io
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import xlrd

from agents_kit.knowledge.reading._cells import built_in_format, shown
from agents_kit.knowledge.reading._document import Block, Document
from agents_kit.knowledge.reading._notation import Effect, joined
from agents_kit.knowledge.reading._refusals import check_row_count, encrypted, within_text_limit
from agents_kit.knowledge.reading._tables import table_blocks
from agents_kit.knowledge.reading._warnings import Omissions

_EFFECTS: dict[int, Effect] = {1: "raised", 2: "lowered"}
_START, _OBJECT, _TEXT, _CONTINUATION = 0x809, 0x5D, 0x1B6, 0x3C  # Kinds of record.
_WORKSHEET, _CHART = b"\x10\0", b"\x20\0"
_PICTURE, _NOTE = b"\x08\0", b"\x19\0"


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
        omissions = Omissions()
        blocks = within_text_limit(_blocks(book, _text_boxes(book, omissions)))
        return Document(blocks=tuple(blocks), warning=omissions.warning())


def _blocks(book: Any, text_boxes: dict[int, list[str]]) -> Iterator[Block]:
    row_count = 0
    for index in range(book.nsheets):
        sheet = book.sheet_by_index(index)
        check_row_count(row_count := row_count + sheet.nrows)
        place = f"sheet {sheet.name}"
        rows = (
            [_text(sheet, row, column) for column in range(sheet.row_len(row))] for row in range(sheet.nrows)
        )
        yield from table_blocks(rows, place=place, numbered=True)
        notes = (f"Comment on {xlrd.cellname(*at)}: {note.text}" for at, note in sheet.cell_note_map.items())
        yield Block(text="\n\n".join(notes), place=f"{place}, comments")
        yield Block(text="\n".join(text_boxes[index]), place=f"{place}, drawings")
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
    runs = sheet.rich_text_runlist_map.get((row, column))
    return _formatted(book, value, runs) if runs else str(value)


def _formatted(book: Any, text: str, runs: Iterable[tuple[int, int]]) -> str:
    """Each run is the offset at which a font begins, and its index."""
    fonts = book.font_list
    return joined(
        (text[start:end], _EFFECTS.get(fonts[font].escapement, "") if 0 <= font < len(fonts) else "")
        for (start, font), (end, _) in pairwise([(0, -1), *runs, (len(text), -1)])
    )


def _text_boxes(book: Any, omissions: Omissions) -> dict[int, list[str]]:
    """By the index of their sheet. xlrd passes over drawings in silence, so their records are read here."""
    boxes: dict[int, list[str]] = defaultdict(list)
    sheet, latest_object, records = -1, b"", _records(book)
    for kind, data in records:
        if kind == _START:
            sheet += data[2:4] == _WORKSHEET
            omissions.add("chart", data[2:4] == _CHART)
        elif kind == _OBJECT and book.biff_version < 80:
            omissions.add("drawing")
        elif kind == _OBJECT:
            latest_object = data[4:6]
            omissions.add("picture", latest_object == _PICTURE)
        elif kind == _TEXT and latest_object != _NOTE:
            boxes[max(sheet, 0)].append(_box_text(book, data, records))
    return boxes


def _box_text(book: Any, header: bytes, records: Iterator[tuple[int, bytes]]) -> str:
    """The text and then its runs follow in records of their own."""
    length, run_bytes = struct.unpack_from("<HH", header, 10)
    wide = runs = b""
    while len(wide) < 2 * length:
        data = next(records)[1]
        wide += data[1:] if data[0] else data[1:].decode("latin-1").encode("utf-16-le")
    while length and len(runs) < run_bytes:
        runs += next(records)[1]
    return _formatted(book, wide.decode("utf-16-le", "replace"), struct.iter_unpack("<HH4x", runs))


def _records(book: Any) -> Iterator[tuple[int, bytes]]:
    stream, at = book.mem, book.base
    end = min(at + book.stream_len, len(stream))
    while at + 4 <= end:
        kind, size = struct.unpack_from("<HH", stream, at)
        at += 4 + size
        if kind in (_START, _OBJECT, _TEXT, _CONTINUATION):
            yield kind, stream[at - size : at]
