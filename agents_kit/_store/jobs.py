"""An agent's jobs: their logs, their inboxes, and the keys by which workers and `pending` find them.

All of a job's text lies under its workspace's `of/` prefix, and the indexes have prefixes of their own. So a
release without workflows meets no job, and still erases it with its workspace.
"""

import asyncio
import json
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

from _kit_core.errors import ConflictError, InvalidStateError, NotFoundError
from _kit_core.values import Value, checked_id, digest, new_id
from agents_kit._store import keys
from agents_kit._store.documents import (
    PAGE,
    Stored,
    commit,
    encode,
    load,
    load_readable,
    load_workspace,
    report_damage,
    scan_all,
    scan_past_damage,
)
from agents_kit._store.log import FencedLog
from agents_kit._store.watched import WatchedStore
from agents_kit._values.decisions import Interaction
from agents_kit._values.jobs import JobStatus
from agents_kit._values.runs import Failure
from agents_kit.journal import _job_records as records
from agents_kit.journal._job_records import JobRecord, decode_records, encode_records
from agents_kit.journal._job_state import JobState
from agents_kit.journal._records import damaged
from storage_kit import ABSENT, Batch, Entry

R = TypeVar("R")

_ENTRIES_PER_TURN = 64


class JobHead(Value):
    """What is known of a job without its log. It changes in the commit of each record that moves the job."""

    id: str
    workspace_id: str
    name: str
    workflow: str
    created_at: float
    updated_at: float
    status: JobStatus = "waiting"
    position: int = 0
    """Of the entry that last moved it. While the job runs, that tells one lease from the next."""
    owner: str | None = None
    wake_at: float | None = None
    """When it is due."""
    timer_at: float | None = None
    """The same as users see it, which leaves out a recheck."""
    error: Failure | None = None
    takeovers: int = 0
    """How often it was taken from a lost owner since it last rested."""

    @property
    def is_open(self) -> bool:
        return self.status not in ("completed", "failed", "cancelled")

    @property
    def address(self) -> "JobAddress":
        return JobAddress(self.workspace_id, self.id)


class JobAddress(NamedTuple):
    workspace_id: str
    id: str


def address_of(index_entry: Entry) -> JobAddress:
    return JobAddress(*index_entry.key.split("/")[-2:])


@contextmanager
def fitting(job_id: str, position: int) -> Iterator[None]:
    """Around the folding of stored records, which may name a step or signal that the job never had."""
    try:
        yield
    except LookupError:
        raise damaged(job_id, position, "does not fit the records before it") from None


