"""Running the app on a socket, beside the agent's worker."""

import asyncio
import logging
import socket
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from _kit_core.errors import InvalidConfigError
from _kit_core.tasks import cancel_and_wait, finish
from agents_kit._api.agent import Agent
from agents_kit._api.handle import runs_of
from agents_kit.service._app import Protocol, create_app
from agents_kit.service._authentication import Auth
from agents_kit.service._values import ServiceLimits

_SPARE_CONNECTIONS = 1024
"""Beyond `max_requests`: those that are idle, or are about to be refused."""


class _Connection(H11Protocol):
    """Unlike uvicorn's, it hangs up on a client that sends half a header, or more of what was refused."""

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


_LAST_RESPONSES = 1
"""Seconds that open requests get once the agent has no more to tell them."""

logger = logging.getLogger("agents_kit.service")


class _Server(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()  # Signals are the application's.

    async def stop(self, serving: asyncio.Task[None]) -> None:
        self.should_exit = True
        await asyncio.wait([serving], timeout=_LAST_RESPONSES)
        # A stalled client's request then ends as a disconnect. Cancelling it would log a traceback.
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        await serving


async def serve(
    agent: Agent,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    workspace: str = "default",
    limits: ServiceLimits | None = None,
    protocols: Sequence[Protocol] = (),
    auth: Auth | None = None,
    origins: Sequence[str] = (),
    capabilities: Sequence[str] = (),
    address: str | None = None,
) -> None:
    """Serve `create_app` and run `agent.work()`, until this is cancelled or the agent has shut down.

    The arguments that are not listed here are those of `create_app`.

    Args:
        host: The address to listen on. The default is reachable only from this machine.
        port: With 0 a free one is taken, which `agent.discover()` shows.
        capabilities: Labels by which other agents can find this one.
        address: The URL that other agents should call, if it is not this host and port.
    """
    app = create_app(
        agent,
        token=token,
        workspace=workspace,
        limits=limits,
        protocols=protocols,
        auth=auth,
        origins=origins,
    )
    config = uvicorn.Config(
        app,
        http=type("Connection", (_Connection,), {"limits": limits or ServiceLimits()}),
        lifespan="off",
        ws="none",
        log_config=None,
        timeout_graceful_shutdown=3 * _LAST_RESPONSES,
    )
    server = _Server(config)
    with await asyncio.to_thread(_listen, host, port) as listener:
        url = _url_of(listener)
        serving = asyncio.create_task(server.serve([listener]), name="agents-kit server")
        working = asyncio.create_task(agent.work(capabilities=capabilities, address=address or url))
        logger.info("Serving on %s", url)
        try:
            done, _ = await asyncio.wait([serving, working], return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
            if shutdown := runs_of(agent).lifecycle.shutdown:  # Clients can follow and abort what drains.
                await asyncio.wait([shutdown])
        finally:
            await finish(asyncio.gather(cancel_and_wait(working), server.stop(serving)))


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError, TypeError) as error:
        raise InvalidConfigError(f"Cannot listen on {host}:{port}: {error}.", "Choose another.") from None
    # Connections inherit this. Without it a body waits some 40 ms for its head to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    if host in ("0.0.0.0", "::"):
        host = socket.gethostname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
