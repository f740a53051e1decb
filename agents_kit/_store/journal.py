"""A conversation's journal in a store, with its folded state kept in step."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from weakref import ref

from _kit_core.errors import ConflictError, IntegrationError, KitError
from _kit_core.loops import PerLoop
from agents_kit._store import keys, paths
from agents_kit._store.documents import Stored, load_conversation
from agents_kit._store.indexes import index_record
from agents_kit._store.observing import Subscription
from agents_kit._store.watched import WatchedStore
from agents_kit._values.conversations import ConversationInfo, Place
from agents_kit.events import Event
from agents_kit.journal._announce import events_of
from agents_kit.journal._records import Placed, Record, encode_record
from agents_kit.journal._state import ConversationState
from storage_kit import ABSENT, Batch, StateStoreBackend

Plan = Callable[[Batch], Awaitable[Sequence[Record]]]
"""Looks at the state and gives the records to append. It may add to the batch, and may be asked again."""

_MAX_CONFLICTS = 1000


class Journal:
    """One for each conversation that an agent has in use, shared by its handles and its run."""

    def __init__(
        self,
        store: WatchedStore,
        agent_id: str,
        stored: Stored[ConversationInfo],
        observer: Callable[[Event], None] | None,
    ) -> None:
        self.id = stored.value.id
        self.stored = stored
        self.state = ConversationState()
        self.observer = observer
        """Hears what this agent does, while subscriptions also hear what is read from others."""
        self.on_catch_up: Callable[[], None] | None = None
        self._store = store
        self._agent_id = agent_id
        self._lock = PerLoop(asyncio.Lock)
        self._loaded = False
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
        async with self._store.behind(self._lock.get()):
            await self._catch_up()
        return self.state

    async def append(self, plan: Plan, *, refresh: bool = True) -> None:
        """Commit what `plan` gives, on condition that the journal is still as the plan saw it.

        That condition is the fence: whoever was overtaken learns so here, before anything is written.
        """
        async with self._store.behind(self._lock.get()):
            for conflicts in range(_MAX_CONFLICTS):
                if refresh or conflicts:
                    await self._catch_up()
                if await self._try(plan):
                    return
        raise ConflictError(f"Other writers kept changing {self.id}. Try again.")

    async def _try(self, plan: Plan) -> bool:
        head = self.state.head
        batch = Batch(expects={self.stored.key: self.stored.revision, keys.log(self.id, head + 1): ABSENT})
        records = [
            Placed(self.id, head + number, record) for number, record in enumerate(await plan(batch), 1)
        ]
        for placed in records:
            batch.puts[keys.log(self.id, placed.position)] = encode_record(placed.record)
            index_record(batch, self._agent_id, self.info, self.state, placed)
        try:
            if batch.puts or batch.deletes:
                await commit(self._store, batch)
        except ConflictError:
            return False
        for placed in records:
            await self._apply(placed, own=True)
        return True

    async def _catch_up(self) -> None:
        self.stored = await load_conversation(self._store, self.info.workspace_id, self.id)
        async with paths.unless_deleted(self._store, self.info):
            await self._read_records()
        if self.on_catch_up:
            self.on_catch_up()

    async def _read_records(self) -> None:
        if self._loaded:
            async for placed in paths.read_forward(self._store, self.id, self.state.head):
                await self._apply(placed, own=False)
        else:
            head = Place(conversation_id=self.id, position=await paths.last_position(self._store, self.id))
            self.state, self._loaded = await paths.state_at(self._store, head), True

    async def _apply(self, placed: Placed, *, own: bool) -> None:
        self.state = await paths.advance(self._store, self.state, placed)
        if self.observed:
            for event in events_of(placed, self.state):
                self.emit(event, own=own)


async def commit(store: StateStoreBackend, batch: Batch) -> None:
    """Commit a batch. If the store fails without saying whether it landed, find out by reading."""
    try:
        await store.commit(batch)
    except (IntegrationError, OSError) as error:
        if not await _landed(store, batch):
            if isinstance(error, KitError):
                raise
            raise IntegrationError(f"The state store failed: {error!r}. Mend it, then try again.") from error


async def _landed(store: StateStoreBackend, batch: Batch) -> bool:
    # A key that the batch creates is the best witness, since others may be rewritten at any moment.
    witness = min(batch.puts, key=lambda key: batch.expects.get(key) != ABSENT, default=None)
    try:
        entry = await store.get(witness) if witness else None
    except (KitError, OSError):
        return False
    return entry is not None and entry.revision == batch.revision
