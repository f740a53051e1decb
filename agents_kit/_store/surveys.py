"""Reading the keys of many workspaces or conversations in few round trips, for reports."""

import asyncio
import math
from bisect import bisect_left
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

from pydantic_core import from_json

from _kit_core.errors import InvalidStateError, NotFoundError
from _kit_core.tasks import cancel_and_wait
from _kit_core.values import Value, checked_id
from agents_kit._store import keys
from agents_kit._store.agent_store import AgentStore
from agents_kit._store.catalog import heads_prefix
from agents_kit._store.documents import PAGE, decode, find_id, load, report_damage, scan_all
from agents_kit._store.paths import next_record
from agents_kit._values.conversations import ConversationInfo
from agents_kit._values.workspaces import WorkspaceInfo
from agents_kit.journal._records import Placed
from storage_kit import Entry, StateStoreBackend

T = TypeVar("T")
R = TypeVar("R")
V = TypeVar("V", bound=Value)

_LANES = 16
_FEW = 8
"""So many prefixes are read one by one, which takes in nothing else."""
_FIRST_PAGE = 16
_ENTRIES_PER_TRIP = 16
"""Reading so many entries costs about as much as asking once more."""


async def side_by_side(items: Sequence[T], read: Callable[[T], Awaitable[R]]) -> list[R]:
    """The result for each item, in order, with a bounded number of them in flight."""

    async def lane(share: Sequence[T]) -> list[R]:
        return [await read(item) for item in share]

    return await _in_lanes(items, lane)


async def _in_lanes(items: Sequence[T], lane: Callable[[Sequence[T]], Awaitable[list[R]]]) -> list[R]:
    size = math.ceil(len(items) / _LANES) or 1
    tasks = [asyncio.ensure_future(lane(items[at : at + size])) for at in range(0, len(items), size)]
    try:
        return [result for results in await asyncio.gather(*tasks) for result in results]
    finally:
        await cancel_and_wait(*tasks)


class _Cursor:
    """Reads prefixes of one kind in key order. Where they lie close together, one scan serves many."""

    def __init__(self, store: StateStoreBackend, prefixes: Sequence[str]) -> None:
        self._store = store
        self._turns = {prefix: turn for turn, prefix in enumerate(prefixes)}
        self._page: list[Entry] = []
        self._is_last_page = False
        self._limit = _FIRST_PAGE
        self._resume_at, self._pause = 0, _FEW

    async def entries(self, prefix: str) -> list[Entry]:
        found, whole = await self._ahead(prefix, only_last=False)
        if whole:
            return found
        after = found[-1].key if found else None
        return found + [entry async for entry in scan_all(self._store, prefix, after=after)]

    async def last(self, prefix: str) -> Entry | None:
        found, whole = await self._ahead(prefix, only_last=True)
        if not whole:
            found = await self._store.scan(prefix, limit=1, reverse=True)
        return found[-1] if found else None

    async def _ahead(self, prefix: str, *, only_last: bool) -> tuple[list[Entry], bool]:
        """The first entries of a prefix that were read ahead, and whether they are all."""
        is_covered = self._is_last_page or (self._page and self._page[-1].key > prefix)
        if not is_covered and self._resume_at <= self._turns[prefix] <= len(self._turns) - _FEW:
            await self._turn_page(prefix, only_last)
        start = bisect_left(self._page, prefix, key=lambda entry: entry.key)
        end = bisect_left(self._page, prefix + "\U0010ffff", start, key=lambda entry: entry.key)
        return self._page[start:end], self._is_last_page or end < len(self._page)

    async def _turn_page(self, prefix: str, only_last: bool) -> None:
        """Pages grow while they pay. After one that does not, a longer and longer stretch goes without."""
        self._page = []
        with suppress(InvalidStateError):  # If the damage is in one of the prefixes, its own scan meets it.
            kind = _parent(prefix.removesuffix("/"))
            self._page = await self._store.scan(kind, after=prefix, limit=self._limit)
            self._is_last_page = len(self._page) < self._limit
        wanted = [parent for entry in self._page if (parent := _parent(entry.key)) in self._turns]
        worth = len(set(wanted)) * _ENTRIES_PER_TRIP if only_last else len(wanted) * 2
        if wanted and worth >= len(self._page):
            self._limit = min(self._limit * 2, PAGE)
        else:
            self._resume_at = self._turns[prefix] + self._pause
            self._limit, self._pause = _FIRST_PAGE, self._pause * 2


def _parent(key: str) -> str:
    return key[: key.rfind("/") + 1]


async def _sweep(
    store: StateStoreBackend, items: Mapping[str, T], read: Callable[[_Cursor, str, T], Awaitable[R]]
) -> list[R]:
    """The result for each prefix and its item, in key order."""

    async def lane(prefixes: Sequence[str]) -> list[R]:
        cursor, results = _Cursor(store, prefixes), []
        for prefix in prefixes:
            results.append(await read(cursor, prefix, items[prefix]))
            await asyncio.sleep(0)
        return results

    return await _in_lanes(sorted(items), lane)


