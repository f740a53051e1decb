"""MCP over a pair of pipes."""

import asyncio
import threading
from contextlib import suppress
from typing import Any, Self, TextIO, cast

import anyio
from mcp.server.stdio import stdio_server

from _kit_core.tasks import cancel_and_wait
from agents_kit._api.agent import Agent
from agents_kit._api.handle import runs_of
from agents_kit.service._access import Access
from agents_kit.service._mcp._server import create_server
from agents_kit.service._values import Caller


class _Lines:
    """A pipe's lines. The SDK's own reader cannot be cancelled, so it would keep a signal from ending us."""

    def __init__(self, pipe: TextIO) -> None:
        self.has_ended = False
        self._lines: asyncio.Queue[str] = asyncio.Queue()
        arguments = (pipe, asyncio.get_running_loop())
        threading.Thread(target=self._read, args=arguments, name="agents-kit stdin", daemon=True).start()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        if line := await self._lines.get():
            return line
        self.has_ended = True
        raise StopAsyncIteration

    def _read(self, pipe: TextIO, loop: asyncio.AbstractEventLoop) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            with suppress(OSError), pipe:
                for line in pipe:
                    loop.call_soon_threadsafe(self._lines.put_nowait, line)
            loop.call_soon_threadsafe(self._lines.put_nowait, "")


async def serve_stdio(agent: Agent, caller: Caller, incoming: TextIO, outgoing: TextIO) -> None:
    """Serve one client, until it closes its end or the agent has shut down."""
    lifecycle = runs_of(agent).lifecycle
    serving = asyncio.create_task(_serve(Access(agent, caller), _Lines(incoming), outgoing))
    retiring = asyncio.create_task(lifecycle.retiring.wait())
    try:
        await asyncio.wait([serving, retiring], return_when=asyncio.FIRST_COMPLETED)
        if serving.done():
            serving.result()
        elif lifecycle.shutdown:  # The calls that drain still get their answers.
            await asyncio.wait([lifecycle.shutdown])
    finally:
        await cancel_and_wait(serving, retiring)


async def _serve(access: Access, lines: _Lines, outgoing: TextIO) -> None:
    server = create_server(access, lambda _: not lines.has_ended)
    try:
        async with stdio_server(cast(Any, lines), anyio.wrap_file(outgoing)) as (reader, writer):
            await server.run(reader, writer, server.create_initialization_options())
    except* BrokenPipeError:
        pass  # The client has gone.
