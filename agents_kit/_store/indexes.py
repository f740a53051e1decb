"""The keys that find things in journals. Each changes in the same commit as the record that it follows."""

from _kit_core.values import Value
from agents_kit._store import keys
from agents_kit._store.documents import encode
from agents_kit._values.conversations import ConversationInfo
from agents_kit._values.runs import RunStatus
from agents_kit.journal import _records as records
from agents_kit.journal._records import Placed
from agents_kit.journal._state import ConversationState
from storage_kit import Batch

DECIDED = "decided"
"""The item of a `due` key that stands for a waiting run which got a decision."""
_UNINDEXED = frozenset({records.Replied, records.ToolStarted, records.ToolFinished})
"""The records of a plain step, which need not pass through the matches below."""


class OpenRun(Value):
    workspace_id: str
    conversation_id: str
    status: RunStatus
    owner: str | None = None


class UnsettledRun(Value):
    since: float
    owner: str | None = None


def index_record(
    batch: Batch, agent_id: str, info: ConversationInfo, before: ConversationState, placed: Placed
) -> None:
    if type(placed.record) in _UNINDEXED:
        return
    _index_positions(batch, placed)
    if info.delegated_by is None:  # A delegated run is reached only through its parent.
        _index_open_run(batch, (agent_id, info.workspace_id, info.id), before, placed.record)
        _index_unsettled(batch, keys.unsettled(agent_id, info.workspace_id, info.id), placed.record)
        _index_due(batch, (agent_id, info.workspace_id, info.id), before, placed.record)


def _index_positions(batch: Batch, placed: Placed) -> None:
    match placed.record:
        case records.RunStarted(run_id=id):
            kind = "run"
        case records.Queued(item=item):
            kind, id = "queued", item.id
        case records.Asked(interaction=interaction):
            kind, id = "asked", interaction.id
        case _:
            return
    batch.puts[keys.owned(placed.conversation_id, kind, id)] = str(placed.position).encode()


def _index_open_run(
    batch: Batch, address: tuple[str, str, str], before: ConversationState, record: records.Record
) -> None:
    _, workspace_id, conversation_id = address
    match record:
        case records.RunStarted() | records.RunClaimed():
            run = OpenRun(
                workspace_id=workspace_id,
                conversation_id=conversation_id,
                status="running",
                owner=record.owner,
            )
            batch.puts[keys.open_run(*address)] = encode(run)
        case records.RunPaused():
            run = OpenRun(workspace_id=workspace_id, conversation_id=conversation_id, status=record.status)
            batch.puts[keys.open_run(*address)] = encode(run)
        case records.RunEnded():
            batch.deletes.add(keys.open_run(*address))
        case records.AbortRequested() if before.run:
            batch.puts[keys.signal(before.run.owner, conversation_id)] = b""
            return
        case _:
            return
    if (previous := before.open_run) and (previous.abort_requested or previous.status == "failed"):
        batch.deletes.add(keys.signal(previous.owner, conversation_id))


def _index_unsettled(batch: Batch, key: str, record: records.Record) -> None:
    match record:
        case records.RunStarted() | records.RunClaimed():
            batch.puts[key] = encode(UnsettledRun(since=record.at, owner=record.owner))
        case records.RunPaused() if record.status != "waiting":
            batch.puts[key] = encode(UnsettledRun(since=record.at))
        case records.RunPaused() | records.RunEnded():
            batch.deletes.add(key)


def _index_due(
    batch: Batch, address: tuple[str, str, str], before: ConversationState, record: records.Record
) -> None:
    was_waiting = before.run is not None and before.run.status == "waiting"
    match record:
        case records.Queued(item=item) if item.starts_run:
            batch.puts[keys.due(*address, item.id)] = b""
        case records.RunStarted() | records.Said() | records.Withdrawn() if record.queued_id:
            batch.deletes.add(keys.due(*address, record.queued_id))
        case records.Decided() if was_waiting:
            batch.puts[keys.due(*address, DECIDED)] = b""
        case records.RunClaimed() | records.RunEnded() if was_waiting:
            batch.deletes.add(keys.due(*address, DECIDED))
