"""A spreadsheet's number as text: all its digits, with the currency or unit that its format shows."""

import math
import re
from collections.abc import Callable
from datetime import time
from functools import lru_cache, partial
from itertools import dropwhile

from xlrd.formatting import std_format_strings
from xlrd.xldate import xldate_as_datetime

_TOKEN = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].|General|[eE][-+]|.', re.IGNORECASE)
_DIGITS = frozenset({"0", "#", "?", "general"})
_DATE_LETTERS = frozenset("dmyhs")
_ELAPSED = re.compile(r"\[(?:h+|m+|s+)\]")
_CODE_START = re.compile(r"\w.*-")  # As in INV-0042.
_EAST_ASIAN_DATES = frozenset((*range(27, 37), *range(50, 59)))


def built_in_format(number: int) -> str:
    return "yyyy-mm-dd" if number in _EAST_ASIAN_DATES else std_format_strings.get(number, "General")


def stored_number(text: str) -> float | None:
    try:
        number = int(text) if len(text) < 30 and text.isdecimal() else float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def shown(value: float, number_format: str, *, from_1904: bool) -> str:
    writers = _writers(number_format[:255], from_1904)
    section = 1 if value < 0 else 2 if value == 0 else 0
    return writers[section if section < len(writers) else 0](value)


@lru_cache(maxsize=1024)
def _writers(number_format: str, from_1904: bool) -> list[Callable[[float], str]]:
    """A format has a section for positive numbers, and may have one for negative numbers and one for zero."""
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(number_format):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    if any(token.startswith(("[<", "[>", "[=")) for token in sections[0]):
        # Its sections are for ranges of numbers, so only what all of them show is sure to apply.
        sections = [[token for token in sections[0] if token != "," and all(token in s for s in sections)]]
    if len(sections) > 2 and not _word(sections[2]):  # A dash for zero says less than the number.
        del sections[2:]
    return [_writer(section, from_1904, is_negative=n == 1) for n, section in enumerate(sections[:3])]


def _word(tokens: list[str]) -> str:
    """What a section such as "Yes" shows in place of the number."""
    is_fixed = all(token[0] in '"\\[_* ' for token in tokens)
    return text if is_fixed and any(map(str.isalpha, text := _literal(tokens).strip())) else ""


def _writer(tokens: list[str], from_1904: bool, *, is_negative: bool) -> Callable[[float], str]:
    codes = [token.lower() for token in tokens]
    if any(map(_ELAPSED.fullmatch, codes)):
        return _duration
    if word := _word(tokens):
        return lambda _: word
    digits = [index for index, code in enumerate(codes) if code in _DIGITS]
    if _DATE_LETTERS.intersection(codes[: digits[0]] if digits else codes):
        return partial(_moment, from_1904=from_1904)
    if not digits:
        return _digits
    before, pattern, after = tokens[: digits[0]], tokens[digits[0] : digits[-1] + 1], tokens[digits[-1] + 1 :]
    if after[:1] == ["/"]:  # The fixed denominator of a fraction, as in "# ?/8".
        after = list(dropwhile(str.isdecimal, after[1:]))
    prefix, suffix = (_unsigned(_literal(side)) for side in (before, after))
    if not is_negative and _CODE_START.fullmatch(_literal(before)):
        prefix = _literal(before)
    # Commas after the digits divide by a thousand each, which matters only if a unit says so.
    thousands = after.count(",") if any(map(str.isalpha, suffix)) else 0
    scale = (100 if "%" in tokens else 1) / 1000**thousands
    mask = "".join(token.strip('\\"') for token in pattern)
    return partial(_amount, prefix=prefix.lstrip(), suffix=suffix.rstrip(), scale=scale, mask=mask)


def _unsigned(text: str) -> str:
    """Without the dash or bracket that marks a negative number, which gets a minus in any format."""
    if text.count("(") != text.count(")"):
        text = text.replace("(", "").replace(")", "")
    return re.sub(r"^[-+ ]+$|^[-+]|-$", "", text)


def _literal(tokens: list[str]) -> str:
    texts = []
    for token in tokens:
        if token.startswith("[$"):  # A currency and a locale, as in [$€-407].
            texts.append(token[2:-1].partition("-")[0])
        elif token[0] in '"\\':
            texts.append(token[1:].removesuffix('"'))
        elif token[0] not in "[_*,.@":
            texts.append(token)
    return "".join(texts)


def _digits(value: float) -> str:
    return str(value) if isinstance(value, int) else f"{value:.15g}"  # Excel keeps 15 digits.


def _amount(value: float, *, prefix: str, suffix: str, scale: float, mask: str) -> str:
    text = _digits(abs(value) if scale == 1 else abs(value) * scale)
    # Such as a postcode with its leading zeros.
    if text.isdecimal() and not mask.strip("0- ") and len(text) <= mask.count("0"):
        digits = iter(text.zfill(mask.count("0")))
        text = "".join(next(digits) if character == "0" else character for character in mask)
    return f"{'-' * (value < 0)}{prefix}{text}{suffix}"


def _duration(days: float) -> str:
    minutes, seconds = divmod(round(abs(days) * 86400), 60)
    return f"{'-' * (days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def _moment(days: float, *, from_1904: bool) -> str:
    try:
        moment = xldate_as_datetime(days, from_1904)
    except (OverflowError, ValueError):
        return _digits(days)
    if 0 <= days < 1:
        return str(moment.time())
    return str(moment.date() if moment.time() == time() else moment)
