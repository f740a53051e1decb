"""One user walks every route with the ids of another, and gets nothing."""

from types import SimpleNamespace

import pytest

from agents_kit import KnowledgeSource
from agents_kit.workflows import workflow
from tests.service import shop
from tests.service.helpers import client_for, on_every_store, say

PROTOCOLS = ("vercel", "ag-ui", "openai", "mcp", "a2a")
SECRET = "marzipan"
MCP = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {"elicitation": {"form": {}}},
}


@workflow
async def waits(flow, text: str) -> None:
    await flow.wait_for("go")


def said(text):
    return {"id": "1", "role": "user", "parts": [{"type": "text", "text": text}], "content": text}


def vercel_bodies(ids):
    approval = {"id": ids.interaction_id, "approved": True}
    part = {"type": "tool-refund", "toolCallId": "c", "state": "approval-responded", "approval": approval}
    decided = {"id": f"{ids.run_id}-answer", "role": "assistant", "parts": [part]}
    again = {**said("hi"), "id": f"{ids.run_id}-prompt"}
    for chat in ids.chats:
        yield {"id": chat, "messages": [said("hi")]}
        yield {"id": chat, "messages": [said("hi"), decided]}
        yield {"id": chat, "messages": [again]}
        yield {"id": chat, "messages": [again], "trigger": "regenerate-message"}


def ag_ui_bodies(ids):
    resume = [{"interruptId": ids.interaction_id, "status": "resolved", "payload": {"approved": True}}]
    for chat in ids.chats:
        for messages in ([], [said("hi")], [{**said("hi"), "id": f"{ids.run_id}-prompt"}]):
            yield {"threadId": chat, "runId": ids.run_id, "messages": messages}
            yield {"threadId": chat, "runId": ids.run_id, "messages": messages, "resume": resume}


def a2a_bodies(ids):
    task = f"{ids.conversation_id}.{ids.run_id}"
    message = {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "yes"}]}
    calls = [(method, {"id": task}) for method in ("GetTask", "SubscribeToTask", "CancelTask")]
    calls += [("ListTasks", {"contextId": chat}) for chat in ("", *ids.chats)]
    for place in ({"taskId": task}, *({"contextId": chat} for chat in ids.chats)):
        calls += [
            (method, {"message": message | place}) for method in ("SendMessage", "SendStreamingMessage")
        ]
    return [{"jsonrpc": "2.0", "id": 1, "method": method, "params": params} for method, params in calls]


def mcp_bodies(ids):
    decided = {
        "requestState": f"{ids.conversation_id} {ids.run_id}",
        "inputResponses": {ids.interaction_id: {"action": "accept", "content": {"approve": True}}},
    }
    for chat in ids.chats:
        for name, arguments in (
            ("get_answer", {}),
            ("search_knowledge", {"query": "sweets"}),
            ("ask", {"message": "hi"}),
        ):
            for extra in ({}, decided):
                params = {
                    "name": name,
                    "arguments": {**arguments, "conversation": chat},
                    "_meta": MCP,
                    **extra,
                }
                yield {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}


def bodies_by_route(ids):
    history = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "echo 1: hi"}]
    return {
        "/messages": [{"text": "hi", "user": "ann", "owner": "ann"}],
        "/conversations/{conversation_id}/decisions/{interaction_id}": [{"decision": {"type": "allow"}}],
        "/events": [{"name": "go"}],
        "/jobs": [{"workflow": "waits", "args": ["other"], "name": "hers"}],
        "/jobs/{job_id}/signals": [{"name": "go"}],
        "/vercel": list(vercel_bodies(ids)),
        "/ag-ui": list(ag_ui_bodies(ids)),
        "/v1/chat/completions": [
            {"user": "ann", "messages": it} for it in (history[:1], [*history, history[0]])
        ],
        "/mcp": list(mcp_bodies(ids)),
        "/a2a": a2a_bodies(ids),
    }


