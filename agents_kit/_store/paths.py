"""Reading a journal: forwards as it was written, or backwards along the path that undo and forks leave."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from _kit_core.errors import InvalidStateError
from agents_kit._store import keys
from agents_kit._store.documents import PAGE, load_conversation, scan_all
from agents_kit._values.conversations import ConversationInfo, Place
from agents_kit.journal import _records as records
from agents_kit.journal._records import Placed, damaged, decode_record
from agents_kit.journal._state import ConversationState, RunState, fold
from storage_kit import Entry, StateStoreBackend

_FIRST_PAGE = 16
"""A walk back often ends or jumps within a few records, so its pages start small."""


@asynccontextmanager
async def unless_deleted(store: StateStoreBackend, info: ConversationInfo) -> AsyncIterator[None]:
    """Raise `NotFoundError` where records go missing because their conversation is deleted meanwhile."""
    try:
        yield
    except InvalidStateError:
        await load_conversation(store, info.workspace_id, info.id)
        raise


async def read_forward(store: StateStoreBackend, conversation_id: str, after: int) -> AsyncIterator[Placed]:
    """A conversation's own records beyond a position, undone ones included."""
    position = after
    async for entry in scan_all(store, keys.log(conversation_id), after=keys.log(conversation_id, after)):
        placed = next_record(conversation_id, entry, position, position == after)
        position = placed.position
        yield placed


def next_record(conversation_id: str, entry: Entry, previous: int, is_first: bool) -> Placed:
    """The record that follows a position. Only a fork's first may leave a gap."""
    placed = decode_record(conversation_id, _position_of(entry), entry.value)
    if placed.position != previous + 1 and not (is_first and _begins_fork(placed)):
        raise damaged(conversation_id, previous + 1, "is missing")
    return placed


async def read_back(store: StateStoreBackend, place: Place) -> AsyncIterator[Placed]:
    """The records that lead to a place, newest first."""
    conversation_id, position = place.conversation_id, place.position
    limit = _FIRST_PAGE
    while position > 0:
        above = keys.log(conversation_id, position + 1)
        page = await store.scan(keys.log(conversation_id), after=above, limit=limit, reverse=True)
        limit = min(limit * 4, PAGE)
        if not page:
            raise damaged(conversation_id, position, "is missing")
        for entry in page:
            if _position_of(entry) != position:
                raise damaged(conversation_id, position, "is missing")
            placed = decode_record(conversation_id, position, entry.value)
            yield placed
            if isinstance(placed.record, records.Branched):
                conversation_id, position = placed.record.to.conversation_id, placed.record.to.position
                limit = _FIRST_PAGE
                break
            position -= 1


async def last_said(store: StateStoreBackend, place: Place) -> Place:
    """The earliest place with the same history. Pointing there keeps branches from forming a chain."""
    async for conversation_id, position, record in read_back(store, place):
        if not isinstance(record, records.Branched | records.Queued | records.Withdrawn | records.Configured):
            return Place(conversation_id=conversation_id, position=position)
    return Place(conversation_id=place.conversation_id, position=0)


async def redo_at(store: StateStoreBackend, place: Place) -> tuple[Place, ...]:
    """Where `redo` could go when the conversation stood at a place."""
    async for _, _, record in read_back(store, place):
        if isinstance(record, records.Branched | records.RunStarted):
            return record.redo if isinstance(record, records.Branched) else ()
    return ()


async def last_position(store: StateStoreBackend, conversation_id: str) -> int:
    page = await store.scan(keys.log(conversation_id), limit=1, reverse=True)
    return _position_of(page[0]) if page else 0


async def whole_path(store: StateStoreBackend, place: Place) -> list[Placed]:
    return [placed async for placed in read_back(store, place)][::-1]


async def state_at(store: StateStoreBackend, place: Place) -> ConversationState:
    return fold(await live_path(store, place))


async def live_path(store: StateStoreBackend, place: Place) -> list[Placed]:
    """The end of a path: back to the start of the run in which the last compaction made its cut."""
    path: list[Placed] = []
    keep_from = None
    async for placed in read_back(store, place):
        path.append(placed)
        if keep_from is None and isinstance(placed.record, records.Compacted):
            keep_from = placed.record.keep_from
        elif keep_from and placed.position <= keep_from and isinstance(placed.record, records.RunStarted):
            break
    return path[::-1]


async def advance(store: StateStoreBackend, state: ConversationState, placed: Placed) -> ConversationState:
    """The state after one more record, which is a new object if the record branches."""
    if isinstance(placed.record, records.Branched):
        state = await state_at(store, placed.record.to)
    state.apply(placed)
    return state


async def replay(
    store: StateStoreBackend, conversation_id: str, after: int, until: int
) -> AsyncIterator[tuple[Placed, ConversationState]]:
    """Each of a conversation's own records in a range, with a state that holds the run it belongs to.

    No run is open across a branch, so the history behind one is not read, and the context is not whole.
    """
    state = None
    async for placed in read_forward(store, conversation_id, after):
        if placed.position > until:
            return
        if state is None:
            before = 0 if _begins_fork(placed) else after
            state = await state_at(store, Place(conversation_id=conversation_id, position=before))
        if isinstance(placed.record, records.Branched):
            state = ConversationState()
        state.apply(placed)
        yield placed, state


async def run_from(store: StateStoreBackend, conversation_id: str, position: int) -> RunState | None:
    """The run that started at a position, as far as it got."""
    state = ConversationState()
    async for placed in read_forward(store, conversation_id, position - 1):
        state.apply(placed)
        if not state.open_run:
            break
    return state.run


def _begins_fork(placed: Placed) -> bool:
    record = placed.record
    return (
        isinstance(record, records.Branched)
        and record.to.conversation_id != placed.conversation_id
        and record.to.position == placed.position - 1
    )


def _position_of(entry: Entry) -> int:
    return int(entry.key.rpartition("/")[2])
