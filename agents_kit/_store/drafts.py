"""The events of work in flight, on their way through the store to a reader in another process.

A reader leaves a mark for the owner of a run. The owner then appends lines, each a journal position and the
event that came after it, until the next reply is stored. That commit deletes them, and a reader who is still
there asks again. So a reader who has gone costs at most the rest of one reply.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby

from _kit_core.errors import ConflictError, InvalidInputError, KitError
from _kit_core.loops import Bell
from _kit_core.values import well_formed
from agents_kit._store import keys
from agents_kit._store.agent_store import AgentStore
from agents_kit._store.documents import commit, scan_all
from agents_kit._store.journal import Journal
from agents_kit._store.observing import joined, strand_of
from agents_kit.events import Event, parse_event
from agents_kit.journal._records import Record, Replied, RunEnded, RunPaused
from agents_kit.journal._state import RunState
from storage_kit import ABSENT, Batch
from storage_kit.state._marks import Watch

_INTERVAL = 0.1
"""Seconds between a writer's commits."""
_PIECE_BYTES = 256 * 1024

logger = logging.getLogger("agents_kit")

Line = tuple[int, Event]


def asked_about(signal: str) -> str:
    """The id of the conversation in a reader's mark."""
    return signal.removeprefix(keys.WANTS_DRAFT)


class DraftWriter:
    """Writes one draft. Its commits are fenced like those of the run."""

    def __init__(self, journal: Journal, run: RunState, so_far: Iterable[Event]) -> None:
        self._journal, self._run, self._id = journal, run, run.draft_id
        self._lines: list[Line] = [(journal.state.head, event) for event in so_far]
        self._pieces = 0
        self.bell = Bell()
        """Ring it for a commit, which also takes the readers' mark away."""

    @property
    def is_current(self) -> bool:
        run = self._run
        return self._journal.state.run is run and run.status == "running" and run.draft_id == self._id

    def add(self, event: Event) -> None:
        self._lines.append((self._journal.state.head, event))
        self.bell.ring()

    def end_with(self, batch: Batch, records: Sequence[Record]) -> None:
        """Delete the draft in a commit of the run, if its records leave no use for it."""
        if any(isinstance(record, Replied | RunPaused | RunEnded) for record in records):
            place = self._journal.id, self._id
            batch.deletes.update(keys.draft(*place, piece + 1) for piece in range(self._pieces))

    async def keep_writing(self) -> None:
        pieces: dict[str, bytes] = {}

        async def plan(batch: Batch) -> Sequence[Record]:
            if self.is_current:
                batch.puts |= pieces
                batch.deletes.add(keys.draft_wanted(self._run.owner, self._journal.id))
            return ()

        while self.is_current:
            pieces |= self._next_pieces()
            try:
                await self._journal.append(plan, refresh=False)
            except Exception as error:  # The run goes on, and the same pieces are put again.
                logger.debug("The draft of run %s is not stored yet: %s", self._run.id, error)
                self.bell.ring()
            else:
                pieces.clear()
            await asyncio.sleep(_INTERVAL)
            await self.bell.wait()

    def _next_pieces(self) -> dict[str, bytes]:
        lines, self._lines = self._lines, []
        data, pieces = b"".join(_encoded(lines)), {}
        for start in range(0, len(data), _PIECE_BYTES):
            self._pieces += 1
            pieces[keys.draft(self._journal.id, self._id, self._pieces)] = data[start : start + _PIECE_BYTES]
        return pieces


def _encoded(lines: list[Line]) -> Iterator[bytes]:
    for (position, _), group in groupby(lines, lambda line: (line[0], strand_of(line[1]))):
        with suppress(ValueError):  # What JSON cannot hold is left out. The stored reply makes up for it.
            event = joined([event for _, event in group], well_formed)
            yield f"{position} {event.model_dump_json()}\n".encode()


class DraftReader:
    """Follows the drafts of a conversation, and rings a bell when there is more to `read`."""

    def __init__(self, store: AgentStore, journal: Journal, bell: Bell) -> None:
        self.lines: deque[Line] = deque()
        """What was read, for the caller to take."""
        self._store, self._journal, self._bell = store, journal, bell
        self._id = self._pieces = 0
        self._rest = bytearray()
        self._watch: Watch | None = None
        self._has_news = self._is_asked_for = False
        self._mark: str | None = None

    async def read(self, run: RunState) -> None:
        """Read on in the draft of a run that another process executes."""
        if (id := run.draft_id) != self._id:
            self._id, self._pieces, self._rest = id, 0, bytearray()
            self._has_news, self._is_asked_for = True, False
        if self._has_news:
            self._has_news = False
            await self._read_pieces()
            self._watch_next_piece()
        if not self._pieces and not self._is_asked_for and run.draft_id == id and run.status == "running":
            self._mark = keys.draft_wanted(run.owner, self._journal.id)
            self._is_asked_for = await self._commit(Batch(puts={self._mark: b""}))
        if self.lines and self.lines[-1][0] > self._journal.state.head:
            await self._journal.refresh()

    async def take_mark_back(self) -> None:
        """Once nobody executes the run. An owner that died, or is of an older release, has left the mark."""
        run = self._journal.state.open_run
        mark, self._mark = self._mark, None
        if mark and (not run or run.status != "running" or run.draft_id == self._id):
            with suppress(KitError):
                if await self._store.state.get(mark):
                    await self._commit(Batch(deletes={mark}))

    def close(self) -> None:
        if self._watch:
            self._store.followers.watcher.discard(self._watch)
            self._watch = None

    async def _commit(self, batch: Batch) -> bool:
        """False if the journal has moved on, which the caller is about to hear."""
        batch.expects |= self._journal.stored.expectation
        self._journal.fence(batch)
        try:
            await commit(self._store.state, batch)
        except ConflictError:
            return False
        return True

    async def _read_pieces(self) -> None:
        place = self._journal.id, self._id
        last = keys.draft(*place, self._pieces)
        async for entry in scan_all(self._store.state, keys.draft(*place), after=last):
            self._pieces += 1
            self._rest += entry.value
            if b"\n" in entry.value:
                *lines, self._rest = self._rest.split(b"\n")
                for position, _, event in (line.partition(b" ") for line in lines):
                    with suppress(InvalidInputError, ValueError):  # A later release may know more events.
                        self.lines.append((int(position), parse_event(bytes(event))))

    def _watch_next_piece(self) -> None:
        self.close()
        self._watch = Watch(keys.draft(self._journal.id, self._id, self._pieces + 1), ABSENT, self._note_news)
        self._store.followers.watcher.add(self._watch)

    def _note_news(self) -> None:
        self._has_news = True
        self._bell.ring()
