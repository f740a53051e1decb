"""Sources, their passages, and a search that says why each passage ranked."""

from collections.abc import Sequence
from typing import Literal

from _kit_core.errors import InvalidConfigError, InvalidStateError
from agents_kit.inspector._http import Call, Row, exact

_HITS = 20
_MODES: tuple[Literal["hybrid", "text", "vector"], ...] = ("hybrid", "text", "vector")


async def sources(call: Call) -> Row:
    query = call.query()
    rows = await call.subject.knowledge.sources(await _scope_ids(call))
    warnings = [row for row in rows if row["warning"]]
    counts = {
        "sources": len(rows),
        "passages": sum(row["passages"] for row in rows),
        "warnings": len(warnings),
    }
    rows = warnings if query.status == "warning" else rows
    rows = query.search(rows, lambda row: f"{row['source_id']} {row['title']} {row['collection']}".casefold())
    return {"rows": query.page(rows), "total": len(rows), **counts}


async def source(call: Call) -> Row:
    partition, id = call.option("partition") or "", call.option("source") or ""
    row = await call.subject.knowledge.passages(await _scope_ids(call), partition, id)
    row["source"]["metadata"] = exact(row["source"]["metadata"])
    return row | {"passages": call.query().page(row["passages"]), "total": len(row["passages"])}


async def search(call: Call) -> Row:
    mode = call.choice("mode", _MODES)
    try:
        return await call.subject.knowledge.explain(await _scope_ids(call), call.query().text, mode, _HITS)
    except (InvalidConfigError, InvalidStateError) as error:
        if call.inspector.has_program:
            raise
        remedy = "If its program passes knowledge= or embedder=, give the same as --knowledge or --embedder."
        raise type(error)(error.cause, remedy) from None


async def _scope_ids(call: Call) -> Sequence[str]:
    """What a conversation or a workspace sees, or else what all workspaces see together."""
    store, wanted = call.runs.store, call.option("workspace")
    if wanted and (conversation := call.option("conversation")):
        workspace = await call.agent.get_workspace(wanted)
        return [*store.scopes_of(await workspace.conversation_info(conversation)).values()]
    ids = [info.id for info in await store.workspaces.readable({}) if wanted in (None, info.id)]
    return [*ids, *store.scopes_of(None).values()]
