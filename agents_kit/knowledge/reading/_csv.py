"""Delimited text, whichever separator it uses."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from ._document import Block, Document
from ._tables import table_blocks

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
    """The separator that gives the most rows of one width."""
    votes = {_NO_SEPARATOR: 0.0}
    for separator in _SEPARATORS:
        widths = Counter(len(row) for row in islice(_rows(sample, separator), 200) if row)
        unsplit = widths.pop(1, 0)
        # Titles and notes are unsplit too, but a separator that splits few rows is just punctuation.
        if widths and (widths.total() >= unsplit or (max(widths.values()) > 1 and unsplit <= 4)):
            votes[separator] = max(widths.values()) + widths.total() / 1000
    return max(votes, key=votes.__getitem__)
