"""Rewriting what anydoc would misread in an RTF file as plain text with the same meaning."""

import re
import struct
from contextlib import suppress

from agents_kit.knowledge.reading._symbols import drawn_text
from agents_kit.knowledge.reading._warnings import Omissions

# Word's way to insert a Greek letter: a field with no result.
_SYMBOL_FIELD = re.compile(
    rb'(SYMBOL (\d{1,3}) \\\\f "([\w ]{1,30})"[^{}]{0,50}\}{1,2}\s*)\{\\fldrslt(?:\\[a-z]+\d*|\s){0,30}\}'
)
# WordPad's way to number a paragraph, which would be taken for a bullet. Word's lists have an `\ls`.
_OLD_LIST_LABEL = re.compile(rb"\{\\pntext(?![a-z])(?!(?:(?!\\par\b).){0,400}?\\ls\d) ?", re.DOTALL)


def respelled(data: bytes, omissions: Omissions) -> bytes:
    def symbol(field: re.Match[bytes]) -> bytes:
        text = drawn_text(chr(int(field[2])), field[3].decode(), omissions)
        return rb"%s{\fldrslt %s}" % (field[1], escaped(text))

    # RTF has no UTF-8, but programs that fill in a template write it all the same.
    if not data.isascii():
        with suppress(UnicodeDecodeError):
            data.decode()
            data = re.sub(rb"[\x80-\xff]+", lambda found: escaped(found[0].decode()), data)
    return _OLD_LIST_LABEL.sub(b"{", _SYMBOL_FIELD.sub(symbol, data))


def escaped(text: str) -> bytes:
    units = struct.iter_unpack("<h", text.encode("utf-16-le"))
    return rb"{\uc0%s}" % b"".join(rb"\u%d " % unit for (unit,) in units)
