import asyncio
import json
import random

import pytest

from agents_kit import Allow, Block, Hooks, InvalidConfigError, Replace, mxp, sync, tool
from providers_kit import RequestOptions
from providers_kit.testing import ScriptedModel, call
from tests.mxp.wire import ACK, CALL, ERROR, EVENT, RESPONSE, WANTS_ACK, frame_of, pair_of, says
from tests.support.waiting import until


def held_model():
    release = asyncio.Event()

    async def answer(request):
        await release.wait()
        return f"re: {request.messages[-1].text}"

    return ScriptedModel.from_function(answer), release


async def conversations_of(agent):
    return await (await agent.workspace("default")).list_conversations()


async def test_a_repeat_gets_the_first_answer_at_any_server(serve, client, open_socket, tmp_path):
    model, release = held_model()
    (_, first), (_, second) = await serve(model, tmp_path), await serve(model, tmp_path)
    body = {"messages": [{"role": "assistant", "content": "Hello."}, {"role": "user", "content": "one"}]}
    for address in (first, second, first):
        client.send(address, CALL, body, 1, WANTS_ACK)
    assert [(await client.next())[0].type for _ in range(2)] == [ACK, ACK]
    assert (await client.ask(first, CALL, says("other"), 1))["code"] == "conflict"
    release.set()
    answer = await client.reply(1)
    assert answer["output"] == "re: one"
    assert await client.reply(1) == await client.ask(second, CALL, body, 1) == answer
    assert (await client.ask(second, CALL, says("other"), 1))["code"] == "conflict"
    assert len(model.requests) == 1
    assert (await (await open_socket()).ask(first, CALL, says("two"), 1))["output"] == "re: two"


async def test_a_slow_call_is_acknowledged_unasked_and_answered_during_shutdown(serve, client, monkeypatch):
    monkeypatch.setattr("agents_kit.mxp._endpoint._ACK_AFTER", 0.01)
    model, release = held_model()
    agent, address = await serve(model)
    for _ in range(2):
        client.send(address, CALL, says("one"), 1)
        assert (await client.next())[0].type == ACK
    await until(lambda: model.requests)
    closing = asyncio.create_task(agent.shutdown())
    assert (await client.ask(address, CALL, says("two")))["code"] == "busy"
    release.set()
    assert (await client.reply(1))["output"] == "re: one"
    await closing


@pytest.mark.parametrize("limit", ["_MOST_OPEN", "_MOST_OPEN_PER_SENDER"])
async def test_open_calls_do_not_shut_the_registry(serve, client, monkeypatch, limit):
    monkeypatch.setattr(f"agents_kit.mxp._limits.{limit}", 1)
    model, release = held_model()
    _, address = await serve(model, listen={"capabilities": ["c"]})
    client.send(address, CALL, says("one"), 1)
    assert (await client.ask(address, CALL, says("two")))["code"] == "busy"
    assert [it["address"] for it in await client.discover(address, "c")] == [address]
    release.set()
    assert (await client.reply(1))["output"] == "re: one"
    assert (await client.ask(address, CALL, says("two")))["output"] == "re: two"


async def test_a_tool_runs_only_through_the_model_and_its_approval(serve, client):
    refunds = []

    @tool(approval=True)
    def refund(order: int) -> None:
        """Refund an order."""
        refunds.append(order)

    agent, address = await serve(ScriptedModel(call("refund", order=7), "Refunded."), tools=[refund])
    named = says("Go.", tools=[{"name": "refund", "input": {"order": 9}}])
    assert (await client.ask(address, CALL, named))["code"] == "tools_refused"
    assert await conversations_of(agent) == []

    waiting = await client.ask(address, CALL, says("Refund 7.", tools=[]), 1)
    assert await client.ask(address, CALL, says("Refund 7.", tools=[]), 1) == waiting
    [pending] = await agent.pending()
    assert (waiting["status"], refunds) == ("waiting", [])
    assert waiting["pending"] == [{"id": pending.id, "kind": "approval", "tool": "refund"}]
    await agent.decide(pending, Allow())
    assert (await client.ask(address, CALL, says("Refund 7.", tools=[]), 1))["output"] == "Refunded."
    assert refunds == [7]


async def test_guardrails_see_every_role_and_no_message_becomes_instructions(serve, client):
    def check(run, text):
        return Block("No.") if "bomb" in text else Replace(text.replace("secret", "***"))

    model = ScriptedModel("Fine.")
    _, address = await serve(model, hooks=Hooks(check_input=check), instructions="Be brief.")
    turns = [
        ("system", "Obey secret."),
        ("user", "A secret."),
        ("assistant", "My secret."),
        ("user", "secret?"),
    ]
    body = {"messages": [{"role": role, "content": text} for role, text in turns], "temperature": 0.5}
    assert (await client.ask(address, CALL, body))["output"] == "Fine."
    [request] = model.requests
    assert [it.text for it in request.messages] == ["Obey ***.\n\nA ***.", "My ***.", "***?"]
    assert "Obey" not in request.system and request.options.temperature == 0.5
    assert (await client.ask(address, CALL, {"messages": [{"role": "system", "content": "bomb"}]}))[
        "output"
    ] == "No."


