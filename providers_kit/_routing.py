"""Finds the adapter and the bare model name that a selector stands for."""

from typing import TYPE_CHECKING, Any

from _kit_core.errors import InvalidConfigError
from providers_kit._config import AnthropicConfig, OllamaConfig, OpenAIConfig, ServerConfig
from providers_kit._vendors import config_from_env, keys_in, split_selector
from providers_kit.transport._credentials import long_enough
from providers_kit.transport._endpoint import Endpoint
from providers_kit.transport._pool import Pool
from providers_kit.wire._adapter import Adapter

if TYPE_CHECKING:
    from providers_kit.local import LocalOllama

LOCAL = "local"


class OneServer:
    """Every selector is a model of one configured server."""

    def __init__(self, config: ServerConfig, pool: Pool) -> None:
        self._adapter = _adapter_for(config, pool)

    async def find(self, selector: str) -> tuple[Adapter[Any], str]:
        model = selector.removeprefix(f"{self._adapter.name}/")
        if not model.strip():
            raise InvalidConfigError(f"No model was named. Pass one that {self._adapter.name} serves.")
        return self._adapter, model

    async def listed(self) -> tuple[Adapter[Any], str]:
        """The adapter whose models are listed, and the prefix of their selectors."""
        return self._adapter, ""

    def secrets(self) -> frozenset[str]:
        return self._adapter.endpoint.credentials.secrets()

    async def close(self) -> None:
        """Nothing was started."""


class ByVendor:
    """Selectors are `provider/model` or `local`, and each adapter is made when it is first needed."""

    def __init__(self, default: str | None, pool: Pool) -> None:
        self._default = default if default == LOCAL else split_selector(default)[0] if default else "ollama"
        self._pool = pool
        self._keys = long_enough(keys_in(pool.env))
        self._adapters: dict[str, Adapter[Any]] = {}
        self._local: LocalOllama | None = None
        self._local_url = ""

    async def find(self, selector: str) -> tuple[Adapter[Any], str]:
        if selector == LOCAL:
            return await self._start_local()
        vendor, model = split_selector(selector)
        return self._adapter(vendor), model

    async def listed(self) -> tuple[Adapter[Any], str]:
        adapter = (await self._start_local())[0] if self._default == LOCAL else self._adapter(self._default)
        return adapter, f"{adapter.name}/"

    def secrets(self) -> frozenset[str]:
        return self._keys.union(
            *(adapter.endpoint.credentials.secrets() for adapter in self._adapters.values())
        )

    async def close(self) -> None:
        if self._local is not None:
            await self._local.close()

    def _adapter(self, vendor: str) -> Adapter[Any]:
        if vendor not in self._adapters:
            self._adapters[vendor] = _adapter_for(config_from_env(vendor, self._pool.env), self._pool)
        return self._adapters[vendor]

    async def _start_local(self) -> tuple[Adapter[Any], str]:
        """Asked at every call, since a server that died is started again at another address."""
        if self._local is None:
            from providers_kit.local import LocalOllama

            self._local = LocalOllama()
        base_url, model = await self._local.start()
        if base_url != self._local_url:
            config = config_from_env("ollama", self._pool.env, base_url=base_url)
            # It is now this provider's Ollama, so that the models it lists can be selected.
            self._adapters["ollama"], self._local_url = _adapter_for(config, self._pool), base_url
        return self._adapters["ollama"], model


def _adapter_for(config: ServerConfig, pool: Pool) -> Adapter[Any]:
    endpoint = Endpoint(config, pool)
    if isinstance(config, OllamaConfig):
        from providers_kit.wire._ollama import OllamaAdapter

        return OllamaAdapter(endpoint, config)
    if isinstance(config, OpenAIConfig):
        from providers_kit.wire._chat import ChatAdapter

        return ChatAdapter(endpoint)
    if isinstance(config, AnthropicConfig):
        from providers_kit.wire._anthropic import AnthropicAdapter

        return AnthropicAdapter(endpoint)
    from providers_kit.wire._responses import ResponsesAdapter

    return ResponsesAdapter(endpoint)
