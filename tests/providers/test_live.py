"""All four wire formats against a real Ollama, which serves them all."""

import pytest

from agents_kit import ContextOverflowError, NotFoundError
from providers_kit import Provider, RequestOptions, Text, ToolMessage, ToolSpec
from tests.providers.server import ask, user

pytestmark = pytest.mark.live

WEATHER = ToolSpec(
    name="get_weather",
    description="Get the weather in a city.",
    parameters={"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
)


@pytest.fixture
async def provider(ollama, bare_env):
    bare_env.setenv("OLLAMA_HOST", ollama.url)
    bare_env.setenv("OPENAI_BASE_URL", f"{ollama.url}/v1")
    bare_env.setenv("ANTHROPIC_BASE_URL", ollama.url)
    async with Provider.from_env() as provider:
        yield provider


@pytest.mark.parametrize("wire", ["ollama", "openai", "openai-responses", "anthropic"])
async def test_a_tool_call_and_its_result(provider, ollama, wire):
    options = RequestOptions(temperature=0, max_output_tokens=48)
    settings = {
        "model": f"{wire}/{ollama.model}",
        "tools": [WEATHER],
        "options": options,
        "context_window": 4096,
    }
    question = user("What is the weather in Paris?")
    reply = await ask(provider, question, **settings)
    (call,) = reply.tool_calls
    assert (call.name, reply.stop_reason) == ("get_weather", "tool_use")
    assert "paris" in call.arguments["city"].lower()
    assert reply.usage.input_tokens > 0 < reply.usage.output_tokens
    result = ToolMessage(call_id=call.id, name=call.name, content=(Text(text="17 degrees"),))
    assert "17" in (await ask(provider, question, reply, result, **settings)).text


async def test_the_server_refuses_a_prompt_that_the_estimate_let_through(provider, ollama):
    with pytest.raises(ContextOverflowError, match="answered 400"):
        await ask(
            provider, user("q z x j " * 1500), model=f"ollama/{ollama.model}", tools=(), context_window=4096
        )


async def test_models_are_listed_and_a_missing_one_is_named(provider, ollama):
    (info,) = [info for info in await provider.list_models() if ollama.model in info.selector]
    assert (info.context_window, info.supports_tools) == (8192, True)
    with pytest.raises(NotFoundError, match="ollama pull absent"):
        await ask(provider, model="ollama/absent")


async def test_local_uses_the_ollama_that_is_running(provider, ollama):
    reply = await ask(
        provider, model="local", tools=(), context_window=4096, options=RequestOptions(max_output_tokens=2)
    )
    assert (reply.model, reply.stop_reason) == (f"ollama/{ollama.model}", "length")
