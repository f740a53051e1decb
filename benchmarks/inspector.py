"""How quickly the inspector answers over many conversations and jobs, a long run and a long job."""

import argparse
import asyncio
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
from yarl import URL

from agents_kit import Agent, open_agent, tool
from agents_kit.config import CustomLoopLimits
from agents_kit.workflows import Flow, workflow
from providers_kit import ModelRequest
from providers_kit.testing import ScriptedModel, call

_RUN_STEPS = 200
_AT_ONCE = 50
_REPEATS = 15


@tool
async def look_up(order: int) -> str:
    """Look up an order."""
    return f"Order {order} is on its way."


@tool(approval=True)
async def refund() -> str:
    """Pay an order back."""
    return "Refunded."


def answer(request: ModelRequest) -> object:
    prompt, steps = request.messages[0].text, len(request.messages) // 2
    if steps >= (_RUN_STEPS if prompt == "long" else 1):
        return "It is on its way, and should be with you by Friday."
    return call("refund") if "refund" in prompt else call("look_up", order=steps)


async def double(number: int) -> int:
    return 2 * number


@workflow
async def doubles(flow: Flow, count: int) -> int:
    return sum(await flow.map(double, range(count), concurrency=_AT_ONCE))


def opened(location: str) -> Any:
    limits = CustomLoopLimits(max_model_turns=2 * _RUN_STEPS, max_tool_actions=2 * _RUN_STEPS)
    model = ScriptedModel.from_function(answer)
    return open_agent(location, provider=model, tools=[look_up, refund], loop_limits=limits, embedder=None)


async def fill(agent: Agent, count: int) -> None:
    """Each conversation has one run with a tool call. One in a hundred waits for an approval."""
    desk = await agent.workspace("desk")

    async def add(number: int) -> None:
        chat = await desk.conversation(f"ticket-{number}", user=f"user-{number % 500}")
        await chat.prompt(f"Where is order {number}?" if number % 100 else "Please refund it.")
        await (await desk.start_workflow(doubles, 1, name=f"job-{number}")).wait()

    for first in range(0, count, _AT_ONCE):
        await asyncio.gather(*map(add, range(first, min(first + _AT_ONCE, count))))
    await (await desk.conversation("long-run")).prompt("long")
    await (await desk.start_workflow(doubles, count, name="long-job")).wait()


class Client:
    def __init__(self, session: aiohttp.ClientSession, address: URL) -> None:
        self._session, self._address = session, address

    async def get(self, path: str) -> Any:
        url = self._address.join(URL(f"/api/{path}")).update_query(self._address.query)
        async with self._session.get(url, raise_for_status=True) as response:
            return await response.json()

    async def until(self, label: str, path: str, condition: Any) -> Any:
        began = time.perf_counter()
        while not condition(found := await self.get(path)):
            await asyncio.sleep(0.1)
        print(f"{label:44} {time.perf_counter() - began:7.2f} s")
        return found

    async def measure(self, label: str, path: str) -> Any:
        """With the pauses of a page that is open, so that refreshes in the background count."""
        times = []
        for _ in range(_REPEATS):
            began, found = time.perf_counter(), await self.get(path)
            times.append(1000 * (time.perf_counter() - began))
            await asyncio.sleep(0.2)
        print(f"{label:44} {statistics.median(times):7.0f} ms median {max(times):7.0f} ms at most")
        return found


@asynccontextmanager
async def inspecting(location: str) -> AsyncIterator[Client]:
    command = sys.executable, "-m", "agents_kit", "inspect", "--store", location
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    try:
        address = URL((await process.stdout.readline()).decode().strip())
        async with aiohttp.ClientSession() as session:
            yield Client(session, address)
    finally:
        process.terminate()
        await process.wait()


async def measure_lists(client: Client) -> None:
    await client.until("conversations: the first rows", "conversations", lambda it: it["rows"])
    await client.until("conversations: all are read, after that", "conversations", lambda it: it["complete"])
    await client.until("jobs: all are read", "jobs", lambda it: it["complete"])
    for query in ("", "q=order+4242", "status=waiting", "user=user-7", f"since={time.time() - 3600:.0f}"):
        await client.measure(f"conversations?{query}", f"conversations?{query}")
    for query in ("", "q=job-4242", "status=completed&offset=9000"):
        await client.measure(f"jobs?{query}", f"jobs?{query}")
    for path in ("decisions", "spend"):
        await client.measure(path, path)


async def measure_long_ones(client: Client) -> None:
    [chat] = (await client.get("conversations?q=long-run"))["rows"]
    path = f"conversations/{chat['workspace_id']}/{chat['id']}"
    path += f"/runs/{(await client.get(path))['runs'][0]['id']}"
    last = (await client.measure("the long run's timeline", path))["spans"][-1]
    await client.measure("its last request, with the changes", f"{path}/steps/{last['key']}/requests")
    [job] = (await client.get("jobs?q=long-job"))["rows"]
    path = f"jobs/{job['workspace_id']}/{job['id']}"
    await client.until("the long job: the first look", path, bool)
    await client.measure("the long job: later looks", path)


async def measure_news(client: Client, agent: Agent) -> None:
    chat = await (await agent.workspace("desk")).conversation("ticket-1")
    await chat.prompt(word := f"news{time.time_ns()}")
    await client.until(
        "a new run in an old conversation shows", f"conversations?q={word}", lambda it: it["rows"]
    )


async def main(location: str, count: int) -> None:
    async with opened(location) as agent:
        if not await agent.list_workspaces():
            await fill(agent, count)
        async with inspecting(location) as client:
            await measure_lists(client)
            await measure_long_ones(client)
            await measure_news(client, agent)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", help="A folder or postgresql:// URL. It is filled if it is new.")
    parser.add_argument(
        "--count", type=int, default=10_000, help="Of conversations, jobs, and a job's steps."
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(options.store or folder, options.count))
