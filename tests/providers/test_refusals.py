"""A model that refuses something optional gets the nearest request that works, from then on."""

import asyncio

import pytest
from pydantic import create_model

from agents_kit import IntegrationError, ProtocolError
from providers_kit import (
    AssistantMessage,
    RequestOptions,
    Retrying,
    Text,
    ToolCall,
    ToolMessage,
    ToolSpec,
    Usage,
)
from tests.providers.hosted import Claude, DeepSeek, Gemini, Grok, OpenAI
from tests.providers.server import Raw, ask, events_of, user
from tests.providers.vendors import ANTHROPIC, CHAT, OLLAMA, RESPONSES, compact, says

CALLS = AssistantMessage(content=(ToolCall(id="c1", name="look_up"),), stop_reason="tool_use")
WARM = {"options": RequestOptions(temperature=0.2)}
TAGGED = {"options": RequestOptions(metadata={"team": "a"})}
REQUIRED = {"tool_choice": "required"}


def schema(count, form):
    return create_model("Answer", **{f"field{number}": form for number in range(count)}).model_json_schema()


def refused(message, status=400, **fields):
    return Raw({"error": {"message": message, **fields}}, status)


SMALL, UNIONS, OPTIONALS = schema(1, (int, ...)), schema(17, (int | None, ...)), schema(25, (int, 0))
ADAPTIVE = {"type": "adaptive", "display": "summarized"}


@pytest.mark.parametrize(
    ("vendor", "model", "asked", "sent", "warning"),
    [
        (Claude, "claude-opus-5-5", {"thinking": "off"}, {"output_config": {"effort": "low"}}, "'low'"),
        (Claude, "claude-fable-5-1", {"thinking": "off"}, {"thinking": ADAPTIVE}, "'low'"),
        (Claude, "claude-sonnet-5-5", {"thinking": "off"}, {"thinking": {"type": "between_tools"}}, None),
        (Claude, "claude-opus-5-5", REQUIRED, {"tool_choice": None}, "forced"),
        (Claude, "claude-sonnet-5-5", REQUIRED | {"thinking": "high"}, {"thinking": ADAPTIVE}, "forced"),
        (Claude, "claude-opus-4-7", WARM, {"temperature": None}, "temperature"),
        (Claude, "claude-opus-5-5", {"output_schema": UNIONS}, {"output_config": None}, "schema"),
        (Claude, "claude-opus-5-5", {"output_schema": OPTIONALS}, {"output_config": None}, "schema"),
        (OpenAI, "gpt-6-sol", {}, {"messages": None, "store": False}, "Responses"),
        (OpenAI, "gpt-5.2-pro", {"tools": ()}, {"messages": None}, "Responses"),
        (OpenAI, "gpt-6-astra", {"tools": (), "thinking": "off"}, {"reasoning_effort": "low"}, "'low'"),
        (OpenAI, "gpt-4.1", TAGGED, {"metadata": None, "store": None}, "metadata"),
        (OpenAI, "gpt-5.6-sol", WARM | {"tools": ()}, {"temperature": None}, "temperature"),
        (OpenAI, "gpt-4.1", {"thinking": "off"}, {"reasoning_effort": None}, None),
        (OpenAI, "gpt-4.1", {"thinking": "high"}, {"reasoning_effort": None}, "thinking level"),
        (DeepSeek, "deepseek-v4-pro", REQUIRED, {"tool_choice": None, "thinking": None}, "forced"),
        (Gemini, "gemini-3.7-flash", {"thinking": "minimal"}, {"reasoning_effort": "low"}, "'low'"),
        (Gemini, "gemini-3.1-pro", {"thinking": "off"}, {"reasoning_effort": "low"}, "'low'"),
        (Gemini, "gemini-2.5-flash", {"output_schema": SMALL}, {"response_format": None}, "schema"),
        (Grok, "grok-4.5", {"thinking": "off"}, {"reasoning": {"effort": "low"}}, "'off'"),
    ],
)
async def test_the_nearest_request_is_sent_remembered_and_told_once(
    connect, told, vendor, model, asked, sent, warning
):
    provider, server = await connect(vendor(), CALLS, CALLS)
    await ask(provider, model=model, **asked)
    refusals = len(server.refused)
    await ask(provider, model=model, **asked)
    assert len(server.refused) == refusals
    for seen in server.answered:
        assert {key: seen.body.get(key) for key in sent} == sent
        assert "output_schema" not in asked or "field0" in compact(seen.body)
    assert [warning in line and model in line for line in told()] == ([True] if warning else [])


async def test_one_call_learns_several_things_and_uses_up_no_retry(connect, told):
    provider, server = await connect(OpenAI(), says(), transport={"max_retries": 0})
    options = RequestOptions(temperature=0.2, metadata={"team": "a"})
    assert (await ask(provider, model="gpt-6-astra", thinking="off", options=options)).text == "Fine."
    body = server.answered[0].body
    assert (body["reasoning"], body["metadata"], "temperature" in body) == (
        {"effort": "low"},
        {"team": "a"},
        False,
    )
    assert len(told()) == 4


