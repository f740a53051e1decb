"""Jobs over HTTP."""

import asyncio
import math
from datetime import date

import pytest
from pydantic import BaseModel

from agents_kit.service import ServiceLimits
from agents_kit.workflows import step, workflow
from tests.service.helpers import events_of, on_every_store, path_of
from tests.service.test_refusals import refusal
from tests.support.waiting import until


class Order(BaseModel):
    day: date
    data: str = ""


@step(approval=True)
def pay(cents: int) -> int:
    return cents


@workflow
async def weekday(flow, order: Order, blob: bytes = b""):
    return [order.day.strftime("%A"), blob.decode()]


@workflow
async def listen(flow):
    return [await flow.wait_for("word"), await flow.wait_for("word")]


@workflow
async def paying(flow):
    return await flow.step(pay, 12)


@workflow
async def prompting(flow, text: str):
    return (await flow.prompt(text)).output


@workflow
async def odd(flow, fails: bool):
    if fails:
        raise TimeoutError
    return math.nan


@workflow
async def undeclared(flow):
    return "ran"


WORKFLOWS = [weekday, listen, paying, prompting, odd]


@pytest.fixture
async def agent(new_agent):
    return await new_agent(workflows=WORKFLOWS)


def keyed(key):
    return {"Idempotency-Key": key} if key else {}


async def start(client, workflow, *args, wait=0, key=None, **fields):
    body = {"workflow": workflow, "args": args, **fields}
    return await client.post("/jobs", json=body, params={"wait": wait}, headers=keyed(key))


async def started(client, workflow, *args, **options):
    return f"/jobs/{(await start(client, workflow, *args, **options)).raise_for_status().json()['id']}"


async def signal(client, job, payload, key=None):
    return await client.post(f"{job}/signals", json={"name": "word", "payload": payload}, headers=keyed(key))


async def ending(client, job):
    return (await client.get(job, params={"wait": 30})).raise_for_status().json()


async def pending(client):
    async def listed():
        return (await client.get("/decisions")).json()

    return await until(listed)


async def test_arguments_are_converted_by_their_annotations(client):
    response = await start(client, "weekday", {"day": "2024-01-01"}, "aGk=", wait=30, name="a/b\n")
    job = response.json()
    assert (response.status_code, job["name"], job["result"]) == (200, "a/b\n", ["Monday", "hi"])


async def test_only_a_declared_workflow_starts_and_only_with_fitting_arguments(agent, client):
    own = await (await agent.workspace("default")).start_workflow(undeclared)
    for name in ("undeclared", "pay", "os:system"):
        assert refusal(await start(client, name)) == 404
    for args in ([], [{"day": "soon"}], [{"day": "2024-01-01"}, "", 3]):
        assert refusal(response := await start(client, "weekday", *args)) == 422
        assert "stored" not in response.text
    for fields in ({"name": ""}, {"name": "x" * 513}, {"kwargs": {}}):
        assert refusal(await start(client, "listen", **fields)) == 422
    assert [job["id"] for job in (await client.get("/jobs")).json()] == [own.id]


@pytest.mark.parametrize("once", [{"name": "n"}, {"key": "k"}])
async def test_a_repeated_start_gives_the_first_job(client, once):
    jobs = await asyncio.gather(*(started(client, "odd", False, **once) for _ in range(4)))
    assert len(set(jobs)) == len((await client.get("/jobs")).json()) == 1
    assert refusal(await start(client, "odd", True, **once)) == 409


@on_every_store
async def test_signals_reach_a_job_once_by_way_of_any_server(client, new_agent, mount):
    other = await mount(await new_agent(workflows=WORKFLOWS))
    assert (await start(client, "listen", name="ear")).status_code == 202
    job, second = await started(client, "listen", name="ear"), await started(client, "listen")
    for server in (client, other):
        assert (await signal(server, job, {"n": 1}, "k")).status_code == 204
    assert refusal(await signal(client, job, {"n": 2}, "k")) == 409
    assert refusal(await signal(client, second, {"n": 1}, "k")) == 409
    assert (await client.get(job, params={"wait": 0.01})).json()["result"] is None
    await signal(other, job, "last")
    info = await ending(other, job)
    assert (info["result"], [it["kind"] for it in info["steps"]]) == ([{"n": 1}, "last"], ["signal"] * 2)
    assert (await client.get(job, params={"steps": False})).json()["steps"] == []
    assert refusal(await signal(client, job, "late")) == 409


async def test_jobs_are_listed_in_pages(client):
    jobs = [await started(client, "listen") for _ in range(3)]
    first = (await client.get("/jobs", params={"limit": 2})).json()
    rest = (await client.get("/jobs", params={"after": first[-1]["id"]})).json()
    assert [[f"/jobs/{job['id']}" for job in page] for page in (first, rest)] == [jobs[:2], jobs[2:]]
    for bad in ({"limit": 0}, {"limit": 1001}, {"after": "\0"}):
        assert refusal(await client.get("/jobs", params=bad)) == 422


