"""A case, the tool results that it serves, and the reply that a scorer gets."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic import Field, field_validator

from _kit_core.values import Coerced, Positional, default
from agents_kit._values.prompts import Json
from agents_kit._values.runs import PromptResponse, ToolCallInfo
from agents_kit._values.serving import ServedResult
from agents_kit._values.tool_results import ToolError, error_result, result_of


class Served(Positional):
    """What a tool gives in place of running."""

    tool: str = Field(kw_only=False)
    """The name of the tool that does not run."""
    result: Any
    """What the tool would return, or a `ToolError`."""
    when: dict[str, Json] = Field(default_factory=dict)
    """Serve only the calls that have these arguments, whatever others they have.

    The first that fits is used.
    """

    @field_validator("result")
    @classmethod
    def _check_result(cls, result: Any) -> Any:
        if callable(result) or isinstance(result, Iterator):
            raise ValueError("a served result is stored, so give a value; when= chooses one by the arguments")
        if isinstance(result, BaseException) and not isinstance(result, ToolError):
            raise ValueError("give a failure as ToolError(message)")
        return result


class Case(Positional):
    """A prompt, and what its scorers need to judge the reply."""

    prompt: str = Field(kw_only=False)
    """The text to put to the agent."""
    expected: Any = None
    """The right answer, for `exact`, `contains`, a `Judge` or your own scorers. `None` gives none."""
    expected_tools: Coerced[tuple[str, ...] | None, Sequence[str] | None] = default(None)
    """The names of the tools that the model should call, for the scorer `tools_called`."""
    expected_sources: Coerced[tuple[str, ...] | None, Sequence[str] | None] = default(None)
    """The ids of the sources that the reply should cite, for the scorer `source_cited`."""
    name: str | None = None
    """A label for the case in reports."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Keywords of `prompt`, such as `context` or `attachments`. A variant's win over them."""
    tools: Coerced[tuple[Served, ...] | None, Mapping[str, Any] | Sequence[Served] | None] = default(None)
    """Results by tool name, or `Served` results. Once any case has these, no case runs a real tool."""

    @field_validator("tools", mode="before")
    @classmethod
    def _from_mapping(cls, tools: Any) -> Any:
        if not isinstance(tools, Mapping):
            return tools
        return [{"tool": name, "result": result} for name, result in tools.items()]


class Reply(PromptResponse[Any]):
    """The response to a case, with the calls that led to it."""

    tool_calls: list[ToolCallInfo]
    """Each tool call of the run, in order, with its result."""


def as_stored(served: Served) -> ServedResult:
    given = served.result
    result = error_result(str(given)) if isinstance(given, ToolError) else result_of(given)
    return ServedResult(tool=served.tool, when=served.when, result=result)


def copies_of(case: Case, reply: Reply) -> tuple[Case, Reply]:
    """For one scorer, so that what it changes reaches no other, and no later call."""
    own = {"expected": _copied(case.expected), "options": _copied(case.options)}
    return case.model_copy(update=own), reply.model_copy(deep=True)


def _copied(value: Any) -> Any:
    """Only Python's own containers. Another object may be large, or be told by its identity."""
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    return type(value)(map(_copied, value)) if type(value) in (list, tuple, set) else value
