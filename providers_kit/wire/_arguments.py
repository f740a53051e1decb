"""Reads tool arguments and calls as small models really write them."""

import json
import math
import re
from collections.abc import Collection
from typing import Any

from _kit_core.values import well_formed
from providers_kit._json import loads

_MAX_DEPTH = 64
_MAX_REPAIR_CHARACTERS = 50_000  # Repair is slow, and runs on the event loop.
_WRAPPING = re.compile(r"\A(?:```(?:json|tool_call)?|<tool_call>)|(?:```|</tool_call>)\Z")
_STRING = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'""", re.DOTALL)
_CALL_OPENINGS = tuple(
    f'{wrapper}{bracket}{{"{key}"'
    for wrapper in ("", "```", "```json", "```tool_call", "<tool_call>")
    for bracket in ("", "[")
    for key in ("name", "type", "function", "arguments", "parameters")
)


def read_arguments(raw: Any) -> dict[str, Any] | None:
    """The object that `raw` is or spells, repaired if need be. `None` if that would take guessing."""
    try:
        for _ in range(2):  # Some models encode the object twice.
            if isinstance(raw, str):
                raw = _parse(raw)
        if raw is None or raw == []:
            return {}
        return _storable(raw, _MAX_DEPTH) if isinstance(raw, dict) else None
    except (ValueError, RecursionError):
        return None


def is_whole_json(text: str) -> bool:
    try:
        loads(text)
    except ValueError:
        return False
    return True


def opens_call(text: str, offered: Collection[str]) -> bool | None:
    """Whether a reply starts like a call written as text, or `None` while it is too short to tell."""
    start = "".join(text.split())
    if start.startswith(_CALL_OPENINGS):
        before, _, value = start.partition("{")[2].partition('"name"')
        if before:  # The name comes later.
            return True
        return _starts_with(value, tuple(f':"{name}"' for name in offered))
    return _starts_with(start, _CALL_OPENINGS)


def calls_in_text(text: str, offered: Collection[str]) -> list[tuple[str, Any]]:
    """The names and arguments in a reply that is nothing but calls to offered tools."""
    try:
        value = loads(_unwrap(text))
    except ValueError:
        return []
    calls = []
    for item in value if isinstance(value, list) else [value]:
        match item.get("function", item) if isinstance(item, dict) else None:
            case {"name": str(name), "arguments": given} | {"name": str(name), "parameters": given} if (
                name in offered and isinstance(given, dict | str) and "description" not in item
            ):
                calls.append((name, given))
            case _:
                return []
    return calls


def _starts_with(text: str, openings: tuple[str, ...]) -> bool | None:
    if text.startswith(openings):
        return True
    return None if any(opening.startswith(text) for opening in openings) else False


def _unwrap(text: str) -> str:
    return _WRAPPING.sub("", text.strip()).strip()


def _parse(text: str) -> Any:
    try:
        return loads(text)
    except ValueError:
        text = _unwrap(text)
    if not text or is_whole_json(text):
        return loads(text or "{}")
    if len(text) > _MAX_REPAIR_CHARACTERS or not _is_repairable(text):
        raise ValueError("The arguments are cut off or ambiguous.")
    import json_repair

    repaired = json_repair.loads(text)
    if not repaired:
        raise ValueError("Nothing is left of the arguments.")
    return repaired


def _is_repairable(text: str) -> bool:
    """Whether only syntax is wrong. Repair would also finish half a path, or pick one of two objects."""
    skeleton = "".join(_STRING.sub("0", text).split())
    if not skeleton.startswith("{") or ":" not in skeleton or re.search(r"}{|:[,}]|\.\.\.", skeleton):
        return False
    if skeleton.endswith("}"):
        return '"' not in skeleton and skeleton.count("[") == skeleton.count("]")
    last_value = r":(-?[\d.]+|true|false|null)$|]$"
    return not re.search("[\"']", skeleton) and re.search(last_value, skeleton) is not None


def _storable(value: Any, depth: int) -> Any:
    if depth < 0 or (isinstance(value, float) and not math.isfinite(value)):
        raise ValueError("JSON stores cannot hold this value.")
    if isinstance(value, dict):
        return {well_formed(key): _storable(item, depth - 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_storable(item, depth - 1) for item in value]
    return well_formed(value) if isinstance(value, str) else value


def as_written(raw: Any) -> str:
    """Unreadable arguments as text, to show the model what it sent."""
    return well_formed(raw if isinstance(raw, str) else json.dumps(raw, ensure_ascii=False))
