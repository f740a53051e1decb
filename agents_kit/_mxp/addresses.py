"""UDP addresses: as a user gives them, and as they stand on the wire."""

import asyncio
import socket
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Any, NamedTuple

from _kit_core.errors import InvalidConfigError

_BROADCAST = IPv4Address("255.255.255.255")


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def ip(self) -> IPv4Address | IPv6Address:
        """Raises `ValueError` if the host is a name."""
        ip = ip_address(self.host)
        return (ip.ipv4_mapped or ip) if isinstance(ip, IPv6Address) else ip

    def is_callable_from(self, source: "Address") -> bool:
        """Whether to believe `source` that an agent is here. It cannot speak for our own loopback."""
        ip = self.ip
        is_one_host = not (ip.is_unspecified or ip.is_multicast or ip == _BROADCAST)
        return is_one_host and (source.ip.is_loopback or not ip.is_loopback)


def parse_address(text: str, *, listening: bool = False) -> Address:
    """`HOST:PORT`, where a missing host is loopback. Only an address to listen on may have port 0."""
    host, _, port = text.removeprefix("mxp://").rpartition(":") if isinstance(text, str) else ("", "", "")
    is_bracketed = host.startswith("[") and host.endswith("]")
    is_port = port.isdecimal() and len(port) <= 5 and (0 if listening else 1) <= int(port) <= 65535
    if not is_port or "/" in host or (":" in host and not is_bracketed):
        raise InvalidConfigError(
            f"{text!r:.80} is not an MXP address.", "Give HOST:PORT, such as 127.0.0.1:9000 or [::1]:9000."
        )
    return Address((host[1:-1] if is_bracketed else host) or "127.0.0.1", int(port))


def wire_address(text: str) -> Address | None:
    """`IP:PORT`, or `None`. The wire has no host names, so nothing that it says leads to a DNS query."""
    if "%" in text:  # An IPv6 zone is any text, and means nothing on another machine.
        return None
    with suppress(InvalidConfigError, ValueError):
        return address_of(parse_address(text))
    return None


def address_of(socket_address: tuple[Any, ...]) -> Address:
    """In one spelling, whether it came through an IPv4 or an IPv6 socket."""
    address = Address(*socket_address[:2])
    return Address(str(address.ip), address.port)


async def resolve(address: Address) -> Address:
    """With an IP for its host, or `OSError`. IPv4 comes first, so that both ends agree on `localhost`."""
    with suppress(ValueError):
        return address_of(address)
    try:
        found = await asyncio.get_running_loop().getaddrinfo(*address, type=socket.SOCK_DGRAM)
    except ValueError as error:
        raise OSError(f"{address.host!r:.80} is not a host name") from error
    return address_of(min(found, key=lambda it: it[0] != socket.AF_INET)[4])
