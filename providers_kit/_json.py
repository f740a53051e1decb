"""JSON: quick encoding that survives lone surrogates, and merging."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic_core import PydanticSerializationError, from_json, to_json

from _kit_core.errors import InvalidInputError
from _kit_core.values import well_formed


def dumps(value: Any) -> bytes:
    try:
        return to_json(value, inf_nan_mode="null")
    except (PydanticSerializationError, UnicodeError):
        try:
            return well_formed(json.dumps(value, ensure_ascii=False, separators=(",", ":"))).encode()
        except (TypeError, ValueError) as error:
            raise InvalidInputError(f"The request is not JSON: {error}.", "Pass only JSON values.") from None


def loads(data: bytes | str) -> Any:
    """Parse JSON, or raise `ValueError`."""
    try:
        return from_json(data)
    except (ValueError, TypeError):
        try:
            return json.loads(data if isinstance(data, str) else data.decode(errors="replace"), strict=False)
        except RecursionError:
            raise ValueError("The JSON is nested too deeply.") from None


def merged(base: Mapping[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    """`extra` laid over `base`. Objects that both have are merged in turn."""
    result = dict(base)
    for key, value in extra.items():
        both_objects = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        result[key] = merged(base[key], value) if both_objects else value
    return result
