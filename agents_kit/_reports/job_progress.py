"""One job's steps and history, for a reader who keeps coming back. Each look reads only what is new."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from typing import Any

from _kit_core.errors import NotFoundError
from agents_kit._runs.runs import Runs
from agents_kit._store.job_views import info_of, step_info
from agents_kit._store.jobs import JobAddress, JobHead, fitting
from agents_kit._values.jobs import StepInfo
from agents_kit.journal import _job_records as records
from agents_kit.journal._job_state import JobState, run_of

Row = dict[str, Any]

_EVENTS_SHOWN = 200
_STEPS_PER_TURN = 500


class JobProgress:
    def __init__(
        self, runs: Runs, address: JobAddress, is_live: Callable[[JobHead], Awaitable[bool]]
    ) -> None:
        self._jobs, self._address, self._is_live = runs.store.jobs, address, is_live
        self._state, self._lock = JobState(), asyncio.Lock()
        self._steps: dict[int, StepInfo] = {}
        self._stale: set[int] = set()
        self._events: list[Row] = []
        self._failures: defaultdict[int, list[Row]] = defaultdict(list)
        self._is_running = False
        self._signalled: set[str] = set()
        self._decided: set[int] = set()
        """Like `_signalled`, from the orders that no process has taken in yet."""

    async def overview(self) -> Row:
        """Reads what is new, so call it before the other methods."""
        async with self._lock:
            log = await self._jobs.log(self._address)
            async for position, entry in log.read(self._state.entries):
                with fitting(log.id, position):
                    for record in entry:
                        self._apply(record)
                self._state.entries = position
                await asyncio.sleep(0)
            await self._renew_steps()
        state, ending, orders = self._state, self._state.ending, await log.orders()
        signals = [it for it in orders if isinstance(it, records.Signalled)]
        awaited = (it.name for it in self._steps.values() if (it.kind, it.status) == ("signal", "waiting"))
        job = info_of(log.head, await self._jobs.status_of(log.head, self._is_live), state)
        is_due = job.status == "waiting" and bool(orders or (job.wake_at and job.wake_at <= time.time()))
        self._is_running = state.status == "running" and job.status != "interrupted"
        self._signalled = {it.name for it in signals}
        self._decided = {it.step for it in orders if isinstance(it, records.StepDecided)}
        return {
            "job": job.model_copy(update={"wake_at": None}) if is_due else job,
            "needs_process": not self._is_running and (is_due or job.status == "interrupted"),
            "arguments": state.arguments,
            "traceback": ending and ending.error and ending.error.traceback,
            "in_doubt": (ending and ending.in_doubt) or (),
            "can_retry": bool(ending and (state.status == "failed" or self._has_failed_items())),
            "awaited_signals": sorted(set(awaited)),
            "events": [*self._events[-_EVENTS_SHOWN:], *(_event(it, "signal_queued") for it in signals)],
            "statuses": Counter(map(self.status_of, self._steps.values())),
        }

    def status_of(self, step: StepInfo) -> str:
        """No step runs while its job does not. One is queued if it lacks nothing but a process."""
        if self._is_running or step.status not in ("running", "waiting"):
            return step.status
        if step.status == "waiting":
            is_signalled = step.kind == "signal" and step.name in self._signalled
            is_due = step.wake_at is not None and step.wake_at <= time.time()
            return "queued" if is_signalled or is_due or step.id in self._decided else "waiting"
        stored = self._state.steps[step.id]
        if step.kind in ("map", "workflow"):
            return "waiting"
        if stored.status == "new":
            return "queued"
        return "unknown" if stored.may_have_had_its_effect else "interrupted"

    def steps(self) -> list[tuple[StepInfo, int]]:
        """Each with its depth. The steps of a map or a child workflow follow it."""
        children, ordered = self._state.children, []
        stack = [(step, 0) for step in reversed(children.get(None, []))]
        while stack:
            step, depth = stack.pop()
            if step.id in self._steps:
                ordered.append((self._steps[step.id], depth))
                stack += [(child, depth + 1) for child in reversed(children.get(step.id, []))]
        return ordered

    def step(self, id: int) -> Row:
        if id not in self._steps:
            raise NotFoundError(f"This job has no step {id}.")
        run = run_of(self._state.steps[id])
        return {"step": self._steps[id], "run_id": run and run.id, "failures": self._failures.get(id, [])}

    def _has_failed_items(self) -> bool:
        has_failures = any(step.error for step in self._steps.values())
        return self._state.status == "completed" and has_failures and bool(self._state.to_retry())

    def _apply(self, record: records.JobRecord) -> None:
        was_running = self._state.status == "running"
        self._state.apply(record)
        if (step := getattr(record, "step", None)) is not None:
            self._stale.add(step)
        elif isinstance(record, records.JobEnded | records.JobRetried | records.ClockMoved):
            self._stale.update(self._state.steps)
        match record:
            case records.StepWaiting() | records.StepEnded() if error := record.error:
                failure = {"kind": error.kind, "message": error.message, "traceback": error.traceback}
                self._failures[record.step].append({"at": record.at, **failure})
            case records.JobClaimed() if was_running:
                self._events.append(_event(record, "recovered"))
            case records.JobPaused() | records.JobEnded():
                self._events.append(_event(record, record.status))
            case records.JobCreated() | records.JobRetried() | records.Signalled() | records.StepDecided():
                self._events.append(_event(record, record.type))

    async def _renew_steps(self) -> None:
        while self._stale:
            id = self._stale.pop()
            self._steps[id] = step_info(self._state.steps[id], self._state)
            if len(self._stale) % _STEPS_PER_TURN == 0:
                await asyncio.sleep(0)


def _event(record: records.JobRecord, kind: str) -> Row:
    text = ""
    if isinstance(record, records.Signalled):
        text = record.name
    elif isinstance(record, records.StepDecided):
        text = f"{record.decision.type}, by {record.by}"
    return {"at": record.at, "kind": kind, "text": text}
