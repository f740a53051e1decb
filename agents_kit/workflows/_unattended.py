"""Jobs that no caller sees through: a worker's duty, recovery and repair."""

import asyncio
import random
import time
from contextlib import suppress
from functools import partial
from typing import Any

from _kit_core.errors import (
    BusyError,
    ClosedError,
    InvalidConfigError,
    InvalidStateError,
    KitError,
    NotFoundError,
)
from agents_kit._runs.aside import SetAside
from agents_kit._store.backlog import Backlog, time_of
from agents_kit._store.documents import PAGE, report_damage
from agents_kit._store.jobs import JobAddress, JobHead, address_of
from agents_kit._values.jobs import KIT_WORKFLOWS, JobStatus
from agents_kit._values.runs import Problem, RecoveredRun, RepairResult, RunStatus
from agents_kit.workflows._execution import JobExecution
from agents_kit.workflows._jobs import Jobs
from storage_kit import Entry

MAX_JOBS = 256
"""A worker takes up no further job while it executes so many."""
_SIDE_BY_SIDE = 16
_TAKEOVERS_OF_A_SUSPECT = 2
_IDLE = 1.0
_FULL = 0.025
_AS_RUN: dict[JobStatus, RunStatus] = {"blocked": "failed", "cancelled": "aborted"}


class JobDuty:
    """Takes up the jobs that are due, and those whose owner is lost."""

    def __init__(self, jobs: Jobs) -> None:
        self._jobs, self._store = jobs, jobs.runs.store.state
        self._backlog = Backlog(jobs.runs.store)
        self.index = self._backlog.due_jobs.prefix
        self._aside = SetAside()
        self._next_sweep = 0.0
        self._on_trial: JobExecution | None = None

    async def tick(self) -> float:
        """Returns the seconds until the next look."""
        if len(self._jobs.active) >= MAX_JOBS:
            return _FULL
        if time.monotonic() >= self._next_sweep:
            self._next_sweep = time.monotonic() + _IDLE
            await self._take_orphans(await self._orphans())
        cursor = self._backlog.due_jobs
        if not (first := await self._store.scan(self.index, limit=1)):
            return _IDLE
        if (now := await self._store.now()) < time_of(first[0]):  # Sleepers cost this one read, however many.
            return min(_IDLE, time_of(first[0]) - now)
        start, page = cursor.after, await cursor.next_page()
        passed = [entry for entry in page if time_of(entry) <= now]
        if len(passed) < len(page):
            cursor.after = None
        if due := [entry for entry in passed if entry not in self._aside]:
            if not await self._take(due):
                cursor.after = start
            return 0
        if len(passed) == PAGE:
            return _FULL
        return min(_IDLE, time_of(page[len(passed)]) - now) if len(passed) < len(page) else _IDLE

    async def _orphans(self) -> list[Entry]:
        """Judged by the index alone, so that a healthy job costs no read."""
        found, alive, own = [], dict[str, bool](), self._jobs.runs.lifecycle.owner
        for entry in await self._backlog.held_jobs.next_page():
            if (owner := entry.value.decode()) == own:
                alive[owner] = address_of(entry).id in self._jobs.active
            elif owner not in alive:
                alive[owner] = await self._store.is_held(owner)
            if not alive[owner] and entry not in self._aside:
                found.append(entry)
        return found

    async def _take_orphans(self, entries: list[Entry]) -> None:
        """Suspects go one at a time, or one that kills the process would use up the others' tries."""
        suspects = {entry for entry in entries if await self._is_suspect(entry)}
        await self._take([entry for entry in entries if entry not in suspects])
        for entry in random.sample(list(suspects), len(suspects)):
            if self._on_trial and not self._on_trial.has_got_anywhere:
                break
            await self._try(entry)
            self._on_trial = self._jobs.active.get(address_of(entry).id)

    async def _is_suspect(self, entry: Entry) -> bool:
        with suppress(NotFoundError, InvalidStateError):  # `_try` deals with it.
            return _is_suspect((await self._jobs.store.log(address_of(entry))).head)
        return False

    async def _take(self, entries: list[Entry]) -> bool:
        """Says whether there was room for all."""
        random.shuffle(entries)  # Workers that wake together start at different ends.
        for start in range(0, len(entries), _SIDE_BY_SIDE):
            if len(self._jobs.active) >= MAX_JOBS:
                return False
            await asyncio.gather(*map(self._try, entries[start : start + _SIDE_BY_SIDE]))
        return True

    async def _try(self, entry: Entry) -> None:
        jobs, address = self._jobs, address_of(entry)
        try:
            with suppress(NotFoundError):
                if await jobs.advance(address):
                    return self._aside.add(entry)
                if (head := (await jobs.store.log(address)).head).is_open:
                    return self._aside.add(entry, None if jobs.callee_of(head) else _lacking(head))
            return await jobs.store.forget(entry)
        except Exception as error:
            return self._aside.add(entry, None if isinstance(error, BusyError | ClosedError) else error)


