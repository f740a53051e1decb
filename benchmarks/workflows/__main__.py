"""Measure durable workflows beside DBOS and LangGraph, and print the tables as Markdown."""

import argparse
import asyncio
import sys
from pathlib import Path

from benchmarks.peers.__main__ import ROUNDS, names_from, positive
from benchmarks.peers.environments import CACHE
from benchmarks.peers.results import describe_machine
from benchmarks.peers.server import BenchmarkError
from benchmarks.workflows import measures, report
from benchmarks.workflows.field import ENTRANTS, IDLE_SECONDS, STEPS

MEASURES = [*STEPS, "resume", "sleep"]


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.workflows", description=__doc__)
    parser.add_argument("--only", default=list(ENTRANTS), **names_from(ENTRANTS))
    parser.add_argument("--measure", default=MEASURES, **names_from(MEASURES))
    parser.add_argument("--rounds", type=positive, default=ROUNDS)
    parser.add_argument("--shrink", type=positive, default=1, metavar="N", help="divide the sizes by N")
    parser.add_argument(
        "--idle", type=positive, default=IDLE_SECONDS, metavar="SECONDS", help="how long to watch a worker"
    )
    # The system's temporary folder is often in memory, where a sync costs nothing.
    parser.add_argument("--scratch", type=Path, default=CACHE, metavar="FOLDER", help="where the stores go")
    options = parser.parse_args()
    options.scratch = options.scratch.resolve()
    return options


async def measure(name, options):
    if name == "resume":
        return report.resumes(await measures.resumes(options))
    if name == "sleep":
        return report.sleepers(await measures.sleepers(options))
    return report.rates(name, *await measures.rates(options, name))


def main():
    options = parse_options()
    options.scratch.mkdir(parents=True, exist_ok=True)
    parts, failures = [], []
    for name in options.measure:
        try:
            parts.append(asyncio.run(measure(name, options)))
        except BenchmarkError as error:
            failures.append(f"FAILED {name}: {error}")
    rounds = f"{options.rounds} {'round' if options.rounds == 1 else 'rounds'}"
    print(f"Medians of {rounds} on {describe_machine(options.scratch)}.\n\n{report.tables(parts)}")
    if options.shrink > 1:
        print("\nThe sizes were shrunk, so the verdicts above do not hold.")
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
