"""Erasing what was deleted. Deleting only moves a thing to the trash, so a crash leaves no half of it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

from _kit_core.errors import BusyError, ConflictError, InvalidStateError, KitError
from _kit_core.values import Value
from agents_kit._store import keys
from agents_kit._store.documents import commit, load, scan_past_damage
from agents_kit._store.journal import OpenRun
from agents_kit._store.lineage import Lineage, Pruning, clear_journal
from agents_kit._store.watched import WatchedStore
from agents_kit._values.conversations import ConversationInfo
from storage_kit import ABSENT, Batch, StateStore, StateStoreBackend

_CONVERSATIONS_PER_COMMIT = 1000


class ErasureReport(Value):
    """What a deletion could not erase yet. The deletion stands, and `recover` finishes the erasure."""

    left: dict[str, str]
    """The cause and the remedy, by the id of each thing whose text may still be in some file.

    It is empty if everything was erased.
    """


class KnowledgeEraser(Protocol):
    async def plan_drop(self, batch: Batch, scope_id: str, item_id: str) -> None:
        """Add the removal of a scope's text to a batch, with a note under `item_id` for its passages."""

    async def erase_dropped(self, item_ids: list[str]) -> dict[str, str]:
        """Erase the passages noted under these ids. Returns why those of some are left."""


async def discard_conversation(
    store: StateStoreBackend, batch: Batch, address: tuple[str, str, str], name: str | None
) -> None:
    """Add moving a conversation to the trash to a batch. The name of a damaged one is searched for."""
    agent_id, workspace_id, id = address
    batch.deletes |= {keys.conversation(workspace_id, id), keys.open_run(*address), keys.unsettled(*address)}
    batch.deletes |= {
        keys.due(*address, item) async for item, _ in scan_past_damage(store, keys.due(*address))
    }
    if name is not None:
        batch.deletes.add(keys.name(workspace_id, name))
    else:
        names = scan_past_damage(store, prefix := keys.names(workspace_id))
        batch.deletes |= {prefix + digest async for digest, holder in names if holder == id.encode()}
    batch.puts[keys.trash(agent_id, id)] = workspace_id.encode()


async def discard_damaged(store: StateStoreBackend, address: tuple[str, str, str]) -> None:
    """Discard a conversation whose journal cannot say whether it runs. The index of open runs can."""
    _, workspace_id, id = address
    name = None
    with suppress(InvalidStateError):
        if stored := await load(store, keys.conversation(workspace_id, id), ConversationInfo):
            name = stored.value.name
    while True:
        batch = Batch()
        with suppress(InvalidStateError):
            run = await load(store, keys.open_run(*address), OpenRun)
            if run and run.value.owner and await store.is_held(run.value.owner):
                raise BusyError(f"The conversation {id} is running a prompt.", "Wait for it, or abort it.")
            batch.expects[keys.open_run(*address)] = run.revision if run else ABSENT
        await discard_conversation(store, batch, address, name)
        with suppress(ConflictError):
            return await commit(store, batch)


async def wipe(store: WatchedStore) -> None:
    """Take what was deleted or overwritten out of the store's files."""
    if isinstance(backend := store.backend, StateStore):
        await store.call(backend.wipe())


async def list_trash(store: StateStoreBackend, agent_id: str) -> list[str]:
    """The ids of what was deleted, and is not erased yet."""
    return [id async for id, _ in scan_past_damage(store, keys.trash(agent_id))]