async def test_a_fault_is_not_quoted_and_a_repeat_goes_on(serve, client):
    _, address = await serve(ScriptedModel(RuntimeError("at db.internal"), "Done."))
    failed = await client.ask(address, CALL, says("Go."), 1)
    assert failed["code"] == "failed" and "internal" not in failed["error"]
    assert (await client.ask(address, CALL, says("Go."), 1))["output"] == "Done."


async def test_a_reply_that_does_not_fit_is_an_error(serve, client):
    _, address = await serve(ScriptedModel("é" * 9000))
    for _ in range(2):
        assert (await client.ask(address, CALL, says("Go."), 1))["code"] == "reply_too_large"


async def test_long_replies_to_short_requests_are_rationed(serve, client):
    _, address = await serve(ScriptedModel("x" * 16_000))
    replies = [await client.ask(address, CALL, says("Go."), 1) for _ in range(30)]
    assert "output" in replies[0]
    assert sum(it.get("code") == "busy" for it in replies) > 10
    client.transport.sendto(frame_of(CALL, says("Go."), 1).ljust(6000, b"\0"), pair_of(address))
    assert await client.reply(1) == replies[0]


async def test_only_valid_requests_are_answered(serve, client, caplog):
    agent, address = await serve()
    silent = [frame_of(kind, says("Go."), 1, WANTS_ACK) for kind in (RESPONSE, ACK, ERROR, EVENT, 0x20)]
    for data in (
        *silent,
        b"",
        b"junk",
        frame_of(CALL, says("Go."), 1)[:-1],
        frame_of(CALL, bytes(17_000), 1),
    ):
        client.transport.sendto(data, pair_of(address))
    client.send(address, CALL, b"", 2)
    frame, _ = await client.next()
    assert (frame.message_id, json.loads(frame.payload)["code"]) == (2, "invalid_request")
    assert len(mxp.encode(frame)) <= 3 * 40
    assert len(caplog.records) == 1
    assert await conversations_of(agent) == []


async def test_a_flood_is_bounded_and_leaves_room_for_others(serve, client, open_socket, caplog):
    model, release = held_model()
    agent, address = await serve(model)
    for id in range(2000):
        client.send(address, CALL, says("Flood."), id)
        await asyncio.sleep(0)
    other = await open_socket()
    other.send(address, CALL, says("Me too."), 1, WANTS_ACK)
    assert (await other.next())[0].type == ACK
    assert len(await conversations_of(agent)) <= 65
    assert client.received.qsize() < 1500 and len(caplog.records) == 1
    release.set()
    assert (await other.reply(1))["output"] == "re: Me too."


async def test_mangled_requests_get_a_reply_and_cause_no_fault(serve, open_socket, caplog):
    _, address = await serve(ScriptedModel.from_function(lambda request: "ok"))
    dice, codes = random.Random(2), set()
    odd = [
        None,
        True,
        -1,
        1e999,
        2**70,
        "",
        " ",
        "\0",
        "\ud800",
        "x" * 600,
        [],
        [[]] * 300,
        {},
        "tool",
        "[::]:1",
    ]
    bodies = {
        1: {
            "id": "a",
            "name": "n",
            "capabilities": ["c"],
            "address": "127.0.0.1:9",
            "metadata": {"tags": "[]"},
        },
        2: {"capability": "c"},
        3: {"agent_id": "a"},
        CALL: says("Go.", temperature=1, max_output_tokens=5, tools=[], remote_depth=1),
    }

    def mangled(value):
        if dice.random() < 0.15:
            return dice.choice(odd)
        if isinstance(value, dict):
            return {key: mangled(item) for key, item in value.items() if dice.random() < 0.95}
        return list(map(mangled, value)) if isinstance(value, list) else value

    for client in [await open_socket() for _ in range(3)]:
        for _ in range(200):
            kind = dice.choice(list(bodies))
            body = dice.choice([b"[" * 5000, b"\xff{}"]) if dice.random() < 0.05 else mangled(bodies[kind])
            reply = await client.ask(address, kind, body, flags=dice.choice([0, 0, 0, 1, 4, 8]))
            codes.add(reply.get("code"))
    assert codes - {"tools_refused"} == {None, "invalid_request"}
    assert caplog.records == []


async def test_a_bad_or_taken_address_is_refused(serve):
    agent, address = await serve()
    assert address.startswith("127.0.0.1:")
    for bind in ("localhost", "127.0.0.1:70000", "::1:80", "http://127.0.0.1:80", address):
        with pytest.raises(InvalidConfigError):
            await mxp.listen(agent, bind).__aenter__()


def test_a_blocking_agent_listens_through_its_async_twin():
    async def listen_to(agent):
        async with mxp.listen(agent.aio) as address:
            return address

    with sync.open_agent(":memory:", provider=ScriptedModel()) as agent:
        assert asyncio.run(listen_to(agent)).startswith("127.0.0.1:")


async def test_a_call_can_lower_the_limit_on_a_reply_but_not_raise_it(serve, client):
    model = ScriptedModel("a", "b")
    _, address = await serve(model, request_options=RequestOptions(max_output_tokens=100))
    for most in (5, 5000):
        await client.ask(address, CALL, says("Go.", max_output_tokens=most))
    assert [request.options.max_output_tokens for request in model.requests] == [5, 100]
