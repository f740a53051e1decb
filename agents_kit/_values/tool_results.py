"""What a tool returns, as a result and then as the message that is stored."""

import dataclasses
import re
from collections import deque
from collections.abc import Callable, ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from contextlib import suppress
from decimal import Decimal
from typing import Any

from pydantic import BaseModel, Field
from pydantic_core import from_json, to_json, to_jsonable_python

from _kit_core.values import Items, Value, default, well_formed
from agents_kit._values.tables import Rows, converter_for
from providers_kit import Content, Image, Text, ToolCall, ToolMessage
from providers_kit._messages import MAX_IMAGE_DATA

MAX_RESULT_CHARACTERS = 8_000_000


class ToolError(Exception):
    """Raise it in a tool to give the model exactly this message as an error result."""

    __module__ = "agents_kit"  # For tracebacks.


class ToolResult(Value):
    """What a tool returns when text, an image or a JSON value does not say enough."""

    content: Items[Content] = default(())
    """The texts and images that the model is given, in order."""
    is_error: bool = False
    """Tells the model that the call failed. The run goes on."""
    outcome_unknown: bool = False
    """Set it if the tool cannot tell whether it had its effect, as when a connection dropped."""
    end_run: bool = False
    """Ends the run once this reply's other calls have finished, with this result as its output."""


class ToolFault(ToolResult):
    """The result of a tool that crashed, hung or lost its server, as against an error that it meant."""

    is_error: bool = True
    error: Any = Field(default=None, repr=False, exclude=True)
    """The exception that it raised, if it did."""


def result_of(value: Any) -> ToolResult:
    """What a function returned, as a result: text and images as they are, and anything else as JSON."""
    if isinstance(value, ToolResult):
        return value
    parts = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(part, Text | Image) for part in parts):
        return ToolResult(
            content=tuple(part if isinstance(part, Text | Image) else _text(part) for part in parts)
        )
    return ToolResult(content=(_text(value),))


def error_result(message: str, *, outcome_unknown: bool = False) -> ToolResult:
    return ToolResult(content=(Text(text=message),), is_error=True, outcome_unknown=outcome_unknown)


def _text(value: Any) -> Text:
    if isinstance(value, str):
        return Text(text=value)
    try:
        return Text(text=json_text(value, MAX_RESULT_CHARACTERS))
    except Exception:  # The tool has had its effect, so even an odd value is better than an error.
        return Text(text=repr(value))


def unknown_outcome(cause: str) -> ToolResult:
    text = (
        f"Tool outcome unknown: {cause}. It may or may not have had its effect, and was not run again. "
        "Check before repeating it."
    )
    return ToolFault(content=(Text(text=text),), outcome_unknown=True)


def result_message(call: ToolCall, result: ToolResult, redact: Callable[[str], str] = str) -> ToolMessage:
    """A result as the message that is stored: redacted first, then held to the size limit."""
    content: list[Content] = []
    room, image_room = MAX_RESULT_CHARACTERS, MAX_IMAGE_DATA
    for part in result.content:
        if not isinstance(part, Text):
            fits, image_room = len(part.data) <= image_room, image_room - len(part.data)
            content.append(part if fits else Text(text="[Left out: a result may hold 24 MB of images.]"))
            continue
        if (text := redact(part.text)) != part.text:
            part = Text(text=text)
        if len(text) > room:
            marker = f"[Cut: a result may hold {MAX_RESULT_CHARACTERS:,} characters.]"
            content.append(Text(text=f"{text[:room]}\n{marker}"))
            break
        content.append(part)
        room -= len(text)
    return ToolMessage(
        call_id=call.id,
        name=call.name,
        content=tuple(content),
        is_error=result.is_error or result.outcome_unknown,
        outcome_unknown=result.outcome_unknown,
    )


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


class Unwind(BaseException):
    """Leaves a tool without a result, so that it runs again later. `except Exception` does not catch it."""

    def __init__(self, error: Exception | None = None) -> None:
        self.error = error
