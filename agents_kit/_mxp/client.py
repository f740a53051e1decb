"""Asking another MXP agent. UDP loses and doubles datagrams, so a request may have to be sent again."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from _kit_core.errors import IntegrationError, ProtocolError
from agents_kit._mxp.addresses import Address, address_of, resolve
from agents_kit._mxp.frames import Frame, FrameType, decode, encode
from agents_kit._mxp.payloads import Code, Discover, Discovered, Error, P, Payload, parse
from agents_kit._mxp.sockets import open_socket

_PADDED_SIZE = 1200
"""Our endpoints keep a reply in proportion to its request, and decoders ignore what follows a frame."""
FIRST_PAUSE = 0.25
"""Seconds before the first repeat. Each later one waits that much longer."""
_REGISTRY_TIMEOUT = 5
_MOST_UNREAD = 16
_REPLIES = (FrameType.RESPONSE, FrameType.ERROR)


def _new_message_id() -> int:
    """Random, so that it is not used twice, and a reply cannot be forged without seeing the request."""
    return secrets.randbits(64)


class Exchange(asyncio.DatagramProtocol):
    """A socket for one message to one peer. It hears only that peer's replies to that message."""

    _transport: asyncio.DatagramTransport

    def __init__(self, peer: Address, message_id: int) -> None:
        self.peer, self.message_id = peer, message_id
        self.sent = 0
        self._replies: asyncio.Queue[Frame | Exception] = asyncio.Queue(_MOST_UNREAD)

    @property
    def local(self) -> Address:
        return address_of(self._transport.get_extra_info("sockname"))

    def send(self, kind: FrameType, payload: bytes, flags: int = 0) -> None:
        data = encode(Frame(type=kind, flags=flags, message_id=self.message_id, payload=payload))
        expects_more = kind in (FrameType.CALL, FrameType.DISCOVER)
        self._transport.sendto(data.ljust(_PADDED_SIZE, b"\0") if expects_more else data)
        self.sent += 1

    async def reply(self) -> Frame | Exception:
        """The next response or error frame, or the `OSError` of a datagram that could not be delivered."""
        return await self._replies.get()

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def datagram_received(self, data: bytes, source: tuple[Any, ...]) -> None:
        with suppress(ProtocolError, asyncio.QueueFull):
            frame = decode(data)
            if frame.type in _REPLIES and (address_of(source), frame.message_id) == (
                self.peer,
                self.message_id,
            ):
                self._replies.put_nowait(frame)

    def error_received(self, error: Exception) -> None:
        with suppress(asyncio.QueueFull):
            self._replies.put_nowait(error)


@asynccontextmanager
async def exchange_with(
    peer: Address, message_id: int | None = None, local: Address | None = None
) -> AsyncIterator[Exchange]:
    """To repeat a message of an earlier exchange, give its id and its `local` address."""
    exchange = Exchange(await resolve(peer), _new_message_id() if message_id is None else message_id)
    transport = await open_socket(exchange, local=local, remote=exchange.peer)
    try:
        yield exchange
    finally:
        transport.close()


async def ask_registry(
    registry: Address, kind: FrameType, request: Payload, reply_kind: type[P], flags: int = 0
) -> P:
    """A registry's requests do no harm when repeated, so each is sent again after silence or `busy`."""
    was_busy = False
    try:
        async with asyncio.timeout(_REGISTRY_TIMEOUT), exchange_with(registry) as exchange:
            reply = None
            while reply is None:
                exchange.send(kind, request.to_bytes(), flags)
                with suppress(TimeoutError):
                    async with asyncio.timeout(FIRST_PAUSE * exchange.sent):
                        while _is_busy(heard := await exchange.reply()):
                            was_busy = True
                        reply = heard
            if isinstance(reply, Exception):
                raise reply
    except OSError as error:
        if was_busy and isinstance(error, TimeoutError):
            raise IntegrationError(
                f"The MXP registry at {registry} was busy for {_REGISTRY_TIMEOUT} s.", "Try again later."
            ) from None
        cause = str(error) or f"no answer in {_REGISTRY_TIMEOUT} s"
        raise IntegrationError(f"The MXP registry at {registry} cannot be reached: {cause}.") from None
    if reply.type == FrameType.ERROR:
        raise IntegrationError(f"The MXP registry at {registry} refused: {reply.payload!r:.200}.")
    return parse(reply_kind, reply.payload)


def _is_busy(reply: Frame | Exception) -> bool:
    if isinstance(reply, Frame) and reply.type == FrameType.ERROR:
        with suppress(ProtocolError):
            return parse(Error, reply.payload).code == Code.BUSY
    return False


async def discover(registry: Address, capability: str) -> Discovered:
    return await ask_registry(registry, FrameType.DISCOVER, Discover(capability=capability), Discovered)
