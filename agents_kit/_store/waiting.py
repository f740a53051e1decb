"""What an agent's runs wait for, for a reader who asks again and again."""

from contextlib import suppress

from _kit_core.errors import InvalidStateError, NotFoundError
from agents_kit._store import keys
from agents_kit._store.agent_store import AgentStore
from agents_kit._store.documents import decode, scan_all
from agents_kit._store.journal import DECIDED, OpenRun
from agents_kit._store.surveys import side_by_side
from agents_kit._values.decisions import Interaction
from storage_kit import Entry

_Version = tuple[int, int]


class WaitingRuns:
    """A waiting run is read again only once it has moved or got a decision. Both rewrite a key."""

    def __init__(self, agent: AgentStore) -> None:
        self._agent = agent
        self._known: dict[str, tuple[_Version, list[Interaction]]] = {}

    async def pending(self) -> list[Interaction]:
        store, agent_id = self._agent.state, self._agent.agent_id
        open_runs = [entry async for entry in scan_all(store, keys.open_run(agent_id))]
        due = {entry.key: entry.revision async for entry in scan_all(store, keys.due(agent_id))}
        found = await side_by_side(open_runs, lambda entry: self._read(entry, due))
        self._known = {entry.key: known for entry, known in zip(open_runs, found, strict=True) if known}
        return [item for _, items in self._known.values() for item in items]

    async def _read(self, entry: Entry, due: dict[str, int]) -> tuple[_Version, list[Interaction]] | None:
        with suppress(NotFoundError, InvalidStateError):  # It was deleted meanwhile, or is damaged.
            run = decode(entry, OpenRun).value
            address = run.workspace_id, run.conversation_id
            version = entry.revision, due.get(keys.due(self._agent.agent_id, *address, DECIDED), 0)
            known = self._known.get(entry.key)
            # A decision rewrites no key unless the run waits, but only a running one can ask anything new.
            is_resting = run.status == "waiting" or (run.status != "running" and known and not known[1])
            if known and known[0] == version and is_resting:
                return known
            state = await (await self._agent.journal(*address)).refresh()
            return version, state.open_run.pending if state.open_run else []
        return None
