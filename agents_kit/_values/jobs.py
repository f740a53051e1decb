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
"""Where a job stands.

- `"running"`: a process is executing it.
- `"waiting"`: it waits for a time, a signal, a decision or a worker.
- `"interrupted"`: its process died or shut down. It can be resumed.
- `"blocked"`: the code does not fit the steps that it has stored. It goes on once the code is put right.
- `"completed"`, `"failed"` and `"cancelled"`: it has ended. `Job.retry` goes on with a failed one.
"""
StepKind = Literal["step", "prompt", "workflow", "map", "sleep", "signal", "value"]
StepStatus = Literal["running", "waiting", "completed", "failed", "unknown", "cancelled"]


class StepInfo(Value):
    """One call that a workflow made through its `Flow`."""

    id: int
    """Its number, which is unique in the job."""
    parent: int | None = None
    """The `id` of the child workflow or map that it belongs to, or `None` at the top of the job."""
    name: str
    """What the job knows it by, such as the name of the function or of the signal."""
    turn: int
    """How many calls of this name came before it under the same parent. In a map, the item's index."""
    kind: StepKind
    """Which call made it. `"signal"` is `wait_for`, and `"value"` is `now`, `random` or `uuid`."""
    status: StepStatus
    """`"unknown"` means that it was cut short, and may or may not have had its effect."""
    attempts: int = 0
    """How often it was started, retries included."""
    result: Any = None
    """Its result as plain JSON, or `None` until it has one. For a prompt, the structured answer or text."""
    error: Failure | None = None
    """What its last attempt failed with, or `None`."""
    conversation_id: str | None = None
    """The conversation that a prompt runs in, or `None` for other kinds."""
    pending: Interaction | None = None
    """The approval that it waits for, to pass to `Agent.decide`, or `None`."""
    wake_at: float | None = None
    """When its sleep, timeout or retry delay ends, in seconds since the epoch. `None` if it has none."""
    started_at: float
    """When the workflow first made this call, in seconds since the epoch."""
    ended_at: float | None = None
    """When it ended, in seconds since the epoch, or `None` if it has not."""


class JobInfo(Value):
    """A job as it stands."""

    id: str
    """Names it in `Workspace.get_job`, as its name does. It looks like `job_0a1b...`."""
    workspace_id: str
    """The workspace that owns it."""
    name: str
    """Unique in the workspace. It equals `id` if no name was given."""
    workflow: str
    """The name of the workflow that it runs."""
    status: JobStatus
    """Whether it is running, is paused or has ended."""
    error: Failure | None = None
    """Why it failed or cannot go on, or `None`."""
    wake_at: float | None = None
    """When a waiting job goes on by itself, in seconds since the epoch. `None` if no time is set."""
    created_at: float
    """When it was started, in seconds since the epoch."""
    updated_at: float
    """When it last stored something, in seconds since the epoch."""
    result: Any = None
    """What the workflow returned, as plain JSON. It is `None` until then, and in `list_jobs`."""
    steps: list[StepInfo] = Field(default_factory=list, repr=False)
    """Its calls of the `Flow`, in the order in which they began. `list_jobs` leaves this empty."""

    def _repr_html_(self) -> str | None:
        return displays.load().html_of(self)


class JobEvent(Value):
    """Something that a job has stored. Pass `position` as `after` to go on from here."""

    type: Literal["job_start", "job_pause", "job_end", "step_start", "step_wait", "step_end", "signal"]
    """What happened. `"job_start"` comes again each time that the job is resumed."""
    job_id: str
    """The job that stored it."""
    position: int
    """Its place in the job's log. Later events have higher ones."""
    at: float
    """When it was stored, in seconds since the epoch."""
    status: JobStatus
    """The job's status just after it."""
    step: StepInfo | None = None
    """The step as it stood then, for the three `step_` types. Otherwise `None`."""
    signal: str | None = None
    """The name of the signal if `type` is `"signal"`, and otherwise `None`."""
    error: Failure | None = None
    """What the step or the job failed or paused with, or `None`."""
