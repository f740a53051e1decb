"""What ties a delegated run to its parent: it ends in the commit that ends its call, and shares its progress.

Children are read from the store, not through their `Journal`, which takes the parent's lock to commit.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from _kit_core.errors import AbortedError, InvalidStateError
from agents_kit._store import keys, paths
from agents_kit._store.belongings import Belongings
from agents_kit._store.documents import scan_all
from agents_kit._values.runs import Ending
from agents_kit.journal._records import (
    Notified,
    Queued,
    Record,
    RunEnded,
    ToolFinished,
    Withdrawn,
    decode_record,
    encode_record,
)
from agents_kit.journal._state import CallState, RunState
from agents_kit.journal._steps import closing_records
from providers_kit import Text, ToolCall
from storage_kit import ABSENT, Batch, StateStoreBackend

_RECENT_RECORDS = 64


class Setbacks(NamedTuple):
    """How often a run lost its process, and how often a fault stopped it, since it last made progress."""

    crashes: int
    faults: int


async def close_children(
    store: StateStoreBackend, workspace_id: str, batch: Batch, run: RunState, records: Sequence[Record]
) -> list[Record]:
    """Add to `batch` the end of every run still open below the calls that `records` finish.

    Returns the records, each result with the usage and the unknown outcomes of its child.
    """
    abandoned = any(isinstance(record, RunEnded) and record.status == "abandoned" for record in records)
    completed: list[Record] = []
    for record in records:
        if isinstance(record, ToolFinished) and _may_delegate(run.calls[record.result.call_id]):
            child_id = run.child_of(record.result.call_id)
            if child := await _close(store, workspace_id, batch, child_id, abandoned=abandoned):
                record = _reporting(record, child)
        completed.append(record)
    return completed


async def setbacks_of(store: StateStoreBackend, run: RunState) -> Setbacks:
    """A tool that finishes in a delegated task is progress for every run above it."""
    if not run.crashed_at and not run.failed_at:
        return Setbacks(0, 0)
    since = await _progress_below(store, run)
    return Setbacks(sum(at > since for at in run.crashed_at), sum(at > since for at in run.failed_at))


async def _progress_below(store: StateStoreBackend, run: RunState) -> float:
    latest = 0.0
    for call in filter(_may_delegate, run.open_calls):
        if child := await task_of(store, run.child_of(call.call.id)):
            latest = max(latest, child.progressed_at, await _progress_below(store, child))
    return latest


def _may_delegate(call: CallState) -> bool:
    return call.started and call.idempotent


async def task_of(store: StateStoreBackend, child_id: str) -> RunState | None:
    """A child's one run. A damaged child counts as gone, so that it cannot keep its parent from ending."""
    for entry in await store.scan(keys.owned(child_id, "run"), limit=1):
        try:
            return await paths.run_from(store, child_id, int(entry.value))
        except InvalidStateError:
            break
    return None


async def _close(
    store: StateStoreBackend, workspace_id: str, batch: Batch, child_id: str, *, abandoned: bool
) -> RunState | None:
    """Plan the end of a child's run, on condition that the child stays as read. Returns the ended run."""
    key = keys.conversation(workspace_id, child_id)
    entry = await store.get(key)
    batch.expects[key] = entry.revision if entry else ABSENT
    if entry is None:
        return None
    head = await paths.last_position(store, child_id)
    batch.expects[keys.log(child_id, head + 1)] = ABSENT
    run = await task_of(store, child_id)
    if run and run.is_open:
        status: Ending = "abandoned" if abandoned else "aborted"
        kind = InvalidStateError if abandoned else AbortedError
        cause = kind(
            "The task was left unfinished, and the conversation that delegated it went on without it."
        )
        records = await close_children(store, workspace_id, batch, run, closing_records(run, status, cause))
        await Belongings(store, child_id).drop_draft(batch, run.draft_id)
        batch.deletes.add(keys.draft_wanted(run.owner, child_id))
        for position, record in enumerate(records, head + 1):
            batch.puts[keys.log(child_id, position)] = encode_record(record)
            run.apply(position, record)
    return run


def _reporting(record: ToolFinished, child: RunState) -> ToolFinished:
    result = record.result
    if result.is_error and child.unknown_outcomes:  # The model gets no answer that could tell it so.
        result = result.model_copy(update={"content": (*result.content, _warning(child.unknown_outcomes))})
    unknown = tuple(child.unknown_outcomes) or None
    return record.model_copy(update={"result": result, "usage": child.usage, "unknown_outcomes": unknown})


def _warning(calls: Iterable[ToolCall]) -> Text:
    names = ", ".join(dict.fromkeys(call.name for call in calls))
    return Text(text=f"\nWithin the task, these tools started and their outcome is unknown: {names}.")


async def last_progress(store: StateStoreBackend, conversation_id: str) -> float:
    """When a run, or one that it delegated to, last stored anything. Others' messages to it do not count."""
    latest = 0.0
    for entry in await store.scan(keys.log(conversation_id), limit=_RECENT_RECORDS, reverse=True):
        record = decode_record(conversation_id, int(entry.key.rpartition("/")[2]), entry.value).record
        from_routine = isinstance(record, Notified) and "routine" in record.data
        if not from_routine and not isinstance(record, Queued | Withdrawn):
            latest = record.at
            break
    async for entry in scan_all(store, keys.owned(conversation_id, "child")):
        latest = max(latest, await last_progress(store, entry.key.rpartition("/")[2]))
    return latest
