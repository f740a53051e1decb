"""The connections of one provider or embedder, with the proxy and CA settings of its environment."""

import asyncio
import importlib
import os
import ssl
from collections.abc import AsyncGenerator, Mapping
from typing import TYPE_CHECKING
from urllib.parse import SplitResult

from _kit_core.errors import ClosedError, InvalidConfigError
from _kit_core.loops import PerLoop
from providers_kit._config import TransportConfig

if TYPE_CHECKING:
    from aiohttp import ClientResponse, ClientSession


_CA_FILE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


class Pool:
    """Opens nothing, and does not import the HTTP client, until the first request."""

    def __init__(self, config: TransportConfig | None) -> None:
        self.config = config or TransportConfig()
        self.env = dict(os.environ)
        self.responses: set[ClientResponse] = set()
        self._closed = False
        self._sessions: dict[asyncio.AbstractEventLoop, ClientSession] = {}
        """A session works only on the loop that made it."""
        self._scopes: dict[asyncio.AbstractEventLoop, AsyncGenerator[ClientSession, None]] = {}
        self._tls: ssl.SSLContext | None = None
        self._opening, self._loading_tls = PerLoop(asyncio.Lock), PerLoop(asyncio.Lock)

    def check_open(self) -> None:
        if self._closed:
            raise ClosedError("This provider or embedder is closed.", "Make a new one.")

    async def prepare(self, *, with_tls: bool) -> None:
        """Load what the first request needs. Reading certificates frees the GIL, so the import goes on."""
        if with_tls and self._tls is None:
            # A fault is raised again where the part is used.
            await asyncio.gather(self.tls(), self.session(), return_exceptions=True)
        await self.session()

    async def session(self) -> "ClientSession":
        self.check_open()
        if (loop := asyncio.get_running_loop()) not in self._sessions:
            async with self._opening.get():
                if loop not in self._sessions:
                    await asyncio.to_thread(importlib.import_module, "aiohttp")
                    self.check_open()
                    self._scopes[loop] = self._session_scope(loop)
                    self._sessions[loop] = await anext(self._scopes[loop])
        return self._sessions[loop]

    async def tls(self) -> ssl.SSLContext:
        if self._tls is None:
            async with self._loading_tls.get():
                self._tls = self._tls or await asyncio.to_thread(tls_context, self.env)
        return self._tls

    def proxy_for(self, url: SplitResult) -> str | None:
        proxy = self._variable(f"{url.scheme}_proxy") or self._variable("all_proxy")
        if not proxy or _is_exempt(url, self._variable("no_proxy")):
            return None
        if "://" in proxy and not proxy.startswith(("http://", "https://")):
            raise InvalidConfigError(
                "Only HTTP proxies are supported.",
                f"Set {url.scheme.upper()}_PROXY to one, or add {url.hostname} to NO_PROXY.",
            )
        return proxy if "://" in proxy else f"http://{proxy}"

    async def close(self) -> None:
        self._closed = True
        for response in list(self.responses):
            response.close()
        scope = self._scopes.get(asyncio.get_running_loop())
        self._scopes.clear()  # Each other loop closes its generator once that is dropped.
        if scope is not None:
            await scope.aclose()

    async def _session_scope(self, loop: asyncio.AbstractEventLoop) -> "AsyncGenerator[ClientSession, None]":
        """A generator, because a loop closes those when it ends, even if the program forgot to."""
        import aiohttp

        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"user-agent": "agents-kit"},
        )
        try:
            yield session
        finally:
            self._sessions.pop(loop, None)
            self._scopes.pop(loop, None)
            await session.close()

    def _variable(self, name: str) -> str:
        return self.env.get(name, self.env.get(name.upper(), "")).strip()


def _is_exempt(url: SplitResult, no_proxy: str) -> bool:
    """Whether `NO_PROXY` lists the host, its domain or its network."""
    from ipaddress import ip_address, ip_network

    host = url.hostname or ""
    for entry in no_proxy.lower().replace(",", " ").split():
        name = entry.lstrip("*.")
        if entry == "*" or any(f".{form}".endswith(f".{name}") for form in (host, f"{host}:{url.port}")):
            return True
        try:
            if ip_address(host) in ip_network(name.strip("[]"), strict=False):
                return True
        except ValueError:
            continue
    return False


def tls_context(env: Mapping[str, str]) -> ssl.SSLContext:
    variable = next((name for name in _CA_FILE_VARIABLES if env.get(name)), "")
    file, folder = env.get(variable), env.get("SSL_CERT_DIR") or None
    try:
        context = ssl.create_default_context(cafile=file, capath=folder)
    except OSError as error:
        raise InvalidConfigError(
            f"The certificates in {file or folder} cannot be read ({error.strerror}).",
            f"Correct or unset {variable or 'SSL_CERT_DIR'}.",
        ) from None
    if not (file or folder):
        import certifi  # Some builds of Python see none of the system's certificates.

        context.load_verify_locations(certifi.where())
    return context
