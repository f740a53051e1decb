"""Telling the user what was left out of a document, and whether its text looks garbled."""

import io
import re
import string
from collections import Counter

from agents_kit.knowledge.reading._document import Document
from agents_kit.knowledge.reading._page_faults import UNNAMED_CHARACTERS

_SMALLEST_PICTURE_PIXELS = 200  # Smaller ones are icons and bullets.

# What Windows-1252 shows for the later bytes of a character in UTF-8.
_TAIL = "[\xa1-\xbf€‚ƒ„…†‡ˆ‰Š‹ŒŽ‘’“”•–—˜™š›œžŸ]"
_WRONG_ENCODING = re.compile(
    f"Ã[\xa1-\xbfƒ„‡‰–œŸ]|â€[™œ“”˜¦¢]|(?:[ÐÑ×ØÙÎÏ]{_TAIL}){{3}}|(?:[ã-í]{_TAIL}{{2}}){{2}}"
)
_WRONG_PAIR = re.compile(f"[ÃÎ-Ùâ-í]{_TAIL}")
_BASE64_AS_X = bytes.maketrans(f"{string.ascii_letters}{string.digits}+/".encode(), b"x" * 64)
_BASE64 = re.compile(r"(?m)(?:^[A-Za-z0-9+/]{60,}\n){4,}|(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{400,}")
# Each sign, the least share of the text that it must fill, and what to say of it.
_SIGNS = (
    (re.compile("\ufffd"), 0.0002, "some characters were lost in an earlier conversion"),
    (re.compile(r"[\ue000-\uf8ff]"), 0.02, "it has characters that only its own font can show"),
    (re.compile(r"\(cid:\d+\)"), 0.02, "it has numbers in place of characters"),
    (_WRONG_ENCODING, 0.001, "it seems to have been saved in the wrong encoding"),
    (_BASE64, 0.1, "much of it is encoded data, not words"),
    (re.compile(r"<\?mso-application "), 0, "it is the raw XML of an Office file"),
    (
        re.compile(r"=[89A-F][0-9A-F](?:=[89A-F][0-9A-F])+"),
        0.01,
        "it has an email's =XX escapes in place of letters",
    ),
)


class Omissions:
    """What a reader passed over."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def add(self, thing: str, count: int = 1) -> None:
        """`thing` is a noun in the singular, such as "chart"."""
        self._counts[thing] += count

    def add_picture(self, data: bytes) -> None:
        if may_hold_text(data):
            self.add("picture")

    def warning(self) -> str | None:
        things = [
            f"{count} {_plural(thing) if count > 1 else thing}"
            for thing, count in self._counts.items()
            if count > 0
        ]
        return f"Not read: {', '.join(things)}." if things else None


def may_hold_text(picture: bytes) -> bool:
    import PIL.Image

    try:
        with PIL.Image.open(io.BytesIO(picture), formats=["PNG", "JPEG", "GIF", "BMP", "WEBP"]) as image:
            return max(image.size) >= _SMALLEST_PICTURE_PIXELS
    except Exception:  # A drawing, or a picture that is damaged or huge.
        return True


def garbled(document: Document) -> str | None:
    """A warning if the text, of whatever format, has the marks of a bad conversion."""
    text = "\n".join(block.text for block in document.blocks)
    if UNNAMED_CHARACTERS in (document.warning or ""):  # That says why they were lost.
        text = text.replace("\ufffd", "?")
    # The two slow patterns are tried only on a text that passes a quick test.
    may_match = {
        _WRONG_ENCODING: not text.isascii() and _WRONG_PAIR.search(text),
        _BASE64: b"x" * 60 in text.encode().translate(_BASE64_AS_X),
    }
    for sign, least_share, cause in _SIGNS:
        if (
            may_match.get(sign, True)
            and sum(match.end() - match.start() for match in sign.finditer(text)) > len(text) * least_share
        ):
            return f"Its text looks garbled: {cause}. Compare it with the original."
    return None


def combined(*warnings: str | None) -> str | None:
    return " ".join(dict.fromkeys(filter(None, warnings))) or None


def _plural(noun: str) -> str:
    return noun + ("es" if noun.endswith("x") else "s")
