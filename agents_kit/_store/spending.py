"""What a workspace has spent, and its budget.

of/WORKSPACE/spend/-               the sums of each day, and how many filings have made them
of/WORKSPACE/spend/CHARGE          a model call that is not filed yet
of/WORKSPACE/spent/WHO/DAY/FILING  filed calls, one to a line, under `all` and under their user's id

A charge has a key of its own, so those who spend never conflict. Those who read file the charges once
there are many. One scan gives the sums with the charges that they lack, as of one moment.
"""

import asyncio
import json
import math
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from typing import NamedTuple, Self

from _kit_core.errors import ConflictError
from agents_kit._store import keys
from agents_kit._store.documents import commit, encode, load_workspace, scan_all
from agents_kit._values.workspaces import Budget
from providers_kit import Usage
from storage_kit import ABSENT, Batch, Entry, StateStoreBackend

_DAY = 86_400
_SUMS = "-"  # Sorts before every charge.
_EVERYONE = "all"
_NOBODY = "-"
_WORTH_FILING = 64
_MOST_FILED = 1000
_ALL = 2**31 - 1
_CLOCK_SECONDS = 600


class Tally(NamedTuple):
    """Unlike a `Usage`, it keeps the cost that is known beside the calls whose cost is not."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    unpriced: int = 0
    cost: Decimal = Decimal(0)
    web_searches: int = 0
    web_fetches: int = 0

    @classmethod
    def parse(cls, text: str) -> Self:
        """The cost comes last. The uses of the web come before it, if there are any."""
        *words, cost = text.split()
        counts = [*map(int, words), 0, 0]
        return cls._make((*counts[:6], Decimal(cost), *counts[6:8]))

    @classmethod
    def sum(cls, tallies: Iterable[Self]) -> Self:
        return cls._make(map(sum, zip(cls(), *tallies, strict=True)))

    def __str__(self) -> str:
        web = self[7:] if self.web_searches or self.web_fetches else ()
        return " ".join(map(str, (*self[:6], *web, self.cost)))

    def as_usage(self) -> Usage:
        fields = self._asdict()
        if fields.pop("unpriced"):
            del fields["cost"]
        return Usage(**fields)


class Charge(NamedTuple):
    """One model call."""

    at: float
    user_id: str
    tally: str

    @classmethod
    def parse(cls, line: bytes) -> Self:
        at, user_id, tally = line.decode().split(" ", 2)
        return cls(float(at), user_id, tally)

    @property
    def day(self) -> int:
        return int(self.at // _DAY)

    def encode(self) -> bytes:
        return f"{self.at!r} {self.user_id} {self.tally}".encode()


class _Ledger(NamedTuple):
    filings: int
    days: dict[str, str]
    unfiled: list[Charge]

    def from_day(self, first: float) -> list[str]:
        return [tally for day, tally in self.days.items() if int(day) >= first]


class Spending:
    def __init__(self, store: StateStoreBackend, agent_id: str) -> None:
        self._store, self._agent_id = store, agent_id
        self._skew = 0.0
        self._clock_read_at = -math.inf
        self._filing: set[str] = set()

    async def set_clock(self) -> None:
        """Charges are dated by the store's clock, which is asked only now and then."""
        if abs(time.time() - self._clock_read_at) > _CLOCK_SECONDS:
            await self._now()

    def charge(self, workspace_id: str, user: str | None, id: str, usage: Usage) -> tuple[str, bytes]:
        """The key and value that count a model call once they are put."""
        web = f"{usage.web_searches} {usage.web_fetches} " if usage.web_searches or usage.web_fetches else ""
        tally = (
            f"{usage.input_tokens} {usage.output_tokens} {usage.cached_tokens} {usage.cache_write_tokens} "
            f"{usage.reasoning_tokens} {usage.cost is None:d} {web}{usage.cost or 0}"
        )
        user_id = _NOBODY if user is None else keys.user_id(workspace_id, user)
        return keys.owned(workspace_id, "spend", id), Charge(
            time.time() + self._skew, user_id, tally
        ).encode()

    async def save(self, workspace_id: str, charges: dict[str, bytes]) -> None:
        """Store charges that have no journal's commit to ride in."""
        workspace = await load_workspace(self._store, self._agent_id, workspace_id)
        await commit(self._store, Batch(expects=workspace.expectation, puts=charges))

    async def has_landed(self, conversation_id: str, position: int, revision: int) -> bool:
        """Whether the batch with this revision wrote a record. Its charges may have been filed since."""
        entry = await self._store.get(keys.log(conversation_id, position))
        return entry is not None and entry.revision == revision

    async def against(self, workspace_id: str, budget: Budget) -> Decimal:
        """The known cost of the budget's current day or month."""
        now = await self._now()
        first = now // _DAY - (datetime.fromtimestamp(now, UTC).day - 1 if budget.per == "month" else 0)
        ledger = await self._read(workspace_id)
        tallies = ledger.from_day(first) + [it.tally for it in ledger.unfiled if it.day >= first]
        return sum((Decimal(tally.rpartition(" ")[2]) for tally in tallies), Decimal(0))

    async def total(self, workspace_id: str, since: float, user: str | None) -> Usage:
        ledger, first = await self._read(workspace_id), int(since // _DAY)
        if user is None:
            whole_days, charges = ledger.from_day(math.ceil(since / _DAY)), ledger.unfiled
            if since % _DAY:
                charges += await self._filed(workspace_id, ledger, f"{_EVERYONE}/{first:07d}/")
        else:
            id = keys.user_id(workspace_id, user)
            whole_days, charges = [], [it for it in ledger.unfiled if it.user_id == id]
            charges += await self._filed(workspace_id, ledger, f"{id}/", after=f"{first:07d}")
        return _sum(whole_days + [it.tally for it in charges if it.at >= since]).as_usage()

    async def history(self, workspace_id: str, since: float, step: int, user: str | None) -> dict[int, Tally]:
        """The sums of each `step` seconds, by their start. Unlike `total`, this never files anything."""
        entries = await self._store.scan(keys.owned(workspace_id, "spend"), limit=_ALL)
        ledger, _ = await asyncio.to_thread(_ledger_of, entries)
        who = _EVERYONE if user is None else keys.user_id(workspace_id, user)
        charges = [it for it in ledger.unfiled if who in (_EVERYONE, it.user_id)]
        if who == _EVERYONE and step == _DAY:
            charges += [Charge(int(day) * _DAY, who, tally) for day, tally in ledger.days.items()]
        else:
            charges += await self._filed(workspace_id, ledger, f"{who}/", after=f"{int(since // _DAY):07d}")
        return await asyncio.to_thread(_sums_by_step, charges, since, step)

    async def set_budget(self, workspace_id: str, budget: Budget | None) -> None:
        while True:
            stored = await load_workspace(self._store, self._agent_id, workspace_id)
            info = stored.value.model_copy(update={"budget": budget})
            with suppress(ConflictError):
                await commit(self._store, Batch(expects=stored.expectation, puts={stored.key: encode(info)}))
                break
        async for entry in scan_all(self._store, keys.open_run(self._agent_id, workspace_id)):
            await self._touch(keys.conversation(workspace_id, entry.key.rpartition("/")[2]))

    async def _touch(self, key: str) -> None:
        """Every commit of a run depends on its conversation's revision, so it notices without asking."""
        if entry := await self._store.get(key):
            with suppress(ConflictError):  # Then the revision has changed anyway.
                await commit(self._store, Batch(expects={key: entry.revision}, puts={key: entry.value}))

    async def _now(self) -> float:
        asked, now, answered = time.time(), await self._store.now(), time.time()
        self._skew, self._clock_read_at = now - min(max(now, asked), answered), answered
        return now

    async def _read(self, workspace_id: str) -> _Ledger:
        while True:
            entries = await self._store.scan(keys.owned(workspace_id, "spend"), limit=_MOST_FILED)
            is_whole = len(entries) < _MOST_FILED
            ledger, sums = _ledger_of(entries)
            if not is_whole or (len(entries) >= _WORTH_FILING and workspace_id not in self._filing):
                await self._file(workspace_id, _filing(workspace_id, ledger, sums, entries))
            if is_whole:
                return ledger

    async def _file(self, workspace_id: str, batch: Batch) -> None:
        self._filing.add(workspace_id)
        try:
            with suppress(ConflictError):  # Another reader has done it.
                await commit(self._store, batch)
        finally:
            self._filing.discard(workspace_id)

    async def _filed(self, workspace_id: str, ledger: _Ledger, part: str, after: str = "") -> list[Charge]:
        """Without what was filed after `ledger` was read, which holds that as unfiled."""
        prefix = keys.owned(workspace_id, "spent", part)
        return [
            Charge.parse(line)
            async for page in scan_all(self._store, prefix, after=prefix + after)
            if int(page.key.rpartition("/")[2]) < ledger.filings
            for line in page.value.splitlines()
        ]


def _ledger_of(entries: list[Entry]) -> tuple[_Ledger, Entry | None]:
    """Takes the entry of the sums out of the list, which then holds only charges."""
    sums = entries.pop(0) if entries and entries[0].key.endswith(f"/{_SUMS}") else None
    filings, days = json.loads(sums.value) if sums else (0, {})
    return _Ledger(filings, days, [Charge.parse(entry.value) for entry in entries]), sums


def _sums_by_step(charges: Iterable[Charge], since: float, step: int) -> dict[int, Tally]:
    tallies: defaultdict[int, list[str]] = defaultdict(list)
    for charge in charges:
        if charge.at >= since:
            tallies[int(charge.at // step) * step].append(charge.tally)
    return {start: _sum(each) for start, each in tallies.items()}


def _filing(workspace_id: str, ledger: _Ledger, sums: Entry | None, entries: list[Entry]) -> Batch:
    pages: defaultdict[tuple[str, int], list[Charge]] = defaultdict(list)
    for charge in ledger.unfiled:
        for who in {_EVERYONE, charge.user_id} - {_NOBODY}:
            pages[who, charge.day].append(charge)
    key, days = keys.owned(workspace_id, "spend", _SUMS), dict(ledger.days)
    batch = Batch(
        # The first charge is gone too if the workspace was deleted meanwhile.
        expects={key: sums.revision if sums else ABSENT, entries[0].key: entries[0].revision},
        deletes={entry.key for entry in entries},
    )
    for (who, day), charges in pages.items():
        page = keys.owned(workspace_id, "spent", f"{who}/{day:07d}/{ledger.filings:010d}")
        batch.puts[page] = b"\n".join(charge.encode() for charge in charges)
        if who == _EVERYONE:
            days[str(day)] = str(_sum([days.get(str(day), str(Tally())), *(it.tally for it in charges)]))
    batch.puts[key] = json.dumps([ledger.filings + 1, days]).encode()
    return batch


def _sum(tallies: Iterable[str]) -> Tally:
    return Tally.sum(map(Tally.parse, tallies))
