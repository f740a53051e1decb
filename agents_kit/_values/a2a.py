"""What agents-kit puts in A2A's free-form fields. The server and the tool both read and write it."""

import json
from typing import Any, Literal

from pydantic import StrictBool

from _kit_core.values import Value

DEPTH = "remote_depth"
"""In a message's metadata and a run's context: how many calls between agents have led to it."""

_LARGEST_EXACT = 2**53
_DEEPEST = 20


class Asking(Value, extra="ignore"):
    """The data part of an `input-required` status."""

    interaction_id: str
    kind: Literal["approval", "question"]
    title: str
    tool: str | None = None
    arguments: dict[str, Any]
    response_schema: dict[str, Any] | None = None


class Reply(Value):
    """The data part that decides an approval or answers a question."""

    interaction_id: str | None = None
    approved: StrictBool | None = None
    reason: str | None = None
    answer: Any = None


class Caveats(Value, extra="ignore"):
    """The metadata of a task."""

    may_resume: bool = False
    """A fault stopped the run, and a worker or a repeat of its message may take it up again."""
    unknown_outcomes: list[str] | None = None
    """The names of the tools that started, but whose result is not known."""


def to_protobuf_json(value: Any, depth: int = 0) -> Any:
    """Protobuf rounds large integers and refuses deep nesting, so such values are given as JSON text."""
    if isinstance(value, dict | list) and depth >= _DEEPEST:
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, dict):
        return {name: to_protobuf_json(item, depth + 1) for name, item in value.items()}
    if isinstance(value, list):
        return [to_protobuf_json(item, depth + 1) for item in value]
    return str(value) if isinstance(value, int) and abs(value) > _LARGEST_EXACT else value


def from_protobuf_json(value: Any) -> Any:
    """Protobuf holds every number as a float. Whole ones become integers again."""
    if isinstance(value, dict):
        return {name: from_protobuf_json(item) for name, item in sorted(value.items())}
    if isinstance(value, list):
        return [from_protobuf_json(item) for item in value]
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) <= _LARGEST_EXACT
    return int(value) if is_whole else value
