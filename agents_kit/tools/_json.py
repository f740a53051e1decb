"""Writing a tool's result as JSON, with the tables, arrays and numbers of data libraries in full."""

import dataclasses
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json, to_jsonable_python

from agents_kit.tools._tables import Rows, converter_for

_SCALARS = frozenset({str, int, float, bool, type(None)})
_COLLECTIONS = (list, tuple, set, frozenset, deque)
_QUICK_ITEMS = 5_000
_CELLS_PER_SLICE = 5_000
_STRING_OR_CONSTANT = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"|NaN|-?Infinity')
_CONSTANTS = {"NaN": "null", "Infinity": '"Infinity"', "-Infinity": '"-Infinity"'}


def is_slow_to_write(value: Any) -> bool:
    """Whether it holds a table or an array, or so much that it might."""
    pending, seen = [value], 0
    while pending:
        if type(item := pending.pop()) in _SCALARS:
            continue
        if converter_for(item):
            return True
        members = _members(item)
        if (seen := seen + len(members)) > _QUICK_ITEMS:
            return True
        pending += members
    return False


def _members(value: Any) -> Any:
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, _COLLECTIONS) else _fields(value).values()


def _fields(value: Any) -> dict[str, Any]:
    if isinstance(value, BaseModel):
        return dict(value)
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return {}


def json_text(value: Any, limit: int) -> str:
    """Valid JSON. Tables are read no further than it takes to pass `limit` characters."""
    if isinstance(value, Iterator):  # It may have to be read twice.
        value = list(value)
    try:
        text = to_json(value, fallback=_Reader(limit).foreign).decode()
    except ValueError:
        # pandas' NaT passes for a datetime, so it never reaches the fallback.
        if not is_slow_to_write(value):
            raise
        reader = _Reader(limit)
        text = to_json(reader.plain(value), fallback=reader.foreign).decode()
    if "NaN" in text or "Infinity" in text:  # JSON has no such numbers.
        return _STRING_OR_CONSTANT.sub(lambda found: _CONSTANTS.get(found[0], found[0]), text)
    return text


class _Reader:
    """Turns the values of data libraries into Python's own."""

    def __init__(self, room: int) -> None:
        self._room = room

    def foreign(self, value: Any) -> Any:
        return self.plain(value) if converter_for(value) else str(value)

    def plain(self, value: Any) -> Any:
        if type(value) in _SCALARS:
            return value
        if convert := converter_for(value):
            if (value := convert(value)) is None or converter_for(value):
                return value  # A subclass of one of Python's types, such as a Timestamp.
            return self._read(value) if isinstance(value, Rows) else self.plain(value)
        if isinstance(value, dict):
            return {self.plain(key) if _is_key(key) else str(key): self.plain(v) for key, v in value.items()}
        if isinstance(value, _COLLECTIONS):
            return [self.plain(item) for item in value]
        if isinstance(value, bytes):
            return value.decode(errors="backslashreplace")
        if isinstance(value, Decimal) and value.is_nan():
            return None
        return self._record(value) if _fields(value) else value

    def _record(self, value: Any) -> Any:
        with suppress(TypeError, ValueError):  # A model's own serializers come first.
            return to_jsonable_python(value, fallback=self.foreign)
        return self.plain(value.model_dump(by_alias=True) if isinstance(value, BaseModel) else _fields(value))

    def _read(self, rows: Rows) -> Any:
        """A slice at a time, which lets other threads run and leaves unread what would be cut anyway."""
        read: list[Any] = []
        step = max(1, _CELLS_PER_SLICE // max(1, rows.width))
        while len(read) < rows.count and self._room >= 0:
            room = self._room
            part = self.plain(rows.slice(len(read), len(read) + step))
            self._room = room - len(to_json(part, fallback=str).decode())
            read += part
        note = f"[{rows.count - len(read):,} more rows were cut.]"
        if rows.labelled:
            return self.plain(dict(read)) | ({"...": note} if len(read) < rows.count else {})
        return [*read, note] if len(read) < rows.count else read


def _is_key(key: Any) -> bool:
    return not isinstance(key, Iterable) or isinstance(key, str)
