"""What `agent.sql` costs with and without a filter, over conversations that are spread over 100 days."""

import argparse
import asyncio
import tempfile
import time
from contextlib import AbstractAsyncContextManager, ExitStack
from unittest.mock import patch

from latency import LatencyProxy

from agents_kit import Agent, open_agent
from providers_kit.testing import ScriptedModel

_DAYS = 100
_WORKSPACES = 10
_FILTERS = {
    "none": "true",
    "one conversation": "conversation_id = $chat",
    "one conversation, by name": "conversation_id IN (SELECT id FROM conversations WHERE name = 'chat 0')",
    "one workspace of ten": "workspace_id = $desk",
    "the last day": "started_at > now() - INTERVAL 1 DAY",
    "the first day": f"started_at < now() - INTERVAL {_DAYS - 1} DAY",
}


async def fill(agent: Agent, count: int, runs: int) -> dict[str, str]:
    """Returns the ids that the filters name."""
    desks = [await agent.workspace(f"desk {number}") for number in range(_WORKSPACES)]

    async def converse(number: int) -> None:
        chat = await desks[number % _WORKSPACES].conversation(f"chat {number}")
        for _ in range(runs):
            await chat.prompt("Where is my order?")

    clock = time.time
    for day in range(_DAYS):
        with patch("time.time", lambda day=day: clock() - (_DAYS - day - 0.5) * 86400):
            await asyncio.gather(*map(converse, range(count * day // _DAYS, count * (day + 1) // _DAYS)))
    return {"desk": desks[0].id, "chat": (await desks[0].conversation("chat 0")).id}


async def measure(agent: Agent, filter: str, ids: dict[str, str]) -> str:
    """The best of three."""
    parameters = {name: id for name, id in ids.items() if f"${name}" in filter}
    wall, cpu = [], []
    for _ in range(3):
        began, used = time.perf_counter(), time.process_time()
        table = await agent.sql(f"SELECT count(*) AS runs FROM runs WHERE {filter}", parameters)
        wall.append(time.perf_counter() - began)
        cpu.append(time.process_time() - used)
    return f"{table['runs'][0].as_py():7} runs {min(wall):7.2f} s {min(cpu):7.2f} s of CPU"


def opened(location: str) -> AbstractAsyncContextManager[Agent]:
    model = ScriptedModel.from_function(lambda request: "It is on its way.")
    return open_agent(location, provider=model, embedder=None)


async def prepare(location: str, count: int, runs: int) -> dict[str, str]:
    async with opened(location) as agent:
        return await fill(agent, count, runs)


async def report(location: str, ids: dict[str, str]) -> None:
    async with opened(location) as agent:
        for name, filter in _FILTERS.items():
            print(f"{name:26}{await measure(agent, filter, ids)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("conversations", nargs="?", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=1, help="in each conversation")
    parser.add_argument("--store", help="the URL of an empty PostgreSQL database, in place of SQLite")
    parser.add_argument("--latency", type=float, default=5, help="milliseconds to add on the way to it")
    options = parser.parse_args()
    with ExitStack() as stack:
        location = options.store or stack.enter_context(tempfile.TemporaryDirectory())
        ids = asyncio.run(prepare(location, options.conversations, options.runs))
        if options.store:
            location = stack.enter_context(LatencyProxy(location, options.latency / 1000)).url
        asyncio.run(report(location, ids))


if __name__ == "__main__":
    main()
