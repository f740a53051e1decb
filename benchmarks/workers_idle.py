"""The processor time that an idle worker uses on SQLite, with an empty store and with a full one.

Usage: python benchmarks/workers_idle.py [CONVERSATIONS]

A tenth of the conversations wait for an approval, and there are as many routines that are not due.
It also times a prompt that another connection queues, from its commit until the worker asks the model.
"""

import asyncio
import random
import statistics
import sys
import tempfile
import time

from agents_kit import Agent, Workspace, open_agent, tool
from agents_kit.routines import Interval, SendMessage
from providers_kit.testing import ScriptedModel, call

SECONDS = 15
PROMPTS = 20


@tool(approval=True)
def refund() -> str:
    """Refund an order."""
    return "refunded"


async def add_ten(shop: Workspace, number: int) -> None:
    for _ in range(10):
        chat = await shop.new_conversation()
    await chat.prompt("Refund it.")
    await shop.add_routine(f"daily-{number}", trigger=Interval(seconds=86_400), action=SendMessage("Hello."))


async def idle_share(agent: Agent) -> float:
    working = asyncio.create_task(agent.work())
    await asyncio.sleep(2)
    before = time.process_time()
    await asyncio.sleep(SECONDS)
    used = time.process_time() - before
    working.cancel()
    await asyncio.wait([working])
    return used / SECONDS


async def wake_seconds(folder: str) -> float:
    asked: list[float] = []

    def answer(_: object) -> str:
        asked.append(time.monotonic())
        return "Hello."

    model, delays = ScriptedModel.from_function(answer), []
    async with (
        open_agent(folder, provider=model, embedder=None) as worker,
        open_agent(folder, embedder=None) as client,
    ):
        working = asyncio.create_task(worker.work())
        chat = await (await client.workspace("shop")).new_conversation()
        for _ in range(PROMPTS):
            await asyncio.sleep(random.uniform(0.7, 1.2))
            id, queued = await chat.enqueue("Hello."), time.monotonic()
            await (await chat.get_run(id)).wait()
            delays.append(asked[-1] - queued)
    await working
    return statistics.median(delays)


async def main(conversations: int) -> None:
    model = ScriptedModel.from_function(lambda _: call("refund"))
    with tempfile.TemporaryDirectory() as folder:
        async with open_agent(folder, provider=model, tools=[refund], embedder=None) as agent:
            print(f"empty store: {await idle_share(agent):.2%} of a core")
            shop = await agent.workspace("shop")
            await asyncio.gather(*(add_ten(shop, number) for number in range(conversations // 10)))
            print(f"{conversations:,} conversations: {await idle_share(agent):.2%} of a core")
        print(f"a queued prompt reaches the model after {1000 * await wake_seconds(folder):.0f} ms")


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 10_000))
