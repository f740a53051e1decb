"""What the pictures and rules of a PDF page mean for its text."""

import ctypes
from collections.abc import Iterator
from itertools import islice, repeat
from typing import Any

from pypdfium2 import raw

from agents_kit.knowledge.reading._pdf_glyphs import Glyphs

_MAX_RULES = 1000  # Each is looked for among all the characters.
_THICKEST_RULE = 3  # In points.


def pictures(page: Any) -> Iterator[tuple[float, tuple[float, float, float, float]]]:
    """The share of the page that each picture covers, and its left, bottom, right and top."""
    if not any(_parts(page, raw.FPDF_PAGEOBJ_IMAGE, raw.FPDF_PAGEOBJ_FORM)):  # Far quicker than the walk.
        return
    width, height = page.get_size()
    for part in page.get_objects(filter=[raw.FPDF_PAGEOBJ_IMAGE]):
        bounds = part.get_bounds()
        while part := part.container:  # What lies in a form is measured in that form's units.
            bounds = part.get_matrix().on_rect(*bounds)
        left, bottom, right, top = bounds
        yield (right - left) * (top - bottom) / (width * height or 1), bounds


def mark_struck_text(page: Any, glyphs: Glyphs) -> None:
    struck = {index for rule in islice(_rules(page), _MAX_RULES) for index in _struck_by(glyphs, *rule)}
    shown = (
        [index for index, character in enumerate(glyphs.text) if not character.isspace()] if struck else []
    )
    for before, index, after in zip([-1, *shown], shown, [*shown[1:], -1], strict=False):
        if index in struck:
            opening, closing = ("" if other in struck else "~~" for other in (before, after))
            glyphs.spellings[index] = opening + glyphs.spelled([index]) + closing


def _rules(page: Any) -> Iterator[tuple[float, float, float]]:
    """The two ends and the height of each thin, level line."""
    left, bottom, right, top = (ctypes.c_float() for _ in range(4))
    for part in _parts(page, raw.FPDF_PAGEOBJ_PATH):
        raw.FPDFPageObj_GetBounds(part, left, bottom, right, top)
        if top.value - bottom.value < _THICKEST_RULE < right.value - left.value:
            yield left.value, right.value, (bottom.value + top.value) / 2


def _parts(page: Any, *kinds: int) -> Iterator[Any]:
    parts = map(raw.FPDFPage_GetObject, repeat(page.raw), range(raw.FPDFPage_CountObjects(page.raw)))
    return (part for part in parts if raw.FPDFPageObj_GetType(part) in kinds)


def _struck_by(glyphs: Glyphs, left: float, right: float, height: float) -> range:
    """A rule strikes text if it runs through the small letters, and begins and ends with them."""
    ends = [glyphs.index_near(x, height) for x in (left + 2, right - 2)]
    for index in ends:
        if index < 0 or glyphs.turns(index):
            return range(0)
        if not 0.15 < (height - glyphs.baseline(index, 0)) / (glyphs.size(index) or 1) < 0.45:
            return range(0)
    first, last = ends
    start, end = glyphs.box(first, 0), glyphs.box(last, 0)
    reach = 0.5 * glyphs.size(first)
    is_fitting = (
        start.left - reach < left < (start.left + start.right) / 2
        and (end.left + end.right) / 2 < right < end.right + reach
        and last - first < right - left  # Or other text was drawn between the two.
    )
    return range(first, last + 1) if is_fitting else range(0)
