import logging
import os

import pytest

from providers_kit import Provider, ProviderConfig, TransportConfig
from tests.providers.server import Server
from tests.providers.vendors import VENDORS


@pytest.fixture
def bare_env(monkeypatch):
    """An environment with no keys, addresses or proxies of the machine's own."""
    for name in list(os.environ):
        if name.upper().endswith(("_PROXY", "_API_KEY", "_BASE_URL", "_CA_BUNDLE")) or name.startswith(
            "OLLAMA_"
        ):
            monkeypatch.delenv(name)
    return monkeypatch


@pytest.fixture
def told(caplog):
    """Gives the warnings that the user has had so far."""
    return lambda: [record.getMessage() for record in caplog.records if record.levelno == logging.WARNING]


@pytest.fixture(params=VENDORS, ids=lambda vendor: type(vendor).__name__)
def vendor(request):
    return request.param


@pytest.fixture
async def listen(bare_env):
    """Starts servers, and fails the test if one of them saw a request that its vendor refuses."""
    servers = []

    async def start(vendor, *steps, tls=None):
        servers.append(server := Server(vendor, steps))
        await server.start(tls)
        return server

    yield start
    for server in servers:
        await server.close()
        assert not server.violations


@pytest.fixture
async def connect(listen):
    """Gives a provider and the server behind it."""
    providers = []

    async def make(vendor, *steps, config=None, transport=None, tls=None, **settings):
        server = await listen(vendor, *steps, tls=tls)
        kind = (config or vendor.config)(
            **{"base_url": server.url + vendor.base, "api_key": "sk-test-key", **settings}
        )
        transport = TransportConfig(**{"retry_delay": 0, **(transport or {})})
        providers.append(Provider.from_config(ProviderConfig(kind=kind, transport=transport)))
        return providers[-1], server

    yield make
    for provider in providers:
        await provider.close()
