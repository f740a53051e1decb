"""Tool calls and decisions, in words."""

import json
from collections.abc import Iterator

from _kit_core.errors import InvalidInputError
from agents_kit import Interaction, Submit
from agents_kit.cli._output import shortened
from providers_kit import ToolCall, ToolMessage

_SUMMARY_LENGTH = 160


def call_summary(call: ToolCall) -> str:
    arguments = ", ".join(f"{name}={_exact(value)}" for name, value in call.arguments.items())
    return f"* {shortened(f'{call.name}({arguments})', _SUMMARY_LENGTH)}"


def result_summary(result: ToolMessage) -> str:
    state = " (outcome unknown)" if result.outcome_unknown else " (error)" if result.is_error else ""
    return f"  {result.name}{state}: {shortened(result.text, _SUMMARY_LENGTH) or 'no output'}"


def details_of(interaction: Interaction) -> Iterator[str]:
    """Every argument in full. Nothing that the tool would get is cut, dropped or invisible."""
    for name, value in interaction.arguments.items():
        label = name if name.isidentifier() and name.isprintable() else _exact(name)
        lines = value.split("\n") if isinstance(value, str) else []
        if len(lines) > 1 and all(text.expandtabs().isprintable() for text in lines):
            yield f"  {label}:"
            yield from (f"    | {text}" for text in lines)
        else:
            yield f"  {label}: {_exact(value)}"
    if interaction.kind == "question" and not _takes_text(interaction):
        yield f"  The answer is JSON that meets: {_exact(interaction.response_schema)}"


def answer_to(question: Interaction, text: str) -> Submit:
    """Text is JSON where the question takes more than text and it reads as JSON."""
    if not _takes_text(question):
        try:
            return Submit(content=json.loads(text))
        except (ValueError, RecursionError, InvalidInputError):
            pass
    return Submit(content=text)


def _takes_text(question: Interaction) -> bool:
    return not question.response_schema or question.response_schema.get("type") == "string"


def _exact(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return "".join(letter if letter.isprintable() else json.dumps(letter)[1:-1] for letter in text)
