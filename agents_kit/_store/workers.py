"""The beats by which workers show that they are there."""

from collections.abc import AsyncIterator
from typing import Literal

from pydantic import Field

from _kit_core.values import Value
from agents_kit._store import keys
from agents_kit._store.documents import load_all
from agents_kit._values.workspaces import Name
from storage_kit import StateStoreBackend

_DEGRADED_AFTER = 2
_OFFLINE_AFTER = 9
"""Both count missed beats."""


class WorkerInfo(Value):
    """One call of `Agent.work`, in any process. `name` is its agent's."""

    id: str
    agent_id: str
    name: str
    capabilities: tuple[Name, ...] = Field(default=(), max_length=256)
    address: Name | None = None
    status: Literal["online", "degraded", "offline"]
    last_seen: float


class Beat(Value):
    worker: WorkerInfo
    owner: str
    interval: float


async def read_workers(store: StateStoreBackend) -> AsyncIterator[WorkerInfo]:
    """The workers of every agent in a store, each with its status as of now."""
    beats, now = await load_all(store, keys.worker(), Beat), await store.now()
    for beat in beats:
        missed, status = (now - beat.worker.last_seen) / beat.interval, beat.worker.status
        if missed > _OFFLINE_AFTER or not await store.is_held(beat.owner):
            status = "offline"
        elif missed > _DEGRADED_AFTER:
            status = "degraded"
        yield beat.worker.model_copy(update={"status": status})


async def has_worker(store: StateStoreBackend, agent_id: str) -> bool:
    """Whether some process is taking up this agent's queued and decided runs."""
    return any([it.agent_id == agent_id and it.status == "online" async for it in read_workers(store)])
