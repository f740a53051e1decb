"""A conversation's journal in a store, with its folded state and its index keys kept in step."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from weakref import ref

from _kit_core.errors import AbortedError, InvalidStateError, KitError, NotFoundError
from _kit_core.loops import Bell
from _kit_core.values import Value, checked_id
from agents_kit._store import keys, paths
from agents_kit._store.attachments import with_files
from agents_kit._store.belongings import Approvals, Belongings
from agents_kit._store.children import close_children
from agents_kit._store.documents import (
    Stored,
    decode,
    encode,
    load_conversation,
    load_workspace,
    workspace_entry,
)
from agents_kit._store.log import FencedLog
from agents_kit._store.observing import Subscription
from agents_kit._store.request_log import RequestLog
from agents_kit._store.watched import WatchedStore
from agents_kit._values.conversations import ConversationInfo, Place
from agents_kit._values.requests import RecordedRequest
from agents_kit._values.runs import Ending, RunStatus
from agents_kit._values.workspaces import Defaults, WorkspaceInfo, laid_over
from agents_kit.events import Event
from agents_kit.journal import _records as records
from agents_kit.journal._announce import events_of
from agents_kit.journal._records import Configured, Placed, Record, encode_record
from agents_kit.journal._state import ConversationState, RunState
from agents_kit.journal._steps import closing_records
from providers_kit import Message
from storage_kit import Batch, Entry

Plan = Callable[[Batch], Awaitable[Sequence[Record]]]
"""Looks at the state and gives the records to append. It may add to the batch, and may be asked again."""


class Journal(FencedLog[Record]):
    """One for each conversation that an agent has in use, shared by its handles and its run."""

    stored: Stored[ConversationInfo]

    def __init__(
        self,
        store: WatchedStore,
        agent_id: str,
        stored: Stored[ConversationInfo],
        observer: Callable[[Event], None] | None,
    ) -> None:
        super().__init__(store, stored.value.id)
        self.stored = stored
        self.state = ConversationState()
        self.observer = observer
        """Hears what this agent does, while subscriptions also hear what is read from others."""
        self.on_catch_up: Callable[[], None] | None = None
        self.listener: Callable[[Placed, bool], None] | None = None
        """Hears each record once it is folded in, and whether this agent appended it."""
        self.bells: set[Bell] = set()
        """Those of its followers, rung at each record."""
        self.belongings = Belongings(store, self.id)
        self.approvals = Approvals(store, self.info)
        self.requests = RequestLog(self.id)
        self._agent_id = agent_id
        self._loaded = False
        self._folded_at = stored.revision
        """The conversation's revision when its records were read. An erasure of passages changes it."""
        self._last_workspace: Entry | None = None
        """Kept until the journal is next read. Each run decodes its own, since tools could change it."""
        self._subscriptions: set[ref[Subscription]] = set()  # A `WeakSet` is too slow for every delta.

    @property
    def info(self) -> ConversationInfo:
        return self.stored.value

    @property
    def head(self) -> Place:
        return Place(conversation_id=self.id, position=self.state.head)

    @property
    def observed(self) -> bool:
        return self.observer is not None or bool(self._subscriptions)

    @property
    def is_known_idle(self) -> bool:
        """Whether no run was open when it was last read or written. Others may have started one since."""
        return self._loaded and not self.state.open_run

    def start_empty(self, workspace: Entry) -> None:
        """Spare a conversation that was just created in this workspace its first reads."""
        self._loaded, self._last_workspace = True, workspace

    def subscribe(self) -> Subscription:
        """Collect events from now on, until the subscription is closed or dropped."""
        subscriptions = self._subscriptions
        subscription = Subscription(lambda closed: subscriptions.discard(ref(closed)))
        subscriptions.add(ref(subscription, subscriptions.discard))
        return subscription

    def emit(self, event: Event, *, own: bool = True) -> None:
        if own and self.observer:
            self.observer(event)
        for reference in tuple(self._subscriptions):
            if subscription := reference():
                subscription.put(event)

    async def refresh(self) -> ConversationState:
        """Read what others have appended. A deleted conversation raises `NotFoundError`."""
        async with self._lock.get():
            await self._catch_up()
        return self.state

    async def read_beyond(self, position: int) -> None:
        """Read records that are known to follow a position. Of all who know, only the first reads."""
        async with self._lock.get():
            if self.state.head <= position:
                await self._read_news()

    async def workspace(self) -> Stored[WorkspaceInfo]:
        return await load_workspace(self._store, self._agent_id, self.info.workspace_id)

    async def begin_work(self, batch: Batch) -> WorkspaceInfo:
        """The workspace. The batch marks it busy, and lands only while it is at this revision."""
        if self._last_workspace is None:
            self._last_workspace = await workspace_entry(self._store, self._agent_id, self.info.workspace_id)
        workspace = decode(self._last_workspace, WorkspaceInfo)
        batch.expects |= workspace.expectation
        batch.puts[keys.activity(workspace.value.id)] = b""
        return workspace.value

    def leave_to_job(self, batch: Batch) -> None:
        """Keep repair from a failed run. The job that has its failure goes on with it, or without it."""
        batch.deletes.add(self._unsettled_key)

    async def is_left_to_job(self, batch: Batch) -> bool:
        """Whether the open run is. If it may yet be, the batch lands only while it is not."""
        run = self.state.open_run
        if not (run and run.status == "failed" and await self.belongings.job_of(run.id)):
            return False
        if entry := await self._store.get(self._unsettled_key):
            batch.expects[entry.key] = entry.revision
        return entry is None

    async def make_way(self, batch: Batch) -> list[Record]:
        """Before a prompt is queued. It would wait for ever behind a run that no worker repairs."""
        return await self.abandon_run(batch) if await self.is_left_to_job(batch) else []

    @property
    def _unsettled_key(self) -> str:
        return keys.unsettled(self._agent_id, self.info.workspace_id, self.id)

    def signal(self, batch: Batch, owner: str) -> None:
        """Tell the owner of the run to read this journal."""
        batch.puts[keys.signal(owner, self.id)] = b""

    async def with_children(self, batch: Batch, run: RunState, records: Sequence[Record]) -> list[Record]:
        """Records that finish calls of a run. What those calls delegated ends in the same batch."""
        return await close_children(self._store, self.info.workspace_id, batch, run, records)

    async def end_run(self, batch: Batch, status: Ending, cause: KitError) -> list[Record]:
        """The records that end the open run from outside."""
        run = self.state.open_run
        assert run
        return await self.with_children(batch, run, closing_records(run, status, cause))

    async def abandon_run(self, batch: Batch) -> list[Record]:
        cause = InvalidStateError("The run was left unfinished, and the conversation went on without it.")
        return await self.end_run(batch, "abandoned", cause)

    async def configure(self, change: Defaults) -> None:
        async def plan(batch: Batch) -> list[Record]:
            info = self.info.model_copy(update={"defaults": laid_over(self.info.defaults, change)})
            batch.puts[self.stored.key] = encode(info)
            return [Configured(defaults=info.defaults)]

        await self.append(plan)

    async def path(self) -> list[Placed]:
        """The records that lead to the head, oldest first, once what others have appended is read."""
        await self.refresh()
        async with paths.unless_deleted(self._store, self.info):
            return await paths.whole_path(self._store, self.head)

    async def with_files(self, messages: Sequence[Message]) -> list[Message]:
        """Messages of this journal, with the content of their attachments."""
        async with paths.unless_deleted(self._store, self.info):
            return await with_files(self._store, messages)

    async def find_run(self, run_id: str) -> RunState | None:
        """A run's state, or `None` while it is still a queued prompt."""
        was_queued = await self.belongings.position_of("queued", checked_id("run", run_id))
        state = await self.refresh()
        if state.run and state.run.id == run_id:
            return state.run
        if run_id in state.queue:
            return None
        if start := await self.start_of(run_id):
            async with paths.unless_deleted(self._store, self.info):
                return await paths.run_from(self._store, start.conversation_id, start.position)
        if was_queued and (refusal := await self.belongings.refusal_of(run_id)):
            raise AbortedError(refusal)
        if was_queued:
            raise AbortedError(
                f"The queued message {run_id} was withdrawn, or joined another run.", "See history()."
            )
        raise NotFoundError(f"This conversation has no run {run_id}.", "See list_runs().")

    async def start_of(self, run_id: str) -> Place | None:
        """Where a run started: here, even if it was undone, or in the history that a fork has inherited."""
        if position := await self.belongings.position_of("run", run_id):
            return Place(conversation_id=self.id, position=position)
        if self.info.forked_from and run_id not in self.state.queue:
            async with paths.unless_deleted(self._store, self.info):
                async for conversation_id, position, record in paths.read_back(self._store, self.head):
                    if isinstance(record, records.RunStarted) and record.run_id == run_id:
                        return Place(conversation_id=conversation_id, position=position)
        return None

    async def requests_of(self, run_id: str) -> list[RecordedRequest]:
        from agents_kit._store.request_reading import read_requests

        await self.refresh()
        if not (start := await self.start_of(run_id)):
            return []
        async with paths.unless_deleted(self._store, self.info):
            return await read_requests(self._store, start)

    async def recall_requests(self) -> None:
        """Read the last request back unless it is in memory, so that the next stores only what is new."""
        if self.requests.has_forgotten and len(self.state.context) > 1:
            from agents_kit._store.request_reading import read_previous

            await self.requests.recall(read_previous(self._store, self.head))

    @property
    def _is_half_read(self) -> bool:
        return self._folded_at != self.stored.revision

    def _next_key(self) -> str:
        return keys.log(self.id, self.state.head + 1)

    async def _stage(self, batch: Batch, new: Sequence[Record]) -> None:
        self.requests.stage(batch, self.state, new)
        for position, record in enumerate(new, self.state.head + 1):
            batch.puts[keys.log(self.id, position)] = encode_record(record)
            if type(record) in _UNINDEXED:
                continue
            _index_record(batch, self._agent_id, self.info, self.state, Placed(self.id, position, record))
            if type(record) in _LEASE_ENDS:
                await self._drop_draft(batch, record)
            if (run := self.state.run) and _ends_wait(run, record):
                await self.belongings.nudge_job(batch, self._agent_id, self.info.workspace_id, run.id)

    async def _take_in(self, batch: Batch, new: Sequence[Record]) -> None:
        if info := batch.puts.get(key := self.stored.key):  # Its own change, so no erasure to read again.
            self.stored = decode(Entry(key, info, batch.revision), ConversationInfo)
            self._folded_at = batch.revision
        self.requests.confirm()
        for position, record in enumerate(new, self.state.head + 1):
            await self._apply(Placed(self.id, position, record), own=True)

    async def _drop_draft(self, batch: Batch, record: Record) -> None:
        """With the end of a lease. A run that ends well has an owner who knows whether there is a draft."""
        if run := self.state.open_run:
            batch.deletes.add(keys.draft_wanted(run.owner, self.id))
            ends_well = isinstance(record, records.RunPaused | records.RunEnded) and not record.error
            if run.status == "running" and not ends_well:
                await self.belongings.drop_draft(batch, run.draft_id)

    async def _catch_up(self) -> None:
        self._last_workspace = None
        self.stored = await load_conversation(self._store, self.info.workspace_id, self.id)
        await self._read_news()

    async def _read_news(self) -> None:
        async with paths.unless_deleted(self._store, self.info):
            await self._read_records()
        if self.on_catch_up:
            self.on_catch_up()

    async def _read_records(self) -> None:
        if self._loaded:
            async for placed in paths.read_forward(self._store, self.id, self.state.head):
                await self._apply(placed, own=False)
            if self._folded_at != self.stored.revision:
                self.requests.note_erasure()
                self.state.take_texts(await paths.state_at(self._store, self.head))
        else:
            head = Place(conversation_id=self.id, position=await paths.last_position(self._store, self.id))
            self.state, self._loaded = await paths.state_at(self._store, head), True
        self._folded_at = self.stored.revision

    async def _apply(self, placed: Placed, *, own: bool) -> None:
        self.state = await paths.advance(self._store, self.state, placed)
        self.requests.follow(placed.record, self.state, own=own)
        if self.listener:
            self.listener(placed, own)
        for bell in tuple(self.bells):
            bell.ring()
        if self.observed:
            for event in events_of(placed, self.state):
                self.emit(event, own=own)


