"""Real vendor traffic, read by the adapters and by the vendors' own SDKs.

`VENDOR_RECORDINGS` names a folder of VCR cassettes, such as those in the tests of Pydantic AI.
"""

import json
import os
from pathlib import Path

import pytest
import yaml

from agents_kit import KitError, ProtocolError, open_agent
from agents_kit.tools import web_fetch_tool, web_search_tool
from providers_kit import Thinking
from tests.providers.searching import online_chat
from tests.providers.server import Raw, ask
from tests.providers.vendors import ANTHROPIC, CHAT, RESPONSES

# The OpenAI SDK warns about a kind of source that it does not know.
pytestmark = [pytest.mark.live, pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")]

FOLDER = os.environ.get("VENDOR_RECORDINGS")
CASSETTES = sorted(Path(FOLDER).glob("*.yaml")) if FOLDER else []
UNFINISHED = ("pause_turn", "queued", "in_progress", "schema_enforcement_failed")
OPTIONAL = ("cache_control", "caller", "sources")
# The recorder has made the quotes and dashes of requests plain, but not those of streams.
PLAIN_MARKS = str.maketrans("\u2013\u2019", "-'")
STOPS = {"end_turn": "stop", "completed": "stop", "tool_calls": "tool_use", "max_tokens": "length"}


def interactions(cassette):
    return yaml.safe_load(cassette.read_text())["interactions"]


def exchanges(cassette):
    for interaction in interactions(cassette):
        address, response = interaction["request"]["uri"].partition("?")[0], interaction["response"]
        body = (
            json.dumps(response["parsed_body"]) if "parsed_body" in response else response["body"]["string"]
        )
        streamed = not body.lstrip().startswith(("{", "["))
        headers = {"content-type": "text/event-stream" if streamed else "application/json"}
        for vendor in (ANTHROPIC, CHAT, RESPONSES):
            if address.endswith(vendor.path):
                yield vendor, Raw(body.encode(), response["status"]["code"], headers), streamed


def reading(text, thinking, calls, stop, tokens):
    stop = STOPS.get(stop, stop)
    return text, thinking, calls, "tool_use" if calls and stop == "stop" else stop, tokens


async def read_messages(client, streamed):
    asked = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
    if streamed:
        async with client.beta.messages.stream(**asked) as stream:
            message = await stream.get_final_message()
    else:
        message = await client.beta.messages.create(**asked)
    usage = message.usage
    cached = (usage.cache_read_input_tokens or 0) + (usage.cache_creation_input_tokens or 0)
    return reading(
        "".join(block.text for block in message.content if block.type == "text"),
        "".join(block.thinking for block in message.content if block.type == "thinking"),
        [(block.name, block.input) for block in message.content if block.type == "tool_use"],
        message.stop_reason,
        (usage.input_tokens + cached, usage.output_tokens),
    )


async def read_chat(client, streamed):
    asked = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
    if streamed:
        async with client.chat.completions.stream(**asked) as stream:
            completion = await stream.get_final_completion()
    else:
        completion = await client.chat.completions.create(**asked)
    message, usage = completion.choices[0].message, completion.usage
    return reading(
        message.content or "",
        getattr(message, "reasoning_content", None) or getattr(message, "reasoning", None) or "",
        [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls or ()],
        completion.choices[0].finish_reason,
        # Gemini counts its reasoning only in the total.
        usage and (usage.prompt_tokens, usage.total_tokens - usage.prompt_tokens),
    )


async def read_responses(client, streamed):
    if streamed:
        async with client.responses.stream(model="m", input="Hi") as stream:
            response = await stream.get_final_response()
    else:
        response = await client.responses.create(model="m", input="Hi")
    thoughts = [item.summary or item.content or () for item in response.output if item.type == "reasoning"]
    return reading(
        response.output_text,
        "".join("\n\n".join(block.text for block in blocks) for blocks in thoughts),
        [(item.name, json.loads(item.arguments)) for item in response.output if item.type == "function_call"],
        response.status,
        response.usage and (response.usage.input_tokens, response.usage.output_tokens),
    )


async def read_officially(vendor, url, streamed):
    """What the vendor's SDK reads, or its error."""
    import anthropic
    import openai

    kind = anthropic.AsyncAnthropic if vendor is ANTHROPIC else openai.AsyncOpenAI
    read = {ANTHROPIC: read_messages, CHAT: read_chat, RESPONSES: read_responses}[vendor]
    async with kind(base_url=url + vendor.base, api_key="sk-test-key", max_retries=0) as client:
        try:
            return await read(client, streamed)
        except (anthropic.APIError, openai.APIError) as error:
            return error


@pytest.mark.parametrize("cassette", CASSETTES, ids=lambda path: path.stem)
async def test_the_adapter_reads_what_the_official_sdk_reads(connect, cassette):
    recorded = list(exchanges(cassette))
    assert recorded
    for vendor, answer, streamed in recorded:
        provider, server = await connect(vendor, transport={"max_retries": 0})
        for query in ("", "?beta=true"):
            server.routes[vendor.base + vendor.path + query] = lambda _, answer=answer: answer
        official = await read_officially(vendor, server.url, streamed)
        if isinstance(official, Exception):
            body = official.body
            with pytest.raises(KitError) as raised:
                await ask(provider)
            assert body.get("error", body)["message"][:60].rstrip(".") in str(raised.value)
        elif official[3] in UNFINISHED:
            with pytest.raises(ProtocolError, match=official[3]):
                await ask(provider)
        else:
            reply = await ask(provider)
            assert official == reading(
                reply.text,
                "".join(part.text for part in reply.content if isinstance(part, Thinking)),
                [(call.name, call.arguments) for call in reply.tool_calls],
                reply.stop_reason,
                reply.usage and (reply.usage.input_tokens, reply.usage.output_tokens),
            )


def substance(value):
    """Without what a client may choose: nulls, cache marks, and optional fields that the other one drops."""
    if isinstance(value, dict):
        kept = (key for key in value if key not in OPTIONAL and value[key] is not None)
        return {key: substance(value[key]) for key in kept}
    if isinstance(value, str):
        return value.translate(PLAIN_MARKS)
    return [substance(item) for item in value] if isinstance(value, list) else value


@pytest.fixture
def replayed(connect, tmp_path):
    """Puts a cassette's prompts to an agent. Gives the responses, our requests and the recorded ones."""

    async def replay(name, tool, *prompts):
        if not (cassette := next((path for path in CASSETTES if path.stem == name), None)):
            pytest.skip(f"VENDOR_RECORDINGS lacks {name}")
        recorded = [interaction["request"]["parsed_body"] for interaction in interactions(cassette)]
        vendors, answers, _ = zip(*exchanges(cassette), strict=True)
        provider, server = await connect(vendors[0], *answers)
        settings = {"provider": provider, "model": recorded[0]["model"], "tools": [tool], "embedder": None}
        async with open_agent(tmp_path / "store", **settings) as agent:
            chat = await online_chat(agent)
            texts = prompts or [recorded[0]["messages"][0]["content"][0]["text"]]
            responses = [await chat.prompt(text) for text in texts]
        assert len(server.bodies) == len(recorded)
        return responses, substance(server.bodies), substance(recorded)

    return replay


async def test_a_recorded_search_of_anthropic(replayed):
    [response], [ours], [theirs] = await replayed("anthropic_web_search_tool_stream", web_search_tool())
    assert ours["tools"] == theirs["tools"]
    assert response.usage.web_searches == 2
    assert response.citations[0].url == "https://www.npr.org/sections/news/"
    assert response.citations[0].text.startswith("Filip Singer")


async def test_a_recorded_fetch_of_anthropic(replayed):
    [response], [ours], [theirs] = await replayed("anthropic_web_fetch_tool_stream", web_fetch_tool())
    assert ours["tools"] == theirs["tools"]
    assert (response.usage.web_searches, response.usage.web_fetches) == (0, 1)
    assert [(hit.url, hit.title) for hit in response.citations] == [
        ("https://ai.pydantic.dev", "Pydantic AI")
    ]


async def test_a_recorded_pause_is_continued_as_it_was_then(replayed):
    [response], ours, theirs = await replayed("pause_turn_web_search_streaming_vcr", web_search_tool())
    for field in ("tools", "messages"):
        assert [body[field] for body in ours] == [body[field] for body in theirs]
    assert response.output.startswith("I'll run these searches one at a time")
    assert (response.stop_reason, response.usage.web_searches) == ("stop", 15)
    assert response.citations


async def test_a_recorded_search_of_openai_goes_back_with_the_next_prompt(replayed):
    prompts = "What is the weather in San Francisco today?", "how about Mexico City?"
    responses, ours, theirs = await replayed(
        "openai_responses_model_web_search_tool_stream", web_search_tool(), *prompts
    )
    assert (ours[1]["tools"], ours[1]["include"]) == ([{"type": "web_search"}], theirs[1]["include"])
    _, *work, answer, _ = ours[1]["input"]
    _, *their_work, their_answer, _ = theirs[1]["input"]
    assert (work, answer["content"]) == (their_work, their_answer["content"][0]["text"])
    assert [response.usage.web_searches for response in responses] == [1, 1]