class Trash:
    """One emptying. Every step can be repeated, by any number of processes.

    An item leaves the trash only when its text has left the store's files and the index.
    """

    def __init__(self, store: WatchedStore, agent_id: str, knowledge: KnowledgeEraser) -> None:
        self._store = store
        self._agent_id = agent_id
        self._knowledge = knowledge
        self._items: list[tuple[str, str]] = []
        """Ids, each with its workspace's. Erasing a conversation adds its delegated children."""
        self._left: dict[str, str] = {}

    async def empty(self, only: str | None = None) -> ErasureReport:
        """Erase one workspace or conversation with all that it holds, or everything."""
        with self._noting_faults(only or self._agent_id):
            await self._list(only)
        for id, workspace_id in self._items:
            with self._noting_faults(id):
                await (self._clear_workspace(id) if id == workspace_id else self._clear(id, workspace_id))
        if ids := [id for id, _ in self._items]:
            with self._noting_faults(*ids):
                self._left = await self._knowledge.erase_dropped(ids) | self._left
            with self._noting_faults(*ids):
                await self._finish([id for id in ids if id not in self._left])
        return ErasureReport(left=self._left)

    @contextmanager
    def _noting_faults(self, *ids: str) -> Iterator[None]:
        try:
            yield
        except (KitError, OSError) as error:
            self._left = dict.fromkeys(ids, str(error)) | self._left

    async def _list(self, only: str | None) -> None:
        own = only if only and not only.startswith("workspace_") else ""
        async for rest, value in scan_past_damage(self._store, keys.trash(self._agent_id, own)):
            id = own + rest
            if value is None:
                self._left[id] = "Its entry in the trash is damaged. Restore the store from a backup."
            elif only in (None, id, value.decode()):
                self._items.append((id, value.decode()))

    async def _finish(self, ids: list[str]) -> None:
        await wipe(self._store)
        if ids:
            await self._store.commit(Batch(deletes={keys.trash(self._agent_id, id) for id in ids}))

    async def _clear(self, id: str, workspace_id: str) -> None:
        while True:
            batch = Batch(clears={keys.belongings(id)})
            async for _, user_id in scan_past_damage(self._store, keys.owned(id, "user")):
                batch.deletes |= {keys.owned(user_id.decode(), "conversation", id)} if user_id else set()
            async for name, _ in scan_past_damage(self._store, keys.owned(id, "mark")):
                batch.deletes.add(keys.owned(workspace_id, "mark", name))
            await Pruning(self._store, batch).delete(id)
            children = await self._discard_children(batch, id, workspace_id)
            with self._noting_faults(id):
                await self._knowledge.plan_drop(batch, id, id)
            with suppress(ConflictError):  # A relative was forked or deleted meanwhile.
                await self._store.commit(batch)
                self._items += [(child, workspace_id) for child in children]
                return

    async def _discard_children(self, batch: Batch, id: str, workspace_id: str) -> list[str]:
        children = [child async for child, _ in scan_past_damage(self._store, keys.owned(id, "child"))]
        for child in children:  # Each is named by its id.
            await discard_conversation(self._store, batch, (self._agent_id, workspace_id, child), child)
        return children

    async def _clear_workspace(self, id: str) -> None:
        """Forks stay in their workspace, so nothing has to be kept for any."""
        indexes = (keys.open_run, keys.unsettled, keys.due, keys.job_held, keys.job_asked)
        batch = Batch(
            clears={keys.belongings(id), keys.names(id), *(key(self._agent_id, id) for key in indexes)}
        )
        with self._noting_faults(id):
            await self._knowledge.plan_drop(batch, id, id)
        async for user_id, _ in scan_past_damage(self._store, keys.owned(id, "user")):
            batch.clears.add(keys.belongings(user_id))
            with self._noting_faults(id):
                await self._knowledge.plan_drop(batch, user_id, id)
        batch.clears |= {keys.belongings(job) async for job, _ in scan_past_damage(self._store, keys.job(id))}
        cleared: set[str] = set()
        count = 0
        async for conversation_id, _ in scan_past_damage(self._store, keys.conversation(id)):
            await self._plan_member(batch, id, conversation_id, cleared)
            if (count := count + 1) % _CONVERSATIONS_PER_COMMIT == 0:
                await self._store.commit(batch)
                batch = Batch()
        await self._store.commit(batch)

    async def _plan_member(self, batch: Batch, workspace_id: str, id: str, cleared: set[str]) -> None:
        batch.deletes.add(keys.conversation(workspace_id, id))
        batch.clears |= {keys.belongings(id), keys.log(id), keys.blob(id)}
        try:
            await self._plan_ancestors(batch, id, cleared)
            await self._knowledge.plan_drop(batch, id, workspace_id)
        except InvalidStateError as error:  # It stays in the trash by itself, so that the others can go.
            batch.puts[keys.trash(self._agent_id, id)] = workspace_id.encode()
            self._left[id] = str(error)

    async def _plan_ancestors(self, batch: Batch, id: str | None, cleared: set[str]) -> None:
        """Only a lineage leads to the ancestors that were deleted before."""
        while id and id not in cleared:
            lineage = await load(self._store, keys.lineage(id), Lineage)
            clear_journal(batch, id)
            cleared.add(id)
            id = lineage.value.parent if lineage else None
