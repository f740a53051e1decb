"""The rows of the views `jobs` and `steps`."""

import asyncio
import json
import math
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from agents_kit._reports.conditions import Condition, Facts, admits, candidates
from agents_kit._reports.history import CLOCK_SKEW
from agents_kit._store.agent_store import AgentStore
from agents_kit._store.job_surveys import JobPast, JobSurvey
from agents_kit._store.job_views import info_of, step_info
from agents_kit._store.jobs import JobHead
from agents_kit._store.surveys import Survey, side_by_side
from agents_kit._values.decisions import Deny
from agents_kit._values.runs import Failure
from agents_kit.journal._job_state import Step, run_of

Row = dict[str, Any]
IsLive = Callable[[JobHead], Awaitable[bool]]
"""Whether a job's owner is executing it."""

_ROWS_PER_BREATH = 500


class JobRows:
    def __init__(self, store: AgentStore, survey: Survey, places: Mapping[str, Facts]) -> None:
        """`places` has what is known of each workspace, by its id."""
        self._store, self._survey, self._places = store.jobs, JobSurvey(store, survey), places

    async def jobs(self, condition: Condition, is_live: IsLive) -> list[Row]:
        async def read(head: JobHead) -> Row | None:
            if (ends := await self._survey.ends(head)) is None:
                return None
            info = info_of(head, await self._store.status_of(head, is_live))
            ended_at = None if head.is_open else head.updated_at
            return dict(info) | ends._asdict() | _error(info.error) | _end(head.created_at, ended_at)

        return list(filter(None, await side_by_side(await self._choose(condition), read)))

    async def steps(self, condition: Condition) -> list[Row]:
        async def read(head: JobHead) -> list[Row]:
            rows: list[Row] = []
            if past := await self._survey.past(head):
                for step in past.state.steps.values():
                    rows.append(_step(head, step, past))
                    if len(rows) % _ROWS_PER_BREATH == 0:
                        await asyncio.sleep(0)
            return rows

        return [row for rows in await side_by_side(await self._choose(condition), read) for row in rows]

    async def _choose(self, condition: Condition) -> list[JobHead]:
        """The jobs that a condition admits, as far as that can be told without their logs."""
        places = [id for id, facts in self._places.items() if admits(condition, facts)]
        ids, names = candidates(condition, "job_id"), candidates(condition, "job_name")
        chosen = []
        for count, head in enumerate(await self._survey.heads(places, ids, names), 1):
            if admits(condition, {**self._places[head.workspace_id], **_facts_of(head)}):
                chosen.append(head)
            if count % _ROWS_PER_BREATH == 0:
                await asyncio.sleep(0)
        return chosen


def _facts_of(head: JobHead) -> Facts:
    latest = math.inf if head.is_open else head.updated_at + CLOCK_SKEW
    return {
        "job_id": head.id,
        "job_name": head.name,
        "workflow": head.workflow,
        "created_at": (head.created_at, head.created_at),
        "recorded_at": (head.created_at - CLOCK_SKEW, latest),
    }


def _step(head: JobHead, step: Step, past: JobPast) -> Row:
    info, run = step_info(step, past.state), run_of(step)
    return {
        **vars(info),
        "workspace_id": head.workspace_id,
        "job_id": head.id,
        "run_id": run and run.id,
        "result": None if info.result is None else json.dumps(info.result, ensure_ascii=False),
        **_error(info.error),
        **_end(info.started_at, info.ended_at),
        **_approval(step, past),
    }


def _approval(step: Step, past: JobPast) -> Row:
    if (asked := past.asked.get(step.id)) is None:
        return {}
    row: Row = {"arguments": json.dumps(asked.arguments, ensure_ascii=False)}
    if step.decision is None:
        return row | {"decision": "escalate" if step.interaction else None}
    decided = past.decided[step.id]
    reason = step.decision.reason if isinstance(step.decision, Deny) else None
    return row | {
        "decision": step.decision.type,
        "decided_by": decided.by,
        "reason": reason,
        "decided_at": decided.at,
    }


def _error(error: Failure | None) -> Row:
    return {"error": error and error.message, "error_kind": error and error.kind}


def _end(start: float, end: float | None) -> Row:
    return {"ended_at": end, "seconds": None if end is None else round(end - start, 3)}
