"""Which workers there are, across all the agents of a store."""

import re
from collections.abc import Sequence
from typing import cast

from _kit_core.errors import InvalidInputError
from agents_kit._core import Core
from agents_kit._store import keys
from agents_kit._store.agents import AgentStorage
from agents_kit._store.documents import encode
from agents_kit._store.workers import Beat, read_workers
from agents_kit._store.workers import WorkerInfo as WorkerInfo
from agents_kit._values.ids import new_id
from storage_kit import Batch

_BEATS_PER_LEASE = 3
_FORGOTTEN_AFTER = 3600
_CREDENTIALS = re.compile(r"[^/]*//[^/]*@")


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
        beat = Beat(worker=self._worker, owner=core.owner, interval=interval)
        await core.store.commit(Batch(puts={keys.worker(self._worker.id): encode(beat)}))
        return interval

    async def end(self) -> None:
        await self._core.store.commit(Batch(deletes={keys.worker(self._worker.id)}))


async def list_workers(core: Core) -> list[WorkerInfo]:
    """The healthiest first."""
    workers = [worker async for worker in read_workers(core.store)]
    return sorted(workers, key=lambda worker: ("online", "degraded", "offline").index(worker.status))


async def forget_dead_workers(core: Core) -> None:
    horizon = await core.store.now() - _FORGOTTEN_AFTER
    workers = await list_workers(core)
    if dead := {keys.worker(it.id) for it in workers if it.status == "offline" and it.last_seen < horizon}:
        await core.store.commit(Batch(deletes=dead))
