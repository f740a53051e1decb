"""From the characters of a PDF page to its words.

Asking PDFium for a character's place is the costly part, so most words are placed by their two ends. Every
character is placed only where text is overprinted, raised, or runs from right to left.
"""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise, product

from agents_kit.knowledge.reading._notation import Effect, joined
from agents_kit.knowledge.reading._pdf_glyphs import UNKNOWN, Box, Glyphs
from agents_kit.knowledge.reading._pdf_hyphens import LINE_END_HYPHEN
from agents_kit.knowledge.reading._pdf_layout import Word
from agents_kit.knowledge.reading._pdf_lines import in_order_seen, without_letter_spacing
from agents_kit.knowledge.reading._pdf_right_to_left import RIGHT_TO_LEFT, is_right_to_left, phrases

_LINE = re.compile(rf"[^\r\n{LINE_END_HYPHEN}]+{LINE_END_HYPHEN}?")
_WORD = re.compile(r"\S+")
_NEXT_WORD = re.compile(r"(?<!\S)\S{1,40}")
_REPEAT = re.compile(r"(\S)\1(\S)\2|(\S{2,40}?)\3")
# Where a superscript may hide in a word: at its last digit, or in a short term such as "(2n),".
_INNER_SCRIPT = re.compile(r".+\d(?=.)|\W?\w{2,4}(?=\W)")
_PLAIN_WORD = re.compile(r"\W*(?:[A-Z]?[a-z]*[aeiouy][a-z]*|[AEIOU][a-z]*|\d[\d.,]*)\W*")
_SYLLABIC_WORD = re.compile("[\u0900-\u0963\u0970-\u0eff]+")
_ANY = ""  # In place of a character.
_TIGHT_CELL_GAP = 0.38  # In font sizes.
_CELL = 4  # In points: the side of a square in which overprinted characters are looked for.


def page_words(glyphs: Glyphs) -> list[Word]:
    if RIGHT_TO_LEFT.search(glyphs.text):
        return list(_words_of_both_directions(glyphs, _printed_once(glyphs, range(len(glyphs.text)))))
    kept = without_letter_spacing(glyphs)
    words = list(_words(glyphs, kept))
    if _repeats_in_place(glyphs) or _steps_back(words):
        words = list(_words(glyphs, kept := _printed_once(glyphs, kept)))
    return list(_words_in_order_seen(glyphs, kept)) if _is_out_of_order(words) else words


