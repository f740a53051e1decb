"""Lines of a PDF page whose characters PDFium gives out of order, or with spaces inside their words."""

import re
from bisect import bisect
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from statistics import median

from agents_kit.knowledge.reading._pdf_glyphs import Glyphs

_SPACED_OUT = re.compile(r"(?<!\S)\S(?: \S){3,}(?!\S)")
_THREE_LETTERS = re.compile(r"[^\W\d] [^\W\d] [^\W\d]")
_WIDEST_LETTER_GAP = 0.45  # In font sizes, as are the other distances.
_NARROWEST_SPACE = 0.15


def without_letter_spacing(glyphs: Glyphs) -> Sequence[int]:
    """The page's indexes without those of the spaces that PDFium sees in a widely set "T I T L E"."""
    runs = (run for run in _SPACED_OUT.finditer(glyphs.text) if _THREE_LETTERS.search(run[0]))
    spaces = {index for run in runs for index in _letter_gaps(glyphs, *run.span())}
    everything = range(len(glyphs.text))
    return [index for index in everything if index not in spaces] if spaces else everything


def _letter_gaps(glyphs: Glyphs, start: int, end: int) -> Iterator[int]:
    turns, size = glyphs.turns(start), glyphs.size(start)
    boxes = [glyphs.box(index, turns) for index in range(start, end, 2)]
    gaps = [after.left - before.right for before, after in pairwise(boxes)]
    if 0 < (usual := median(gaps)) < _WIDEST_LETTER_GAP * size:
        for index, gap in zip(range(start + 1, end, 2), gaps, strict=True):
            if abs(gap - usual) < _NARROWEST_SPACE * size and glyphs.is_generated(index):
                yield index


def in_order_seen(glyphs: Glyphs, line: Sequence[int]) -> Sequence[int]:
    """A line from left to right, if some of its characters were drawn into holes that the others left.

    LibreOffice draws so those that it takes from a second font, such as a minus sign.
    """
    shown = [index for index in line if not glyphs.text[index].isspace()]
    turns, size = glyphs.turns(shown[0]), glyphs.size(shown[0])
    boxes = {index: glyphs.box(index, turns) for index in shown}
    ordered = sorted(shown, key=lambda index: boxes[index].left)
    places = [box for box, _ in groupby(boxes.values())]  # The letters of a ligature share one.
    middles = sorted((box.left + box.right) / 2 for box in places)
    overlaps = any(bisect(middles, box.right) - bisect(middles, box.left) > 1 for box in places)
    if overlaps or any(glyphs.turns(index) != turns for index in shown):
        return line
    space = next((index for index in line if glyphs.text[index] == " "), None)
    seen = ordered[:1]
    for before, after in pairwise(ordered):
        if boxes[after].left - boxes[before].right > _NARROWEST_SPACE * size:
            if space is None:
                return line
            seen.append(space)
        seen.append(after)
    return seen
