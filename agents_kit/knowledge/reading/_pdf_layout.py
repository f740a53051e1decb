"""Paragraphs, columns and tables from the words of a PDF page.

Words come in the order in which they were drawn, which nearly always is the reading order. Positions are
used to find what that order does not show: paragraph ends, table cells, and columns drawn line by line.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from statistics import mean, median
from typing import NamedTuple

from agents_kit.knowledge.reading._document import Block
from agents_kit.knowledge.reading._tables import table_blocks

LINE_END_HYPHEN = "\x02"  # PDFium's mark for it.
_CELL_GAP = 0.9  # In line heights, as are the other distances.
_SENTENCE_END = re.compile(r"[.!?:。！？][\"'”’)\]]*$")
_LIST_ITEM = re.compile(r"[-•◦▪–*] |\(?\d{1,2}[.)] ")
_UNSPACED_SCRIPT = re.compile("[\u0e00-\u0e7f\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]")
_PRESENTATION_FORMS = re.compile("[\ufb00-\ufdff\ufe70-\ufefc\u2f00-\u2fdf]+")  # Ligatures, above all.
_BROKEN_WORD = re.compile(rf"(?<![\w-])([\w-]*){LINE_END_HYPHEN}(\w*)")


class Word(NamedTuple):
    text: str
    left: float
    right: float
    bottom: float
    top: float
    starts_line: bool


@dataclass(slots=True)
class _Span:
    """Words on one line with no wide gap between them."""

    text: str
    left: float
    right: float
    bottom: float
    height: float


_Line = list[_Span]


def page_blocks(words: Iterable[Word], place: str) -> Iterator[Block]:
    lines = list(_lines(words))
    page_text = " ".join(span.text for line in lines for span in line).lower()
    prose: list[_Span] = []
    index = 0
    while index < len(lines):
        grid = _grid(lines, index)
        if _is_prose_columns(grid):
            prose += [span for column in zip(*grid, strict=True) for span in column if span]
        elif table := _table(grid):
            yield Block(text=_paragraphs(prose, page_text), place=place)
            yield from table_blocks(table, place=place)
            prose, grid = [], grid[: len(table)]
        else:
            grid = grid[:1]
            prose.append(_whole(lines[index]))
        index += len(grid)
    yield Block(text=_paragraphs(prose, page_text), place=place)


def _lines(words: Iterable[Word]) -> Iterator[_Line]:
    line: _Line = []
    for word in words:
        text = _PRESENTATION_FORMS.sub(lambda forms: unicodedata.normalize("NFKC", forms[0]), word.text)
        span = _Span(text, word.left, word.right, word.bottom, max(word.top - word.bottom, 1))
        if not line:
            line = [span]
            continue
        last = line[-1]
        gap = (span.left - last.right) / last.height
        is_level = abs(span.bottom - last.bottom) < last.height / 2
        if word.starts_line and not (is_level and gap > -0.5):
            yield line
            line = [span]
        elif gap > _CELL_GAP:
            line.append(span)
        else:
            # PDFium also starts a line after a superscript.
            last.text += text if word.starts_line and gap < 0.15 else f" {text}"
            last.left, last.right = min(last.left, span.left), max(last.right, span.right)
    if line:
        yield line


def _whole(line: _Line) -> _Span:
    text = " ".join(span.text for span in line)
    return _Span(text, line[0].left, line[-1].right, line[0].bottom, line[0].height)


def _grid(lines: list[_Line], start: int) -> list[list[_Span | None]]:
    """The line at `start`, and those below it whose spans each lie in one of its columns."""
    head = lines[start]
    grid: list[list[_Span | None]] = [list(head)]
    if len(head) == 1:
        return grid
    for above, line in pairwise(lines[start : start + 200]):
        drop = (above[0].bottom - line[0].bottom) / line[0].height
        columns = [_column(span, head) for span in line]
        if not 0 < drop < 3.5 or None in columns or len(set(columns)) < len(columns):
            break
        spans = dict(zip(columns, line, strict=True))
        grid.append([spans.get(column) for column in range(len(head))])
    return grid


def _column(span: _Span, head: _Line) -> int | None:
    overlaps = [min(span.right, cell.right) - max(span.left, cell.left) for cell in head]
    return None if sum(overlap > 0 for overlap in overlaps) > 1 else overlaps.index(max(overlaps))


def _is_prose_columns(grid: list[list[_Span | None]]) -> bool:
    """Whether sentences run on from line to line in every column, as they do not in a table."""
    if len(grid) < 2:
        return False
    for column in zip(*grid, strict=True):
        texts = [span.text for span in column if span]
        runs_on = sum(text[0].islower() or bool(_UNSPACED_SCRIPT.match(text)) for text in texts[1:])
        if len(texts) < 2 or mean(map(len, texts)) < 20 or runs_on * 3 < len(texts) - 1:
            return False
    return True


def _table(grid: list[list[_Span | None]]) -> list[list[str]]:
    """The rows of a grid that has enough of them to be a table."""
    full = [index for index, row in enumerate(grid) if sum(span is not None for span in row) > 1]
    if len(full) < 3 or len(full) * 2 <= full[-1] or len(grid[0]) < 3:
        return []
    return [
        [span.text.replace(LINE_END_HYPHEN, "-") if span else "" for span in row]
        for row in grid[: full[-1] + 1]
    ]


def _paragraphs(lines: list[_Span], page_text: str) -> str:
    if not lines:
        return ""
    drops = [drop for a, b in pairwise(lines) if (drop := (a.bottom - b.bottom) / b.height) > 0.5]
    spacing = median(drops) if drops else 1.0
    text = lines[0].text + "".join(_joint(a, b, spacing) + b.text for a, b in pairwise(lines))
    return _BROKEN_WORD.sub(lambda parts: _mended(parts[1], parts[2], page_text), text)


def _joint(above: _Span, below: _Span, spacing: float) -> str:
    """What stands between two lines: nothing, a space, a line break or a paragraph break."""
    if above.text.endswith((LINE_END_HYPHEN, "\xad")):
        return ""
    ends_sentence = bool(_SENTENCE_END.search(above.text[-8:]))
    if below.text[0].islower() and not ends_sentence:
        return " "
    is_short = above.right - above.left < 0.8 * (below.right - below.left)
    is_indented = 0.5 < (below.left - above.left) / below.height < 5
    is_apart = (above.bottom - below.bottom) / below.height > 1.3 * spacing
    if is_apart or (ends_sentence and (is_short or is_indented)):
        return "\n\n"
    if is_short or (above.right - above.left) / above.height < 14 or _LIST_ITEM.match(below.text):
        return "\n"
    return "" if _UNSPACED_SCRIPT.match(above.text[-1]) and _UNSPACED_SCRIPT.match(below.text) else " "


def _mended(head: str, tail: str, page_text: str) -> str:
    """Join a word that a line end broke, keeping a hyphen that seems to be its own."""
    is_syllable = head.isalpha() and tail.isalpha() and (tail.islower() != head.isupper())
    if not is_syllable or f"{head}-{tail}".lower() in page_text:
        return f"{head}-{tail}"
    is_two_words = all(len(part) > 3 and f" {part.lower()} " in page_text for part in (head, tail))
    return f"{head}-{tail}" if is_two_words and (head + tail).lower() not in page_text else head + tail
