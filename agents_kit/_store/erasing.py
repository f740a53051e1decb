"""Erasing what was deleted. Deleting only moves a thing to the trash, so a crash leaves no half of it."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from pydantic import Field

from _kit_core.errors import ConflictError
from _kit_core.values import Value
from agents_kit._store import keys
from agents_kit._store.documents import decode, encode, load, scan_all
from agents_kit._values.conversations import ConversationInfo
from storage_kit import ABSENT, Batch, StateStoreBackend


class Lineage(Value):
    """Which forks read a conversation's records and up to where, and whose records it reads itself."""

    parent: str | None = None
    forks: dict[str, int] = Field(default_factory=dict)
    deleted: bool = False


async def load_lineage(store: StateStoreBackend, conversation_id: str, batch: Batch) -> Lineage:
    """Read a lineage, and make the batch conditional on it."""
    stored = await load(store, keys.lineage(conversation_id), Lineage)
    batch.expects[keys.lineage(conversation_id)] = stored.revision if stored else ABSENT
    return stored.value if stored else Lineage()


def discard_conversation(batch: Batch, agent_id: str, info: ConversationInfo) -> None:
    address = agent_id, info.workspace_id, info.id
    batch.deletes |= {
        keys.conversation(info.workspace_id, info.id),
        keys.name(info.workspace_id, info.name),
        keys.open_run(*address),
        keys.unsettled(*address),
    }
    batch.clears.add(keys.due(*address))
    batch.puts[keys.trash(agent_id, info.id)] = info.workspace_id.encode()


class Trash:
    def __init__(
        self, store: StateStoreBackend, agent_id: str, drop_knowledge: Callable[[str], Awaitable[None]]
    ) -> None:
        self._store = store
        self._agent_id = agent_id
        self._drop_knowledge = drop_knowledge

    async def empty(self) -> None:
        """Erase all that is in the trash. Every step can be repeated, by any number of processes."""
        while entries := await self._store.scan(keys.trash(self._agent_id)):
            for entry in entries:
                await self._erase(entry.key.rpartition("/")[2], workspace_id=entry.value.decode())

    async def _erase(self, item_id: str, *, workspace_id: str) -> None:
        if item_id == workspace_id:
            await self._discard_conversations(workspace_id)
        else:
            await self._discard_children(workspace_id, item_id)
            await self._release(item_id)
        await self._drop_knowledge(item_id)
        await self._store.commit(
            Batch(clears={keys.belongings(item_id)}, deletes={keys.trash(self._agent_id, item_id)})
        )

    async def _discard_conversations(self, workspace_id: str) -> None:
        while entries := await self._store.scan(keys.conversation(workspace_id), limit=100):
            batch = Batch()
            for entry in entries:
                discard_conversation(batch, self._agent_id, decode(entry, ConversationInfo).value)
            await self._store.commit(batch)

    async def _discard_children(self, workspace_id: str, parent_id: str) -> None:
        async for entry in scan_all(self._store, keys.owned(parent_id, "child")):
            key = keys.conversation(workspace_id, entry.key.rpartition("/")[2])
            if child := await load(self._store, key, ConversationInfo):
                batch = Batch()
                discard_conversation(batch, self._agent_id, child.value)
                await self._store.commit(batch)

    async def _release(self, conversation_id: str, gone_fork: str | None = None) -> None:
        """Note that a conversation, or one of its forks, is gone, and erase the records that nobody needs."""
        while True:
            batch = Batch()
            lineage = await load_lineage(self._store, conversation_id, batch)
            if gone_fork and gone_fork not in lineage.forks:
                return None
            forks = {fork: position for fork, position in lineage.forks.items() if fork != gone_fork}
            lineage = Lineage(parent=lineage.parent, forks=forks, deleted=lineage.deleted or not gone_fork)
            await self._plan_release(batch, conversation_id, lineage)
            with suppress(ConflictError):
                return await self._store.commit(batch)

    async def _plan_release(self, batch: Batch, conversation_id: str, lineage: Lineage) -> None:
        if lineage.deleted and not lineage.forks:
            if lineage.parent:
                await self._release(lineage.parent, gone_fork=conversation_id)
            batch.clears |= {keys.log(conversation_id), keys.blob(conversation_id)}
            batch.deletes.add(keys.lineage(conversation_id))
            return
        batch.puts[keys.lineage(conversation_id)] = encode(lineage)
        if lineage.deleted:
            needed = keys.log(conversation_id, max(lineage.forks.values()))
            unneeded = scan_all(self._store, keys.log(conversation_id), after=needed)
            batch.deletes |= {entry.key async for entry in unneeded}
