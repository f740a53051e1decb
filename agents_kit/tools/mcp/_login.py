"""`auth="oauth"`: the SDK's OAuth client, with its tokens in a file of the user's and in no agent's store."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx2
from mcp.client.oauth import (
    AuthorizationRequiredError,
    Challenge,
    FileOAuthStore,
    OAuthApp,
    UserAuth,
    authorize_in_browser,
)
from platformdirs import user_data_path

from agents_kit.tools.mcp._http import current_exchange
from agents_kit.tools.mcp._server import Server


class Login:
    """The credentials of one connection, and time limits that stand still while the user logs in."""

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
        folder = user_data_path("agents-kit", appauthor=False) / "mcp-logins"
        store = FileOAuthStore(folder, encryption_key=None)
        app = OAuthApp("agents-kit", store=store, authorization_handler=self._log_in)
        return app.auth(url, user_id="local")

    async def _log_in(self, auth: UserAuth, challenge: Challenge | None) -> None:
        if (exchange := current_exchange.get()) and exchange.in_background:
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
