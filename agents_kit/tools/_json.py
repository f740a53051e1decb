"""Writing a tool's result as JSON, with the tables, arrays and numbers of data libraries in full."""

import dataclasses
import re
from collections import deque
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from contextlib import suppress
from decimal import Decimal
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json, to_json, to_jsonable_python

from _kit_core.text import well_formed
from agents_kit.tools._tables import Rows, converter_for

_SCALARS = frozenset({str, int, float, bool, type(None)})
_COLLECTIONS = (list, tuple, set, frozenset, deque, KeysView, ValuesView, ItemsView)
_QUICK_ITEMS = 5_000
_CELLS_PER_SLICE = 20_000
_MIN_ROWS_PER_SLICE = 32  # Each slice costs something for every column.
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
    if isinstance(value, Mapping):
        return value.values()
    return value if isinstance(value, _COLLECTIONS) else _fields(value).values()


def _fields(value: Any) -> dict[str, Any]:
    if isinstance(value, BaseModel):
        return vars(value) | (value.model_extra or {})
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
        known = converter_for(value) or isinstance(value, (Mapping, *_COLLECTIONS))
        return self.plain(value) if known else str(value)

    def plain(self, value: Any) -> Any:
        if type(value) in _SCALARS:
            return well_formed(value) if isinstance(value, str) else value
        if convert := converter_for(value):
            if (converted := convert(value)) is value:  # A Timestamp, say, is a datetime already.
                return value
            return self._read(converted) if isinstance(converted, Rows) else self.plain(converted)
        if isinstance(value, Mapping):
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
        step = max(_MIN_ROWS_PER_SLICE, _CELLS_PER_SLICE // max(1, rows.width))
        done = 0
        while done < rows.count and self._room >= 0:
            room = self._room  # Arrays in the cells take from it too, and must not count twice.
            part = self.plain(rows.slice(done, done + step))
            done += step
            text = to_json(dict(part) if rows.labelled else part, fallback=str).decode()
            self._room = room - len(text)
            # Writing the whole holds the GIL, and is quickest once times and the like are text.
            read += from_json(text).items() if rows.labelled else from_json(text)
        note = f"[{rows.count - done:,} more rows were cut.]"
        if rows.labelled:
            return dict(read) | ({"...": note} if done < rows.count else {})
        return [*read, note] if done < rows.count else read


def _is_key(key: Any) -> bool:
    return not isinstance(key, Iterable) or isinstance(key, str)
