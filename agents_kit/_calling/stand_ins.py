"""Tools that look like the real ones to a model, and only hand back results that were given."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from agents_kit._calling.context import ToolContext
from agents_kit._calling.tool import Tool, specialist_of, with_specialist
from agents_kit._values.serving import NOT_SERVED, Serving
from agents_kit._values.tool_results import ToolResult, error_result

HAND_BACK = "hand_back"
"""The tool that every specialist has, to give the conversation back."""


def stand_ins(tools: Mapping[str, Tool], serving: Serving) -> dict[str, Tool]:
    """Hand-offs stay real, since they have no effect outside the run. Their specialists get stand-ins."""
    return {name: _stand_in(tool, serving) for name, tool in tools.items()}


def _stand_in(tool: Tool, serving: Serving) -> Tool:
    if specialist := specialist_of(tool):
        own = stand_ins(specialist.tools, serving) | {HAND_BACK: specialist.tools[HAND_BACK]}
        return with_specialist(tool, replace(specialist, tools=own))
    results = [served for served in serving.results if served.tool == tool.name]
    if not results and tool.name in serving.real_tools:
        return tool

    async def serve(arguments: dict[str, Any], context: ToolContext[Any]) -> ToolResult:
        fitting = (served.result for served in results if served.when.items() <= arguments.items())
        return next(fitting, error_result(NOT_SERVED))

    # A hosted tool becomes a plain function, or its vendor would run it.
    spec = tool.spec.model_copy(update={"hosted": None}) if tool.spec.hosted else tool.spec
    return replace(tool, spec=spec, run=serve, approval=False, idempotent=True, timeout=None)
