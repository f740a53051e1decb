"""Values that are safe to store and send: frozen models that fail with a kit error, text, JSON and ids."""

import hashlib
import json
import math
import os
import re
import secrets
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo

from _kit_core.errors import InvalidConfigError, InvalidInputError, KitError, NotFoundError


def well_formed(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot encode, and join the halves of split pairs."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def first_line(cause: object) -> str:
    """As much of an outside error as a one-line message can quote."""
    return str(cause).strip().partition("\n")[0][:300]


Held = TypeVar("Held")
Given = TypeVar("Given")
StrPath = str | os.PathLike[str]

if TYPE_CHECKING:

    class Coerced(Generic[Held, Given]):
        """A field that is given as one type and read as another, such as `Coerced[Path, StrPath]`.

        Type checkers take a constructor's parameter from `__set__`. At run time this is just `Held`.
        """

        def __get__(self, instance: object, owner: object = None) -> Held: ...
        def __set__(self, instance: object, value: Given) -> None: ...

    Items = Coerced[tuple[Held, ...], Sequence[Held]]
    """A tuple that may be given as a list."""
else:

    class Coerced:
        def __class_getitem__(cls, types):
            return types[0]

    Items = tuple[Held, ...]


def default(value: object) -> Any:
    """The default of a `Coerced` field, which type checkers would otherwise expect to be a descriptor."""
    return value


def describe_faults(error: ValidationError) -> str:
    """Put a validation error on one line, without the input, which may be large or secret."""
    faults = []
    for fault in error.errors(include_url=False, include_input=False):
        place = ".".join(map(str, fault["loc"]))
        cause = fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "tuple_type":  # `Items` are held as tuples, but written as lists.
            cause = "Input should be a list"
        faults.append(f"{place}: {cause}" if place else cause)
    return "; ".join(faults)


class Value(BaseModel):
    """A frozen value. Constructing a bad one raises `InvalidInputError`."""

    # Schemas are built on first use, which keeps imports quick.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, hide_input_in_errors=True)
    _error: ClassVar[type[KitError]] = InvalidInputError

    if not TYPE_CHECKING:  # Type checkers should see the signature that the fields give.

        def __init__(self, /, **fields: Any) -> None:
            try:
                self.__pydantic_validator__.validate_python(fields, self_instance=self)
            except ValidationError as error:
                known = type(self).model_fields
                remedy = None if fields.keys() <= known.keys() else f"It takes: {', '.join(known)}."
                raise self._error(
                    f"Invalid {type(self).__name__}: {describe_faults(error)}.", remedy
                ) from None

        # Tells pydantic that nested and JSON validation need not come through this method.
        __init__.__pydantic_base_init__ = True


class Positional(Value):
    """A value whose first field, apart from its `type`, may be given without its name."""

    if not TYPE_CHECKING:

        def __init__(self, first: Any = ..., /, **fields: Any) -> None:
            name = next(name for name in type(self).model_fields if name != "type")
            super().__init__(**({} if first is ... else {name: first}), **fields)

        __init__.__pydantic_base_init__ = True


class Config(Value):
    """A frozen setting. Constructing a bad one raises `InvalidConfigError`."""

    _error: ClassVar[type[KitError]] = InvalidConfigError


MAX_DEPTH = 85 if sys.platform == "win32" else 190
"""With the record around it, a value stays within what pydantic handles: 200 levels, or 97 on Windows."""
MAX_VALUES = 2_000_000
_TOO_LARGE: int = 10 ** (sys.int_info.default_max_str_digits - 1)

_CONTAINERS = (dict, list, tuple)
_STORED = object()


class TooManyValuesError(ValueError):
    """Each value takes up to a hundred bytes in memory, however few it takes as text."""


def stored_json(value: Value) -> bytes:
    """The bytes of `model_dump_json`, without its detour through text."""
    return value.__pydantic_serializer__.to_json(value, exclude_none=True)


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
        f"A {type(value).__name__} cannot be stored and read back ({cause:.200}).",
        "Use only JSON values and valid text.",
    )


def check_json(
    value: Any, *, max_depth: int = MAX_DEPTH, max_values: int = MAX_VALUES, exact: bool = True
) -> None:
    """Raise a `ValueError` that says what is wrong and what to do.

    Without `exact`, what JSON only changes is let through: NaN becomes null, and a key becomes text.
    """
    level, count, max_depth = [value], 1, min(max_depth, MAX_DEPTH)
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


_ID = re.compile(r"[a-z]+_[0-9a-f]{32}")
"""Ids are a kind and 32 hex digits, so they are safe in keys, paths and URLs."""

_last_tick = _last_moment = 0


def distinct_microseconds() -> int:
    """The time, but later with each call while the clock stands still, as Windows' does for 16 ms."""
    global _last_tick, _last_moment
    tick = time.time_ns() // 1000
    moment = _last_moment + 1 if tick == _last_tick else tick
    _last_tick, _last_moment = tick, moment
    return moment


def new_id(kind: str) -> str:
    """A fresh id. It starts with the time, so listings in id order are in order of creation."""
    return f"{kind}_{distinct_microseconds():014x}{secrets.token_hex(9)}"


def checked_id(kind: str, id: str) -> str:
    """A caller's id, once it is known to be fit for a key."""
    if not (isinstance(id, str) and id.startswith(f"{kind}_") and _ID.fullmatch(id)):
        raise NotFoundError(
            f"No {kind} has the id {id!r:.80}.", f"Pass an `id`, which looks like {kind}_0a1b..."
        )
    return id


def digest(*parts: str) -> str:
    """32 hex digits that stand for any texts, such as a user's name for something, inside a key."""
    return hashlib.sha256("\0".join(parts).encode("utf-8", "surrogatepass")).hexdigest()[:32]
