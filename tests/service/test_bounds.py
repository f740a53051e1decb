"""Clients that send too much, send too slowly, or do not read."""

import asyncio
import json
import socket
import sys
from collections import Counter
from contextlib import suppress

import pytest

from agents_kit.service import ServiceLimits, serve
from tests.service.helpers import STALLED_REQUEST, TOKEN, client_for, path_of, say, send
from tests.service.test_commands import launch, line_with  # noqa: F401
from tests.support.waiting import until

HEAD = f"HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKEN}\r\nContent-Type: application/json\r\n"


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux can cap another process's memory.")
async def test_dense_bodies_are_refused_or_fit_in_600_megabytes(launch, tmp_path):  # noqa: F811
    import resource

    server = await launch("serve", "app:make", "--port", "0")
    resource.prlimit(server.pid, resource.RLIMIT_DATA, (600_000_000, 600_000_000))
    async with client_for((await line_with(server, "Serving on")).split()[-1]) as client:
        client.headers["Content-Type"] = "application/json"

        async def post(item, count, user="ada"):
            body = f'{{"user": "{user}", "text": "hi", "context": {{"x": [{",".join([item] * count)}]}}}}'
            return (await client.post("/messages", content=body)).status_code

        assert await asyncio.gather(*(post("[]", 250_000) for _ in range(20))) == [413] * 20
        # Each of these is within the limits, and would take 40 MB while it is handled.
        statuses = Counter(await asyncio.gather(*(post('{"":[]}', 49_000, user) for user in range(40))))
        assert statuses[202] and set(statuses) <= {202, 429}
        (tmp_path / "go").touch()
        assert (await say(client, "hi"))["status"] == "completed"
    assert server.returncode is None


@pytest.fixture
def serving(agent, stack):
    async def serving(**limits):
        task = asyncio.create_task(serve(agent, port=0, token=TOKEN, limits=ServiceLimits(**limits)))
        stack.push_async_callback(asyncio.wait, [task])
        stack.callback(task.cancel)
        [worker] = await until(agent.discover)
        return await stack.enter_async_context(client_for(worker.address))

    return serving


async def connect(client, stack, data):
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.connect((client.base_url.host, client.base_url.port))
    reader, writer = await asyncio.open_connection(sock=connection)
    stack.callback(writer.close)
    writer.write(data)
    return reader, writer


@pytest.mark.parametrize(
    "start",
    [
        b"",
        b"POST /messages HTTP/1.1\r\nX-Slow: ",
        b"GET /health HTTP/1.1\r\nHost: x\r\n\r\nGET /health HTTP/1.1\r\nX-Slow: ",
        b"POST /messages HTTP/1.1\r\nHost: x\r\nContent-Length: 999999\r\n\r\n",
        STALLED_REQUEST.replace(b": 9", b": 999999"),
    ],
    ids=["nothing", "half a header", "half a second request", "a refused body", "half a body"],
)
async def test_a_client_that_only_trickles_is_dropped(serving, stack, start):
    client = await serving(header_timeout=0.2, body_timeout=0.2)
    reader, writer = await connect(client, stack, start)

    async def is_dropped():
        writer.write(b"x" * bool(start))
        with suppress(TimeoutError):
            return not await asyncio.wait_for(reader.read(65536), 0.02)

    with suppress(ConnectionError):
        await until(is_dropped)


async def test_a_long_request_outlasts_the_time_for_headers(serving, desk):
    client = await serving(header_timeout=0.3)
    report = await say(client, "use hold on", wait=0.7)
    assert report["status"] == "running"


async def test_a_client_that_does_not_read_counts_until_it_is_dropped(agent, serving, stack):
    client = await serving(max_requests=1, body_timeout=1, header_timeout=0.5)
    chat = await (await agent.workspace("default")).conversation("long")
    await chat.enqueue("x " * 3_900_000)
    with suppress(Exception):  # It is stored, though it is too long for the model.
        await chat.resume()
    await until(chat.history)
    path = f"/conversations/{chat.id}/messages"
    reader, _ = await connect(client, stack, f"GET {path} {HEAD}\r\n".encode())
    await reader.readline()
    assert (await client.get("/decisions")).status_code == 429

    async def has_room():
        return (await client.get("/decisions")).status_code == 200

    await until(has_room)
    assert len((await client.get(path)).json()[0]["content"][0]["text"]) == 7_800_000


async def test_large_bodies_wait_for_room_and_small_ones_do_not(serving, desk):
    client = await serving(max_memory_bytes=1_000_000)
    large = {"context": {"x": "x" * 300_000}}
    holding = asyncio.create_task(say(client, "use hold on", **large))
    await desk.holding.wait()
    refused = await send(client, "hi", user="bob", **large)
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
    assert (await say(client, "hi", user="bob"))["status"] == "completed"
    desk.release.set()
    await holding
    assert (await say(client, "hi", user="bob", **large))["status"] == "completed"


async def test_a_megabyte_of_ordinary_records_reaches_a_tool(client):
    orders = [{"id": n, "customer": f"customer {n}", "total": n / 4, "tags": ["a"]} for n in range(12_000)]
    report = await say(client, "use whoami now", context={"orders": orders})
    history = (await client.get(f"{path_of(report)}/messages")).json()
    assert json.loads(history[2]["content"][0]["text"])["orders"] == orders


async def test_punctuation_in_text_is_not_counted_as_values(client):
    text = '\\",[{' * 110_000
    assert (await say(client, "hi", context={"x": text}))["status"] == "completed"
