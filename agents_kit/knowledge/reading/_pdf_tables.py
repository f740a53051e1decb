"""Finding the rows, the columns and the header of a table among the lines of a page."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

from agents_kit.knowledge.reading._tables import YEAR

_MAX_LINES = 200
_MAX_COLUMNS = 64
_NUMBER = re.compile(r"\W{0,3}\d[\d\W]*")
_NO_VALUE = re.compile(r"\W*(?:n\W?[ad]|none|nil|tb[acd]|unknown|free)?\W*", re.IGNORECASE)


@dataclass(slots=True)
class Span:
    """Words on one line with no wide gap between them."""

    text: str
    left: float
    right: float
    bottom: float
    height: float
    turns: int = 0
    starts_bold: bool = False
    """Whether its line does."""
    is_row: bool = False
    """Whether it stands for a whole line of cells."""
    rise: float = 0
    """In a row with cells of several lines, how far its first line is above `bottom`."""
    gaps: tuple[tuple[int, float, float], ...] = ()
    """The place in `text`, and the two edges, of each space that is wide enough to lie between cells."""

    def drop_from(self, above: "Span") -> float:
        """In font sizes."""
        return (above.bottom - self.bottom - self.rise) / self.height


Line = list[Span]
Grid = list[dict[int, Span]]
"""For each line, its spans by column."""
_Column = tuple[float, float]


def grid_at(lines: list[Line], start: int) -> Grid:
    """The line at `start`, and those after it whose spans keep to columns."""
    if not 1 < len(lines[start]) <= _MAX_COLUMNS:
        return []
    taken = [lines[start]]
    columns = [(span.left, span.right) for span in taken[0]]
    least_drop = math.inf
    for above, line in pairwise(lines[start : start + _MAX_LINES]):
        drop = line[0].drop_from(above[-1])
        if not 0 < drop < 3.8 or line[0].turns != above[0].turns:
            break
        if len(taken) > 2 and _starts_anew(above, line, drop > 1.4 * least_drop, columns):
            break
        if len(line) > 1:
            columns = _with_titles_joined(columns, taken, line)
        cells = [cell for span in line for cell in _cells(span, columns)] if len(line) > 1 else line
        if not (wider := _widened(columns, cells)):
            break
        columns = wider
        taken.append(cells)
        least_drop = min(least_drop, drop) if len(line) > 1 else least_drop
    grid = [{_nearest(span, columns): span for span in line} for line in taken]
    return _under_their_titles(grid)


def _starts_anew(above: Line, line: Line, is_apart: bool, columns: list[_Column]) -> bool:
    """Whether a line is the caption or the header of another table, to which this header does not apply."""
    if any(_is_figure(span.text) for span in line) or len(columns) < 3:
        return False
    if len(line) == 1:
        return is_apart and line[0].left < columns[0][1]
    is_after_figures = sum(_is_figure(span.text) for span in above) > 1
    return (line[0].starts_bold and not above[0].starts_bold) or (is_apart and is_after_figures)


def _with_titles_joined(columns: list[_Column], taken: list[Line], line: Line) -> list[_Column]:
    """A long value shows that a title and the short values beside it are one column."""
    for span in line:
        if len(met := _met(span, columns)) != 2:
            continue
        pair = [columns[n] for n in met]
        titled, *filled = ({n for cell in cells for n in _met(cell, pair)} for cells in taken)
        if len(titled) == 1 and not any(titled & others for others in filled):
            columns = [*columns[: met[0]], (pair[0][0], pair[1][1]), *columns[met[1] + 1 :]]
    return columns


def _cells(span: Span, columns: list[_Column]) -> Iterator[Span]:
    """A span, cut where it runs from one column into the next across a wide space."""
    start, left = 0, span.left
    for position, gap_left, gap_right in span.gaps:
        before = replace(span, text=span.text[start:position], left=left, right=gap_left)
        after = replace(span, left=gap_right)
        if _met(before, columns) and _met(after, columns)[:1] > _met(before, columns)[-1:]:
            yield before
            start, left = position + 1, gap_right
    yield replace(span, text=span.text[start:], left=left) if start else span


def _met(span: Span, columns: list[_Column]) -> list[int]:
    return [n for n, (left, right) in enumerate(columns) if span.left < right and left < span.right]


def _widened(columns: list[_Column], line: Line) -> list[_Column] | None:
    """The columns with this line's spans in them, unless a span joins two, or two share one."""
    wider = list(columns)
    used: set[int] = set()
    for span in line:
        met = _met(span, columns)
        if len(met) > 1 or used.intersection(met) or (not met and len(line) == 1):
            return None
        used.update(met)
        if met:
            wider[met[0]] = (min(wider[met[0]][0], span.left), max(wider[met[0]][1], span.right))
        else:
            wider.append((span.left, span.right))
    return sorted(wider) if len(wider) <= _MAX_COLUMNS else None


