"""Which free-form values can be stored as JSON, read back the same, and held in memory."""

import math
import sys
from typing import Any

MAX_DEPTH = 190
"""With the record around it, a value stays within the 200 levels that pydantic's parser reads."""
MAX_VALUES = 100_000
_TOO_LARGE: int = 10 ** (sys.int_info.default_max_str_digits - 1)


def check_json(
    value: Any, *, max_depth: int = MAX_DEPTH, max_values: int = MAX_VALUES, exact: bool = True
) -> int:
    """Count the values within `value`, or raise a `ValueError` that says what is wrong and what to do.

    Without `exact`, what JSON only changes is let through: NaN becomes null, and a key becomes text.
    """
    level, count = [value], 1
    for depth in range(max_depth + 1):
        below: list[Any] = []
        for item in level:
            if not isinstance(item, dict | list | tuple):
                _check_scalar(item, exact)
                continue
            if depth == max_depth:
                raise ValueError(f"it nests deeper than {max_depth} levels; flatten it")
            if (count := count + len(item)) > max_values:
                raise ValueError(f"it holds over {max_values:,} values; pass a reference to the data")
            if isinstance(item, dict):
                _check_keys(item, exact)
            below += item.values() if isinstance(item, dict) else item
        if not (level := below):
            break
    return count


def _check_keys(mapping: dict[Any, Any], exact: bool) -> None:
    for key in mapping:
        if exact and not isinstance(key, str):
            raise ValueError(f"it has a key of the type {type(key).__name__}; use text for keys")
        _check_scalar(key, exact)


def _check_scalar(item: object, exact: bool) -> None:
    if isinstance(item, str):
        try:
            if not item.isascii():
                item.encode()
        except UnicodeEncodeError:
            raise ValueError("it holds a lone surrogate; remove it") from None
    elif isinstance(item, float):
        if exact and not math.isfinite(item):
            raise ValueError(f"it holds the number {item}, which JSON lacks; use None or text")
    elif isinstance(item, int) and abs(item) >= _TOO_LARGE:
        raise ValueError("it holds an integer of thousands of digits; pass it as text")