def is_garbled(glyphs: Glyphs) -> bool:
    """Whether the page's fonts hide most of its letters."""
    text = glyphs.text
    if text.count(UNKNOWN) * 3 > sum(map(len, text.split())):
        return True
    # An unnamed character is given by its code, which in many fonts is the right letter all the same.
    sample = [
        word for at in range(0, len(text), len(text) // 40 + 1) if (word := _NEXT_WORD.search(text, at))
    ]
    unnamed = [word[0] for word in sample if glyphs.is_unnamed(word.start())]
    odd = sum(not _PLAIN_WORD.fullmatch(word) for word in unnamed)
    return odd > 0.7 * len(sample)


def is_jumbled(text: str) -> bool:
    """Whether words of South and Southeast Asia have fallen apart, or have their signs out of order."""
    words = [] if text.isascii() else _SYLLABIC_WORD.findall(text)
    misplaced = sum(unicodedata.category(word[0])[0] == "M" for word in words)
    return len(words) >= 20 and (misplaced > 0.02 * len(words) or sum(map(len, words)) < 3 * len(words))


def is_overprinted(words: list[Word]) -> bool:
    """Whether different words stand in one place. PDFium itself may drop a letter that they share."""
    places = sorted((w.turns, round(w.bottom), w.left, w.right) for w in words if len(w.text) > 1)
    return any(
        one[:2] == other[:2] and min(one[3], other[3]) - other[2] > max(0.6 * (other[3] - other[2]), _CELL)
        for one, other in pairwise(places)
    )


def _text_at(glyphs: Glyphs, indexes: Sequence[int]) -> str:
    is_everything = indexes == range(len(glyphs.text))
    return glyphs.text if is_everything else "".join(glyphs.text[index] for index in indexes)


def _words(glyphs: Glyphs, indexes: Sequence[int]) -> Iterator[Word]:
    text = _text_at(glyphs, indexes)
    for line in _LINE.finditer(text):
        turns, is_bold, edge = None, False, math.inf
        for word in _WORD.finditer(text, *line.span()):
            own = indexes[word.start() : word.end()]
            starts_line = turns is None
            if turns is None:
                turns, is_bold = glyphs.turns(own[0]), glyphs.is_bold(own[0])
            first = glyphs.box(own[0], turns)
            last = glyphs.box(own[-1], turns) if len(own) > 1 else first
            level = glyphs.level(own[0], first, turns)
            is_level = level == glyphs.level(own[-1], last, turns)
            if is_level and not word[0].isalpha() and (inner := _INNER_SCRIPT.match(word[0])):
                probe = own[inner.end() - 1]
                is_level = level == glyphs.level(probe, glyphs.box(probe, turns), turns)
            if is_level:
                spelled = glyphs.spelled(own) if glyphs.spellings else word[0]
            else:
                spelled, base = _with_scripts(glyphs, own, turns)
                level = glyphs.level(base, glyphs.box(base, turns), turns)
            is_set_off = first.left - edge > _TIGHT_CELL_GAP * (level[1] - level[0])
            starts_cell = is_set_off and glyphs.is_jump(own[0] - 1)
            edge = last.right
            yield Word(spelled, first.left, edge, *level, starts_line, turns, is_bold, starts_cell)


def _with_scripts(glyphs: Glyphs, indexes: Sequence[int], turns: int) -> tuple[str, int]:
    """A word with its raised and lowered parts marked, and the index of a character that is on its line."""
    sizes = {index: glyphs.size(index) if glyphs.text[index] != UNKNOWN else 0 for index in indexes}
    largest = max(sizes.values())
    base = next(index for index in indexes if sizes[index] >= 0.9 * largest)
    level = glyphs.baseline(base, turns)

    def effect(index: int) -> Effect:
        if not 0.4 * largest < sizes[index] < 0.9 * largest:
            return ""
        rise = (glyphs.baseline(index, turns) - level) / largest
        return "raised" if rise > 0.15 else "lowered" if rise < -0.08 else ""

    pieces = [(glyphs.spelled([index]), effect(index)) for index in indexes]
    if (
        pieces[0][1] == "raised" and glyphs.text[base].isalnum()
    ):  # The number of a note, before its first word.
        pieces.insert(indexes.index(base), (" ", ""))
    return joined(pieces), base


def _repeats_in_place(glyphs: Glyphs) -> bool:
    for repeat in _REPEAT.finditer(glyphs.text):
        first, turns = repeat.start(), glyphs.turns(repeat.start())
        if _coincide(glyphs.box(first, turns), glyphs.box(first + len(repeat[3] or repeat[1]), turns)):
            return True
    return False


def _steps_back(words: list[Word]) -> bool:
    """Whether a word runs backwards, or stands where one of the last few like it stood."""
    earlier: defaultdict[str, list[Word]] = defaultdict(list)
    edge = 0.0
    for word in words:
        if word.right < word.left:
            return True
        alike = earlier[word.text]
        if (word.starts_line or word.left < edge) and any(_coincide(word, other) for other in alike[-50:]):
            return True
        alike.append(word)
        edge = word.right
    return False


def _is_out_of_order(words: list[Word]) -> bool:
    """Whether the drawing goes back within a line, or within a word."""
    return any(len(word.text) > 1 and word.right - word.left < 1 for word in words) or any(
        word.left < before.right - 0.4 * (word.top - word.bottom) and abs(word.bottom - before.bottom) < 1
        for before, word in pairwise(words)
    )


def _words_in_order_seen(glyphs: Glyphs, indexes: Sequence[int]) -> Iterator[Word]:
    for start, end in _whole_lines(glyphs, indexes, _text_at(glyphs, indexes)):
        words = list(_words(glyphs, line := indexes[start:end]))
        yield from _words(glyphs, in_order_seen(glyphs, line)) if _is_out_of_order(words) else words


def _coincide(one: Box | Word, other: Box | Word) -> bool:
    reach = 0.2 * (one.top - one.bottom)
    is_level = abs(one.bottom - other.bottom) < reach
    return is_level and abs(one.left - other.left) < min(reach, 0.5 * (one.right - one.left))


def _printed_once(glyphs: Glyphs, indexes: Sequence[int]) -> list[int]:
    """The indexes without those of characters that were printed again, for boldness or for a shadow."""
    kept: list[int] = []
    seen: dict[tuple[str, int, int], Box] = {}
    for is_space, run in groupby(indexes, lambda index: glyphs.text[index].isspace()):
        part = list(run)
        kept += part if is_space else _new_characters(glyphs, part, seen)
    return kept


def _new_characters(glyphs: Glyphs, word: list[int], seen: dict[tuple[str, int, int], Box]) -> list[int]:
    """A word that is printed over another one keeps the letters that the two happen to share."""
    new: dict[int, Box] = {}
    previous, was_new = None, True
    for index in word:
        box = glyphs.box(index, glyphs.turns(index))
        if box != previous:  # The letters of a ligature share one box.
            was_new = not _was_seen(glyphs.text[index], box, seen)
        if was_new:
            new[index] = seen[glyphs.text[index], int(box.left // _CELL), int(box.bottom // _CELL)] = box
        previous = box
    is_other = len(new) < len(word) and any(_was_seen(_ANY, box, seen) for box in new.values())
    seen |= {(_ANY, int(box.left // _CELL), int(box.bottom // _CELL)): box for box in new.values()}
    return word if is_other else list(new)


def _was_seen(character: str, box: Box, seen: dict[tuple[str, int, int], Box]) -> bool:
    x, y = int(box.left // _CELL), int(box.bottom // _CELL)
    near = product([character], (x - 1, x, x + 1), (y - 1, y, y + 1))
    return any(_coincide(box, seen[key]) for key in near if key in seen)


def _words_of_both_directions(glyphs: Glyphs, indexes: list[int]) -> Iterator[Word]:
    text = _text_at(glyphs, indexes)
    mirrored = is_right_to_left(text)
    for start, end in _whole_lines(glyphs, indexes, text):
        if mirrored or RIGHT_TO_LEFT.search(text, start, end):
            yield from phrases(glyphs, indexes[start:end], mirrored=mirrored)
        else:
            yield from _words(glyphs, indexes[start:end])


def _whole_lines(glyphs: Glyphs, indexes: Sequence[int], text: str) -> list[tuple[int, int]]:
    """PDFium breaks a line where its drawing jumps back, as it does at a change of direction."""
    lines: list[tuple[int, int]] = []
    level = math.inf
    for line in _LINE.finditer(text):
        if word := _WORD.search(text, *line.span()):
            first = indexes[word.start()]
            before, level = level, glyphs.baseline(first, glyphs.turns(first))
            lines.append((lines.pop()[0] if abs(level - before) < 1 else line.start(), line.end()))
    return lines
