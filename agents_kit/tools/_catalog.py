"""Gathering functions, tools and toolsets into the tools that a run is offered."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from _kit_core.errors import InvalidConfigError, InvalidInputError
from agents_kit.tools._declare import MethodTool, tool
from agents_kit.tools._parameters import unbound_method
from agents_kit.tools._selection import ToolSelection
from agents_kit.tools._tool import Tool, ToolsetBackend

ToolSource = Tool | ToolsetBackend | Callable[..., Any] | Iterable["ToolSource"]


def flatten(source: ToolSource) -> list[Tool | ToolsetBackend]:
    if isinstance(source, MethodTool):
        raise unbound_method(source.name)
    if isinstance(source, Tool | ToolsetBackend):
        return [source]
    if callable(source):
        name = getattr(source, "__name__", "")
        if getattr(source, "__module__", "").startswith("agents_kit.") and name.endswith(("_tool", "_tools")):
            raise InvalidConfigError(f"{name} makes tools, and is not one. Call it: {name}(...).")
        return flatten(tool(source))
    if isinstance(source, Iterable) and not isinstance(source, str | bytes):
        return [item for inner in source for item in flatten(inner)]
    # The repr of another object may show a credential.
    what = f"{source!r:.80}" if isinstance(source, str | int | None) else f"A {type(source).__name__}"
    raise InvalidConfigError(f"{what} is not a tool. Give a function, a Tool, a toolset or a list of them.")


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
