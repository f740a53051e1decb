"""The samples of one run, and the machine that they were taken on."""

import os
import platform
import re
import sqlite3
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from benchmarks.peers.environments import CACHE
from benchmarks.peers.field import ENTRANTS


@dataclass(frozen=True)
class Metric:
    title: str
    figure: str
    workloads: tuple
    more_is_better: bool = False


STEPS_20 = Metric("ms per step, 20 steps", "ms_per_step", ("steps20",))
STEPS_200 = Metric("ms per step, 200 steps", "ms_per_step", ("steps200",))
THROUGHPUT = Metric("Steps/s, 100 at once", "steps_per_second", ("concurrent100",), more_is_better=True)
START = Metric("Seconds to first reply", "start_seconds", ("steps20", "steps200"))
MEMORY = Metric("Peak MB, 100 at once", "peak_mb", ("concurrent100",))
DISK = Metric("KB after 200 steps", "disk_kb", ("steps200",))
SYNCS = Metric("Syncs per step", "syncs_per_step", ("syncs",))
METRICS = (STEPS_20, STEPS_200, THROUGHPUT, START, MEMORY, DISK, SYNCS)


@dataclass
class Results:
    machine: str
    rounds: int
    samples: dict = field(default_factory=dict)
    """By entrant and then by workload, the figures of each process."""
    failures: list = field(default_factory=list)

    def add(self, who, workload, figures):
        self.samples.setdefault(who, {}).setdefault(workload, []).append(figures)

    def values(self, who, figure, *workloads):
        by_workload = self.samples.get(who, {})
        return [sample[figure] for name in workloads for sample in by_workload.get(name, [])]

    def median(self, who, figure, *workloads):
        """`None` if it was not measured."""
        values = self.values(who, figure, *workloads)
        return median(values) if values else None

    def column(self, metric):
        """The median of each entrant that has one."""
        medians = {who: self.median(who, metric.figure, *metric.workloads) for who in ENTRANTS}
        return {who: value for who, value in medians.items() if value is not None}


def number(value):
    """About three significant digits."""
    return f"{value:,.0f}" if value >= 100 or value == 0 else f"{value:.{1 if value >= 10 else 2}f}"


def spread(values):
    """The lowest and the highest."""
    return f"{number(min(values))} to {number(max(values))}"


def with_spread(values):
    """The median, and the spread if the values differ as they are shown."""
    middle = number(median(values))
    return middle if number(min(values)) == number(max(values)) else f"{middle} ({spread(values)})"


def describe_machine(folder=CACHE):
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    mounts = dict(line.split()[1:3] for line in Path("/proc/mounts").read_text().splitlines())
    disk = next(mounts[str(path)] for path in (folder.resolve() / "store").parents if str(path) in mounts)
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"{memory:.0f} GiB, Linux, {disk} file system, Python {platform.python_version()}, "
        f"SQLite {sqlite3.sqlite_version}"
    )
