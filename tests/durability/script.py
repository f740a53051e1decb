"""A program whose tools never return: script.py STORE ENDING."""

import asyncio
import contextlib
import sys
import threading

from agents_kit import open_agent
from providers_kit.testing import ScriptedModel, call
from tests.support.waiting import until

blocked, resisting = threading.Event(), threading.Event()


def block() -> str:
    """Block a thread for ever."""
    blocked.set()
    threading.Event().wait()


async def resist() -> str:
    """Ignore cancellation."""
    resisting.set()
    while True:
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(60)


async def main(store, ending):
    model = ScriptedModel("hello", [call("block"), call("resist")])
    agent = await open_agent(
        store, provider=model, tools=[block, resist], embedder=None, lifecycle_timeout=0.01
    )
    chat = await (await agent.workspace("shop")).conversation("chat")
    await chat.prompt("hi")
    await chat.start("hang")
    await until(lambda: blocked.is_set() and resisting.is_set())
    if ending == "shuts down":
        print((await agent.shutdown()).stuck)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
