"""Agents, workspaces and conversations.

A display cannot wait for the store. So each has a `known` form, from what is in memory, and a `current` one.
"""

from collections.abc import Sequence

from agents_kit._api.base import ConversationHandle, Handle
from agents_kit._calling.tool import Tool
from agents_kit._core import Core
from agents_kit._display import html, parts
from agents_kit._display.html import MAX_ROWS, Html
from agents_kit._display.transcript import conversation_html, read_recent, traces_known
from agents_kit._reports import wording
from agents_kit._reports.traces import traces_of
from agents_kit._runs.recovery import open_runs
from agents_kit._store import keys
from agents_kit._store.agents import AgentStorage
from agents_kit._store.documents import load_all, load_workspace
from agents_kit._values.conversations import ConversationInfo
from agents_kit._values.workspaces import WorkspaceInfo


def known_html(handle: Handle, remark: str | None = None) -> Html:
    core, closing = handle._core, html.note(remark)
    notebook = core.notebook
    if isinstance(handle, ConversationHandle):
        journal = handle._journal
        traces = traces_known(journal.state, getattr(journal, "recent", None))
        return conversation_html(journal.info, traces, closing)
    if not handle._ids:
        return _agent(core, core.config.name, [*notebook.workspaces.values()] if notebook else [], closing)
    info = (notebook and notebook.workspaces.get(handle.id)) or getattr(handle, "_last_seen", None)
    if info is None:
        return html.card("Workspace", handle.id, None, closing)
    seen = (notebook.conversations if notebook else {}) | {id: j.info for id, j in core._journals.items()}
    return _workspace(info, [item for item in seen.values() if item.workspace_id == info.id], {}, closing)


async def current_html(handle: Handle) -> Html:
    handle._require_open()
    core = handle._core
    if isinstance(handle, ConversationHandle):
        await handle._state()
        traces = await traces_of(core.store, await read_recent(core.store, handle._journal.head))
        return conversation_html(handle._journal.info, traces, html.note(not traces and "No messages yet."))
    # What the next lines of a cell are likeliest to change is read first.
    if not handle._ids:
        workspaces = await load_all(core.store, keys.workspace(core.id), WorkspaceInfo)
        name = (await AgentStorage(core.store).agent_info(core.id)).name
        return _agent(core, name, workspaces, await _knowledge(handle))
    info = (await load_workspace(core.store, core.id, handle.id)).value
    conversations = await load_all(core.store, keys.conversation(info.id), ConversationInfo)
    statuses: dict[str, str] = {
        run.conversation_id: "interrupted"
        if run.owner and not await core.store.is_held(run.owner)
        else run.status
        for run in await open_runs(core)
        if run.workspace_id == info.id
    }
    return _workspace(info, conversations, statuses, await _knowledge(handle))


async def _knowledge(handle: Handle) -> Html:
    sources = await handle._core.knowledge.list_sources(handle.id, None)
    passages = wording.count(sum(source.passages for source in sources), "passage")
    return html.note(sources and f"Knowledge: {wording.count(len(sources), 'source')}, {passages}")


def _agent(core: Core, name: str | None, workspaces: Sequence[WorkspaceInfo], closing: Html) -> Html:
    tools = ", ".join(item.name if isinstance(item, Tool) else type(item).__name__ for item in core.tools)
    rows = (
        (item.name, item.revision, item.context.sandbox if item.context.cwd else "none")
        for item in workspaces[:MAX_ROWS]
    )
    return html.card(
        "Agent",
        name,
        core.lifecycle.state,
        html.row("Model:", html.code(model)) if (model := core.runtime.defaults.model) else None,
        html.row("Tools:", html.code(tools)) if tools else None,
        html.table(("Workspace", "Revision", "Files"), rows),
        parts.left_out(len(workspaces)),
        closing,
    )


def _workspace(
    info: WorkspaceInfo, conversations: Sequence[ConversationInfo], statuses: dict[str, str], closing: Html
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
        html.table(("Conversation", "Created", ""), rows),
        parts.left_out(len(own)),
        closing,
    )
