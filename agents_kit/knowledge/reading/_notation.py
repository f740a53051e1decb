"""Formatting that carries meaning, written out in plain text: raised and struck text, and list numbers."""

import re
from collections.abc import Iterable
from itertools import groupby
from typing import Literal

Effect = Literal["", "raised", "lowered", "struck"]

_ONE_TERM = re.compile(r"[-−–+]?(?:\d+(?:[.,]\d+)*|[^\W\d]+|\S)")
# Ordinal endings, marks and references in brackets mean the same on the line.
_NO_EXPONENT = re.compile(r"st|nd|rd|th|er|re|[eè]me|TM|SM|\[.*\]|[^\w+−-]+|[ºª]")
_LONGEST_SCRIPT = 30
_ROMAN = (
    *((1000, "m"), (900, "cm"), (500, "d"), (400, "cd"), (100, "c"), (90, "xc"), (50, "l")),
    *((40, "xl"), (10, "x"), (9, "ix"), (5, "v"), (4, "iv"), (1, "i")),
)


def grouped(text: str) -> str:
    """In brackets, unless it is one number or name."""
    text = text.strip()
    return text if not text or _ONE_TERM.fullmatch(text) else f"({text})"


def joined(pieces: Iterable[tuple[str, Effect]]) -> str:
    """Runs of text as one. Editors split runs anywhere, so neighbours with one effect count as one."""
    texts = [""]
    for effect, run in groupby((piece for piece in pieces if piece[0]), lambda piece: piece[1]):
        texts.append(written("".join(text for text, _ in run), effect, after=texts[-1]))
    return "".join(texts)


def written(text: str, effect: Effect, *, after: str) -> str:
    """Such as "^6" for a raised 6. `after` is the text before it."""
    core = text.strip()
    if not effect or not core:
        return text
    if effect == "struck":
        return text.replace(core, f"~~{core}~~", 1)
    if len(core) > _LONGEST_SCRIPT:  # People also raise text just to make it small.
        return text
    if effect == "raised":
        return text if _NO_EXPONENT.fullmatch(core) else text.replace(core, f"^{grouped(core)}", 1)
    # People search for H2O and CO2 as they type them.
    is_chemical = core.isdecimal() and not after[-1:].isdecimal()
    return text if is_chemical else text.replace(core, f"_{grouped(core)}", 1)


def numeral(number: int, style: str) -> str:
    """A list's number in the style "a", "A", "i", "I" or "01", and in digits for any other."""
    if style in ("a", "A") and 0 < number < 800:
        return chr(ord(style) + (number - 1) % 26) * ((number + 25) // 26)
    if style in ("i", "I") and 0 < number < 4000:
        text = ""
        for value, letters in _ROMAN:
            times, number = divmod(number, value)
            text += letters * times
        return text.upper() if style == "I" else text
    return str(number).zfill(2 if style == "01" else 1)


def whole_number(text: str | None, default: int) -> int:
    """The value of an attribute that should be a small integer."""
    return int(text) if text and re.fullmatch(r"\s*-?\d{1,9}\s*", text) else default
