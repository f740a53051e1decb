"""Values as JSON, by their annotations. What cannot be stored raises a `ValueError` that says why."""

import copy
import itertools
import json
from collections.abc import Iterable, Iterator
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from _kit_core.values import describe_faults, digest, first_line

MAX_CHARACTERS = 8_000_000
_CONFIG = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants")
_ATOMS = frozenset({str, int, float, bool, type(None)})
_MASKED = '"**********"'
"""What pydantic writes in place of a `SecretStr`."""


class MisfitError(ValueError):
    """A fault that JSON values or an annotation would not mend. Its text follows the value's name."""

    def __init__(self, fault: str, remedy: str) -> None:
        super().__init__(fault)
        self.remedy = remedy


class Codec:
    def __init__(self, annotation: Any) -> None:
        self._adapter = _adapter_of(annotation)

    def coerce(self, value: Any) -> Any:
        try:
            return self._adapter.validate_python(value, by_name=True)
        except ValidationError as error:
            raise MisfitError(
                f"is a {type(value).__name__} that does not fit its annotation ({cause_of(error)})",
                "Correct the value or the annotation.",
            ) from None

    def own_copy(self, value: Any) -> Any:
        """For a step, whose changes to an argument would be missing when its result is replayed."""
        value = self.coerce(value)
        if type(value) in _ATOMS:
            return value
        try:
            return copy.deepcopy(list(value) if isinstance(value, Iterator) else value)
        except TypeError:  # Its message speaks of pickling.
            raise ValueError(f"a {type(value).__name__} cannot be copied") from None

    def dump(self, value: Any) -> str:
        """Its JSON, which is known to load."""
        value = self.coerce(value)
        text = self._adapter.dump_json(value, by_alias=False, round_trip=True, warnings=False).decode()
        if len(text) > MAX_CHARACTERS:
            raise ValueError(f"it has over {MAX_CHARACTERS:,} characters of JSON; pass a reference to it")
        loaded = self.load(text)
        if _MASKED in text and loaded != value:
            raise ValueError("it holds a secret, which is never stored; read that where it is needed")
        if loaded != value and (change := _change_of(value, loaded)):
            raise MisfitError(
                f"would change by being stored: {change}",
                "Give each class of a union a Literal field of its own, and have validators leave a value "
                "that they have passed as it is.",
            )
        return text

    def load(self, text: str) -> Any:
        return self._adapter.validate_json(text, by_alias=False, by_name=True)

    def plain(self, value: Any) -> Any:
        """As JSON values that are the same in every process."""
        if type(value) in _ATOMS:
            return value
        return _canonical(self._adapter.dump_python(value, by_alias=False, warnings=False))


def _change_of(before: Any, after: Any) -> str | None:
    """How a value's meaning differs once it is read back. Plain JSON or a base class in its place is none."""
    kind = type(before)
    if kind in _ATOMS:
        is_changed = kind is type(after) and repr(before) != repr(after)  # NaN equals nothing.
        return f"a validator alters its {kind.__name__} each time" if is_changed else None
    if _has_class(before) and _has_class(after) and not isinstance(before, type(after)):
        return f"a {kind.__name__} would come back as a {type(after).__name__}"
    return next(filter(None, itertools.starmap(_change_of, _pairs(before, after))), None)


def _has_class(value: Any) -> bool:
    return isinstance(value, BaseModel | Enum) or is_dataclass(value)


def _pairs(before: Any, after: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(before, list | tuple) and isinstance(after, list | tuple):
        return zip(before, after, strict=False)
    if isinstance(before, dict) and isinstance(after, dict):
        return ((item, after[key]) for key, item in before.items() if key in after)
    if isinstance(after, BaseModel):
        names = [name for name, field in type(after).model_fields.items() if not field.exclude]
    else:
        names = [field.name for field in fields(after)] if is_dataclass(after) else []
    return ((getattr(before, name, None), getattr(after, name, None)) for name in names)


def digest_of(plain: Any) -> str:
    return digest(_ENCODER.encode(plain))


def cause_of(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "it nests too deeply"
    return f"{describe_faults(error) if isinstance(error, ValidationError) else first_line(error):.300}"


_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"))


def _canonical(value: Any) -> Any:
    """Above all, the order of a set differs from process to process."""
    if type(value) in _ATOMS:
        return value
    if isinstance(value, dict):
        return {_key(key): _canonical(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_canonical(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(_canonical, value), key=_ENCODER.encode)
    return to_jsonable_python(value, bytes_mode="base64")


def _key(key: Any) -> str:
    plain = _canonical(key)
    return plain if isinstance(plain, str) else _ENCODER.encode(plain)


def _adapter_of(annotation: Any) -> TypeAdapter[Any]:
    try:
        hash(annotation)
    except TypeError:
        return _new_adapter(annotation)
    return _known_adapter(annotation)


def _new_adapter(annotation: Any) -> TypeAdapter[Any]:
    try:
        try:
            return TypeAdapter(annotation, config=_CONFIG)
        except PydanticUserError as error:
            if error.code != "type-adapter-config-unused":  # A model or dataclass brings its own.
                raise
            return TypeAdapter(annotation)
    except PydanticUserError as error:
        name = getattr(annotation, "__name__", annotation)
        reason = "" if error.code == "schema-for-unknown-type" else f": {first_line(error.message)}"
        raise ValueError(f"{name} has no form in JSON{reason}") from None


_known_adapter = lru_cache(maxsize=1024)(_new_adapter)
ANY = Codec(Any)
