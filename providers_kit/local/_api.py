"""The part of Ollama's HTTP API that set-up needs."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Self

import httpx

from _kit_core.errors import IntegrationError


class Api:
    """Every fault, of the network or reported by the server, is an `IntegrationError`."""

    def __init__(self, client: httpx.AsyncClient) -> None:
        self._client = client

    @classmethod
    @asynccontextmanager
    async def connect(cls, url: str) -> AsyncIterator[Self]:
        direct = httpx.URL(url).host in ("127.0.0.1", "localhost", "::1")  # Never through a proxy.
        client = await asyncio.to_thread(
            httpx.AsyncClient,
            base_url=url,
            trust_env=not direct,
            verify=url.startswith("https"),  # Plain HTTP need not wait for certificates to load.
            timeout=httpx.Timeout(600, connect=5),
        )
        async with client:
            yield cls(client)

    async def answers(self) -> bool:
        """Whether an Ollama, and not something else, listens here."""
        try:
            return "version" in await self.call("GET", "/api/version", timeout=5)
        except IntegrationError:
            return False

    async def has(self, path: str) -> bool:
        with _translated():
            return (await self._client.head(path)).is_success

    async def call(self, method: str, path: str, **request: Any) -> dict[str, Any]:
        with _translated():
            response = await self._client.request(method, path, **request)
            return _checked(response, response.text)

    async def stream(self, path: str, body: dict[str, Any]) -> AsyncGenerator[dict[str, Any]]:
        """The progress reports of a long task, which must end in success."""
        report: dict[str, Any] = {}
        with _translated():
            async with self._client.stream("POST", path, json=body) as response:
                async for line in response.aiter_lines():
                    report = _checked(response, line) or report
                    yield report
        if report.get("status") != "success":
            raise IntegrationError("Ollama stopped before it had finished")


def _checked(response: httpx.Response, text: str) -> dict[str, Any]:
    try:
        body = json.loads(text.strip() or "{}")
    except ValueError:
        body = None
    if isinstance(body, dict) and "error" in body:
        raise IntegrationError(str(body["error"]))
    if not isinstance(body, dict) or not response.is_success:
        raise IntegrationError(f"Ollama gave an unexpected answer, with status {response.status_code}")
    return body


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except httpx.HTTPError as error:
        raise IntegrationError(f"Ollama did not answer: {str(error) or type(error).__name__}") from error
