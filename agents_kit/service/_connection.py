"""A deadline for the times at which a connection has no request, which uvicorn does not have."""

import asyncio
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol

from agents_kit.service._values import ServiceLimits

_SPARE_CONNECTIONS = 1024
"""Beyond `max_requests`: those that are idle, or are about to be refused."""


def protocol_with(limits: ServiceLimits) -> type[asyncio.Protocol]:
    return type("Connection", (_Connection,), {"limits": limits})


class _Connection(H11Protocol):
    """Hangs up on a client that sends half a header, or goes on sending what was refused."""

    limits: ServiceLimits

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._restart_clock(self.limits.header_timeout)
        if len(self.connections) > self.limits.max_requests + _SPARE_CONNECTIONS:
            transport.abort()

    def on_response_complete(self) -> None:
        self._clock.cancel()
        unsent = self.transport.get_write_buffer_size()
        self._restart_clock(self.limits.body_timeout if unsent else self.limits.header_timeout)
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._clock.cancel()
        super().connection_lost(exc)

    def _restart_clock(self, seconds: float) -> None:
        self._clock = self.loop.call_later(seconds, self._time_up)

    def _time_up(self) -> None:
        if self.cycle and not self.cycle.response_complete and not self.transport.is_closing():
            self._restart_clock(self.limits.header_timeout)  # The app has the request, and its own limits.
        else:
            self.transport.abort()
