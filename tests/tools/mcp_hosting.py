"""Serves the shop on loopback or stdio, in either protocol era."""

import asyncio
import socket
import sys
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext

import pytest
import uvicorn
from starlette.responses import Response

from tests.support.waiting import until
from tests.tools import shop_mcp_server

ERAS = ["modern", "legacy"]
both_eras = pytest.mark.parametrize("era", ERAS)
both_transports = pytest.mark.parametrize("transport", ["http", "stdio"])


class Gateway:
    """Stands before an SDK app. It hides the modern protocol if told to, and answers calls from `faults`."""

    def __init__(self, era):
        self.era = era
        self.app = self.url = None
        self.faults = []
        self.methods = []
        self.subscriptions = []

    async def __call__(self, scope, receive, send):
        if scope["type"] != "http" or (scope["method"], scope["path"]) != ("POST", "/mcp"):
            return await self.app(scope, receive, send)
        first = [await receive()]
        while not first[-1].get("body") or first[-1].get("more_body"):
            first.append(await receive())
        body = b"".join(part["body"] for part in first)
        method = body.partition(b'"method":"')[2].partition(b'"')[0].decode()
        self.methods.append(method)

        async def replay():
            return first.pop(0) if first else await receive()

        app = self.app
        if method == "server/discover" and self.era == "legacy":
            app = Response(status_code=400)
        elif method == "tools/call" and self.faults:
            app = self.faults.pop(0)
        elif method == "subscriptions/listen":
            self.subscriptions.append(asyncio.current_task())
        return await app(scope, replay, send)


@asynccontextmanager
async def on_loopback(era, make_server):
    gateway = Gateway(era)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        gateway.url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        gateway.app = make_server(gateway.url).streamable_http_app()
        config = uvicorn.Config(gateway, log_config=None, interface="asgi3", timeout_graceful_shutdown=0)
        server = uvicorn.Server(config)
        server.capture_signals = nullcontext
        serving = asyncio.create_task(server.serve([listener]))
        try:
            await until(lambda: server.started)
            yield gateway
        finally:
            server.should_exit = True
            await serving


class Shops:
    def __init__(self, stack, log):
        self._stack = stack
        self._log = log

    @property
    def effects(self):
        return self._log.read_text().splitlines() if self._log.exists() else []

    async def http(self, era, make=None, **options):
        make = make or (lambda url, log: shop_mcp_server.shop(log, **options))
        return await self._stack.enter_async_context(on_loopback(era, lambda url: make(url, self._log)))

    async def address(self, era, transport="http"):
        if transport == "stdio":
            return [sys.executable, shop_mcp_server.__file__, era, str(self._log)]
        return (await self.http(era)).url


@asynccontextmanager
async def open_shops(log):
    async with AsyncExitStack() as stack:
        yield Shops(stack, log)
