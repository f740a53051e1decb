"""A job's head, state and records as the values that users see. No I/O."""

import json
from typing import Any, Literal

from agents_kit._store.jobs import JobHead
from agents_kit._values.jobs import JobEvent, JobInfo, JobStatus, StepInfo, StepStatus
from agents_kit.journal import _job_records as records
from agents_kit.journal._job_records import JobRecord, failure_in
from agents_kit.journal._job_state import JobState, Step

SHORT_WAIT = 1.0
"""Seconds up to which a job keeps its owner while it waits."""
_UNKNOWN = "agents_kit:OutcomeUnknownError"


def info_of(head: JobHead, status: JobStatus, state: JobState | None = None) -> JobInfo:
    """Without its steps. With a `state`, it has its result and is up to date between moves."""
    fields: dict[str, Any] = head.model_dump(include=set(JobInfo.model_fields)) | {"status": status}
    fields["wake_at"] = head.timer_at if status == "waiting" else None
    if state:
        result = state.ending and state.ending.result
        fields |= {"updated_at": state.updated_at, "result": json.loads(result or "null")}
    return JobInfo(**fields)


def is_resting(state: JobState) -> bool:
    """Whether all that the job has begun waits, though its owner may not have left yet."""
    leaves = [step for step in _open_steps(state) if step.kind not in ("map", "workflow")]
    is_brief = (at := next_timer(state)) is not None and at < state.updated_at + SHORT_WAIT
    return bool(leaves) and not is_brief and all(it.status == "waiting" and not it.decision for it in leaves)


def next_timer(state: JobState) -> float | None:
    return min((step.until - state.skew for step in _open_steps(state) if step.until), default=None)


def _open_steps(state: JobState) -> list[Step]:
    return [step for step in state.steps.values() if not step.is_over and not step.dropped]


def step_info(step: Step, state: JobState) -> StepInfo:
    return StepInfo(
        id=step.id,
        parent=step.parent,
        name=step.name,
        turn=step.turn,
        kind=step.kind,
        status=_status_of(step, state),
        attempts=step.attempts,
        result=_result_of(step),
        error=failure_in(step.error),
        conversation_id=step.conversation_id,
        pending=step.interaction,
        wake_at=step.until and step.until - state.skew,
        started_at=step.opened_at,
        ended_at=step.ended_at,
    )


def _status_of(step: Step, state: JobState) -> StepStatus:
    if step.status == "completed":
        return "completed"
    if step.error and step.status == "failed":
        return "unknown" if _UNKNOWN in step.error.kinds else "failed"
    if step.dropped or state.ending:
        return "unknown" if step.may_have_had_its_effect and state.status == "failed" else "cancelled"
    return "waiting" if step.status == "waiting" else "running"


def _result_of(step: Step) -> Any:
    """Of a prompt, its structured answer or else its text."""
    result = json.loads(step.result or "null")
    if step.kind == "prompt" and result and (result := result["response"]):
        return result["output"] if result["structured"] is None else result["structured"]
    return result


def event_of(job_id: str, state: JobState, record: JobRecord) -> JobEvent | None:
    """For the record that was folded in last."""
    fields: dict[str, Any] = {
        "job_id": job_id,
        "position": state.count,
        "at": record.at,
        "status": state.status,
    }
    match record:
        case records.JobClaimed():
            return JobEvent(type="job_start", **fields)
        case records.JobPaused():
            return JobEvent(type="job_pause", error=record.error, **fields)
        case records.JobEnded():
            return JobEvent(type="job_end", error=failure_in(record.error), **fields)
        case records.Signalled():
            return JobEvent(type="signal", signal=record.name, **fields)
        case records.StepOpened(kind="map" | "workflow") | records.StepStarted():
            kind: Literal["step_start", "step_wait", "step_end"] = "step_start"
        case records.StepWaiting():
            kind = "step_wait"
        case records.StepEnded() | records.StepDropped():
            kind = "step_end"
        case _:
            return None
    step = step_info(state.steps[record.step], state)
    return JobEvent(type=kind, step=step, error=None if kind == "step_start" else step.error, **fields)
