"""Round trips for a step, and steps a second in one process and in several, with PostgreSQL some way off.

Usage: python benchmarks/postgres.py [--delay 5] [--conversations 48] [--processes 1 4] [--pooled]

It starts a private PostgreSQL server behind a proxy that adds `--delay` ms to each round trip. A step is a
reply with one tool call, and that call's result. All conversations are in one workspace.
With `--code FOLDER`, the agents run on the kit of another checkout.
"""

import argparse
import json
import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from latency import LatencyProxy

from tests.support.postgres import Pooler, PostgresServer

LONE_STEPS = 40


@dataclass
class Figures:
    steps: int
    seconds: float
    round_trips: int
    worker_seconds: float
    """Of a core, in all workers."""
    server_seconds: float
    log_bytes: int


class Bench:
    def __init__(self, server: PostgresServer, pooler: Pooler | None, options: argparse.Namespace) -> None:
        self._server, self._pooler, self._options = server, pooler, options

    def measure(self, shares: list[int], *, prompts: int, steps: int) -> Figures:
        """In a new database, with a process for each share of the conversations."""
        self._server.execute(f"CREATE DATABASE {(name := f'run_{secrets.token_hex(4)}')}")
        url = self._pooler.url(self._server.url(name)) if self._pooler else self._server.url(name)
        with LatencyProxy(url, self._options.delay / 1000) as proxy, ExitStack() as stack:
            workers = [stack.enter_context(self._start(proxy.url, share, prompts, steps)) for share in shares]
            for worker in workers:
                hear(worker)
            before = proxy.round_trips, self._server.core_seconds(), self._log_bytes()
            for worker in workers:
                print(file=worker.stdin, flush=True)
            reports = [hear(worker) for worker in workers]
            return Figures(
                steps=int(sum(report["steps"] for report in reports)),
                seconds=max(report["seconds"] for report in reports),
                round_trips=proxy.round_trips - before[0],
                worker_seconds=sum(report["core_seconds"] for report in reports),
                server_seconds=self._server.core_seconds() - before[1],
                log_bytes=self._log_bytes() - before[2],
            )

    def _start(self, url: str, *counts: int) -> "subprocess.Popen[str]":
        command = [
            sys.executable,
            str(Path(__file__).with_name("postgres_workload.py")),
            url,
            *map(str, counts),
        ]
        environment = {**os.environ, "PYTHONPATH": str(self._options.code)}
        return subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def _log_bytes(self) -> int:
        [(position,)] = self._server.execute("SELECT pg_current_wal_lsn() - '0/0'")
        return int(position)


def hear(worker: "subprocess.Popen[str]") -> dict[str, float]:
    assert worker.stdout
    return dict(json.loads(worker.stdout.readline() or sys.exit("A worker failed.")))


def report(bench: Bench, options: argparse.Namespace) -> None:
    lone = bench.measure([1], prompts=1, steps=LONE_STEPS)
    print(
        f"A lone run of {lone.steps} steps: {lone.round_trips / lone.steps:.1f} round trips and "
        f"{lone.seconds / lone.steps * 1000:.0f} ms a step, its start and end included"
    )
    for processes in options.processes:
        shares = [len(range(n, options.conversations, processes)) for n in range(processes)]
        many = bench.measure(shares, prompts=options.prompts, steps=options.steps)
        print(
            f"{options.conversations} conversations in {processes}: {many.steps / many.seconds:.0f} steps/s. "
            f"A step: {many.round_trips / many.steps:.2f} round trips, "
            f"{many.worker_seconds / many.steps * 1000:.2f} ms of a worker's core, "
            f"{many.server_seconds / many.steps * 1000:.2f} ms of the server's, "
            f"{many.log_bytes / many.steps / 1000:.1f} kB of its log"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--delay", type=float, default=5, help="ms that each round trip takes longer")
    parser.add_argument("--conversations", type=int, default=48)
    parser.add_argument("--processes", type=int, nargs="+", default=[1, 4])
    parser.add_argument("--prompts", type=int, default=4, help="for each conversation")
    parser.add_argument("--steps", type=int, default=20, help="for each prompt")
    parser.add_argument("--pooled", action="store_true", help="through PgBouncer in transaction mode")
    parser.add_argument("--code", type=Path, default=Path(__file__).resolve().parents[1])
    options = parser.parse_args()
    with ExitStack() as stack:
        server, pooler = PostgresServer(Path(stack.enter_context(tempfile.TemporaryDirectory()))), None
        server.start()
        stack.callback(server.stop)
        if options.pooled:
            pooler = Pooler(Path(stack.enter_context(tempfile.TemporaryDirectory())), server)
            stack.callback(pooler.stop)
        report(Bench(server, pooler, options), options)


if __name__ == "__main__":
    main()
