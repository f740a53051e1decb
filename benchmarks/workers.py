"""Workers take queued prompts and a 1-second routine while they are killed and PostgreSQL is crashed.

Usage: python benchmarks/workers.py [--prompts 1000] [--workers 4] [--kills 20] [--restarts 2]

It starts a private PostgreSQL server. The exit status is 1 if any fault is counted.
"""

import argparse
import asyncio
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from agents_kit import Agent, Conversation, Workspace, open_agent
from agents_kit.routines import Interval, Prompt
from tests.support.postgres import PostgresServer

PROMPTS_PER_CONVERSATION = 2
PATIENCE = 120
"""Seconds without progress after which the prompts that are left count as lost."""


class Fleet:
    def __init__(self, url: str, ledger: Path, size: int) -> None:
        workload = Path(__file__).with_name("workers_workload.py")
        self._command = [sys.executable, str(workload), url, str(ledger)]
        self._workers = [subprocess.Popen(self._command) for _ in range(size)]
        self.died = 0
        """Workers that ended without being told to."""

    def replace_oldest(self) -> None:
        victim = self._workers.pop(0)
        self.died += victim.poll() is not None
        victim.kill()
        victim.wait()
        self._workers.append(subprocess.Popen(self._command))

    def stop(self) -> None:
        self.died += sum(worker.poll() is not None for worker in self._workers)
        for worker in self._workers:
            worker.terminate()
        for worker in self._workers:
            worker.wait()


async def enqueue(shop: Workspace, prompts: int) -> list[Conversation]:
    async def fill(first: int) -> Conversation:
        chat = await shop.conversation(f"customer-{first}")
        for number in range(first, min(first + PROMPTS_PER_CONVERSATION, prompts)):
            await chat.enqueue(f"order-{number}")
        return chat

    return await asyncio.gather(*map(fill, range(0, prompts, PROMPTS_PER_CONVERSATION)))


async def wreak_havoc(
    fleet: Fleet, server: PostgresServer, ledger: Path, options: argparse.Namespace
) -> None:
    """Spread the blows evenly over the first four fifths of the work, however fast the machine is."""
    blows = [fleet.replace_oldest] * options.kills + [lambda: server.restart("immediate")] * options.restarts
    random.Random(0).shuffle(blows)
    for number, blow in enumerate(blows, 1):
        deadline = time.monotonic() + PATIENCE
        while len(ledger.read_text().split()) < 0.8 * options.prompts * number / len(blows):
            if time.monotonic() > deadline:
                return
            await asyncio.sleep(0.05)
        await asyncio.to_thread(blow)


async def wait_until_ended(chats: list[Conversation]) -> None:
    for chat in chats:
        deadline = time.monotonic() + PATIENCE
        while await chat.queued() or any(
            run.status in ("running", "interrupted", "failed") for run in await chat.list_runs()
        ):
            if time.monotonic() > deadline:
                return
            await asyncio.sleep(0.2)


async def audit(agent: Agent, ledger: Path, chats: list[Conversation], prompts: int) -> dict[str, int]:
    """Print what happened, and return the count of each fault."""
    shop = await agent.workspace("shop")
    runs = [run for chat in chats for run in await chat.list_runs()]
    ended = Counter(run.prompt for run in runs if run.status == "completed")
    effects = Counter(ledger.read_text().split())
    results = {run.prompt: call.result for run in runs for call in run.tool_calls if call.result}
    unknown = {order for order, result in results.items() if result.outcome_unknown}
    ticks = await (await shop.conversation("routine:tick")).list_runs()
    fired = Counter(round(run.context["due_at"], 3) for run in ticks)
    [routine] = await shop.list_routines()
    print(f"completed: {len(ended)}; reported as outcome unknown: {len(unknown)}")
    print(f"due times fired: {len(fired)}, over {max(fired) - min(fired) + 1:.0f} s")
    return {
        "prompts that did not complete": prompts - len(ended),
        "prompts that ran twice": len(runs) - len({run.prompt for run in runs}),
        "effects repeated": effects.total() - len(effects),
        "effects reported but missing": len(results.keys() - unknown - effects.keys()),
        "effects never reported": len(effects.keys() - results.keys()),
        "due times fired twice": fired.total() - len(fired),
        "firings lost": routine.run_count - sum(run.status == "completed" for run in ticks),
    }


async def measure(server: PostgresServer, ledger: Path, options: argparse.Namespace) -> dict[str, int]:
    async with open_agent(server.url()) as agent:
        shop = await agent.workspace("shop")
        chats = await enqueue(shop, options.prompts)
        await shop.add_routine("tick", trigger=Interval(seconds=1), action=Prompt("tick"), overlap="queue")
        started, fleet = time.monotonic(), Fleet(server.url(), ledger, options.workers)
        try:
            await wreak_havoc(fleet, server, ledger, options)
            await wait_until_ended(chats)
            print(f"{options.prompts} prompts in {time.monotonic() - started:.0f} s")
            await shop.pause_routine("tick")
            await wait_until_ended([await shop.conversation("routine:tick")])
        finally:
            await asyncio.to_thread(fleet.stop)
        return {**await audit(agent, ledger, chats, options.prompts), "workers that died unasked": fleet.died}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("prompts", 1000), ("workers", 4), ("kills", 20), ("restarts", 2)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="agents-kit-workers-") as folder:
        server, ledger = PostgresServer(Path(folder)), Path(folder) / "ledger"
        ledger.touch()
        server.start()
        try:
            faults = asyncio.run(measure(server, ledger, options))
        finally:
            server.stop("immediate")
    for name, count in faults.items():
        print(f"{name}: {count}")
    return int(any(faults.values()))


if __name__ == "__main__":
    sys.exit(main())
