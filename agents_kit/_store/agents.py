"""The agents that a state store holds."""

import time
from contextlib import suppress

from _kit_core.errors import ConflictError, InvalidConfigError, NotFoundError
from _kit_core.values import Value
from agents_kit._store import keys
from agents_kit._store.documents import commit, encode, find_id, load, load_all
from agents_kit._store.watched import WatchedStore
from agents_kit._values.ids import checked_id, new_id
from storage_kit import ABSENT, Batch, StateStoreBackend

DEFAULT_NAME = "default"
_NAMESPACE = "store"


class AgentInfo(Value):
    """An agent as it is stored. Its model, tools and other settings are given anew at each opening."""

    id: str
    name: str
    created_at: float


class AgentStorage:
    """A state store as the home of any number of agents. Whoever connected the store closes it."""

    def __init__(self, store: StateStoreBackend) -> None:
        if not isinstance(store, StateStoreBackend):
            raise InvalidConfigError(
                f"A {type(store).__name__} is not a state store. Await StateStore.connect(config)."
            )
        self._store = WatchedStore(store)

    async def list_agents(self) -> list[AgentInfo]:
        """Ordered by id, which is oldest first."""
        return await load_all(self._store, keys.agent(), AgentInfo)

    async def agent_info(self, id: str) -> AgentInfo:
        return await load_agent(self._store, id)


def store_of(storage: AgentStorage) -> WatchedStore:
    return storage._store


async def load_agent(store: StateStoreBackend, id: str) -> AgentInfo:
    if stored := await load(store, keys.agent(checked_id("agent", id)), AgentInfo):
        return stored.value
    raise NotFoundError(f"This store has no agent {id}. See list_agents().")


async def create_agent(storage: AgentStorage, name: str | None) -> str:
    id = new_id("agent")
    for candidate in [name] if name else [DEFAULT_NAME, id]:
        key = keys.name(_NAMESPACE, candidate)
        puts = {
            key: id.encode(),
            keys.agent(id): encode(AgentInfo(id=id, name=candidate, created_at=time.time())),
        }
        with suppress(ConflictError):
            await commit(store_of(storage), Batch(expects={key: ABSENT}, puts=puts))
            return id
    raise ConflictError(f"An agent is already named {name!r}. Reopen it, or choose another name.")


async def agent_named(storage: AgentStorage, name: str) -> str:
    """The id of the agent with this name, which is created the first time."""
    while not (id := await find_id(store_of(storage), _NAMESPACE, name)):
        with suppress(ConflictError):  # Someone else has just created it.
            return await create_agent(storage, name)
    return id
