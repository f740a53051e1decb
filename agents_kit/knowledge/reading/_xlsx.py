"""Excel workbooks: every sheet, with the values that formulas last had."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, time
from typing import Any

from openpyxl import load_workbook

from agents_kit.knowledge.reading._document import Block, Document
from agents_kit.knowledge.reading._tables import table_blocks

# It warns of features that it would lose on saving, and nothing is saved here.
warnings.filterwarnings(
    "ignore", category=UserWarning, module=r"openpyxl\.(reader|styles|worksheet\._reader)"
)

_LITERALS = re.compile(r'"[^"]*"|\\.')


def read_xlsx(data: bytes) -> Document:
    blocks: list[Block] = []
    with closing(load_workbook(io.BytesIO(data), read_only=True, data_only=True, keep_links=False)) as book:
        for sheet in book.worksheets:
            blocks += table_blocks(_rows(sheet), place=f"sheet {sheet.title}", numbered=True)
    return Document(blocks=tuple(blocks))


def _rows(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # Some programs declare a wrong size.
    for row in sheet.iter_rows():
        yield ["" if cell.value is None else _shown(cell.value, cell.number_format or "") for cell in row]


def _shown(value: object, number_format: str) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _number(value, number_format)
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    # Excel escapes control characters, such as the carriage return of a line break.
    return re.sub(r"_x00[01][0-9A-F]_", " ", str(value))


def _number(value: float, number_format: str) -> str:
    """A number at Excel's 15 digits, without the formatting that does not change its meaning."""
    if "%" in _LITERALS.sub("", number_format):
        return f"{value * 100:.15g}%"
    text = str(value) if isinstance(value, int) else f"{value:.15g}"
    return text.zfill(len(number_format)) if set(number_format) == {"0"} else text
