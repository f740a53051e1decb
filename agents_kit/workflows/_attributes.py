"""The arguments and attributes of an exception as JSON. They have no annotations, so each names its type."""

import base64
import json
import sys
from collections.abc import Callable, Iterator
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Any
from uuid import UUID

STAND_IN = "__agents_kit_stand_in__"
"""Marks a class that was made to stand for another of its name."""
_TYPE = "__agents_kit_type__"
_FORMS: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    bytes: (lambda it: base64.b64encode(it).decode(), base64.b64decode),
    datetime: (datetime.isoformat, datetime.fromisoformat),
    date: (date.isoformat, date.fromisoformat),
    timedelta: (timedelta.total_seconds, lambda it: timedelta(seconds=it)),
    Decimal: (str, Decimal),
    UUID: (str, UUID),
    Path: (str, Path),
}
_READERS = {kind.__name__: read for kind, (_, read) in _FORMS.items()}


def dump_attributes(value: Any) -> str:
    """Raises `TypeError` for what has no such form."""
    return json.dumps(value, default=_typed)


def load_attributes(text: str) -> Any:
    return json.loads(text, object_hook=_untyped)


def _typed(value: Any) -> dict[str, Any]:
    if isinstance(value, Enum):
        return {_TYPE: f"{type(value).__module__}:{type(value).__qualname__}", "value": value.value}
    for kind, (write, _) in _FORMS.items():
        if isinstance(value, kind):
            return {_TYPE: kind.__name__, "value": write(value)}
    raise TypeError(type(value).__name__)


def _untyped(found: dict[str, Any]) -> Any:
    if not isinstance(name := found.get(_TYPE), str):
        return found
    if name in _READERS:
        return _READERS[name](found["value"])
    kind = loaded_class(name, Enum)
    return next((it for it in kind or () if it.value == found["value"]), found["value"])


def loaded_class(name: str, base: type[Any]) -> Any:
    """The subclass of `base` that `module:qualname` names, if it is loaded. Nothing is imported."""
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    if isinstance(found, type) and issubclass(found, base):
        return found
    # It is local to a function, or its file is the script in one process and a module in the other.
    alike = [
        kind
        for kind in _subclasses(base)
        if kind.__qualname__ == path
        and (module in (kind.__module__, "__main__") or kind.__module__ == "__main__")
        if STAND_IN not in vars(kind)
    ]
    return alike[-1] if alike else None


def _subclasses(base: type[object]) -> Iterator[type]:
    for kind in type.__subclasses__(base):
        yield kind
        yield from _subclasses(kind)
