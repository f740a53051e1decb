"""The stored routines of one workspace, and the keys that find them by due time and by event."""

from collections.abc import Callable
from contextlib import suppress

from _kit_core.errors import AbortedError, ConflictError, NotFoundError
from _kit_core.values import Value
from agents_kit._core import Core
from agents_kit._runs.run import find_run
from agents_kit._store import keys
from agents_kit._store.documents import Stored, encode, load, load_all, load_workspace, scan_all
from agents_kit._store.journal import Journal, commit
from agents_kit._values.ids import digest
from agents_kit._values.routines import Event, RoutineInfo, RoutineRun, next_due
from storage_kit import ABSENT, Batch

KEPT_RUNS = 1000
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

    def key(self, agent_id: str) -> str:
        return keys.timer(agent_id, self.at, f"{self.workspace_id}/{self.routine}/{self.check or ''}")


class RoutineBook:
    def __init__(self, core: Core, workspace_id: str) -> None:
        self.core = core
        self.workspace_id = workspace_id

    def key(self, kind: str, routine: str, item: str = "") -> str:
        return keys.owned(self.workspace_id, kind, f"{routine}/{item}")

    def run_key(self, routine: str, number: int) -> str:
        return self.key("routine_run", routine, f"{number:012d}")

    async def find(self, routine: str) -> Stored[RoutineInfo] | None:
        return await load(self.core.store, self.key("routine", routine), RoutineInfo)

    async def get(self, name: str) -> Stored[RoutineInfo]:
        await self.while_workspace_lasts()
        if isinstance(name, str) and (stored := await self.find(digest(name))):
            return stored
        raise NotFoundError(f"This workspace has no routine named {name!r:.80}. See list_routines().")

    async def all(self) -> list[RoutineInfo]:
        await self.while_workspace_lasts()
        routines = await load_all(self.core.store, keys.owned(self.workspace_id, "routine"), RoutineInfo)
        return sorted(routines, key=lambda routine: routine.name)

    async def listeners(self, event: str) -> list[str]:
        await self.while_workspace_lasts()
        entries = scan_all(self.core.store, self.key("listener", digest(event)))
        return [entry.key.rpartition("/")[2] async for entry in entries]

    async def while_workspace_lasts(self) -> dict[str, int]:
        return (await load_workspace(self.core.store, self.core.id, self.workspace_id)).expectation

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
            new = change(old.value if old else None, await self.core.store.now())
            if new == (old.value if old else None):
                return None
            self.replace(batch, digest(name), old, new)
            with suppress(ConflictError):
                return await commit(self.core.store, batch)

    def replace(
        self, batch: Batch, routine: str, old: Stored[RoutineInfo] | None, new: RoutineInfo | None
    ) -> None:
        """Make a batch swap a routine and its index keys, on condition that nobody else has."""
        key = self.key("routine", routine)
        batch.expects[key] = old.revision if old else ABSENT
        if old:
            batch.deletes |= {key, *self._index(routine, old.value)}
        if new:
            batch.puts |= {**self._index(routine, new), key: encode(new)}
        else:
            batch.clears |= {self.key("routine_run", routine), self.key("routine_event", routine)}

    def _index(self, routine: str, info: RoutineInfo) -> dict[str, bytes]:
        if isinstance(info.trigger, Event):
            return {self.key("listener", digest(info.trigger.name), routine): b""}
        if info.next_at is None:
            return {}
        timer = Timer(workspace_id=self.workspace_id, routine=routine, at=info.next_at)
        return {timer.key(self.core.id): encode(timer)}

    async def conversation(self, name: str) -> Journal:
        from agents_kit._api.workspace import Workspace

        return (await Workspace(self.core, self.workspace_id).conversation(name))._journal

    async def with_outcomes(self, runs: list[RoutineRun]) -> list[RoutineRun]:
        """Fill in how far each queued prompt has got, which only its conversation knows."""
        journals: dict[str, Journal] = {}  # Keeps each one loaded.
        return [await self._with_outcome(run, journals) for run in runs]

    async def _with_outcome(self, run: RoutineRun, journals: dict[str, Journal]) -> RoutineRun:
        if run.status != "queued" or not run.conversation_id or not run.run_id:
            return run
        try:
            journal = await self.core.open_journal(self.workspace_id, run.conversation_id)
            state = await find_run(self.core, journals.setdefault(journal.id, journal), run.run_id)
        except (AbortedError, NotFoundError):
            detail = "Its prompt was withdrawn, or its conversation was deleted."
            return run.model_copy(update={"status": "aborted", "detail": detail})
        if state is None:
            return run
        detail_of_error = state.error.message if state.error else None
        return run.model_copy(
            update={"status": state.status, "output": state.output, "detail": detail_of_error}
        )
