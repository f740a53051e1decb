"""Opening and closing an endpoint."""

import asyncio
import socket
import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import cast

from _kit_core.errors import InvalidConfigError
from _kit_core.tasks import cancel_and_wait, finish
from _kit_core.values import digest
from agents_kit._api.agent import Agent
from agents_kit._api.handle import runs_of
from agents_kit._mxp.addresses import Address, address_of, parse_address, resolve
from agents_kit._mxp.frames import MAX_DATAGRAM
from agents_kit._mxp.sockets import open_socket
from agents_kit._values.peers import Peer
from agents_kit._values.workspaces import NewWorkspace
from agents_kit.mxp._endpoint import Endpoint
from agents_kit.mxp._limits import logger
from agents_kit.mxp._presence import Presence

_SMALLEST_LIMIT = 512
_VERSION = "1.0.0"
"""Registries ask for an agent's version, which ours do not have."""


@asynccontextmanager
async def listen(
    agent: Agent,
    bind: str = "127.0.0.1:0",
    *,
    workspace: str = "default",
    capabilities: Sequence[str] = (),
    registry: str | None = None,
    address: str | None = None,
    max_datagram_bytes: int = 16_384,
) -> AsyncIterator[str]:
    """Answer MXP requests for the length of an `async with` block, which is given the bound `IP:PORT`.

    The wire has no authentication: whoever can reach the port can prompt the agent.

    Args:
        bind: `HOST:PORT`. Port 0 takes a free one.
        workspace: The one that calls run in. It is created on first use.
        capabilities: What other agents discover this one by.
        registry: `HOST:PORT` of a registry to stay registered with.
        address: The `HOST:PORT` that other agents should call, if it is not the bound one.
        max_datagram_bytes: A larger request is dropped, and a larger reply becomes an error frame.
    """
    _check(agent, workspace, max_datagram_bytes)
    remote = None if registry is None else parse_address(registry)
    advertised = None if address is None else parse_address(address)
    lifecycle, endpoint = runs_of(agent).lifecycle, Endpoint(agent, workspace, max_datagram_bytes)
    async with AsyncExitStack() as stack:
        bound = await _bind(endpoint, parse_address(bind, listening=True))
        stack.push_async_callback(lambda: finish(endpoint.close()))
        peer = await _peer_of(agent, advertised or bound, capabilities)
        presence = Presence(runs_of(agent), peer, remote)
        await lifecycle.in_turn(presence.renew)
        keeping = asyncio.ensure_future(lifecycle.in_turn(presence.keep))
        stack.push_async_callback(lambda: finish(cancel_and_wait(keeping)))
        await asyncio.sleep(0)  # A task that is cancelled before its first step would not say farewell.
        logger.info("Listening for MXP on %s", bound)
        if not bound.ip.is_loopback:
            logger.warning("MXP has no authentication. Whoever reaches %s can prompt this agent.", bound)
        yield str(bound)


def _check(agent: Agent, workspace: str, largest: int) -> None:
    if not isinstance(agent, Agent):
        raise InvalidConfigError(
            f"A {type(agent).__name__} is not an async agent.", "Await open_agent(...), or pass agent.aio."
        )
    NewWorkspace(name=workspace)  # Refuses what is no name.
    if not isinstance(largest, int) or not _SMALLEST_LIMIT <= largest <= MAX_DATAGRAM:
        raise InvalidConfigError(
            f"max_datagram_bytes is {largest!r:.80}.", f"Give {_SMALLEST_LIMIT} to {MAX_DATAGRAM:,}."
        )


async def _bind(endpoint: Endpoint, address: Address) -> Address:
    try:
        transport = await open_socket(endpoint, local=await resolve(address))
    except OSError as error:
        raise InvalidConfigError(f"Cannot listen for MXP on {address}: {error}.", "Choose another.") from None
    return address_of(transport.get_extra_info("sockname"))


async def _peer_of(agent: Agent, address: Address, capabilities: Sequence[str]) -> Peer:
    try:
        if (address := await resolve(address)).ip.is_unspecified:
            address = await resolve(Address(socket.gethostname(), address.port))
    except OSError as error:
        raise InvalidConfigError(
            f"The address at which others call {address} is not known: {error}.", "Give it as IP:PORT."
        ) from None
    runs = runs_of(agent)
    now = await runs.lifecycle.in_turn(runs.store.peers.now)
    return Peer(
        id=str(uuid.UUID(digest(agent.id, str(address)))),  # A restart takes the place of its old entry.
        name=(await agent.info()).name,
        capabilities=cast("tuple[str, ...]", capabilities),  # Validation refuses a lone string.
        address=str(address),
        version=_VERSION,
        registered_at=now,
        last_seen=now,
        owner=runs.lifecycle.owner,
    )
