"""The `ollama` package, which manages models. Chat does not use it."""

import asyncio
from typing import TYPE_CHECKING, Any

from _kit_core.errors import InvalidConfigError

if TYPE_CHECKING:
    from ollama import AsyncClient


async def ollama_client(url: str, **httpx_options: Any) -> "AsyncClient":
    def make() -> "AsyncClient":
        try:
            from ollama import AsyncClient  # It is slow, and builds a client from the environment.
        except Exception as error:  # The message may quote a proxy's password.
            raise InvalidConfigError(
                f"The ollama package cannot be loaded ({type(error).__name__}).",
                "Check OLLAMA_HOST, SSL_CERT_FILE, and proxy variables such as ALL_PROXY and NO_PROXY.",
            ) from None
        return AsyncClient(url, follow_redirects=False, **httpx_options)

    return await asyncio.to_thread(make)
