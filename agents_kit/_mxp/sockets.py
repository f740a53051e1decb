"""Opening a UDP socket.

The datagram transport of Windows' usual event loop drops what was sent just before it is closed, and reads no
more once a peer's port was found closed. So there a plain socket takes its place.
"""

import asyncio
import socket
import sys
from contextlib import suppress
from typing import Any

from agents_kit._mxp.addresses import Address

_LARGEST_DATAGRAM = 2**16


async def open_socket(
    protocol: asyncio.DatagramProtocol, *, local: Address | None, remote: Address | None = None
) -> asyncio.DatagramTransport:
    """At least one of the addresses is given, and their hosts are IPs."""
    if sys.platform == "win32":
        return _PlainTransport(_new_socket(local, remote), protocol, remote)
    transport, _ = await asyncio.get_running_loop().create_datagram_endpoint(
        lambda: protocol, local_addr=local, remote_addr=remote
    )
    return transport


def _new_socket(local: Address | None, remote: Address | None) -> socket.socket:
    is_v6 = any(address and ":" in address.host for address in (local, remote))
    link = socket.socket(socket.AF_INET6 if is_v6 else socket.AF_INET, socket.SOCK_DGRAM)
    try:
        link.setblocking(False)
        if local:
            link.bind(local)
        if remote:
            link.connect(remote)
    except OSError:
        link.close()
        raise
    return link


class _PlainTransport(asyncio.DatagramTransport):
    """It buffers nothing: a datagram that the system has no room for is lost, as it may be on its way."""

    def __init__(self, link: socket.socket, protocol: asyncio.DatagramProtocol, peer: Address | None) -> None:
        super().__init__({"sockname": link.getsockname()})
        self._link, self._protocol, self._peer = link, protocol, peer
        self._reading = asyncio.create_task(self._read(), name="agents-kit MXP socket")
        self._reading.add_done_callback(lambda _: link.close())
        protocol.connection_made(self)

    def sendto(self, data: Any, addr: Any = None) -> None:
        try:
            with suppress(BlockingIOError):
                self._link.send(data) if self._peer else self._link.sendto(data, addr)
        except OSError as error:
            self._protocol.error_received(error)

    def get_write_buffer_size(self) -> int:
        return 0

    def is_closing(self) -> bool:
        return self._reading.done() or bool(self._reading.cancelling())

    def close(self) -> None:
        self._reading.cancel()

    async def _read(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            try:
                if self._peer:
                    data, source = await loop.sock_recv(self._link, _LARGEST_DATAGRAM), self._peer
                else:
                    data, source = await loop.sock_recvfrom(self._link, _LARGEST_DATAGRAM)
            except OSError as error:
                self._protocol.error_received(error)
            else:
                if data:  # As a callback, so that a fault in it does not end the reading.
                    loop.call_soon(self._protocol.datagram_received, data, source)
            await asyncio.sleep(0)  # A read that finds data waits for nothing, and a flood would not end.
