"""Finding the rows, the columns and the header of a table among the lines of a page."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise

_MAX_LINES = 200
_NUMBER = re.compile(r"\W{0,3}\d[\d\W]*")
_YEAR = re.compile(r"(?:19|20)\d\d")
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


Line = list[Span]
Grid = list[dict[int, Span]]
"""For each line, its spans by column."""
_Column = tuple[float, float]


def grid_at(lines: list[Line], start: int) -> Grid:
    """The line at `start`, and those after it whose spans keep to columns."""
    taken = [lines[start]]
    columns = [(span.left, span.right) for span in taken[0]]
    for above, line in pairwise(lines[start : start + _MAX_LINES] if len(columns) > 1 else ()):
        drop = (above[-1].bottom - line[0].bottom) / line[0].height
        # After a cell of several lines, the next cell begins higher up.
        is_near = 0 < drop < 3.5 or (-8 < drop <= 0 and line[0].left > above[-1].right)
        if not is_near or line[0].turns != above[0].turns or not (wider := _widened(columns, line)):
            break
        columns = wider
        taken.append(line)
    grid = [{_nearest(span, columns): span for span in line} for line in taken]
    return _under_their_titles(grid)


def _widened(columns: list[_Column], line: Line) -> list[_Column] | None:
    """The columns with this line's spans in them, unless a span joins two, or two share one."""
    wider, used = list(columns), set()
    for span in line:
        met = [n for n, (left, right) in enumerate(columns) if span.left < right and left < span.right]
        if len(met) > 1 or used.intersection(met) or (not met and len(line) == 1):
            return None
        used.update(met)
        if met:
            wider[met[0]] = (min(wider[met[0]][0], span.left), max(wider[met[0]][1], span.right))
        else:
            wider.append((span.left, span.right))
    return sorted(wider)


def _nearest(span: Span, columns: list[_Column]) -> int:
    overlaps = [min(span.right, right) - max(span.left, left) for left, right in columns]
    return overlaps.index(max(overlaps))


def _under_their_titles(grid: Grid) -> Grid:
    """Join a title that has no values to the values beside it that have no title: they are aligned apart."""
    filled = {column for line in grid[1:] for column in line}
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
    rows = list(rows_of(grid[:end]))
    is_dense = sum(len(row) > 1 for row in rows) * 2 >= len(rows)
    return grid[:end] if is_dense and max(map(len, rows)) >= 3 else []


def _continues_cell(above: dict[int, Span], line: dict[int, Span]) -> bool:
    column, last = min(line), max(above)
    drop = (above[last].bottom - line[column].bottom) / line[column].height
    return column > 0 and drop < 1.5 if column == last else column > last and drop < 0.5


def rows_of(grid: Grid) -> Iterator[dict[int, list[Span]]]:
    """A row for each line, except that cells of several lines, drawn one after the other, make one row."""
    runs: list[list[tuple[int, int, Span]]] = []
    for number, line in enumerate(grid):
        for column, span in line.items():
            if not runs or column < runs[-1][-1][1]:
                runs.append([])
            runs[-1].append((number, column, span))
    for run in runs:
        climbs = any(b.bottom - a.bottom > 0.35 * b.height for (*_, a), (*_, b) in pairwise(run))
        wraps = all(
            column == before and span.text[0].islower()
            for (above, before, _), (number, column, span) in pairwise(run)
            if number > above
        )
        for part in [run] if climbs or wraps else [list(line) for _, line in groupby(run, lambda c: c[0])]:
            yield {column: [span for *_, span in cell] for column, cell in groupby(part, lambda c: c[1])}


def has_header(rows: list[list[str]], bold: list[bool]) -> bool:
    """Whether the first row shows that it is a header: it alone is bold, or it has words above numbers."""
    head, *body = rows
    if not all(head[1:]) or any(_NUMBER.fullmatch(cell) and not _YEAR.fullmatch(cell) for cell in head):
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
