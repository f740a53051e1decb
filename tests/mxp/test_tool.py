import asyncio
import json

import pytest

from agents_kit import Allow, InvalidConfigError, mxp, open_agent, tool
from agents_kit.tools import mxp_tool
from providers_kit.testing import ScriptedModel, call
from tests.mxp.wire import ACK, CALL, ERROR, REGISTER, RESPONSE, says
from tests.support.systems import not_under_wine
from tests.support.waiting import until


async def chat_of(agent):
    return await (await agent.workspace("w")).conversation("c")


async def result_of(ask, task="Go."):
    model = ScriptedModel(call("ask", task=task), "Done.")
    async with open_agent(":memory:", provider=model, tools=[ask]) as agent:
        await (await chat_of(agent)).prompt("Ask.")
    return model.requests[-1].messages[-1]


async def test_only_the_reply_from_the_address_and_id_that_were_asked_counts(client, open_socket):
    asking = asyncio.create_task(result_of(mxp_tool("ask", client.address)))
    frame, caller = await client.next()
    assert json.loads(frame.payload) == says("Go.", remote_depth=1)
    (await open_socket()).send(caller, RESPONSE, b"from a stranger", frame.message_id)
    client.send(caller, RESPONSE, b"for another call", frame.message_id ^ 1)
    client.send(caller, CALL, b"no reply", frame.message_id)
    client.send(caller, ACK, b"", frame.message_id)
    client.send(caller, RESPONSE, {"own": "shape"}, frame.message_id)
    assert (await asking).text == '{"own": "shape"}'


@pytest.mark.parametrize(("code", "is_unknown"), [("NO_SUCH_ORDER", False), ("failed", True), ("busy", True)])
async def test_an_error_frame_is_an_error_result(client, code, is_unknown):
    asking = asyncio.create_task(result_of(mxp_tool("ask", client.address)))
    frame, caller = await client.next()
    client.send(caller, ERROR, {"error": "No.", "code": code}, frame.message_id)
    result = await asking
    assert (result.is_error, result.outcome_unknown) == (True, is_unknown)


@pytest.mark.parametrize("resend", [False, True])
async def test_silence_is_an_unknown_outcome_and_a_repeat_is_sent_only_if_allowed(client, resend):
    result = await result_of(mxp_tool("ask", client.address, resend=resend, timeout=0.7))
    heard = [client.received.get_nowait() for _ in range(client.received.qsize())]
    assert result.outcome_unknown
    assert (len(heard) > 1, len(set(heard))) == (resend, 1)


@pytest.mark.parametrize("case", ["once", "resend", "port taken"])
async def test_a_resumed_call_repeats_from_its_address_or_is_unknown(client, stack, tmp_path, case):
    tools = [mxp_tool("ask", client.address, resend=case != "once")]
    model = ScriptedModel(call("ask", task="Go."))
    async with open_agent(tmp_path, provider=model, tools=tools, lifecycle_timeout=0.01) as agent:
        await (await chat_of(agent)).start("Ask.")
        first = await client.next()
    heard = []

    def answer(data, source):
        heard.append(source)
        client.send(source, RESPONSE, b"Paid.", first[0].message_id)

    client.on_datagram = answer
    if case == "port taken":
        loop = asyncio.get_running_loop()
        stack.callback((await loop.create_datagram_endpoint(asyncio.DatagramProtocol, first[1]))[0].close)
    async with open_agent(tmp_path, provider=(model := ScriptedModel("Done.")), tools=tools) as agent:
        await agent.recover()
    result = model.requests[-1].messages[-1]
    if case == "resend":
        assert (result.text, set(heard)) == ("Paid.", {first[1]})
    else:
        assert (result.outcome_unknown, heard) == (True, [])


async def test_a_call_waits_out_the_other_agents_approval(serve):
    @tool(approval=True)
    def refund() -> None:
        """Refund."""

    billing, address = await serve(ScriptedModel(call("refund"), "Refunded."), tools=[refund])
    asking = asyncio.create_task(result_of(mxp_tool("ask", address, resend=True)))
    await billing.decide((await until(billing.pending))[0], Allow())
    assert (await asking).text == "Refunded."


@not_under_wine("Wine does not report a closed UDP port.")
async def test_a_task_that_reached_nobody_is_said_not_to_be_handed_over(serve, client, open_socket):
    _, registry = await serve()
    ask = mxp_tool("ask", registry=registry, capability="c")
    assert "knows no live agent" in (await result_of(ask)).text
    assert "too long" in (await result_of(ask, "x" * 20_000)).text
    gone = await open_socket()
    await client.ask(
        registry, REGISTER, {"id": "a", "name": "n", "capabilities": ["c"], "address": gone.address}
    )
    gone.transport.close()
    result = await result_of(ask)
    assert "cannot be reached" in result.text and not result.outcome_unknown


async def test_calls_between_agents_do_not_nest_for_ever(serve, client):
    model = ScriptedModel(call("ask", task="Again."), "Done.")
    _, address = await serve(model, tools=[mxp_tool("ask", client.address)])
    await client.ask(address, CALL, says("Go.", remote_depth=3))
    assert "depth of 3" in model.requests[-1].messages[-1].text


@pytest.mark.parametrize(
    "whom", [{}, {"registry": ":1"}, {"address": ":1", "capability": "c"}, {"address": ":0"}]
)
def test_the_tool_must_know_whom_to_call(whom):
    with pytest.raises(InvalidConfigError):
        mxp_tool("ask", **whom)


async def test_a_busy_registry_is_asked_again_until_the_time_is_up(serve, client, monkeypatch):
    _, address = await serve(ScriptedModel("Found."), listen={"capabilities": ["c"]})
    found = {"capability": "c", "agents": await client.discover(address, "c"), "count": 1}
    busy = ERROR, {"error": "Later.", "code": "busy"}
    replies = iter([busy, (RESPONSE, found)])
    client.on_datagram = lambda data, to: client.send(to, *next(replies, busy), mxp.decode(data).message_id)
    ask = mxp_tool("ask", registry=client.address, capability="c")
    assert "Found." in (await result_of(ask)).text
    monkeypatch.setattr("agents_kit._mxp.client._REGISTRY_TIMEOUT", 0.3)
    assert "was busy" in (await result_of(ask)).text
