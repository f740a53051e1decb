import json

import pytest

from providers_kit import Retrying, ToolMessage
from tests.providers.server import Raw, ask, events_of, user
from tests.providers.vendors import CHAT, chunk, says, sse


def fragment(name=None, arguments=None, **fields):
    return chunk(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


def one_call(arguments, finish="tool_calls"):
    return Raw(sse(fragment("look_up", arguments, id="c", index=0), chunk(finish), "[DONE]"))


@pytest.mark.parametrize("index", ["right", "constant", "absent"])
@pytest.mark.parametrize("ids", ["first", "every", "none", "same"])
@pytest.mark.parametrize("names", ["first", "every"])
async def test_parallel_calls_stay_apart(connect, index, ids, names):
    chunks = []
    for number, word in enumerate("ab"):
        for position, piece in enumerate(["", '{"word":', f'"{word}"}}', ""]):
            fields = {"right": {"index": number}, "constant": {"index": 0}, "absent": {}}[index]
            if ids != "none" and (position == 0 or ids != "first"):
                fields["id"] = "call" if ids == "same" else f"call_{word}"
            chunks.append(fragment("look_up" if position == 0 or names == "every" else None, piece, **fields))
    provider, _ = await connect(CHAT, Raw(sse(*chunks, chunk("stop"), "[DONE]")))
    reply = await ask(provider)
    assert [(call.name, call.arguments) for call in reply.tool_calls] == [
        ("look_up", {"word": w}) for w in "ab"
    ]
    assert (len({call.id for call in reply.tool_calls}), reply.stop_reason) == (2, "tool_use")


@pytest.mark.parametrize(
    "keys", [({"index": 0}, {"index": 1}), ({"index": 0, "id": "a"}, {"index": 0, "id": "b"})]
)
async def test_interleaved_calls(connect, keys):
    heads = [fragment("look_up", '{"word":', **key) for key in keys]
    tails = [fragment(None, f"{number}}}", **key) for number, key in enumerate(keys)]
    provider, _ = await connect(CHAT, Raw(sse(*heads, *tails, chunk("tool_calls"))))
    assert [call.arguments for call in (await ask(provider)).tool_calls] == [{"word": 0}, {"word": 1}]


async def test_calls_without_arguments_are_all_kept(connect):
    calls = [
        fragment("look_up", "", index=0),
        fragment("look_up", "", index=1),
        fragment("other", "", index=1),
    ]
    provider, _ = await connect(CHAT, Raw(sse(*calls, chunk("tool_calls"))))
    assert [call.name for call in (await ask(provider)).tool_calls] == ["look_up", "look_up", "other"]


async def test_an_id_from_an_earlier_turn_is_replaced(connect):
    provider, _ = await connect(CHAT, one_call("{}"), one_call("{}"))
    first = await ask(provider)
    second = await ask(provider, user(), first, ToolMessage(call_id="c", name="look_up"))
    assert first.tool_calls[0].id == "c" != second.tool_calls[0].id


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("", {}),
        ("null", {}),
        ({"a": 1}, {"a": 1}),
        ("{'a': True, b: [1,],}", {"a": True, "b": [1]}),
        ('{"a": "x"', {"a": "x"}),
        ('{"a": "it\'s\nhere"}', {"a": "it's\nhere"}),
        ('```json\n{"a": 1}\n```', {"a": 1}),
        (json.dumps('{"a": 1}'), {"a": 1}),
        (r'{"a": "\ud83d"}', {"a": "\ufffd"}),
    ],
)
async def test_arguments_are_repaired(connect, written, read):
    provider, _ = await connect(CHAT, one_call(written))
    (call,) = (await ask(provider)).tool_calls
    assert (call.arguments, call.malformed) == (read, None)


@pytest.mark.parametrize(
    "written",
    [
        *('{"path": "/tmp/bui', '{"code": "f() {}', '{"a": 1, "b":', '{"a": [1, 2', '{"a": 1}{"a": 2}'),
        *("{not json", "yes", "[1]", '{"a": NaN}', '{"a": 1e999}'),
        pytest.param('{"a":' * 5000 + "1" + "}" * 5000, id="deep"),
    ],
)
async def test_arguments_are_never_guessed(connect, written):
    provider, _ = await connect(CHAT, one_call(written))
    (call,) = (await ask(provider)).tool_calls
    assert (call.arguments, call.malformed) == ({}, written)


async def test_a_call_cut_off_by_length_says_so(connect):
    provider, _ = await connect(CHAT, one_call('{"word": "a"}', "length"))
    assert (await ask(provider)).stop_reason == "length"


async def test_without_a_reason_only_whole_calls_count(connect):
    provider, _ = await connect(CHAT, one_call('{"cents": 10', None), one_call('{"cents": 100}', None))
    retry, completed = await events_of(provider)
    assert (type(retry), completed.message.tool_calls[0].arguments) == (Retrying, {"cents": 100})


async def test_a_character_split_between_deltas_is_joined(connect):
    provider, _ = await connect(
        CHAT, Raw(sse(*(chunk(content=c) for c in ("a\ud83d", "\ude00", "\udc00")), "[DONE]"))
    )
    *deltas, completed = await events_of(provider)
    assert "".join(delta.text for delta in deltas) == completed.message.text == "a😀\ufffd"


async def test_every_legal_form_of_event_is_read(connect):
    body = b"\xef\xbb\xbf: hello\r\rid: 1\n"
    body += b'data:{"choices": [\r\ndata: {"delta": {"content": "Hi"}}\ndata: ]}\n\n'
    provider, _ = await connect(CHAT, Raw(body + b"data:\n\ndata: [DONE]", bytewise=True))
    assert (await ask(provider)).text == "Hi"


async def test_a_server_that_knows_no_stream_options_is_asked_without(connect):
    refusal = Raw({"detail": "Extra inputs are not permitted: stream_options"}, 422)
    provider, server = await connect(CHAT, refusal, says(), says())
    assert (await ask(provider)).text == (await ask(provider)).text == "Fine."
    assert ["stream_options" in body for body in server.bodies] == [True, False, False]


async def test_describing_a_model_costs_no_request(connect):
    provider, server = await connect(CHAT)
    assert ((await provider.model_info("test-model")).context_window, server.seen) == (None, [])
