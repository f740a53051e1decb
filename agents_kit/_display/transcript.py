"""A conversation: its latest runs with their messages, tool calls, decisions, citations and usage."""

from collections.abc import Sequence

from agents_kit._display import values
from agents_kit._display.html import (
    Html,
    badge,
    card,
    excerpt,
    folded,
    join,
    note,
    panel,
    plain,
    row,
    tag,
    tone_of,
)
from agents_kit._reports import wording
from agents_kit._reports.traces import Call, Step, Trace, add_record
from agents_kit._store.paths import read_back
from agents_kit._values.conversations import CompactionResult, ConversationInfo, Place
from agents_kit.journal._records import Placed, RunStarted
from agents_kit.journal._state import CallState, ConversationState, RunState
from storage_kit import StateStoreBackend

MAX_STEPS = 80
_RUNS_READ = 21
"""One more than is shown, which tells that there are earlier ones."""


async def read_recent(store: StateStoreBackend, head: Place) -> list[Placed]:
    """The records of the latest runs, oldest first."""
    recent, runs = [], 0
    async for placed in read_back(store, head):
        recent.append(placed)
        runs += isinstance(placed.record, RunStarted)
        if runs == _RUNS_READ:
            break
    return recent[::-1]


def trim_recent(recent: list[Placed]) -> None:
    starts = [at for at, placed in enumerate(recent) if isinstance(placed.record, RunStarted)]
    if len(starts) > _RUNS_READ:
        del recent[: starts[-_RUNS_READ]]


def traces_known(state: ConversationState, recent: list[Placed] | None) -> list[Trace]:
    """Without records, the live context has to do: it has every message, but only the last run's facts."""
    traces: list[Trace] = []
    for placed in recent or ():
        add_record(traces, placed)
    if recent is not None or state.run is None:
        return traces
    trace = Trace(state.run)
    latest: dict[str, CallState] = {}
    for entry in state.context:
        trace.steps.append(Step(entry.position, 0, message := entry.message))
        if message.role == "tool" and message.call_id in latest:
            latest[message.call_id].result = message
        elif message.role == "assistant":
            earlier = {call.id: CallState(call, started_at=0) for call in message.tool_calls}
            latest = state.run.calls if entry.position == state.run.reply_position else earlier
            trace.calls |= {(entry.position, id): Call(call, 0) for id, call in latest.items()}
    return [trace]


def conversation_html(info: ConversationInfo, traces: Sequence[Trace], *closing: object) -> Html:
    shown: list[Html] = []
    room, is_whole = MAX_STEPS, len(traces) < _RUNS_READ
    for trace in reversed(traces[1 - _RUNS_READ :]):
        steps = [step for step in trace.steps if getattr(step.item, "role", None) != "tool"]
        is_whole = is_whole and len(steps) <= room
        if room > 0:
            shown.append(join(*(_step(trace, step) for step in steps[-room:]), _ending(trace)))
        room -= len(steps)
    origin = note(info.forked_from and "A fork", info.delegated_by and "Carries out a delegated call")
    earlier = note(not is_whole and "Earlier messages are not shown. See history() or export().")
    status = traces[-1].run.status if traces and traces[-1].run.is_open else None
    return card("Conversation", info.title or info.name, status, origin, earlier, *reversed(shown), *closing)


def _step(trace: Trace, step: Step) -> Html:
    item = step.item
    if isinstance(item, CompactionResult):
        summary = f"{wording.count(item.tokens_saved, 'token')} saved by a summary of earlier messages"
        return tag("div", "opacity:.7", folded(summary, plain(item.summary)))
    if item.role == "user":
        return values.said(item)
    assert item.role == "assistant"
    calls = (_called(trace.calls[step.position, call.id]) for call in item.tool_calls)
    return join(values.replied(item), *calls)


def _called(call: Call) -> Html:
    state = call.state
    return panel(
        tone_of(call.status),
        row(values.signature(state.call.name, state.call.arguments), badge(call.status)),
        excerpt(state.result.text) if state.result else None,
        note(*wording.describe_rulings(call.decisions), call.seconds and f"{call.seconds:.3g} s"),
    )


def _ending(trace: Trace) -> Html:
    run = trace.run
    rulings = (
        note(f"{entry.subject}: {wording.describe_decision(entry)}")
        for entry in trace.decisions
        if entry.call_id is None and entry.decision != "allow"
    )
    # A call that waits for its own approval says so itself.
    own_approvals = [call.approval.interaction for call in run.open_calls if call.approval]
    questions = (values.asked(item) for item in run.pending if item not in own_approvals)
    seconds = None if run.is_open else f"{trace.seconds:.2f} s"
    facts = note(run.reply and run.reply.model, wording.describe_usage(run.usage), seconds)
    return join(*rulings, *questions, _trouble(run), values.cited(run.citations), facts)


def _trouble(run: RunState) -> Html | None:
    if run.error:
        return row(badge(run.status), run.error.message)
    if run.status == "interrupted":
        return row(badge(run.status), "Its process ended. Call resume() to finish the run.")
    return None
