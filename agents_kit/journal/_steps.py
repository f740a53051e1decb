"""What comes next in a run, and how a run is closed. A fresh run and a recovered one ask the same way."""

from collections.abc import Container
from dataclasses import dataclass

from _kit_core.errors import KitError
from agents_kit._values.prompts import QueuedMessage
from agents_kit._values.runs import Ending, Failure
from agents_kit.journal._records import Record, RunEnded, ToolFinished
from agents_kit.journal._run_state import CallState, RunState
from agents_kit.journal._state import ConversationState
from agents_kit.tools._invoke import result_message, unknown_outcome
from agents_kit.tools._tool import error_result

_MAX_ERROR_CHARACTERS = 100_000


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
class Wait:
    pass


@dataclass(frozen=True)
class Finish:
    pass


Step = CallModel | RunTools | Deliver | Wait | Finish


def next_step(state: ConversationState, sequential: Container[str]) -> Step:
    """The next step of the latest run, where the tools in `sequential` run alone."""
    run = state.run
    assert run
    if calls := run.open_calls:
        ready = [call for call in first_group(calls, sequential) if not call.blocked]
        return RunTools(ready) if ready else Wait()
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


def failure_of(error: KitError) -> Failure:
    """An error as a record can hold it, however much of an outside reply it quotes."""
    failure = Failure._of(error)
    return failure.model_copy(update={"message": failure.message[:_MAX_ERROR_CHARACTERS]})
