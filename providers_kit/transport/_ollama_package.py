"""The `ollama` package, which manages models. Chat does not use it."""

import asyncio
import importlib

from _kit_core.errors import InvalidConfigError


async def import_ollama() -> None:
    """It is slow to load, and builds a client from the environment as it does."""
    try:
        await asyncio.to_thread(importlib.import_module, "ollama")
    except Exception as error:  # The message may quote a proxy's password.
        raise InvalidConfigError(
            f"The ollama package cannot be loaded ({type(error).__name__}).",
            "Check OLLAMA_HOST, SSL_CERT_FILE, and proxy variables such as ALL_PROXY and NO_PROXY.",
        ) from None
