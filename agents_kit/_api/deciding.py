"""A conversation's pending decisions, remembered approvals and audit trail."""

from _kit_core.errors import NotFoundError
from agents_kit._api.base import ConversationHandle, Handle
from agents_kit._runs.decisions import decide, grant_key
from agents_kit._store.documents import load_all
from agents_kit._store.paths import replay
from agents_kit._values.conversations import AuditEntry
from agents_kit._values.decisions import Decision, Interaction, RememberedApproval
from agents_kit.journal._announce import audit_entry_of
from storage_kit import Batch


class Remembering(Handle):
    """The approvals that `Allow(remember=...)` left on a workspace or a conversation."""

    async def list_approvals(self) -> list[RememberedApproval]:
        """The remembered approvals that apply here: this handle's own, then its workspace's."""
        self._require_open()
        store = self._core.store
        return [
            item
            for id in reversed(self._ids)
            for item in await load_all(store, grant_key(id), RememberedApproval)
        ]

    async def revoke_approval(self, tool: str) -> None:
        """Make a tool ask again here, forgetting each approval that `list_approvals` shows for it."""
        if tool not in {item.tool for item in await self.list_approvals()}:
            raise NotFoundError(f"No approval of {tool!r} is remembered here. See list_approvals().")
        await self._core.store.commit(Batch(deletes={grant_key(id, tool) for id in self._ids}))


class Deciding(ConversationHandle, Remembering):
    async def pending(self) -> list[Interaction]:
        """The approvals and questions that the run waits for."""
        run = (await self._state()).run
        return run.pending if run else []

    async def resolve_notification(self, id: str, decision: Decision, *, by: str = "user") -> None:
        """Record a decision, for `resume` or a worker to act on. `by` goes in the audit trail."""
        self._require_open()
        decided = await decide(self._core, self._journal, id, decision, by)
        self._core.runs.decided[self._journal] = decided.run_id

    async def audit(self) -> list[AuditEntry]:
        """Every decision that was made in this conversation, oldest first. Undo removes none."""
        head = (await self._state()).head
        return [
            entry
            async for placed, state in replay(self._core.store, self.id, 0, head)
            if state.run and (entry := audit_entry_of(placed.record, state.run))
        ]
