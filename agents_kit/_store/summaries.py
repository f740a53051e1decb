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
from agents_kit._store.paths import read_forward, state_at
from agents_kit._store.surveys import JournalReader, Survey, side_by_side
from agents_kit._values.conversations import ConversationInfo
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
class ConversationSummary:
    info: ConversationInfo
    updated_at: float
    position: int = 0
    """Of the last record that it takes in."""
    status: Literal[RunStatus, "empty", "damaged"] = "empty"
    """That of the latest run, as it is stored."""
    owner: str = ""
    prompt: str = ""
    runs: int = 0
    unknown_outcomes: int = 0
    usage: Usage = field(default_factory=Usage)
    said: str = ""
    """The latest prompts and replies in lower case, for searching."""

    def add(self, placed: Placed) -> None:
        record = placed.record
        self.position, self.updated_at = placed.position, record.at
        match record:
            case records.RunStarted():
                self.status, self.owner, self.runs = "running", record.owner, self.runs + 1
                self.prompt = record.message.text[:_SHOWN]
            case records.RunClaimed():
                self.status, self.owner = "running", record.owner
            case records.RunPaused() | records.RunEnded():
                self.status = record.status
            case records.Replied():
                self.usage += record.message.usage or Usage()
            case records.ToolFinished():
                self.unknown_outcomes += record.result.outcome_unknown + len(record.unknown_outcomes or ())
        if isinstance(record, records.Spent | records.ToolFinished) and record.usage:
            self.usage += record.usage
        if isinstance(record, records.RunStarted | records.Said | records.Replied):
            text = record.message.text[:_SEARCHED_PER_MESSAGE].casefold()
            self.said = f"{self.said}\n{text}"[-_SEARCHED_PER_CONVERSATION:] if text else self.said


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
        infos = await self._infos.read([keys.conversation(id) for id in workspace_ids])
        infos = [info for info in infos if not info.delegated_by]
        self.all = {info.id: self.all[info.id] for info in infos if info.id in self.all}
        # A run cannot start without marking its workspace, so elsewhere only the open ones can have moved.
        suspects = [it for it in self.all.values() if it.info.workspace_id in active or _is_open(it)]
        await self._add_new([info for info in infos if info.id not in self.all])
        await self._check(suspects)
        self._activity = activity

    async def catch_up(self, summaries: Collection[ConversationSummary]) -> None:
        """Bring a few up to date at once."""
        await side_by_side(list(summaries), self._read_news)

    async def _add_new(self, infos: list[ConversationInfo]) -> None:
        """The newest first, so that the top of a list is there early."""

        async def read(info: ConversationInfo, reader: JournalReader) -> None:
            summary = ConversationSummary(info, info.created_at)
            try:
                await self._add(summary, await reader.records())
            except InvalidStateError:
                summary.status = "damaged"
            self.all[info.id] = summary
            self.unread -= 1

        infos.sort(key=lambda info: info.created_at, reverse=True)
        self.unread = len(infos)
        for at in range(0, len(infos), _JOURNALS_AT_ONCE):
            await Survey(self._agent).read_journals(infos[at : at + _JOURNALS_AT_ONCE], read)

    async def _check(self, summaries: Sequence[ConversationSummary]) -> None:
        async def check(info: ConversationInfo, reader: JournalReader) -> None:
            with suppress(InvalidStateError):
                if await reader.last_position() == self.all[info.id].position:
                    return
            await self._read_news(self.all[info.id])

        await Survey(self._agent).read_journals([it.info for it in summaries], check)

    async def _read_news(self, summary: ConversationSummary) -> None:
        try:
            news = [it async for it in read_forward(self._store, summary.info.id, summary.position)]
            await self._add(summary, news)
        except InvalidStateError:
            summary.status = "damaged"

    async def _add(self, summary: ConversationSummary, news: Iterable[Placed]) -> None:
        for count, placed in enumerate(news, 1):
            record, run = placed.record, None
            if isinstance(record, records.Branched):  # An undo or a fork makes an earlier run the latest.
                run = (await state_at(self._store, record.to)).run
            if placed.position > summary.position:  # Another reader may have been quicker.
                summary.add(placed)
                if isinstance(record, records.Branched):
                    summary.status = run.status if run else "empty"
                    summary.prompt = run.start.message.text[:_SHOWN] if run else ""
            if count % 500 == 0:
                await asyncio.sleep(0)


def _is_open(summary: ConversationSummary) -> bool:
    return summary.status in ("running", "waiting", "failed", "interrupted")


class JobSummaries:
    """A job's head is its summary already."""

    def __init__(self, agent: AgentStore) -> None:
        self.all: list[JobHead] = []
        self._heads = _Listing(agent.state, JobHead)

    async def refresh(self, workspace_ids: Sequence[str]) -> None:
        self.all = await self._heads.read([keys.job(id) for id in workspace_ids])
