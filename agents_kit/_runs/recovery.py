"""Finding the unfinished runs of an agent, and taking each up the way `resume` does."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING

from _kit_core.errors import BusyError, ConflictError, KitError, NotFoundError
from agents_kit._runs.admission import Admission
from agents_kit._store import keys
from agents_kit._store.documents import load_readable
from agents_kit._store.indexes import OpenRun
from agents_kit._values.runs import RecoveredRun

if TYPE_CHECKING:
    from agents_kit._core import Core


async def open_runs(core: "Core") -> list[OpenRun]:
    return await load_readable(core.store, keys.open_run(core.id), OpenRun)


async def recover(core: "Core") -> list[RecoveredRun]:
    await core.empty_trash()
    slots = asyncio.Semaphore(core.config.prompt_limit)
    suspects: list[OpenRun] = []

    async def unless_suspect(entry: OpenRun) -> RecoveredRun | None:
        async with slots:
            if await _has_crashed_before(core, entry):
                suspects.append(entry)
                return None
            return await recover_run(core, entry)

    reports = await asyncio.gather(*map(unless_suspect, await open_runs(core)))
    # These go last and alone, so that one which kills the process does not use up the others' tries.
    reports += [await recover_run(core, entry) for entry in suspects]
    return [report for report in reports if report]


async def _has_crashed_before(core: "Core", entry: OpenRun) -> bool:
    with suppress(KitError):  # `recover_run` reports it.
        journal = await core.open_journal(entry.workspace_id, entry.conversation_id)
        run = (await journal.refresh()).open_run
        return run is not None and run.crashes > 0
    return False


async def recover_run(core: "Core", entry: OpenRun) -> RecoveredRun | None:
    """Take up one run and see it to its next rest. `None` if it has ended or another process has it."""
    place = {"workspace_id": entry.workspace_id, "conversation_id": entry.conversation_id}
    run = None
    try:
        journal = await core.open_journal(entry.workspace_id, entry.conversation_id)
        run = (await journal.refresh()).open_run
        if run is None or await core.runs.is_live(journal, run):
            return None
        admission = Admission(core, journal)
        await admission.resume(needs_all_tools=True)
    except (BusyError, ConflictError, NotFoundError):
        return None
    except KitError as error:
        return RecoveredRun(
            run_id=run.id if run else None, status="skipped", detail=str(error), unknown_outcomes=[], **place
        )
    status, detail = run.status, run.error.message if run.error else None
    if execution := admission.execution:
        await execution.done.wait()
        run = execution.state
        status = "failed" if execution.holds_lease else run.status  # The store may have refused its end.
        detail = str(execution.error) if execution.error and status != "completed" else None
    return RecoveredRun(
        run_id=run.id, status=status, detail=detail, unknown_outcomes=run.unknown_outcomes, **place
    )
