"""The routines of one workspace with their runs, and the keys that find them by due time and by event.

A routine that starts a workflow has keys of its own kinds, since a release without workflows cannot read it.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from _kit_core.errors import AbortedError, ConflictError, NotFoundError
from _kit_core.values import Value, digest
from agents_kit._store import keys
from agents_kit._store.agent_store import AgentStore
from agents_kit._store.documents import (
    Stored,
    commit,
    decode,
    encode,
    load,
    load_all,
    load_workspace,
    scan_all,
)
from agents_kit._store.journal import Journal
from agents_kit._values.routines import Event, RoutineInfo, RoutineRun, StartWorkflow, next_due
from storage_kit import ABSENT, Batch, Entry

_KEPT_RUNS = 1000
_KEPT_JOURNALS = 64
_PROGRESS = ("paused", "last_fired_at", "last_run_id", "run_count")


class Timer(Value):
    """Something to do at a time. It holds no text of the user's, since it can outlive its workspace."""

    workspace_id: str
    routine: str
    """The digest of the routine's name."""
    at: float
    check: int | None = None
    """The number of a heartbeat run whose verdict is awaited. Without it the routine itself is due."""
    run_id: str | None = None

    def key(self, agent_id: str, *, starts_job: bool = False) -> str:
        item = f"{self.workspace_id}/{self.routine}/{self.check or ''}"
        return keys.timer(agent_id, self.at, item, starts_job=starts_job)


def _kind(kind: str, info: RoutineInfo) -> str:
    return f"job_{kind}" if isinstance(info.action, StartWorkflow) else kind


