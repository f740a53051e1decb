"""What is shown of a job, which is one start of a workflow. Times are seconds since the epoch."""

from typing import Any, Literal

from pydantic import Field

from _kit_core.values import Value
from agents_kit._values import displays
from agents_kit._values.decisions import Interaction
from agents_kit._values.runs import Failure

WORKFLOW_NAME = "__agents_kit_workflow__"
"""The attribute in which a workflow function has its name."""

KIT_WORKFLOWS = "agents_kit."
"""Starts the names of the kit's own workflows. They hold their caller's objects, so no worker runs them."""

JobPause = Literal["waiting", "interrupted", "blocked"]
"""A job is blocked while the code does not fit the steps that it has stored."""
JobEnding = Literal["completed", "failed", "cancelled"]
JobStatus = Literal["running", JobPause, JobEnding]
StepKind = Literal["step", "prompt", "workflow", "map", "sleep", "signal", "value"]
StepStatus = Literal["running", "waiting", "completed", "failed", "unknown", "cancelled"]


class StepInfo(Value):
    """One call that a workflow made through its `Flow`."""

    id: int
    parent: int | None = None
    """The child workflow or map that it belongs to."""
    name: str
    turn: int
    """How many calls of this name came before it in its branch. In a map, the item's index."""
    kind: StepKind
    status: StepStatus
    attempts: int = 0
    result: Any = None
    error: Failure | None = None
    """That of its last attempt."""
    conversation_id: str | None = None
    pending: Interaction | None = None
    wake_at: float | None = None
    started_at: float
    ended_at: float | None = None


class JobInfo(Value):
    """A job as it stands."""

    id: str
    workspace_id: str
    name: str
    workflow: str
    status: JobStatus
    error: Failure | None = None
    wake_at: float | None = None
    """When a waiting job goes on by itself."""
    created_at: float
    updated_at: float
    result: Any = None
    steps: list[StepInfo] = Field(default_factory=list, repr=False)
    """In the order in which they began. `list_jobs` leaves out these and the result."""

    def _repr_html_(self) -> str | None:
        return displays.load().html_of(self)


class JobEvent(Value):
    """Something that a job has stored. Pass `position` as `after` to go on from here."""

    type: Literal["job_start", "job_pause", "job_end", "step_start", "step_wait", "step_end", "signal"]
    job_id: str
    position: int
    at: float
    status: JobStatus
    step: StepInfo | None = None
    signal: str | None = None
    error: Failure | None = None
