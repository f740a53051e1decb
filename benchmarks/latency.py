"""A loopback proxy that puts a database server further away, and counts the round trips to it."""

import asyncio
import threading
from collections import deque
from typing import Self, cast
from urllib.parse import urlsplit


class LatencyProxy:
    """Holds back what clients send by `delay` seconds, so that each round trip takes that much longer.

    It runs on a thread of its own while its `with` block does. Connect to its `url` in place of the server's.
    """

    def __init__(self, url: str, delay: float = 0.005) -> None:
        self.url = url
        self.delay = delay
        self.round_trips = 0
        """How often, over all connections, a client began to speak after the server had."""
        self._server = urlsplit(url)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="latency-proxy")
        self._clients: set[_Client] = set()

    def __enter__(self) -> Self:
        host, port = self._server.hostname or "127.0.0.1", self._server.port or 5432
        listening = self._loop.create_server(lambda: _Client(self, host, port, self._clients), "127.0.0.1", 0)
        self._listener = self._loop.run_until_complete(listening)
        login, at, _ = self._server.netloc.rpartition("@")
        own_port = self._listener.sockets[0].getsockname()[1]
        self.url = self._server._replace(netloc=f"{login}{at}127.0.0.1:{own_port}").geturl()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _close(self) -> None:
        self._listener.close()
        for client in self._clients:
            client.transport.close()
        await asyncio.sleep(self.delay + 0.05)  # What is held back still arrives.


class _Client(asyncio.Protocol):
    def __init__(self, proxy: LatencyProxy, host: str, port: int, clients: set["_Client"]) -> None:
        self.was_answered = True
        self._proxy, self._address, self._clients = proxy, (host, port), clients
        self._loop = asyncio.get_running_loop()
        self._held: deque[bytes | None] = deque()
        """`None` stands for hanging up."""
        self._server: asyncio.Transport | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.transport.pause_reading()
        self._clients.add(self)
        self._dialling = self._loop.create_task(self._dial())

    def data_received(self, data: bytes) -> None:
        self._proxy.round_trips += self.was_answered
        self.was_answered = False
        self._hold(data)

    def connection_lost(self, error: Exception | None) -> None:
        self._clients.discard(self)
        self._hold(None)

    async def _dial(self) -> None:
        try:
            self._server, _ = await self._loop.create_connection(lambda: _Server(self), *self._address)
        except OSError:
            self.transport.close()
        else:
            self.transport.resume_reading()

    def _hold(self, data: bytes | None) -> None:
        self._held.append(data)  # Timers that fall due together keep no order, so the queue does.
        self._loop.call_later(self._proxy.delay, self._pass_on)

    def _pass_on(self) -> None:
        data = self._held.popleft()
        if self._server is None or self._server.is_closing():
            return
        if data is None:
            self._server.close()
        else:
            self._server.write(data)


class _Server(asyncio.Protocol):
    def __init__(self, client: _Client) -> None:
        self._client = client

    def data_received(self, data: bytes) -> None:
        self._client.was_answered = True
        if not self._client.transport.is_closing():
            self._client.transport.write(data)

    def connection_lost(self, error: Exception | None) -> None:
        self._client.transport.close()
