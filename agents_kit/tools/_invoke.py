"""Running one tool call, whatever the tool does: fail, hang, or ignore cancellation."""

import logging
from collections.abc import Callable
from typing import Any

from _kit_core.bounded import run_bounded
from agents_kit._telemetry import traced
from agents_kit.tools._context import ToolContext
from agents_kit.tools._tool import MAX_RESULT_CHARACTERS, Tool, ToolError, ToolFault, ToolResult, error_result
from providers_kit import Content, Text, ToolCall, ToolMessage
from providers_kit._messages import MAX_IMAGE_DATA

logger = logging.getLogger("agents_kit")


class Unwind(BaseException):
    """Leaves a tool without a result, so that it runs again later. `except Exception` does not catch it."""

    def __init__(self, error: Exception | None = None) -> None:
        self.error = error


def unknown_outcome(cause: str) -> ToolResult:
    text = (
        f"Tool outcome unknown: {cause}. It may or may not have had its effect, and was not run again. "
        "Check before repeating it."
    )
    return ToolFault(content=(Text(text=text),), outcome_unknown=True)


@traced("execute_tool")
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
    return ToolFault(content=(Text(text="\n".join(dict.fromkeys(lines))),))


def _leaves(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for inner in error.exceptions for leaf in _leaves(inner)]
    return [error]


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:  # Its own `__str__` is broken.
        return ""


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
