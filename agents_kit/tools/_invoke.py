"""Running one tool call, whatever the tool does: fail, hang, or ignore cancellation."""

import logging
from collections.abc import Callable
from typing import Any

from _kit_core.bounded import run_bounded
from agents_kit._telemetry import traced
from agents_kit.tools._context import ToolContext
from agents_kit.tools._tool import Tool, ToolError, ToolFault, ToolResult, error_result
from providers_kit import Content, Text, ToolCall, ToolMessage

MAX_RESULT_CHARACTERS = 8_000_000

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
    return unknown_outcome("it was cancelled") if task.cancelled() else task.result()


async def _guarded(tool: Tool, arguments: dict[str, Any], context: ToolContext) -> ToolResult:
    try:
        return await tool.run(arguments, context)
    except ToolError as error:
        return error_result(str(error))
    except (Exception, SystemExit) as error:
        logger.info("The tool %s raised %s.", tool.name, type(error).__name__)
        return ToolFault(content=(Text(text=f"{type(error).__name__}: {error}"),))
    except BaseExceptionGroup as group:  # The tool asked a question from within a task group.
        unwinding: BaseException | None = group.subgroup(Unwind)
        while isinstance(unwinding, BaseExceptionGroup):
            unwinding = unwinding.exceptions[0]
        raise unwinding or group from None


def result_message(call: ToolCall, result: ToolResult, redact: Callable[[str], str] = str) -> ToolMessage:
    """A result as the message that is stored: redacted first, then held to the size limit."""
    content: list[Content] = []
    room = MAX_RESULT_CHARACTERS
    for part in result.content:
        if isinstance(part, Text) and (text := redact(part.text)) != part.text:
            part = Text(text=text)
        size = len(part.text if isinstance(part, Text) else part.data)
        if size > room:
            start = part.text[:room] if isinstance(part, Text) else ""
            content.append(
                Text(text=f"{start}\n[Cut: a result may hold {MAX_RESULT_CHARACTERS:,} characters.]")
            )
            break
        content.append(part)
        room -= size
    return ToolMessage(
        call_id=call.id,
        name=call.name,
        content=tuple(content),
        is_error=result.is_error or result.outcome_unknown,
        outcome_unknown=result.outcome_unknown,
    )
