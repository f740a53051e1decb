"""The built-in provider: it finds the server of a selector, and calls it with retries and fallbacks."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from typing import TYPE_CHECKING, Self

from _kit_core.errors import (
    IntegrationError,
    InvalidConfigError,
    NotFoundError,
    ProtocolError,
    UnsupportedError,
)
from _kit_core.tasks import finish
from providers_kit._config import ProviderConfig, ServerConfig, TransportConfig
from providers_kit._protocol import ModelInfo, ModelRequest, Retrying, StreamEvent
from providers_kit._server import Server
from providers_kit._vendors import LOCAL, config_from_env, keys_in, split_selector
from providers_kit.logins._plans import PLANS
from providers_kit.models._prices import Hosting, usual_hosting
from providers_kit.transport._credentials import Login, long_enough
from providers_kit.transport._faults import TransientError, billed, delay_after, usage_of
from providers_kit.transport._pool import Pool

if TYPE_CHECKING:
    from providers_kit.local import LocalOllama


_WORTH_A_FALLBACK = (IntegrationError, ProtocolError, NotFoundError, UnsupportedError, InvalidConfigError)


class Provider:
    """A `ProviderBackend` over HTTP. Make one with `from_env` or `from_config`; neither does any I/O."""

    def __init__(self, pool: Pool, *, only: ServerConfig | None = None, default: str | None = None) -> None:
        self._pool = pool
        self._only = Server(only, pool) if only else None
        """Serves every selector. Without it, each vendor's server is made when it is first needed."""
        self._default = default if default == LOCAL else split_selector(default)[0] if default else "ollama"
        self._keys = long_enough(keys_in(pool.env))
        self._servers: dict[str, Server] = {}
        self._local: LocalOllama | None = None
        self._local_url = ""

    @classmethod
    def from_config(cls, config: ProviderConfig) -> Self:
        """A provider for one server, which takes that server's own model names."""
        return cls(Pool(config.transport), only=config.kind)

    @classmethod
    def from_env(cls, *, model: str | None = None, transport: TransportConfig | None = None) -> Self:
        """A provider for every vendor, which takes `provider/model` selectors and `local`.

        Keys and addresses are read from the environment now. `model` picks the vendor for `list_models`.
        """
        return cls(Pool(transport), default=model)

    async def stream(self, request: ModelRequest) -> AsyncGenerator[StreamEvent, None]:
        """Make one model call. After a `Retrying` event the reply starts again from nothing."""
        fallbacks = [name for name in request.options.fallback_models if name != request.model]
        attempt = 1
        while True:
            self._pool.check_open()
            try:
                server, model = await self._find(request.model)
                async with aclosing(server.attempt(replace(request, model=model))) as events:
                    async for event in events:
                        yield event
                return
            except _WORTH_A_FALLBACK as error:
                if isinstance(error, TransientError) and attempt <= self._pool.config.max_retries:
                    delay = delay_after(attempt, error, self._pool.config)
                    retry = Retrying(attempt, delay, error.reason, usage=error.usage)
                elif fallbacks:
                    # The window that was planned for belongs to the model that failed.
                    request = replace(request, model=fallbacks.pop(0), context_window=None)
                    retry = Retrying(attempt, 0, str(error), fallback=request.model, usage=usage_of(error))
                elif isinstance(error, TransientError):
                    raise billed(error.after(attempt), error.usage) from None
                else:
                    raise
            attempt = 1 if retry.fallback else attempt + 1
            yield retry
            await asyncio.sleep(retry.delay)

    async def model_info(self, model: str) -> ModelInfo:
        """What is known about a model. A server that is down or lacks it is reported by `stream`."""
        self._pool.check_open()
        server, name = await self._find(model)
        return (await server.model_info(name)).model_copy(update={"selector": model})

    async def list_models(self) -> list[ModelInfo]:
        """The models of its one server, or of the vendor that `from_env` was given, ordered by selector.

        Without either, they are Ollama's.
        """
        self._pool.check_open()
        server, prefix = await self._listed()
        models = sorted(await server.list_models(), key=lambda info: info.selector)
        return [info.model_copy(update={"selector": prefix + info.selector}) for info in models]

    def hosting_of(self, selector: str) -> Hosting | None:
        """Which server a model is on, which decides its price. `None` if that is unknown.

        A provider that wraps this one forwards the call, to keep the prices. Only the kit reads the result.
        """
        if self._only:
            return Hosting(self._only.endpoint.config, selector.removeprefix(f"{self._only.name}/"))
        try:
            vendor, model = split_selector(selector)
            return Hosting(self._server(vendor).endpoint.config, model)
        except InvalidConfigError:  # The call itself reports that.
            return usual_hosting(selector)

    def secrets(self) -> frozenset[str]:
        """The credentials that are configured or in use, for keeping them out of what is stored."""
        if self._only:
            return self._only.endpoint.credentials.secrets()
        return self._keys.union(*(server.endpoint.credentials.secrets() for server in self._servers.values()))

    async def close(self) -> None:
        """End the calls in progress, and stop an Ollama that was started for the model `"local"`."""
        await finish(self._close())

    async def _close(self) -> None:
        try:
            await self._pool.close()
        finally:
            if self._local is not None:
                await self._local.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _find(self, selector: str) -> tuple[Server, str]:
        """The server of a selector, and the model's name there."""
        if self._only:
            model = selector.removeprefix(f"{self._only.name}/")
            if not model.strip():
                raise InvalidConfigError("No model was named.", f"Pass one that {self._only.name} serves.")
            return self._only, model
        if selector == LOCAL:
            return await self._start_local()
        vendor, model = split_selector(selector)
        return self._server(vendor), model

    async def _listed(self) -> tuple[Server, str]:
        """The server whose models are listed, and the prefix of their selectors."""
        if self._only:
            return self._only, ""
        server = (await self._start_local())[0] if self._default == LOCAL else self._server(self._default)
        return server, f"{server.name}/"

    def _server(self, vendor: str) -> Server:
        if vendor not in self._servers:
            config = config_from_env(vendor, self._pool.env)
            self._servers[vendor] = Server(config, self._pool, self._login_for(config))
        return self._servers[vendor]

    def _login_for(self, config: ServerConfig) -> Login | None:
        """A key wins over a login."""
        if config.name not in PLANS or config.api_key:
            return None
        from providers_kit.logins._session import Session

        return Session(PLANS[config.name], config.base_url, self._pool)

    async def _start_local(self) -> tuple[Server, str]:
        """Asked at every call, since a server that died is started again at another address."""
        if self._local is None:
            from providers_kit.local import LocalOllama

            self._local = LocalOllama()
        base_url, model = await self._local.start()
        if base_url != self._local_url:
            config = config_from_env("ollama", self._pool.env, base_url=base_url)
            # It is now this provider's Ollama, so that the models it lists can be selected.
            self._servers["ollama"], self._local_url = Server(config, self._pool), base_url
        return self._servers["ollama"], model
