"""A model's window comes from its server, else from the catalogue, else from its family."""

import subprocess
import sys

import pytest

from providers_kit import GeminiConfig, GrokConfig
from tests.providers.hosted import Claude
from tests.providers.server import Raw, ask
from tests.providers.vendors import ANTHROPIC, CHAT, RESPONSES, says


async def test_claude_is_asked_once_what_its_models_take(connect):
    provider, server = await connect(Claude(), says())
    windows = [
        (await provider.model_info(name)).context_window for name in ("claude-opus-5-5", "claude-haiku-4-5")
    ]
    await ask(provider, model="claude-opus-5-5", thinking="off")
    assert (windows, len(server.seen), server.refused) == ([1_000_000, 199_000], 2, [])


@pytest.mark.parametrize(
    ("vendor", "config", "model", "window"),
    [
        (ANTHROPIC, None, "claude-sonnet-5-5", 1_000_000),
        (ANTHROPIC, None, "claude-unheard-of", 200_000),
        (CHAT, None, "gpt-4o", 128_000),
        (CHAT, None, "gpt-6-sol", 1_050_000),
        (CHAT, GeminiConfig, "gemini-3.1-pro-preview", 1_048_576),
        (RESPONSES, GrokConfig, "grok-4.5", 500_000),
    ],
)
async def test_a_server_that_does_not_tell_is_no_fault(connect, vendor, config, model, window):
    provider, server = await connect(vendor, config=config)
    server.routes["/v1/models?limit=1000"] = lambda _: Raw(b"<html>", 500)
    assert (await provider.model_info(model)).context_window == window


async def test_a_compatible_server_elsewhere_is_asked_for_its_window(connect, listen, bare_env):
    proxy, address = await listen(CHAT), "http://models.invalid/v1"
    proxy.routes[f"{address}/models"] = {"data": [{"id": "gpt-4o", "max_model_len": 32_768}]}
    bare_env.setenv("HTTP_PROXY", proxy.url)
    provider, _ = await connect(CHAT, base_url=address)
    assert (await provider.model_info("gpt-4o")).context_window == 32_768


def test_a_model_on_this_machine_loads_neither_the_catalogue_nor_the_image_library():
    script = (
        "import asyncio, sys; from providers_kit import *\n"
        "config = ProviderConfig(kind=OpenAIConfig(base_url='http://127.0.0.1:1'))\n"
        "asyncio.run(Provider.from_config(config).model_info('mine'))\n"
        "assert not {'genai_prices', 'PIL'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
