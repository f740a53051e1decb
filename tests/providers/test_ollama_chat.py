from contextlib import aclosing

import pytest
from pydantic import BaseModel

from agents_kit import ContextOverflowError, NotFoundError, UnsupportedError
from providers_kit import Retrying, TextDelta, ToolSpec, Usage
from tests.providers.server import Raw, ask, events_of, request, user
from tests.providers.vendors import OLLAMA, compact, ndjson, says

CALL = '{"name": "look_up", "arguments": {"word": "a"}}'


class Address(BaseModel):
    city: str


class Person(BaseModel):
    home: Address | None
    friends: list["Person"]


async def test_the_window_that_is_reported_is_the_one_that_is_sent(connect):
    provider, server = await connect(OLLAMA, says(), says(), says(), keep_alive="30m")
    info = await provider.model_info("ollama/test-model")
    assert (info.context_window, info.supports_tools, info.supports_thinking) == (16_384, True, False)
    for window in (None, 50_000, 10**6):
        await ask(provider, context_window=window)
    assert [body["options"]["num_ctx"] for body in server.bodies] == [16_384, 50_000, 131_072]
    assert server.bodies[0]["keep_alive"] == "30m"
    assert [seen.path for seen in server.seen].count("/api/show") == 1


async def test_an_oversized_prompt_is_not_sent(connect):
    provider, server = await connect(OLLAMA, num_ctx=1000)
    with pytest.raises(ContextOverflowError) as raised:
        await ask(provider, user("word " * 1000))
    assert (raised.value.window, server.bodies) == (1000, [])


@pytest.mark.parametrize("read", [502, 1000])
async def test_a_prompt_that_the_server_cut_is_flagged(connect, read):
    provider, _ = await connect(OLLAMA, says(usage=Usage(input_tokens=read)), num_ctx=1000)
    with pytest.raises(ContextOverflowError, match="cut the prompt"):
        await ask(provider, user("word " * 700))


async def test_a_prompt_of_half_the_window_is_not_flagged(connect):
    provider, _ = await connect(OLLAMA, says(usage=Usage(input_tokens=500)), num_ctx=1000)
    assert (await ask(provider, user("word " * 450))).text == "Fine."


@pytest.mark.parametrize(
    "text",
    [
        CALL,
        f"```json\n{CALL}\n```",
        f" <tool_call>[{CALL}]</tool_call>",
        CALL.replace("arguments", "parameters"),
    ],
)
async def test_a_call_written_as_text_is_recovered_and_not_shown(connect, text):
    provider, _ = await connect(OLLAMA, says(text))
    (completed,) = await events_of(provider)
    (call,) = completed.message.content
    assert (call.name, call.arguments, completed.message.stop_reason) == (
        "look_up",
        {"word": "a"},
        "tool_use",
    )


@pytest.mark.parametrize(
    "text",
    [f"Try {CALL}", f"{CALL} would do.", CALL.replace("look_up", "other"), '{"name": "look_up"}', "[", "[]"],
)
async def test_other_json_stays_text(connect, text):
    provider, _ = await connect(OLLAMA, says(text))
    *deltas, completed = await events_of(provider)
    assert (completed.message.text, completed.message.tool_calls) == (text, [])
    assert "".join(delta.text for delta in deltas) == text


@pytest.mark.parametrize(
    "ending", [[{"error": "error parsing tool call"}], [{"failure": "unexpected end"}], []]
)
async def test_a_fault_inside_the_stream_fails_the_attempt(connect, ending):
    start = {"message": {"content": "Hm", "tool_calls": [{"function": {"name": "look_up"}}]}, "done": False}
    provider, _ = await connect(OLLAMA, Raw(ndjson(start, *ending)), says())
    first, retry, *_, completed = await events_of(provider)
    assert (first, type(retry), completed.message.content) == (TextDelta("Hm"), Retrying, says().content)


@pytest.mark.parametrize(
    ("answer", "error", "remedy"),
    [
        (Raw({"error": "x does not support tools"}, 400), UnsupportedError, "'test-model'.*Choose a model"),
        (Raw({"error": '"x" does not support thinking'}, 400), UnsupportedError, "thinking level"),
        (Raw({"error": "model 'x' not found"}, 404), NotFoundError, "ollama pull test-model"),
    ],
)
async def test_a_model_that_cannot_serve_is_named(connect, answer, error, remedy):
    provider, server = await connect(OLLAMA, answer)
    server.routes["/api/show"] = lambda _: Raw({"error": "not found"}, 404)
    with pytest.raises(error, match=remedy):
        await ask(provider)


async def test_nested_and_recursive_schemas_are_inlined(connect):
    provider, server = await connect(OLLAMA, says())
    await ask(provider, tools=[ToolSpec(name="add", parameters=Person.model_json_schema())])
    properties = server.bodies[0]["tools"][0]["function"]["parameters"]["properties"]
    assert properties["home"]["anyOf"][0]["properties"]["city"]["type"] == "string"
    assert properties["friends"]["items"] == {"type": "object"}


async def test_an_output_schema_is_enforced_only_where_no_tool_could_be_called(connect):
    provider, server = await connect(OLLAMA, says(), says())
    for choice in ("auto", "none"):
        await ask(provider, output_schema=Address.model_json_schema(), tool_choice=choice)
    free, enforced = server.bodies
    assert "format" not in free
    assert compact(Address.model_json_schema()) in free["messages"][0]["content"]
    assert (enforced["format"], "tools" in enforced) == (Address.model_json_schema(), False)


async def test_json_that_names_no_tool_streams_at_once(connect):
    start = '{"name": "Ada'
    provider, _ = await connect(OLLAMA, Raw(ndjson({"message": {"content": start}}), end="hang"))
    async with aclosing(provider.stream(request())) as stream:
        assert await anext(stream) == TextDelta(start)
