"""The run of a prompt that does not complete: closing it, and saying what a retry would do."""

import copy
from contextlib import suppress

from _kit_core.errors import AbortedError, InvalidStateError, KitError, NotFoundError, OutcomeUnknownError
from agents_kit._store.job_prompts import effects_of
from agents_kit._store.journal import Journal
from agents_kit._values.runs import Failure, error_of, failure_of
from agents_kit.journal._job_records import RunGivenUp
from agents_kit.journal._job_state import Step, run_of
from agents_kit.journal._state import RunState
from agents_kit.workflows._context import JobContext


async def find_run(job: JobContext, step: Step) -> tuple[Journal | None, RunState | None]:
    """Without a journal if the conversation is gone, and without a run if that never began."""
    if not (known := run_of(step)):
        return None, None
    with suppress(NotFoundError, AbortedError, InvalidStateError):
        journal = await job.runs.store.journal(job.log.address.workspace_id, known.conversation_id)
        if await journal.belongings.first_position_of(known.id):
            return journal, await journal.find_run(known.id)
        await journal.refresh()
        return journal, None
    return None, None


async def close_run(job: JobContext, step: Step) -> RunGivenUp | None:
    """Abort it if it is open. Returns what to store if the user is told of it."""
    journal, run = await find_run(job, step)
    if journal and run and run.is_open:
        await job.runs.abort(journal, only=run.id)
        _, run = await find_run(job, step)
    return await given_up(job, step, run)


async def given_up(job: JobContext, step: Step, run: RunState | None) -> RunGivenUp | None:
    """The record for a run that has ended without a reply."""
    return await _record(job, step, run) if run and not run.is_open and run.status != "completed" else None


async def fail_with_run(
    job: JobContext, step: Step, journal: Journal, run: RunState, error: Exception
) -> None:
    """A run is given up only with an error that names its tools, so no retry repeats them in silence."""
    record = None if run.is_open else await _record(job, step, run)
    if record and record.effects and run.status == "abandoned" and isinstance(error, InvalidStateError):
        error = OutcomeUnknownError(str(error))
    if journal.info.user is not None:
        error = _without_text(error, journal)
    if record:
        job.write(record)
    job.fail(step, _reworded(error, _prospect(step, record)))


async def _record(job: JobContext, step: Step, run: RunState) -> RunGivenUp:
    assert step.conversation_id
    effects = await effects_of(job.runs.store.state, step.conversation_id, run.position)
    return RunGivenUp(at=job.time(), step=step.id, effects=tuple(sorted(effects)))


def _prospect(step: Step, record: RunGivenUp | None) -> str:
    if record is None:
        return f"job.retry() goes on with the prompt {step.name!r}."
    if not record.effects:
        return f"job.retry() sends the prompt {step.name!r} anew."
    return (
        f"The prompt {step.name!r} had run these tools: {', '.join(record.effects)}. "
        "job.retry() sends it anew, which may run them again."
    )


def _without_text(error: Exception, journal: Journal) -> KitError:
    """Any error may quote a reply, and the job would keep that when its user is erased."""
    kind = failure_of(error).kind if isinstance(error, KitError) else "IntegrationError"
    message = f"A user's run failed. Its details stay in {journal.id}; see list_runs() there."
    return error_of(Failure(kind=kind, message=message))


def _reworded(error: Exception, prospect: str) -> Exception:
    """A copy, since others who wait for the run get the same error. To them, resume() is the remedy."""
    if not isinstance(error, KitError):
        error.add_note(prospect)
        return error
    told = copy.copy(error)
    told.cause = error.cause.replace(" resume()", " job.retry()")
    remedy = (error.remedy or "").replace(" resume()", " job.retry()")
    told.remedy = f"{remedy} {prospect}".lstrip()
    told.args, told.__cause__ = (f"{told.cause} {told.remedy}",), error.__cause__
    return told.with_traceback(error.__traceback__)
