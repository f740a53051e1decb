"""Measure agents-kit beside its peers. A whole run with the defaults rewrites docs/performance.md."""

import argparse
import asyncio
import json
import pstats
import resource
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from benchmarks.peers import report
from benchmarks.peers.chart import chart
from benchmarks.peers.environments import CACHE, HERE, ROOT, compile_checkout, python_of
from benchmarks.peers.field import ENTRANTS, MEASURES, OURS, WORKLOADS
from benchmarks.peers.results import Results, describe_machine
from benchmarks.peers.runner import measure
from benchmarks.peers.server import BenchmarkError

ROUNDS = 5


def names_from(known):
    def parse(text):
        if unknown := [name for name in text.split(",") if name not in known]:
            raise argparse.ArgumentTypeError(f"there is no {unknown[0]!r}; choose from {', '.join(known)}")
        return text.split(",")

    return {"type": parse, "metavar": "A,B", "help": f"any of {', '.join(known)}"}


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    parser.add_argument("--only", **names_from(ENTRANTS))
    parser.add_argument("--measure", **names_from(MEASURES))
    parser.add_argument("--rounds", type=positive, default=ROUNDS)
    parser.add_argument(
        "--tool", choices=["async", "sync"], default="async", help="the kind, for all entrants"
    )
    parser.add_argument("--shrink", type=positive, default=1, metavar="N", help="divide the large sizes by N")
    parser.add_argument("--profile", action="store_true", help="profile agents-kit alone, for one round")
    parser.add_argument("--output", type=Path, default=CACHE / "latest", help="the folder for the results")
    options = parser.parse_args()
    if options.profile:
        options.only, options.rounds = [OURS], 1
    whole = not (options.only or options.measure) and options.rounds >= ROUNDS
    options.publish = whole and (options.tool, options.shrink) == ("async", 1)
    options.output = options.output.resolve()
    return options


def schedule(options):
    """Each round gives a workload to all entrants in turn, and starts with another entrant."""
    entrants = options.only or list(ENTRANTS)
    wanted = {name for measure in options.measure or MEASURES for name in MEASURES[measure]}
    if "syncs" in wanted and not shutil.which("strace"):
        print("Syncs are not counted, because strace is not installed.", file=sys.stderr)
        wanted.remove("syncs")
    for round in range(options.rounds):
        first = round * len(entrants) // options.rounds
        for name, workload in WORKLOADS.items():
            if name in wanted and not (workload.once and round):
                order = entrants[first:] + entrants[:first]
                yield from ((who, name) for who in order if workload.takes(who))


def shrunk(workload, factor):
    sizes = {name: max(size // factor, min(size, 20)) for name, size in workload.sizes.items()}
    return replace(workload, sizes=sizes)


async def run_all(options):
    results = Results(describe_machine(), options.rounds)
    for who, name in schedule(options):
        workload = shrunk(WORKLOADS[name], options.shrink)
        profile = options.output / name if options.profile else None
        try:
            figures = await measure(ENTRANTS[who], workload, tool=options.tool, profile=profile)
        except BenchmarkError as error:
            results.failures.append(f"{who}, {name}: {error}")
            print(f"FAILED {results.failures[-1]}", file=sys.stderr)
            continue
        results.add(who, name, figures)
        print(f"{name:15}{who:19}{report.progress(figures)}", file=sys.stderr)
        if profile:
            stats = pstats.Stats(f"{profile}.prof").strip_dirs()
            stats.sort_stats("tottime").print_stats(25).sort_stats("cumtime").print_stats(45)
    return results


def main():
    options = parse_options()
    options.output.mkdir(parents=True, exist_ok=True)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # For 1,000 connections.
    for who in options.only or ENTRANTS:
        python_of(ENTRANTS[who].environment)
    compile_checkout()

    results = asyncio.run(run_all(options))
    tables = report.tables(results)
    (options.output / "results.json").write_text(json.dumps(vars(results), indent=1) + "\n")
    (options.output / "tables.md").write_text(tables)
    (options.output / "performance.svg").write_text(chart(results))
    print(f"\n{tables}\nThe results are in {options.output}.")
    if options.shrink > 1:
        print("The sizes were shrunk, so the labels and verdicts above do not hold.")
    if results.failures:
        sys.exit(f"{len(results.failures)} measurements failed.")
    if options.publish:
        shutil.copy(options.output / "results.json", HERE)
        shutil.copy(options.output / "performance.svg", ROOT / "docs")
        report.rewrite(ROOT / "docs" / "performance.md", tables)


if __name__ == "__main__":
    main()
