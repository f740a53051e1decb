"""LangGraph's functional API with its SQLite checkpointer."""

import asyncio
import inspect
from contextlib import asynccontextmanager

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.func import entrypoint, task

from benchmarks.workflows import work

BATCH = 10 * work.CONCURRENCY

double = task(work.double)
double_async = task(work.double_async)


def row_sync(steps):
    return [double(number).result() for number in range(steps)]


async def row_async(steps):
    return [await double_async(number) for number in range(steps)]


def fan_futures(steps):
    futures = [double(number) for number in range(steps)]
    return [future.result() for future in futures]


async def fan_gather(steps):
    return await asyncio.gather(*(double_async(number) for number in range(steps)))


@entrypoint()
def batch(numbers):
    futures = [double(number) for number in numbers]
    return [future.result() for future in futures]


def fan_batches(steps):
    """A task costs more with each earlier one of its entrypoint, and child entrypoints avoid that."""
    numbers = list(range(steps))
    return [result for at in range(0, steps, BATCH) for result in batch.invoke(numbers[at : at + BATCH])]


@entrypoint()
async def batch_async(numbers):
    return await asyncio.gather(*map(double_async, numbers))


async def fan_batches_async(steps):
    numbers, results = list(range(steps)), []
    for at in range(0, steps, BATCH):
        results += await batch_async.ainvoke(numbers[at : at + BATCH])
    return results


FORMS = {
    "row": {"sync": row_sync, "async": row_async},
    "fan": {
        "sync": fan_futures,
        "async": fan_gather,
        "sync batches": fan_batches,
        "async batches": fan_batches_async,
    },
}


def config(name):
    return {"configurable": {"thread_id": name}, "max_concurrency": work.CONCURRENCY}


@asynccontextmanager
async def session(job):
    chosen = FORMS[job.case][job.form]
    if inspect.iscoroutinefunction(chosen):
        async with AsyncSqliteSaver.from_conn_string(job.database) as saver:
            flow = entrypoint(checkpointer=saver)(chosen)
            yield lambda name, steps: flow.ainvoke(steps, config(name), durability="sync")
    else:
        with SqliteSaver.from_conn_string(job.database) as saver:
            flow = entrypoint(checkpointer=saver)(chosen)
            yield lambda name, steps: asyncio.to_thread(flow.invoke, steps, config(name), durability="sync")
