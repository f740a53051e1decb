"""What the whole page needs to know, the list of workspaces, and what they have spent."""

from aiohttp import web

from agents_kit._reports.spend import spend_over_time
from agents_kit.inspector._http import INSPECTOR, Call, Row, json_response

_HOUR, _DAY = 3600, 86_400


async def session(request: web.Request) -> web.Response:
    """It also answers for a store that has no agent yet."""
    inspector = request.app[INSPECTOR]
    agents = await inspector.list_agents()
    facts: Row = {"label": inspector.label, "read_only": inspector.read_only, "can_run": inspector.can_run}
    facts |= {"agents": agents, "agent": None, "workspaces": [], "pending": 0, "has_worker": False}
    if agents:
        subject = await inspector.subject(request.query.get("agent") or None)
        workspaces = await subject.runs.store.workspaces.readable({})
        facts["agent"] = subject.agent.id
        facts["workspaces"] = [{"id": it.id, "name": it.name} for it in workspaces]
        facts["pending"] = len(await subject.directory.pending())
        facts["has_worker"] = await subject.runs.store.has_worker()
    return json_response(facts)


async def overview(call: Call) -> Row:
    counts = await call.subject.directory.by_workspace()
    rows = [
        {
            "id": info.id,
            "name": info.name,
            "root": info.context.cwd,
            "model": info.defaults.model,
            "budget": info.budget,
            "conversations": counts["conversations"][info.id],
            "jobs": counts["jobs"][info.id],
            "updated_at": counts["updated_at"].get(info.id),
        }
        for info in await call.runs.store.workspaces.readable({})
    ]
    query = call.query()
    rows = query.search(rows, lambda row: f"{row['id']} {row['name']}".casefold())
    rows.sort(key=lambda row: row["updated_at"] or 0, reverse=True)
    return {"rows": query.page(rows), "total": len(rows), "complete": counts["complete"]}


async def spend(call: Call) -> Row:
    days, wanted = call.choice("days", (30, 1, 7, 90, 365)), call.option("workspace")
    infos = [it for it in await call.runs.store.workspaces.readable({}) if wanted in (None, it.id)]
    step, count = (_HOUR, 24) if days == 1 else (_DAY, days)
    return await spend_over_time(call.runs, infos, step, count, call.option("user"))
