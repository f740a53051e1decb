"""The calls to Ollama that set-up makes."""

import asyncio
import hashlib
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import httpx

from _kit_core.errors import IntegrationError
from providers_kit.transport._ollama_package import import_ollama

if TYPE_CHECKING:
    from ollama import AsyncClient, ProgressResponse


@asynccontextmanager
async def connect(url: str) -> AsyncIterator["AsyncClient"]:
    await import_ollama()
    from ollama import AsyncClient

    async with await asyncio.to_thread(AsyncClient, url, follow_redirects=False, **_options(url)) as client:
        yield client


def _options(url: str) -> dict[str, Any]:
    address = httpx.URL(url)
    return {
        "auth": (address.username, address.password) if address.userinfo else None,  # The package drops them.
        "trust_env": address.host not in ("127.0.0.1", "localhost", "::1"),  # Never through a proxy.
        "verify": address.scheme == "https",  # Plain HTTP need not wait for certificates to load.
        "timeout": httpx.Timeout(600, connect=5),
    }


@contextmanager
def typed_errors() -> Iterator[None]:
    """Every fault, of the network or reported by the server, is an `IntegrationError`."""
    from ollama import ResponseError

    try:
        yield
    except ResponseError as error:
        raise IntegrationError(f"{error.error or error.status_code}"[:400]) from error
    except (httpx.HTTPError, ConnectionError) as error:
        raise IntegrationError(f"Ollama did not answer: {str(error) or type(error).__name__}") from error
    except (ValueError, TypeError, AttributeError) as error:  # It is not JSON, or has another shape.
        raise IntegrationError("Ollama gave an unexpected answer") from error


async def answers(client: "AsyncClient") -> bool:
    """Whether an Ollama, and not something else, listens there."""
    try:
        with typed_errors():
            await asyncio.wait_for(client.list(), 5)
    except (IntegrationError, TimeoutError):
        return False
    return True


async def follow(
    reports: AsyncIterator["ProgressResponse"], on_report: Callable[["ProgressResponse"], None] | None = None
) -> None:
    """Wait for a long task, which must end in success."""
    status = None
    with typed_errors():
        async with aclosing(cast("AsyncGenerator[ProgressResponse]", reports)):
            async for report in reports:
                status = report.status
                if on_report:
                    on_report(report)
    if status != "success":
        raise IntegrationError("Ollama stopped before it had finished")


async def upload(url: str, path: Path) -> str:
    """Give the server a file, and return its digest.

    An interrupted import may have left it there, and the package's `create_blob` would then always fail.
    """
    checksum = hashlib.sha256()
    async for chunk in _chunks(path):
        await asyncio.to_thread(checksum.update, chunk)
    digest = f"sha256:{checksum.hexdigest()}"
    with typed_errors():
        async with await asyncio.to_thread(httpx.AsyncClient, base_url=url, **_options(url)) as client:
            if not (await client.head(f"/api/blobs/{digest}")).is_success:
                response = await client.post(f"/api/blobs/{digest}", content=_chunks(path))
                if not response.is_success:
                    raise IntegrationError(f"it answered {response.status_code}: {response.text:.400}")
    return digest


async def _chunks(path: Path) -> AsyncIterator[bytes]:
    with await asyncio.to_thread(path.open, "rb") as file:
        while chunk := await asyncio.to_thread(file.read, 1 << 20):
            yield chunk
