import asyncio
import json

from agents_kit._api.handle import runs_of
from agents_kit.tools import remote_agent_tool
from providers_kit.testing import ScriptedModel, call
from tests.mxp.wire import DISCOVER, FINAL, HEARTBEAT, REGISTER, RESPONSE
from tests.support.systems import not_under_wine
from tests.support.waiting import until


def guest(id="a", **fields):
    return {"id": id, "name": "n", "capabilities": ["c"], "address": "127.0.0.1:9000", **fields}


@not_under_wine("Wine gives 127.0.0.1 as the sender of every datagram on loopback.")
async def test_a_guest_registers_beats_and_leaves(serve, client, open_socket, tmp_path):
    agent, address = await serve(location=tmp_path)
    assert (await client.ask(address, HEARTBEAT, {"agent_id": "a"}))["needs_register"]
    described = guest(address="0.0.0.0:9000", metadata={"version": "2", "tags": '["t"]'})
    assert (await client.ask(address, REGISTER, described))["success"]
    beat = await client.ask(address, HEARTBEAT, {"agent_id": "a"})
    assert beat["success"] and not beat["needs_register"]

    stranger = await open_socket("127.0.0.2")
    assert not (await stranger.ask(address, REGISTER, guest(address="127.0.0.2:1")))["success"]
    assert not (await stranger.ask(address, HEARTBEAT, {"agent_id": "a"}, flags=FINAL))["success"]

    _, other = await serve(location=tmp_path)
    [found] = await client.discover(other, "c")
    assert found.items() >= {**guest(), "version": "2", "tags": ["t"], "status": "Online"}.items()
    assert [(it.id, it.address) for it in await agent.discover()] == [("mxp:a", "mxp://127.0.0.1:9000")]
    for _ in range(2):
        assert (await client.ask(address, HEARTBEAT, {"agent_id": "a"}, flags=FINAL))["success"]
    assert await client.discover(address, "c") == await agent.discover() == []


async def test_a_guest_is_never_taken_for_one_of_ours(serve, client):
    ask = remote_agent_tool("ask", capability="c", token="a-token-of-some-length")
    model = ScriptedModel(call("ask", task="Go."), "Done.")
    agent, address = await serve(model, tools=[ask], listen={"capabilities": ["ours"]})
    assert (await client.ask(address, REGISTER, guest(agent.id, address=client.address)))["success"]
    assert not await runs_of(agent).store.has_worker()
    assert await runs_of(agent).store.state.scan("worker/") == []
    await (await (await agent.workspace("w")).conversation("c")).prompt("Go.")
    assert "no live server" in model.requests[-1].messages[-1].text

    working = asyncio.create_task(agent.work(capabilities=["ours"], address="mxp://127.0.0.1:9001"))

    async def both():
        return len(found := await client.discover(address, "ours")) == 2 and found

    ours = await until(both)
    assert {it["address"] for it in ours} == {address, "127.0.0.1:9001"}
    for id in (it["id"] for it in ours):
        assert not (await client.ask(address, REGISTER, guest(id)))["success"]
        assert not (await client.ask(address, HEARTBEAT, {"agent_id": id}, flags=FINAL))["success"]
    assert [it["id"] for it in await client.discover(address, "ours")] == [it["id"] for it in ours]
    await agent.shutdown()
    await working


async def test_guests_are_bounded_and_expire(serve, client, open_socket, monkeypatch):
    agent, address = await serve(listen={"capabilities": ["c"]})
    for wrong in (
        "example.com:80",
        "http://127.0.0.1:80",
        "224.0.0.1:80",
        "127.0.0.1:0",
        "[fe80::1%zone]:80",
    ):
        assert not (await client.ask(address, REGISTER, guest(address=wrong)))["success"]
    large = guest(metadata={"description": "x" * 5000})
    assert (await client.ask(address, REGISTER, large))["code"] == "invalid_request"
    replies = [await client.ask(address, REGISTER, guest(str(number))) for number in range(260)]
    assert sum(it["success"] for it in replies) == 256
    found = await client.ask(address, DISCOVER, {"capability": "c"})
    assert found["agents"][0]["address"] == address
    assert found["count"] == len(found["agents"]) == 257 - found["omitted"]

    monkeypatch.setattr("agents_kit._store.peers._EXPIRED_AFTER", -1)
    assert await agent.discover() == []

    async def is_forgotten():
        return (await client.ask(address, HEARTBEAT, {"agent_id": "0"}))["needs_register"]

    await until(is_forgotten)
    assert await runs_of(agent).store.state.scan("peer/guest/") == []


async def test_an_endpoint_keeps_itself_registered(serve, client):
    listen = {"registry": client.address, "capabilities": ["c"]}
    agent, address = await serve(name="billing", lease_timeout=1, listen=listen)
    seen = set()

    async def answer(**reply):
        while (heard := await client.next())[0].message_id in seen:
            pass
        frame, source = heard
        seen.add(frame.message_id)
        common = {"success": True, "agent_id": "a", "timestamp": "2026-01-02T03:04:05.123456789Z"}
        client.send(source, RESPONSE, {**common, "needs_register": False, **reply}, frame.message_id)
        return frame.type, frame.flags, json.loads(frame.payload)

    registration = await answer()
    id = registration[2]["id"]
    assert registration[2].items() >= {"name": "billing", "capabilities": ["c"], "address": address}.items()
    assert await answer() == await answer(needs_register=True) == (HEARTBEAT, 0, {"agent_id": id})
    assert await answer() == registration
    closing = asyncio.create_task(agent.shutdown())
    while await answer() != (HEARTBEAT, FINAL, {"agent_id": id}):
        pass
    await closing