class JobLog(FencedLog[JobRecord]):
    stored: Stored[JobHead]

    def __init__(self, store: WatchedStore, agent_id: str, stored: Stored[JobHead]) -> None:
        super().__init__(store, stored.value.id)
        self.stored, self.address = stored, stored.value.address
        self.position = 0
        """Of its last entry, as of the last append."""
        self.call_key = keys.job_call(agent_id, *self.address)
        self._agent_id = agent_id
        self._prefix = keys.job_part(*self.address, "log")
        self._staged = stored.value

    @property
    def head(self) -> JobHead:
        return self.stored.value

    async def refresh(self) -> JobHead:
        self.stored = await _load_head(self._store, self.address)
        return self.head

    async def read(self, after: int = 0) -> AsyncGenerator[tuple[int, list[JobRecord]], None]:
        """Each entry beyond a position, with its own."""
        async for entry in scan_all(self._store, self._prefix, after=self.key_at(after)):
            if entry.key != self.key_at(after := after + 1):
                await self.refresh()
                raise damaged(self.id, after, "is missing")
            yield after, decode_records(self.id, after, entry.value)

    async def fold(self, state: JobState | None = None) -> JobState:
        """The job's state. One that is given is brought up to date."""
        state, least = state or JobState(), max(self.position, self.head.position)
        async for position, entry in self.read(state.entries):
            state.entries = position
            with fitting(self.id, position):
                for record in entry:
                    state.apply(record)
            if state.entries % _ENTRIES_PER_TURN == 0 or len(entry) > _ENTRIES_PER_TURN:
                await asyncio.sleep(0)
        if state.entries < least:
            await self.refresh()
            raise damaged(self.id, state.entries + 1, "is missing")
        return state

    async def arguments(self) -> str:
        return (await self._record(1, records.JobCreated)).arguments

    async def ending(self, head: JobHead) -> records.JobEnded:
        return await self._record(head.position, records.JobEnded)

    def key_at(self, position: int) -> str:
        return f"{self._prefix}{position:010d}"

    async def begin_work(self, batch: Batch) -> None:
        """The batch marks the workspace busy, and lands only while that exists."""
        workspace_id = self.address.workspace_id
        batch.expects |= (await load_workspace(self._store, self._agent_id, workspace_id)).expectation
        batch.puts[keys.activity(workspace_id)] = b""

    async def add_to(self, batch: Batch, first: Sequence[JobRecord]) -> None:
        """Make a batch create the job, unless its name is taken. The log is then as if that had landed."""
        await self.begin_work(batch)
        name = _name_key(self.address.workspace_id, self.head.name)
        batch.expects[name], batch.puts[name] = ABSENT, self.id.encode()
        await self._stage(batch, first)
        await self._take_in(batch, first)

    async def create(self, first: Sequence[JobRecord]) -> None:
        await self.add_to(batch := Batch(), first)
        await commit(self._store, batch)

    async def discard(self) -> bool:
        """Delete it, unless it has moved since it was read. Its conversations go by way of the trash."""
        batch = _discarding(self._agent_id, self.address)
        batch.expects |= self.stored.expectation
        batch.deletes |= {_name_key(self.address.workspace_id, self.head.name), *self._index(self.head)}
        with suppress(ConflictError):
            await commit(self._store, batch)
            return True
        return False

    async def call_revision(self) -> int:
        """The call is rewritten with each order, which wakes the owner or a worker."""
        entry = await self._store.get(self.call_key)
        return entry.revision if entry else ABSENT

    async def end_call(self, batch: Batch, heard: int) -> bool:
        """Make a batch remove the call, unless an order has come since the revision `heard`. Says if not."""
        batch.expects[self.call_key] = revision = await self.call_revision()
        if revision and revision == heard:
            batch.deletes.add(self.call_key)
        return revision in (heard, ABSENT)

    async def orders(self) -> list[records.Order]:
        """The oldest page of the inbox."""
        found: list[records.Order] = []
        for entry in await self._store.scan(self.part("inbox"), limit=PAGE):
            [order] = decode_records(self.id, 0, entry.value)
            assert isinstance(order, records.Order)
            found.append(order.model_copy(update={"inbox": entry.key.rpartition("/")[2]}))
        return found

    async def is_cancelled(self) -> bool:
        return bool(await self._store.get(self.part("cancel")))

    def part(self, kind: str, item: str = "") -> str:
        return keys.job_part(*self.address, kind, item)

    async def _record(self, position: int, kind: type[R]) -> R:
        if entry := await self._store.get(self.key_at(position)):
            for record in decode_records(self.id, position, entry.value):
                if isinstance(record, kind):
                    return record
        await self.refresh()
        raise damaged(self.id, position, "is missing")

    def _next_key(self) -> str:
        return self.key_at(self.position + 1)

    async def _catch_up(self) -> None:
        await self.refresh()
        page = await self._store.scan(self._prefix, limit=1, reverse=True)
        self.position = int(page[0].key.removeprefix(self._prefix)) if page else 0

    async def _stage(self, batch: Batch, new: Sequence[JobRecord]) -> None:
        head = self.head
        if new:
            batch.puts[self._next_key()] = encode_records(new)
        for record in new:
            if type(record) not in _OF_PLAIN_STEPS:
                self._index_record(batch, record)
                head = _moved(head, record, self.position + 1)
        if head is not self.head:
            batch.deletes.update(self._index(self.head))
            batch.puts |= {**self._index(head), self.stored.key: encode(head)}
        self._staged = head

    async def _take_in(self, batch: Batch, new: Sequence[JobRecord]) -> None:
        self.position += bool(new)
        if self.stored.key in batch.puts:
            self.stored = Stored(self.stored.key, self._staged, batch.revision)

    def _index_record(self, batch: Batch, record: JobRecord) -> None:
        match record:
            case records.StepWaiting(interaction=Interaction() as asked):
                batch.puts[self.part("asked", asked.id)] = encode(asked)
                batch.puts[keys.job_asked(self._agent_id, *self.address, asked.id)] = b""
            case records.Withdrawn(interaction_id=id):
                for key in (self.part("asked", id), keys.job_asked(self._agent_id, *self.address, id)):
                    batch.puts.pop(key, None)
                    batch.deletes.add(key)
            case records.Order(inbox=str(id)):
                batch.deletes.add(self.part("inbox", id))
            case records.JobEnded():
                batch.deletes |= {self.part("cancel"), self.call_key}

    def _index(self, head: JobHead) -> dict[str, bytes]:
        if head.owner:
            return {keys.job_held(self._agent_id, *self.address): head.owner.encode()}
        if head.wake_at is not None:
            return {keys.job_due(self._agent_id, head.wake_at, *self.address): b""}
        return {}


_OF_PLAIN_STEPS = frozenset({records.StepOpened, records.StepStarted, records.StepEnded})


def _moved(head: JobHead, record: JobRecord, position: int) -> JobHead:
    changes: dict[str, object]
    match record:
        case records.JobCreated() | records.JobRetried():
            changes = {"status": "waiting", "wake_at": record.at, "timer_at": record.at}
        case records.JobClaimed():
            takeovers = head.takeovers + 1 if head.status == "running" else 0
            changes = {"status": "running", "owner": record.owner, "takeovers": takeovers}
        case records.JobPaused():
            times = {"wake_at": record.due_at if record.status == "waiting" else record.at}
            changes = {"status": record.status, "error": record.error, "timer_at": record.wake_at, **times}
        case records.JobEnded():
            changes = {"status": record.status, "error": records.failure_in(record.error)}
        case _:
            return head
    blank = dict.fromkeys(("owner", "wake_at", "timer_at", "error"))
    return head.model_copy(update={**blank, "position": position, "updated_at": record.at, **changes})


