"""The characters of a PDF page: what each one means, and where it stands."""

import ctypes
import math
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from pypdfium2 import raw

from agents_kit.knowledge.reading._pdf_hyphens import LINE_END_HYPHEN
from agents_kit.knowledge.reading._symbols import drawn_text

UNKNOWN = "\ufffd"
# PDFium ends a line with both characters, so one of them alone is a glyph's code.
_SUSPECT = re.compile("[\0\1\3-\x08\x0b\x0c\x0e-\x1f\ufffd\ue000-\uf8ff↵ƟƩƫŌ]|\r(?!\n)")
_LIGATURES = "ﬀﬁﬂﬃﬄ"
_TEX_CODES = dict(zip("\x0b\x0c\r\x0e\x0f\x1b\x1c\x1d\x1e\x1f", _LIGATURES * 2, strict=True))
# What macOS and Word's Calibri write for ligatures. None of these belongs beside a small letter.
_MISNAMED = {"↵": "ﬀ", "\uf001": "ﬁ", "\uf002": "ﬂ", "Ɵ": "ti", "Ʃ": "tt", "ƫ": "tti"}
_SMALL_LETTER = re.compile("[a-z]")
_SYMBOL_FONT = re.compile(rb"(?<![A-Za-z])(?:Symbol|Wingdings(?! ?[23]))")
_BOLD_FONT = re.compile(rb"bold|black|heavy|demi|CMBX|SFBX|-Medi\b", re.IGNORECASE)


class Box(NamedTuple):
    left: float
    right: float
    bottom: float
    top: float


