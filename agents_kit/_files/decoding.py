"""From bytes to text, whatever the encoding, and never from binary data."""

import codecs
import re
import unicodedata
from collections.abc import Iterator
from itertools import islice

from _kit_core.errors import InvalidInputError, UnsupportedError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_DECLARATION = re.compile(
    rb"(?:<meta[^>]+charset|<\?xml[^>]+encoding|^#.*coding) *[:=] *[\"']?([\w.-]+)", re.I | re.M
)
# Files are often labelled with a standard but written in Windows' extension of it.
_SUPERSETS = {
    "ascii": "cp1252",
    "iso8859-1": "cp1252",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
}
_SAMPLE_SIZE = 32_768
_FROM_NON_ASCII = re.compile(rb"[\x80-\xff][^\r\n]{0,200}[^\s]{0,4000}")
# What cp1252 seldom holds: long runs of accents, rare letters, and capitals or symbols inside a word.
_NOT_WESTERN = re.compile(
    rb"[\x80-\xff]{4}|[\xc0-\xff]{3}|[\x81\x8a\x8d-\x90\x9a\x9d-\x9f\xf0\xfd\xfe]|\xf8[\xe0-\xff]"
    rb"|[a-z][\xc0-\xd6\xd8-\xde]"
    rb"|[A-Za-z][\x80-\x84\x86-\x89\x8b\x98\x9b\xa1-\xac\xaf-\xb3\xb5\xb6\xb8-\xbf\xd7\xf7]+[A-Za-z]"
)
_RARE_CODE_PAGE = re.compile(r"cp7|cp8(?!50|66|74)|mac-(?!roman|cyrillic)|hp-|iso8859-(?:3|4|10|14|16)")
_WESTERN_HEAD_START = 0.035  # About the confidence that the detector has in a guess from names and numbers.
_CONTROL = frozenset({"Cc"})
_TEXT_CONTROLS = frozenset("\a\b\t\n\v\f\r\x1a\x1b\x85")


def decode_text(data: bytes, encoding: str | None = None) -> str:
    """Decode with the given encoding or a detected one, and end every line with a line feed."""
    text = _decode_as_told(data, encoding) if encoding else _decode_by_detection(data)
    return text.lstrip("\ufeff").replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def _binary() -> UnsupportedError:
    return UnsupportedError(
        "The file is binary, not text or a supported document. Convert it, or name it in .gitignore."
    )


def _decode_as_told(data: bytes, encoding: str) -> str:
    try:
        text = data.decode(encoding, "surrogatepass")
    except LookupError:
        raise InvalidInputError(f"Unknown encoding {encoding!r}. Use a name such as 'cp1252'.") from None
    except UnicodeError:
        raise InvalidInputError(
            f"The file is not text in the encoding {encoding}. Give another, or none to have it detected."
        ) from None
    if _is_junk(text, _CONTROL, tolerated=2):
        raise _binary()
    return text


def _decode_by_detection(data: bytes) -> str:
    for encoding in _likely_encodings(data):
        try:
            text = data.decode(encoding, "replace")
        except (LookupError, UnicodeError):  # A file may declare anything.
            continue
        # Random bytes are never UTF-8, but in other encodings they give unassigned and private characters.
        junk = _CONTROL if encoding == "utf-8" else _CONTROL | {"Cn", "Co"}
        tolerated = 2 if encoding == "utf-8" and "\0" not in text else 0
        if _is_intact(text, data, encoding) and not _is_junk(text, junk, tolerated=tolerated):
            return text
    raise _binary()


def _is_intact(text: str, data: bytes, encoding: str) -> bool:
    """Whether faults are so rare, as in a file that was cut short, that the encoding must be right."""
    faults = text.count("\ufffd")
    if not faults:
        return True
    if encoding != "utf-8" or data.startswith(codecs.BOM_UTF8):
        return faults <= max(1, len(text) // 500) and len(text) > 20
    faults -= data.count("\ufffd".encode())
    # A legacy code page, too, is right wherever it is ASCII, so only the other characters are evidence.
    return faults * 4 <= len(text) - len(text.encode("ascii", "ignore"))


def _is_junk(text: str, categories: frozenset[str], *, tolerated: int) -> bool:
    """Whether over 1% of the text's start and end are characters that nobody writes."""
    sample = text if len(text) <= 8192 else text[:4096] + text[-4096:]
    odd = set(sample) - _TEXT_CONTROLS
    junk = sum(sample.count(character) for character in odd if unicodedata.category(character) in categories)
    return junk > max(tolerated, len(sample) // 100)


def _likely_encodings(data: bytes) -> Iterator[str]:
    if marked := next((encoding for mark, encoding in _MARKS if data.startswith(mark)), None):
        yield marked
        return
    head = data[:_SAMPLE_SIZE]
    if b"\x1b$" in head and data.isascii():
        yield from _guesses(head)
    yield "utf-8"
    if b"\0" in head:
        yield from (guess for guess in _guesses(head) if guess.startswith(("utf-16", "utf-32")))
        return
    if declared := _declared_encoding(head):
        yield declared
    yield from _guesses(data if len(data) <= _SAMPLE_SIZE else _telling_lines(data) or head)


def _declared_encoding(head: bytes) -> str | None:
    declaration = _DECLARATION.search(head[:2048])
    try:
        name = codecs.lookup(declaration[1].decode()).name if declaration else None
    except LookupError:
        return None
    # A declaration that could be read as ASCII is not in UTF-16, and UTF-8 has been tried.
    return None if name is None or name.startswith("utf") else _SUPERSETS.get(name, name)


def _telling_lines(data: bytes) -> bytes:
    """The lines that are not ASCII, which may all come late in a long file."""
    lines = []
    for match in islice(_FROM_NON_ASCII.finditer(data), 200):
        before = re.split(rb"[\r\n]", data[max(0, match.start() - 80) : match.start()])[-1]
        lines.append(before + match[0])
    return b"\n".join(lines)[:_SAMPLE_SIZE]


def _guesses(sample: bytes) -> list[str]:
    import chardet

    ranked = chardet.detect_all(
        sample,
        ignore_threshold=True,
        encoding_era=chardet.EncodingEra.ALL & ~chardet.EncodingEra.MAINFRAME,
        compat_names=False,
    )
    scores = {guess["encoding"]: guess["confidence"] for guess in ranked if guess["encoding"]}
    scores |= {name: score / 2 for name, score in scores.items() if _RARE_CODE_PAGE.match(name)}
    # A few accents say little, so the commonest code page wins unless another is clearly better.
    if "cp1252" in scores and not _NOT_WESTERN.search(sample):
        scores["cp1252"] += _WESTERN_HEAD_START
    best = sorted(scores, key=scores.__getitem__, reverse=True)[:3]
    return [_SUPERSETS.get(codecs.lookup(name).name, name) for name in best]
