"""A summary of each conversation and job, kept in memory and brought up to date by reading what changed.

The store has no index by status or time, and a long list cannot wait for every journal to be read again.
"""

import asyncio
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Generic, Literal, TypeVar

from _kit_core.errors import InvalidStateError
from _kit_core.values import Value
from agents_kit._store import keys
from agents_kit._store.agent_store import AgentStore
from agents_kit._store.documents import decode, scan_past_damage
from agents_kit._store.jobs import JobHead
from agents_kit._store.paths import read_forward, whole_path
from agents_kit._store.surveys import JournalReader, Survey, side_by_side
from agents_kit._values.conversations import ConversationInfo, Place
from agents_kit._values.runs import RunStatus
from agents_kit.journal import _records as records
from agents_kit.journal._records import Placed
from providers_kit import Usage
from storage_kit import Entry, StateStoreBackend

V = TypeVar("V", bound=Value)

_SEARCHED_PER_MESSAGE = 1000
_SEARCHED_PER_CONVERSATION = 8000
_SHOWN = 200
"""All three count characters."""
_JOURNALS_AT_ONCE = 500
_RECORDS_PER_TURN = 500


class _Listing(Generic[V]):
    """The values under some prefixes. Only those whose bytes have changed are decoded again."""

    def __init__(self, store: StateStoreBackend, kind: type[V]) -> None:
        self._store, self._kind = store, kind
        self._known: dict[bytes, V] = {}

    async def read(self, prefixes: Sequence[str]) -> list[V]:
        pages = await side_by_side(prefixes, self._read_under)
        self._known = {data: value for page in pages for data, value in page.items()}
        return list(self._known.values())

    async def _read_under(self, prefix: str) -> dict[bytes, V]:
        found = {}
        async for id, data in scan_past_damage(self._store, prefix, page=1000):
            if data in self._known:
                found[data] = self._known[data]
            elif data:
                with suppress(InvalidStateError):  # A damaged value is left out, as in every listing.
                    found[data] = decode(Entry(prefix + id, data, 0), self._kind).value
        return found


@dataclass(slots=True)
class HistorySummary:
    """Of the runs that a conversation shows: with those that a fork inherits, and without undone ones."""

    status: Literal[RunStatus, "empty", "damaged"] = "empty"
    """That of the latest run, as it is stored."""
    owner: str = ""
    prompt: str = ""
    run_ids: list[str] = field(default_factory=list)
    started_calls: set[str] = field(default_factory=set)
    """The ids of those that have no result yet."""
    said: str = ""
    """The latest prompts and replies in lower case, for searching."""

    def add(self, record: records.Record) -> None:
        match record:
            case records.RunStarted():
                self.status, self.owner = "running", record.owner
                self.prompt = record.message.text[:_SHOWN]
                self.run_ids.append(record.run_id)
            case records.RunClaimed():
                self.status, self.owner = "running", record.owner
            case records.RunPaused() | records.RunEnded():
                self.status = record.status
            case records.ToolStarted():
                self.started_calls.add(record.call_id)
            case records.ToolFinished():
                self.started_calls.discard(record.result.call_id)
        if isinstance(record, records.RunStarted | records.Said | records.Replied):
            text = record.message.text[:_SEARCHED_PER_MESSAGE].casefold()
            self.said = f"{self.said}\n{text}"[-_SEARCHED_PER_CONVERSATION:] if text else self.said


@dataclass(slots=True)
class ConversationSummary:
    """Its usage and unknown outcomes are those of its own runs, since an undo takes back neither."""

    info: ConversationInfo
    updated_at: float
    position: int = 0
    """Of the last record that it takes in."""
    is_made_by_job: bool = False
    history: HistorySummary = field(default_factory=HistorySummary)
    unknown_outcomes: int = 0
    usage: Usage = field(default_factory=Usage)
    calls_in_doubt: int | None = None
    """Once counted: the calls of a stopped run whose outcome its recovery will store as unknown."""

    def add(self, placed: Placed) -> None:
        record = placed.record
        self.position, self.updated_at, self.calls_in_doubt = placed.position, record.at, None
        self.history.add(record)
        match record:
            case records.Replied():
                self.usage += record.message.usage or Usage()
            case records.ToolFinished():
                self.unknown_outcomes += record.result.outcome_unknown + len(record.unknown_outcomes or ())
        if isinstance(record, records.Spent | records.ToolFinished) and record.usage:
            self.usage += record.usage


