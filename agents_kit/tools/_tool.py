"""A tool, its result, and a source of tools."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from _kit_core.values import Items, Value, default
from agents_kit._values.workspaces import WorkspaceInfo
from agents_kit.tools._context import ToolContext
from agents_kit.tools._json import json_text
from providers_kit import Content, Image, Text, ToolSpec

MAX_RESULT_CHARACTERS = 8_000_000


class ToolError(Exception):
    """Raise it in a tool to give the model exactly this message as an error result."""


class ToolResult(Value):
    """What a tool returns when text, an image or a JSON value does not say enough."""

    content: Items[Content] = default(())
    is_error: bool = False
    outcome_unknown: bool = False
    """The tool lost sight of its effect, as when a connection drops during a remote call."""
    end_run: bool = False
    """Ends the run once this reply's other calls have finished, with this result as its output."""


class ToolFault(ToolResult):
    """The result of a tool that crashed, hung or lost its server, as against an error that it meant."""

    is_error: bool = True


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


@dataclass(frozen=True, kw_only=True)
class Tool:
    """Something that a model can call. `@tool` makes one from a function."""

    spec: ToolSpec
    run: Callable[[dict[str, Any], ToolContext], Awaitable[ToolResult]]
    """Does the work, given arguments that were coerced to the schema and have passed `check`."""
    check: Callable[[dict[str, Any]], object] | None = None
    """Raises `ToolError` for bad arguments. Without it they must meet the schema."""
    approval: bool | Callable[[WorkspaceInfo], bool] = False
    idempotent: bool = False
    """Whether running it again with the same `ToolContext.idempotency_key` does no harm."""
    timeout: float | None = None
    sequential: bool = False
    """Runs alone: after the calls before it, and before those after it."""
    tags: frozenset[str] = frozenset()
    instructions: str = ""
    """Added to the system prompt whenever the tool is on offer."""

    @property
    def name(self) -> str:
        return self.spec.name


def needs_approval(tool: Tool, workspace: WorkspaceInfo) -> bool:
    return tool.approval(workspace) if callable(tool.approval) else tool.approval


@runtime_checkable
class ToolsetBackend(Protocol):
    """A source of tools that has something to start and stop. Making one does no I/O."""

    async def list_tools(self) -> Sequence[Tool]:
        """The tools on offer, with unique names. It is asked before every run, so cache what is costly."""

    async def close(self) -> None:
        """End whatever the toolset started. Any task may call it, and closing again does nothing."""
