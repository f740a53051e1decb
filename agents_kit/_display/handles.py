"""Agents, workspaces, conversations and jobs.

A display cannot wait for the store. So each has a `known` form, from what is in memory, and a `current` one.
"""

import asyncio
from collections.abc import Sequence
from typing import Any

from agents_kit._api.handle import Target
from agents_kit._api.job import Job, known_of
from agents_kit._calling.tool import Tool
from agents_kit._display import html, values
from agents_kit._display.html import MAX_ROWS, Html
from agents_kit._display.notebook import Notebook, recent_of
from agents_kit._display.timeline import job_html
from agents_kit._display.transcript import conversation_html, read_recent, traces_known
from agents_kit._reports import wording
from agents_kit._reports.traces import traces_of
from agents_kit._runs.runs import Runs
from agents_kit._runs.unattended import unfinished
from agents_kit._store.agent_store import load_agent
from agents_kit._values.conversations import ConversationInfo
from agents_kit._values.workspaces import WorkspaceInfo


def known_html(target: Target, remark: str | None = None) -> Html:
    runs, closing = target.runs, html.note(remark)
    notebook = target.viewer if isinstance(target.viewer, Notebook) else Notebook(runs.store.state)
    if journal := target.journal:
        records = recent.records if (recent := recent_of(target)) else None
        return conversation_html(journal.info, traces_known(journal.state, records), closing)
    if not target.workspace:
        return _agent(runs, runs.env.config.name, [*notebook.workspaces.values()], closing)
    info = notebook.workspaces.get(target.workspace.id, target.workspace)
    seen = notebook.conversations | {id: journal.info for id, journal in runs.store.journals.items()}
    return _workspace(info, [item for item in seen.values() if item.workspace_id == info.id], {}, closing)


async def current_html(target: Target) -> Html:
    target.require_open()
    runs, store = target.runs, target.runs.store
    if journal := target.journal:
        head = (await journal.refresh()).head
        records = await read_recent(store.state, journal.head)
        if (recent := recent_of(target)) and journal.state.head == head:
            recent.records = [*records]
        traces = await traces_of(runs, journal.info, records)
        return conversation_html(journal.info, traces, html.note(not traces and "No messages yet."))
    # What the next lines of a cell are likeliest to change is read first.
    if not target.workspace:
        workspaces, name = await store.workspaces.all(), (await load_agent(store.state, store.agent_id)).name
        return _agent(runs, name, workspaces, await _knowledge(runs, store.agent_id))
    info = await store.workspaces.load(target.workspace.id)
    conversations = await store.conversations(info.id)
    statuses: dict[str, str] = {
        it.id: await runs.status(it, run) async for it, run in unfinished(store, info.id)
    }
    jobs = await _jobs(target, info.id)
    return _workspace(info, conversations, statuses, await _knowledge(runs, info.id), jobs)


def known_job_html(job: Job[Any], remark: str | None = None) -> Html:
    if (info := known_of(job)[1]) is None:
        return html.card("Job", job.name, None, html.note(remark or "job.info() has its status and steps."))
    return job_html(info, remark or "This is how it stood when it was last read.")


async def current_job_html(job: Job[Any]) -> Html:
    return await asyncio.to_thread(job_html, await job.info())  # It may have a million steps.


async def _jobs(target: Target, workspace_id: str) -> Html:
    if not await target.runs.store.jobs.heads(workspace_id, limit=1):
        return Html()
    from agents_kit.workflows._reading import list_jobs

    jobs = await list_jobs(target.jobs.get(), workspace_id, None, MAX_ROWS + 1)
    more = len(jobs) > MAX_ROWS and f"The first {MAX_ROWS} jobs are shown."
    return html.join(values.job_table(jobs), html.note(more))


async def _knowledge(runs: Runs, scope_id: str) -> Html:
    sources = await runs.env.knowledge.get().list_sources(scope_id, None)
    passages = wording.count(sum(source.passages for source in sources), "passage")
    return html.note(sources and f"Knowledge: {wording.count(len(sources), 'source')}, {passages}")


def _agent(runs: Runs, name: str | None, workspaces: Sequence[WorkspaceInfo], closing: Html) -> Html:
    tools = ", ".join(item.name if isinstance(item, Tool) else type(item).__name__ for item in runs.env.tools)
    rows = (
        (item.name, item.revision, item.context.sandbox if item.context.cwd else "none")
        for item in workspaces[:MAX_ROWS]
    )
    return html.card(
        "Agent",
        name,
        runs.lifecycle.state,
        html.row("Model:", html.code(model)) if (model := runs.runtime.defaults.model) else None,
        html.row("Tools:", html.code(tools)) if tools else None,
        html.table(("Workspace", "Revision", "Files"), rows),
        values.left_out(len(workspaces)),
        closing,
    )


def _workspace(
    info: WorkspaceInfo,
    conversations: Sequence[ConversationInfo],
    statuses: dict[str, str],
    closing: Html,
    jobs: Html | None = None,
) -> Html:
    context, defaults = info.context, info.defaults
    names = {item.id: item.name for item in conversations}
    own = [item for item in conversations if not item.delegated_by]
    rows = (
        (
            item.name,
            html.moment(item.created_at),
            html.spaced(
                item.title,
                item.forked_from and f"forked from {names.get(item.forked_from, 'another')}",
                html.badge(statuses[item.id]) if item.id in statuses else None,
            ),
        )
        for item in own[:MAX_ROWS]
    )
    files = (
        context.cwd
        and f"{context.cwd.name}/ ({context.sandbox}, network {'on' if context.network else 'off'})"
    )
    return html.card(
        "Workspace",
        info.name,
        f"revision {info.revision}",
        html.note(files, defaults.model),
        html.excerpt(defaults.instructions) if defaults.instructions else None,
        jobs,
        html.table(("Conversation", "Created", ""), rows),
        values.left_out(len(own)),
        closing,
    )
