"""The agents that a state store holds, and all that one of them keeps there."""

import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from _kit_core.errors import BusyError, ConflictError, InvalidConfigError, InvalidStateError, NotFoundError
from _kit_core.protocols import implements
from _kit_core.values import Value, checked_id, new_id
from agents_kit._store import keys
from agents_kit._store.belongings import scopes_at
from agents_kit._store.catalog import Catalog
from agents_kit._store.documents import (
    Stored,
    commit,
    decode,
    encode,
    find_id,
    load,
    load_all,
    load_conversation,
    load_readable,
    scan_past_damage,
    workspace_entry,
)
from agents_kit._store.erasing import (
    ErasureReport,
    KnowledgeEraser,
    Trash,
    discard_conversation,
    discard_damaged,
)
from agents_kit._store.following import Followers
from agents_kit._store.journal import Journal, OpenRun
from agents_kit._store.lineage import add_conversation, add_fork_link
from agents_kit._store.peers import Peers
from agents_kit._store.spending import Spending
from agents_kit._store.users import Users
from agents_kit._store.watched import WatchedStore
from agents_kit._store.workers import list_workers
from agents_kit._store.workspaces import Workspaces
from agents_kit._values.conversations import ConversationInfo, NewConversation, Place
from agents_kit._values.knowledge import KnowledgeScope
from agents_kit._values.workspaces import Defaults, WorkspaceInfo, laid_over
from agents_kit.events import Event
from agents_kit.journal._records import Record
from storage_kit import ABSENT, Batch, StateStoreBackend

if TYPE_CHECKING:
    from agents_kit._store.jobs import JobStore

DEFAULT_NAME = "default"
_NAMESPACE = "store"

logger = logging.getLogger("agents_kit")


class AgentInfo(Value):
    """An agent as it is stored. Its model, tools and other settings are given anew at each opening."""

    id: str
    """What `AgentBuilder.reopen` takes, such as `agent_0a1b...`."""
    name: str
    """What `open_agent` finds it by. It is unique in the store."""
    created_at: float
    """When it was first opened, in seconds since the epoch."""


class AgentStorage:
    """A state store as the home of any number of agents. Whoever connected the store closes it."""

    def __init__(self, store: StateStoreBackend) -> None:
        if not implements(store, StateStoreBackend):
            raise InvalidConfigError(
                f"A {type(store).__name__} is not a state store.", "Await StateStore.connect(config)."
            )
        self._store = WatchedStore(store)

    async def list_agents(self) -> list[AgentInfo]:
        """List the agents in the store, oldest first."""
        return await load_all(self._store, keys.agent(), AgentInfo)

    async def agent_info(self, id: str) -> AgentInfo:
        """The agent with this id, without opening it. Raises `NotFoundError` if the store has none."""
        return await load_agent(self._store, id)


def store_of(storage: AgentStorage) -> WatchedStore:
    return storage._store  # noqa: SLF001


async def load_agent(store: StateStoreBackend, id: str) -> AgentInfo:
    if stored := await load(store, keys.agent(checked_id("agent", id)), AgentInfo):
        return stored.value
    raise NotFoundError(f"This store has no agent {id}.", "See list_agents().")


async def create_agent(storage: AgentStorage, name: str | None) -> str:
    id = new_id("agent")
    for candidate in [name] if name else [DEFAULT_NAME, id]:
        key = keys.name(_NAMESPACE, candidate)
        info = AgentInfo(id=id, name=candidate, created_at=time.time())
        puts = {key: id.encode(), keys.agent(id): encode(info)}
        with suppress(ConflictError):
            await commit(store_of(storage), Batch(expects={key: ABSENT}, puts=puts))
            return id
    raise ConflictError(f"An agent is already named {name!r}.", "Reopen it, or choose another name.")


