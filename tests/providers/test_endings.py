"""How a reply ends decides whether it is used, tried again or refused."""

import pytest

from agents_kit import IntegrationError, LimitError, ProtocolError
from providers_kit import AssistantMessage, Retrying, Text, Thinking, ToolCall, ToolMessage
from tests.providers.server import Raw, ask, events_of, request, user
from tests.providers.vendors import ANTHROPIC, CHAT, OLLAMA, RESPONSES, chunk, says, sse

CALLS = AssistantMessage(content=(Text(text="So"), ToolCall(id="c1", name="look_up")), stop_reason="tool_use")
ENDINGS = {
    OLLAMA: ('"done_reason":"stop"', '"done_reason":"{}"'),
    CHAT: ('"finish_reason":"tool_calls"', '"finish_reason":"{}"'),
    ANTHROPIC: ('"stop_reason":"tool_use"', '"stop_reason":"{}"'),
    RESPONSES: ('"response":{', '"response":{{"status":"{}",'),
}


def stops(vendor, reason):
    usual, other = ENDINGS[vendor]
    return Raw(vendor.render(CALLS).replace(usual.encode(), other.format(reason).encode()))


@pytest.mark.parametrize("reason", ["pause_turn", "queued", "something_new"])
async def test_an_unknown_or_unfinished_ending_is_no_success(connect, vendor, reason):
    provider, server = await connect(vendor, stops(vendor, reason))
    with pytest.raises(ProtocolError, match=f"did not finish.*{reason}"):
        await ask(provider)
    assert len(server.bodies) == 1


@pytest.mark.parametrize(
    ("vendor", "reason"),
    [(ANTHROPIC, "schema_enforcement_failed"), (CHAT, "function_call_filter: MALFORMED_FUNCTION_CALL")],
)
async def test_a_spoiled_reply_is_discarded_and_asked_for_again(connect, vendor, reason):
    provider, _ = await connect(vendor, stops(vendor, reason), says())
    events = await events_of(provider)
    assert [reason in event.reason for event in events if isinstance(event, Retrying)] == [True]
    assert events[-1].message.content == says().content


@pytest.mark.parametrize(
    ("reason", "read"),
    [
        ("content_filter: PROHIBITED_CONTENT", "content_filter"),
        ("content_filter: RECITATION", "content_filter"),
        ("STOP", "tool_use"),
        ("eos", "tool_use"),
    ],
)
async def test_a_reason_may_have_a_detail_or_another_spelling(connect, reason, read):
    provider, _ = await connect(CHAT, stops(CHAT, reason))
    assert (await ask(provider)).stop_reason == read


async def test_a_delay_in_the_body_is_obeyed(connect):
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "34s"}]
    body = [{"error": {"code": 429, "message": "You exceeded your current quota.", "details": details}}]
    provider, _ = await connect(CHAT, Raw(body, 429))
    stream = provider.stream(request())
    assert (await anext(stream)).delay == 34
    await stream.aclose()


def failed(code):
    return Raw(sse({"type": "response.failed", "response": {"error": {"code": code, "message": "No."}}}))


@pytest.mark.parametrize(
    "answer",
    [
        *map(
            failed,
            ["misalignment_policy_violation", "bio_policy", "invalid_image", "data_residency_mismatch"],
        ),
        Raw({"error": "No."}, 503, {"x-should-retry": "false"}),
    ],
)
async def test_a_final_refusal_is_sent_once(connect, answer):
    provider, server = await connect(RESPONSES, answer)
    with pytest.raises(IntegrationError, match="No"):
        await ask(provider)
    assert len(server.seen) == 1


@pytest.mark.parametrize(
    "answer", [failed("server_error"), Raw({"error": "No."}, 400, {"x-should-retry": "true"})]
)
async def test_a_passing_failure_is_retried(connect, answer):
    provider, _ = await connect(RESPONSES, answer, says())
    assert (await ask(provider)).text == "Fine."


async def test_thinking_may_come_as_a_list(connect):
    thought = [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}]
    body = sse(chunk(content=thought), chunk(content=thought), chunk("stop", content="Yes"), "[DONE]")
    provider, _ = await connect(CHAT, Raw(body))
    assert (await ask(provider)).content == (Thinking(text="HmHm"), Text(text="Yes"))


async def test_ollama_gets_its_thinking_back_with_its_calls(connect):
    thought = AssistantMessage(content=(Thinking(text="Musing"), *CALLS.tool_calls))
    provider, server = await connect(OLLAMA, thought, says(), says())
    history = user(), await ask(provider), ToolMessage(call_id="c1", name="look_up")
    for model in ("test-model", "another"):
        await ask(provider, *history, model=model)
    assert [body["messages"][1].get("thinking") for body in server.bodies[1:]] == ["Musing", None]


@pytest.mark.parametrize(
    ("piece", "count", "limit"),
    [
        (chunk(content="a" * 10_000), 600, "4,000,000 characters"),
        (
            chunk(tool_calls=[{"index": 0, "function": {"arguments": "a" * 10_000}}]),
            600,
            "4,000,000 characters",
        ),
        (chunk(content="a", reasoning="b"), 20_000, "4,096 parts"),
    ],
    ids=["text", "arguments", "parts"],
)
async def test_a_reply_without_end_is_cut_off(connect, piece, count, limit):
    provider, server = await connect(CHAT, Raw(sse(piece) * count, end="hang"))
    with pytest.raises(LimitError, match=limit):
        await ask(provider)
    await server.hung_up.wait()