def headers_for(body):
    headers = {"Accept": "application/json, text/event-stream", "A2A-Version": "1.0"}
    if body and body.get("method") == "tools/call":
        name = body["params"]["name"]
        headers |= {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call", "Mcp-Name": name}
    return headers


@pytest.fixture
async def scene(serve_shop):
    """Ann has a note, a chat and an approval that waits, and her workspace has a job."""
    server = await serve_shop(*PROTOCOLS, settings={"workflows": [waits]})
    workspace = await server.agent.workspace("acme")
    job = await workspace.start_workflow(waits, SECRET, name="hers")
    async with client_for(server.url, "ann") as ann:
        await say(ann, SECRET)
        await ann.post("/v1/chat/completions", json={"messages": [{"role": "user", "content": "hi"}]})
        await ann.post("/vercel", json={"id": "chat-1", "messages": [said(f"use refund {SECRET}")]})
    [asked] = await server.agent.pending()
    chat = await workspace.get_conversation(asked.conversation_id)
    await chat.add_knowledge(
        KnowledgeSource(source_id="note", text=f"Her sweets are {SECRET}."), scope="user"
    )
    ids = SimpleNamespace(
        conversation_id=chat.id,
        run_id=asked.run_id,
        interaction_id=asked.id,
        job_id=job.id,
        chats=("chat-1", chat.id, (await chat.info()).name),
    )

    async def hers():
        chats = [
            await workspace.get_conversation(it.id) for it in await workspace.list_conversations(user="ann")
        ]
        is_waiting = (await job.info()).status in ("running", "waiting")
        return [(await it.list_runs(), await it.pending()) for it in chats], is_waiting

    return SimpleNamespace(server=server, ids=ids, hers=hers)


async def walk(scene, token):
    """The text of the responses to each route. No route that takes a body can be left out."""
    ids, bodies, texts = scene.ids, bodies_by_route(scene.ids), {}
    async with client_for(scene.server.url, token) as client:
        for route, methods in scene.server.app.openapi()["paths"].items():
            places = [{**vars(ids), "chat_id": chat, "thread_id": chat} for chat in ids.chats]
            places.append({**places[0], "conversation_id": ids.job_id})
            for method, operation in methods.items():
                takes_body = method == "post" and ("requestBody" in operation or route in bodies)
                for path in dict.fromkeys(route.format(**place) for place in places):
                    for body in bodies[route] if takes_body else [None]:
                        response = await client.request(method, path, json=body, headers=headers_for(body))
                        assert response.status_code not in (400, 406, 415, 422, 500), (route, response.text)
                        texts[route] = texts.get(route, "") + response.text
    return texts


@on_every_store
@pytest.mark.parametrize("token", ["bob", "other-ann", "other-acme"])
async def test_no_route_gives_or_changes_what_is_another_users(scene, token):
    before = await scene.hers()
    texts = await walk(scene, token)
    assert [route for route, text in texts.items() if SECRET in text] == []
    assert (await scene.hers(), shop.effects()) == (before, [])
    assert not any(SECRET in line for line in shop.lines_of("requests")[3:])


async def test_the_same_requests_do_reach_their_owners_things(scene):
    """Or the walk above would prove nothing."""
    bodies = bodies_by_route(scene.ids)
    async with client_for(scene.server.url, "ann") as ann:
        for route in ("/ag-ui", "/mcp", "/a2a"):
            body = bodies[route][0]
            assert SECRET in (await ann.post(route, json=body, headers=headers_for(body))).text
        assert f"refunded {SECRET}" in (await ann.post("/vercel", json=bodies["/vercel"][1])).text


async def test_only_the_health_check_and_the_card_need_no_caller(scene):
    texts = await walk(scene, "nobody")
    assert {route for route, text in texts.items() if "not signed in" not in text} == {
        "/health",
        "/.well-known/agent-card.json",
    }
