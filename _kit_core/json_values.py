"""Which free-form values can be stored as JSON, read back the same, and held in memory."""

import json
import math
import sys
from typing import Any

from pydantic import ValidationError, ValidationInfo

from _kit_core.errors import InvalidInputError
from _kit_core.text import first_line
from _kit_core.values import describe_faults

MAX_DEPTH = 190
"""With the record around it, a value stays within the 200 levels that pydantic's parser reads."""
MAX_VALUES = 2_000_000
_TOO_LARGE: int = 10 ** (sys.int_info.default_max_str_digits - 1)

_CONTAINERS = (dict, list, tuple)
_STORED = object()


class TooManyValuesError(ValueError):
    """Each value takes up to a hundred bytes in memory, however few it takes as text."""


def read_stored(validator: Any, data: bytes) -> Any:
    """Validate stored JSON with a pydantic validator. It may be older than the limits, so none applies."""
    try:
        return validator.validate_json(data, context=_STORED)
    except ValidationError as refusal:
        if not any("recursion limit" in fault["msg"] for fault in refusal.errors(include_input=False)):
            raise
        try:
            deep = json.loads(data)
        except (ValueError, RecursionError):
            raise refusal from None
    return validator.validate_python(deep, context=_STORED)


def is_stored(info: ValidationInfo) -> bool:
    """Whether a field's validator is called by `read_stored`."""
    return info.context is _STORED


def unstorable(value: object, error: ValueError) -> InvalidInputError:
    cause = describe_faults(error) if isinstance(error, ValidationError) else first_line(error)
    return InvalidInputError(
        f"A {type(value).__name__} cannot be stored and read back ({cause:.200}). "
        "Use only JSON values and valid text."
    )


def check_json(
    value: Any, *, max_depth: int = MAX_DEPTH, max_values: int = MAX_VALUES, exact: bool = True
) -> None:
    """Raise a `ValueError` that says what is wrong and what to do.

    Without `exact`, what JSON only changes is let through: NaN becomes null, and a key becomes text.
    """
    level, count = [value], 1
    for depth in range(max_depth + 1):
        below: list[Any] = []
        for item in level:
            if not isinstance(item, _CONTAINERS):
                _check_scalar(item, exact)
                continue
            if depth == max_depth:
                raise ValueError(f"it nests deeper than {max_depth} levels; flatten it")
            if (count := count + len(item)) > max_values:
                raise TooManyValuesError(f"it holds over {max_values:,} values; pass a reference to the data")
            if isinstance(item, dict):
                _check_keys(item, exact)
            below += item.values() if isinstance(item, dict) else item
        if not (level := below):
            return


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
