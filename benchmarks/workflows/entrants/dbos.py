"""DBOS on SQLite, which syncs each commit unless it is told otherwise."""

import asyncio
import inspect
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing
from contextvars import copy_context

from dbos import DBOS, SetWorkflowID

from benchmarks.workflows import work

double = DBOS.step()(work.double)
double_async = DBOS.step()(work.double_async)


@DBOS.workflow()
def row_sync(steps):
    return [double(number) for number in range(steps)]


@DBOS.workflow()
async def row_async(steps):
    return [await double_async(number) for number in range(steps)]


@DBOS.workflow()
def fan_queue(steps):
    queue = DBOS.retrieve_queue("fan")
    handles = [queue.enqueue(double, number) for number in range(steps)]
    return [handle.get_result(polling_interval_sec=0.01) for handle in handles]


@DBOS.workflow()
async def fan_pool(steps):
    """DBOS knows steps by position, and these always begin in the same order."""
    numbers, results = iter(range(steps)), [None] * steps

    async def take_turns():
        for number in numbers:
            results[number] = await double_async(number)

    await asyncio.gather(*(take_turns() for _ in range(work.CONCURRENCY)))
    return results


@DBOS.workflow()
def fan_threads(steps):
    with ThreadPoolExecutor(work.CONCURRENCY) as threads:
        futures = [
            threads.submit(copy_context().run, DBOS.reserve_step().run, None, work.double, number)
            for number in range(steps)
        ]
        return [future.result() for future in futures]


FORMS = {
    "row": {"sync": row_sync, "async": row_async},
    "fan": {"queue": fan_queue, "pool": fan_pool, "threads": fan_threads},
}


@asynccontextmanager
async def session(job):
    form, _, journal = job.form.partition("+")
    chosen = FORMS[job.case][form]
    if journal == "wal":  # The mode stays with the file. It needs fewer syncs than DBOS's rollback journal.
        with closing(sqlite3.connect(job.database)) as database:
            database.execute("PRAGMA journal_mode = WAL")
    url = f"sqlite:///{job.database}"
    DBOS(config={"name": "benchmark", "system_database_url": url, "log_level": "ERROR"})
    DBOS.launch()
    if form == "queue":
        await DBOS.register_queue_async("fan", worker_concurrency=work.CONCURRENCY, polling_interval_sec=0.01)

    async def run(name, steps):
        with SetWorkflowID(name):
            is_async = inspect.iscoroutinefunction(chosen)
            return await (chosen(steps) if is_async else asyncio.to_thread(chosen, steps))

    try:
        yield run
    finally:
        DBOS.destroy()
