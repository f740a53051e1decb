"""A run as a timeline: what happened in it, when, and for how long, with the runs of its delegates inside."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from _kit_core.errors import NotFoundError
from agents_kit._reports.traces import Call, Trace, add_record
from agents_kit._runs.runs import Runs
from agents_kit._store.journal import Journal
from agents_kit._store.retries import read_retries
from agents_kit._values.runs import FailedAttempt, Failure
from agents_kit.journal import _records as records
from agents_kit.journal._finding import start_of
from agents_kit.journal._importing import IMPORTER
from agents_kit.journal._records import Placed
from providers_kit import ToolCall, Usage

Kind = Literal[
    "prompt", "knowledge", "model", "tool", "delegate", "approval", "question", "policy",
    "retry", "recovery", "stop", "compaction", "handoff", "notice",
]  # fmt: skip


@dataclass(slots=True)
class Span:
    """One line of a timeline. A moment has the same `start` and `end`; what is still going on has no end."""

    key: str
    """Unique in its conversation, and the same whenever the timeline is made."""
    kind: Kind
    title: str
    start: float
    end: float | None
    status: str | None = None
    text: str = ""
    usage: Usage | None = None
    details: dict[str, Any] = field(default_factory=dict)
    position: int = 0
    """That of the record that began it."""
    inner: "Timeline | None" = None
    """The run of a delegate."""


class Timeline:
    """Takes in a run's records one by one."""

    def __init__(self, conversation_id: str, start: Placed) -> None:
        self.conversation_id = conversation_id
        self.spans: list[Span] = []
        self.tools: dict[str, tuple[Span, Call]] = {}
        """By the id of the conversation that a call has if it delegates."""
        self._traces: list[Trace] = []
        self.asks: dict[str, Span] = {}
        """By the id of their interaction."""
        self._ids_by_key: dict[str, str] = {}
        """An interaction that passes on a delegate's has that one's id as its key."""
        self._position, self._at = start.position, start.record.at
        self.add(start)

    @property
    def trace(self) -> Trace:
        return self._traces[0]

    @property
    def usage(self) -> Usage:
        """The run's own count lacks that of the delegates that have not answered yet."""
        unfinished = (
            it.inner.usage for it, call in self.tools.values() if it.inner and not call.state.result
        )
        return sum(unfinished, self.trace.run.usage)

    def add(self, placed: Placed, retries: Sequence[FailedAttempt] = ()) -> None:
        since, status = (self.trace.run.updated_at, self.trace.run.status) if self._traces else (0, None)
        agent = self.trace.run.agent if self._traces else None
        add_record(self._traces, placed)
        record = placed.record
        self._position, self._at = placed.position, record.at
        for number, attempt in enumerate(retries):
            start, since = min(since, attempt.at), min(attempt.at + attempt.delay, record.at)
            self._span(
                "retry", "Model retry", part=f"retry{number}", start=start, text=attempt.reason
            ).end = since
        self._add_exchange(record, since)
        self._add_tool_event(record)
        self._add_decision(record)
        self._add_change_of_hands(record, since, status)
        if isinstance(record, records.ToolFinished) and self.trace.run.agent != agent:
            self._span("handoff", f"Handed to {self.trace.run.agent or 'the main agent'}", part="handoff")

    def finish(self, status: str) -> None:
        """Complete the spans that depend on later records. `status` is the run's, as users see it."""
        for span, call in self.tools.values():
            state = call.state
            span.status, span.end = status_of(call, status), state.ended_at
            span.details |= {"arguments": state.call.arguments, "decisions": call.decisions}
            if span.status == "outcome_unknown" or (span.status != "running" and not state.result):
                span.end = span.start  # Nothing is known of how long it ran.
        for span in self.asks.values():
            if span.end is None and not self.trace.run.is_open:
                span.status, span.end = "withdrawn", self.trace.run.updated_at
        if status == "running" and not self.trace.run.open_calls:
            text = "Its reply and request appear once they are stored."
            self.spans.append(Span("next", "model", "Model", self._at, None, "running", text))

    def nest(self, span: Span, inner: "Timeline") -> None:
        """Put a delegate's run under its call. What it asks is decided in this run, but is shown once."""
        span.inner, span.kind, span.usage = inner, "delegate", span.usage or inner.usage
        for key, shown in inner.asks.items():
            if id := self._ids_by_key.get(key):
                relayed, self.asks[id] = self.asks[id], shown
                shown.status, shown.end = relayed.status, relayed.end
                shown.details |= {
                    it: relayed.details[it] for it in ("decision", "by") if it in relayed.details
                }
                self.spans.remove(relayed)

    def walk(self, prefix: str = "") -> Iterator[tuple[str, Span, "Timeline"]]:
        """Each span with its address and its timeline. A delegate's follow their call, as `CALL.SPAN`."""
        for span in self.spans:
            yield prefix + span.key, span, self
            if span.inner:
                yield from span.inner.walk(f"{prefix}{span.key}.")

    def _span(
        self, kind: Kind, title: str, *, part: str = "", start: float | None = None, **rest: Any
    ) -> Span:
        key = f"{self._position}-{part}" if part else str(self._position)
        self.spans.append(
            span := Span(key, kind, title, start or self._at, self._at, position=self._position, **rest)
        )
        return span

    def _add_exchange(self, record: records.Record, since: float) -> None:
        match record:
            case records.RunStarted() | records.Said():
                is_users = isinstance(record, records.RunStarted) or record.queued_id
                title, details = "Prompt" if is_users else "Asked to go on", {"message": record.message}
                self._span(
                    "prompt" if is_users else "retry", title, text=record.message.text, details=details
                )
            case records.Retrieved() if record.hits:
                sources = ", ".join(dict.fromkeys(hit.source_id for hit in record.hits))
                self._span("knowledge", "Knowledge", start=since, text=sources, details={"hits": record.hits})
            case records.Replied():
                self._add_reply(record, since)
            case records.Spent():
                text = "A summary, or a reply that could not be used."
                self._span("retry", "Tokens without a reply", start=since, text=text, usage=record.usage)
            case records.Compacted():
                text = record.result.summary
                self._span(
                    "compaction",
                    "Compaction",
                    text=text,
                    details={"tokens_saved": record.result.tokens_saved},
                )
            case records.Notified():
                self._span(
                    "notice", record.kind.capitalize(), text=record.text, details={"data": record.data}
                )
            case records.FileChanged(unmade=True):
                self._span("notice", "Left a file as it was", text=record.path)
            case records.FileChanged():
                self._span(
                    "notice", "Changed a file" if record.before else "Created a file", text=record.path
                )

    def _add_reply(self, record: records.Replied, since: float) -> None:
        reply, run = record.message, self.trace.run
        self._span(
            "model",
            reply.model or "Guardrail",
            start=since,
            status=None if reply.stop_reason in ("stop", "tool_use", "paused") else reply.stop_reason,
            text=reply.text or ", ".join(map(_as_written, reply.tool_calls)),
            usage=reply.usage,
            details={"message": reply},
        )
        for number, call in enumerate(reply.tool_calls):
            span = self._span("tool", call.name, part=str(number), details={"call": call, "attempts": 0})
            self.tools[run.child_of(call.id)] = span, self.trace.calls[self._position, call.id]

    def _add_tool_event(self, record: records.Record) -> None:
        match record:
            case records.ToolStarted():
                span, _ = self.tools[self.trace.run.child_of(record.call_id)]
                if not span.details["attempts"]:  # It goes after the approval that it waited for.
                    span.start = record.at
                    self._move_to_end(span)
                span.details |= {"attempts": span.details["attempts"] + 1, "idempotent": record.idempotent}
            case records.ToolFinished():
                span, call = self.tools[self.trace.run.child_of(record.result.call_id)]
                span.text, span.usage = record.result.text, record.usage
                span.details["result"] = record.result
                if not call.state.started:
                    span.start = record.at
                    self._move_to_end(span)

    def _move_to_end(self, span: Span) -> None:
        at = next(at for at in reversed(range(len(self.spans))) if self.spans[at] is span)
        self.spans.append(self.spans.pop(at))

    def _add_decision(self, record: records.Record) -> None:
        match record:
            case records.Asked(interaction=asked):
                title, details = asked.kind.capitalize(), {"interaction": asked, "asked_by": record.by}
                span = self._span(asked.kind, title, text=asked.title, status="waiting", details=details)
                span.end, self.asks[asked.id] = None, span
                if record.key:
                    self._ids_by_key[record.key] = asked.id
            case records.Decided():
                span = self.asks[record.interaction_id]
                span.end, span.status = record.at, record.decision.type
                span.details |= {"decision": record.decision, "by": record.by}
            case records.Ruled(effect="deny"):
                text = f"{record.subject}: {record.reason or record.by}"
                self._span("policy", "Policy", status="deny", text=text, details={"by": record.by})

    def _add_change_of_hands(self, record: records.Record, since: float, status: str | None) -> None:
        match record:
            case records.RunClaimed() if status == "failed":
                self._span("retry", "Retried", start=since, text="The run was resumed after its fault.")
            case records.RunClaimed() if status in ("running", "interrupted"):
                cause = "its process was lost" if status == "running" else "it was interrupted"
                self._span("recovery", "Recovered", start=since, text=f"The run was taken up after {cause}.")
            case records.RunPaused(error=Failure() as error) | records.RunEnded(error=Failure() as error):
                start = since if status == "running" else None  # A call may have gone on until now.
                self._span("stop", error.kind, start=start, status=record.status, text=error.message)
            case records.AbortRequested():
                self._span("notice", "Abort requested")


