"""Running one tool call, whatever the tool does: fail, hang, or ignore cancellation."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Coroutine, Generator
from typing import Any

from agents_kit.tools._context import ToolContext
from agents_kit.tools._tool import Tool, ToolError, ToolResult, error_result
from providers_kit import Content, Text, ToolCall, ToolMessage

CANCEL_GRACE = 0.5
"""Seconds that a cancelled tool has to clean up."""
MAX_RESULT_CHARACTERS = 8_000_000

logger = logging.getLogger("agents_kit")


class Unwind(BaseException):
    """Leaves a tool without a result, so that it runs again later. `except Exception` does not catch it."""

    def __init__(self, error: Exception | None = None) -> None:
        self.error = error


def unknown_outcome(cause: str) -> ToolResult:
    return error_result(
        f"Tool outcome unknown: {cause}. It may or may not have had its effect, and was not run again. "
        "Check before repeating it.",
        outcome_unknown=True,
    )


async def invoke(tool: Tool, arguments: dict[str, Any], context: ToolContext) -> ToolResult:
    """Run a tool to a result. If the caller is cancelled, so is the tool."""
    work = _Abandonable(_guarded(tool, arguments, context))
    task = asyncio.create_task(work.run(), name=f"tool {tool.name}")
    try:
        await asyncio.wait([task], timeout=tool.timeout)
        in_time = task.done()
    finally:
        if not task.done():
            await work.end(task)
    if not in_time:
        return unknown_outcome(f"it timed out after {tool.timeout:g} s")
    return unknown_outcome("it was cancelled") if task.cancelled() else task.result()


async def _guarded(tool: Tool, arguments: dict[str, Any], context: ToolContext) -> ToolResult:
    try:
        return await tool.run(arguments, context)
    except ToolError as error:
        return error_result(str(error))
    except (Exception, SystemExit) as error:
        logger.info("The tool %s raised %s.", tool.name, type(error).__name__)
        return error_result(f"{type(error).__name__}: {error}")


class _Abandonable:
    """Steps a coroutine, and can stop doing so. A task that swallows cancellation would block exit."""

    def __init__(self, coroutine: Coroutine[Any, Any, ToolResult]) -> None:
        self._coroutine = coroutine
        self._abandoned = False

    async def run(self) -> ToolResult:
        return await self

    def __await__(self) -> Generator[Any, Any, ToolResult]:
        step: Callable[[Any], Any] = self._coroutine.send
        value: Any = None
        while not self._abandoned:
            try:
                awaited = step(value)
            except StopIteration as stop:
                result: ToolResult = stop.value
                return result
            try:
                step, value = self._coroutine.send, (yield awaited)
            except BaseException as error:
                step, value = self._coroutine.throw, error
        raise asyncio.CancelledError

    async def end(self, task: asyncio.Task[ToolResult]) -> None:
        """Cancel the task, and drop the coroutine if it has not ended within the grace."""
        task.cancel()
        try:
            await asyncio.wait([task], timeout=CANCEL_GRACE)
        finally:
            if task.cancel():
                logger.warning("The %s ignored its cancellation and was abandoned.", task.get_name())
                self._abandoned = True
                await asyncio.wait([task], timeout=CANCEL_GRACE)
            with contextlib.suppress(Exception):  # It may refuse even this.
                self._coroutine.close()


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
