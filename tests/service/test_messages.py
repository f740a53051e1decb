import asyncio
import json

from agents_kit import Block, Hooks
from agents_kit._api.handle import runs_of
from agents_kit.routines import Event, SendMessage
from agents_kit.service import serve
from tests.service.helpers import TOKEN, client_for, on_every_store, outcome, path_of, say, send
from tests.support.waiting import until

pytestmark = on_every_store


async def test_each_route_has_a_conversation_of_its_own(client):
    routes = [
        ("a", "b", "c"),
        ("a/b", "c", None),
        ("a", "b/c", None),
        ("a\0b", "c", None),
        ("a", "b\0c", None),
        ("a", "b", None),
        ("a", "b", "None"),
        ("a", "é" * 999 + "1", " "),
        ("a", "é" * 999 + "2", " "),
    ]
    reports = [await say(client, "hi", channel=c, user=u, thread=t) for c, u, t in routes]
    assert len({report["conversation_id"] for report in reports}) == len(routes)

    again = await say(
        client, "use whoami .", channel="a", user="b", thread="c", context={"user": "x", "n": 1}
    )
    assert again["conversation_id"] == reports[0]["conversation_id"]
    assert json.loads(again["response"]["output"]) == {"channel": "a", "user": "b", "thread": "c", "n": 1}
    history = (await client.get(f"{path_of(again)}/messages")).json()
    assert history[1]["content"][0]["text"] == "echo hi"


async def test_messages_to_two_servers_queue_in_order_up_to_the_limit(new_agent, mount, desk):
    first, second = [await mount(await new_agent(queue_limit=2)) for _ in range(2)]
    assert (await say(first, "use hold a", wait=0))["status"] == "running"
    queued = [await send(second, "one", wait=0), await send(first, "two", wait=0)]
    assert [(reply.status_code, reply.json()["status"]) for reply in queued] == [(202, "queued")] * 2
    refused = await send(second, "three", wait=0)
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")

    desk.release.set()
    last = await outcome(second, queued[1].json())
    history = (await second.get(f"{path_of(last)}/messages")).json()
    assert [item["content"][0]["text"] for item in history[-4:]] == ["one", "echo one", "two", "echo two"]


async def test_a_key_gives_one_run_on_any_server_and_fits_one_body(new_agent, mount, desk):
    clients = [await mount(await new_agent()) for _ in range(2)]
    desk.release.set()
    reports = await asyncio.gather(*(say(client, "use hold a", key="k") for client in clients * 4))
    assert len({(report["run_id"], report["response"]["output"]) for report in reports}) == 1
    assert desk.effects == ["a"]
    assert (await send(clients[0], "use hold b", key="k")).status_code == 409
    assert (await send(clients[1], "use hold a", key="k", user="bob")).status_code == 409


async def test_a_client_that_leaves_does_not_stop_its_run(client, desk):
    request = asyncio.create_task(say(client, "use hold a", key="k"))
    await desk.holding.wait()
    request.cancel()
    await asyncio.wait([request])
    assert (await say(client, "use hold a", key="k", wait=0.05))["status"] == "running"
    desk.release.set()
    assert (await say(client, "use hold a", key="k"))["response"]["output"] == "held a"
    assert desk.effects == ["a"]


async def test_a_decision_is_used_once_and_lets_the_queue_go_on(client, desk):
    report = await say(client, "use refund 7")
    later = await say(client, "thanks", wait=0)
    [pending] = (await client.get("/decisions")).json()
    assert (report["status"], report["response"]["pending"]) == ("waiting", [pending])

    url = f"{path_of(report)}/decisions/{pending['id']}"
    assert (await client.post(url, json={"decision": {"type": "submit"}})).status_code == 422
    replies = await asyncio.gather(*(client.post(url, json={"decision": {"type": "allow"}}) for _ in "ab"))
    assert sorted(reply.status_code for reply in replies) == [204, 409]
    assert (await outcome(client, later))["response"]["output"] == "echo thanks"
    assert desk.effects == ["7"]


