import pytest

from agents_kit import IntegrationError, ProtocolError
from providers_kit import AssistantMessage, Completed, Retrying, Text, TextDelta, Thinking, ToolCall
from providers_kit.testing import ProviderConformance, ScriptedModel
from tests.providers.server import Raw, ask, events_of, request

REPLY = AssistantMessage(
    content=(Text(text="Hé 世😀"), ToolCall(id="c1", name="look_up", arguments={"word": "é"})),
    stop_reason="tool_use",
)


class TestAdapters(ProviderConformance):
    @pytest.fixture
    def serve(self, connect, vendor):
        async def make(*replies):
            return (await connect(vendor, *replies))[0]

        return make


class TestScriptedModel(ProviderConformance):
    @pytest.fixture
    def serve(self):
        async def make(*replies):
            return ScriptedModel(*replies)

        return make


async def test_a_stream_that_arrives_a_byte_at_a_time(connect, vendor):
    reply = REPLY.model_copy(update={"content": (Thinking(text="Hm ü", signature="sig"), *REPLY.content)})
    provider, _ = await connect(vendor, reply, Raw(vendor.render(reply), bytewise=True))
    whole = await events_of(provider)
    assert await events_of(provider) == whole
    thinking, *rest = whole[-1].message.content
    assert (thinking.text, tuple(rest)) == ("Hm ü", REPLY.content)


async def test_a_stream_that_ends_at_any_byte_is_whole_or_fails(connect, vendor):
    body = vendor.render(REPLY)
    steps = [Raw(body[:cut], end="drop" if cut % 7 == 0 else "finish") for cut in range(len(body))]
    provider, _ = await connect(vendor, *steps, transport={"max_retries": 0})
    failures = 0
    for _ in steps:
        try:
            assert (await ask(provider)).content == REPLY.content
        except (IntegrationError, ProtocolError):
            failures += 1
    assert failures >= len(body) - len(b"\r\n\r\ndata: [DONE]\r\n\r\n")


@pytest.mark.parametrize("end", ["finish", "drop", "hang"])
async def test_a_broken_stream_is_retried_without_doubling(connect, vendor, end):
    body = vendor.render(REPLY)
    broken = Raw(body[: body.index(b"look_up")], end=end)
    patience = {"stall_timeout": 0.1, "max_retries": 50} if end == "hang" else {}
    provider, _ = await connect(vendor, broken, *[REPLY] * 50, transport=patience)
    events = [event async for event in provider.stream(request())]
    last_retry = max(at for at, event in enumerate(events) if isinstance(event, Retrying))
    assert "".join(event.text for event in events[last_retry:] if isinstance(event, TextDelta)) == REPLY.text
    assert [event.message.content for event in events if isinstance(event, Completed)] == [REPLY.content]


async def test_a_damaged_event_fails_the_attempt(connect, vendor):
    body = vendor.render(REPLY).replace("Hé".encode(), b'H"')
    provider, _ = await connect(vendor, Raw(body), transport={"max_retries": 0})
    with pytest.raises(ProtocolError, match="broken reply"):
        await ask(provider)
