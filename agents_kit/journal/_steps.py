"""What follows from the fold: a run's next step, the messages of its request, and how it is closed."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from _kit_core.errors import KitError
from agents_kit._values.prompts import QueuedMessage
from agents_kit._values.runs import Ending, failure_of
from agents_kit._values.tool_results import error_result, result_message, unknown_outcome
from agents_kit.journal._records import Record, RunEnded, ToolFinished
from agents_kit.journal._state import CallState, ConversationState, Entry, RunState
from providers_kit import AssistantMessage, Image, Message, Text, ToolMessage, estimate_tokens


@dataclass(frozen=True)
class CallModel:
    pass


@dataclass(frozen=True)
class RunTools:
    calls: list[CallState]


@dataclass(frozen=True)
class Deliver:
    """Queued messages of one kind, oldest first."""

    messages: list[QueuedMessage]


@dataclass(frozen=True)
class Refuse:
    """Give a guardrail's message in place of a reply."""

    message: str


@dataclass(frozen=True)
class Wait:
    pass


@dataclass(frozen=True)
class Finish:
    pass


Step = CallModel | RunTools | Deliver | Refuse | Wait | Finish


def next_step(state: ConversationState, sequential: Container[str]) -> Step:
    """The next step of the latest run, where the tools in `sequential` run alone."""
    run = state.run
    assert run
    if calls := run.open_calls:
        ready = [call for call in first_group(calls, sequential) if not call.blocked]
        return RunTools(ready) if ready else Wait()
    if run.refusal:
        return Refuse(run.refusal)
    if run.model_approval:
        return CallModel() if run.model_approval.decision else Wait()
    for kind, due in (("steer", not run.steered), ("follow_up", run.answered)):
        if due and (messages := [item for item in state.queue.values() if item.kind == kind]):
            return Deliver(messages)
    return Finish() if run.answered else CallModel()


def first_group(calls: list[CallState], sequential: Container[str]) -> list[CallState]:
    """The calls at the front that may run side by side."""
    for index, call in enumerate(calls):
        if call.call.name in sequential:
            return calls[: index or 1]
    return calls


def closing_records(
    run: RunState,
    status: Ending,
    error: KitError,
    *,
    settled: Container[str] = (),
    unlaunched: Container[str] = (),
) -> list[Record]:
    """End a run early, giving each open call that is not `settled` its one result."""
    cause = {"aborted": "was aborted", "timed_out": "passed its deadline", "limit_reached": "reached a limit"}
    ending = f"the run {cause.get(status, 'was interrupted')}"
    records: list[Record] = []
    for call in run.open_calls:
        if call.call.id in settled:
            continue
        if call.started and not call.unlaunched and call.call.id not in unlaunched:
            result = unknown_outcome(f"{ending} after the tool had started")
        else:
            result = error_result(f"The tool did not run: {ending}.")
        records.append(ToolFinished(result=result_message(call.call, result)))
    return [*records, RunEnded(status=status, error=failure_of(error))]


READ_OUTPUT = "read_output"
"""The tool that gives the model the rest of a result that was cut."""


class Context(NamedTuple):
    messages: list[Message]
    tokens: int
    has_cuts: bool


def context_of(state: ConversationState, result_limit: int) -> Context:
    """The live context, with each tool result held to `result_limit` tokens."""
    entries = [state.preface, *state.context] if state.preface else state.context
    if state.largest_result <= result_limit:
        return Context([entry.sent for entry in entries], state.tokens, has_cuts=False)
    fitted = [fit(entry, result_limit) for entry in entries]
    return Context([entry.sent for entry in fitted], sum(entry.tokens for entry in fitted), has_cuts=True)


def fit(entry: Entry, limit: int) -> Entry:
    if entry.tokens <= limit or not isinstance(entry.sent, ToolMessage):
        return entry
    if entry.shortened is None or entry.shortened[0] != limit:
        entry.shortened = limit, Entry(entry.position, _shortened(entry.sent, limit))
    return entry.shortened[1]


def _shortened(result: ToolMessage, limit: int) -> ToolMessage:
    images = [part for part in result.content if isinstance(part, Image)]
    while images and estimate_tokens(result.model_copy(update={"content": tuple(images)})) > limit:
        images.pop()
    whole, lost_images = result.text, sum(isinstance(part, Image) for part in result.content) - len(images)
    start, end = clip(whole, limit * 3 // 4), clip(whole[::-1], limit // 8)[::-1]
    if len(start) + len(end) >= len(whole):
        text = whole
    else:
        text = (
            f"{start}\n[Output truncated: {len(whole) - len(start) - len(end):,} of {len(whole):,} "
            f'characters are cut here. {READ_OUTPUT}(call_id="{result.call_id}", offset={len(start)}) '
            f"gives more.]\n{end}"
        )
    if lost_images:
        text += f"\n[Output truncated: {lost_images} images do not fit the context window.]"
    return result.model_copy(update={"content": (Text(text=text), *images)})


def clip(text: str, tokens: int) -> str:
    """The start of a text that fits in `tokens`."""
    text = text[: tokens * 4]
    while (size := estimate_tokens(text)) > tokens:
        text = text[: len(text) * tokens // (size + 1)]
    return text


def cut_point(context: Sequence[Entry], keep_tokens: int, result_limit: int) -> int:
    """The index from which to keep: as much as `keep_tokens` allows, and at least the newest whole group."""
    cut, kept = len(context), 0
    for index in reversed(range(len(context))):
        kept += fit(context[index], result_limit).tokens
        if kept > keep_tokens and cut < len(context):
            break
        if context[index].message.role != "tool":
            cut = index
    return cut


def paired(messages: Sequence[Message]) -> list[Message]:
    """Give each call exactly one result, right after it, for messages that did not come from the journal."""
    valid: list[Message] = []
    for index, message in enumerate(messages):
        if not isinstance(message, ToolMessage):
            valid.append(message)
        if isinstance(message, AssistantMessage):
            results = _results_after(messages, index)
            missing = error_result("The result of this call is not available.")
            valid += [results.get(call.id) or result_message(call, missing) for call in message.tool_calls]
    return valid


def _results_after(messages: Sequence[Message], reply_index: int) -> dict[str, ToolMessage]:
    results: dict[str, ToolMessage] = {}
    for index in range(reply_index + 1, len(messages)):
        message = messages[index]
        if isinstance(message, AssistantMessage):
            break
        if isinstance(message, ToolMessage):
            results.setdefault(message.call_id, message)
    return results