def _is_suspect(head: JobHead) -> bool:
    return head.status == "running" and head.takeovers >= _TAKEOVERS_OF_A_SUSPECT


def _lacking(head: JobHead) -> InvalidConfigError:
    if head.workflow.startswith(KIT_WORKFLOWS):
        return InvalidConfigError(
            f"The job {head.name!r} is part of an evaluation.", "Call evaluate() again to finish it."
        )
    return InvalidConfigError(
        f"The job needs the workflow {head.workflow!r}, which this agent lacks.", "Add it to workflows=."
    )


async def _neglected(jobs: Jobs) -> list[JobHead]:
    """The jobs that have something to do, and nobody to do it."""
    found = []
    for address in await jobs.store.unsettled(await jobs.runs.store.state.now()):
        try:
            with suppress(NotFoundError):
                if (head := (await jobs.store.log(address)).head).is_open and not await jobs.is_live(head):
                    found.append(head)
        except InvalidStateError as error:
            report_damage(address.id, error)
    return found


async def recover_jobs(jobs: Jobs) -> list[RecoveredRun]:
    turns = asyncio.Semaphore(MAX_JOBS)

    async def in_turn(head: JobHead) -> RecoveredRun | None:
        async with turns:
            return await _recover(jobs, head)

    heads = await _neglected(jobs)
    reports = await asyncio.gather(*(in_turn(head) for head in heads if not _is_suspect(head)))
    reports += [await _recover(jobs, head) for head in heads if _is_suspect(head)]
    return list(filter(None, reports))


async def _recover(jobs: Jobs, head: JobHead) -> RecoveredRun | None:
    """See one job to its next rest. `None` if another process has it."""
    place: dict[str, Any] = {"workspace_id": head.workspace_id, "conversation_id": head.id, "run_id": head.id}
    report = partial(RecoveredRun, unknown_outcomes=[], **place)
    try:
        if (execution := await jobs.advance(head.address)) is None:
            cause = _obstacle(jobs, head)
            return report(status="skipped", detail=cause) if cause else None
        await execution.until_done_or_stuck()
        head = (await jobs.store.log(head.address)).head
    except NotFoundError:
        return None
    except KitError as error:
        return report(status="skipped", detail=str(error))
    status: RunStatus = _AS_RUN.get(head.status, head.status)  # type: ignore[arg-type]
    return report(status=status, detail=head.error.message if head.error else None)


def _obstacle(jobs: Jobs, head: JobHead) -> str | None:
    if jobs.can_run(head):
        return None
    return head.error.message if head.error else str(_lacking(head))


async def diagnose_jobs(jobs: Jobs) -> list[Problem]:
    problems = []
    for head in await _neglected(jobs):
        problem = partial(Problem, workspace_id=head.workspace_id, job_id=head.id)
        if head.error:
            problems.append(problem(kind="failed", detail=head.error.message))
        elif head.status == "running":
            problems.append(problem(kind="lost_owner", detail="Its process is gone."))
        elif head.status == "interrupted":
            problems.append(problem(kind="interrupted", detail="Its agent shut down before it ended."))
    return problems


async def repair_job(jobs: Jobs, problem: Problem) -> RepairResult:
    address = JobAddress(problem.workspace_id or "", problem.job_id or "")
    try:
        if await jobs.advance(address):
            return RepairResult(problem=problem, outcome="resumed")
        head = (await jobs.store.log(address)).head
        detail = (head.is_open and _obstacle(jobs, head)) or "The job needs no repair any more."
    except KitError as error:
        detail = str(error)
    return RepairResult(problem=problem, outcome="skipped", detail=detail)
