import json

import pytest
from pydantic import BaseModel, Field

from providers_kit import (
    AssistantMessage,
    DeepSeekConfig,
    GeminiConfig,
    GrokConfig,
    Image,
    RequestOptions,
    Text,
    Thinking,
    ToolCall,
    ToolMessage,
    Usage,
    UserMessage,
)
from tests.providers.server import Raw, ask, user
from tests.providers.vendors import ANTHROPIC, CHAT, OLLAMA, RESPONSES, compact, says

SIGNATURE = "Eq+/signed=="
CALL = ToolCall(id="c1", name="look_up", arguments={"word": "a"})
RESULT = ToolMessage(call_id="c1", name="look_up", content=(Text(text="Found."),))
THOUGHT = AssistantMessage(content=(Thinking(text="Musing", signature=SIGNATURE), CALL))


class Order(BaseModel):
    cents: int = Field(gt=0)


class Loose(BaseModel):
    tags: dict[str, str]


@pytest.mark.parametrize(
    ("vendor", "config", "reply", "secret"),
    [
        (ANTHROPIC, None, THOUGHT, SIGNATURE),
        (RESPONSES, None, THOUGHT, SIGNATURE),
        (RESPONSES, GrokConfig, THOUGHT, SIGNATURE),
        (
            RESPONSES,
            None,
            AssistantMessage(content=(Text(text="Wait.", phase="commentary"), CALL)),
            "commentary",
        ),
        (CHAT, DeepSeekConfig, THOUGHT, "Musing"),
        (
            CHAT,
            GeminiConfig,
            AssistantMessage(content=(CALL.model_copy(update={"signature": SIGNATURE}),)),
            SIGNATURE,
        ),
    ],
)
async def test_reasoning_returns_only_to_the_model_that_made_it(connect, vendor, config, reply, secret):
    provider, server = await connect(vendor, reply, says(), says(), config=config)
    stored = AssistantMessage.model_validate_json((await ask(provider)).model_dump_json())
    await ask(provider, user(), stored, RESULT)
    await ask(provider, user(), stored, RESULT, model="another")
    _, same, other = map(compact, server.bodies)
    assert f'"{secret}"' in same
    assert secret not in other
    assert "Musing" not in other


async def test_unsigned_or_dangling_thinking_is_never_sent(connect, vendor):
    provider, server = await connect(vendor, says())
    own = f"{vendor.config().name}/test-model"
    unsigned = AssistantMessage(content=(Thinking(text="Musing", signature=""), Text(text="So")), model=own)
    dangling = AssistantMessage(content=THOUGHT.content[:1], model=own, stop_reason="incomplete")
    await ask(provider, user(), unsigned, user(), dangling, user())
    assert "Musing" not in compact(server.bodies)
    assert SIGNATURE not in compact(server.bodies)


async def test_gemini_is_told_which_calls_it_did_not_sign(connect):
    provider, server = await connect(CHAT, says(), config=GeminiConfig)
    await ask(provider, user(), THOUGHT, RESULT)
    assert "skip_thought_signature_validator" in compact(server.bodies)


@pytest.mark.parametrize(
    ("vendor", "config", "model", "level", "expected"),
    [
        (OLLAMA, None, "qwen3", "off", {"think": False}),
        (OLLAMA, None, "qwen3", "low", {"think": True}),
        (OLLAMA, None, "gpt-oss:20b", "max", {"think": "high"}),
        (CHAT, None, "gpt-5.5", "off", {"reasoning_effort": "none"}),
        (CHAT, GeminiConfig, "gemini", "max", {"reasoning_effort": "high"}),
        (
            CHAT,
            DeepSeekConfig,
            "deepseek",
            "off",
            {"thinking": {"type": "disabled"}, "reasoning_effort": None},
        ),
        (RESPONSES, None, "gpt-5.5", "xhigh", {"reasoning": {"effort": "xhigh", "summary": "auto"}}),
        (RESPONSES, GrokConfig, "grok", "minimal", {"reasoning": {"effort": "low"}}),
        (
            ANTHROPIC,
            None,
            "claude-haiku-4-5",
            "low",
            {"thinking": {"type": "enabled", "budget_tokens": 2048}},
        ),
        (ANTHROPIC, None, "claude-opus-5", "max", {"output_config": {"effort": "max"}, "temperature": None}),
    ],
)
async def test_thinking_levels(connect, vendor, config, model, level, expected):
    provider, server = await connect(vendor, says(), config=config)
    await ask(provider, model=model, thinking=level, options=RequestOptions(temperature=0.5))
    assert {key: server.bodies[0].get(key) for key in expected} == expected


async def test_a_thinking_budget_does_not_start_in_mid_turn(connect):
    provider, server = await connect(ANTHROPIC, says())
    await ask(provider, user(), THOUGHT, RESULT, thinking="high")
    assert "thinking" not in server.bodies[0]


