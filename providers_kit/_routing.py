"""Finds the server and the bare model name that a selector stands for."""

from typing import TYPE_CHECKING

from _kit_core.errors import InvalidConfigError
from providers_kit._config import ServerConfig
from providers_kit._server import Server
from providers_kit._vendors import config_from_env, keys_in, split_selector
from providers_kit.transport._credentials import long_enough
from providers_kit.transport._pool import Pool

if TYPE_CHECKING:
    from providers_kit.local import LocalOllama

LOCAL = "local"


class OneServer:
    """Every selector is a model of one configured server."""

    def __init__(self, config: ServerConfig, pool: Pool) -> None:
        self._server = Server(config, pool)

    async def find(self, selector: str) -> tuple[Server, str]:
        model = selector.removeprefix(f"{self._server.name}/")
        if not model.strip():
            raise InvalidConfigError(f"No model was named. Pass one that {self._server.name} serves.")
        return self._server, model

    async def listed(self) -> tuple[Server, str]:
        """The server whose models are listed, and the prefix of their selectors."""
        return self._server, ""

    def secrets(self) -> frozenset[str]:
        return self._server.endpoint.credentials.secrets()

    async def close(self) -> None:
        """Nothing was started."""


class ByVendor:
    """Selectors are `provider/model` or `local`, and each server is made when it is first needed."""

    def __init__(self, default: str | None, pool: Pool) -> None:
        self._default = default if default == LOCAL else split_selector(default)[0] if default else "ollama"
        self._pool = pool
        self._keys = long_enough(keys_in(pool.env))
        self._servers: dict[str, Server] = {}
        self._local: LocalOllama | None = None
        self._local_url = ""

    async def find(self, selector: str) -> tuple[Server, str]:
        if selector == LOCAL:
            return await self._start_local()
        vendor, model = split_selector(selector)
        return self._server(vendor), model

    async def listed(self) -> tuple[Server, str]:
        server = (await self._start_local())[0] if self._default == LOCAL else self._server(self._default)
        return server, f"{server.name}/"

    def secrets(self) -> frozenset[str]:
        return self._keys.union(*(server.endpoint.credentials.secrets() for server in self._servers.values()))

    async def close(self) -> None:
        if self._local is not None:
            await self._local.close()

    def _server(self, vendor: str) -> Server:
        if vendor not in self._servers:
            self._servers[vendor] = Server(config_from_env(vendor, self._pool.env), self._pool)
        return self._servers[vendor]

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