class Glyphs:
    """A page's characters, by their index in `text`. Use it only while its text page is open."""

    def __init__(self, text_page: Any) -> None:
        self._handle = text_page.raw
        self._rectangle = raw.FS_RECTF()
        self._levels: dict[tuple[float, float, int], tuple[float, float]] = {}
        self.spellings: dict[int, str] = {}
        """What the characters stand for that their font names wrongly, or that begin or end struck text."""
        self.text = self._text(text_page.count_chars())
        self.text = _SUSPECT.sub(self._identified, self.text)

    def turns(self, index: int) -> int:
        """The number of quarter turns, clockwise, by which a character is turned."""
        return round(float(raw.FPDFText_GetCharAngle(self._handle, index)) / (math.pi / 2)) % 4

    def box(self, index: int, turns: int) -> Box:
        """A character's place, as seen by someone who has turned the page to read it."""
        raw.FPDFText_GetLooseCharBox(self._handle, index, box := self._rectangle)
        if turns == 0:
            return Box(box.left, box.right, box.bottom, box.top)
        if turns == 1:
            return Box(-box.top, -box.bottom, box.left, box.right)
        if turns == 2:
            return Box(-box.right, -box.left, -box.top, -box.bottom)
        return Box(box.bottom, box.top, -box.right, -box.left)

    def baseline(self, index: int, turns: int) -> float:
        """The height of the line on which a character stands, as in `box`."""
        x, y = ctypes.c_double(), ctypes.c_double()
        raw.FPDFText_GetCharOrigin(self._handle, index, x, y)
        return (y.value, x.value, -y.value, -x.value)[turns]

    def size(self, index: int) -> float:
        raw.FPDFText_GetMatrix(self._handle, index, matrix := raw.FS_MATRIX())
        return abs(float(raw.FPDFText_GetFontSize(self._handle, index))) * math.hypot(matrix.c, matrix.d)

    def level(self, index: int, box: Box, turns: int) -> tuple[float, float]:
        """The bottom and top of a character's line. Its `box` depends on what its font says of itself."""
        if (known := self._levels.get(key := (box.bottom, box.top, turns))) is None:
            size, baseline = self.size(index), self.baseline(index, turns)
            # A font that is drawn from pictures may be of any size.
            is_true = (
                0.15 * size < max(box.top - box.bottom, box.right - box.left)
                and box.top - box.bottom < 3 * size
            )
            known = self._levels[key] = (baseline, baseline + size) if is_true else (box.bottom, box.top)
        return known

    def index_near(self, x: float, y: float) -> int:
        """The character within a few points of a place, or a negative number."""
        return int(raw.FPDFText_GetCharIndexAtPos(self._handle, x, y, 8, 8))

    def spelled(self, indexes: Sequence[int]) -> str:
        return "".join(self.spellings.get(index) or self.text[index] for index in indexes)

    def is_bold(self, index: int) -> bool:
        return bool(_BOLD_FONT.search(self._font_name(index)))

    def is_jump(self, index: int) -> bool:
        """Whether a space is only a gap, on a page that otherwise draws its spaces."""
        return self._draws_spaces and self.is_generated(index)

    @cached_property
    def _draws_spaces(self) -> bool:
        starts = range(0, len(self.text), len(self.text) // 20 + 1)
        spaces = [index for start in starts if (index := self.text.find(" ", start)) >= 0]
        return sum(map(self.is_generated, spaces)) < 0.7 * len(spaces)

    def is_generated(self, index: int) -> bool:
        """Whether PDFium put in a space for a gap."""
        return bool(raw.FPDFText_IsGenerated(self._handle, index) == 1)

    def is_unnamed(self, index: int) -> bool:
        """Whether the font does not say what a character is, so that its code stands in for it."""
        return bool(raw.FPDFText_HasUnicodeMapError(self._handle, index) == 1)

    def _font_name(self, index: int) -> bytes:
        name = ctypes.create_string_buffer(128)
        raw.FPDFText_GetFontInfo(self._handle, index, name, len(name), None)
        return name.value

    def _symbol(self, index: int) -> str | None:
        """What a font of symbols draws for a character in its private range, if that is known."""
        character = self.text[index]
        if not "\uf020" <= character <= "\uf0ff" or not (font := _SYMBOL_FONT.search(self._font_name(index))):
            return None
        sign = drawn_text(character, font[0].decode())
        is_known = sign not in (" ", chr(ord(character) - 0xF000)) or sign in "0123456789+-=<>()[]%/.,°±"
        return " " if character == "\uf020" else sign if is_known else None

    def _text(self, count: int) -> str:
        buffer = (ctypes.c_ushort * (2 * count + 1))()
        size = raw.FPDFText_GetText(self._handle, 0, count, buffer) - 1
        text = bytes(buffer)[: 2 * size].decode("utf-16-le", "replace")
        if size == len(text) == count:
            return re.sub("\ufffe", lambda found: self._character(found.start()), text)
        return "".join(map(self._character, range(count)))  # The quick way has dropped or paired some.

    def _character(self, index: int) -> str:
        code = raw.FPDFText_GetUnicode(self._handle, index)
        if code == ord(LINE_END_HYPHEN) and not raw.FPDFText_IsHyphen(self._handle, index):
            return UNKNOWN
        return chr(code) if code <= 0x10FFFF else UNKNOWN

    def _identified(self, found: re.Match[str]) -> str:
        """One character in place of a suspect one, so that the indexes stay as they are."""
        index, character = found.start(), found[0]
        before, after = self.text[index - 1 : index], self.text[index + 1 : index + 2]
        if symbol := self._symbol(index):
            return symbol
        if character == "Ō":
            spelling = "ft" if _SMALL_LETTER.match(before) else None
        elif _SMALL_LETTER.search(before + after):
            spelling = _MISNAMED.get(character) or self._ligature(index) or _TEX_CODES.get(character)
        else:
            spelling = None
        if spelling:
            self.spellings[index] = spelling
            return spelling[0]
        if character >= "\ue000" and character != UNKNOWN and before in ("", "\n") and after == " ":
            return "•"  # From a font of symbols.
        return character if character in "↵ƟƩƫŌ" else UNKNOWN

    def _ligature(self, index: int) -> str | None:
        """The font's only ligature that is as wide as this glyph, if its encoding has one."""
        font = raw.FPDFTextObj_GetFont(raw.FPDFText_GetTextObject(self._handle, index))
        size, width = self.size(index), ctypes.c_float()
        box = self.box(index, self.turns(index))
        fitting = [
            ligature
            for ligature in _LIGATURES
            if raw.FPDFFont_GetGlyphWidth(font, ord(ligature), size, width)
            and abs(width.value - (box.right - box.left)) < 0.1 * width.value
        ]
        return fitting[0] if len(fitting) == 1 else None
