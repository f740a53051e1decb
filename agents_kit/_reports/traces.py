"""Runs with all that happened in them, in order. Listings, SQL, exports and displays all read these."""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from _kit_core.errors import NotFoundError
from agents_kit._runs.runs import Runs
from agents_kit._values.conversations import AuditEntry, CompactionResult, ConversationInfo
from agents_kit._values.runs import RunInfo, ToolCallInfo
from agents_kit.journal import _records as records
from agents_kit.journal._announce import audit_entry_of
from agents_kit.journal._records import Placed, damaged
from agents_kit.journal._state import CallState, RunState
from providers_kit import Message, Usage

_RECORDS_PER_BREATH = 500


class Step(NamedTuple):
    position: int
    at: float
    item: Message | CompactionResult


@dataclass(slots=True)
class Call:
    state: CallState
    requested_at: float
    decisions: list[AuditEntry] = field(default_factory=list)
    result_position: int = 0

    @property
    def status(self) -> str:
        result = self.state.result
        if result is None:
            return "waiting" if self.state.blocked else "started" if self.state.started else "requested"
        if result.outcome_unknown:
            return "outcome_unknown"
        if not result.is_error:
            return "completed"
        if self.state.started:
            return "failed"
        return (
            "denied" if self.decisions and self.decisions[-1].decision in ("deny", "dismiss") else "not_run"
        )

    def info(self, traceback: str | None) -> ToolCallInfo:
        state = self.state
        return ToolCallInfo(
            call=state.call,
            result=state.result,
            started_at=state.started_at,
            ended_at=state.ended_at,
            traceback=traceback,
        )

    @property
    def seconds(self) -> float | None:
        start, end = self.state.started_at, self.state.ended_at
        if start is None or end is None or self.status == "outcome_unknown":
            return None
        return round(end - start, 3)


@dataclass(slots=True)
class Trace:
    run: RunState
    steps: list[Step] = field(default_factory=list)
    calls: dict[tuple[int, str], Call] = field(default_factory=dict)
    """By the position of their reply and their id, since an id may come again after a compaction."""
    decisions: list[AuditEntry] = field(default_factory=list)
    waits: dict[int, float] = field(default_factory=dict)
    """The seconds that each reply took, by its position."""
    own_usage: Usage = field(default_factory=Usage)
    """Without that of delegated runs, which have traces of their own."""

    @property
    def seconds(self) -> float:
        return round(self.run.updated_at - self.run.start.at, 3)

    def info(self, conversation_id: str, tracebacks: Mapping[int, str] | None = None) -> RunInfo:
        """`tracebacks` are by the position of their call's result."""
        run, tracebacks = self.run, tracebacks or {}
        return RunInfo(
            id=run.id,
            conversation_id=conversation_id,
            status=run.status,
            prompt=run.start.message.text,
            output=run.output if run.answered else "",
            context=run.start.settings.context,
            model=run.model,
            agent=run.agent,
            tool_calls=[call.info(tracebacks.get(call.result_position)) for call in self.calls.values()],
            citations=run.citations,
            usage=run.usage,
            error=run.error,
            started_at=run.start.at,
            updated_at=run.updated_at,
        )

    def add(self, position: int, record: records.Record) -> None:
        since = self.run.updated_at
        if self.run.is_open:
            self.run.apply(position, record)
        match record:
            case records.RunStarted() | records.Said():
                self.steps.append(Step(position, record.at, record.message))
            case records.Replied():
                self.steps.append(Step(position, record.at, record.message))
                self.calls |= {(position, id): Call(call, record.at) for id, call in self.run.calls.items()}
                self.waits[position] = round(record.at - since, 3)
                self.own_usage += record.message.usage or Usage()
            case records.ToolFinished():
                self.steps.append(Step(position, record.at, record.result))
                if call := self.calls.get((self.run.reply_position, record.result.call_id)):
                    call.result_position = position
            case records.Compacted():
                self.steps.append(Step(position, record.at, record.result))
            case records.Spent() if self.run.is_open:
                self.own_usage += record.usage
        if entry := audit_entry_of(record, self.run):
            self.decisions.append(entry)
            if call := self.calls.get((self.run.reply_position, entry.call_id or "")):
                call.decisions.append(entry)


def add_record(traces: list[Trace], placed: Placed) -> None:
    conversation_id, position, record = placed
    if isinstance(record, records.RunStarted):
        traces.append(Trace(RunState.started_by(record, position)))
    try:
        if traces:
            traces[-1].add(position, record)
    except LookupError:
        raise damaged(conversation_id, position, "does not fit the records before it") from None


async def traces_of(runs: Runs, conversation: ConversationInfo, path: Iterable[Placed]) -> list[Trace]:
    """The runs that start in these records, the last with its status as users see it."""
    traces: list[Trace] = []
    for count, placed in enumerate(path, 1):
        add_record(traces, placed)
        if count % _RECORDS_PER_BREATH == 0:
            await asyncio.sleep(0)
    if traces and (run := traces[-1].run).status == "running":
        with suppress(NotFoundError):  # It was deleted after its records were read.
            run.status = await runs.status(
                await runs.store.journal(conversation.workspace_id, conversation.id), run
            )
    return traces