async def test_calls_that_are_refused_side_by_side_all_go_on(connect, told):
    provider, _ = await connect(Claude(), *[says()] * 8)
    await asyncio.gather(*(ask(provider, model="claude-opus-5-5", **WARM) for _ in range(8)))
    assert len(told()) == 1


@pytest.mark.parametrize(
    ("vendor", "teaching", "other", "kept"),
    [
        (OpenAI, {"model": "gpt-5.5", "thinking": "high"}, {"model": "gpt-5.5"}, "messages"),
        (OpenAI, {"model": "gpt-6-sol"}, {"model": "gpt-6-sol", "tools": ()}, "messages"),
        (OpenAI, {"model": "gpt-6-sol", **WARM}, {"model": "gpt-4.1", **WARM}, "temperature"),
        (
            OpenAI,
            {"model": "gpt-5.5", "thinking": "low", **WARM},
            {"model": "gpt-5.5", **WARM},
            "temperature",
        ),
        (DeepSeek, REQUIRED, REQUIRED | {"thinking": "off"}, "tool_choice"),
        (Claude, {"output_schema": UNIONS}, {"output_schema": SMALL}, "output_config"),
        (
            Gemini,
            {"model": "gemini-2.5-pro", "output_schema": SMALL},
            {"model": "gemini-2.5-pro", "output_schema": SMALL, "tools": ()},
            "response_format",
        ),
    ],
)
async def test_a_lesson_leaves_alone_the_requests_that_work(connect, vendor, teaching, other, kept):
    provider, server = await connect(vendor(), CALLS, CALLS)
    await ask(provider, **teaching)
    await ask(provider, **other)
    assert server.refused
    assert [kept in seen.body for seen in server.answered] == [False, True]


@pytest.mark.parametrize(
    ("vendor", "answer", "asked", "sent"),
    [
        (CHAT, refused("Unsupported parameter.", param="temperature"), WARM, {"temperature": None}),
        (CHAT, refused("tool_choice 'required' is not implemented"), REQUIRED, {"tool_choice": None}),
        (
            CHAT,
            refused("Unknown parameter: 'reasoning_effort'"),
            {"thinking": "low"},
            {"reasoning_effort": None},
        ),
        (
            CHAT,
            refused("response_format is unavailable now"),
            {"output_schema": SMALL},
            {"response_format": None},
        ),
        (
            CHAT,
            refused("Extra inputs are not permitted: prompt_cache_key", 422),
            {"options": RequestOptions(cache_key="a")},
            {"prompt_cache_key": None},
        ),
        (
            CHAT,
            refused("'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."),
            {"options": RequestOptions(max_output_tokens=9)},
            {"max_tokens": None, "max_completion_tokens": 9},
        ),
        (
            CHAT,
            refused("Invalid max_tokens value, the valid range of max_tokens is [1, 8192]"),
            {"options": RequestOptions(max_output_tokens=10_000)},
            {"max_tokens": 8192},
        ),
        (
            CHAT,
            refused("Unsupported value: 'messages[0].role' does not support 'system' with this model."),
            {"system": "Be brief."},
            {"messages": [{"role": "user", "content": "Be brief."}, {"role": "user", "content": "Hi"}]},
        ),
        (
            ANTHROPIC,
            refused("max_tokens: 8192 > 4000, which is the maximum allowed number of output tokens"),
            {},
            {"max_tokens": 4000},
        ),
        (
            ANTHROPIC,
            refused('"thinking.type.enabled" is not supported for this model. Use "thinking.type.adaptive".'),
            {"thinking": "low"},
            {"thinking": ADAPTIVE},
        ),
        (RESPONSES, refused("Encrypted content is not supported with this model."), {}, {"include": None}),
        (OLLAMA, Raw({"error": '"x" does not support thinking'}, 400), {"thinking": "low"}, {"think": None}),
    ],
)
async def test_other_wordings_teach_too(connect, vendor, answer, asked, sent):
    provider, server = await connect(vendor, answer, CALLS)
    await ask(provider, **asked)
    assert {key: server.bodies[1].get(key) for key in sent} == sent


async def test_a_gateway_without_responses_gets_tools_without_thinking(connect):
    provider, server = await connect(OpenAI(), says())
    server.routes["/v1/responses"] = lambda _: refused("Not found", 404)
    await ask(provider, model="gpt-5.6-sol")
    assert server.answered[0].body["reasoning_effort"] == "none"


async def test_a_refusal_of_tools_need_not_name_the_other_format(connect):
    words = "Function tools with reasoning_effort are not supported for gpt-5.4 in /v1/chat/completions"
    provider, server = await connect(OpenAI(), says())
    server.routes["/v1/chat/completions"] = lambda _: refused(words)
    await ask(provider, model="gpt-5.4", thinking="high")
    assert server.answered[0].body["reasoning"]["effort"] == "high"


