"""Answering register, heartbeat, deregister and discover from the store's registry."""

import asyncio
import math
import time
from datetime import UTC, datetime

from pydantic import TypeAdapter, ValidationError

from agents_kit._mxp.addresses import Address, wire_address
from agents_kit._mxp.frames import FINAL, Frame
from agents_kit._mxp.payloads import (
    AgentRecord,
    Code,
    Discover,
    Discovered,
    Heartbeat,
    HeartbeatReply,
    Payload,
    Register,
    Registered,
)
from agents_kit._runs.runs import Runs
from agents_kit._values.peers import Peer
from agents_kit.mxp._limits import TokenBucket
from agents_kit.mxp._refusals import RefusalError, busy
from agents_kit.routines import WorkerInfo

_MOST_GUESTS = 256
_LARGEST_REGISTRATION = 4096
_FRESH_FOR = 0.25
"""Seconds for which one reading of the store answers all requests."""
_RENEW_AFTER = 5
"""Seconds within which a repeated registration or heartbeat is not written."""
_TAGS = TypeAdapter(tuple[str, ...])


class Registry:
    """`room` is the size of the largest payload that can be sent."""

    def __init__(self, runs: Runs, room: int) -> None:
        self._table, self._room = runs.store.peers, room
        self._one_at_a_time = asyncio.Lock()
        self._writes = TokenBucket(50, burst=300)
        self._peers: dict[str, Peer] = {}
        self._read_at = -math.inf

    async def answer(
        self, sender: Address, frame: Frame, request: Register | Heartbeat | Discover
    ) -> Payload:
        if isinstance(request, Register) and len(frame.payload) > _LARGEST_REGISTRATION:
            raise RefusalError(Code.INVALID_REQUEST, f"A registration holds {_LARGEST_REGISTRATION:,} bytes.")
        async with self._one_at_a_time:
            await self._refresh()
            if isinstance(request, Discover):
                return self._discover(request.capability)
            now = await self._table.now()
            if isinstance(request, Register):
                refusal = await self._register(sender, request, now)
                return Registered(success=not refusal, agent_id=request.id, message=refusal or "Registered.")
            return await self._heartbeat(sender, request.agent_id, now, is_final=bool(frame.flags & FINAL))

    async def _refresh(self) -> None:
        if time.monotonic() - self._read_at < _FRESH_FOR:
            return
        peers = [*await self._table.all(), *map(_as_peer, await self._table.workers())]
        # Ours come last, and so win an id that a guest has too.
        ordered = sorted(peers, key=lambda peer: not peer.is_guest)
        self._peers = {it.id: it for it in ordered if not (it.is_guest and it.status == "offline")}
        if expired := [it for it in peers if it.is_guest and it.status == "offline"]:
            await self._table.remove(*expired)
        self._read_at = time.monotonic()

    async def _register(self, sender: Address, request: Register, now: float) -> str | None:
        """Returns why it is refused."""
        address, known = wire_address(request.address), self._peers.get(request.id)
        if address and address.ip.is_unspecified:  # It listens on all its interfaces.
            address = Address(sender.host, address.port)
        if not address or not address.is_callable_from(sender):
            return "The address must be an IP and port that others can call."
        if known and not known.is_guest and known.address == str(address):
            return None  # It is another server of this store, and is listed already.
        if known and known.sender != sender.host:
            return "This id is taken."
        if not known and sum(it.is_guest for it in self._peers.values()) >= _MOST_GUESTS:
            return "The registry is full."
        guest = Peer(
            id=request.id,
            name=request.name,
            capabilities=tuple(request.capabilities),
            address=str(address),
            version=request.metadata.get("version", ""),
            description=request.metadata.get("description"),
            tags=_tags_of(request),
            registered_at=known.registered_at if known else now,
            last_seen=known.last_seen if known else now,
            sender=sender.host,
        )
        await self._renew(guest, now)
        return None

    async def _heartbeat(self, sender: Address, id: str, now: float, *, is_final: bool) -> HeartbeatReply:
        known = self._peers.get(id)
        if known is None:
            success = is_final  # The repeat of a deregistration finds nothing.
        elif known.sender != sender.host:
            success = not known.is_guest and not is_final  # Ours renew and remove their own entries.
        else:
            await (self._remove(known) if is_final else self._renew(known, now))
            success = True
        return HeartbeatReply(
            success=success, needs_register=not (success or is_final), agent_id=id, timestamp=_time_of(now)
        )

    async def _renew(self, guest: Peer, now: float) -> None:
        if guest == self._peers.get(guest.id) and now - guest.last_seen < _RENEW_AFTER:
            return
        if not self._writes.take():
            raise busy("Too many agents are registering.")
        guest = guest.model_copy(update={"last_seen": now, "status": "online"})
        await self._table.put(guest)
        self._peers[guest.id] = guest

    async def _remove(self, guest: Peer) -> None:
        await self._table.remove(guest)
        del self._peers[guest.id]

    def _discover(self, capability: str) -> Discovered:
        """As many as fit: the healthiest first, and ours before guests, who so cannot crowd them out."""
        found = [it for it in self._peers.values() if capability in it.capabilities and _is_live(it)]
        found.sort(key=lambda peer: (peer.status != "online", peer.is_guest))
        empty = Discovered(capability=capability, agents=[], count=len(found), omitted=len(found))
        room, agents = self._room - len(empty.to_bytes()), []
        for record in map(_record_of, found):
            if (room := room - len(record.to_bytes()) - 1) < 0:
                break
            agents.append(record)
        omitted = len(found) - len(agents)
        return Discovered(capability=capability, agents=agents, count=len(agents), omitted=omitted or None)


def _is_live(peer: Peer) -> bool:
    return peer.status != "offline" and bool(peer.address)


def _as_peer(worker: WorkerInfo) -> Peer:
    """A worker that gave no MXP address cannot be called, so it only keeps its id from guests."""
    return Peer(
        id=worker.id,
        name=worker.name,
        capabilities=worker.capabilities,
        address=str(wire_address(worker.address or "") or ""),
        status=worker.status,
        registered_at=worker.last_seen,
        last_seen=worker.last_seen,
    )


def _tags_of(request: Register) -> tuple[str, ...]:
    try:
        return _TAGS.validate_json(request.metadata.get("tags", "[]"))
    except ValidationError:
        raise RefusalError(
            Code.INVALID_REQUEST, "metadata.tags must be the JSON of a list of texts."
        ) from None


def _record_of(peer: Peer) -> AgentRecord:
    return AgentRecord(
        id=peer.id,
        name=peer.name,
        version=peer.version,
        capabilities=list(peer.capabilities),
        address=peer.address,
        status=peer.status.capitalize(),
        last_heartbeat=_time_of(peer.last_seen),
        registered_at=_time_of(peer.registered_at),
        description=peer.description,
        tags=list(peer.tags) or None,
    )


def _time_of(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
