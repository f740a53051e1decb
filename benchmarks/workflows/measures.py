"""Taking the samples, each in a process of its own."""

import json
import os
import shutil
import sys
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.peers.environments import python_of
from benchmarks.peers.runner import STRACE, TIMEOUT_SECONDS, count_syncs, run
from benchmarks.workflows.field import (
    ENTRANTS,
    RESUMED_STEPS,
    SLEEPERS,
    STEPS,
    TRACED_STEPS,
)

PATIENCE = 1.5
"""A form is given up once it has taken so many times as long as its entrant's best."""
LEAST_SECONDS = 5


@contextmanager
def scratch(options):
    with TemporaryDirectory(dir=options.scratch, prefix="scratch-") as folder:
        yield Path(folder)


async def sample(folder, task, *, environment=None, prefix=(), **job):
    orders = json.dumps({"folder": str(folder), "task": task, **job})
    output, _ = await run([*prefix, python_of(environment), "-m", f"{__package__}.worker", orders])
    figures = json.loads(output.splitlines()[-1])
    shown = {name: round(value, 4) for name, value in figures.items() if name not in ("began", "ended")}
    print(task, *(value for name, value in job.items() if name != "limit"), shown, file=sys.stderr)
    return figures


async def race(options, who, *, limit=TIMEOUT_SECONDS, **job):
    entrant = ENTRANTS[who]
    with scratch(options) as folder:
        return await sample(
            folder, "race", environment=entrant.environment, module=entrant.module, limit=limit, **job
        )


async def syncs_per_step(options, who, case, form):
    steps = shrunk(TRACED_STEPS, options)
    with scratch(options) as folder:
        trace = folder / "trace"
        figures = await race(options, who, case=case, form=form, steps=steps, prefix=[*STRACE, trace])
        return count_syncs(trace, figures["began"], figures["ended"]) / steps


def shrunk(size, options):
    return max(size // options.shrink, 2)


async def rates(options, case):
    """By entrant and form: the median `rate`, or its bound if it was `stopped`. The best has `syncs`."""
    steps, entrants = shrunk(STEPS[case], options), options.only
    samples = {who: defaultdict(list) for who in entrants}
    for round in range(options.rounds):
        first = round % len(entrants)
        for who in entrants[first:] + entrants[:first]:
            await take_turn(options, who, case, steps, samples[who])
    found = {who: {form: summary(taken) for form, taken in samples[who].items()} for who in entrants}
    if shutil.which("strace"):
        for who, forms in found.items():
            form = best_form(forms)
            forms[form]["syncs"] = await syncs_per_step(options, who, case, form)
    return steps, found


async def take_turn(options, who, case, steps, samples):
    """Only a form's first run has a limit, so that no slow sample is left out of a median."""
    for form in ENTRANTS[who].forms[case]:
        limit = TIMEOUT_SECONDS
        if form in samples:
            if "stopped" in samples[form][0]:
                continue
        elif times := [taken[0]["seconds"] for taken in samples.values() if "stopped" not in taken[0]]:
            limit = max(PATIENCE * min(times), LEAST_SECONDS)
        figures = await race(options, who, case=case, form=form, steps=steps, limit=limit)
        samples[form].append(figures)


def summary(samples):
    return {"rate": median(it["rate"] for it in samples), "stopped": "stopped" in samples[0]}


def best_form(forms):
    return max((form for form in forms if not forms[form]["stopped"]), key=lambda form: forms[form]["rate"])


def copy_synced(source, target):
    """Or the first commit would wait for the copy to reach the disk."""
    with Path(shutil.copy(source, target)).open("rb") as copy:
        os.fsync(copy.fileno())


async def resumes(options):
    """The median seconds by case and size. Each round resumes a copy of what one crash left."""
    jobs = [(case, shrunk(steps, options)) for case in STEPS for steps in RESUMED_STEPS]
    seconds = defaultdict(list)
    with scratch(options) as crashed:
        for at, (case, steps) in enumerate(jobs):
            await sample(crashed / str(at), "crash", case=case, steps=steps)
        for _ in range(options.rounds):
            for at, (case, steps) in enumerate(jobs):
                with scratch(options) as folder:
                    copy = shutil.copytree(crashed / str(at), folder / "store", copy_function=copy_synced)
                    figures = await sample(copy, "resume", case=case, steps=steps)
                seconds[case, steps].append(figures["seconds"])
    return {job: median(taken) for job, taken in seconds.items()}


async def sleepers(options):
    """The medians by the number of jobs. One job shows what a process holds anyway."""
    samples = {1: [], shrunk(SLEEPERS, options): []}
    for _ in range(options.rounds):
        for jobs, taken in samples.items():
            with scratch(options) as folder:
                started = await sample(folder, "start_sleepers", jobs=jobs)
                taken.append(started | await sample(folder, "idle", jobs=jobs, seconds=options.idle))
    return {
        jobs: {name: median(it[name] for it in taken) for name in taken[0]} for jobs, taken in samples.items()
    }
