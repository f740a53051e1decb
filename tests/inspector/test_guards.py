"""Who is answered, and what a browser is told."""

import pytest

from providers_kit.testing import call
from tests.inspector.helpers import path_of, refund, rested, sign_off


async def status_of(api, path, **headers):
    async with api.session.get(api.origin + path, headers=headers) as response:
        return response.status


async def test_the_page_and_the_api_need_the_token(inspect):
    api = await inspect()
    assert api.origin.startswith("http://127.0.0.1:")
    for path in ("/", "/api/session", "/api/conversations", "/api/nothing"):
        assert await status_of(api, path) == 401
        assert await status_of(api, f"{path}?token=é") == 401
        assert await status_of(api, path, Authorization=f"Bearer {api.token[:-1]}") == 401
    assert await status_of(api, f"/?token={api.token}") == 200
    assert await status_of(api, "/api/session", **api.headers) == 200
    assert (await inspect()).token != api.token


async def test_another_host_or_origin_is_refused_even_with_the_token(inspect):
    api = await inspect()
    for host in ("example.com", "127.0.0.1.example.com", "localhost.example.com:80"):
        assert await status_of(api, "/api/session", Host=host, **api.headers) == 403
        assert await status_of(api, "/static/main.js", Host=host) == 403
    for origin in ("https://example.com", "null", "http://127.0.0.1:1"):
        assert await status_of(api, "/api/session", Origin=origin, **api.headers) == 403
    tunnel = {"Host": "localhost:9", "Origin": "http://localhost:9"}
    assert await status_of(api, "/api/session", **tunnel, **api.headers) == 200


async def test_every_answer_forbids_outside_content_and_only_the_pages_files_are_served(inspect):
    api = await inspect()
    for url in (api.address, f"{api.origin}/api/session", f"{api.origin}/static/main.js"):
        async with api.session.get(url) as response:
            policy = response.headers["Content-Security-Policy"]
            assert "default-src 'none'" in policy and "unsafe" not in policy and "http" not in policy
            assert response.headers["Referrer-Policy"] == "no-referrer"
            assert not response.cookies
    assert await status_of(api, "/static/..%2F_guard.py") == 404


async def test_read_only_refuses_every_change(program, inspect):
    agent = await program(call("refund", cents=5), tools=[refund], workflows=[sign_off])
    workspace = await agent.workspace("shop")
    reply = await (chat := await workspace.conversation("one")).prompt("Refund it.")
    job = await rested(await workspace.start_workflow(sign_off))
    api, run = await inspect(agent, read_only=True), await path_of(chat, reply.run_id)
    paths = [f"jobs/{workspace.id}/{job.id}/{order}" for order in ("signal", "retry", "cancel")]
    paths += [
        f"decisions/{reply.pending[0].id}",
        f"{run}/fork",
        f"{run}/abort",
        f"{await path_of(chat)}/prompt",
    ]
    for path in (*paths, "conversations"):
        assert "read-only" in (await api.post(path, 403, type="allow"))["cause"]
    await api.get(f"{run}/text", 400)
    assert await chat.pending() == reply.pending
    assert (await api.get("session"))["can_run"] is False


@pytest.mark.parametrize(
    ("path", "params", "status", "words"),
    [
        ("conversations", {"offset": "-1"}, 400, "`offset`"),
        ("conversations", {"since": "yesterday"}, 400, "`since`"),
        ("jobs", {"until": "nan"}, 400, "`until`"),
        ("jobs", {"q": "x" * 1001}, 400, "1,000 characters"),
        ("spend", {"days": "2"}, 400, "`days`"),
        ("knowledge/search", {"mode": "magic"}, 400, "`mode`"),
        ("knowledge/source", {"source": "none"}, 404, "no source"),
        ("conversations/a/b", {}, 404, "workspace"),
        ("conversations", {"agent": "other"}, 404, "agent"),
    ],
)
async def test_a_wrong_request_names_its_cause(inspect, path, params, status, words):
    assert words in (await (await inspect()).get(path, status, **params))["cause"]


async def test_a_body_that_is_not_what_a_route_takes_is_refused(inspect):
    api = await inspect()
    for data in (b"{", b"[]", b'{"type": "maybe"}', b'{"type": "allow", "self": 1}', b"\xff"):
        await api.ask("POST", "decisions/any", 400, data=data)
