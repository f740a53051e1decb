"""One call of a tool: its arguments are checked, and it is run to a result whatever it does."""

import json
import logging
import math
import os
from collections.abc import Mapping
from typing import Any

from _kit_core.tasks import run_bounded
from _kit_core.values import check_json
from agents_kit._calling.context import ToolContext
from agents_kit._calling.tool import Permissions, Tool
from agents_kit._telemetry import traced
from agents_kit._values.schemas import MismatchError, conform
from agents_kit._values.tool_results import (
    ToolError,
    ToolFault,
    ToolResult,
    Unwind,
    error_result,
    unknown_outcome,
)
from providers_kit import Text, ToolCall

logger = logging.getLogger("agents_kit")


def cleared(
    tools: Mapping[str, Tool], call: ToolCall, permissions: Permissions
) -> tuple[Tool, dict[str, Any], str]:
    """The tool and arguments of a call that needs nobody's decision, and who allows it; or a `ToolError`."""
    tool = tool_for(tools, call)
    arguments = checked_arguments(tool, call)
    if (verdict := permissions.verdict(tool, arguments)).effect != "allow":
        raise ToolError(f"{tool.name} needs approval, which only a conversation can ask for. It did not run.")
    return tool, arguments, verdict.by


@traced("execute_tool", lambda tool, arguments, context: (tool.name, context.call_id, arguments))
async def invoke(tool: Tool, arguments: dict[str, Any], context: ToolContext) -> ToolResult:
    """Run a tool to a result. If the caller is cancelled, so is the tool."""
    task = await run_bounded(
        _guarded(tool, arguments, context), timeout=tool.timeout, name=f"tool {tool.name}"
    )
    if task is None:
        return unknown_outcome(f"it timed out after {tool.timeout:g} s")
    if task.cancelled():
        return unknown_outcome("it was cancelled")
    # A `GeneratorExit` from a future that the tool awaits passes by every handler.
    return _failure(tool, error) if (error := task.exception()) else task.result()


async def _guarded(tool: Tool, arguments: dict[str, Any], context: ToolContext) -> ToolResult:
    try:
        return await tool.run(arguments, context)
    except SystemExit as error:  # If it left the task, asyncio would stop the loop.
        return _failure(tool, error)


def _failure(tool: Tool, error: BaseException) -> ToolResult:
    """What the model is told of an exception. Only a question to the user and Ctrl-C pass through."""
    causes = _leaves(error)
    for kind in (KeyboardInterrupt, Unwind):
        if passing := next((cause for cause in causes if isinstance(cause, kind)), None):
            raise passing
    if all(isinstance(cause, ToolError) for cause in causes):
        return error_result("\n".join(map(_message, causes)))
    logger.info("The tool %s raised %s.", tool.name, type(error).__name__)
    lines = [f"{type(item).__name__}: {_message(item)}" for item in [error, *causes]]
    return ToolFault(content=(Text(text="\n".join(dict.fromkeys(lines))),), error=error)


def _leaves(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for inner in error.exceptions for leaf in _leaves(inner)]
    return [error]


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:  # Its own `__str__` is broken.
        return ""


_JSON_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_MAX_REFERENCES = 16
_Schema = dict[str, Any]


def tool_for(tools: Mapping[str, Tool], call: ToolCall) -> Tool:
    if call.name not in tools:
        raise ToolError(f"Unknown tool {call.name!r}. The tools on offer are: {', '.join(tools) or 'none'}.")
    return tools[call.name]


def checked_arguments(tool: Tool, call: ToolCall) -> dict[str, Any]:
    """The arguments that the tool will run with, or a `ToolError` that tells the model what is wrong."""
    if call.malformed is not None:
        raise ToolError(f"The arguments for {tool.name} are not a JSON object. Call it again with one.")
    schema = tool.spec.parameters
    try:
        arguments: dict[str, Any] = _coerce(call.arguments, schema, schema)
        _check_storable(arguments)
        if tool.path_argument and isinstance(path := arguments.get(tool.path_argument), str):
            arguments = {**arguments, tool.path_argument: path.replace(os.sep, "/")}
        if tool.check:
            tool.check(arguments)
        else:
            conform(arguments, schema)
    except ToolError:
        raise
    except Exception as error:  # A user's validator may raise anything.
        cause = error if isinstance(error, MismatchError) else repr(error)
        raise ToolError(f"Invalid arguments for {tool.name}: {cause}. Correct them and call again.") from None
    return arguments


def _check_storable(arguments: dict[str, Any]) -> None:
    """They may come from a hook, or from JSON within a text, and a resumed run must get the same ones."""
    try:
        check_json(arguments)
    except ValueError as error:
        raise MismatchError(str(error)) from None


def _coerce(value: Any, schema: Any, root: _Schema) -> Any:
    if isinstance(schema, dict) and not isinstance(value, (dict, list)) and _is_declared(value, schema):
        return value
    choices = _choices(schema, root)
    value = _retyped(value, _types(choices))
    fitting = [choice for choice in choices if _JSON_TYPES.get(type(value)) in _types([choice])]
    if isinstance(value, dict):
        return _coerce_fields(value, fitting[0] if len(fitting) == 1 else {}, root)
    if isinstance(value, list):
        items = fitting[0].get("items") if len(fitting) == 1 else None
        return [_coerce(item, items, root) for item in value]
    return value


def _is_declared(value: Any, schema: _Schema) -> bool:
    return bool(schema.get("type", "") == _JSON_TYPES.get(type(value)))


def _coerce_fields(value: dict[str, Any], schema: _Schema, root: _Schema) -> dict[str, Any]:
    fields = {}
    for name, item in value.items():
        field = schema.get("properties", {}).get(name)
        if item is None and name not in schema.get("required", ()):
            types = _types(_choices(field, root))
            if types and "null" not in types:
                continue  # Models write null for an option that they mean to leave out.
        fields[name] = _coerce(item, field, root)
    return fields


def _choices(schema: Any, root: _Schema, depth: int = 0) -> list[_Schema]:
    """The plain schemas that a value may meet, with local references followed."""
    if not isinstance(schema, dict) or depth > _MAX_REFERENCES:
        return [{}]
    if str(reference := schema.get("$ref")).startswith("#"):
        target: Any = root
        for step in str(reference).split("/")[1:]:
            target = target.get(step) if isinstance(target, dict) else None
        return _choices(target, root, depth + 1)
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return [choice for option in options for choice in _choices(option, root, depth + 1)]
    return [schema]


def _types(choices: list[_Schema]) -> set[str]:
    """The JSON types that are accepted; none if anything may be."""
    types: set[str] = set()
    for choice in choices:
        if not (declared := choice.get("type")):
            return set()
        types.update([declared] if isinstance(declared, str) else declared)
    return types | {"integer"} if "number" in types else types


def _retyped(value: Any, types: set[str]) -> Any:
    if not types or _JSON_TYPES.get(type(value)) in types or value is None:
        return value
    candidates = [_parsed(value)] if isinstance(value, str) else []
    number = candidates[0] if candidates else value
    if isinstance(number, float) and number.is_integer():
        candidates.append(int(number))
    if isinstance(value, int | float):
        candidates.append(json.dumps(value))
    return next((new for new in [*candidates, [value]] if _JSON_TYPES.get(type(new)) in types), value)


def _parsed(text: str) -> Any:
    """What a text means as JSON, or the text."""
    try:
        value = json.loads(text.lower() if text.lower() in ("true", "false") else text)
    except ValueError:
        return text
    return text if isinstance(value, float) and not math.isfinite(value) else value