class JournalReader:
    """One conversation's own records. Their times can be had for less than they can themselves."""

    def __init__(self, cursor: _Cursor, conversation_id: str) -> None:
        self._cursor, self._id = cursor, conversation_id
        self._entries: list[Entry] | None = None

    async def last_time(self) -> float:
        entry = await self._cursor.last(keys.log(self._id))
        return self._time_of(entry) if entry else -math.inf

    async def last_position(self) -> int:
        entry = await self._cursor.last(keys.log(self._id))
        return int(entry.key.rpartition("/")[2]) if entry else 0

    async def span(self) -> tuple[float, float]:
        """The earliest and the latest time of any record."""
        times = list(map(self._time_of, await self._read()))
        return min(times, default=math.inf), max(times, default=-math.inf)

    async def records(self) -> list[Placed]:
        records: list[Placed] = []
        for entry in await self._read():
            records.append(next_record(self._id, entry, records[-1].position if records else 0, not records))
            if len(records) % PAGE == 0:
                await asyncio.sleep(0)
        return records

    async def _read(self) -> list[Entry]:
        if self._entries is None:
            self._entries = await self._cursor.entries(keys.log(self._id))
        return self._entries

    def _time_of(self, entry: Entry) -> float:
        try:
            return float(from_json(entry.value)["at"])
        except (ValueError, LookupError, TypeError):  # Decoding it says what is wrong.
            return next_record(self._id, entry, int(entry.key.rpartition("/")[2]) - 1, False).record.at


class Survey:
    """The reads of one report. What is damaged is logged, noted in `damaged` and left out."""

    def __init__(self, agent: AgentStore) -> None:
        self.damaged: dict[str, InvalidStateError] = {}
        """By the id of the workspace, conversation or job."""
        self._agent, self._store = agent, agent.state
        self._listed: dict[str, dict[str, ConversationInfo]] = {}
        self._looked_up: dict[str, ConversationInfo | None] = {}

    def note_damage(self, id: str, error: InvalidStateError) -> None:
        if id not in self.damaged:
            self.damaged[id] = error
            report_damage(id, error)

    async def workspaces(self, ids: Collection[str] | None) -> list[WorkspaceInfo]:
        """At least those with these ids, or all. Oldest first."""
        if ids is None or len(ids) > PAGE:
            return await self._agent.workspaces.readable(self.damaged)
        prefix = keys.workspace(self._agent.agent_id)
        found = await side_by_side(_valid("workspace", ids), lambda id: self._load(prefix, id, WorkspaceInfo))
        return list(filter(None, found))

    async def conversations(
        self,
        workspace_ids: Sequence[str],
        ids: Collection[str] | None = None,
        names: Collection[str] | None = None,
    ) -> list[ConversationInfo]:
        """At least those with both one of these ids and one of these names. By workspace, oldest first."""
        if ids is not None and len(ids) * len(workspace_ids) <= PAGE:
            pairs = [(workspace, id) for workspace in workspace_ids for id in _valid("conversation", ids)]
            return list(filter(None, await side_by_side(pairs, lambda pair: self.conversation(*pair))))
        if names is not None and len(names) * len(workspace_ids) <= PAGE:
            pairs = [(workspace, name) for workspace in workspace_ids for name in names]
            with suppress(InvalidStateError):  # A listing does without the keys of names.
                found = filter(None, await side_by_side(pairs, lambda pair: self._named(*pair)))
                return sorted(found, key=lambda info: (info.workspace_id, info.id))
        unlisted = {keys.conversation(id): id for id in workspace_ids if id not in self._listed}
        await _sweep(self._store, unlisted, self._list)
        return [info for id in workspace_ids for info in self._listed[id].values()]

    async def conversation(self, workspace_id: str, id: str) -> ConversationInfo | None:
        if workspace_id in self._listed:
            return self._listed[workspace_id].get(id)
        prefix = keys.conversation(workspace_id)
        if prefix + id not in self._looked_up:
            self._looked_up[prefix + id] = await self._load(prefix, id, ConversationInfo)
        return self._looked_up[prefix + id]

    async def read_journals(
        self,
        conversations: Sequence[ConversationInfo],
        read: Callable[[ConversationInfo, JournalReader], Awaitable[None]],
    ) -> None:
        """Call `read` for each, in no certain order."""
        journals = {keys.log(info.id): info for info in conversations}
        await _sweep(self._store, journals, lambda cursor, _, it: read(it, JournalReader(cursor, it.id)))

    async def with_knowledge(self, scope_ids: Collection[str]) -> set[str]:
        """Those of these scopes that may have a collection."""

        async def check(cursor: _Cursor, prefix: str, id: str) -> str | None:
            with suppress(InvalidStateError):
                return id if await cursor.last(prefix) else None
            return id

        return set(filter(None, await _sweep(self._store, {heads_prefix(id): id for id in scope_ids}, check)))

    async def _named(self, workspace_id: str, name: str) -> ConversationInfo | None:
        id = await find_id(self._store, workspace_id, name)
        return await self.conversation(workspace_id, id) if id else None

    async def _load(self, prefix: str, id: str, kind: type[V]) -> V | None:
        try:
            stored = await load(self._store, prefix + id, kind)
        except InvalidStateError as error:
            self.note_damage(id, error)
            return None
        return stored.value if stored else None

    async def _list(self, cursor: _Cursor, prefix: str, workspace_id: str) -> None:
        found: list[ConversationInfo] = []
        try:
            for entry in await cursor.entries(prefix):
                found.append(decode(entry, ConversationInfo).value)
                if len(found) % PAGE == 0:
                    await asyncio.sleep(0)
        except InvalidStateError:
            found = await self._agent.conversations(workspace_id, self.damaged)
        self._listed[workspace_id] = {info.id: info for info in found}


def _valid(kind: str, texts: Collection[str]) -> list[str]:
    """Those of a query's texts that are fit for a key, in order. The others are the id of nothing."""
    ids = []
    for text in sorted(texts):
        with suppress(NotFoundError):
            ids.append(checked_id(kind, text))
    return ids
