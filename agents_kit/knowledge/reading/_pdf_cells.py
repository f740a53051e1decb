"""Table rows whose cells have several lines.

Programs draw such a row cell by cell, so it shows itself where the drawing moves to the right and upwards.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise

from agents_kit.knowledge.reading._pdf_tables import Line, Span

_MAX_CELL_LINES = 12  # More are a column of the page.
_Cell = list[Span]


def with_whole_cells(lines: list[Line], text_of: Callable[[_Cell], str]) -> Iterator[Line]:
    """The lines, with one in place of all those of such a row."""
    index = 0
    while index < len(lines):
        cells, end = _row_at(lines, index)
        if not _is_drawn_by_cell(cells):
            yield lines[index]
            index += 1
            continue
        levels = [span.bottom for cell in cells for span in cell]
        yield [_joined(cell, text_of(cell), min(levels), max(levels)) for cell in cells]
        index = end


def _row_at(lines: list[Line], start: int) -> tuple[list[_Cell], int]:
    """The cells of the row that would begin at this line, and the index of the line after it."""
    cells = [[span] for span in lines[start]]
    end = start + 1
    while end < len(lines) and len(cells[-1]) <= _MAX_CELL_LINES:
        span, *others = lines[end]
        if _is_next_line(span, cells):
            cells[-1].append(span)
        elif _is_next_cell(span, cells):
            cells.append([span])
        else:
            break
        cells += [[other] for other in others]
        end += 1
    return cells, end


def _is_next_line(span: Span, cells: list[_Cell]) -> bool:
    last = cells[-1][-1]
    is_below = span.turns == last.turns and 0.5 < span.drop_from(last) < 1.65
    keeps_clear = len(cells) == 1 or span.left > max(other.right for other in cells[-2])
    return is_below and keeps_clear and span.left < last.right and last.left < span.right


def _is_next_cell(span: Span, cells: list[_Cell]) -> bool:
    last = cells[-1]
    is_beside = span.turns == last[0].turns and span.left > max(other.right for other in last)
    return is_beside and -_MAX_CELL_LINES / 2 < span.drop_from(last[0]) < len(last) + _MAX_CELL_LINES / 2


def _is_drawn_by_cell(cells: list[_Cell]) -> bool:
    if len(cells) < 2 or any(len(cell) > _MAX_CELL_LINES for cell in cells):
        return False
    if not any(after[0].drop_from(cell[-1]) < -0.3 for cell, after in pairwise(cells)):
        return False
    # A cell that is aligned with no other has taken in a line from above or below the row.
    tallest = max(cells, key=len)
    return all(_is_aligned(cell, tallest) for cell in cells)


def _is_aligned(cell: _Cell, tallest: _Cell) -> bool:
    """At the top, at the bottom or in the middle."""
    top, bottom = cell[0].drop_from(tallest[0]), cell[-1].drop_from(tallest[-1])
    return min(abs(top), abs(bottom), abs(top + bottom) / 2) < 0.25


def _joined(cell: _Cell, text: str, lowest: float, highest: float) -> Span:
    left, right = min(span.left for span in cell), max(span.right for span in cell)
    text = " ".join(text.split())
    return replace(cell[0], text=text, left=left, right=right, bottom=lowest, rise=highest - lowest, gaps=())
