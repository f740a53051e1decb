"""Putting stored runs to another model or prompt."""

import asyncio
from collections.abc import Iterable, Iterator
from functools import partial

from _kit_core.errors import InvalidInputError, UnsupportedError
from _kit_core.tasks import cancel_and_wait
from agents_kit._api.agent import Agent
from agents_kit._api.handle import runs_of
from agents_kit._runs.backtesting import Backtester
from agents_kit._values.evals import BacktestRow
from agents_kit._values.runs import RunInfo
from agents_kit._values.workspaces import Defaults
from agents_kit.config import CustomAgentConfig
from agents_kit.evals._arguments import BlockingAgent, async_agent, check_concurrency, list_of
from agents_kit.evals._reports import BacktestReport


async def backtest(
    agent: Agent | BlockingAgent,
    runs: Iterable[RunInfo],
    *,
    model: str | None = None,
    instructions: str | None = None,
    concurrency: int = 8,
) -> BacktestReport:
    """Put stored runs to the model again, each with its history, and compare its calls with the original's.

    Tool results come from the journal, so no tool runs. Nothing is stored but the spend of the model calls.

    Args:
        runs: As `list_runs` gives them, from any of the agent's conversations. Delegated tasks are skipped.
        model: The model to try. By default the one that the run's prompt would get today.
        instructions: The instructions to try. By default those that the run's prompt would get today.
        concurrency: How many runs go at once.

    Raises:
        UnsupportedError: The agent's runtime is Codex or OpenCode.
    """
    engine = runs_of(async_agent(agent))
    runs = list_of(RunInfo, runs, "Give what `await chat.list_runs()` returns.")
    check_concurrency(concurrency)
    if not isinstance(engine.env.config.runtime, CustomAgentConfig):
        raise UnsupportedError(
            "Codex and OpenCode run their own tools, so they cannot be backtested.", 'Use runtime="custom".'
        )
    backtester = Backtester(engine, Defaults(model=model, instructions=instructions))
    rows = await engine.lifecycle.in_turn(partial(_rows, backtester, runs, concurrency))
    if not any(rows):
        raise InvalidInputError(
            "All of the runs are delegated tasks.", "Backtest the runs that delegated them."
        )
    skipped = [run.id for run, row in zip(runs, rows, strict=True) if row is None]
    return BacktestReport([row for row in rows if row], skipped)


async def _rows(backtester: Backtester, runs: list[RunInfo], concurrency: int) -> list[BacktestRow | None]:
    await backtester.prepare(runs)
    rows: dict[int, BacktestRow | None] = {}

    async def work(left: Iterator[tuple[int, RunInfo]]) -> None:
        for index, run in left:
            rows[index] = await backtester.row(run)

    left = enumerate(runs)
    workers = [asyncio.create_task(work(left)) for _ in range(min(concurrency, len(runs)))]
    try:
        await asyncio.gather(*workers)
    finally:
        await cancel_and_wait(*workers)
    return [rows[index] for index in range(len(runs))]
