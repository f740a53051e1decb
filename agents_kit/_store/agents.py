"""The agents that a state store holds."""

import time
from contextlib import suppress

from _kit_core.errors import ConflictError, InvalidConfigError, NotFoundError
from _kit_core.values import Value
from agents_kit._store import keys
from agents_kit._store.documents import encode, find_id, load, load_all
from agents_kit._store.journal import commit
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
        self._store = store
        self._watched = WatchedStore(store)

    async def list_agents(self) -> list[AgentInfo]:
        """Ordered by id, which is oldest first."""
        return await load_all(self._watched, keys.agent(), AgentInfo)

    async def agent_info(self, id: str) -> AgentInfo:
        if stored := await load(self._watched, keys.agent(checked_id("agent", id)), AgentInfo):
            return stored.value
        raise NotFoundError(f"This store has no agent {id}. See list_agents().")

    async def _create(self, name: str | None) -> str:
        id = new_id("agent")
        for candidate in [name] if name else [DEFAULT_NAME, id]:
            key = keys.name(_NAMESPACE, candidate)
            info = AgentInfo(id=id, name=candidate, created_at=time.time())
            with suppress(ConflictError):
                await commit(
                    self._watched,
                    Batch(expects={key: ABSENT}, puts={key: id.encode(), keys.agent(id): encode(info)}),
                )
                return id
        raise ConflictError(f"An agent is already named {name!r}. Reopen it, or choose another name.")

    async def _get_or_create(self, name: str) -> str:
        while not (id := await find_id(self._watched, _NAMESPACE, name)):
            with suppress(ConflictError):  # Someone else has just created it.
                return await self._create(name)
        return id
