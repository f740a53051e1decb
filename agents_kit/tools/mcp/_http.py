"""The HTTP transport: its login, and a record of what came of each request, which the SDK's errors omit."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Self

import httpx2
from mcp.client.oauth import (
    AuthorizationRequiredError,
    BrowserAuth,
    Challenge,
    FileOAuthStore,
    OAuthApp,
    UserAuth,
    authorize_in_browser,
)
from mcp.client.streamable_http import streamable_http_client

from _kit_core.folders import mcp_logins_folder
from agents_kit.tools.mcp._server import Server

_MAX_EVENT_BYTES = 64 * 2**20
"""The SDK's 1 MiB is less than a screenshot."""


@dataclass
class Exchange:
    """The response to the latest try of a request. Over stdio it stays empty."""

    in_background: bool = False
    """Whether nobody waits for the request."""
    status: int | None = None
    media_type: str = ""
    retry_after: str = ""

    @contextmanager
    def watched(self) -> Iterator[Self]:
        """Record the requests of this task. The SDK sends each one in the context of its caller."""
        token = _current_exchange.set(self)
        try:
            yield self
        finally:
            _current_exchange.reset(token)


_current_exchange: ContextVar[Exchange | None] = ContextVar("MCP exchange", default=None)


@asynccontextmanager
async def http_transport(server: Server, auth: httpx2.Auth | None) -> AsyncIterator[Any]:
    async def note_credentials(request: httpx2.Request) -> None:
        for name, value in request.headers.items():
            if not name.startswith("mcp-") and server.note_credential(name, value):
                await _note_refresh_token(server, auth)

    http = await asyncio.to_thread(  # Loading certificates blocks.
        httpx2.AsyncClient,
        headers=server.headers,
        auth=auth,
        timeout=httpx2.Timeout(30, read=None),
        event_hooks={"request": [_note_try, note_credentials], "response": [_note_response]},
    )
    transport = streamable_http_client(
        server.url, http_client=http, keep_open_on_network_error=True, max_sse_event_size=_MAX_EVENT_BYTES
    )
    async with http, transport as streams:
        yield streams


async def _note_refresh_token(server: Server, auth: httpx2.Auth | None) -> None:
    """A server that issues its own tokens knows this one too."""
    login = auth.for_server(server.url) if isinstance(auth, BrowserAuth) else auth
    if isinstance(login, UserAuth) and (tokens := await login.get_tokens()) and tokens.refresh_token:
        server.note_credential("refresh_token", tokens.refresh_token)


async def _note_try(request: httpx2.Request) -> None:
    if exchange := _exchange_of(request):
        exchange.status = None  # A 401 before a new login says nothing of the try after it.


async def _note_response(response: httpx2.Response) -> None:
    if exchange := _exchange_of(response.request):
        exchange.status = response.status_code
        exchange.media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
        exchange.retry_after = response.headers.get("retry-after", "")


def _exchange_of(request: httpx2.Request) -> Exchange | None:
    """Answers to a server's questions, and resumed streams, share the context of a call that is under way."""
    return _current_exchange.get() if request.extensions.get("mcp.message_kind") == "request" else None


class Login:
    """The credentials of one connection, and time limits that stand still while the user logs in.

    `auth="oauth"` is the SDK's OAuth client, with its tokens in a file of the user's and in no agent's store.
    """

    def __init__(self, server: Server) -> None:
        self.auth = self._oauth(server.url) if isinstance(server.auth, str) else server.auth
        self._limits: dict[asyncio.Timeout, float] = {}
        self._in_browser = False

    @asynccontextmanager
    async def timeout(self, seconds: float) -> AsyncIterator[None]:
        async with asyncio.timeout(None if self._in_browser else seconds) as limit:
            self._limits[limit] = seconds
            try:
                yield
            finally:
                del self._limits[limit]

    def _oauth(self, url: str) -> httpx2.Auth:
        store = FileOAuthStore(mcp_logins_folder(), encryption_key=None)
        app = OAuthApp("agents-kit", store=store, authorization_handler=self._log_in)
        return app.auth(url, user_id="local")

    async def _log_in(self, auth: UserAuth, challenge: Challenge | None) -> None:
        if (exchange := _current_exchange.get()) and exchange.in_background:
            raise AuthorizationRequiredError  # No browser opens out of the blue.
        self._set_in_browser(True)
        try:
            await authorize_in_browser(auth, challenge)
        finally:
            self._set_in_browser(False)

    def _set_in_browser(self, in_browser: bool) -> None:
        self._in_browser = in_browser
        now = asyncio.get_running_loop().time()
        for limit, seconds in self._limits.items():
            if not limit.expired():
                limit.reschedule(None if in_browser else now + seconds)
