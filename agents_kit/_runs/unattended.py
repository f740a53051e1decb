"""Runs that no caller sees through: those that a crash left behind, and those that a service is sent."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from _kit_core.errors import BusyError, ClosedError, ConflictError, InvalidStateError, KitError, NotFoundError
from agents_kit._runs.runs import Runs, run_id_of
from agents_kit._store.agent_store import AgentStore
from agents_kit._store.documents import report_damage
from agents_kit._store.journal import Journal, OpenRun, Plan
from agents_kit._values.prompts import PromptRequest
from agents_kit._values.runs import Failure, PromptResponse, RecoveredRun, RunStatus
from agents_kit.journal._records import Record
from agents_kit.journal._state import RunState, response_of
from storage_kit import Batch

logger = logging.getLogger("agents_kit.service")


async def unfinished(
    store: AgentStore, workspace_id: str | None = None
) -> AsyncIterator[tuple[Journal, RunState]]:
    """The open runs of an agent, or of one workspace. A damaged conversation is logged and left out."""
    for entry in await store.open_runs():
        if workspace_id not in (None, entry.workspace_id):
            continue
        try:
            journal = await store.journal(entry.workspace_id, entry.conversation_id)
            if run := (await journal.refresh()).open_run:
                yield journal, run
        except NotFoundError:
            continue  # It was deleted meanwhile.
        except InvalidStateError as error:
            report_damage(entry.conversation_id, error)


async def recover(runs: Runs) -> list[RecoveredRun]:
    await runs.store.empty_trash()
    slots = asyncio.Semaphore(runs.env.config.prompt_limit)
    suspects: list[OpenRun] = []

    async def unless_suspect(entry: OpenRun) -> RecoveredRun | None:
        async with slots:
            if await _has_crashed_before(runs, entry):
                suspects.append(entry)
                return None
            return await _recover_run(runs, entry)

    reports = await asyncio.gather(*map(unless_suspect, await runs.store.open_runs()))
    # These go last and alone, so that one which kills the process does not use up the others' tries.
    reports += [await _recover_run(runs, entry) for entry in suspects]
    return [report for report in reports if report]


async def _has_crashed_before(runs: Runs, entry: OpenRun) -> bool:
    with suppress(KitError):  # `_recover_run` reports it.
        journal = await runs.store.journal(entry.workspace_id, entry.conversation_id)
        run = (await journal.refresh()).open_run
        return run is not None and run.crashes > 0
    return False


async def _recover_run(runs: Runs, entry: OpenRun) -> RecoveredRun | None:
    """Take up one run and see it to its next rest. `None` if it has ended or another process has it."""
    place = {"workspace_id": entry.workspace_id, "conversation_id": entry.conversation_id}
    run = None
    try:
        journal = await runs.store.journal(entry.workspace_id, entry.conversation_id)
        run = (await journal.refresh()).open_run
        if run is None or await runs.supervisor.is_live(journal, run):
            return None
        if run.status == "failed" and await journal.belongings.job_of(run.id):
            return None  # Its workflow may have gone on without it.
        resumed = await runs.advance(journal, unattended=True)
    except (BusyError, ConflictError, NotFoundError):
        return None
    except KitError as error:
        return RecoveredRun(
            run_id=run.id if run else None, status="skipped", detail=str(error), unknown_outcomes=[], **place
        )
    status, detail = run.status, run.error.message if run.error else None
    if resumed and (execution := resumed.execution):
        await execution.done.wait()
        run = execution.state
        status = "failed" if execution.holds_lease else run.status  # The store may have refused its end.
        detail = str(execution.error) if execution.error and status != "completed" else None
    return RecoveredRun(
        run_id=run.id, status=status, detail=detail, unknown_outcomes=run.unknown_outcomes, **place
    )


async def submit(runs: Runs, journal: Journal, request: PromptRequest, rewind: Plan | None = None) -> str:
    """Store a prompt, start it if it is next, and return its run's id."""
    run_id = run_id_of(journal, request)
    if request.idempotency_key is not None and await journal.belongings.first_position_of(run_id):
        await take_up(runs, journal, run_id)
        return run_id
    # Always by way of the queue, which orders messages the same way for every server.
    with runs.supervisor.seat():
        run_id = await runs.enqueue(journal, request, rewind=rewind)
    await pass_failed_run(runs, journal, run_id)
    await move_on(runs, journal)
    return run_id


async def take_up(runs: Runs, journal: Journal, run_id: str) -> None:
    """Go on with a run that its client has asked for again, unless it has ended."""
    if (run := await journal.find_run(run_id)) is None or run.is_open:
        await move_on(runs, journal)


async def pass_failed_run(runs: Runs, journal: Journal, run_id: str) -> None:
    """Close an earlier run that a fault stopped, as `prompt` does, so that it cannot block the queue."""

    def is_blocked() -> bool:
        run = journal.state.open_run
        return run is not None and run.status == "failed" and run.id != run_id

    async def plan(batch: Batch) -> Sequence[Record]:
        return await runs.supervisor.abandon(journal, batch) if is_blocked() else ()

    if is_blocked():
        await journal.append(plan)


async def move_on(runs: Runs, journal: Journal) -> KitError | None:
    """Take up the resting run or the next queued prompt. If that cannot be done here, it stays stored.

    Returns what kept it from starting, unless that is only that this agent is busy or closing.
    """
    try:
        # Taking up a run can end it instead, and then the queue is next.
        while (run := await runs.advance(journal)) and not run.execution and not journal.state.open_run:
            pass
    except (BusyError, ClosedError):
        return None
    except KitError as error:
        logger.warning("The work of %s is stored, but did not start: %s", journal.id, error)
        return error
    return None


class Standing(NamedTuple):
    status: Literal["queued", RunStatus]
    response: PromptResponse | None = None
    error: Failure | None = None


async def standing_of(runs: Runs, journal: Journal, run_id: str) -> Standing:
    """Where a run stands now, without waiting for it."""
    if (run := await journal.find_run(run_id)) is None:
        return Standing("queued")
    status = await runs.status(journal, run)
    return Standing(status, response_of(run) if status in ("completed", "waiting") else None, run.error)
