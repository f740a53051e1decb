"""Recording decisions, and asking the inline approver for them."""

import asyncio
import time
from contextlib import suppress
from typing import Any

from _kit_core.errors import ConflictError, InvalidInputError, NotFoundError
from agents_kit._runs.execution import Execution
from agents_kit._store.journal import Journal
from agents_kit._values.decisions import (
    Allow,
    Approver,
    Decision,
    Deny,
    Dismiss,
    Interaction,
    RememberedApproval,
    Submit,
)
from agents_kit._values.ids import checked_id, new_id
from agents_kit._values.schemas import MismatchError, conform
from agents_kit.journal._records import Decided, Record
from storage_kit import Batch


def new_interaction(run: Execution, **fields: Any) -> Interaction:
    return Interaction(
        id=new_id("interaction"),
        workspace_id=run.setup.workspace.id,
        conversation_id=run.journal.id,
        run_id=run.state.id,
        **fields,
    )


async def decide(journal: Journal, interaction_id: str, decision: Decision, by: str) -> Interaction:
    """Record a decision. Of any number that race, one lands and the others get `ConflictError`."""
    checked_id("interaction", interaction_id)
    interaction = None

    async def plan(batch: Batch) -> list[Record]:
        nonlocal interaction
        pending = journal.state.run.pending if journal.state.run else []
        interaction = next((item for item in pending if item.id == interaction_id), None)
        if interaction is None:
            if await journal.belongings.position_of("asked", interaction_id):
                raise ConflictError(f"{interaction_id} was already decided or withdrawn.", "See pending().")
            raise NotFoundError(f"This conversation has no interaction {interaction_id}.", "See pending().")
        _check_fit(interaction, decision)
        if isinstance(decision, Allow) and decision.remember and interaction.tool:
            grant = RememberedApproval(tool=interaction.tool, scope=decision.remember, by=by, at=time.time())
            journal.approvals.put(batch, grant)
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


class InlineApprover:
    """Puts each interaction of a run to the agent's `approver`, once."""

    def __init__(self, run: Execution, approver: Approver) -> None:
        self._run = run
        self._approver = approver
        self._seen: set[str] = set()
        self._one_at_a_time = asyncio.Lock()

    async def ask(self) -> None:
        run = self._run
        async with self._one_at_a_time:
            while interaction := next((it for it in run.state.pending if it.id not in self._seen), None):
                self._seen.add(interaction.id)
                decision = await run.env.threads.call(self._approver, interaction.model_copy(deep=True))
                if decision is not None:
                    with suppress(ConflictError):  # Someone else was quicker, and their decision stands.
                        await decide(run.journal, interaction.id, decision, "approver")
