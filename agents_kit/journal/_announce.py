"""Notifications, audit entries and events, as views of single records."""

from collections.abc import Iterator
from typing import Any

from agents_kit import events
from agents_kit._values.conversations import AuditEntry, Notification
from agents_kit._values.copies import copy_of_call, copy_of_message
from agents_kit._values.decisions import Interaction
from agents_kit.journal import _records as records
from agents_kit.journal._records import Placed, Record
from agents_kit.journal._state import ConversationState, RunState, json_output, response_of

_Fields = dict[str, Any]


def notification_of(placed: Placed) -> Notification | None:
    record = placed.record
    fields: _Fields = {"id": f"notification_{placed.position}", "position": placed.position, "at": record.at}
    match record:
        case records.Replied(message=message) if message.text:
            return Notification(kind="message", text=message.text, **fields)
        case records.Notified():
            return Notification(kind=record.kind, text=record.text, data=record.data, **fields)
        case records.FileChanged(unmade=True):
            text = f"Left {record.path} as it was"
            return Notification(kind="warning", text=text, data={"path": record.path}, **fields)
        case records.FileChanged():
            text = f"{'Changed' if record.before else 'Created'} {record.path}"
            return Notification(kind="file_changed", text=text, data={"path": record.path}, **fields)
        case records.Asked(interaction=interaction):
            fields["id"] = interaction.id
            return Notification(kind="interaction", text=interaction.title, interaction=interaction, **fields)
        case records.ToolFinished(result=result) if result.outcome_unknown:
            data = {"tool": result.name, "call_id": result.call_id}
            return Notification(kind="warning", text=f"{result.name}: {result.text}", data=data, **fields)
        case records.RunPaused() | records.RunEnded() if record.error:
            data = {"status": record.status, "error": record.error.kind}
            return Notification(kind="error", text=record.error.message, data=data, **fields)
    return None


def audit_entry_of(record: Record, run: RunState) -> AuditEntry | None:
    """The decision in a record that `run` has just folded in."""
    fields: _Fields = {"at": record.at, "run_id": run.id}
    match record:
        case records.ToolStarted(allowed_by=str(by)):
            call = copy_of_call(run.calls[record.call_id].call)
            fields |= {"subject": call.name, "call_id": call.id, "arguments": call.arguments}
            return AuditEntry(decision="allow", by=by, **fields)
        case records.Ruled():
            fields |= {
                "subject": record.subject,
                "call_id": record.call_id,
                "arguments": record.arguments or {},
            }
            return AuditEntry(decision=record.effect, by=record.by, reason=record.reason, **fields)
        case records.Asked(interaction=asked):
            fields |= {"approvers": asked.approvers, **_about(asked)}
            return AuditEntry(decision="escalate", by=record.by, reason=asked.title, **fields)
        case records.Decided(decision=decision):
            asked = next(ask.interaction for ask in run.asks if ask.interaction.id == record.interaction_id)
            reason = decision.reason if decision.type == "deny" else None
            return AuditEntry(decision=decision.type, by=record.by, reason=reason, **fields, **_about(asked))
    return None


def _about(interaction: Interaction) -> _Fields:
    subject = interaction.tool or interaction.arguments.get("model", "")
    return {"subject": subject, "call_id": interaction.call_id, "arguments": interaction.arguments}


def events_of(placed: Placed, state: ConversationState) -> Iterator[events.Event]:
    """The events of a record that `state` has just folded in."""
    record = placed.record
    run = state.run if isinstance(record, records.RunEnded) else state.open_run
    fields: _Fields = {"conversation_id": placed.conversation_id, "position": placed.position}
    if run:
        fields["run_id"] = run.id
        if entry := audit_entry_of(record, run):
            yield events.Audit(entry=entry, **fields)
        yield from _run_events(record, run, fields)
        yield from _turn_events(record, run, fields)
    yield from _conversation_events(placed, fields)


def _run_events(record: Record, run: RunState, fields: _Fields) -> Iterator[events.Event]:
    match record:
        case records.RunStarted() | records.RunClaimed():
            yield events.RunStart(resumed=isinstance(record, records.RunClaimed), **fields)
        case records.RunPaused() | records.RunEnded() if record.error:
            yield events.RunFailed(status=record.status, error=record.error, **fields)
        case records.RunPaused() | records.RunEnded():
            is_structured = run.status == "completed" and run.start.settings.output_schema is not None
            structured = json_output(run) if is_structured and not run.is_blocked else None
            yield events.RunEnd(response=response_of(run, structured), **fields)


def _turn_events(record: Record, run: RunState, fields: _Fields) -> Iterator[events.Event]:
    usage = None
    match record:
        case records.RunStarted() | records.Said():
            yield events.MessageEnd(message=record.message, **fields)
        case records.Replied():
            usage = record.message.usage
            yield events.MessageEnd(message=copy_of_message(record.message), **fields)
        case records.ToolStarted():
            yield events.ToolStart(call=copy_of_call(run.calls[record.call_id].call), **fields)
        case records.ToolFinished():
            usage = record.usage
            yield events.ToolEnd(result=record.result, **fields)
        case records.Spent():
            usage = record.usage
    if usage:
        yield events.UsageUpdate(usage=usage, total=run.usage, **fields)
    if isinstance(record, records.Replied | records.ToolFinished) and not run.open_calls:
        yield events.TurnEnd(**fields)


def _conversation_events(placed: Placed, fields: _Fields) -> Iterator[events.Event]:
    match record := placed.record:
        case records.Queued(item=item):
            yield events.QueueUpdate(id=item.id, change="added", message=item, **fields)
        case records.RunStarted(queued_id=str(queued_id)) | records.Said(queued_id=str(queued_id)):
            yield events.QueueUpdate(id=queued_id, change="delivered", **fields)
        case records.Withdrawn():
            yield events.QueueUpdate(id=record.queued_id, change="withdrawn", **fields)
        case records.Configured():
            yield events.ConfigUpdate(defaults=record.defaults, **fields)
        case records.Compacted():
            yield events.CompactionEnd(result=record.result, **fields)
        case records.Notified() | records.FileChanged() | records.Asked():
            notification = notification_of(placed)
            assert notification
            yield events.Notice(notification=notification, **fields)
