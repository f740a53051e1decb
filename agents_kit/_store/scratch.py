"""Reading a stored run with the history before it, and a journal in which it can be run again unstored."""

from collections.abc import AsyncIterator, Collection, Sequence

from _kit_core.errors import NotFoundError
from _kit_core.values import new_id
from agents_kit._store import keys, paths
from agents_kit._store.agent_store import AgentStore
from agents_kit._store.attachments import with_files
from agents_kit._store.documents import Stored, scan_all
from agents_kit._store.journal import Journal, Plan
from agents_kit._values.conversations import ConversationInfo, Place
from agents_kit.journal._records import Placed, Record, RunEnded
from agents_kit.journal._state import ConversationState
from providers_kit import Message
from storage_kit import Batch


async def workspaces_of(store: AgentStore, conversation_ids: Collection[str]) -> dict[str, str]:
    """The workspace of each of these conversations that exists. No key leads from one to the other."""
    wanted, found = set(conversation_ids), dict[str, str]()
    first, last = min(wanted), max(wanted)
    for workspace in await store.workspaces.all():
        prefix = keys.conversation(workspace.id)
        async for entry in scan_all(store.state, prefix, after=prefix + first[:-1]):
            if (id := entry.key.removeprefix(prefix)) > last:
                break
            if id in wanted:
                found[id] = workspace.id
        if len(found) == len(wanted):
            break
    return found


async def stored_run(
    store: AgentStore, journal: Journal, run_id: str
) -> tuple[ConversationState, list[Record]]:
    """The conversation as it stood before a run, and the records of that run."""
    await journal.refresh()
    if not (start := await journal.start_of(run_id)):
        raise NotFoundError(f"The conversation {journal.id} has no run {run_id}.", "See list_runs().")
    async with paths.unless_deleted(store.state, journal.info):
        records = [record async for record in _records_from(store, start)]
        before = Place(conversation_id=start.conversation_id, position=start.position - 1)
        return await paths.state_at(store.state, before), records


async def _records_from(store: AgentStore, start: Place) -> AsyncIterator[Record]:
    async for placed in paths.read_forward(store.state, start.conversation_id, start.position - 1):
        yield placed.record
        if isinstance(placed.record, RunEnded):
            return


class ScratchJournal(Journal):
    """Folds its records in memory and stores none, so nothing has to be erased, even after a crash.

    Only the charges for model calls are stored. They go to the workspace, and to no user.
    """

    def __init__(self, store: AgentStore, like: Stored[ConversationInfo], state: ConversationState) -> None:
        info = like.value.model_copy(update={"id": new_id("conversation"), "user": None})
        super().__init__(store.state, store.agent_id, like._replace(value=info), None)
        self.state, self._spending = state, store.spending

    async def append(self, plan: Plan, *, refresh: bool = True) -> None:
        async with self._lock.get():
            records = await plan(batch := Batch())
            prefix = keys.owned(self.info.workspace_id, "spend")
            if charges := {key: value for key, value in batch.puts.items() if key.startswith(prefix)}:
                await self._spending.save(self.info.workspace_id, charges)
            self.add(records)

    def add(self, records: Sequence[Record]) -> None:
        for record in records:
            self.state.apply(Placed(self.id, self.state.head + 1, record))

    async def refresh(self) -> ConversationState:
        return self.state

    async def recall_requests(self) -> None:
        """No request is stored here, so there is none to read back."""

    async def with_files(self, messages: Sequence[Message]) -> list[Message]:
        return await with_files(self._store, messages)
