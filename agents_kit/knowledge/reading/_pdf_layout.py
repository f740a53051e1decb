"""Paragraphs, columns and tables from the words of a PDF page.

Words come in the order in which they were drawn, which nearly always is the reading order. Positions are
used to find what that order does not show: paragraph ends, table cells, and columns drawn line by line.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from agents_kit.knowledge.reading._document import Block
from agents_kit.knowledge.reading._notation import written
from agents_kit.knowledge.reading._pdf_cells import with_whole_cells
from agents_kit.knowledge.reading._pdf_hyphens import LINE_END_HYPHEN
from agents_kit.knowledge.reading._pdf_tables import (
    Grid,
    Line,
    Span,
    grid_at,
    has_header,
    rows_of,
    table_lines,
)
from agents_kit.knowledge.reading._tables import SEPARATOR, table_blocks

CELL_GAP = 0.95  # In font sizes, as are the other distances.
_WIDE_SPACE = 0.45
_COLUMN_CHARACTERS = 20  # In a line of running text, at least.
_SENTENCE_END = re.compile(r"[.!?:。！？][\"'”’)\]]*$")
_LIST_ITEM = re.compile(r"[-•◦▪–*] |\(?\d{1,2}[.)] ")
_UNSPACED_SCRIPT = re.compile("[\u0e00-\u0e7f\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]")
_CASELESS_SCRIPT = re.compile(f"[\u05d0-\u06ff]|{_UNSPACED_SCRIPT.pattern}")
_PRESENTATION_FORMS = re.compile("[\ufb00-\ufdff\ufe70-\ufefc\u2f00-\u2fdf]+")  # Ligatures, above all.
_BULLET = re.compile(r"\W|\(?\w{1,3}[.)]")
_MARKER = re.compile(rf"{_BULLET.pattern}|\[\w+\]|\d+(?:\.\d+)*\.?")  # Of a list item, a note or a section.
_OPEN_END = re.compile(r"\w[-–—/]$")
_ACCENTS = {"¨": "\u0308", "´": "\u0301", "ˆ": "\u0302", "˜": "\u0303", "ˇ": "\u030c", "¸": "\u0327"}
_LOOSE_ACCENT = re.compile("[¨´ˆ˜][aeiouıAEIOU]|˜n|ˇ[cenrszCRSZ]|¸c")  # TeX draws it before its letter.


class Word(NamedTuple):
    text: str
    left: float
    right: float
    bottom: float
    top: float
    starts_line: bool
    turns: int = 0
    """The quarter turns of its line. Its place is that on a page which is turned to read it."""
    starts_bold: bool = False
    """Whether its line does."""
    starts_cell: bool = False
    """Whether it is set off from the word before it, even if only by a narrow gap."""


def is_raised(rise: float, height: float, height_before: float) -> bool:
    """Whether text is a superscript of the text before it."""
    return 0.15 * height_before < rise < 0.8 * height_before and 0.4 < height / height_before < 0.9


def page_blocks(words: Iterable[Word], place: str) -> Iterator[Block]:
    """Words that a line end broke still have their `LINE_END_HYPHEN`."""
    lines = list(with_whole_cells(list(map(_with_bullet, _lines(words))), _paragraphs))
    prose: list[Span] = []
    index = 0
    while index < len(lines):
        grid = grid_at(lines, index)
        if columns := _prose_columns(grid):
            prose += [span for column in columns for span in column]
            index += len(grid)
        elif table := table_lines(grid):
            yield Block(text=_paragraphs(prose), place=place)
            yield from _table(table, place)
            prose, index = [], index + len(table)
        else:
            end = index + _plain_lines(grid)
            prose += map(_whole, lines[index:end])
            index = end
    yield Block(text=_paragraphs(prose), place=place)


def _lines(words: Iterable[Word]) -> Iterator[Line]:
    line: Line = []
    for word in words:
        text = word.text if word.text.isascii() else _plain(word.text)
        is_apart = word.starts_line or word.starts_cell
        if line and not is_apart and 0 <= word.left - line[-1].right <= _WIDE_SPACE * line[-1].height:
            line[-1].text += f" {text}"  # Nearly every word ends here.
            line[-1].right = word.right
            continue
        left, right = min(word.left, word.right), max(word.left, word.right)
        span = Span(
            text, left, right, word.bottom, max(word.top - word.bottom, 1), word.turns, word.starts_bold
        )
        if not line:
            line = [span]
            continue
        last = line[-1]
        gap, rise = (span.left - last.right) / last.height, span.bottom - last.bottom
        raised = abs(gap) < 0.15 and is_raised(rise, span.height, last.height)
        is_level = span.turns == last.turns and (raised or abs(rise) < last.height / 2)
        if word.starts_line and not (is_level and gap > -0.5):
            yield line
            line = [span]
        elif gap > CELL_GAP or word.starts_cell:
            line.append(span)
        else:
            if gap > _WIDE_SPACE:
                last.gaps += ((len(last.text), last.right, span.left),)
            # PDFium also starts a line before and after a superscript.
            joint = "" if word.starts_line and gap < 0.15 else " "
            last.text += written(text, "raised", left=last.text, right="") if raised else joint + text
            last.left, last.right = min(last.left, span.left), max(last.right, span.right)
    if line:
        yield line


def _with_bullet(line: Line) -> Line:
    """A list item is no row of two cells."""
    is_item = (
        len(line) == 2
        and _BULLET.fullmatch(line[0].text)
        and line[1].left - line[0].right < 4 * line[1].height
    )
    return [_whole(line)] if is_item else line


def _plain(word: str) -> str:
    word = _PRESENTATION_FORMS.sub(lambda forms: unicodedata.normalize("NFKC", forms[0]), word)
    return _LOOSE_ACCENT.sub(lambda pair: pair[0][1].replace("ı", "i") + _ACCENTS[pair[0][0]], word)


def _whole(line: Line) -> Span:
    if len(line) == 1:
        return line[0]
    cells = line[1:] if _MARKER.fullmatch(line[0].text) else line
    # Justified prose has wide gaps too, but not so wide.
    is_row = any(b.left - a.right > 2 * b.height for a, b in pairwise(cells))
    text = line[0].text
    for before, span in pairwise(line):
        # Two numbers with only a space between them could be taken for one.
        is_ambiguous = is_row and before.text[-1].isdigit() and span.text[0].isdigit()
        text += (SEPARATOR if is_ambiguous else " ") + span.text
    return replace(line[0], text=text, right=line[-1].right, is_row=is_row)


def _prose_columns(grid: Grid) -> list[list[Span]]:
    """A grid's columns, if sentences run on from line to line in each, as they do not in a table."""
    columns = [[line[n] for line in grid if n in line] for n in sorted({n for line in grid for n in line})]
    return columns if all(is_running_text([span.text for span in column]) for column in columns) else []


