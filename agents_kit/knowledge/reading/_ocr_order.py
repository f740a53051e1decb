"""The reading order of the lines that OCR has found, which come in none."""

from collections.abc import Iterator
from itertools import groupby
from statistics import median

from agents_kit.knowledge.reading._pdf_layout import Word, is_running_text

_LEAST_LINES = 3  # Of a column.


def in_reading_order(lines: list[Word]) -> Iterator[Word]:
    """Columns of running text one after the other, and all else row by row."""
    lines = sorted(lines, key=lambda line: -line.bottom - line.top)
    for gutter in _gutters(lines):
        bands = _bands(lines, gutter)
        sides = [
            ([w for w in band if w.left < gutter], [w for w in band if w.left >= gutter]) for band in bands
        ]
        if any(all(map(_is_column, pair)) for pair in sides):
            for band, pair in zip(bands, sides, strict=True):
                for part in pair if all(map(_is_column, pair)) else [band]:
                    yield from in_reading_order(part)
            return
    yield from _row_by_row(lines)


def _gutters(lines: list[Word]) -> Iterator[float]:
    """The places just before an edge at which several long lines begin."""
    if not (long := [line for line in lines if len(line.text) >= 20]):
        return
    height = median(line.top - line.bottom for line in long)
    edges, last = sorted(line.left for line in long), min(line.left for line in long)
    for edge, later in zip(edges, edges[_LEAST_LINES - 1 :], strict=False):
        if later - edge < height / 2 and edge - last > height:
            yield (last := edge) - height / 4


def _bands(lines: list[Word], gutter: float) -> list[list[Word]]:
    """The page from top to bottom, in stretches whose lines all cross the gutter or all leave it free."""
    return [list(band) for _, band in groupby(lines, lambda line: line.left < gutter < line.right)]


def _is_column(lines: list[Word]) -> bool:
    return len(lines) >= _LEAST_LINES and is_running_text([line.text for line in lines])


def _row_by_row(lines: list[Word]) -> Iterator[Word]:
    rows: list[list[Word]] = []
    for line in lines:
        first = rows[-1][0] if rows else None
        if first and first.bottom + first.top - line.bottom - line.top < 1.2 * (line.top - line.bottom):
            rows[-1].append(line._replace(bottom=first.bottom, top=first.top))
        else:
            rows.append([line])
    for row in rows:
        for number, line in enumerate(sorted(row, key=lambda line: line.left)):
            yield line._replace(starts_line=number == 0)
