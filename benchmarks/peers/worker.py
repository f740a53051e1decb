"""The measured process. It takes a job as JSON and prints its figures as JSON."""

import asyncio
import json
import sys
import time
from contextlib import contextmanager
from importlib import import_module

from benchmarks.peers.job import WORD, Job, make_tool, prompt


def memory_mb(field):
    """`VmHWM` is the peak. `getrusage` would include the peak of the parent process."""
    with open("/proc/self/status") as status:  # noqa: PTH123
        return next(int(line.split()[1]) for line in status if line.startswith(field)) * 1024 / 1e6


@contextmanager
def timed(job):
    """Time a block, and profile it if the job says so. The figures are filled in at its end."""
    profiler = import_module("cProfile").Profile() if job.profile else None
    figures = {"began": time.time()}
    wall, cpu, loop_cpu = time.perf_counter(), time.process_time(), time.thread_time()
    if profiler:
        profiler.enable()
    yield figures
    figures |= {
        "seconds": time.perf_counter() - wall,
        "cpu_seconds": time.process_time() - cpu,
        "loop_cpu_seconds": time.thread_time() - loop_cpu,
        "ended": time.time(),
    }
    if profiler:
        profiler.dump_stats(job.profile)


async def converse(ask, name, steps):
    answer = await ask(name, prompt(name, steps))
    if answer.strip() != WORD.strip():
        raise RuntimeError(f"{name} answered {answer!r}.")


async def race(job):
    """A first reply, a warm-up, and then the timed conversations, all at once."""
    entrant = import_module(f"{__package__}.entrants.{job.module}")
    async with entrant.session(job, make_tool(job.tool), **job.options) as ask:
        await converse(ask, "first", 1)
        first_reply = time.time()
        await converse(ask, "warm", 2)
        with timed(job) as figures:
            await asyncio.gather(*(converse(ask, f"c{n}", job.steps) for n in range(job.conversations)))
    steps = job.steps * job.conversations
    return figures | {
        "served": job.conversations + 2,
        "steps": steps,
        "ms_per_step": figures["seconds"] / steps * 1000,
        "steps_per_second": steps / figures["seconds"],
        "start_seconds": first_reply - job.spawned,
        "peak_mb": memory_mb("VmHWM"),
    }


if __name__ == "__main__":
    job = Job(**json.loads(sys.argv[1]))
    task = race if job.task == "race" else getattr(import_module(f"{__package__}.scale"), job.task)
    print(json.dumps(asyncio.run(task(job))))
