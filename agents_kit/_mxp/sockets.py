"""UDP sockets that go on hearing after a datagram of theirs could not be delivered."""

import asyncio
import sys

from agents_kit._mxp.addresses import Address

_SIO_UDP_CONNRESET = 0x9800000C


async def open_socket(
    protocol: asyncio.DatagramProtocol, *, local: Address | None, remote: Address | None = None
) -> asyncio.DatagramTransport:
    transport, _ = await asyncio.get_running_loop().create_datagram_endpoint(
        lambda: protocol, local_addr=local, remote_addr=remote
    )
    _hide_closed_ports(transport.get_extra_info("socket").fileno())
    return transport


def _hide_closed_ports(descriptor: int) -> None:
    """Windows reports a peer's closed port as a failed read, after which its event loop reads no more."""
    if sys.platform == "win32":
        from ctypes import byref, c_size_t, sizeof, windll
        from ctypes.wintypes import BOOL, DWORD

        # Python's own `socket.ioctl` does not take this code.
        code, off, written = DWORD(_SIO_UDP_CONNRESET), BOOL(False), DWORD()
        windll.ws2_32.WSAIoctl(
            c_size_t(descriptor), code, byref(off), sizeof(off), None, 0, byref(written), None, None
        )
