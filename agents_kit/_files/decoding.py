"""From bytes to text, whatever the encoding, and never from binary data."""

import re
from contextlib import suppress
from typing import NamedTuple

from _kit_core.errors import InvalidInputError, UnsupportedError

# What people save text in. Each rarer code page would win some short files from the usual ones.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "utf-32", "utf-32-be", "utf-32-le"),
    *("big5hkscs", "cp932", "cp949", "euc_jis_2004", "gb18030", "iso2022_jp_2"),
    *("cp850", "cp866", "cp874", *(f"cp{number}" for number in range(1250, 1259))),
    *("iso8859-1", "iso8859-2", "iso8859-5", "koi8-r", "koi8-u", "mac-cyrillic", "mac-roman"),
)
_CONTROL = re.compile("[\x00-\x06\x0e-\x19\x1c-\x1f\x7f-\x84\x86-\x9f]")
_NO_MERE_ACCENTS = re.compile(rb"[\x80-\xff]{4}")
_SAMPLE_CHARACTERS = 4096
_LEAST_CONFIDENCE = 0.2


class Decoded(NamedTuple):
    text: str
    """Every line ends with a line feed."""
    warning: str | None = None


def decode_text(data: bytes, encoding: str | None = None) -> Decoded:
    """Decode with the given encoding, or else the one that chardet finds. This blocks."""
    text, warning = _as_given(data, encoding) if encoding else _as_detected(data)
    text = text.lstrip("\ufeff").replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return Decoded(text, warning)


def _as_given(data: bytes, encoding: str) -> Decoded:
    try:
        text = data.decode(encoding, "surrogatepass")
    except LookupError:
        raise InvalidInputError(f"Unknown encoding {encoding!r}.", "Use a name such as 'cp1252'.") from None
    except UnicodeError:
        raise InvalidInputError(
            f"The file is not text in the encoding {encoding}.", "Give another, or none to have it detected."
        ) from None
    # A code page decodes any bytes, and one encoding is given for a whole folder.
    sample = text[:_SAMPLE_CHARACTERS] + text[_SAMPLE_CHARACTERS:][-_SAMPLE_CHARACTERS:]
    if len(_CONTROL.findall(sample)) > max(2, len(sample) // 100):
        raise _binary()
    return Decoded(text)


def _as_detected(data: bytes) -> Decoded:
    import chardet

    found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS, compat_names=False)
    if (encoding := found["encoding"]) is None:  # It takes "BMW" for a bitmap, and a coloured log for data.
        try:
            return _as_given(data, "utf-8")
        except InvalidInputError:
            raise _binary() from None
    if encoding.startswith("utf-16") and data.count(0) * 10 < len(data):
        with suppress(InvalidInputError, UnsupportedError):  # One stray NUL makes short UTF-8 look like this.
            return _as_given(data, "utf-8")
    if encoding == "iso8859-1":  # As in browsers, this name stands for Windows' extension of it.
        encoding = "cp1252"
    text = data.decode(encoding, "replace")  # A file that was cut short may end inside a character.
    # A few accents give little confidence in any code page, but cp1252 is then nearly always right.
    is_likely = not data or (encoding == "cp1252" and not _NO_MERE_ACCENTS.search(data))
    if found["confidence"] < _LEAST_CONFIDENCE and not is_likely:
        doubt = f"Its encoding is unclear and was taken as {encoding}. If that is wrong, give the encoding."
        return Decoded(text, doubt)
    return Decoded(text)


def _binary() -> UnsupportedError:
    return UnsupportedError(
        "The file looks binary, not like text or a supported document.",
        "Convert it or name it in .gitignore, or give its encoding if it is text.",
    )
