"""All that one agent keeps in a state store."""

import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from weakref import WeakValueDictionary

from _kit_core.errors import BusyError, ConflictError, InvalidStateError, NotFoundError
from agents_kit._store import keys
from agents_kit._store.catalog import Catalog
from agents_kit._store.documents import (
    Stored,
    commit,
    find_id,
    load_conversation,
    load_readable,
    load_workspace,
)
from agents_kit._store.erasing import (
    ErasureReport,
    KnowledgeEraser,
    Trash,
    discard_conversation,
    discard_damaged,
)
from agents_kit._store.journal import Journal, OpenRun
from agents_kit._store.lineage import add_conversation, add_fork_link
from agents_kit._store.watched import WatchedStore
from agents_kit._store.workers import list_workers
from agents_kit._store.workspaces import Workspaces
from agents_kit._values.conversations import ConversationInfo, NewConversation, Place
from agents_kit._values.ids import new_id
from agents_kit._values.workspaces import Defaults, laid_over
from agents_kit.events import Event
from agents_kit.journal._records import Record
from storage_kit import Batch

logger = logging.getLogger("agents_kit")


class AgentStore:
    def __init__(
        self,
        state: WatchedStore,
        agent_id: str,
        knowledge: KnowledgeEraser,
        observer: Callable[[Event], None] | None,
    ) -> None:
        self.state = state
        self.agent_id = agent_id
        self.workspaces = Workspaces(state, agent_id)
        self.catalog = Catalog(state)
        self.journals: WeakValueDictionary[str, Journal] = WeakValueDictionary()
        """Those that are in use, by conversation id."""
        self._knowledge = knowledge
        self._observer = observer

    async def journal(self, workspace_id: str, conversation_id: str) -> Journal:
        return self._journal_of(await load_conversation(self.state, workspace_id, conversation_id))

    def _journal_of(self, stored: Stored[ConversationInfo]) -> Journal:
        if (journal := self.journals.get(stored.value.id)) is None:
            # The events of a delegated conversation reach observers through its parent.
            observer = None if stored.value.delegated_by else self._observer
            journal = self.journals[stored.value.id] = Journal(self.state, self.agent_id, stored, observer)
        return journal

    async def journal_named(self, workspace_id: str, name: str) -> Journal:
        """That of the conversation with this name, which is created the first time."""
        request = NewConversation(name=name)
        while not (id := request.name and await find_id(self.state, workspace_id, request.name)):
            with suppress(ConflictError):  # Someone else has just created it.
                return await self.new_conversation(workspace_id, request)
        return await self.journal(workspace_id, id)

    async def new_conversation(self, workspace_id: str, request: NewConversation) -> Journal:
        id = new_id("conversation")
        info = ConversationInfo(
            id=id,
            workspace_id=workspace_id,
            name=request.name or id,
            title=request.title,
            defaults=laid_over(request.defaults or Defaults(), request),
            created_at=time.time(),
        )
        while True:
            batch = Batch(expects=(await load_workspace(self.state, self.agent_id, workspace_id)).expectation)
            stored = add_conversation(batch, info)
            with suppress(ConflictError):
                await commit(self.state, batch)
                return self._journal_of(stored)
            await self._require_free_name(info)

    async def fork(
        self, journal: Journal, name: str | None, place: Callable[[], Awaitable[Place]]
    ) -> Journal:
        id = new_id("conversation")
        fields = {
            "id": id,
            "name": NewConversation(name=name).name or id,
            "forked_from": journal.id,
            "delegated_by": None,
        }

        async def plan(batch: Batch) -> list[Record]:
            info = journal.info.model_copy(update={**fields, "created_at": time.time()})
            await self._require_free_name(info)
            batch.expects |= (await journal.workspace()).expectation
            await add_fork_link(self.state, batch, id, await place())
            add_conversation(batch, info)
            return []

        await journal.append(plan)
        return await self.journal(journal.info.workspace_id, id)

    async def _require_free_name(self, info: ConversationInfo) -> None:
        if await find_id(self.state, info.workspace_id, info.name):
            raise ConflictError(
                f"A conversation is already named {info.name!r}. "
                "Open it with conversation(name), or choose another name."
            )

    async def conversations(
        self,
        workspace_id: str,
        damaged: dict[str, InvalidStateError] | None = None,
        *,
        after: str | None = None,
        limit: int | None = None,
    ) -> list[ConversationInfo]:
        """Oldest first. One that cannot be read is logged, noted in `damaged` and left out."""
        prefix = keys.conversation(workspace_id)
        return await load_readable(self.state, prefix, ConversationInfo, damaged, after=after, limit=limit)

    async def has_conversation(self, workspace_id: str, id: str) -> bool:
        return bool(await self.state.get(keys.conversation(workspace_id, id)))

    async def open_runs(self) -> list[OpenRun]:
        return await load_readable(self.state, keys.open_run(self.agent_id), OpenRun)

    async def signalled(self, owner: str) -> list[str]:
        """The ids of the conversations whose journals an owner is told to read."""
        return [entry.key.rpartition("/")[2] for entry in await self.state.scan(keys.signal(owner))]

    async def has_worker(self) -> bool:
        """Whether some process is taking up this agent's queued and decided runs."""
        return any(
            it.agent_id == self.agent_id and it.status == "online" for it in await list_workers(self.state)
        )

    async def discard_conversation(
        self, workspace_id: str, id: str, require_rest: Callable[[Journal], Awaitable[object]]
    ) -> None:
        """Move a conversation that nothing depends on to the trash, however damaged it is."""
        address = self.agent_id, workspace_id, id

        async def plan(batch: Batch) -> list[Record]:
            await require_rest(journal)
            await discard_conversation(self.state, batch, address, journal.info.name)
            return []

        try:
            journal = await self.journal(workspace_id, id)
            await self._require_unneeded(journal.info)
            await journal.append(plan)
        except InvalidStateError:
            await discard_damaged(self.state, address)

    async def _require_unneeded(self, info: ConversationInfo) -> None:
        """Only a child's journal tells what its task has done, so an open run must find it again."""
        if not info.delegated_by:
            return
        with suppress(NotFoundError, InvalidStateError):  # Such a parent cannot be resumed.
            parent = await self.journal(info.workspace_id, info.delegated_by)
            run = (await parent.refresh()).open_run
            if run and info.id in map(run.child_of, run.calls):
                raise BusyError(
                    f"The conversation {info.id} carries out a task for {parent.info.name!r} ({parent.id}), "
                    "whose run is unfinished. Resume or abort that run first, or delete that conversation."
                )

    async def empty_trash(self, only: str | None = None) -> ErasureReport:
        """Erase what was deleted. The deletion stands even if this fails, and `recover` finishes it."""
        report = await Trash(self.state, self.agent_id, self._knowledge).empty(only)
        for cause, count in Counter(report.left.values()).items():
            logger.warning(
                "Deleted data is not erased yet (%d left); recover() will try again. %s", count, cause
            )
        return report
