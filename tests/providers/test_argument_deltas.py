import json

from providers_kit import ArgumentsDelta, AssistantMessage, Text, ToolCall
from tests.providers.server import Raw, events_of
from tests.providers.test_chat_streams import fragment
from tests.providers.vendors import CHAT, OLLAMA, chunk, sse

CALLS = [ToolCall(id=f"c{word}", name="look_up", arguments={"word": f"{word} é"}) for word in "ab"]


def pieces_of(events, index):
    return [event for event in events if isinstance(event, ArgumentsDelta) and event.index == index]


async def test_arguments_stream_from_every_vendor_but_only_on_request(connect, vendor):
    reply = AssistantMessage(content=(Text(text="Looking."), *CALLS))
    provider, _ = await connect(vendor, reply, reply)
    assert not pieces_of(await events_of(provider), 0)
    events = await events_of(provider, stream_arguments=True)
    for index, expected in enumerate(CALLS):
        pieces, call = pieces_of(events, index), events[-1].message.tool_calls[index]
        assert json.loads("".join(piece.text for piece in pieces)) == expected.arguments
        assert {(piece.call_id or call.id, piece.name) for piece in pieces} == {(call.id, "look_up")}
        assert (len(pieces) == 1) is (vendor is OLLAMA)


async def test_a_piece_waits_for_the_tools_name_and_for_the_other_half_of_a_pair(connect):
    parts = [(None, '{"word":'), ("look_up", '"'), (None, "\ud83d"), (None, '\ude00"}')]
    frames = [json.dumps(fragment(name, text, index=0)) for name, text in parts]
    provider, _ = await connect(CHAT, Raw(sse(*frames, chunk("tool_calls"))))
    pieces = pieces_of(await events_of(provider, stream_arguments=True), 0)
    assert [(piece.name, piece.text) for piece in pieces] == [("look_up", '{"word":"'), ("look_up", '😀"}')]
