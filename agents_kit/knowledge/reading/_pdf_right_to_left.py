"""Arabic and Hebrew lines in the order in which they are read.

Programs draw such text in either direction, and PDFium guesses which, often wrongly. So only the glyphs'
places are trusted: a line is sorted from left to right, and the bidirectional ordering is then undone.
"""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from agents_kit.knowledge.reading._pdf_glyphs import Box, Glyphs
from agents_kit.knowledge.reading._pdf_layout import CELL_GAP, Word

RIGHT_TO_LEFT = re.compile("[\u05d0-\u05f2\u0620-\u064a\u066e-\u06d3\u06fa-\u07b1\ufb1d-\ufdfb\ufe70-\ufefc]")
_LIGATURES = {unicodedata.normalize("NFKC", chr(code)) for code in range(0xFBEA, 0xFEFD)}
# These match a line's kinds, one for each glyph: L and R for letters, 9 for digits, and some signs.
_KINDS = {"L": "L", "R": "R", "AL": "R", "EN": "9", "AN": "9", "CS": ".", "ES": "+", "ET": "%"}
_LEFT_TO_RIGHT_RUN = re.compile(r"9{0,30}L(?:[^R]*[L9])?|%?9+(?:[.+]9+)*%?")
_RIGHT_TO_LEFT_RUN = re.compile(r"R(?:[^L]*R)?")
_OPENING = re.compile(r"(?<!\S)[)\]](?=\w)")
_CLOSING = re.compile(r"(?<=\S)[(\[](?![\w)\]])")
_PERCENTAGE = re.compile(r"(?<![\w%٪])([%٪])(\d(?:[\d.,]*\d)?)")  # In Arabic the sign stands on the left.
_MIRROR = str.maketrans("()[]", ")(][")


@dataclass(slots=True)
class _Glyph:
    text: str
    index: int
    box: Box
    word: int
    """The number of spaces that PDFium has before it."""


def is_right_to_left(text: str) -> bool:
    return 2 * len(RIGHT_TO_LEFT.findall(text)) > sum(map(str.isalpha, text))


def phrases(glyphs: Glyphs, indexes: Sequence[int], *, mirrored: bool) -> Iterator[Word]:
    """A line's text between its wide gaps. A `mirrored` page is laid out as if it ran from left to right."""
    if (start := next((index for index in indexes if not glyphs.text[index].isspace()), None)) is None:
        return
    turns, is_bold = glyphs.turns(start), glyphs.is_bold(start)
    if not (line := _sorted_glyphs(glyphs, indexes, turns)):
        return
    levels = sorted(glyphs.level(glyph.index, glyph.box, turns) for glyph in line[:: len(line) // 5 + 1])
    bottom, top = levels[len(levels) // 2]
    size = top - bottom
    gaps = (n for n, (a, b) in enumerate(pairwise(line), 1) if b.box.left - a.box.right > CELL_GAP * size)
    runs = [line[start:end] for start, end in pairwise([0, *gaps, len(line)])]
    for number, run in enumerate(reversed(runs) if mirrored else runs):
        left, right = run[0].box.left, run[-1].box.right
        left, right = (-right, -left) if mirrored else (left, right)
        text = _as_read(list(_spaced(run, size)), mirrored)
        yield Word(text, left, right, bottom, top, number == 0, turns, is_bold)


def _sorted_glyphs(glyphs: Glyphs, indexes: Sequence[int], turns: int) -> list[_Glyph]:
    """The glyphs from left to right, each with all its letters and then its vowel marks."""
    letters: list[_Glyph] = []
    marks: list[_Glyph] = []
    word = 0
    for index in indexes:
        if (text := glyphs.spelled([index])).isspace():
            word += 1
            continue
        glyph = _Glyph(text, index, glyphs.box(index, turns), word)
        last = letters[-1] if letters else None
        if unicodedata.combining(text[0]):
            marks.append(glyph)
            if last and _are_slices(last.box, glyph.box):
                last.box = last.box._replace(left=min(last.box.left, glyph.box.left))
        elif last and last.box == glyph.box:
            last.text += text
        else:
            letters.append(glyph)
    for glyph in letters:
        glyph.text = _ligature_as_read(glyph.text)
    letters.sort(key=lambda glyph: glyph.box.left + glyph.box.right)
    borders = [(a.box.right + b.box.left) / 2 for a, b in pairwise(letters)]
    for mark in marks if letters else ():
        letters[bisect_right(borders, (mark.box.left + mark.box.right) / 2)].text += mark.text
    return letters


def _are_slices(letter: Box, mark: Box) -> bool:
    """Where a file spells out a letter with its marks, PDFium cuts one box into equal slices for them."""
    is_as_high = (letter.bottom, letter.top) == (mark.bottom, mark.top)
    return is_as_high and -0.01 < letter.left - mark.right < 1.01 * (mark.right - mark.left)


def _ligature_as_read(letters: str) -> str:
    """PDFium reverses a ligature that the font spells out, but not one that has a code of its own."""
    is_in_order = letters in _LIGATURES and letters[::-1] not in _LIGATURES
    return letters[::-1] if RIGHT_TO_LEFT.match(letters) and not is_in_order else letters


def _spaced(run: list[_Glyph], size: float) -> Iterator[str]:
    yield run[0].text
    for before, glyph in pairwise(run):
        changes_script = {_kind(before.text), _kind(glyph.text)} == {"L", "R"}
        least = 0.22 if before.word == glyph.word else 0.12
        if changes_script or glyph.box.left - before.box.right > least * size:
            yield " "
        yield glyph.text


def _kind(glyph: str) -> str:
    return _KINDS.get(unicodedata.bidirectional(glyph[0]), " ")


def _as_read(seen: list[str], on_right_to_left_page: bool) -> str:
    kinds = "".join(map(_kind, seen))
    if "R" not in kinds:
        return "".join(seen)
    if on_right_to_left_page or kinds.count("R") > kinds.count("L"):
        seen = _backwards(seen, kinds)
    else:
        for run in _RIGHT_TO_LEFT_RUN.finditer(kinds):
            seen[run.start() : run.end()] = _backwards(seen[run.start() : run.end()], run[0])
    # Whether a bracket is stored mirrored differs from file to file, but its spaces tell its side.
    text = _OPENING.sub(lambda bracket: bracket[0].translate(_MIRROR), "".join(seen))
    text = _PERCENTAGE.sub(r"\2\1", text)
    return _CLOSING.sub(lambda bracket: bracket[0].translate(_MIRROR), text)


def _backwards(seen: list[str], kinds: str) -> list[str]:
    """From right to left, except within numbers and words of other scripts."""
    for run in _LEFT_TO_RIGHT_RUN.finditer(kinds):
        seen[run.start() : run.end()] = reversed(seen[run.start() : run.end()])
    return seen[::-1]
