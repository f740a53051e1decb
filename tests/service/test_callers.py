"""`auth=`, and what a caller reaches."""

import base64
import re
from pathlib import Path

import pytest
from fastapi import HTTPException

from agents_kit import InvalidConfigError
from agents_kit.service import Caller, ServiceLimits, create_app
from tests.service import shop
from tests.service.helpers import TOKEN, client_for, events_of, outcome, path_of, say, send

ALLOW = {"decision": {"type": "allow"}}


@pytest.fixture
async def server(serve_shop):
    return await serve_shop(token=TOKEN, workspace="acme")


@pytest.fixture
def signed_in(stack, server):
    return lambda token: stack.enter_async_context(client_for(server.url, token))


def decision_path(report):
    return f"{path_of(report)}/decisions/{report['response']['pending'][0]['id']}"


async def test_a_user_is_the_sender_and_the_decider_whatever_the_body_says(server, signed_in):
    ann, bob = await signed_in("ann"), await signed_in("bob")
    his = await say(bob, "hi", user="bob", key="same")
    hers = await say(ann, "use refund 7", user="bob", owner="bob", key="same")
    assert hers["conversation_id"] != his["conversation_id"]

    everywhere = {"decision": {"type": "allow", "remember": "workspace"}}
    assert (await ann.post(decision_path(hers), json=everywhere)).status_code == 403
    assert (await ann.post(decision_path(hers), json={**ALLOW, "by": "bob"})).status_code == 204
    assert (await outcome(ann, hers))["response"]["output"] == "Done: refunded 7"
    chat = await (await server.agent.workspace("acme")).get_conversation(hers["conversation_id"])
    assert ((await chat.info()).user, (await chat.audit())[-1].by) == ("ann", "ann")
    assert (await chat.list_runs())[0].context["user"] == "ann"


async def test_only_a_caller_without_a_user_has_to_name_one(signed_in):
    statuses = [
        (await (await signed_in(token)).post("/messages?wait=30", json={"text": "hi"})).status_code
        for token in ("ann", "acme", TOKEN, "nobody")
    ]
    assert statuses == [200, 422, 422, 401]


@pytest.mark.parametrize("text", ["use pay 7", "use helper use pay 7"])
async def test_a_user_cannot_decide_what_a_rule_leaves_to_its_approvers(signed_in, text):
    ann, staff = await signed_in("ann"), await signed_in("acme")
    report = await say(ann, text)
    assert [it["approvers"] for it in (await staff.get("/decisions")).json()] == [["boss"]]
    assert (await ann.post(decision_path(report), json={**ALLOW, "by": "boss"})).status_code == 403
    assert (await staff.post(decision_path(report), json=ALLOW)).status_code == 403
    assert shop.effects() == []
    assert (await staff.post(decision_path(report), json={**ALLOW, "by": "boss"})).status_code == 204
    assert (await outcome(ann, report))["status"] == "completed"
    assert shop.effects() == ["pay 7"]


async def test_a_named_approver_reaches_that_approval_and_nothing_else(signed_in):
    ann, boss = await signed_in("ann"), await signed_in("boss")
    own, left = await say(ann, "use refund 7", thread="a"), await say(ann, "use pay 7", thread="b")
    assert [it["tool"] for it in (await boss.get("/decisions")).json()] == ["pay"]
    assert (await boss.post(decision_path(own), json=ALLOW)).status_code == 404
    assert (await boss.get(f"{path_of(left)}/messages")).status_code == 404
    assert (await boss.post(decision_path(left), json=ALLOW)).status_code == 204
    assert (await outcome(ann, left))["response"]["output"] == "Done: paid 7"


async def test_the_variable_opens_no_second_way_in_beside_auth(serve_shop, monkeypatch):
    monkeypatch.setenv("AGENTS_KIT_TOKEN", TOKEN)
    async with client_for((await serve_shop()).url) as client:
        assert (await client.get("/decisions")).status_code == 401
        assert (await client.get("/health")).status_code == 200


async def test_auth_may_be_async_read_the_body_and_refuse(serve_shop, caplog):
    async def auth(request):
        text = (await request.json())["text"]
        if text == "refuse":
            raise HTTPException(402, "Pay first")
        return {"hi": Caller(workspace="w", user="u"), "true": True}[text]

    server = await serve_shop(auth=auth, limits=ServiceLimits(max_body_bytes=100))
    async with client_for(server.url) as client:
        responses = [await send(client, text) for text in ("hi", "refuse", "true", "a secret", "x" * 200)]
    assert [it.status_code for it in responses] == [200, 402, 500, 500, 413]
    assert "returned a bool" in responses[2].text
    assert "secret" not in responses[3].text


@pytest.mark.parametrize("origins", [[], ["https://app.example"]])
async def test_only_pages_of_named_origins_get_in(serve_shop, origins):
    async with client_for((await serve_shop(origins=origins)).url, "ann") as client:
        for origin in ("https://app.example", "https://evil.example"):
            asking = {"Origin": origin, "Access-Control-Request-Method": "POST", "Authorization": ""}
            preflight = await client.options("/messages", headers=asking)
            actual = await client.get(
                "/decisions", headers={"Origin": origin, "Sec-Fetch-Site": "cross-site"}
            )
            allowed = [it.headers.get("access-control-allow-origin") for it in (preflight, actual)]
            assert allowed == [origin if origin in origins else None] * 2
            assert actual.status_code == (200 if origin in origins else 403)


@pytest.mark.parametrize(
    "options",
    [
        {"protocols": "vercel"},
        {"protocols": ["grpc"]},
        {"origins": "https://app.example"},
        {"origins": ["https://app.example/"]},
        {"auth": "ann"},
    ],
)
async def test_bad_settings_are_named(agent, options):
    with pytest.raises(InvalidConfigError, match=f"`{next(iter(options))}`"):
        create_app(agent, token=TOKEN, **options)


async def test_a_message_takes_attachments_but_no_path(signed_in):
    ann = await signed_in("ann")
    Path("secret.txt").write_text("secret")
    notes = {"name": "notes.txt", "data": base64.b64encode("Crème brûlée".encode()).decode()}
    first, again = [await say(ann, "read", attachments=[notes], key="k") for _ in range(2)]
    assert "Crème brûlée" in first["response"]["output"]
    assert again["run_id"] == first["run_id"]
    binary = {"name": "a.bin", "data": base64.b64encode(bytes(range(256))).decode()}
    bad = ["secret.txt", {"name": "a.txt", "data": "secret.txt"}, binary]
    assert [(await send(ann, "read", attachments=[it])).status_code for it in bad] == [422, 422, 415]


async def test_the_stream_of_one_run_ends_with_it_and_resumes_at_any_event(signed_in):
    ann = await signed_in("ann")
    report = await say(ann, "use order 7")
    await say(ann, "later")

    async def read(**headers):
        async with ann.stream(
            "GET", f"{path_of(report)}/runs/{report['run_id']}/events", headers=headers
        ) as it:
            return [item async for item in events_of(it)]

    events = await read()
    assert events[-1][1]["response"]["output"] == "".join(event.get("text", "") for _, event in events)
    for index, (id, _) in enumerate(events):
        if id:
            assert re.fullmatch(r"\d+-\d+", id)
            assert await read(**{"Last-Event-ID": id}) == (events[index + 1 :] or events[-1:])