async def test_images_travel_in_prompts_and_in_results(connect, vendor):
    provider, server = await connect(vendor, says())
    asked = UserMessage(content=(Text(text="See"), Image(data="UFJPTVBU", media_type="image/png")))
    calls = AssistantMessage(content=(CALL, CALL.model_copy(update={"id": "c2"})))
    shown = ToolMessage(
        call_id="c2", name="look_up", content=(Image(data="UkVTVUxU", media_type="image/png"),)
    )
    await ask(provider, asked, calls, shown, RESULT)
    assert [compact(server.bodies).count(data) for data in ("UFJPTVBU", "UkVTVUxU")] == [1, 1]


async def test_past_calls_need_no_tools_on_offer(connect, vendor):
    provider, _ = await connect(vendor, says())
    assert (await ask(provider, user(), THOUGHT, RESULT, tools=(), tool_choice="none")).text == "Fine."


@pytest.mark.parametrize(
    ("vendor", "sent"), [(CHAT, "required"), (RESPONSES, "required"), (ANTHROPIC, {"type": "any"})]
)
async def test_tool_choice_and_cached_tokens(connect, vendor, sent):
    usage = Usage(input_tokens=100, output_tokens=5, cached_tokens=80)
    provider, server = await connect(vendor, says(usage=usage))
    reply = await ask(provider, tool_choice="required", options=RequestOptions(cache_key="chat-1"))
    assert (reply.usage, server.bodies[0]["tool_choice"]) == (usage, sent)
    if vendor is ANTHROPIC:
        assert server.bodies[0]["messages"][-1]["content"][-1]["cache_control"] == {"type": "ephemeral"}
    else:
        assert server.bodies[0]["prompt_cache_key"] == "chat-1"


@pytest.mark.parametrize(
    ("vendor", "path"),
    [
        (CHAT, ["response_format", "json_schema"]),
        (RESPONSES, ["text", "format"]),
        (ANTHROPIC, ["output_config", "format"]),
    ],
)
async def test_an_output_schema_is_strict_where_that_forbids_no_valid_answer(connect, vendor, path):
    provider, server = await connect(vendor, says(), says())
    for shape in (Order, Loose):
        await ask(provider, output_schema=shape.model_json_schema())
    strict, loose = server.bodies
    schema = strict[path[0]][path[1]]["schema"]
    assert schema["additionalProperties"] is False
    assert "exclusiveMinimum" in schema["properties"]["cents"]["description"]
    assert "tags" in compact(loose)
    assert '"strict":true' not in compact(loose)


ARGUMENTS = compact(CALL.arguments)
PLAIN_BODIES = {
    OLLAMA: {
        "message": {
            "content": "Hi",
            "tool_calls": [{"id": "c1", "function": {"name": "look_up", "arguments": CALL.arguments}}],
        },
        "done": True,
    },
    CHAT: {
        "choices": [
            {
                "message": {
                    "content": "Hi",
                    "tool_calls": [{"id": "c1", "function": {"name": "look_up", "arguments": ARGUMENTS}}],
                }
            }
        ]
    },
    RESPONSES: {
        "output": [
            {"type": "message", "content": [{"type": "output_text", "text": "Hi"}]},
            {"type": "function_call", "call_id": "c1", "name": "look_up", "arguments": ARGUMENTS},
        ]
    },
    ANTHROPIC: {
        "type": "message",
        "content": [
            {"type": "text", "text": "Hi"},
            {"type": "tool_use", "id": "c1", "name": "look_up", "input": CALL.arguments},
        ],
    },
}


@pytest.mark.parametrize("indent", [None, 0, 2])
async def test_a_server_may_ignore_stream(connect, vendor, indent):
    provider, _ = await connect(vendor, Raw(json.dumps(PLAIN_BODIES[vendor], indent=indent).encode()))
    assert (await ask(provider)).content == (Text(text="Hi"), CALL)


async def test_redacted_thinking_returns_as_it_came(connect):
    blocks = [{"type": "redacted_thinking", "data": SIGNATURE}, {"type": "text", "text": "Hi"}]
    provider, server = await connect(ANTHROPIC, Raw({"type": "message", "content": blocks}), says())
    await ask(provider, user(), await ask(provider), user())
    assert server.bodies[1]["messages"][1]["content"] == blocks


async def test_lone_surrogates_are_not_sent(connect, vendor):
    provider, server = await connect(vendor, says())
    await ask(provider, system="Half \ud83d")
    assert "Half \ufffd" in compact(server.bodies)


async def test_a_level_that_the_model_lacks_becomes_its_nearest(connect):
    message = "'max' is not supported with this model. Supported values are: 'none', 'low', and 'high'."
    provider, server = await connect(CHAT, Raw({"error": {"message": message}}, 400), says(), says())
    for _ in range(2):
        await ask(provider, thinking="max")
    assert [body["reasoning_effort"] for body in server.bodies] == ["max", "high", "high"]
