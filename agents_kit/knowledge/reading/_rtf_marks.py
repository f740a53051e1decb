"""Marks for what anydoc would drop from an RTF file, as private characters that it passes on."""

import re
from itertools import product
from typing import NamedTuple

from agents_kit.knowledge.reading._refusals import MAX_DEPTH, too_deep
from agents_kit.knowledge.reading._rtf_spellings import escaped
from agents_kit.knowledge.reading._warnings import Omissions


class Look(NamedTuple):
    effect: str = ""
    font: str = ""
    """Only a font that draws other characters than it is given."""


_ALL_LOOKS = product(("", "raised", "lowered", "hidden", "deleted"), ("", "Symbol", "Wingdings"))
LOOKS = {chr(0xF8E0 + number): Look(*look) for number, look in enumerate(_ALL_LOOKS)}
"""By the mark from which on each holds."""
PLACES = {"\uf8f0": "comments", "\uf8f1": "header and footer"}
"""By the paragraph of one mark under which each begins."""

_MEANINGS: dict[str, Look | str] = {**LOOKS, **PLACES}
_MARKS = {meaning: escaped(mark) for mark, meaning in _MEANINGS.items()}
_TOKEN = re.compile(
    rb"\{(?:\s*(?:\\\*)?\\(?P<aside>annotation|mmathPict|(?:header|footer)[lrf]?)(?![a-z]) ?)?|\}|\\[\\{}]"
    rb"|\\(?P<word>super|sub|nosupersub|plain|up|dn|v|deleted|f|s|bin|object|dropcapli|par|shptxt|dptxbxtext)"
    rb"(?![a-zA-Z])(?P<number>-?\d{1,10})? ?"
)
_SYMBOL_FONT = re.compile(rb"\\f(\d{1,10})(?:\\[a-z]+\d*|\s|\{[^{}]*\}){1,20}(Symbol|Wingdings)\s*[;{]")
_HEADING_STYLE = re.compile(rb"\{\\s(\d{1,10})\\[^{};]{0,1000}[hH]eading ([1-9]);")
_SWITCHES = {
    b"super": "raised",
    b"up": "raised",
    b"sub": "lowered",
    b"dn": "lowered",
    b"v": "hidden",
    b"deleted": "deleted",
}


class Marker:
    """Copies a file with a mark at each change of look, and with its comments and margins at the end."""

    def __init__(self, data: bytes, omissions: Omissions) -> None:
        self.is_whole = False
        self._data = data
        self._omissions = omissions
        fonts = list(_SYMBOL_FONT.finditer(data))
        self._fonts = {font[1]: font[2].decode() for font in fonts}
        self._definitions = {font.start() for font in fonts}
        self._outline_levels: dict[bytes | None, int] = {
            style: int(level) - 1 for style, level in _HEADING_STYLE.findall(data)
        }
        self._body = bytearray()
        self._asides = {place: bytearray() for place in PLACES.values()}
        self._groups = [(Look(), self._body)]  # The look in each open group, and where its bytes go.
        self._is_in_drop_cap = False

    def marked(self) -> bytes:
        at = 0
        while not self.is_whole and (token := _TOKEN.search(self._data, at)):
            self._groups[-1][1].extend(self._data[at : token.start()])
            at = self._copy(token)
        if not self.is_whole:
            return bytes(self._body + self._data[at:])
        start = rb"\par\pard\plain " + _MARKS[Look()]
        parts = (rb"%s%s\par %s" % (start, _MARKS[place], rtf) for place, rtf in self._asides.items())
        return bytes(self._body + b"".join(parts) + b"}")

    def _copy(self, token: re.Match[bytes]) -> int:
        output, word, end = self._groups[-1][1], token["word"], token.end()
        if token[0].startswith(b"{"):
            self._open(token["aside"])
        elif token[0] == b"}":
            self._close()
        elif word == b"par" and self._is_in_drop_cap:  # Its word goes on in the next paragraph.
            self._is_in_drop_cap = False
            output.extend(b"{}")
        else:
            end += max(int(token["number"] or 0), 0) if word == b"bin" else 0
            output.extend(self._data[token.start() : end])
            if word and token.start() not in self._definitions:
                self._follow(word, token["number"])
        return end

    def _open(self, aside: bytes | None) -> None:
        if len(self._groups) > MAX_DEPTH:
            raise too_deep()
        look, output = self._groups[-1]
        if aside == b"mmathPict":  # A picture of an equation that is also there as text.
            look, output = Look(), bytearray()
        elif aside:
            look, output = Look(), self._asides["comments" if aside == b"annotation" else "header and footer"]
        output.extend(rb"\par{\pard " if aside else b"{")
        self._groups.append((look, output))

    def _close(self) -> None:
        look, output = self._groups.pop()
        self.is_whole = len(self._groups) == 1
        outer, outer_output = self._groups[-1]
        # The mark goes inside the group, so that it is skipped if the group is.
        restored = outer if outer_output is output else Look()
        output.extend(_MARKS[restored] * (look != restored) + b"}" * (not self.is_whole))

    def _follow(self, word: bytes, number: bytes | None) -> None:
        look, output = self._groups[-1]
        if word == b"object":
            self._omissions.add("embedded object")
        elif word == b"s" and number in self._outline_levels:
            output.extend(rb"\outlinelevel%d " % self._outline_levels[number])
        elif word in (b"shptxt", b"dptxbxtext"):  # Or a text box would join the word before it.
            output.extend(rb"\par ")
        elif word == b"dropcapli":
            self._is_in_drop_cap = number != b"0"
        elif (new := self._changed(look, word, number)) != look:
            output.extend(_MARKS[new])
            self._groups[-1] = (new, output)

    def _changed(self, look: Look, word: bytes, number: bytes | None) -> Look:
        if word == b"plain":
            return Look()
        if word == b"f":
            return Look(look.effect, self._fonts.get(number or b"", ""))
        if word in (b"up", b"dn") and abs(int(number or 6)) < 4:  # In half points: too little for a script.
            number = b"0"
        if number == b"0":
            return Look("", look.font) if _SWITCHES.get(word) == look.effect else look
        if (word in _SWITCHES or word == b"nosupersub") and look.effect not in ("hidden", "deleted"):
            return Look(_SWITCHES.get(word, ""), look.font)
        return look
