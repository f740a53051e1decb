"""Pending approvals and questions, and deciding them."""

from contextlib import suppress
from typing import Literal

from _kit_core.errors import ConflictError, NotFoundError
from _kit_core.values import Value
from agents_kit._api.conversation import Conversation
from agents_kit._api.handle import journal_of
from agents_kit._runs.unattended import move_on
from agents_kit._values.decisions import Allow, ApprovalScope, Decision, Deny, Interaction, Submit, takes_text
from agents_kit.inspector._http import Call, Row, exact, parsed

_DECIDED_BY = "inspector"


class _Verdict(Value):
    type: Literal["allow", "deny", "submit"]
    remember: ApprovalScope | None = None
    by: str | None = None
    """One of the approvers, if the rule names any."""
    text: str = ""
    """The reason of a denial, or the answer to a question."""


def pending_row(item: Interaction) -> Row:
    return {
        **item.model_dump(exclude={"arguments", "response_schema"}),
        "job_id": item.job_id,
        "arguments": exact(item.arguments) if item.arguments else None,
        "schema": None if takes_text(item) else exact(item.response_schema),
    }


async def listing(call: Call) -> Row:
    query, rows = call.query(), []
    found = [
        it for it in await call.subject.directory.pending() if query.workspace_id in (None, it.workspace_id)
    ]
    for item in query.page(found):
        with suppress(NotFoundError):  # It was deleted meanwhile.
            rows.append(pending_row(item) | {"place": await _place_of(call, item)})
    return {"rows": rows, "total": len(found)}


async def decide(call: Call) -> Row:
    """With the program's agent, the run then goes on here unless a worker or a job sees to it."""
    verdict = await call.body(_Verdict)
    item = next((it for it in await call.subject.directory.pending() if it.id == call.path["id"]), None)
    if item is None:
        raise ConflictError("This was already decided or withdrawn.")
    by = verdict.by if verdict.by and item.approvers else _DECIDED_BY
    place = await call.agent.decide(item, _decision(verdict, item), by=by)
    if call.inspector.can_run and isinstance(place, Conversation):
        journal = journal_of(place)
        is_anothers = await call.runs.store.has_worker() or await journal.belongings.job_of(item.run_id)
        if (run := journal.state.open_run) and run.id == item.run_id and run.is_decided and not is_anothers:
            await move_on(call.runs, journal)
    return {}


async def _place_of(call: Call, item: Interaction) -> Row:
    workspace = await call.agent.get_workspace(item.workspace_id)
    if item.job_id:
        return {"id": item.job_id, "name": (await workspace.get_job(item.job_id)).name}
    info = await workspace.conversation_info(item.conversation_id)
    return info.model_dump(include={"id", "name", "title", "forked_from"})


def _decision(verdict: _Verdict, item: Interaction) -> Decision:
    if verdict.type == "allow":
        return Allow(remember=verdict.remember)
    if verdict.type == "deny":
        return Deny(reason=verdict.text or None)
    return Submit(content=verdict.text if takes_text(item) else parsed(verdict.text, "The answer"))