async def test_neither_an_abort_nor_a_fault_blocks_the_next_message(client, desk):
    report, later = await say(client, "use hold a", wait=0), await say(client, "fail", wait=0)
    await desk.holding.wait()
    assert (await client.post(f"{path_of(report)}/abort")).status_code == 204
    assert (await outcome(client, report))["error"]["kind"] == "AbortedError"
    assert (await outcome(client, later))["status"] == "failed"
    assert (await say(client, "hello"))["response"]["output"] == "echo hello"


async def test_a_message_first_finishes_the_run_that_another_server_left(new_agent, mount, desk):
    gone = await new_agent()
    report = await say(await mount(gone), "use hold a", wait=0)
    await desk.holding.wait()
    await gone.shutdown()
    client = await mount(await new_agent())
    assert (await say(client, "hello"))["status"] == "completed"
    assert len((await outcome(client, report))["response"]["unknown_outcomes"]) == 1
    assert desk.effects == ["a"]


async def test_a_full_suspended_or_closed_agent_refuses_messages(new_agent, mount):
    agent = await new_agent(prompt_limit=1, queue_limit=1)
    client = await mount(agent)
    assert [(await send(client, "use hold a", user=user, wait=0)).status_code for user in "abc"] == [
        202,
        202,
        429,
    ]
    for stop, status in ((agent.suspend, "suspended"), (agent.shutdown, "draining")):
        await stop()
        health = await client.get("/health")
        assert (health.status_code, health.json()) == (503, {"status": status})
        assert (await send(client, "hi")).status_code == 503


async def test_serve_registers_fires_routines_and_ends_with_the_agent(agent):
    workspace = await agent.workspace("ops")
    await workspace.add_routine("tell", trigger=Event("deployed"), action=SendMessage("Deployed."))
    serving = asyncio.create_task(serve(agent, port=0, token=TOKEN, workspace="ops", capabilities=["ops"]))
    [worker] = await until(agent.discover)
    assert worker.address.startswith("http://127.0.0.1:")
    async with client_for(worker.address) as client:
        assert [item["address"] for item in (await client.get("/agents?capability=ops")).json()] == [
            worker.address
        ]
        assert (await client.get("/agents?name=nobody")).json() == []
        statuses = [
            (
                await client.post(
                    "/events", json={"name": "deployed", "payload": n}, headers={"Idempotency-Key": "k"}
                )
            ).status_code
            for n in (1, 1, 2)
        ]
    assert statuses == [200, 200, 409]
    assert len(await until(lambda: workspace.list_routine_runs("tell"))) == 1
    await agent.shutdown()
    await serving


async def test_an_owner_is_the_user_of_a_conversation_of_their_own(client, agent):
    routes = [{"owner": "ann"}, {"owner": "ann", "channel": "mail"}, {"owner": "bob"}, {}]
    ids = [(await say(client, "hi", **route))["conversation_id"] for route in routes]
    workspace = await agent.workspace("default")
    assert [(await workspace.conversation_info(id)).user for id in ids] == ["ann", "ann", "bob", None]
    await workspace.erase_user("ann")
    assert [info.id for info in await workspace.list_conversations()] == ids[2:]


async def test_a_blocked_message_is_recognised_only_with_its_key(new_agent, mount):
    agent = await new_agent(hooks=Hooks(check_input=lambda run, text: Block("No.")))
    guarded = await mount(agent)
    first, plain = await say(guarded, "PIN 1234", key="k"), await mount(await new_agent())
    assert first["response"]["stop_reason"] == "blocked"
    for client in (guarded, plain):
        assert await say(client, "PIN 1234", key="k") == first
        assert (await send(client, "PIN 4321", key="k")).status_code == 409
    await say(guarded, "PIN 1234", key="another")
    marks = await runs_of(agent).store.state.scan(f"of/{(await agent.workspace('default')).id}/request/")
    assert len({mark.value for mark in marks}) == 2