def status_of(call: Call, run_status: str) -> str:
    """A call whose run has stopped under it shows as what recovery will make of it."""
    if call.status != "started":
        return call.status
    if run_status == "running":
        return "running"
    can_go_on = call.state.idempotent or call.state.unlaunched or call.state.suspended
    if not can_go_on:
        return "outcome_unknown"
    return "waiting" if run_status == "waiting" else "interrupted"


def _as_written(call: ToolCall) -> str:
    """`repr` escapes invisible characters."""
    arguments = ", ".join(f"{name}={value!r:.60}" for name, value in call.arguments.items())
    return f"{call.name}({arguments})"


async def timeline_of(runs: Runs, journal: Journal, run_id: str | None = None) -> Timeline:
    """That of a run in a conversation's history, or of its first."""
    timeline = await _fold(runs, journal.id, await journal.path(), run_id)
    run = timeline.trace.run
    run.status = await runs.status(journal, run)
    timeline.finish(run.status)
    for child_id, (span, call) in timeline.tools.items():
        # A delegate that has answered leaves its usage, so a plain call that went well needs no look-up.
        if call.state.started and (span.usage or span.status != "completed"):
            with suppress(NotFoundError):
                child = await runs.store.journal(journal.info.workspace_id, child_id)
                timeline.nest(span, await timeline_of(runs, child))
    return timeline


async def earlier_runs(journal: Journal, run_id: str) -> list[str]:
    """The ids of the runs before one, without imported and blocked ones, which called no model."""
    path = await journal.path()
    starts = [it.record for it in path[: start_of(path, run_id)] if isinstance(it.record, records.RunStarted)]
    return [start.run_id for start in starts if start.owner != IMPORTER and not start.blocked]


async def _fold(runs: Runs, conversation_id: str, path: Sequence[Placed], run_id: str | None) -> Timeline:
    start = start_of(path, run_id)
    timeline = Timeline(conversation_id, path[start])
    retries = await read_retries(runs.store.state, path[start].conversation_id)
    for count, placed in enumerate(path[start + 1 :], 1):
        if not timeline.trace.run.is_open:
            break
        timeline.add(placed, retries.get(placed.position, ()))
        if count % 500 == 0:
            await asyncio.sleep(0)
    return timeline
