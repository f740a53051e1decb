"""Kill and pause competing agents at random moments, and count what was lost or done twice.

Usage: python benchmarks/crashes.py [sqlite | lance | postgresql://...] [--kills 500] [--trials 30]

Each order takes three calls side by side: a plain one, an idempotent one and one that needs approval. Half
are delegated, one or two levels down. In between, the workers undo, compact, fork, abort and delete.

Then as many kills hit workers that run jobs: a fan-out, a prompt, approvals, a sleep and signals. In between,
they cancel, retry and delete jobs.

Effects and acknowledgements go to a file outside the store. The exit status is 1 if any fault is counted.
"""

import argparse
import asyncio
import multiprocessing
import os
import random
import signal
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from crash_audit import audit
from crash_job_audit import audit_jobs
from crash_jobs import work_on_jobs
from crash_roles import compete, own_one_run, play
from crash_workload import Site

from agents_kit import Agent, Allow, BusyError, Conversation

WORKERS = 4
KILLS_PER_ROUND = 20
KILLS_PER_AGENT = 250
"""Each lot has an agent of its own, so that a kill costs the same however many there are."""
SHORT_LEASE = 0.3
_LOCKED_OUT = 2
"""Seconds after which a paused owner is taken to hold the store's write lock, and is woken."""

# Workers are forked from a server that has done the imports, so that the kills hit work and not start-up.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(
    [
        "agents_kit._api.builder",
        "agents_kit.tools._delegate",
        "agents_kit.workflows._following",
        "agents_kit.workflows._unattended",
        "providers_kit.testing._scripted",
        "storage_kit.state._sqlite",
    ]
)


async def spawn(role: Any, *arguments: Any) -> BaseProcess:
    """Start a worker, and wait until it is at work."""
    ours, theirs = _processes.Pipe(duplex=False)
    process = _processes.Process(target=play, args=(role, *arguments, theirs), daemon=True)
    process.start()
    theirs.close()
    with ours:
        await asyncio.to_thread(ours.recv)
    return process


def kill(process: BaseProcess) -> None:
    process.kill()
    process.join()


async def kill_at_random(site: Site, role: Any, kills: int, longest_gap: float) -> None:
    workers = [await spawn(role, site, 0) for _ in range(WORKERS)]
    for number in range(kills):
        await asyncio.sleep(random.uniform(0, longest_gap))
        victim = workers.pop(random.randrange(WORKERS))
        assert victim.is_alive(), "A worker died by itself."
        kill(victim)
        workers.append(await spawn(role, site, number // KILLS_PER_ROUND))
    for worker in workers:
        kill(worker)


async def take_over(chat: Conversation) -> bool:
    """Finish the open run as soon as its lease is free. False if its owner had finished it."""
    while True:
        try:
            return await chat.resume() is not None
        except BusyError:
            await asyncio.sleep(0.005)


async def time_takeovers(site: Site, agent: Agent, trials: int) -> list[float]:
    """The seconds from a kill until another process has finished the run, under the default lease."""
    workspace, seconds = await agent.workspace("shop"), []
    while len(seconds) < trials:
        chat = await workspace.new_conversation()
        owner = await spawn(own_one_run, site, chat.id, 15)
        killed = time.perf_counter()
        owner.kill()
        if await take_over(chat):
            seconds.append(time.perf_counter() - killed)
        owner.join()
    return seconds


async def pause_an_owner(site: Site, agent: Agent) -> str:
    """Stop an owner in mid-run, take the run over, wake the owner, and say what came of it."""
    chat = await (await agent.workspace("shop")).new_conversation()
    owner = await spawn(own_one_run, site, chat.id, SHORT_LEASE)
    assert owner.pid
    async with await site.connect() as store:
        await asyncio.sleep(random.uniform(0, 0.03))
        if owner.is_alive():
            os.kill(owner.pid, signal.SIGSTOP)
        takeover = asyncio.create_task(take_over(chat))
        try:
            in_time, _ = await asyncio.wait([takeover], timeout=_LOCKED_OUT)
            journal = await store.scan(f"log/{chat.id}/")
        finally:
            if owner.is_alive():
                os.kill(owner.pid, signal.SIGCONT)
        taken = await takeover
        await asyncio.to_thread(owner.join)
        assert journal and owner.exitcode == 0
        if not in_time or not taken:
            return "finished" if in_time else "locked"
        return "fenced" if await store.scan(f"log/{chat.id}/") == journal else "wrote"


async def pause_owners(site: Site, agent: Agent, trials: int) -> Counter[str]:
    pauses: Counter[str] = Counter()
    while pauses["fenced"] + pauses["wrote"] < trials:
        pauses[await pause_an_owner(site, agent)] += 1
    return pauses


class Tally:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.faults: Counter[str] = Counter()

    @asynccontextmanager
    async def site(self, store: str) -> AsyncIterator[tuple[Site, Agent]]:
        """A new agent, which is audited afterwards."""
        with tempfile.TemporaryDirectory(prefix="crashes-") as folder:
            site = Site(store, Path(folder))
            async with site.agent(approver=lambda _: Allow()) as agent:
                yield site, agent
            async with site.agent() as agent:
                self._add(site, *await audit(site, agent))

    @asynccontextmanager
    async def site_of_jobs(self, store: str) -> AsyncIterator[Site]:
        with tempfile.TemporaryDirectory(prefix="crashes-") as folder:
            site = Site(store, Path(folder))
            async with site.agent():  # Or the workers would each create one.
                yield site
            self._add(site, *await audit_jobs(site))

    def _add(self, site: Site, counts: dict[str, int], faults: dict[str, int]) -> None:
        self.counts.update(counts)
        self.faults.update(faults)
        for error in site.notes()["error"][:5]:
            print(error["error"], file=sys.stderr)


async def main(store: str, kills: int, trials: int) -> int:
    tally = Tally()
    lots = [min(KILLS_PER_AGENT, kills - done) for done in range(0, kills, KILLS_PER_AGENT)]
    for lot in lots:
        async with tally.site(store) as (site, _):
            await kill_at_random(site, compete, lot, 0.05)
    for lot in lots:
        async with tally.site_of_jobs(store) as site:
            await kill_at_random(site, work_on_jobs, lot, 0.3)
    async with tally.site(store) as (site, agent):
        seconds = await time_takeovers(site, agent, trials)
        pauses = await pause_owners(site, agent, trials)
    tally.counts.update(
        {"owners paused and overtaken": trials, "pauses that held the write lock": pauses["locked"]}
    )
    tally.faults["overtaken owners that wrote"] = pauses["wrote"]
    for name, count in {"kills": kills, **tally.counts, **tally.faults}.items():
        print(f"{name}: {count}")
    print(f"kill to finished run: median {statistics.median(seconds):.3f} s, longest {max(seconds):.3f} s")
    return int(any(tally.faults.values()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("store", nargs="?", default="sqlite")
    parser.add_argument("--kills", type=int, default=500)
    parser.add_argument("--trials", type=int, default=30, help="timed takeovers, and as many pauses")
    options = parser.parse_args()
    sys.exit(asyncio.run(main(options.store, options.kills, options.trials)))
