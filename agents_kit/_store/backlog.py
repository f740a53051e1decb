"""The indexes in which workers look for work, read a page at a time however large they are."""

from agents_kit._store import keys
from agents_kit._store.agent_store import AgentStore
from agents_kit._store.documents import PAGE, scan_all
from agents_kit._store.journal import DECIDED
from storage_kit import Entry, StateStoreBackend


class Cursor:
    """Reads one page at a time, and starts again at the end."""

    def __init__(self, store: StateStoreBackend, prefix: str) -> None:
        self.after: str | None = None
        self.prefix = prefix
        self._store = store

    async def next_page(self) -> list[Entry]:
        page = await self._store.scan(self.prefix, after=self.after, limit=PAGE)
        self.after = page[-1].key if len(page) == PAGE else None
        return page


class Backlog:
    def __init__(self, store: AgentStore) -> None:
        self._store, self._agent_id = store.state, store.agent_id
        self.timers = Cursor(store.state, keys.timer(store.agent_id))
        self.job_timers = Cursor(store.state, keys.timer(store.agent_id, starts_job=True))
        self.due_jobs = Cursor(store.state, keys.job_due(store.agent_id))
        self.held_jobs = Cursor(store.state, keys.job_held(store.agent_id))
        self.due = Cursor(store.state, keys.due(store.agent_id))
        self.unsettled = Cursor(store.state, keys.unsettled(store.agent_id))

    async def all_unsettled(self) -> list[tuple[str, str]]:
        return [place_of(entry) async for entry in scan_all(self._store, keys.unsettled(self._agent_id))]

    def pass_conversation(self, due: Entry) -> None:
        """Go on beyond the rest of a conversation's queue."""
        self.due.after = keys.due(self._agent_id, *place_of(due), "~")

    async def unblocked(self, due: list[Entry]) -> list[Entry]:
        """Drop the prompts that wait behind an open run. Both indexes have one order, so they are merged."""
        ready, known_until, open_runs = [], "", set[str]()
        for entry in due:
            key = keys.open_run(self._agent_id, *place_of(entry))
            if key > known_until:
                page = await self._store.scan(keys.open_run(self._agent_id), after=key[:-1], limit=PAGE)
                open_runs = {run.key for run in page}
                known_until = page[-1].key if len(page) == PAGE else "~"
            if key not in open_runs or is_decision(entry):
                ready.append(entry)
        return ready


def place_of(entry: Entry) -> tuple[str, str]:
    """The workspace and conversation that a due or unsettled entry names."""
    _, _, workspace_id, conversation_id, *_ = entry.key.split("/")
    return workspace_id, conversation_id


def is_decision(due: Entry) -> bool:
    return due.key.endswith(DECIDED)


def time_of(timer: Entry) -> float:
    return int(timer.key.split("/")[2]) / 1000
