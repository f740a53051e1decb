"""The parts of a request as JSON without credentials, and back."""

import json
from collections.abc import Callable
from functools import cache
from operator import attrgetter
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from agents_kit._values.credentials import MARKER, is_secret_variable, redact, redacted_json
from agents_kit._values.requests import REQUEST_FIELDS
from agents_kit.journal._requests import Known, PartName, as_json
from providers_kit import Message, ModelRequest, RequestOptions, ToolSpec
from providers_kit._tokens import Memo

MAX_PART_CHARACTERS = 4_000_000
SETTINGS = tuple(name for name in REQUEST_FIELDS if name not in ("system", "tools", "messages"))
HEAD: dict[PartName, Callable[[ModelRequest], object]] = {
    "system": attrgetter("system"),
    "tools": attrgetter("tools"),
    "settings": attrgetter(*SETTINGS),
}
"""The parts that come before the messages, each with the way to get its value."""

Secrets = frozenset[str]
_tool_texts: Memo[ToolSpec, dict[Secrets, Known]] = Memo(lambda _: {})
"""Every conversation stores its tools, and only the first has to encode them."""


def encode_part(name: PartName, request: ModelRequest, secrets: Secrets) -> Known:
    """Any part but `messages`."""
    if name == "system":
        return _encoded(request.system, secrets, str)
    if name == "settings":
        return _encode_settings(request, secrets)
    tools = [_encode_tool(spec, secrets) for spec in request.tools]
    text = f"[{','.join(tool.text for tool in tools if tool.text)}]"
    return Known(text, all(tool.exact for tool in tools)) if len(text) <= MAX_PART_CHARACTERS else Known()


def encode_messages(messages: list[Message], secrets: Secrets) -> Known:
    return _encoded(messages, secrets, _messages().validate_python)


def decode_messages(text: str) -> list[Message]:
    return _messages().validate_python(json.loads(text))


def decode_part(name: PartName, text: str) -> dict[str, Any]:
    """The fields of a request that a part holds."""
    value = json.loads(text)
    if name == "settings":
        return {**value, "options": RequestOptions.model_validate(value["options"])}
    return {name: [ToolSpec.model_validate(spec) for spec in value] if name == "tools" else value}


def _encode_tool(spec: ToolSpec, secrets: Secrets) -> Known:
    if secrets not in (texts := _tool_texts(spec)):
        texts.clear()
        texts[secrets] = _encoded(spec, secrets, ToolSpec.model_validate)
    return texts[secrets]


def _encode_settings(request: ModelRequest, secrets: Secrets) -> Known:
    options = request.options.model_dump(exclude_defaults=True)  # It leaves out headers and hooks.
    if "fallback_models" in options:
        options["fallback_models"] = list(options["fallback_models"])
    hidden = {name: _without_keys(value) for name, value in options.items()}
    settings = {name: getattr(request, name) for name in SETTINGS} | {"options": hidden}
    text, exact = _encoded(settings, secrets, dict)
    return Known(text, exact and hidden == options)


def _without_keys(value: Any, *, is_secret: bool = False) -> Any:
    """Some gateways take a key in the body, in a shape that nothing but its name gives away."""
    if isinstance(value, dict):
        return {
            name: _without_keys(item, is_secret=is_secret or _names_secret(str(name)))
            for name, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_without_keys(item, is_secret=is_secret) for item in value]
    return MARKER if is_secret and isinstance(value, str) else value


def _names_secret(name: str) -> bool:
    return is_secret_variable(name, "") or name.lower().endswith(("authorization", "headers"))


def _encoded(value: Any, secrets: Secrets, decode: Callable[[Any], Any]) -> Known:
    """A value that cannot be stored becomes unknown, and never stops the run."""
    try:
        plain = redacted_json(to_jsonable_python(value), lambda text: redact(text, secrets))
        text = as_json(plain)
        text.encode()
        return Known(text, decode(plain) == value) if len(text) <= MAX_PART_CHARACTERS else Known()
    except (ValueError, RecursionError):
        return Known()


@cache
def _messages() -> TypeAdapter[list[Message]]:
    return TypeAdapter(list[Message])
