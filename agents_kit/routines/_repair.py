"""Finding runs that will not end by themselves, and resuming or ending them."""

from functools import partial
from typing import Literal

from _kit_core.errors import IntegrationError, KitError, LimitError, NotFoundError
from agents_kit._runs.runs import Runs
from agents_kit._store.backlog import Backlog
from agents_kit._store.children import last_progress, setbacks_of
from agents_kit._store.journal import Journal
from agents_kit._values.runs import Problem, RepairResult, failure_of
from agents_kit.journal._records import Record, RunPaused
from agents_kit.journal._state import RunState
from storage_kit import Batch

_LONGEST_RETRY_DELAY = 3600


async def _diagnose(runs: Runs, journal: Journal, run: RunState, now: float) -> Problem | None:
    if run.status == "waiting":
        return None
    problem = partial(
        Problem, workspace_id=journal.info.workspace_id, conversation_id=journal.id, run_id=run.id
    )
    config, store = runs.env.config.repair, runs.store.state
    if run.status == "failed" and run.error:
        faults = max(1, (await setbacks_of(store, run)).faults)
        delay = min(config.retry_delay * 3 ** min(faults - 1, 32), _LONGEST_RETRY_DELAY)
        retry_at = run.updated_at + delay if faults <= config.max_retries else None
        return problem(kind="failed", detail=run.error.message, failures=faults, retry_at=retry_at)
    if run.status != "running":
        return problem(kind="interrupted", detail="Its agent shut down, or its caller left, before it ended.")
    if await runs.status(journal, run) == "interrupted":
        crashes = (await setbacks_of(store, run)).crashes
        return problem(kind="lost_owner", detail="Its process is gone.", failures=crashes + 1)
    if run.pending or now - run.updated_at <= config.stall_timeout:
        return None
    if (idle := now - max(run.updated_at, await last_progress(store, journal.id))) > config.stall_timeout:
        faults = (await setbacks_of(store, run)).faults
        return problem(kind="stalled", detail=f"It has made no progress for {idle:.0f} s.", failures=faults)
    return None


class RunRepair:
    """One repair of one run. Each step is dropped if the run has moved since it was diagnosed."""

    def __init__(self, runs: Runs, journal: Journal, problem: Problem) -> None:
        self.problem = problem
        self._runs = runs
        self._journal = journal
        self._seen = _mark(self._journal)
        self._faults = problem.failures + (problem.kind == "stalled")  # Stopping it will be one more.

    def _unmoved(self) -> RunState | None:
        return self._journal.state.open_run if _mark(self._journal) == self._seen else None

    @property
    def is_hopeless(self) -> bool:
        run = self._unmoved()
        return (
            run is not None
            and run.status == "failed"
            and self._faults > self._runs.env.config.repair.max_retries
        )

    async def stop_stalled(self) -> None:
        """Take the lease from a stalled run, which makes it a failed one. That fences its owner out."""
        error = IntegrationError(
            f"The run was stopped. {self.problem.detail}", "Find what hangs, or raise stall_timeout."
        )

        async def plan(batch: Batch) -> list[Record]:
            if not (run := self._unmoved()):
                return []
            self._journal.signal(batch, run.owner)
            return [RunPaused(status="failed", error=failure_of(error))]

        if (run := self._unmoved()) and (execution := self._runs.supervisor.execution_of(self._journal, run)):
            await execution.stop_and_wait(error)
        else:
            await self._journal.append(plan)
        if run and run.status == "failed":
            self._seen = _mark(self._journal)

    async def carry_out(self) -> RepairResult:
        if self.problem.kind == "stalled":
            await self.stop_stalled()
        run = self._unmoved()
        if self.is_hopeless:
            await self._journal.append(self._give_up)
        else:
            resumed = await self._runs.advance(
                self._journal, unattended=True, only_if=lambda: bool(self._unmoved())
            )
            if resumed and resumed.execution:
                return self._result("resumed")
        if run and not run.is_open and run.error:
            return self._result("ended", run.error.message)
        return self._result("skipped", "The run has moved on meanwhile.")

    async def _give_up(self, batch: Batch) -> list[Record]:
        if not (run := self._unmoved()):
            return []
        assert run.error
        cause = LimitError(
            f"The run failed {self._faults} times in a row and was given up. {run.error.message}"
        )
        return await self._journal.end_run(batch, "abandoned", cause)

    def _result(
        self, outcome: Literal["resumed", "ended", "skipped"], detail: str | None = None
    ) -> RepairResult:
        return RepairResult(problem=self.problem, outcome=outcome, detail=detail)


async def examine(runs: Runs, workspace_id: str, conversation_id: str) -> RunRepair | None:
    """The repair that a conversation needs, if any."""
    now = await runs.store.state.now()
    try:
        journal = await runs.store.journal(workspace_id, conversation_id)
        run = (await journal.refresh()).open_run
    except NotFoundError:  # It was deleted meanwhile.
        return None
    seen = _mark(journal)
    problem = await _diagnose(runs, journal, run, now) if run else None
    return RunRepair(runs, journal, problem) if problem and _mark(journal) == seen else None


async def diagnose(runs: Runs) -> list[Problem]:
    places = await Backlog(runs.store).all_unsettled()
    problems = [found.problem for place in places if (found := await examine(runs, *place))]
    return problems + runs.env.tool_health.problems()


async def repair(runs: Runs, problem: Problem) -> RepairResult:
    if problem.tool:
        return await runs.env.tool_health.restore(problem)
    try:
        found = await examine(runs, problem.workspace_id or "", problem.conversation_id or "")
        if found and found.problem.run_id == problem.run_id:
            return await found.carry_out()
    except KitError as error:
        return RepairResult(problem=problem, outcome="skipped", detail=str(error))
    return RepairResult(problem=problem, outcome="skipped", detail="The run needs no repair any more.")


def _mark(journal: Journal) -> tuple[object, ...] | None:
    """Changes whenever the open run moves."""
    run = journal.state.open_run
    return (run.id, run.lease, run.status, run.updated_at) if run else None