def is_running_text(lines: list[str]) -> bool:
    runs_on = sum(text[0].islower() or bool(_CASELESS_SCRIPT.match(text)) for text in lines[1:])
    return (
        len(lines) > 1
        and sum(map(len, lines)) >= _COLUMN_CHARACTERS * len(lines)
        and runs_on * 3 >= len(lines) - 1
    )


def _plain_lines(grid: Grid) -> int:
    """How many lines of a grid can begin neither columns nor a table, as in a list of names and values."""
    pairs = (line.values() for line in grid if len(line) > 1)
    is_list = all(
        len(pair) == 2 and any(len(span.text) < _COLUMN_CHARACTERS for span in pair) for pair in pairs
    )
    return max(len(grid) - 3, 1) if is_list else 1


def _table(grid: Grid, place: str) -> Iterator[Block]:
    rows = rows_of(grid)
    columns = sorted({column for row in rows for column in row})
    cells = [[_paragraphs(row.get(column, [])) for column in columns] for row in rows]
    bold = [row[min(row)][0].starts_bold for row in rows]
    return table_blocks(cells, place=place, has_header=len(rows) > 1 and has_header(cells, bold))


def _paragraphs(lines: list[Span]) -> str:
    if not lines:
        return ""
    drops = [drop for a, b in pairwise(lines) if (drop := b.drop_from(a)) > 0.5]
    spacing = median(drops) if drops else 1.0
    widest = max(line.right - line.left for line in lines)
    return "".join(_joined(a, b, spacing, widest) for a, b in pairwise(lines)) + lines[-1].text


def _joined(above: Span, below: Span, spacing: float, widest: float) -> str:
    """A line with what stands between it and the next."""
    text = above.text.replace(LINE_END_HYPHEN, "-")
    if not (text.endswith("\xad") or _OPEN_END.match(text[-2:])) or not _runs_on(above, below, spacing):
        return text + _joint(above, below, spacing, widest)
    return text[:-1] + LINE_END_HYPHEN if text[-1] == "-" else text


def _runs_on(above: Span, below: Span, spacing: float) -> bool:
    """Whether a word may go on in the next line, which is no new row, list item or page number."""
    if below.is_row or above.turns != below.turns or _LIST_ITEM.match(below.text):
        return False
    drop = below.drop_from(above)
    return below.text[0].islower() or (
        below.text[0].isalnum() and 0 < drop < 1.3 * spacing and not above.is_row
    )


def _joint(above: Span, below: Span, spacing: float, widest: float) -> str:
    """Nothing, a space, a line break or a paragraph break."""
    if below.is_row or above.turns != below.turns or (above.is_row and not below.text[0].islower()):
        return "\n\n" if below.drop_from(above) > 1.3 * spacing else "\n"
    ends_sentence = bool(_SENTENCE_END.search(above.text[-8:]))
    if below.text[0].islower() and not ends_sentence:
        return "\n" if above.right - above.left < min(0.3 * widest, 12 * above.height) else " "
    is_short = above.right - above.left < 0.8 * (below.right - below.left)
    is_indented = 0.5 < (below.left - above.left) / below.height < 5
    is_apart = below.drop_from(above) > 1.3 * spacing
    if is_apart or (ends_sentence and (is_short or is_indented)):
        return "\n\n"
    if is_short or (above.right - above.left) / above.height < 17 or _LIST_ITEM.match(below.text):
        return "\n"
    if above.text[-1].isdigit() and below.text[-1].isdigit():  # The rows of a tightly set table.
        return "\n"
    return "" if _UNSPACED_SCRIPT.match(above.text[-1]) and _UNSPACED_SCRIPT.match(below.text) else " "
