"""`agent.sql`, and the rows of its views. Whatever happened is one row, in the conversation where it did."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from _kit_core.errors import InvalidInputError, InvalidStateError
from _kit_core.tasks import finish
from _kit_core.values import well_formed
from agents_kit._reports.traces import Trace, traces_of
from agents_kit._runs.runs import Runs
from agents_kit._store.documents import report_damage
from agents_kit._store.paths import read_forward, whole_path
from agents_kit._values.conversations import CompactionResult, ConversationInfo
from agents_kit._values.workspaces import WorkspaceInfo
from agents_kit.journal._records import Branched, Placed
from providers_kit import Usage

if TYPE_CHECKING:
    import pyarrow

    from agents_kit._reports.engine import Query


async def run_sql(runs: Runs, text: str, parameters: object) -> "pyarrow.Table":
    if not isinstance(text, str) or "\0" in text:
        raise InvalidInputError("Give the query as a string with no NUL character.")
    if not isinstance(parameters, list | tuple | Mapping | None):
        raise InvalidInputError("Give the parameters as a list for ? and $1, or as a dict for $name.")
    async with runs.lifecycle.work(reading=True):
        query: Query = await finish(runs.env.threads.call(_prepare, well_formed(text), parameters))
        damaged: Damage = {}
        rows = await _read_rows(runs, query.views, damaged)
        running = asyncio.ensure_future(runs.env.threads.call(query.run, rows))
        try:
            table: pyarrow.Table = await asyncio.shield(running)
        except asyncio.CancelledError:
            await finish(_interrupt(query, running))
            raise
    if not damaged:
        return table
    return table.replace_schema_metadata(
        {"damaged": json.dumps({id: str(error) for id, error in damaged.items()})}
    )


def _prepare(text: str, parameters: object) -> "Query":
    from agents_kit._reports.engine import Query  # DuckDB and Arrow take a while to import.

    return Query(text, dict(parameters) if isinstance(parameters, Mapping) else parameters)


async def _interrupt(query: "Query", running: asyncio.Future[object]) -> None:
    while not running.done():  # An interrupt that comes before the statement starts is lost.
        query.interrupt()
        await asyncio.wait([running], timeout=0.02)
    await asyncio.gather(running, return_exceptions=True)


Row = dict[str, Any]
Damage = dict[str, InvalidStateError]
"""By the id of the workspace or conversation."""


async def _read_rows(runs: Runs, views: Collection[str], damaged: Damage) -> dict[str, list[Row]]:
    """Read only as much of the store as these views need. What cannot be read is noted in `damaged`."""
    rows: dict[str, list[Row]] = {view: [] for view in views}
    workspaces = await runs.store.workspaces.readable(damaged) if views else []
    conversations = [
        conversation
        for workspace in (workspaces if rows.keys() - {"workspaces"} else [])
        for conversation in await runs.store.conversations(workspace.id, damaged)
    ]
    if "workspaces" in rows:
        rows["workspaces"] = list(map(_workspace, workspaces))
    if "conversations" in rows:
        rows["conversations"] = list(map(dict, conversations))
    if "sources" in rows:
        rows["sources"] = [row async for row in _sources(runs, workspaces, conversations, damaged)]
    if of_runs := rows.keys() & _OF_RUNS.keys():
        async for shared, trace in _traces(runs, conversations, damaged):
            for view in of_runs:
                rows[view] += (shared | row for row in _OF_RUNS[view](trace))
    return rows


def _workspace(info: WorkspaceInfo) -> Row:
    root = info.context.cwd and str(info.context.cwd)
    return dict(info) | dict(info.context) | dict(info.defaults) | {"root": root}


async def _sources(
    runs: Runs, workspaces: list[WorkspaceInfo], conversations: list[ConversationInfo], damaged: Damage
) -> AsyncIterator[Row]:
    scopes: dict[str, Row] = {"shared": {}, runs.store.agent_id: {}}
    scopes |= {info.id: {"workspace_id": info.id} for info in workspaces}
    scopes |= {info.id: _place(info) for info in conversations}
    for scope_id, place in scopes.items():
        try:
            sources = await runs.env.knowledge.list_sources(scope_id, None)
        except InvalidStateError as error:
            damaged[scope_id] = error
            report_damage(scope_id, error)
            continue
        for source in sources:
            yield place | dict(source) | {"metadata": _json(source.metadata)}


async def _traces(
    runs: Runs, conversations: list[ConversationInfo], damaged: Damage
) -> AsyncIterator[tuple[Row, Trace]]:
    """Each run once. One that a deleted conversation left to its forks goes with the oldest of them."""
    store, existing = runs.store.state, {info.id for info in conversations}
    inherited: set[tuple[str, int]] = set()
    for info in conversations:
        try:
            own = [placed async for placed in read_forward(store, info.id, 0)]
            live, origin = _live_positions(own)
            if origin and origin.to.conversation_id not in existing:
                path = await whole_path(store, origin.to)
                left = [item for item in path if item[0] not in existing and item[:2] not in inherited]
                inherited.update(item[:2] for item in left)
                own, live = left + own, live | {item.position for item in left}
            traces = await traces_of(runs, info, own)
        except InvalidStateError as error:
            if await runs.store.has_conversation(info.workspace_id, info.id):
                damaged[info.id] = error  # Otherwise it was erased while it was being read.
                report_damage(info.id, error)
            continue
        for trace in traces:
            yield _place(info) | {"run_id": trace.run.id, "undone": trace.run.position not in live}, trace
            await asyncio.sleep(0)


def _live_positions(own: list[Placed]) -> tuple[set[int], Branched | None]:
    """The positions on a conversation's path, and the record by which that path enters another journal."""
    live: set[int] = set()
    wanted = own[-1].position if own else 0
    for conversation_id, position, record in reversed(own):
        if position <= wanted:
            live.add(position)
            if isinstance(record, Branched):
                if record.to.conversation_id != conversation_id:
                    return live, record
                wanted = record.to.position
    return live, None


