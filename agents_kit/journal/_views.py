"""History, runs and responses, as views of the records."""

import re
from collections.abc import Iterable
from typing import Any

from pydantic_core import from_json

from agents_kit._schemas import MismatchError, conform
from agents_kit._values.runs import PromptResponse, RunInfo, ToolCallInfo
from agents_kit.journal._records import Placed, Replied, RunStarted
from agents_kit.journal._run_state import CallState, RunState
from agents_kit.journal._state import ConversationState
from providers_kit import Message

_FENCED = re.compile(r"```(?:json)?\s*(.*)```", re.DOTALL | re.IGNORECASE)


def messages_of(path: Iterable[Placed]) -> list[Message]:
    """Every message on a path, also those that a summary now stands for."""
    state = ConversationState()
    messages: list[Message] = []
    for placed in path:
        state.apply(placed)
        messages += _added_at(state, placed.position)
    if state.run and state.run.open_calls:
        messages += [call.result for call in state.run.calls.values() if call.result]
    return messages


def _added_at(state: ConversationState, position: int) -> list[Message]:
    added = []
    for entry in reversed(state.context):
        if entry.position != position:
            break
        added.append(entry.message)
    return added[::-1]


def runs_of(conversation_id: str, path: Iterable[Placed]) -> list[RunInfo]:
    state = ConversationState()
    runs: list[tuple[RunState, list[CallState]]] = []
    for placed in path:
        state.apply(placed)
        if state.run and isinstance(placed.record, RunStarted):
            runs.append((state.run, []))
        elif state.run and isinstance(placed.record, Replied):
            runs[-1][1].extend(state.run.calls.values())
    return [_run_info(conversation_id, run, calls) for run, calls in runs]


def _run_info(conversation_id: str, run: RunState, calls: list[CallState]) -> RunInfo:
    return RunInfo(
        id=run.id,
        conversation_id=conversation_id,
        status=run.status,
        prompt=run.start.message.text,
        output=run.output if run.answered else "",
        context=run.start.settings.context,
        model=run.reply.model if run.reply else None,
        tool_calls=[
            ToolCallInfo(
                call=call.call, result=call.result, started_at=call.started_at, ended_at=call.ended_at
            )
            for call in calls
        ],
        citations=run.citations,
        usage=run.usage,
        error=run.error,
        started_at=run.start.at,
        updated_at=run.updated_at,
    )


def response_of(run: RunState, structured: Any = None) -> PromptResponse:
    """The response of a run that completed or waits."""
    completed = run.status == "completed"
    return PromptResponse(
        run_id=run.id,
        status="completed" if completed else "waiting",
        output=run.output,
        structured=structured,
        citations=run.citations,
        pending=run.pending,
        usage=run.usage,
        stop_reason=run.reply.stop_reason if run.reply else None,
        model=run.reply.model if run.reply else None,
        unknown_outcomes=run.unknown_outcomes,
    )


def structured_output(run: RunState, output_type: Any) -> Any:
    """The run's answer as its type, or as JSON that meets the stored schema. It may raise `MismatchError`."""
    shape = run.start.settings.output_schema if output_type is None else output_type
    return None if shape is None else conform(json_output(run), shape)


def json_output(run: RunState) -> Any:
    """The JSON of an answer, which models like to put in a code fence."""
    text = run.output.strip()
    fenced = None if text.startswith(("{", "[", '"')) else _FENCED.search(text)
    try:
        return from_json(fenced[1] if fenced else text, allow_inf_nan=False)
    except ValueError as error:
        if (run.start.settings.output_schema or {}).get("type") == "string":
            return text  # Models leave the quotes off a bare string.
        raise MismatchError(f"it is not JSON ({error})") from None
