"""The tool that hands a task to a child conversation."""

from collections.abc import Callable, Iterable
from typing import Any

from agents_kit._calling.context import ToolContext, host_of
from agents_kit._calling.declare import split_tools, tool
from agents_kit._calling.tool import Specialist, Tool, list_tools, with_delegate
from agents_kit._runs.calls import CallHost
from agents_kit._runs.delegation import delegate, depth_of
from agents_kit._values.tool_results import ToolError, ToolResult
from agents_kit._values.workspaces import Defaults


def delegate_tool(
    name: str = "delegate",
    *,
    instructions: str,
    description: str = "Hand a task to a helper that sees nothing of this conversation, and get its answer.",
    tools: Iterable[Tool | Callable[..., Any] | str] = (),
    model: str | None = None,
    max_depth: int = 2,
) -> Tool:
    """A tool that runs a task in a child conversation, whose decisions, usage and events are the parent's.

    Args:
        instructions: The child's instructions. It sees nothing of the parent's history.
        description: Tells the model when to delegate.
        tools: The child's own tools, or names of the agent's, such as those of a toolset or of this tool.
        model: The child's model. By default the parent's.
        max_depth: How many delegations may be nested, this one included.
    """
    own, names = split_tools(tools)
    defaults = (
        Defaults(instructions=instructions, model=model) if model else Defaults(instructions=instructions)
    )

    async def hand_over(task: str, context: ToolContext) -> str | ToolResult:
        host = host_of(context)
        if not isinstance(host, CallHost):
            raise ToolError("A task can be delegated only from a conversation.")
        if depth_of(host.run) >= max_depth:
            raise ToolError(f"Delegation is limited to a depth of {max_depth}. Do the task yourself.")
        if not task.strip():
            raise ToolError("The task is blank. Describe it in full.")
        available = await list_tools(host.run.env.tools)
        if missing := [item for item in names if item not in available]:
            raise ToolError(f"The helper is set up with the tool {missing[0]!r}, which this agent lacks.")
        return await delegate(
            host, task, defaults, await list_tools([*own.values(), *(available[item] for item in names)])
        )

    made = tool(hand_over, name=name, description=description, idempotent=True, tags=["delegate"])
    helper = Specialist(name=name, instructions=instructions, model=model, tools=own, borrowed=tuple(names))
    return with_delegate(made, helper)
