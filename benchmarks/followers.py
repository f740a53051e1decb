"""What idle followers cost, and how soon an event reaches a follower in another process.

Usage: python -m benchmarks.followers [--followers 1000] [--events 100] [--stores sqlite postgres pooled]

It starts a private PostgreSQL server and PgBouncer, and reaches both through a proxy that adds 5 ms.
Each idle follower has a conversation of its own: half read its events, and half wait for a queued prompt.
"""

import argparse
import asyncio
import multiprocessing
import random
import statistics
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from multiprocessing.connection import Connection
from pathlib import Path

from agents_kit import Conversation, Workspace, open_agent
from benchmarks.latency import LatencyProxy
from providers_kit.testing import ScriptedModel
from tests.support.postgres import Pooler, PostgresServer

PROMPTS = 30
SETTLE = 3
IDLE = 3


@asynccontextmanager
async def open_shop(location: str) -> AsyncIterator[Workspace]:
    model = ScriptedModel.from_function(lambda _: "Done.")
    async with open_agent(location, provider=model, embedder=None) as agent:
        yield await agent.workspace("shop")


async def prompt_seconds(shop: Workspace) -> float:
    chat, seconds = await shop.new_conversation(), []
    for _ in range(PROMPTS):
        began = time.monotonic()
        await chat.prompt("Hello.")
        seconds.append(time.monotonic() - began)
    return statistics.median(seconds)


async def follow(chat: Conversation, following: asyncio.Queue[None], *, waits_for_run: bool) -> None:
    run = await chat.get_run(await chat.enqueue("Nobody takes this up."))
    following.put_nowait(None)
    if waits_for_run:
        await run.wait()
    async for _ in chat.events():
        pass


async def start_followers(shop: Workspace, count: int) -> list[asyncio.Task[None]]:
    following: asyncio.Queue[None] = asyncio.Queue()
    chats = await asyncio.gather(*(shop.new_conversation() for _ in range(count)))
    tasks = [
        asyncio.create_task(follow(chat, following, waits_for_run=n % 2 == 1)) for n, chat in enumerate(chats)
    ]
    for _ in chats:
        await following.get()
    await asyncio.sleep(SETTLE)
    return tasks


def write_events(location: str, count: int, results: Connection) -> None:
    """Send back the times at which its commits were acknowledged, by the clock that all processes share."""

    async def write() -> None:
        async with open_shop(location) as shop:
            chat, times = await shop.conversation("watched"), []
            for number in range(count):
                await asyncio.sleep(random.uniform(0.05, 0.12))
                await chat.enqueue(f"Message {number}.")
                times.append(time.monotonic())
            results.send(times)

    asyncio.run(write())


async def event_delays(shop: Workspace, location: str, count: int) -> list[float]:
    chat, arrivals = await shop.conversation("watched"), []
    spawning = multiprocessing.get_context("spawn")
    ours, theirs = spawning.Pipe()
    writer = spawning.Process(target=write_events, args=(location, count, theirs))
    writer.start()
    async for _ in chat.events(after=0):
        arrivals.append(time.monotonic())
        if len(arrivals) == count:
            break
    await asyncio.to_thread(writer.join)
    return sorted(arrived - stored for arrived, stored in zip(arrivals, ours.recv(), strict=True))


async def measure(store: str, location: str, followers: int, events: int) -> None:
    async with open_shop(location) as shop:
        await prompt_seconds(shop)  # This warms up.
        alone = await prompt_seconds(shop)
        tasks = await start_followers(shop, followers)
        before = time.process_time()
        await asyncio.sleep(IDLE)
        share = (time.process_time() - before) / IDLE
        beside = await prompt_seconds(shop)
        delays = await event_delays(shop, location, events)
        if any(task.done() for task in tasks):
            raise SystemExit("A follower ended early.")
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    median, high, most = (1000 * delays[int(part * (events - 1))] for part in (0.5, 0.95, 1))
    print(
        f"{store}: a prompt takes {1000 * alone:.1f} ms alone and {1000 * beside:.1f} ms beside "
        f"{followers:,} followers ({beside / alone:.2f}x), which use {share:.1%} of a core while idle; "
        f"an event arrives after {median:.0f} ms (95%: {high:.0f} ms, most: {most:.0f} ms)",
        flush=True,
    )


@contextmanager
def location_of(store: str) -> Iterator[str]:
    with ExitStack() as stack:

        def new_folder() -> Path:
            return Path(stack.enter_context(tempfile.TemporaryDirectory()))

        if store == "sqlite":
            yield str(new_folder())
            return
        server = PostgresServer(new_folder())
        server.start()
        stack.callback(server.stop, "immediate")
        url = server.url()
        if store == "pooled":
            pooler = Pooler(new_folder(), server)
            stack.callback(pooler.stop)
            url = pooler.url(url)
        yield stack.enter_context(LatencyProxy(url)).url


def main() -> None:
    stores = ["sqlite", "postgres", "pooled"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--followers", type=int, default=1000)
    parser.add_argument("--events", type=int, default=100)
    parser.add_argument("--stores", nargs="+", choices=stores, default=stores)
    options = parser.parse_args()
    for store in options.stores:
        with location_of(store) as location:
            asyncio.run(measure(store, location, options.followers, options.events))


if __name__ == "__main__":
    main()
