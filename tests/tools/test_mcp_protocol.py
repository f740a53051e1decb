"""List changes, instructions and HTTP faults, in both eras of the protocol."""

import pytest
from starlette.responses import HTMLResponse, JSONResponse, Response

from agents_kit import IntegrationError
from agents_kit.tools import mcp_tools
from providers_kit.testing import call
from tests.support.waiting import until
from tests.tools.mcp_hosting import both_eras, both_transports


async def until_offered(toolset, name):
    async def is_offered():
        return name in [tool.name for tool in await toolset.list_tools()]

    await until(is_offered, timeout=30)  # Less than the age at which a list is fetched unannounced.


def rpc_error(status):
    error = {"code": -32603, "message": "Out of order"}
    return JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, status)


@both_eras
@both_transports
async def test_a_new_tool_is_offered_and_the_instructions_stay_put(shops, drive, era, transport):
    toolset = mcp_tools(await shops.address(era, transport), prefix="shop")
    driver = await drive([toolset])
    await driver.output("shop_grow", name="extra")
    await until_offered(toolset, "shop_extra")
    assert await driver.output("shop_extra") == "New."
    [system] = {request.system for request in driver.model.requests}
    assert system.count("Prices are in cents.") == 1
    assert "shop_" in system


async def test_a_lost_subscription_is_renewed_and_what_it_missed_is_fetched(shops, drive):
    gateway = await shops.http("modern")
    toolset = mcp_tools(gateway.url)
    driver = await drive([toolset])
    await driver.output("order")
    assert gateway.methods.count("tools/list") == 1
    gateway.subscriptions[0].cancel()
    await driver.output("grow", name="missed")
    await until_offered(toolset, "missed")
    await until(lambda: len(gateway.subscriptions) == 2)
    await driver.output("grow", name="heard")
    await until_offered(toolset, "heard")


async def test_instructions_are_bounded_and_hold_no_credential(shops, drive):
    gateway = await shops.http("modern", instructions="Your key is classified. " + "More. " * 100_000)
    driver = await drive([mcp_tools(gateway.url, headers={"X-Api-Key": "classified"})])
    await driver.output("order")
    system = driver.model.requests[0].system
    assert "Your key is [REDACTED]." in system
    assert len(system) < 9000


@both_eras
async def test_a_call_that_was_turned_away_did_not_run_and_shows_its_status(shops, drive, era):
    gateway = await shops.http(era)
    driver = await drive([mcp_tools(gateway.url)])
    faults = [Response(status_code=status) for status in (400, 401, 403, 405, 413)]
    faults += [rpc_error(403), Response(status_code=302, headers={"location": "/login"})]
    for fault in [*faults, Response(status_code=429, headers={"retry-after": "7"})]:
        gateway.faults = [fault]
        result = await driver.use("order")
        assert (result.is_error, result.outcome_unknown) == (True, False)
        assert f"HTTP {fault.status_code}" in result.text
        assert "did not run" in result.text
    assert "in 7 s" in result.text
    gateway.faults = [Response(status_code=404)] * 2  # A legacy session is renewed once.
    assert "HTTP 404" in await driver.refusal("order")
    assert shops.effects == []


async def cut_short(scope, receive, send):
    headers = [(b"content-type", b"application/json"), (b"content-length", b"99")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": b"{", "more_body": True})


@both_eras
async def test_a_call_without_a_usable_answer_may_have_run_and_is_not_sent_again(shops, drive, era):
    gateway = await shops.http(era)
    driver = await drive([mcp_tools(gateway.url)])
    faults = [
        (HTMLResponse("<p>Welcome</p>"), "HTTP 200 with text/html"),
        *((Response(status_code=status), f"HTTP {status}") for status in (202, 204, 408, 500, 503, 504)),
        (rpc_error(500), "HTTP 500: Out of order"),
        (Response("{broken", media_type="application/json"), "malformed"),
        (Response("data: {broken\n\n", media_type="text/event-stream"), "malformed"),
        (Response(": nothing\n\n", media_type="text/event-stream"), "without a response"),
        (cut_short, "RemoteProtocolError"),
    ]
    for fault, cause in faults:
        gateway.faults = [fault]
        result = await driver.use("order")
        assert result.outcome_unknown, result.text
        assert cause in result.text
        assert await driver.output("order") == "Ordered."
    assert gateway.methods.count("tools/call") == 2 * len(faults)


@both_eras
async def test_calls_side_by_side_each_get_their_own_status(shops, drive, era):
    gateway = await shops.http(era)
    driver = await drive([mcp_tools(gateway.url, approval=False)])
    gateway.faults = [Response(status_code=502), Response(status_code=429)]
    results = await driver.use_all(call("order"), call("order"), call("order"))
    fates = {(each.outcome_unknown, "HTTP 502" in each.text, "HTTP 429" in each.text) for each in results}
    assert fates == {(True, True, False), (False, False, True), (False, False, False)}


@both_eras
async def test_a_servers_own_error_and_a_large_result_come_through(shops, drive, era):
    driver = await drive([mcp_tools(await shops.address(era))])
    assert await driver.refusal("reject") == "No such order."
    assert (await driver.output("catalogue")).startswith("item item")


async def test_a_forgotten_session_is_renewed_and_the_call_runs_once(shops, drive):
    gateway = await shops.http("legacy")
    driver = await drive([mcp_tools(gateway.url)])
    gateway.faults = [Response(status_code=404)]
    assert await driver.output("order") == "Ordered."
    assert (gateway.methods.count("initialize"), shops.effects) == (2, ["ordered"])


async def test_a_wrong_address_is_named(shops):
    gateway = await shops.http("modern")
    with pytest.raises(IntegrationError, match=r"HTTP 404.*Check its URL"):
        await mcp_tools(gateway.url + "x").list_tools()
