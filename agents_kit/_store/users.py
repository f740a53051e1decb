"""The users of an agent's workspaces. A user is no record, only the owner of conversations and of a scope.

of/WORKSPACE/user/USER            so that deleting the workspace finds the user's things
of/USER/conversation/CONVERSATION the user's conversations
of/CONVERSATION/user/             so that erasing the conversation finds that entry
"""

from collections.abc import AsyncIterator
from contextlib import suppress

from _kit_core.errors import InvalidStateError, NotFoundError
from _kit_core.values import new_id
from agents_kit._store import keys
from agents_kit._store.documents import (
    commit,
    load_conversation,
    report_damage,
    scan_past_damage,
    start_of_page,
)
from agents_kit._store.erasing import KnowledgeEraser
from agents_kit._values.conversations import ConversationInfo
from storage_kit import Batch, StateStoreBackend


class Users:
    def __init__(self, store: StateStoreBackend, agent_id: str, knowledge: KnowledgeEraser) -> None:
        self._store, self._agent_id, self._knowledge = store, agent_id, knowledge

    async def conversations(
        self, workspace_id: str, user: str, *, after: str | None, limit: int | None
    ) -> list[ConversationInfo]:
        """Oldest first. One that cannot be read is logged and left out."""
        found: list[ConversationInfo] = []
        async for id in self._listed(workspace_id, user, after, limit):
            try:
                with suppress(NotFoundError):  # It is in the trash.
                    found.append((await load_conversation(self._store, workspace_id, id)).value)
            except InvalidStateError as error:
                report_damage(id, error)
            if len(found) == limit:
                break
        return found

    async def conversation_ids(self, workspace_id: str, user: str) -> list[str]:
        """Those that are not deleted, damaged ones too."""
        listed = self._listed(workspace_id, user)
        return [id async for id in listed if await self._exists(workspace_id, id)]

    async def scope_ids(self, workspace_id: str) -> list[str]:
        return [id async for id, _ in scan_past_damage(self._store, keys.owned(workspace_id, "user"))]

    async def discard(self, workspace_id: str, user: str) -> None:
        """Delete the user's knowledge and approvals, and leave the erasure of their text in the trash.

        That has an id of its own, so finishing it later takes nothing from a user who has come back.
        """
        id, erasure = keys.user_id(workspace_id, user), new_id("erasure")
        batch = Batch(
            puts={keys.trash(self._agent_id, erasure): workspace_id.encode()}, clears={keys.grant(id)}
        )
        await self._knowledge.plan_drop(batch, id, erasure)
        await commit(self._store, batch)

    async def _listed(
        self, workspace_id: str, user: str, after: str | None = None, limit: int | None = None
    ) -> AsyncIterator[str]:
        prefix = keys.owned(keys.user_id(workspace_id, user), "conversation")
        async for id, _ in scan_past_damage(self._store, prefix, after=start_of_page(prefix, after, limit)):
            yield id

    async def _exists(self, workspace_id: str, id: str) -> bool:
        with suppress(InvalidStateError):
            return bool(await self._store.get(keys.conversation(workspace_id, id)))
        return True
