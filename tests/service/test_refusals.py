import asyncio

import pytest

from agents_kit import InvalidConfigError
from agents_kit.service import ServiceLimits, create_app
from tests.service.helpers import STALLED_REQUEST, TOKEN, path_of, say, send

JSON = {"Content-Type": "application/json"}


def refusal(response):
    assert set(response.json()["error"]) == {"kind", "message"}
    assert len(response.content) < 5000
    return response.status_code


def with_context(value):
    return b'{"user": "ada", "text": "hi", "context": {"x": %s}}' % value


async def test_everything_but_health_needs_the_token(client):
    document = (await client.get("/openapi.json")).json()
    routes = [(method, path) for path, item in document["paths"].items() for method in item]
    assert ("post", "/messages") in routes
    routes.remove(("get", "/health"))
    assert all(document["paths"][path][method]["security"] for method, path in routes)

    for wrong in (b"", b"Bearer", b"Bearer \xff", f"Basic {TOKEN}", f"Bearer {TOKEN}x"):
        assert refusal(await client.get("/decisions", headers={"Authorization": wrong})) == 401
    del client.headers["Authorization"]
    for method, path in [*routes, ("get", "/openapi.json"), ("get", "/nowhere/health")]:
        assert refusal(await client.request(method, path)) == 401
    assert (await client.get("/health")).json() == {"status": "ok"}


async def test_an_app_cannot_be_made_without_a_usable_token(agent, monkeypatch):
    monkeypatch.delenv("AGENTS_KIT_TOKEN", raising=False)
    for token in (None, "", "two words", "pässword"):
        with pytest.raises(InvalidConfigError, match="token"):
            create_app(agent, token=token)


async def test_bad_bodies_are_refused_and_store_nothing(agent, client):
    async def chunks():
        for _ in range(20):
            yield b" " * 65536

    cases = [
        (b"{", 400),
        (b"\xff\xfe{\0}\0", 400),
        (b"[" * 200_000, 400),
        (with_context(b"[" * 31 + b"]" * 31), 400),
        (with_context(b"NaN"), 400),
        (with_context(b"[-1e999]"), 400),
        (with_context(b"9" * 5000), 400),
        (with_context(rb'"\ud800"'), 400),
        (with_context(rb'{"\udc00": 1}'), 400),
        (b" " * (1024 * 1024 + 1), 413),
        (chunks(), 413),
        (b"", 422),
        (b"[]", 422),
        (b"null", 422),
        (b'{"text": "hi"}', 422),
        (b'{"user": "ada", "text": " "}', 422),
        (b'{"user": "ada", "text": 5}', 422),
        (b'{"user": "ada", "text": "hi", "%s": 1}' % (b"k" * 50_000), 422),
    ]
    for body, status in cases:
        assert refusal(await client.post("/messages", content=body, headers=JSON)) == status, str(body)[:80]
    assert refusal(await client.post("/messages", data={"text": "hi"})) == 415
    assert refusal(await client.post("/events", json={"name": " "})) == 422
    assert refusal(await client.post("/events", json={"name": "e", "payload": "x" * 1_000_000})) == 413
    assert await (await agent.workspace("default")).list_conversations() == []

    for value in (b"[" * 30 + b"]" * 30, b"9" * 400, rb'"\ud83d\ude00\u0000"'):
        response = await client.post("/messages?wait=30", content=with_context(value), headers=JSON)
        assert response.json()["status"] == "completed"


async def test_odd_ids_queries_and_headers_are_refused(client):
    here = path_of(await say(client, "hi"))
    allow = {"decision": {"type": "allow"}}
    for id in ("x", "%00", "%ff", "%ed%a0%80", "a%2Fb", "x" * 9000, "run_" + "0" * 32):
        assert refusal(await client.get(f"/conversations/{id}/events")) == 404
        assert refusal(await client.get(f"{here}/runs/{id}")) == 404
        assert refusal(await client.get(f"{here}/events?run={id}")) == 404
        assert refusal(await client.post(f"{here}/decisions/{id}", json=allow)) == 404
        assert (await client.get(f"/agents?name={id}&capability={id}")).json() == []
    for last in (b"x", b"-1", b"3", b"999-0", b"\xb2-\xb2", b"9" * 5000 + b"-0"):
        assert refusal(await client.get(f"{here}/events", headers={"Last-Event-ID": last})) == 422
    for wait in ("nan", "inf", "-1", "soon"):
        assert refusal(await send(client, "hi", wait=wait)) == 422
    assert refusal(await send(client, "hi", key="k" * 256)) == 422
    assert refusal(await client.delete("/messages")) == 405
    assert (await say(client, "hi", key=b"\xff/\xfe"))["status"] == "completed"


async def test_slow_bodies_and_too_many_requests_are_refused(agent, mount):
    client = await mount(agent, limits=ServiceLimits(max_requests=1, body_timeout=0.2))
    report = await say(client, "hi")
    reader, writer = await asyncio.open_connection(client.base_url.host, client.base_url.port)
    writer.write(STALLED_REQUEST.replace(b"/messages", b"/agent/messages"))
    assert (await reader.read()).startswith(b"HTTP/1.1 408")
    writer.close()
    async with client.stream("GET", f"{path_of(report)}/events"):
        assert refusal(await client.get("/decisions")) == 429
        assert (await client.get("/health")).status_code == 200
