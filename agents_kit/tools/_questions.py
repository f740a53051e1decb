"""What `ToolContext.ask` makes of the user's decision."""

from typing import Any

from agents_kit._schemas import MismatchError, conform
from agents_kit._values.decisions import Decision, Submit
from agents_kit.tools._tool import ToolError


def answer_of(question: str, schema: Any, decision: Decision) -> Any:
    if not isinstance(decision, Submit):
        raise ToolError(f"The user declined to answer: {question}")
    try:
        return conform(decision.content, schema)
    except MismatchError as error:
        raise ToolError(f"The user's answer to {question!r} was not accepted: {error}") from None
