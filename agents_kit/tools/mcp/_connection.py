"""One connection to an MCP server."""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from mcp import Client, StdioServerParameters, stdio_client, types
from mcp.client.subscriptions import ListenNotSupportedError

from _kit_core.errors import IntegrationError, ProtocolError
from _kit_core.process import supervised_by
from _kit_core.tasks import cancel_and_wait, finish, wait_for_event
from agents_kit.tools.mcp._faults import describe, is_session_lost, remedy
from agents_kit.tools.mcp._http import Exchange, Login, http_transport
from agents_kit.tools.mcp._questions import QuestionRouter
from agents_kit.tools.mcp._server import Server

_POLITE_SECONDS = 1.0
"""How long a server has to end by itself."""
_CLOSE_SECONDS = 3.0
_STDERR_BYTES = 2**15
_MAX_PAGES = 1000
_SUBSCRIBE_SECONDS = 2.0
"""How long a new connection waits for its subscription to changes, before it is used without."""
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 30.0
"""Seconds between tries to subscribe."""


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
        """Close our end, which ends the server."""
        if self.transport:
            self.transport.close()


class Connection:
    """The SDK's contexts must be left by the task that entered them, so a task of our own holds them."""

    def __init__(self, server: Server) -> None:
        self.tools_changed = False
        self.session_lost = False
        self.questions = QuestionRouter()
        self._server = server
        self._login = Login(server)
        self._stderr = _Stderr()
        self._client: Client | None = None
        self._failure: BaseException | None = None
        self._handshake = Exchange()
        self._settled = asyncio.Event()
        self._closing = asyncio.Event()
        self._owner = asyncio.create_task(self._hold(), name="MCP connection")

    @property
    def is_usable(self) -> bool:
        has_ended = self._closing.is_set() or self._stderr.ended.is_set() or self._owner.done()
        return not has_ended and self._owner.get_loop() is asyncio.get_running_loop()

    async def client(self, timeout: float) -> Client:
        """Wait until the server has answered the handshake."""
        try:
            async with self._login.timeout(timeout):
                await self._settled.wait()
        except TimeoutError:
            self._failure = TimeoutError(f"no answer within {timeout:g} s")
        if self._client is None:
            failure = self._failure
            await self.close()
            raise self._error("could not be reached", failure, self._handshake)
        return self._client

    async def list_tools(self, timeout: float) -> list[types.Tool]:
        client = await self.client(timeout)
        with Exchange().watched() as exchange:
            try:
                async with self._login.timeout(timeout):
                    return await list_all(client)
            except Exception as error:
                if is_session_lost(error, exchange):
                    self.session_lost = True
                    await self.close()
                raise self._error("did not list its tools", error, exchange) from None

    def _error(self, event: str, error: BaseException | None, exchange: Exchange) -> IntegrationError:
        advice = remedy(error, exchange) or "Check that it runs."
        return IntegrationError(self.explain(event, describe(error, exchange)), advice)

    def explain(self, event: str, cause: str) -> str:
        """One line on what went wrong, with the server's last words."""
        reason = self._server.redact(cause)[:1500]
        stderr = self._server.redact(self._stderr.tail.decode(errors="replace"))[-1500:].strip()
        ending = f" Its stderr ends: {stderr}" if stderr else ""
        return " ".join(f"{self._server.label} {event} ({reason}).{ending}".split())

    async def close(self) -> None:
        if (loop := self._owner.get_loop()) is not asyncio.get_running_loop():
            with suppress(RuntimeError):  # That loop has closed, and ended the connection as it did.
                loop.call_soon_threadsafe(self._owner.cancel)
            return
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
        transport = http_transport(self._server, self._login.auth) if self._server.url else self._stdio()
        try:
            client = Client(
                transport,
                message_handler=self._on_message,
                elicitation_callback=self.questions.answer,
                cache=None,
                # A result that breaks its own output schema still tells the model what happened.
                validate_tool_results=False,
            )
            with self._handshake.watched():
                async with client:
                    await self._stay_open(client)
        except Exception as error:
            self._failure = error
        finally:
            self._settled.set()

    async def _stay_open(self, client: Client) -> None:
        tried = asyncio.Event()
        listener = asyncio.create_task(self._listen(client, tried), name="MCP subscription")
        try:
            self._client = client
            await wait_for_event(tried, _SUBSCRIBE_SECONDS)
            self._settled.set()
            await self._closing.wait()
        except asyncio.CancelledError:  # The program is exiting, and should not wait for the server.
            self._stderr.hang_up()
            raise
        finally:
            await cancel_and_wait(listener)

    async def _listen(self, client: Client, tried: asyncio.Event) -> None:
        """From protocol 2026-07-28 on, changes are announced only on a subscription, which can be lost."""
        tools, pause = client.server_capabilities.tools, _FIRST_PAUSE
        while tools and tools.list_changed:
            began = time.monotonic()
            try:
                with Exchange(in_background=True).watched():
                    async with client.listen(tools_list_changed=True) as changes:
                        self.tools_changed = True  # Nothing that was missed is announced again.
                        tried.set()
                        async for _ in changes:
                            self.tools_changed = True
            except ListenNotSupportedError:
                break
            except Exception:  # The next request meets the same fault, and reports it.
                tried.set()
            pause = _FIRST_PAUSE if time.monotonic() - began > _LONGEST_PAUSE else 2 * pause
            await asyncio.sleep(pause := min(pause, _LONGEST_PAUSE))
        tried.set()

    @asynccontextmanager
    async def _stdio(self) -> AsyncIterator[Any]:
        cwd, env = os.fspath(self._server.cwd) if self._server.cwd else None, dict(self._server.env)
        # A pipe of our own, since a notebook's sys.stderr has no descriptor to give a child.
        async with supervised_by(self._stderr, self._server.command) as ((program, *arguments), errlog):
            launch = StdioServerParameters(command=program, args=arguments, env=env, cwd=cwd)
            async with stdio_client(launch, errlog) as streams:
                errlog.close()
                yield streams

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self.tools_changed = True


async def list_all(client: Client) -> list[types.Tool]:
    if client.server_capabilities.tools is None:
        return []
    tools: dict[str, types.Tool] = {}
    cursor = None
    for _ in range(_MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools |= {tool.name: tool for tool in page.tools}
        if not (cursor := page.next_cursor):
            return list(tools.values())
    raise ProtocolError(f"its tool list does not end after {_MAX_PAGES} pages")
