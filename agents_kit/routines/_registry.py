"""Which workers there are, across all the agents of a store."""

import re
from collections.abc import Sequence
from typing import Literal, cast

from pydantic import Field

from _kit_core.errors import InvalidInputError
from _kit_core.values import Value
from agents_kit._agent_storage import AgentStorage
from agents_kit._core import Core
from agents_kit._ids import new_id
from agents_kit._store import keys
from agents_kit._store.documents import encode, load_all
from agents_kit._values.workspaces import Name
from storage_kit import Batch

_BEATS_PER_LEASE = 3
_DEGRADED_AFTER = 2
_OFFLINE_AFTER = 9
"""Both count missed beats."""
_FORGOTTEN_AFTER = 3600
_CREDENTIALS = re.compile(r"[^/]*//[^/]*@")


class WorkerInfo(Value):
    """One call of `Agent.work`, in any process. `name` is its agent's."""

    id: str
    agent_id: str
    name: str
    capabilities: tuple[Name, ...] = Field(default=(), max_length=256)
    address: Name | None = None
    status: Literal["online", "degraded", "offline"]
    last_seen: float


class _Beat(Value):
    worker: WorkerInfo
    owner: str
    interval: float


class Registration:
    def __init__(self, core: Core, capabilities: Sequence[str], address: str | None) -> None:
        if isinstance(address, str) and _CREDENTIALS.match(address):
            raise InvalidInputError("The address holds credentials, and it is stored. Leave them out.")
        self._core = core
        self._worker = WorkerInfo(
            id=new_id("worker"),
            agent_id=core.id,
            name="",
            capabilities=cast("tuple[str, ...]", capabilities),  # Validation refuses a lone string.
            address=address,
            status="online",
            last_seen=0,
        )

    async def beat(self) -> float:
        """Returns the seconds until the next beat."""
        core, interval = self._core, self._core.config.lease_timeout / _BEATS_PER_LEASE
        await core.hold()
        changes = {
            "name": self._worker.name or (await AgentStorage(core.store).agent_info(core.id)).name,
            "status": "online" if core.lifecycle.accepting else "degraded",
            "last_seen": await core.store.now(),
        }
        self._worker = self._worker.model_copy(update=changes)
        beat = _Beat(worker=self._worker, owner=core.owner, interval=interval)
        await core.store.commit(Batch(puts={keys.worker(self._worker.id): encode(beat)}))
        return interval

    async def end(self) -> None:
        await self._core.store.commit(Batch(deletes={keys.worker(self._worker.id)}))


async def list_workers(core: Core) -> list[WorkerInfo]:
    """The healthiest first."""
    beats, now = await load_all(core.store, keys.worker(), _Beat), await core.store.now()
    workers = []
    for beat in beats:
        missed, status = (now - beat.worker.last_seen) / beat.interval, beat.worker.status
        if missed > _OFFLINE_AFTER or not await core.store.is_held(beat.owner):
            status = "offline"
        elif missed > _DEGRADED_AFTER:
            status = "degraded"
        workers.append(beat.worker.model_copy(update={"status": status}))
    return sorted(workers, key=lambda worker: ("online", "degraded", "offline").index(worker.status))


async def forget_dead_workers(core: Core) -> None:
    horizon = await core.store.now() - _FORGOTTEN_AFTER
    workers = await list_workers(core)
    if dead := {keys.worker(it.id) for it in workers if it.status == "offline" and it.last_seen < horizon}:
        await core.store.commit(Batch(deletes=dead))
