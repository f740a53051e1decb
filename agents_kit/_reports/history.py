"""The runs of the conversations that a query needs. Each is listed once, where it happened."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple

from _kit_core.errors import InvalidStateError
from agents_kit._reports.conditions import EVERYTHING, Condition, Facts, admits, narrowed_to
from agents_kit._reports.traces import Trace, traces_of
from agents_kit._runs.runs import Runs
from agents_kit._store.paths import whole_path
from agents_kit._store.surveys import JournalReader, Survey, side_by_side
from agents_kit._values.conversations import ConversationInfo, Place
from agents_kit.journal._records import Branched, Placed

CLOCK_SKEW = 3600.0
"""The most seconds by which a record is taken to be dated before an earlier one, or its conversation."""

Sink = Callable[[ConversationInfo, Trace, bool], Awaitable[None]]
"""Takes each run of a conversation in order, and whether it is undone."""


class _Own(NamedTuple):
    info: ConversationInfo
    records: list[Placed]
    live: set[int]
    """The positions on its path."""


class History:
    def __init__(self, runs: Runs, survey: Survey, sink: Sink) -> None:
        self._runs, self._survey, self._sink = runs, survey, sink
        self._read: set[str] = set()
        self._orphans: list[tuple[_Own, Place]] = []
        """Forks whose path goes on in a deleted conversation, with the place where it does."""

    async def read(self, chosen: Sequence[tuple[ConversationInfo, Facts]], condition: Condition) -> None:
        facts = {info.id: known for info, known in chosen}
        is_timed = narrowed_to(condition, ["recorded_at"]) != EVERYTHING

        async def read_if_needed(info: ConversationInfo, journal: JournalReader) -> None:
            async with self._noting_damage(info):
                if not is_timed or await _is_in_time(info, journal, condition, facts[info.id]):
                    await self._read_journal(info, journal)

        await self._survey.read_journals([info for info, _ in chosen], read_if_needed)
        await self._read_older_forks()
        await self._share_out()

    async def _read_journal(self, info: ConversationInfo, journal: JournalReader) -> None:
        self._read.add(info.id)
        records = await journal.records()
        live, origin = _live_positions(records)
        if origin and not await self._survey.conversation(info.workspace_id, origin.conversation_id):
            self._orphans.append((_Own(info, records, live), origin))
        else:
            await self._list_runs(_Own(info, records, live))

    async def _read_older_forks(self) -> None:
        """What a deleted conversation left goes with its oldest fork, which the query may not have chosen."""

        async def read(info: ConversationInfo, journal: JournalReader) -> None:
            async with self._noting_damage(info):
                await self._read_journal(info, journal)

        self._orphans.sort(key=lambda orphan: orphan[0].info.id)
        youngest = {own.info.workspace_id: own.info.id for own, _ in self._orphans}
        older = [
            info
            for info in await self._survey.conversations(list(youngest))
            if info.forked_from and info.id < youngest[info.workspace_id] and info.id not in self._read
        ]
        await self._survey.read_journals(older, read)

    async def _share_out(self) -> None:
        origins = {origin: own.info.workspace_id for own, origin in self._orphans}
        paths = await side_by_side(list(origins.items()), lambda item: self._left_at(*item))
        left_at = dict(zip(origins, paths, strict=True))
        inherited: set[tuple[str, int]] = set()
        heirs: list[_Own] = []
        for (info, records, live), origin in sorted(self._orphans, key=lambda orphan: orphan[0].info.id):
            if isinstance(path := left_at[origin], InvalidStateError):
                await self._note_damage(info, path)
                continue
            left = [item for item in path if item[:2] not in inherited]
            left_at[origin] = []  # Nothing of it remains for a younger fork.
            inherited.update(item[:2] for item in left)
            heirs.append(_Own(info, left + records, live | {item.position for item in left}))
        await side_by_side(heirs, self._list_runs)

    async def _left_at(self, place: Place, workspace_id: str) -> list[Placed] | InvalidStateError:
        """The records of deleted conversations on the path to a place."""
        try:
            path = await whole_path(self._runs.store.state, place)
        except InvalidStateError as error:
            return error
        return [item for item in path if not await self._survey.conversation(workspace_id, item[0])]

    async def _list_runs(self, own: _Own) -> None:
        async with self._noting_damage(own.info):
            for trace in await traces_of(self._runs, own.info, own.records):
                await self._sink(own.info, trace, trace.run.position not in own.live)

    @asynccontextmanager
    async def _noting_damage(self, info: ConversationInfo) -> AsyncIterator[None]:
        try:
            yield
        except InvalidStateError as error:
            await self._note_damage(info, error)

    async def _note_damage(self, info: ConversationInfo, error: InvalidStateError) -> None:
        if await self._runs.store.has_conversation(info.workspace_id, info.id):
            self._survey.note_damage(info.id, error)  # Otherwise it was erased while it was being read.


def earliest_record(info: ConversationInfo) -> float:
    """A fork may be listed with records from before it was made."""
    return -math.inf if info.forked_from else info.created_at - CLOCK_SKEW


async def _is_in_time(
    info: ConversationInfo, journal: JournalReader, condition: Condition, facts: Facts
) -> bool:
    """Whether a record can have a time that the query asks for, by ever dearer looks."""

    def fits(earliest: float, latest: float) -> bool:
        return admits(condition, {**facts, "recorded_at": (earliest, latest)})

    earliest = earliest_record(info)
    is_old = not fits(earliest, info.created_at + CLOCK_SKEW)
    if is_old and not fits(earliest, await journal.last_time() + CLOCK_SKEW):
        return False
    return bool(info.forked_from) or fits(*await journal.span())


def _live_positions(own: list[Placed]) -> tuple[set[int], Place | None]:
    """The positions on a conversation's path, and the place at which that path enters another journal."""
    live: set[int] = set()
    wanted = own[-1].position if own else 0
    for conversation_id, position, record in reversed(own):
        if position <= wanted:
            live.add(position)
            if isinstance(record, Branched):
                if record.to.conversation_id != conversation_id:
                    return live, record.to
                wanted = record.to.position
    return live, None
