"""`agent.sql`: plan the query, read the rows that it needs, and run it."""

import asyncio
import json
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, TypeVar

from _kit_core.errors import InvalidInputError
from _kit_core.tasks import finish
from _kit_core.values import well_formed
from agents_kit._reports.job_rows import IsLive
from agents_kit._reports.rows import read_rows
from agents_kit._runs.runs import Runs
from agents_kit._store.surveys import Survey

if TYPE_CHECKING:
    import pyarrow

    from agents_kit._reports.engine import Query

T = TypeVar("T")


async def run_sql(runs: Runs, text: str, parameters: object, is_live: IsLive) -> "pyarrow.Table":
    if not isinstance(text, str) or "\0" in text:
        raise InvalidInputError("Give the query as a string with no NUL character.")
    if not isinstance(parameters, list | tuple | Mapping | None):
        raise InvalidInputError("Give the parameters as a list for ? and $1, or as a dict for $name.")
    async with runs.lifecycle.work(reading=True):
        query: Query = await finish(runs.env.threads.call(_prepare, well_formed(text), parameters))
        survey = Survey(runs.store)
        rows = await read_rows(runs, survey, await _in_thread(runs, query, query.needs), is_live)
        table: pyarrow.Table = await _in_thread(runs, query, lambda: query.run(rows))
    if not survey.damaged:
        return table
    return table.replace_schema_metadata(
        {"damaged": json.dumps({id: str(error) for id, error in survey.damaged.items()})}
    )


def _prepare(text: str, parameters: object) -> "Query":
    from agents_kit._reports.engine import Query  # DuckDB and Arrow take a while to import.

    return Query(text, dict(parameters) if isinstance(parameters, Mapping) else parameters)


async def _in_thread(runs: Runs, query: "Query", step: Callable[[], T]) -> T:
    running = asyncio.ensure_future(runs.env.threads.call(step))
    try:
        result: T = await asyncio.shield(running)
    except asyncio.CancelledError:
        await finish(_interrupt(query, running))
        raise
    return result


async def _interrupt(query: "Query", running: asyncio.Future[object]) -> None:
    while not running.done():  # An interrupt that comes before the statement starts is lost.
        query.interrupt()
        await asyncio.wait([running], timeout=0.02)
    await asyncio.gather(running, return_exceptions=True)
