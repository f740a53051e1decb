"""One connection to an MCP server."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import httpx2
from mcp import Client, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client

from _kit_core.errors import IntegrationError
from _kit_core.tasks import cancel_and_wait, finish
from agents_kit.tools._process import supervised
from agents_kit.tools.mcp._server import Server

_POLITE_SECONDS = 1.0
"""How long a server has to end by itself."""
_CLOSE_SECONDS = 3.0
_STDERR_BYTES = 2**15


class _Stderr(asyncio.Protocol):
    """The end of what a server wrote to stderr. The pipe ends only once all its processes have."""

    def __init__(self) -> None:
        self.tail = bytearray()
        self.ended = asyncio.Event()
        self.transport: asyncio.BaseTransport | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        self.tail += data
        del self.tail[:-_STDERR_BYTES]

    def connection_lost(self, exc: Exception | None) -> None:
        self.ended.set()

    def hang_up(self) -> None:
        """Close our end, on which the supervisor ends the server."""
        if self.transport:
            self.transport.close()


class Connection:
    """The SDK's contexts must be left by the task that entered them, so a task of our own holds them."""

    def __init__(self, server: Server) -> None:
        self.tools_changed = False
        self._server = server
        self._stderr = _Stderr()
        self._client: Client | None = None
        self._failure: BaseException | None = None
        self._http_status: int | None = None
        self._settled = asyncio.Event()
        self._closing = asyncio.Event()
        self._owner = asyncio.create_task(self._hold(), name="MCP connection")

    @property
    def is_usable(self) -> bool:
        return not (self._closing.is_set() or self._stderr.ended.is_set() or self._owner.done())

    async def client(self, timeout: float) -> Client:
        """Wait until the server has answered the handshake."""
        try:
            await asyncio.wait_for(self._settled.wait(), timeout)
        except TimeoutError:
            self._failure = TimeoutError(f"no answer within {timeout:g} s")
        if self._client is None:
            failure = self._failure
            await self.close()
            cause = f"HTTP {self._http_status}" if self._http_status else failure
            raise IntegrationError(self.explain("could not be reached", cause) + " Check that it runs.")
        return self._client

    def explain(self, event: str, cause: object) -> str:
        """One line on what went wrong, with the server's last words."""
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        reason = self._server.redact(str(cause or "closed") or type(cause).__name__)
        stderr = self._server.redact(self._stderr.tail.decode(errors="replace"))[-1500:].strip()
        ending = f" Its stderr ends: {stderr}" if stderr else ""
        return " ".join(f"{self._server.label} {event} ({reason}).{ending}".split())

    async def close(self) -> None:
        self._closing.set()
        await finish(self._end())

    async def _end(self) -> None:
        if self._client is not None:
            await asyncio.wait([self._owner], timeout=_POLITE_SECONDS)
        if self._stderr.transport:
            self._stderr.hang_up()
            await asyncio.wait([self._owner], timeout=_CLOSE_SECONDS)
        await cancel_and_wait(self._owner)

    async def _hold(self) -> None:
        transport = self._http() if self._server.url else self._stdio()
        try:
            # A result that breaks its own output schema still tells the model what happened.
            async with Client(
                transport, message_handler=self._on_message, cache=None, validate_tool_results=False
            ) as self._client:
                self._settled.set()
                try:
                    await self._closing.wait()
                except asyncio.CancelledError:  # The program is exiting, and should not wait for the server.
                    self._stderr.hang_up()
                    raise
        except Exception as error:
            self._failure = error
        finally:
            self._settled.set()

    @asynccontextmanager
    async def _stdio(self) -> AsyncIterator[Any]:
        program, *arguments = supervised(self._server.command)
        cwd = os.fspath(self._server.cwd) if self._server.cwd else None
        launch = StdioServerParameters(command=program, args=arguments, env=dict(self._server.env), cwd=cwd)
        async with AsyncExitStack() as stack:
            # A pipe of our own, since a notebook's sys.stderr has no descriptor to give a child.
            reader, writer = os.pipe()
            with os.fdopen(writer, "w") as errlog:
                pipe = os.fdopen(reader, "rb")
                await asyncio.get_running_loop().connect_read_pipe(lambda: self._stderr, pipe)
                stack.callback(self._stderr.hang_up)
                streams = await stack.enter_async_context(stdio_client(launch, errlog))
            yield streams

    @asynccontextmanager
    async def _http(self) -> AsyncIterator[Any]:
        async def note_status(response: httpx2.Response) -> None:
            self._http_status = response.status_code if response.is_error else None

        http = await asyncio.to_thread(  # Loading certificates blocks.
            httpx2.AsyncClient,
            headers=self._server.headers,
            timeout=httpx2.Timeout(30, read=None),
            event_hooks={"response": [note_status]},
        )
        transport = streamable_http_client(
            self._server.url, http_client=http, keep_open_on_network_error=True
        )
        async with http, transport as streams:
            yield streams

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self.tools_changed = True
