"""HTTP with an OpenCode server, which we start on loopback behind a password, or which already runs."""

import asyncio
import json
import re
from base64 import b64encode
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import aiohttp

from _kit_core.errors import IntegrationError, InvalidConfigError, KitError, NotFoundError
from agents_kit.config import OpenCodeConfig
from agents_kit.runtimes.native._link import Link, as_protocol_error
from providers_kit.transport._frames import Frame, FrameDecoder

_LISTENING = re.compile(rb"listening on (http://127\.0\.0\.1:\d+)")
_SERVE = ("serve", "--hostname", "127.0.0.1", "--port", "0", "--no-mdns")


class OpenCodeLink(Link):
    program = "OpenCode"
    package = "opencode-ai"

    def __init__(self, config: OpenCodeConfig, env: Mapping[str, str], password: str | None) -> None:
        super().__init__(config)
        self._config = config
        self._env = env
        self._url = (config.url or "").rstrip("/")
        login = b64encode(f"{config.username}:{password}".encode()).decode()
        self._headers = {"authorization": f"Basic {login}"} if password else {}

    async def _serve(self) -> None:
        # Each turn holds a connection for its events, so a limit could starve the requests that end it.
        connector = aiohttp.TCPConnector(limit=0, force_close=True)
        async with aiohttp.ClientSession(
            connector=connector, headers=self._headers, timeout=aiohttp.ClientTimeout()
        ) as self._http:
            if self._url:
                self._ready.set_result(None)
                await asyncio.Event().wait()
            async with self._launched([*self._config.command, *_SERVE], self._env) as process:
                assert process.stdout
                output = b""
                while chunk := await process.stdout.read(2**16):
                    output = output[-256:] + chunk
                    if not self._url and (found := _LISTENING.search(output.rpartition(b"\n")[0])):
                        self._url = found[1].decode()
                        self._ready.set_result(None)

    async def request(self, method: str, path: str, directory: str, body: Any = None) -> Any:
        try:
            async with (
                asyncio.timeout(self.timeout),
                self._exchange(method, path, directory, body) as response,
            ):
                content = await response.read()
        except TimeoutError:
            self.fail(self.too_slow(f"answer {path}"))
            raise self.failure.result() from None
        with as_protocol_error(self.program):
            return json.loads(content or b"null")

    async def events(self, directory: str) -> AsyncIterator[Frame]:
        decoder = FrameDecoder()
        async with self._exchange("GET", "/event", directory, None) as response:
            async for chunk in response.content.iter_any():
                with as_protocol_error(self.program):
                    frames = list(decoder.feed(chunk))
                for frame in frames:
                    yield frame
        raise await self._lost(ConnectionError("the event stream ended"))

    @asynccontextmanager
    async def _exchange(
        self, method: str, path: str, directory: str, body: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        if self.failure.done():
            raise self.failure.result()
        query = {"directory": directory}
        try:
            async with self._http.request(
                method, self._url + path, params=query, json=body, allow_redirects=False
            ) as response:
                if response.status == 401:
                    raise InvalidConfigError(
                        "OpenCode refused the login.", "Give OpenCodeConfig its password."
                    )
                if response.status >= 300:
                    kind = NotFoundError if response.status == 404 else IntegrationError
                    words = " ".join((await response.text(errors="replace")).split())
                    raise kind(
                        f"OpenCode answered {path} with {response.status}: {words}",
                        "Mend that, then try again.",
                    )
                yield response
        except aiohttp.ClientError as error:
            raise await self._lost(error) from None

    async def _lost(self, error: Exception) -> KitError:
        """Why a connection broke. If our program died, its last words say more, and take a moment."""
        if self._config.url:
            return self.unreachable(error)
        await asyncio.wait([self.failure], timeout=min(2, self.timeout))
        self.fail(self.unreachable(error))
        return self.failure.result()
