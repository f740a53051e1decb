"""The beats by which workers show that they are there."""

from typing import Literal

from pydantic import Field

from _kit_core.values import Value
from agents_kit._store import keys
from agents_kit._store.documents import encode, load_all
from agents_kit._values.workspaces import Name
from storage_kit import Batch, StateStoreBackend

_DEGRADED_AFTER = 2
_OFFLINE_AFTER = 9
"""Both count missed beats."""


class WorkerInfo(Value):
    """One call of `Agent.work`, in any process. `name` is its agent's."""

    id: str
    """Tells this worker from the others. Each call of `Agent.work` gets a new one."""
    agent_id: str
    """The agent that it works for. For one that registered over MXP, both ids start with `mxp:`."""
    name: str
    """The name of that agent."""
    capabilities: tuple[Name, ...] = Field(default=(), max_length=256)
    """The labels that it was started with, by which `Agent.discover` can find it."""
    address: Name | None = None
    """Where other agents can call it, or `None` if it gave no address."""
    status: Literal["online", "degraded", "offline"]
    """It is `"degraded"` beyond 2 missed heartbeats, and `"offline"` beyond 9 or once its process is gone."""
    last_seen: float
    """The time of its last heartbeat, in seconds since the epoch."""


class Beat(Value):
    worker: WorkerInfo
    owner: str
    interval: float


async def list_workers(store: StateStoreBackend) -> list[WorkerInfo]:
    """The workers of every agent in a store, each with its status as of now. The healthiest come first."""
    beats, now, workers = await load_all(store, keys.worker(), Beat), await store.now(), []
    for beat in beats:
        missed, status = (now - beat.worker.last_seen) / beat.interval, beat.worker.status
        if missed > _OFFLINE_AFTER or not await store.is_held(beat.owner):
            status = "offline"
        elif missed > _DEGRADED_AFTER:
            status = "degraded"
        workers.append(beat.worker.model_copy(update={"status": status}))
    return sorted(workers, key=lambda worker: ("online", "degraded", "offline").index(worker.status))


async def put_beat(store: StateStoreBackend, beat: Beat) -> None:
    await store.commit(Batch(puts={keys.worker(beat.worker.id): encode(beat)}))


async def remove_workers(store: StateStoreBackend, *ids: str) -> None:
    await store.commit(Batch(deletes=set(map(keys.worker, ids))))