async def test_a_server_that_knows_no_way_to_turn_thinking_off_gets_the_lowest_effort(connect):
    disabled = refused('"thinking.type.disabled" is not supported for this model')
    unknown = refused("thinking: Input tag 'between_tools' found using 'type' does not match any of the tags")
    provider, server = await connect(ANTHROPIC, disabled, unknown, says())
    await ask(provider, model="claude-next", thinking="off")
    assert [body["thinking"]["type"] for body in server.bodies] == ["disabled", "between_tools", "adaptive"]


@pytest.mark.parametrize("words", ["Content Exists Risk", "Invalid 'content': string too long"])
async def test_a_refused_text_fails_its_own_run_and_no_later_one(connect, told, words):
    async def filtering(seen):
        return refused(words) if "forbidden" in compact(seen.body) else says()

    provider, server = await connect(CHAT, *[filtering] * 5)
    history = user("Kept"), CALLS, ToolMessage(call_id="c1", name="look_up", content=[Text(text="forbidden")])
    with pytest.raises(IntegrationError, match=words):
        await ask(provider, *history)
    await ask(provider, *history, user("Next"))
    await ask(provider, *history, user("Next"), says(), user("Last"))
    assert (len(server.bodies), len(told())) == (4, 1)
    assert all(word in compact(server.bodies[-1]) for word in ("Kept", "Left out", "Next", "Last"))


async def test_a_value_out_of_range_is_the_callers_mistake(connect):
    provider, server = await connect(CHAT, refused("Invalid 'temperature': decimal below minimum value."))
    with pytest.raises(IntegrationError, match="below minimum"):
        await ask(provider, options=RequestOptions(temperature=-1))
    assert len(server.seen) == 1


async def test_a_lesson_that_did_not_help_is_forgotten(connect, told):
    misleading = refused("Invalid tool: the property 'temperature' is not supported.")
    provider, server = await connect(CHAT, misleading, misleading, says())
    with pytest.raises(IntegrationError, match="Invalid tool"):
        await ask(provider, **WARM)
    await ask(provider, **WARM)
    assert (server.bodies[-1]["temperature"], told()) == (0.2, [])


@pytest.mark.parametrize(("vendor", "model"), [(Claude(), "claude-opus-5-5"), (OLLAMA, "qwen3")])
async def test_a_model_that_cannot_be_forced_is_reminded_of_the_call(connect, vendor, model):
    spent = Usage(input_tokens=7, output_tokens=3)
    provider, server = await connect(vendor, says("No need.", usage=spent), CALLS, *[says()] * 3)
    *_, retry, last = [
        event for event in await events_of(provider, model=model, **REQUIRED) if not hasattr(event, "text")
    ]
    assert (type(retry), retry.usage, last.message.stop_reason) == (Retrying, spent, "tool_use")
    assert compact(server.answered[-1].body["messages"]).count("must first call one of these tools") == 2
    with pytest.raises(ProtocolError, match="required tool call, 3 times"):
        await ask(provider, model=model, **REQUIRED)


@pytest.mark.parametrize("vendor", [Claude, OpenAI])
@pytest.mark.parametrize(("key", "required"), [("oneOf", ["kind"]), ("allOf", ["kind", "id", "url"])])
async def test_a_union_at_the_root_of_a_tool_becomes_one_object(connect, vendor, key, required):
    by_id = {"properties": {"kind": {"const": "id"}, "id": {"type": "integer"}}, "required": ["kind", "id"]}
    by_url = {
        "properties": {"kind": {"const": "url"}, "url": {"type": "string"}},
        "required": ["kind", "url"],
    }
    parameters = {key: [{"$ref": "#/$defs/by_id"}, by_url], "$defs": {"by_id": by_id}}
    provider, server = await connect(vendor(), says())
    await ask(provider, tools=[ToolSpec(name="fetch", parameters=parameters)])
    (tool,) = server.bodies[0]["tools"]
    sent = tool.get("input_schema") or tool["function"]["parameters"]
    assert (list(sent["properties"]), sent["required"], server.refused) == (
        ["kind", "id", "url"],
        required,
        [],
    )
    assert sent["properties"]["kind"] == {"anyOf": [{"enum": ["id"]}, {"enum": ["url"]}]}


@pytest.mark.parametrize(
    ("words", "roles"),
    [
        (
            "Tool call id was c1 but must be a-z, A-Z, 0-9, with a length of 9.",
            "user assistant user user user",
        ),
        ("Conversation roles must alternate user/assistant/user/assistant/...", "user assistant tool user"),
    ],
)
async def test_a_history_that_a_server_refuses_is_sent_in_a_plainer_form(connect, words, roles):
    provider, server = await connect(CHAT, refused(words), says(), says())
    history = user(), CALLS, ToolMessage(call_id="c1", name="look_up"), user("Failed"), user("Again")
    for _ in range(2):
        await ask(provider, *history)
        assert [message["role"] for message in server.bodies[-1]["messages"]] == roles.split()
    assert all(word in compact(server.bodies[-1]["messages"]) for word in ("look_up", "Failed", "Again"))
