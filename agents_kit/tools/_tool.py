"""A tool, its result, and a source of tools."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from _kit_core.values import Value
from agents_kit._workspace_values import WorkspaceInfo
from agents_kit.tools._context import ToolContext
from providers_kit import Content, ToolSpec


class ToolError(Exception):
    """Raise it in a tool to give the model exactly this message as an error result."""


class ToolResult(Value):
    """What a tool returns when text, an image or a JSON value does not say enough."""

    content: tuple[Content, ...] = ()
    is_error: bool = False
    outcome_unknown: bool = False
    """The tool lost sight of its effect, as when a connection drops during a remote call."""
    end_run: bool = False
    """Ends the run once this reply's other calls have finished, with this result as its output."""


@dataclass(frozen=True, kw_only=True)
class Tool:
    """Something that a model can call. `@tool` makes one from a function."""

    spec: ToolSpec
    run: Callable[[dict[str, Any], ToolContext], Awaitable[ToolResult]]
    """Does the work, given arguments that have passed `check`."""
    check: Callable[[dict[str, Any]], dict[str, Any]] | None = None
    """Returns the arguments as JSON values, or raises `ToolError`. By default they must meet the schema."""
    approval: bool | Callable[[WorkspaceInfo], bool] = False
    idempotent: bool = False
    """Whether running it again with the same `ToolContext.idempotency_key` does no harm."""
    timeout: float | None = None
    sequential: bool = False
    """Runs alone: after the calls before it, and before those after it."""
    tags: frozenset[str] = frozenset()

    @property
    def name(self) -> str:
        return self.spec.name


@runtime_checkable
class ToolsetBackend(Protocol):
    """A source of tools that has something to start and stop. Making one does no I/O."""

    async def list_tools(self) -> Sequence[Tool]:
        """The tools on offer, with unique names. It is asked before every run, so cache what is costly."""

    async def close(self) -> None:
        """End whatever the toolset started. Any task may call it, and closing again does nothing."""
