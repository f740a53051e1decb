"""Keeping an endpoint listed: in its own store, and with a registry elsewhere."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from _kit_core.errors import IntegrationError, KitError
from _kit_core.tasks import cancel_and_wait
from agents_kit._mxp.addresses import Address
from agents_kit._mxp.client import ask_registry
from agents_kit._mxp.frames import FINAL, FrameType
from agents_kit._mxp.payloads import Heartbeat, HeartbeatReply, Register, Registered
from agents_kit._runs.runs import Runs
from agents_kit._values.peers import Peer
from agents_kit.mxp._limits import QuietLog

_LONGEST_INTERVAL = 10
"""Seconds between heartbeats that MXP registries expect."""
_BEATS_PER_LEASE = 3
_FAREWELL = 1
"""Seconds for leaving the registries. An entry that stays behind expires."""


class Presence:
    def __init__(self, runs: Runs, peer: Peer, registry: Address | None) -> None:
        self._lifecycle, self._table = runs.lifecycle, runs.store.peers
        self._peer, self._registry = peer, registry
        self._interval = min(_LONGEST_INTERVAL, runs.env.config.lease_timeout / _BEATS_PER_LEASE)
        self._is_registered = False

    async def keep(self) -> None:
        """Until this is cancelled or the agent begins to shut down, which waits for the farewell."""
        tasks = [asyncio.create_task(self._repeat(self.renew), name="agents-kit mxp entry")]
        if self._registry:
            tasks.append(asyncio.create_task(self._repeat(self._beat), name="agents-kit mxp heartbeat"))
        async with self._lifecycle.ending_with(lambda: self._leave(tasks)):
            await self._lifecycle.retiring.wait()

    async def renew(self) -> None:
        """Write the entry in our own store, and drop those that have expired."""
        await self._lifecycle.hold()
        status = "online" if self._lifecycle.accepting else "degraded"
        changes = {"status": status, "last_seen": await self._table.now()}
        await self._table.put(self._peer.model_copy(update=changes))
        if expired := [it for it in await self._table.all() if it.status == "offline"]:
            await self._table.remove(*expired)

    async def _beat(self) -> None:
        assert self._registry
        was_registered, self._is_registered = self._is_registered, False  # After a fault, start over.
        reply = await self._heartbeat(0) if was_registered else None
        if not reply or reply.needs_register or not reply.success:
            await self._register(self._registry)
        self._is_registered = True

    async def _register(self, registry: Address) -> None:
        peer = self._peer
        request = Register(
            id=peer.id,
            name=peer.name,
            capabilities=list(peer.capabilities),
            address=peer.address,
            metadata={"version": peer.version},
        )
        reply = await ask_registry(registry, FrameType.REGISTER, request, Registered)
        if not reply.success:
            raise IntegrationError(f"The MXP registry at {registry} refused: {reply.message!r:.200}.")

    async def _heartbeat(self, flags: int) -> HeartbeatReply | None:
        if not self._registry:
            return None
        request = Heartbeat(agent_id=self._peer.id)
        return await ask_registry(self._registry, FrameType.HEARTBEAT, request, HeartbeatReply, flags)

    async def _repeat(self, duty: Callable[[], Awaitable[None]]) -> None:
        log, retry = QuietLog(), 0.0
        while True:
            try:
                await duty()
                retry = 0
            except Exception as error:
                is_bug = not isinstance(error, KitError | OSError)
                log.warn("The MXP endpoint is not listed, and will try again: %s", error, traceback=is_bug)
                retry = min(max(2 * retry, 1), self._interval)
            await asyncio.sleep(retry or self._interval)

    async def _leave(self, tasks: list[asyncio.Task[None]]) -> None:
        await cancel_and_wait(*tasks)
        with suppress(TimeoutError):
            async with asyncio.timeout(_FAREWELL):
                await asyncio.gather(
                    self._table.remove(self._peer), self._heartbeat(FINAL), return_exceptions=True
                )