def _nearest(span: Span, columns: list[_Column]) -> int:
    overlaps = [min(span.right, right) - max(span.left, left) for left, right in columns]
    return overlaps.index(max(overlaps))


def _under_their_titles(grid: Grid) -> Grid:
    """Join a title that has no values to the values beside it that have no title: they are aligned apart."""
    filled = {column for line in grid[1:] for column in line}
    if len(filled) == len(grid[0]) and all(
        abs(a - b) < 2 for a, b in zip(sorted(filled), grid[0], strict=True)
    ):
        return [dict(zip(sorted(filled), grid[0].values(), strict=True)), *grid[1:]]
    for title in sorted(grid[0].keys() - filled):
        if free := [n for n in (title + 1, title - 1) if n in filled and n not in grid[0]]:
            grid[0][free[0]] = grid[0].pop(title)
    grid[0] = dict(sorted(grid[0].items()))
    return grid


def table_lines(grid: Grid) -> Grid:
    """The lines of a grid that make a table, if enough of them do."""
    full = [index for index, line in enumerate(grid) if len(line) > 1]
    if len(full) < 3 or len({column for line in grid for column in line}) < 3:
        return []
    end = full[-1] + 1
    while end < len(grid) and _continues_cell(grid[end - 1], grid[end]):
        end += 1
    rows = rows_of(grid[:end])
    is_dense = sum(len(row) > 1 for row in rows) * 2 >= len(rows)
    return grid[:end] if is_dense and max(map(len, rows)) >= 3 else []


def _continues_cell(above: dict[int, Span], line: dict[int, Span]) -> bool:
    column = min(line)
    return column > 0 and column in above and line[column].drop_from(above[column]) < 1.6


def rows_of(grid: Grid) -> list[dict[int, list[Span]]]:
    """A row for each line, except for one that only carries on the sentence of a cell above it."""
    rows: list[dict[int, list[Span]]] = []
    for above, line in pairwise([{}, *grid]):
        (column, span), *others = line.items()
        if not others and span.text[0].islower() and _continues_cell(above, line):
            rows[-1][column].append(span)
        else:
            rows.append({column: [span] for column, span in line.items()})
    return rows


def _is_figure(cell: str) -> bool:
    """Years also head columns."""
    return bool(_NUMBER.fullmatch(cell)) and not YEAR.fullmatch(cell)


def has_header(rows: list[list[str]], bold: list[bool]) -> bool:
    """Whether the first row shows that it is a header: it alone is bold, or it has words above numbers."""
    head, *body = rows
    if not all(head[1:]) or any(map(_is_figure, head)):
        return False
    if any(
        title and title == cell for row in body if row != head for title, cell in zip(head, row, strict=True)
    ):
        return False
    if bold[0] and not bold[1] and sum(bold[1:]) * 3 <= len(body):
        return True
    titles = [title for title, *cells in zip(*rows, strict=True) if title and _are_numbers(cells)]
    return bool(titles) and not any(_NO_VALUE.fullmatch(title) or _NUMBER.match(title) for title in titles)


def _are_numbers(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell]
    return len(filled) > 1 and all(_NUMBER.fullmatch(cell) for cell in filled)