class RoutineStore:
    def __init__(self, store: AgentStore, workspace_id: str, kept: dict[str, Journal] | None = None) -> None:
        self.workspace_id = workspace_id
        self._agent = store
        self._store = store.state
        self._kept = {} if kept is None else kept
        """The latest journals stay loaded, so that a frequent routine does not read its past each time."""

    def _key(self, kind: str, routine: str, item: str = "") -> str:
        return keys.owned(self.workspace_id, kind, f"{routine}/{item}")

    def _run_key(self, routine: str, number: int) -> str:
        return self._key("routine_run", routine, f"{number:012d}")

    async def find(self, routine: str) -> Stored[RoutineInfo] | None:
        plain, starting_jobs = self._key("routine", routine), self._key("job_routine", routine)
        return await load(self._store, plain, RoutineInfo) or await load(
            self._store, starting_jobs, RoutineInfo
        )

    async def get(self, name: str) -> Stored[RoutineInfo]:
        await self.while_workspace_lasts()
        if isinstance(name, str) and (stored := await self.find(digest(name))):
            return stored
        raise NotFoundError(f"This workspace has no routine named {name!r:.80}.", "See list_routines().")

    async def all(self) -> list[RoutineInfo]:
        await self.while_workspace_lasts()
        routines = await load_all(self._store, keys.owned(self.workspace_id, "routine"), RoutineInfo)
        routines += await load_all(self._store, keys.owned(self.workspace_id, "job_routine"), RoutineInfo)
        return sorted(routines, key=lambda routine: routine.name)

    async def latest_runs(self, name: str, limit: int) -> list[RoutineRun]:
        await self.get(name)
        entries = await self._store.scan(self._key("routine_run", digest(name)), limit=limit, reverse=True)
        return await self.with_outcomes([decode(entry, RoutineRun).value for entry in entries])

    async def run(self, routine: str, number: int) -> Stored[RoutineRun] | None:
        return await load(self._store, self._run_key(routine, number), RoutineRun)

    async def run_of_event(self, routine: str, event_id: str) -> Stored[RoutineRun] | None:
        return await load(self._store, self._key("routine_event", routine, event_id), RoutineRun)

    async def is_current(self, stored: Stored[Any]) -> bool:
        entry = await self._store.get(stored.key)
        return entry is not None and entry.revision == stored.revision

    async def listeners(self, event: str) -> list[str]:
        await self.while_workspace_lasts()
        prefixes = [self._key(kind, digest(event)) for kind in ("listener", "job_listener")]
        return [
            it.key.rpartition("/")[2] for prefix in prefixes async for it in scan_all(self._store, prefix)
        ]

    async def while_workspace_lasts(self) -> dict[str, int]:
        return (await load_workspace(self._store, self._agent.agent_id, self.workspace_id)).expectation

    async def put(self, wanted: RoutineInfo) -> RoutineInfo:
        def merged(old: RoutineInfo | None, now: float) -> RoutineInfo:
            kept = {name: getattr(old, name) for name in _PROGRESS} if old else {}
            # A program that adds its routines at every start must not push their due times back.
            same_times = old and (old.trigger == wanted.trigger or old.paused)
            next_at = old.next_at if old and same_times else next_due(wanted.trigger, now)
            return wanted.model_copy(update={**kept, "next_at": next_at})

        await self._change(wanted.name, merged)
        return (await self.get(wanted.name)).value

    async def set_paused(self, name: str, paused: bool) -> RoutineInfo:
        def changed(old: RoutineInfo | None, now: float) -> RoutineInfo | None:
            if old is None or old.paused == paused:
                return old
            next_at = None if paused else next_due(old.trigger, now)
            return old.model_copy(update={"paused": paused, "next_at": next_at})

        await self.get(name)
        await self._change(name, changed)
        return (await self.get(name)).value

    async def delete(self, name: str) -> None:
        await self.get(name)
        await self._change(name, lambda old, now: None)

    async def _change(
        self, name: str, change: Callable[[RoutineInfo | None, float], RoutineInfo | None]
    ) -> None:
        while True:
            batch = Batch(expects=await self.while_workspace_lasts())
            old = await self.find(digest(name))
            new = change(old.value if old else None, await self._store.now())
            if new == (old.value if old else None):
                return None
            self._replace(batch, digest(name), old, new)
            with suppress(ConflictError):
                return await commit(self._store, batch)

    def _replace(
        self, batch: Batch, routine: str, old: Stored[RoutineInfo] | None, new: RoutineInfo | None
    ) -> None:
        """Make a batch swap a routine and its index keys, on condition that nobody else has."""
        if old:
            batch.expects |= old.expectation
            batch.deletes |= {old.key, *self._index(routine, old.value)}
        else:
            batch.expects |= {self._key(kind, routine): ABSENT for kind in ("routine", "job_routine")}
        if new:
            batch.puts |= {
                **self._index(routine, new),
                self._key(_kind("routine", new), routine): encode(new),
            }
        else:
            batch.clears |= {self._key("routine_run", routine), self._key("routine_event", routine)}

    def _index(self, routine: str, info: RoutineInfo) -> dict[str, bytes]:
        if isinstance(info.trigger, Event):
            return {self._key(_kind("listener", info), digest(info.trigger.name), routine): b""}
        if info.next_at is None:
            return {}
        timer = Timer(workspace_id=self.workspace_id, routine=routine, at=info.next_at)
        starts_job = isinstance(info.action, StartWorkflow)
        return {timer.key(self._agent.agent_id, starts_job=starts_job): encode(timer)}

    async def put_firing(
        self, batch: Batch, old: Stored[RoutineInfo], new: RoutineInfo, run: RoutineRun, event_id: str | None
    ) -> None:
        """Make a batch record that a routine was due, on condition that nobody else has."""
        routine = digest(new.name)
        batch.expects |= await self.while_workspace_lasts()
        self._replace(batch, routine, old, new)
        batch.puts[self._run_key(routine, run.number)] = encode(run)
        if run.number > _KEPT_RUNS:
            batch.deletes.add(self._run_key(routine, run.number - _KEPT_RUNS))
        if event_id:
            batch.puts[self._key("routine_event", routine, event_id)] = encode(run)

    def put_timer(self, batch: Batch, timer: Timer) -> None:
        batch.puts[timer.key(self._agent.agent_id)] = encode(timer)

    async def end_timer(self, entry: Entry, later: Timer | None = None) -> None:
        """Take a timer away, or put a later one in its place. If another was first, this is a conflict."""
        batch = Batch(expects={entry.key: entry.revision}, deletes={entry.key})
        if later:
            self.put_timer(batch, later)
        await commit(self._store, batch)

    async def put_verdict(self, batch: Batch, timer: Entry, old: Stored[RoutineRun], new: RoutineRun) -> bool:
        """Make a batch end a check's timer, and store its verdict. Returns false if another has done that."""
        batch.deletes.add(timer.key)
        if is_first := await self.is_current(old):
            batch.expects |= old.expectation
            batch.puts[old.key] = encode(new)
        return is_first

    async def workspace_exists(self) -> bool:
        return bool(await self._store.get(keys.workspace(self._agent.agent_id, self.workspace_id)))

    async def conversation(self, name: str) -> Journal:
        journal = await self._agent.journal_named(self.workspace_id, name)
        self._kept.pop(journal.id, None)
        self._kept[journal.id] = journal
        if len(self._kept) > _KEPT_JOURNALS:
            del self._kept[next(iter(self._kept))]
        return journal

    async def with_outcomes(self, runs: list[RoutineRun]) -> list[RoutineRun]:
        """Fill in how far each queued prompt has got, which only its conversation knows."""
        journals: dict[str, Journal] = {}  # Keeps each one loaded.
        return [await self._with_outcome(run, journals) for run in runs]

    async def _with_outcome(self, run: RoutineRun, journals: dict[str, Journal]) -> RoutineRun:
        if run.job_id:
            return await self._with_job(run, run.job_id)
        if run.status != "queued" or not run.conversation_id or not run.run_id:
            return run
        try:
            journal = await self._agent.journal(self.workspace_id, run.conversation_id)
            state = await journals.setdefault(journal.id, journal).find_run(run.run_id)
        except (AbortedError, NotFoundError):
            detail = "Its prompt was withdrawn, or its conversation was deleted."
            return run.model_copy(update={"status": "aborted", "detail": detail})
        if state is None:
            return run
        detail_of_error = state.error.message if state.error else None
        return run.model_copy(
            update={"status": state.status, "output": state.output, "detail": detail_of_error}
        )

    async def _with_job(self, run: RoutineRun, job_id: str) -> RoutineRun:
        try:
            head = (await self._agent.jobs.named(self.workspace_id, job_id)).head
        except NotFoundError:
            return run.model_copy(update={"status": "cancelled", "detail": "Its job was deleted."})
        status = "queued" if head.position == 1 else head.status
        return run.model_copy(update={"status": status, "detail": head.error and head.error.message})

    async def has_open_job(self, job_id: str | None) -> bool:
        with suppress(NotFoundError):
            return (
                job_id is not None and (await self._agent.jobs.named(self.workspace_id, job_id)).head.is_open
            )
        return False
