"""The measured process. It takes a job as JSON and prints its figures as JSON."""

import asyncio
import json
import sys
import threading
from importlib import import_module

from benchmarks.peers.job import Job
from benchmarks.peers.worker import timed
from benchmarks.workflows.work import WARM_UP_STEPS, check, die


async def race(job):
    async with import_module(f"{__package__}.entrants.{job.module}").session(job) as run:
        check(await run("warm", WARM_UP_STEPS), WARM_UP_STEPS)
        limit = threading.Timer(job.limit, die, [{"stopped": True, "rate": job.steps / job.limit}])
        limit.start()
        try:
            with timed(job) as figures:
                results = await run("timed", job.steps)
        finally:
            limit.cancel()
    check(results, job.steps)
    return figures | {"rate": job.steps / figures["seconds"]}


if __name__ == "__main__":
    job = Job(profile=None, **json.loads(sys.argv[1]))
    task = race if job.task == "race" else getattr(import_module(f"{__package__}.scale"), job.task)
    print(json.dumps(asyncio.run(task(job))))
