"""The MXP agents in the registry.

They have keys of their own, because anybody can register. Nothing that reads the workers' keys, in this
release or an earlier one, can then take a guest for a worker or send it a token.
"""

from agents_kit._store import keys
from agents_kit._store.documents import commit, encode, load_readable
from agents_kit._store.workers import WorkerInfo, list_workers
from agents_kit._values.peers import Peer
from storage_kit import Batch, StateStoreBackend

_DEGRADED_AFTER = 25
_EXPIRED_AFTER = 90
"""Both are seconds of silence. An MXP agent sends a heartbeat every 10."""


class Peers:
    def __init__(self, store: StateStoreBackend) -> None:
        self._store = store

    async def now(self) -> float:
        return await self._store.now()

    async def all(self) -> list[Peer]:
        """Each with its status as of now. One that is offline has expired."""
        peers = await load_readable(self._store, keys.peer(), Peer)
        now = await self.now() if peers else 0
        return [it.model_copy(update={"status": await self._status_of(it, now)}) for it in peers]

    async def workers(self) -> list[WorkerInfo]:
        return await list_workers(self._store)

    async def guests(self) -> list[WorkerInfo]:
        """As `discover` shows them, the healthiest first. None can pass for ours, or for a web server."""
        live = (it for it in await self.all() if it.is_guest and it.status != "offline")
        return [
            WorkerInfo(
                id=f"mxp:{it.id}",
                agent_id=f"mxp:{it.id}",
                name=it.name,
                capabilities=it.capabilities,
                address=f"mxp://{it.address}",
                status=it.status,
                last_seen=it.last_seen,
            )
            for it in sorted(live, key=lambda peer: peer.status != "online")
        ]

    async def put(self, peer: Peer) -> None:
        await commit(self._store, Batch(puts={_key_of(peer): encode(peer)}))

    async def remove(self, *peers: Peer) -> None:
        await self._store.commit(Batch(deletes=set(map(_key_of, peers))))

    async def _status_of(self, peer: Peer, now: float) -> str:
        silence = now - peer.last_seen
        if silence > _EXPIRED_AFTER or (peer.owner and not await self._store.is_held(peer.owner)):
            return "offline"
        return "degraded" if silence > _DEGRADED_AFTER else peer.status


def _key_of(peer: Peer) -> str:
    return keys.peer("guest" if peer.is_guest else "own", peer.id)