def _discarding(agent_id: str, address: JobAddress) -> Batch:
    return Batch(
        puts={keys.trash(agent_id, address.id): address.workspace_id.encode()},
        deletes={keys.job(*address), keys.job_call(agent_id, *address), keys.job_held(agent_id, *address)},
        clears={keys.job_parts(*address), keys.job_asked(agent_id, *address)},
    )


def _name_key(workspace_id: str, name: str) -> str:
    return keys.owned(workspace_id, "job_name", digest(name))


async def _load_head(store: WatchedStore, address: JobAddress) -> Stored[JobHead]:
    if stored := await load(store, keys.job(address.workspace_id, checked_id("job", address.id)), JobHead):
        return stored
    raise NotFoundError(
        f"This workspace has no job {address.id}; it may have been deleted.", "See list_jobs()."
    )


class JobStore:
    def __init__(self, store: WatchedStore, agent_id: str) -> None:
        self._store, self._agent_id = store, agent_id

    async def log(self, address: JobAddress) -> JobLog:
        """Each is an object of its own, so a reader cannot move the owner's fence."""
        return JobLog(self._store, self._agent_id, await _load_head(self._store, address))

    def unborn(self, address: JobAddress, name: str, workflow: str, now: float) -> JobLog:
        head = JobHead(**address._asdict(), name=name, workflow=workflow, created_at=now, updated_at=now)
        return JobLog(self._store, self._agent_id, Stored(keys.job(*address), head, ABSENT))

    async def add_queued(
        self, batch: Batch, workspace_id: str, workflow: str, args: list[Any], now: float
    ) -> str:
        """Make a batch create a job for whichever worker has its workflow. It goes by its id."""
        id = new_id("job")
        log = self.unborn(JobAddress(workspace_id, id), id, workflow, now)
        await log.add_to(batch, [records.JobCreated(at=now, arguments=json.dumps(args))])
        return id

    async def find(self, workspace_id: str, name: str) -> JobAddress | None:
        entry = await self._store.get(_name_key(workspace_id, name))
        return JobAddress(workspace_id, entry.value.decode()) if entry else None

    async def named(self, workspace_id: str, name_or_id: str) -> JobLog:
        with suppress(NotFoundError):
            if isinstance(name_or_id, str):
                return await self.log(await self._address(workspace_id, name_or_id))
        raise NotFoundError(
            f"This workspace has no job named {name_or_id!r:.80}.", "Give a name or id from list_jobs()."
        )

    async def discard_damaged(self, workspace_id: str, name_or_id: str) -> str:
        """Delete a job whose head cannot be read, which also fences out any owner. Returns its id."""
        batch = _discarding(self._agent_id, address := await self._address(workspace_id, name_or_id))
        names = scan_past_damage(self._store, prefix := keys.owned(workspace_id, "job_name"))
        batch.deletes |= {prefix + name async for name, holder in names if holder == address.id.encode()}
        await commit(self._store, batch)
        return address.id

    async def _address(self, workspace_id: str, name_or_id: str) -> JobAddress:
        return await self.find(workspace_id, name_or_id) or JobAddress(
            workspace_id, checked_id("job", name_or_id)
        )

    async def heads(
        self, workspace_id: str, *, after: str | None = None, limit: int | None = None
    ) -> list[JobHead]:
        """Oldest first. One that cannot be read is logged and left out."""
        return await load_readable(self._store, keys.job(workspace_id), JobHead, after=after, limit=limit)

    async def status_of(self, head: JobHead, is_live: Callable[[JobHead], Awaitable[bool]]) -> JobStatus:
        """As users see it: a job that is stored as running, but has no live owner, is interrupted."""
        if head.status != "running" or await is_live(head):
            return head.status
        with suppress(NotFoundError):  # An owner that has just left has stored why.
            if (await _load_head(self._store, head.address)).value.position == head.position:
                return "running" if await is_live(head) else "interrupted"
        return "running"

    async def unsettled(self, now: float) -> list[JobAddress]:
        """The jobs that have an owner, live or not, and those that are due."""
        found = [address_of(entry) async for entry in scan_all(self._store, keys.job_held(self._agent_id))]
        beyond = keys.job_due(self._agent_id, now + 0.002, "", "")
        async for entry in scan_all(self._store, keys.job_due(self._agent_id)):
            if entry.key > beyond:
                break
            found.append(address_of(entry))
        return list(dict.fromkeys(found))

    async def pending(self) -> list[Interaction]:
        found = []
        async for rest, _ in scan_past_damage(self._store, keys.job_asked(self._agent_id)):
            workspace_id, job_id, id = rest.split("/")
            try:
                if asked := await load(
                    self._store, keys.job_part(workspace_id, job_id, "asked", id), Interaction
                ):
                    found.append(asked.value)
            except InvalidStateError as error:
                report_damage(job_id, error)
        return found

    async def forget(self, index_entry: Entry) -> None:
        """Remove an entry of an index whose job has ended or is gone."""
        with suppress(ConflictError):
            key = index_entry.key
            await commit(self._store, Batch(expects={key: index_entry.revision}, deletes={key}))