DECIDED = "decided"
"""The item of a `due` key that stands for a waiting run which got a decision."""
_LEASE_ENDS = frozenset({records.RunClaimed, records.RunPaused, records.RunEnded})
_UNINDEXED = frozenset({records.Replied, records.ToolStarted, records.ToolFinished})
"""The records of a plain step, which need not pass through the matches below."""


class OpenRun(Value):
    workspace_id: str
    conversation_id: str
    status: RunStatus
    owner: str | None = None


class UnsettledRun(Value):
    since: float
    owner: str | None = None


def _ends_wait(before: RunState, record: Record) -> bool:
    """Whether a job that waits for this run should look at it again."""
    is_taken_undecided = isinstance(record, records.RunClaimed) and not before.is_decided
    return before.status == "waiting" and (
        is_taken_undecided or isinstance(record, records.Decided | records.RunEnded)
    )


def _index_record(
    batch: Batch, agent_id: str, info: ConversationInfo, before: ConversationState, placed: Placed
) -> None:
    """The keys that find things in journals change in the same commit as the record that they follow."""
    _index_positions(batch, placed)
    if info.delegated_by is None:  # A delegated run is reached only through its parent.
        _index_open_run(batch, (agent_id, info.workspace_id, info.id), before, placed.record)
        _index_unsettled(batch, keys.unsettled(agent_id, info.workspace_id, info.id), placed.record)
        _index_due(batch, (agent_id, info.workspace_id, info.id), before, placed.record)


