"""Rows of cells as text, in one form for every format, and the rows of delimited text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice

from agents_kit.knowledge.reading._document import Block, BlockKind, Document
from agents_kit.knowledge.reading._refusals import check_text_size

SEPARATOR = " | "
_MAX_HEADER_CHARACTERS = 240
_MAX_TITLE_ROWS = 10
_SAMPLE_ROWS = 50
YEAR = re.compile(r"(?:19|20)\d\d")
_NUMBER = re.compile(r"[^\w\s]{0,2} ?\d[\d.,' ]*(?:[eE][-+]?\d+)? ?[^\w\s]{0,2}")

_Row = dict[int, str]  # The filled cells, by column.


def table_blocks(
    rows: Iterable[Sequence[str] | _Row],
    *,
    place: str = "",
    numbered: bool = False,
    has_header: bool | None = None,
) -> Iterator[Block]:
    """Yield the titles above a table, if any, and the table. `numbered` rows keep their numbers.

    `has_header` is what the source says of the first row. If it says nothing, the cells decide.
    """
    table = [row for row in _filled_cells(rows) if row or numbered]
    columns = sorted({column for row in table for column in row})
    if not columns:
        return
    top = 0 if has_header is False else _header_index(table, columns)
    if has_header is not False and (upper := _upper_header(table, top)) is not None:
        top, has_header = upper, True
        table[top : top + 2] = [_stacked(*table[top : top + 2]), *[{}] * numbered]
    if titles := "\n".join(SEPARATOR.join(row.values()) for row in table[:top]):
        yield Block(text=titles, place=place, kind="lines", row=int(numbered))
    header, *body = table[top:]
    if has_header is None or top:
        has_header = _names_columns(header, body, is_expected=numbered or bool(has_header))
    lines = [_line(header, columns)]
    # A long header would fill each chunk that repeats it, so its names go beside the values.
    is_wide = has_header and len(lines[0]) > _MAX_HEADER_CHARACTERS and max(map(len, header.values())) <= 200
    size = 0
    for row in body:
        lines.append(_labelled_line(row, header) if is_wide else _line(row, columns))
        size += len(lines[-1])
        check_text_size(size)
    kind: BlockKind = "lines" if is_wide or len(columns) == 1 else "table"
    yield Block(
        text="\n".join(lines), place=place, kind=kind, has_header=has_header, row=top + 1 if numbered else 0
    )


def _filled_cells(rows: Iterable[Sequence[str] | _Row]) -> Iterator[_Row]:
    size = 0
    for row in rows:
        if not row:
            yield {}
            continue
        cells = row.items() if isinstance(row, dict) else enumerate(row)
        filled = {column: text for column, cell in cells if cell and (text := " ".join(cell.split()))}
        check_text_size(size := size + len(row) + sum(map(len, filled.values())))
        yield filled


def _names_columns(first: _Row, body: list[_Row], *, is_expected: bool) -> bool:
    """Whether a first row is a header: none of its cells is like the values below it.

    Unless a header `is_expected`, as in a sheet, one of the cells must also stand above figures.
    """
    sample = list(islice((row for row in body if row and row != first), _SAMPLE_ROWS))
    is_above_figures = False
    for column, cell in first.items():
        below = [row[column] for row in sample if column in row]
        shapes = [_shape(value) for value in below]
        if below.count(cell) > 1 or (_shape(cell) and shapes.count(_shape(cell)) * 2 > len(below)):
            return False
        is_above_figures |= sum(map(bool, shapes)) * 2 > len(below)
    return is_expected or is_above_figures


def _shape(cell: str) -> str:
    """What the values of one column have in common, such as "0-0-0" for dates. Words have no shape."""
    if YEAR.fullmatch(cell):  # Years often head columns of other numbers.
        return "year"
    if _NUMBER.fullmatch(cell[:100]):
        return "number"
    if " " not in cell and ("@" in cell or "://" in cell):
        return "address"
    shape, numbers = re.subn(r"\d+", "0", cell)
    return shape if numbers and len(cell) < 40 else ""


def _header_index(table: list[_Row], columns: list[int]) -> int:
    """The first row that is not a title: titles fill few of the columns that the rows below them fill."""
    filled = [index for index, row in enumerate(table) if row][:_MAX_TITLE_ROWS]
    widest = max(len(table[index]) for index in filled)
    for index in filled:
        lacks_only_corner = list(table[index]) == columns[1:]
        if len(table[index]) * 2 > widest or lacks_only_corner:
            return index
    return filled[0]


def _upper_header(table: list[_Row], top: int) -> int | None:
    """The first of two rows that head the columns together, as years above "Units" and "Revenue" do."""
    for index in range(max(top - 1, 0), min(top + 1, len(table) - 2)):
        upper, lower = table[index : index + 2]
        parts = [column for column, cell in lower.items() if upper.get(column) != cell]
        groups = [column for column in parts if column in upper]
        body = [row for row in table[index + 2 : index + 2 + _SAMPLE_ROWS] if row]
        if not (body and groups and parts[0] == groups[0] > min(body[0]) and len(groups) < len(parts)):
            continue
        is_named = all(_shape(cell) != "number" for cell in (*upper.values(), *lower.values()))
        if is_named and _names_columns({n: lower[n] for n in parts}, body, is_expected=False):
            return index
    return None


def _stacked(upper: _Row, lower: _Row) -> _Row:
    header, group = {}, ""
    for column in sorted(upper | lower):
        group = upper.get(column, group)
        header[column] = " ".join(dict.fromkeys([group, lower.get(column, group)])).strip()
    return header


def _line(row: _Row, columns: list[int]) -> str:
    return SEPARATOR.join(row.get(column, "") for column in columns).strip() if row else ""


def _labelled_line(row: _Row, header: _Row) -> str:
    return SEPARATOR.join(
        f"{header[column]}: {cell}" if column in header else cell for column, cell in row.items()
    )


_SEPARATORS = "\t;,|"  # In order of preference: a comma is also a decimal mark, and a bar a list's.
_NO_SEPARATOR = "\x1f"
_COLUMN_OF_AMOUNTS = re.compile(r"[^\n\t;,|]+(?:\n-?\d{1,3}(?:(?:,\d{3})*(?:\.\d+)?|,\d\d))+\n*")
_EXCEL_HINT = re.compile(r"\"?sep=([^\n\"])\"?\n", re.IGNORECASE)


def read_csv(text: str) -> Document:
    try:
        if hint := _EXCEL_HINT.match(text):
            # The hint's line stays, empty, to keep the row numbers.
            rows = _rows(text[hint.end() - 1 :], hint[1])
        else:
            rows = _rows(text, _separator(text[:100_000]))
        return Document(blocks=tuple(table_blocks(rows, numbered=True)))
    except csv.Error:  # A cell is larger than the csv module allows.
        return Document(blocks=(Block(text=text, kind="lines", line=1),))


def _rows(text: str, separator: str) -> Iterator[list[str]]:
    """A quote that is never closed spoils only its own line."""
    lines = io.StringIO(text).readlines()
    read = partial(csv.reader, delimiter=separator, skipinitialspace=True)
    reader, done = read(lines), 0
    for row in reader:
        own, done = lines[done : reader.line_num], reader.line_num
        try:
            rows = [row] if len(own) == 1 else list(read(own, strict=True))
        except csv.Error:
            rows = [next(read([line])) for line in own]
        yield from rows


def _separator(sample: str) -> str:
    """The separator that gives the largest share of rows of one width, and leaves the fewest quotes."""
    if _COLUMN_OF_AMOUNTS.fullmatch(sample[:2000].rpartition("\n")[0]):
        return _NO_SEPARATOR
    scores = {_NO_SEPARATOR: (0.0, 0)}
    for separator in _SEPARATORS:
        rows = [row for row in islice(_rows(sample, separator), 200) if row]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        regular, unsplit = max(widths.values(), default=0), len(rows) - widths.total()
        # Titles and notes are unsplit too, but a separator that splits few rows is just punctuation.
        if regular and (widths.total() >= unsplit or (regular > 1 and unsplit <= 4)):
            scores[separator] = (regular / len(rows), -sum(cell.count('"') for row in rows for cell in row))
    return max(scores, key=scores.__getitem__)
