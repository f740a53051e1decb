"""Text files: decoding that loses no byte, exact replacement, and pages."""

import codecs
import re
from collections.abc import Callable
from typing import NamedTuple

from _kit_core.errors import InvalidInputError

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_KEY_LINES = 400
"""More lines than any private key has."""


class TextFile(NamedTuple):
    text: str
    mark: bytes
    encoding: str

    def encode(self, text: str) -> bytes:
        """Other text in this file's encoding."""
        return self.mark + text.encode(self.encoding, "surrogateescape")


def decode(data: bytes) -> TextFile | None:
    """`None` for binary data. Bytes that are not UTF-8 become surrogates, which encode back to them."""
    mark = next(filter(data.startswith, _BYTE_ORDER_MARKS), b"")
    encoding = _BYTE_ORDER_MARKS.get(mark, "utf-8")
    try:
        text = data[len(mark) :].decode(encoding, "surrogateescape")
    except UnicodeDecodeError:
        return None
    return None if "\0" in text[:8192] else TextFile(text, mark, encoding)


def split_lines(text: str) -> list[str]:
    """Lines as editors and grep count them; `str.splitlines` also breaks at form feeds and more."""
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


def redacted_lines(lines: list[str], start: int, stop: int, redact: Callable[[str], str]) -> list[str]:
    """`lines[start:stop]`, redacted along with enough around them to see a secret that crosses an edge."""
    lead = min(start, _KEY_LINES)
    window = redact("\n".join(lines[start - lead : stop + _KEY_LINES])).split("\n")
    return window[lead : lead + min(stop, len(lines)) - start]


def replace_exactly(text: str, old: str, new: str, *, everywhere: bool) -> str:
    """Replace `old`, whichever line ends it is given with. The new lines end as those around them do."""
    old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
    if old == new:
        raise InvalidInputError("old_string and new_string are the same.", "Give the changed text.")
    # The look-behind keeps a leading line break from matching both halves of one CRLF.
    pattern = re.compile(r"(?:\r\n|(?<!\r)\n)".join(map(re.escape, old.split("\n"))))
    first = pattern.search(text)
    if first is None:
        raise InvalidInputError(
            "old_string is not in the file.", "Read it again, and copy whitespace exactly."
        )
    if not everywhere and (second := pattern.search(text, first.start() + 1)):
        lines = " and ".join(str(text.count("\n", 0, match.start()) + 1) for match in (first, second))
        raise InvalidInputError(
            f"old_string occurs more than once (lines {lines}).", "Add text around it, or set replace_all."
        )
    if "\n" not in new:
        return pattern.sub(lambda _: new, text)
    return pattern.sub(lambda match: new.replace("\n", _line_end_at(text, match.start())), text)


def _line_end_at(text: str, position: int) -> str:
    end = text.find("\n", position)
    if end < 0:
        end = text.rfind("\n")
    return "\r\n" if end > 0 and text[end - 1] == "\r" else "\n"