def _index_positions(batch: Batch, placed: Placed) -> None:
    match placed.record:
        case records.RunStarted(run_id=id):
            kind = "run"
        case records.Queued(item=item):
            kind, id = "queued", item.id
        case records.Asked(interaction=interaction):
            kind, id = "asked", interaction.id
        case _:
            return
    batch.puts[keys.owned(placed.conversation_id, kind, id)] = str(placed.position).encode()


def _index_open_run(
    batch: Batch, address: tuple[str, str, str], before: ConversationState, record: records.Record
) -> None:
    _, workspace_id, conversation_id = address
    open_run = partial(OpenRun, workspace_id=workspace_id, conversation_id=conversation_id)
    match record:
        case records.RunStarted() | records.RunClaimed():
            batch.puts[keys.open_run(*address)] = encode(open_run(status="running", owner=record.owner))
        case records.RunPaused():
            batch.puts[keys.open_run(*address)] = encode(open_run(status=record.status))
        case records.RunEnded():
            batch.deletes.add(keys.open_run(*address))
        case records.AbortRequested() if before.run:
            batch.puts[keys.signal(before.run.owner, conversation_id)] = b""
            return
        case _:
            return
    if (previous := before.open_run) and (previous.abort_requested or previous.status == "failed"):
        batch.deletes.add(keys.signal(previous.owner, conversation_id))


def _index_unsettled(batch: Batch, key: str, record: records.Record) -> None:
    match record:
        case records.RunStarted() | records.RunClaimed():
            batch.puts[key] = encode(UnsettledRun(since=record.at, owner=record.owner))
        case records.RunPaused() if record.status != "waiting":
            batch.puts[key] = encode(UnsettledRun(since=record.at))
        case records.RunPaused() | records.RunEnded():
            batch.deletes.add(key)


def _index_due(
    batch: Batch, address: tuple[str, str, str], before: ConversationState, record: records.Record
) -> None:
    was_waiting = before.run is not None and before.run.status == "waiting"
    match record:
        case records.Queued(item=item) if item.starts_run:
            batch.puts[keys.due(*address, item.id)] = b""
        case records.RunStarted() | records.Said() | records.Withdrawn() if record.queued_id:
            batch.deletes.add(keys.due(*address, record.queued_id))
        case records.Decided() if was_waiting:
            batch.puts[keys.due(*address, DECIDED)] = b""
        case records.RunClaimed() | records.RunEnded() if was_waiting:
            batch.deletes.add(keys.due(*address, DECIDED))
