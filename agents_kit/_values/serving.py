"""Tool results that a run is given in place of running its tools, as in an evaluation."""

from typing import Any

from pydantic import Field

from _kit_core.values import Value
from agents_kit._values.tool_results import ToolResult

NOT_SERVED = "The tool did not run: this case serves no result for the call."


class ServedResult(Value):
    """The result of the calls to a tool that have these arguments, whatever others they have."""

    tool: str
    when: dict[str, Any] = Field(default_factory=dict)
    result: ToolResult


class Serving(Value):
    """Stored with a run, so that no process which takes it up calls a real tool in place of these."""

    results: tuple[ServedResult, ...] = ()
    real_tools: tuple[str, ...] = ()