async def agent_named(storage: AgentStorage, name: str) -> str:
    """The id of the agent with this name, which is created the first time."""
    while not (id := await find_id(store_of(storage), _NAMESPACE, name)):
        with suppress(ConflictError):  # Someone else has just created it.
            return await create_agent(storage, name)
    return id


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
        self.users = Users(state, agent_id, knowledge)
        self.spending = Spending(state, agent_id)
        self.catalog = Catalog(state)
        self.peers = Peers(state)
        self.followers = Followers(state, agent_id)
        self.journals: WeakValueDictionary[str, Journal] = WeakValueDictionary()
        """Those that are in use, by conversation id."""
        self._knowledge = knowledge
        self._observer = observer

    @cached_property
    def jobs(self) -> "JobStore":
        from agents_kit._store.jobs import JobStore

        return JobStore(self.state, self.agent_id)

    async def has_open_jobs(self) -> bool:
        """Whether any job runs, is due or asks. This spares agents without workflows their import."""
        prefixes = (key(self.agent_id) for key in (keys.job_held, keys.job_due, keys.job_asked))
        return any([await anext(scan_past_damage(self.state, prefix, page=1), None) for prefix in prefixes])

    def scopes_of(self, place: WorkspaceInfo | ConversationInfo | None) -> dict[KnowledgeScope, str]:
        """The ids of the scopes of knowledge that are seen from a place, or by the agent, narrowest first."""
        return {**(scopes_at(place) if place else {}), "agent": self.agent_id, "shared": "shared"}

    async def journal(self, workspace_id: str, conversation_id: str) -> Journal:
        return self._journal_of(await load_conversation(self.state, workspace_id, conversation_id))

    def _journal_of(self, stored: Stored[ConversationInfo]) -> Journal:
        if (journal := self.journals.get(stored.value.id)) is None:
            # The events of a delegated conversation reach observers through its parent.
            observer = None if stored.value.delegated_by else self._observer
            journal = self.journals[stored.value.id] = Journal(self.state, self.agent_id, stored, observer)
        return journal

    async def find_journal(self, workspace_id: str, name: str, user: str | None) -> Journal | None:
        """That of the conversation with this name. If a `user` is given, it has to be theirs."""
        NewConversation(name=name, user=user)  # Refuses what is no name.
        if not (id := name and await find_id(self.state, workspace_id, name)):
            return None
        journal = await self.journal(workspace_id, id)
        if user not in (None, journal.info.user):
            raise ConflictError(
                f"The conversation {name!r} does not belong to the user {user!r}.", "Choose another name."
            )
        return journal

    async def journal_named(
        self, workspace_id: str, name: str, user: str | None = None, defaults: Defaults | None = None
    ) -> Journal:
        """As `find_journal`, but it is created the first time."""
        while not (journal := await self.find_journal(workspace_id, name, user)):
            with suppress(ConflictError):  # Someone else has just created it.
                request = NewConversation(name=name, user=user, defaults=defaults)
                return await self.new_conversation(workspace_id, request)
        return journal

    async def new_conversation(
        self,
        workspace_id: str,
        request: NewConversation,
        *,
        id: str = "",
        entries: dict[str, bytes] | None = None,
    ) -> Journal:
        """`entries` are the start of its journal, which were made for that `id`."""
        id = id or new_id("conversation")
        info = ConversationInfo(
            id=id,
            workspace_id=workspace_id,
            name=request.name or id,
            title=request.title,
            user=request.user,
            defaults=laid_over(request.defaults or Defaults(), request),
            created_at=time.time(),
        )
        while True:
            workspace = await workspace_entry(self.state, self.agent_id, workspace_id)
            batch = Batch(expects=decode(workspace, WorkspaceInfo).expectation, puts=dict(entries or {}))
            stored = add_conversation(batch, info)
            with suppress(ConflictError):
                await commit(self.state, batch)
                is_unseen, journal = id not in self.journals, self._journal_of(stored)
                if is_unseen and not entries:
                    journal.start_empty(workspace)
                return journal
            await self._require_free_name(info)

    async def fork(
        self, journal: Journal, name: str | None, place: Callable[[], Awaitable[Place]]
    ) -> Journal:
        id = new_id("conversation")
        fields = {"id": id, "name": NewConversation(name=name).name or id, "forked_from": journal.id}

        async def plan(batch: Batch) -> list[Record]:
            info = journal.info.model_copy(update={**fields, "delegated_by": None, "created_at": time.time()})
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
                f"A conversation is already named {info.name!r}.",
                "Open it with conversation(name), or choose another name.",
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
        workers = await list_workers(self.state)
        return any(it.agent_id == self.agent_id and it.status == "online" for it in workers)

    async def discard_conversation(
        self, workspace_id: str, id: str, require_rest: Callable[[Journal], Awaitable[object]] | None
    ) -> None:
        """Move a conversation that nothing depends on to the trash, however damaged it is.

        Without `require_rest` it goes even if it runs or is needed.
        """
        address = self.agent_id, workspace_id, id

        async def plan(batch: Batch) -> list[Record]:
            if require_rest:
                await require_rest(journal)
            await discard_conversation(self.state, batch, address, journal.info.name)
            return []

        try:
            journal = await self.journal(workspace_id, id)
            if require_rest:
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
                    "whose run is unfinished.",
                    "Resume or abort that run first, or delete that conversation.",
                )

    async def empty_trash(self, only: str | None = None) -> ErasureReport:
        """Erase what was deleted. The deletion stands even if this fails, and `recover` finishes it."""
        report = await Trash(self.state, self.agent_id, self._knowledge).empty(only)
        for cause, count in Counter(report.left.values()).items():
            logger.warning(
                "Deleted data is not erased yet (%d left); recover() will try again. %s", count, cause
            )
        return report
