"""Delimited text, whichever separator it uses."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from agents_kit.knowledge.reading._document import Block, Document
from agents_kit.knowledge.reading._tables import table_blocks

_SEPARATORS = "\t;,|"  # In order of preference: a comma is also a decimal mark, and a bar a list's.
_NO_SEPARATOR = "\x1f"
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
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)


def _separator(sample: str) -> str:
    """The separator that gives the largest share of rows of one width, and leaves the fewest quotes."""
    scores = {_NO_SEPARATOR: (0.0, 0)}
    for separator in _SEPARATORS:
        rows = [row for row in islice(_rows(sample, separator), 200) if row]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        regular, unsplit = max(widths.values(), default=0), len(rows) - widths.total()
        # Titles and notes are unsplit too, but a separator that splits few rows is just punctuation.
        if regular and (widths.total() >= unsplit or (regular > 1 and unsplit <= 4)):
            scores[separator] = (regular / len(rows), -sum(cell.count('"') for row in rows for cell in row))
    return max(scores, key=scores.__getitem__)
