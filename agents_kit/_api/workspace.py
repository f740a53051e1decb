"""The workspace handle."""

import time
from contextlib import suppress
from typing import Unpack

from _kit_core.errors import ConflictError
from _kit_core.tasks import finish
from agents_kit._api.base import request_of
from agents_kit._api.conversation import Conversation
from agents_kit._api.deciding import Remembering
from agents_kit._api.scheduling import Scheduling
from agents_kit._calling.tool import list_tools
from agents_kit._runs.deleting import move_to_trash
from agents_kit._store import keys
from agents_kit._store.documents import Stored, find_id, load_conversation, load_readable, load_workspace
from agents_kit._store.erasing import ErasureReport
from agents_kit._store.journal import Journal, commit
from agents_kit._store.lineage import add_conversation, name_taken
from agents_kit._values.conversations import ConversationInfo, NewConversation
from agents_kit._values.ids import new_id
from agents_kit._values.prompts import DefaultsFields
from agents_kit._values.workspaces import Defaults, WorkspaceInfo, laid_over
from providers_kit import ToolSpec
from storage_kit import Batch


class ConversationFields(DefaultsFields, total=False):
    """The fields of `NewConversation`, as keywords."""

    title: str | None
    defaults: Defaults | None


class Workspace(Remembering, Scheduling):
    """Files, knowledge and conversations that belong together. It always sees the current revision."""

    _last_seen: WorkspaceInfo | None = None
    """For displays, which cannot wait for the store."""

    async def info(self) -> WorkspaceInfo:
        return (await self._stored()).value

    async def conversation(self, name: str) -> Conversation:
        """Get the conversation with this name, or create it."""
        request = NewConversation(name=name)
        while True:
            self._require_open()
            if request.name and (id := await find_id(self._core.store, self.id, request.name)):
                return await self.get_conversation(id)
            with suppress(ConflictError):  # Someone else has just created it.
                return await self.new_conversation(request)

    async def new_conversation(
        self, name: str | NewConversation | None = None, **fields: Unpack[ConversationFields]
    ) -> Conversation:
        """Create a conversation. A name that is taken raises `ConflictError`."""
        request, id = request_of(NewConversation, name, fields, "name"), new_id("conversation")
        info = ConversationInfo(
            id=id,
            workspace_id=self.id,
            name=request.name or id,
            title=request.title,
            defaults=laid_over(request.defaults or Defaults(), request),
            created_at=time.time(),
        )
        while True:
            batch = Batch(expects=(await self._stored()).expectation)
            stored = add_conversation(batch, info)
            with suppress(ConflictError):
                await commit(self._core.store, batch)
                return self._handle(self._core.journal_of(stored))
            if await find_id(self._core.store, self.id, info.name):
                raise name_taken(info.name)

    async def get_conversation(self, id: str) -> Conversation:
        self._require_open()
        return self._handle(await self._core.open_journal(self.id, id))

    async def conversation_info(self, id: str) -> ConversationInfo:
        self._require_open()
        return (await load_conversation(self._core.store, self.id, id)).value

    async def list_conversations(
        self, *, limit: int | None = None, after: str | None = None
    ) -> list[ConversationInfo]:
        """Oldest first. To page, pass a `limit`, and the last id that was seen as `after`."""
        await self._stored()
        return await load_readable(
            self._core.store, keys.conversation(self.id), ConversationInfo, after=after, limit=limit
        )

    async def delete_conversation(self, id: str) -> ErasureReport:
        """Delete a conversation that neither runs nor waits, with its knowledge. Its forks live on."""
        self._require_open()
        await move_to_trash(self._core, self.id, id)
        await self._core.resources.close(id)
        return await finish(self._core.empty_trash(id))

    async def list_tools(self) -> list[ToolSpec]:
        """The tools that a prompt here can select from."""
        await self._stored()
        return [tool.spec for tool in (await list_tools(self._core.tools)).values()]

    async def close(self) -> None:
        """Close this handle and those that came from it. Nothing is deleted, and runs go on."""
        self._closed = True
        await self._core.resources.close(self.id, sparing=self._core.runs.active)

    async def _stored(self) -> Stored[WorkspaceInfo]:
        self._require_open()
        return await load_workspace(self._core.store, self._core.id, self.id)

    def _handle(self, journal: Journal) -> Conversation:
        return Conversation(self._core, journal, self)
