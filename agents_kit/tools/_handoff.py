"""The tools that pass a conversation to a specialist, and back."""

from collections.abc import Callable, Iterable
from typing import Any

from agents_kit._calling.context import ToolContext, host_of
from agents_kit._calling.declare import split_tools, tool
from agents_kit._calling.tool import Specialist, Tool, add_tool, with_specialist
from agents_kit._runs.calls import CallHost
from agents_kit._values.tool_results import ToolError
from agents_kit._values.workspaces import Defaults


def handoff_tool(
    name: str,
    *,
    instructions: str,
    description: str | None = None,
    tools: Iterable[Tool | Callable[..., Any] | str] = (),
    model: str | None = None,
) -> Tool:
    """A tool with which a specialist takes over, history and all, until it calls its tool `hand_back`.

    Args:
        name: The name of both the tool and the specialist, which `PromptResponse.agent` shows.
        instructions: Replace the agent's while the specialist has the conversation.
        description: Tells the model when to hand off. By default it quotes the start of the instructions.
        tools: The specialist's own tools, or names of the agent's, such as those of other specialists.
        model: The specialist's model. By default the conversation's.
    """
    Defaults(instructions=instructions, model=model)  # Refuses what a run could not use.
    own, borrowed = split_tools(tools)
    add_tool(own, hand_back)

    async def hand_off(context: ToolContext) -> str:
        host = _host(context)
        if missing := [item for item in borrowed if item not in host.run.setup.available]:
            raise ToolError(f"{name} is set up with the tool {missing[0]!r}, which this agent lacks.")
        host.hands_to = name
        return f"You are now {name}. Go on with the user's request, under your new instructions."

    summary = instructions.strip().partition("\n")[0][:200]
    description = description or f"Hand this conversation to the specialist {name}, who is told: {summary}"
    made = tool(
        hand_off, name=name, description=description, idempotent=True, sequential=True, tags=["handoff"]
    )
    specialist = Specialist(name=name, instructions=instructions, model=model, tools=own, borrowed=borrowed)
    return with_specialist(made, specialist)


@tool(idempotent=True, sequential=True, tags=["handoff"])
async def hand_back(context: ToolContext) -> str:
    """Give this conversation back to the main assistant, when a request is outside your field."""
    _host(context).hands_to = ""
    return "You are the main assistant again. Go on with the user's request."


def _host(context: ToolContext) -> CallHost:
    if not isinstance(host := host_of(context), CallHost):
        raise ToolError("Only a conversation can be handed off.")
    if host.run.state.handing_to is not None:
        raise ToolError("An earlier call of this reply has already handed the conversation off.")
    return host
