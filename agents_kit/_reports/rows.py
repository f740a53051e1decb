"""The rows of the SQL views. Whatever happened is one row, in the conversation where it did."""

import asyncio
import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

from _kit_core.errors import InvalidStateError
from agents_kit._reports.conditions import Condition, Facts, admits, any_of, candidates
from agents_kit._reports.history import History, earliest_record
from agents_kit._reports.job_rows import IsLive, JobRows, Row
from agents_kit._reports.traces import Trace
from agents_kit._runs.runs import Runs
from agents_kit._store.surveys import Survey, side_by_side
from agents_kit._values.conversations import CompactionResult, ConversationInfo
from agents_kit._values.workspaces import WorkspaceInfo
from providers_kit import Usage

_Chosen = list[tuple[ConversationInfo, Facts]]
_CONVERSATIONS_PER_BREATH = 500


async def read_rows(
    runs: Runs, survey: Survey, needs: Mapping[str, Condition], is_live: IsLive
) -> dict[str, list[Row]]:
    """For each of these views, at least the rows that meet its condition."""
    rows: dict[str, list[Row]] = {}
    workspaces = await survey.workspaces(candidates(any_of(needs.values()), "workspace_id"))
    if "workspaces" in needs:
        rows["workspaces"] = list(map(_workspace, workspaces))
    if "conversations" in needs:
        chosen = await _choose(survey, workspaces, needs["conversations"])
        rows["conversations"] = [dict(info) for info, _ in chosen]
    if "sources" in needs:
        rows["sources"] = await _sources(runs, survey, workspaces, needs["sources"])
    if of_runs := {view: needs[view] for view in needs.keys() & _OF_RUNS.keys()}:
        rows |= await _rows_of_runs(runs, survey, workspaces, of_runs)
    of_jobs = JobRows(runs.store, survey, {info.id: _facts_of(info) for info in workspaces})
    if "jobs" in needs:
        rows["jobs"] = await of_jobs.jobs(needs["jobs"], is_live)
    if "steps" in needs:
        rows["steps"] = await of_jobs.steps(needs["steps"])
    return rows


async def _choose(survey: Survey, workspaces: list[WorkspaceInfo], condition: Condition) -> _Chosen:
    """The conversations that a condition admits, as far as that can be told without their journals."""
    places = {info.id: facts for info in workspaces if admits(condition, facts := _facts_of(info))}
    ids, names = candidates(condition, "conversation_id"), candidates(condition, "conversation_name")
    chosen: _Chosen = []
    for count, info in enumerate(await survey.conversations(list(places), ids, names), 1):
        facts = {
            **places[info.workspace_id],
            "conversation_id": info.id,
            "conversation_name": info.name,
            "created_at": (info.created_at, info.created_at),
            "recorded_at": (earliest_record(info), math.inf),
        }
        if admits(condition, facts):
            chosen.append((info, facts))
        if count % _CONVERSATIONS_PER_BREATH == 0:
            await asyncio.sleep(0)
    return chosen


def _facts_of(workspace: WorkspaceInfo) -> Facts:
    return {"workspace_id": workspace.id, "workspace_name": workspace.name}


def _workspace(info: WorkspaceInfo) -> Row:
    root = info.context.cwd and str(info.context.cwd)
    return dict(info) | dict(info.context) | dict(info.defaults) | {"root": root}


async def _sources(
    runs: Runs, survey: Survey, workspaces: list[WorkspaceInfo], condition: Condition
) -> list[Row]:
    if not await runs.store.catalog.in_use():
        return []
    scopes: dict[str, Row] = {"shared": {}, runs.store.agent_id: {}}
    scopes |= {
        info.id: {"workspace_id": info.id}
        for info in workspaces
        if admits(condition, {**_facts_of(info), "conversation_id": None})
    }
    admitted = [info.id for info in workspaces if info.id in scopes]
    for id, users in zip(admitted, await side_by_side(admitted, runs.store.users.scope_ids), strict=True):
        scopes |= dict.fromkeys(users, scopes[id])
    scopes |= {info.id: _place(info) for info, _ in await _choose(survey, workspaces, condition)}

    async def read(scope_id: str) -> list[Row]:
        try:
            sources = await runs.env.knowledge.get().list_sources(scope_id, None)
        except InvalidStateError as error:
            survey.note_damage(scope_id, error)
            return []
        return [scopes[scope_id] | dict(source) | {"metadata": _json(source.metadata)} for source in sources]

    filled = await survey.with_knowledge(scopes)
    return [row for rows in await side_by_side([id for id in scopes if id in filled], read) for row in rows]


async def _rows_of_runs(
    runs: Runs, survey: Survey, workspaces: list[WorkspaceInfo], needs: Mapping[str, Condition]
) -> dict[str, list[Row]]:
    found: dict[str, dict[str, list[Row]]] = {view: defaultdict(list) for view in needs}

    async def add(info: ConversationInfo, trace: Trace, undone: bool) -> None:
        shared = _place(info) | {"run_id": trace.run.id, "undone": undone, "user": info.user}
        for view, rows in found.items():
            rows[info.id] += (shared | row for row in _OF_RUNS[view](trace))
        await asyncio.sleep(0)

    condition = any_of(needs.values())
    chosen = await _choose(survey, workspaces, condition)
    await History(runs, survey, add).read(chosen, condition)
    return {view: [row for it, _ in chosen for row in rows.get(it.id, ())] for view, rows in found.items()}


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
        "agent": run.agent,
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