@pytest.mark.parametrize(
    ("job", "result"), [(["paying"], 12), (["prompting", "use refund it"], "refunded it")]
)
async def test_what_is_pending_is_decided_as_any_approval_is(client, job, result):
    job = await started(client, *job)
    [asked] = await pending(client)
    path = f"{path_of(asked)}/decisions/{asked['id']}"
    assert refusal(await client.post(path, json={"decision": {"type": "submit"}})) == 422
    assert (await client.post(path, json={"decision": {"type": "allow"}})).status_code == 204
    assert refusal(await client.post(path, json={"decision": {"type": "deny"}})) == 409
    assert (await ending(client, job))["result"] == result


@pytest.mark.parametrize(
    ("job", "result"), [(["paying"], 12), (["prompting", "use refund it"], "refunded it")]
)
async def test_a_server_without_the_workflow_or_the_tools_only_records(new_agent, mount, job, result):
    first = await new_agent(workflows=WORKFLOWS)
    job = await started(client := await mount(first), *job)
    [asked] = await pending(client)
    await first.shutdown()
    bare = await mount(await new_agent(tools=[]))
    response = await bare.post(
        f"{path_of(asked)}/decisions/{asked['id']}", json={"decision": {"type": "allow"}}
    )
    assert response.status_code == 204
    assert (await ending(await mount(await new_agent(workflows=WORKFLOWS)), job))["result"] == result


async def test_a_denied_job_is_retried_then_cancelled_then_deleted(client):
    job = await started(client, "paying")
    [asked] = await pending(client)
    await client.post(f"{path_of(asked)}/decisions/{asked['id']}", json={"decision": {"type": "deny"}})
    assert (await ending(client, job))["error"]["kind"] == "DeniedError"
    assert (await client.post(f"{job}/retry")).status_code == 204
    assert (await pending(client))[0]["id"] != asked["id"]
    assert (await client.post(f"{job}/cancel")).status_code == 204
    assert (await client.get(job)).json()["status"] == "cancelled"
    assert (await client.get("/decisions")).json() == []
    assert refusal(await client.post(f"{job}/retry")) == 409
    assert (await client.delete(job)).json() == {"left": {}}
    assert refusal(await client.get(job)) == refusal(await client.delete(job)) == 404


async def test_an_exception_or_a_nan_is_an_outcome_and_no_refusal(client):
    failed, nan = [(await start(client, "odd", fails, wait=30)).json() for fails in (True, False)]
    assert (failed["error"]["kind"], nan["status"], nan["result"]) == ("TimeoutError", "completed", None)


async def test_a_stream_follows_to_the_end_and_resumes_anywhere(client):
    async def read(last=None):
        async with client.stream("GET", f"{job}/events", headers={"Last-Event-ID": last or ""}) as stream:
            return [item async for item in events_of(stream.raise_for_status())]

    job, seen = await started(client, "listen"), []
    async with client.stream("GET", f"{job}/events") as stream:
        async for id, event in events_of(stream):
            seen.append((id, event))
            if event["type"] == "step_wait":
                await signal(client, job, "a\n\ndata: b")
    assert (seen[0][1]["type"], seen[-1][1]["status"]) == ("job_start", "completed")
    for number, (id, _) in enumerate(seen, 1):
        assert await read(id) == seen[number:]
    for bad in ("x", "-1", "1-0", str(int(seen[-1][0]) + 1)):
        assert refusal(await client.get(f"{job}/events", headers={"Last-Event-ID": bad})) == 422


async def test_another_workspaces_job_is_out_of_reach(agent, client, mount):
    job = await started(client, "paying")
    [asked] = await pending(client)
    other = await mount(agent, workspace="other")
    assert (await other.get("/jobs")).json() == (await other.get("/decisions")).json() == []
    for response in (
        await other.get(job),
        await other.get(f"{job}/events"),
        await signal(other, job, 1),
        await other.post(f"{job}/cancel"),
        await other.post(f"{job}/retry"),
        await other.delete(job),
        await other.post(f"{path_of(asked)}/decisions/{asked['id']}", json={"decision": {"type": "allow"}}),
        await client.get("/jobs/job_%00"),
    ):
        assert refusal(response) == 404
    assert await pending(client) == [asked]


async def test_a_full_or_suspended_server_starts_no_job(agent, mount, desk):
    client = await mount(agent, limits=ServiceLimits(max_jobs=1))
    job = await started(client, "prompting", "use hold it")
    await desk.holding.wait()
    assert refusal(await start(client, "listen")) == 429
    desk.release.set()
    assert (await ending(client, job))["result"] == "held it"
    await agent.suspend()
    assert refusal(await start(client, "listen")) == 503
    assert len((await client.get("/jobs")).json()) == 1
