"""A tool, a source of tools, and which of an agent's tools are on offer."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from _kit_core.errors import InvalidConfigError, InvalidInputError
from agents_kit._calling.context import ToolContext
from agents_kit._values.tool_results import ToolResult
from agents_kit._values.tool_selection import ToolSelection
from agents_kit._values.workspaces import WorkspaceInfo
from providers_kit import ToolSpec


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


async def list_tools(sources: Sequence[Tool | ToolsetBackend]) -> dict[str, Tool]:
    tools: dict[str, Tool] = {}
    for source in sources:
        for item in [source] if isinstance(source, Tool) else await source.list_tools():
            if tools.setdefault(item.name, item) is not item:
                raise InvalidConfigError(
                    f"Two tools are named {item.name!r}. Rename or prefix one, as with tool(it, name=...)."
                )
    return tools


def select(tools: Mapping[str, Tool], selection: ToolSelection) -> dict[str, Tool]:
    if selection.mode == "none":
        return {}
    if missing := [name for name in selection.names or () if name not in tools]:
        raise InvalidInputError(
            f"The tool selection names {missing[0]!r}, which this agent lacks. "
            f"It has: {', '.join(tools) or 'none'}."
        )
    if selection.mode == "required" and not tools:
        raise InvalidInputError("A tool call is required, but the agent has no tools. Give it some.")
    return {name: item for name, item in tools.items() if selection.names is None or name in selection.names}
