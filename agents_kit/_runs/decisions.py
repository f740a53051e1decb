"""Recording decisions, asking the inline approver, and remembered approvals."""

import asyncio
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from _kit_core.errors import ConflictError, InvalidInputError, NotFoundError
from agents_kit._store import keys
from agents_kit._store.documents import encode
from agents_kit._store.journal import Journal
from agents_kit._values.decisions import (
    Allow,
    Decision,
    Deny,
    Dismiss,
    Interaction,
    RememberedApproval,
    Submit,
)
from agents_kit._values.ids import checked_id, digest, new_id
from agents_kit._values.schemas import MismatchError, conform
from agents_kit.journal._records import Decided, Record
from storage_kit import Batch

if TYPE_CHECKING:
    from agents_kit._core import Core
    from agents_kit._runs.execution import Execution


def new_interaction(run: "Execution", **fields: Any) -> Interaction:
    return Interaction(
        id=new_id("interaction"),
        workspace_id=run.setup.workspace.id,
        conversation_id=run.journal.id,
        run_id=run.state.id,
        **fields,
    )


async def decide(
    core: "Core", journal: Journal, interaction_id: str, decision: Decision, by: str
) -> Interaction:
    """Record a decision. Of any number that race, one lands and the others get `ConflictError`."""
    asked_key = keys.owned(journal.id, "asked", checked_id("interaction", interaction_id))
    interaction = None

    async def plan(batch: Batch) -> list[Record]:
        nonlocal interaction
        pending = journal.state.run.pending if journal.state.run else []
        interaction = next((item for item in pending if item.id == interaction_id), None)
        if interaction is None:
            if await core.store.get(asked_key):
                raise ConflictError(f"{interaction_id} was already decided or withdrawn.", "See pending().")
            raise NotFoundError(f"This conversation has no interaction {interaction_id}.", "See pending().")
        _check_fit(interaction, decision)
        if isinstance(decision, Allow) and decision.remember and interaction.tool:
            scope_id = journal.id if decision.remember == "conversation" else interaction.workspace_id
            grant = RememberedApproval(tool=interaction.tool, scope=decision.remember, by=by, at=time.time())
            batch.puts[grant_key(scope_id, interaction.tool)] = encode(grant)
        return [Decided(interaction_id=interaction_id, decision=decision, by=by)]

    await journal.append(plan)
    assert interaction
    return interaction


def _check_fit(interaction: Interaction, decision: object) -> None:
    fitting = Allow if interaction.kind == "approval" else Submit
    if not isinstance(decision, fitting | Deny | Dismiss):
        raise InvalidInputError(
            f"{decision!r:.80} does not settle this {interaction.kind}. "
            f"Give {fitting.__name__}(...), Deny(...) or Dismiss()."
        )
    if isinstance(decision, Submit) and interaction.response_schema:
        try:
            conform(decision.content, interaction.response_schema)
        except MismatchError as error:
            raise InvalidInputError(
                f"The answer does not meet the schema: {error}. Submit another."
            ) from None


class Consultant:
    """Puts each interaction of a run to the inline approver, once."""

    def __init__(self, run: "Execution") -> None:
        self._run = run
        self._seen: set[str] = set()
        self._one_at_a_time = asyncio.Lock()

    async def consult(self) -> None:
        async with self._one_at_a_time:
            await self._put_pending(self._run)

    async def _put_pending(self, run: "Execution") -> None:
        # A delegated run's interactions are put to the approver by its parent.
        if run.parent or not (approver := run.core.config.approver):
            return
        while interaction := next((item for item in run.state.pending if item.id not in self._seen), None):
            self._seen.add(interaction.id)
            decision = await run.core.threads.call(approver, interaction.model_copy(deep=True))
            if decision is not None:
                with suppress(ConflictError):  # Someone else was quicker, and their decision stands.
                    await decide(run.core, run.journal, interaction.id, decision, "approver")


def grant_key(scope_id: str, tool: str | None = None) -> str:
    return keys.owned(scope_id, "grant", "" if tool is None else digest(tool))


async def is_remembered(run: "Execution", tool: str) -> bool:
    for scope_id in (run.root.journal.id, run.setup.workspace.id):
        if await run.core.store.get(grant_key(scope_id, tool)):
            return True
    return False
