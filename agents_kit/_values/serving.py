"""Tool results that a run is given in place of running its tools, as in an evaluation."""

from collections.abc import Callable
from typing import Any, Self

from pydantic import Field

from _kit_core.values import Value
from agents_kit._values.tool_results import ToolResult
from providers_kit import Text

NOT_SERVED = "The tool did not run: this case serves no result for the call."


class ServedResult(Value):
    """The result of the calls to a tool that have these arguments, whatever others they have."""

    tool: str
    when: dict[str, Any] = Field(default_factory=dict)
    result: ToolResult

    def redacted(self, redact: Callable[[str], str]) -> Self:
        content = tuple(
            Text(text=redact(it.text)) if isinstance(it, Text) else it for it in self.result.content
        )
        return self.model_copy(update={"result": self.result.model_copy(update={"content": content})})


class Serving(Value):
    """Marks the run of an evaluation or a backtest, and those of its delegates.

    It is stored with the run, so that no process which takes it up calls a real tool in place of these.
    """

    results: tuple[ServedResult, ...] = ()
    real_tools: tuple[str, ...] = ()
    all_real: bool = False
    """Set in an evaluation that serves nothing."""

    def redacted(self, redact: Callable[[str], str]) -> Self:
        return self.model_copy(update={"results": tuple(it.redacted(redact) for it in self.results)})
