"""Formatting that carries meaning, written out in plain text: raised and struck text, and list numbers."""

import re
from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter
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
    runs: list[tuple[str, Effect]] = [
        ("".join(text for text, _ in run), effect)
        for effect, run in groupby((piece for piece in pieces if piece[0]), itemgetter(1))
    ]
    texts = ["", *(text for text, _ in runs), ""]
    return "".join(
        written(text, effect, left=texts[n], right=texts[n + 2]) for n, (text, effect) in enumerate(runs)
    )


def written(text: str, effect: Effect, *, left: str, right: str) -> str:
    """Such as "^6" for a raised 6, between the texts on its `left` and `right`."""
    if not effect or not (core := text.strip()):
        return text
    if effect == "struck":
        return text.replace(core, f"~~{core}~~", 1)
    if len(core) > _LONGEST_SCRIPT:  # People also raise text just to make it small.
        return text
    mark = "^" if effect == "raised" else "_"
    if core[-1].isdecimal() and text.endswith(core) and right[:1].isdecimal():  # As in log_(2)8.
        return text.replace(core, f"{mark}({core})", 1)
    # People search for H2O and CO2 as they type them.
    is_chemical = effect == "lowered" and core.isdecimal() and not left[-1:].isdecimal()
    if is_chemical or (effect == "raised" and _NO_EXPONENT.fullmatch(core)):
        return text
    return text.replace(core, mark + grouped(core), 1)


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