def _run(trace: Trace) -> Iterator[Row]:
    run, context = trace.run, trace.run.start.settings.context
    yield {
        "id": run.id,
        "status": run.status,
        "prompt": run.start.message.text,
        "output": run.output if run.answered else None,
        "model": run.reply and run.reply.model,
        "started_at": run.start.at,
        "ended_at": None if run.is_open else run.updated_at,
        "seconds": None if run.is_open else trace.seconds,
        "model_calls": sum(getattr(step.item, "role", None) == "assistant" for step in trace.steps),
        "tool_calls": len(trace.calls),
        **_tokens(trace.own_usage),
        "delegated_tokens": run.usage.total_tokens - trace.own_usage.total_tokens,
        "citations": list(dict.fromkeys(hit.source_id for hit in run.citations)),
        "context": None if context is None else _json(context),
        "error": run.error and run.error.message,
    }


def _messages(trace: Trace) -> Iterator[Row]:
    for position, at, message in trace.steps:
        if isinstance(message, CompactionResult):
            continue
        row: Row = {"position": position, "created_at": at, "role": message.role, "text": message.text}
        if message.role == "tool":
            row["call_id"] = message.call_id
        elif message.role == "assistant":
            row |= {"model": message.model, "stop_reason": message.stop_reason}
            row |= {"seconds": trace.waits[position], **(_tokens(message.usage) if message.usage else {})}
        yield row


def _tool_calls(trace: Trace) -> Iterator[Row]:
    for call in trace.calls.values():
        state = call.state
        yield {
            "id": state.call.id,
            "name": state.call.name,
            "arguments": _json(state.call.arguments),
            "status": call.status,
            "result": state.result and state.result.text,
            "requested_at": call.requested_at,
            "started_at": state.started_at,
            "ended_at": state.ended_at,
            "seconds": call.seconds,
        }


def _decisions(trace: Trace) -> Iterator[Row]:
    for entry in trace.decisions:
        yield dict(entry) | {
            "arguments": _json(entry.arguments),
            "decided_by": entry.by,
            "decided_at": entry.at,
        }


_OF_RUNS: dict[str, Callable[[Trace], Iterator[Row]]] = {
    "runs": _run,
    "messages": _messages,
    "tool_calls": _tool_calls,
    "decisions": _decisions,
}


def _place(info: ConversationInfo) -> Row:
    return {"workspace_id": info.workspace_id, "conversation_id": info.id}


def _tokens(usage: Usage) -> Row:
    return dict(usage) | {"total_tokens": usage.total_tokens}


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