class ConversationSummaries:
    """Those of an agent, without the conversations of delegates."""

    def __init__(self, agent: AgentStore) -> None:
        self.all: dict[str, ConversationSummary] = {}
        self.unread = 0
        """The conversations that are known to exist, but have no summary yet."""
        self._agent, self._store = agent, agent.state
        self._infos = _Listing(agent.state, ConversationInfo)
        self._activity: dict[str, Entry | None] = {}

    async def refresh(self, workspace_ids: Sequence[str]) -> None:
        marks = await side_by_side(workspace_ids, lambda id: self._store.get(keys.activity(id)))
        activity = dict(zip(workspace_ids, marks, strict=True))
        active = {id for id, mark in activity.items() if mark != self._activity.get(id)}
        infos = await self.drop_deleted(workspace_ids)
        # A run cannot start without marking its workspace, so elsewhere only the open ones can have moved.
        suspects = [it for it in self.all.values() if it.info.workspace_id in active or _is_open(it)]
        await self._add_new([info for info in infos if info.id not in self.all])
        await self._check(suspects)
        self._activity = activity

    async def drop_deleted(self, workspace_ids: Sequence[str]) -> list[ConversationInfo]:
        """Returns the conversations that exist."""
        infos = await self._infos.read([keys.conversation(id) for id in workspace_ids])
        infos = [info for info in infos if not info.delegated_by]
        self.all = {info.id: self.all[info.id] for info in infos if info.id in self.all}
        return infos

    async def still_exist(self, summaries: Iterable[ConversationSummary]) -> bool:
        wanted = {keys.conversation(it.info.workspace_id, it.info.id) for it in summaries}
        return await _all_exist(self._store, wanted)

    async def catch_up(self, summaries: Collection[ConversationSummary]) -> None:
        """Bring a few up to date at once."""
        await side_by_side(list(summaries), self._read_news)

    async def _add_new(self, infos: list[ConversationInfo]) -> None:
        """The newest first, so that the top of a list is there early."""

        async def read(info: ConversationInfo, reader: JournalReader) -> None:
            summary = ConversationSummary(info, info.created_at)
            try:
                summary.is_made_by_job = await self._is_made_by_job(info)
                await self._add(summary, await reader.records())
            except InvalidStateError:
                summary.history.status = "damaged"
            self.all[info.id] = summary
            self.unread -= 1

        infos.sort(key=lambda info: info.created_at, reverse=True)
        self.unread = len(infos)
        for at in range(0, len(infos), _JOURNALS_AT_ONCE):
            await Survey(self._agent).read_journals(infos[at : at + _JOURNALS_AT_ONCE], read)

    async def _is_made_by_job(self, info: ConversationInfo) -> bool:
        """Such a one has its job's name as its title, no name of its own, and a job that waits for it."""
        if info.name != info.id or info.title is None or info.forked_from:
            return False
        return bool(await self._store.scan(keys.owned(info.id, "waiter"), limit=1))

    async def _check(self, summaries: Sequence[ConversationSummary]) -> None:
        by_id = {it.info.id: it for it in summaries}

        async def check(info: ConversationInfo, reader: JournalReader) -> None:
            with suppress(InvalidStateError):
                if await reader.last_position() == by_id[info.id].position:
                    return
            await self._read_news(by_id[info.id])

        await Survey(self._agent).read_journals([it.info for it in summaries], check)

    async def _read_news(self, summary: ConversationSummary) -> None:
        try:
            news = [it async for it in read_forward(self._store, summary.info.id, summary.position)]
            await self._add(summary, news)
        except InvalidStateError:
            summary.history.status = "damaged"

    async def _add(self, summary: ConversationSummary, news: Sequence[Placed]) -> None:
        """An undo or a fork replaces the history, so only the last of them needs to be followed."""
        branches = {it.position: it.record.to for it in news if isinstance(it.record, records.Branched)}
        last_branch = max(branches, default=None)
        for count, placed in enumerate(news, 1):
            history = (
                await self._history_at(branches[last_branch]) if placed.position == last_branch else None
            )
            if placed.position > summary.position:  # Another reader may have been quicker.
                summary.history = history or summary.history
                summary.add(placed)
            if count % _RECORDS_PER_TURN == 0:
                await asyncio.sleep(0)

    async def _history_at(self, place: Place) -> HistorySummary:
        history = HistorySummary()
        for count, placed in enumerate(await whole_path(self._store, place), 1):
            history.add(placed.record)
            if count % _RECORDS_PER_TURN == 0:
                await asyncio.sleep(0)
        return history


async def _all_exist(store: StateStoreBackend, wanted: Collection[str]) -> bool:
    async def exists(key: str) -> bool:
        with suppress(InvalidStateError):  # What is damaged exists.
            return await store.get(key) is not None
        return True

    return all(await side_by_side(list(wanted), exists))


def _is_open(summary: ConversationSummary) -> bool:
    return summary.history.status in ("running", "waiting", "failed", "interrupted")


class JobSummaries:
    """A job's head is its summary already."""

    def __init__(self, agent: AgentStore) -> None:
        self.all: list[JobHead] = []
        self._store, self._heads = agent.state, _Listing(agent.state, JobHead)

    async def refresh(self, workspace_ids: Sequence[str]) -> None:
        self.all = await self._heads.read([keys.job(id) for id in workspace_ids])

    async def still_exist(self, heads: Iterable[JobHead]) -> bool:
        return await _all_exist(self._store, [keys.job(*head.address) for head in heads])
