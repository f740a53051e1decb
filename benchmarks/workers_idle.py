"""The processor time that an idle worker uses on SQLite, with an empty store and with a full one.

Usage: python benchmarks/workers_idle.py [CONVERSATIONS]

A tenth of the conversations wait for an approval, and there are as many routines that are not due.
"""

import asyncio
import sys
import tempfile
import time

from agents_kit import Agent, Workspace, open_agent, tool
from agents_kit.routines import Interval, SendMessage
from providers_kit.testing import ScriptedModel, call

SECONDS = 15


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


async def main(conversations: int) -> None:
    model = ScriptedModel.from_function(lambda _: call("refund"))
    with tempfile.TemporaryDirectory() as folder:
        async with open_agent(folder, provider=model, tools=[refund], embedder=None) as agent:
            print(f"empty store: {await idle_share(agent):.2%} of a core")
            shop = await agent.workspace("shop")
            await asyncio.gather(*(add_ten(shop, number) for number in range(conversations // 10)))
            print(f"{conversations:,} conversations: {await idle_share(agent):.2%} of a core")


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 10_000))
