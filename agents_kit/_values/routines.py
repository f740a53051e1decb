"""When a routine is due, what it does, and what came of it. Times are seconds since the epoch."""

import json
import time
from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, Field, field_validator, model_validator

from _kit_core.errors import LimitError
from _kit_core.values import Coerced, Items, Positional, Value, default
from agents_kit._values.jobs import WORKFLOW_NAME, JobStatus
from agents_kit._values.prompts import Json, Seconds
from agents_kit._values.runs import RunStatus
from agents_kit._values.workspaces import Name, checked_text

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_CENTURY = 100 * 365 * 86_400


class Cron(Positional):
    """The times that a cron expression names, on the wall clock of an IANA time zone."""

    expr: str = Field(kw_only=False, max_length=1000)
    """Five cron fields such as `"0 9 * * 1-5"`, six with seconds first, or a shorthand such as `"@daily"`."""
    timezone: str = Field(default="UTC", max_length=100)
    """The zone whose wall clock the expression is read by, such as `"Europe/Paris"`."""
    type: Literal["cron"] = Field(default="cron", repr=False)
    """Tells the kinds of trigger apart in JSON."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        try:
            ZoneInfo(self.timezone)
        except (KeyError, ValueError, OSError):
            raise ValueError(f"{self.timezone!r} is no time zone; use a name like 'Europe/Paris'") from None
        try:
            self.next_after(time.time())
        except (CronSimError, ValueError) as error:
            raise ValueError(
                f"{self.expr!r:.80} is not a cron expression ({error}); write one like '0 9 * * 1-5'"
            ) from None
        return self

    def next_after(self, moment: float) -> float:
        """The first due time after `moment`. Both are in seconds since the epoch."""
        start = datetime.fromtimestamp(moment, ZoneInfo(self.timezone))
        for due in CronSim(_SHORTHANDS.get(self.expr.strip(), self.expr), start):
            if due.timestamp() > moment:  # In a repeated hour, the first match can lie in its first pass.
                return due.timestamp()
        raise ValueError("no date matches it")


class Interval(Positional):
    """Every so many seconds, counted from when the routine was added or resumed."""

    seconds: float = Field(kw_only=False, ge=0.01, le=_CENTURY)
    """The time from one due time to the next, at least 0.01."""
    type: Literal["interval"] = Field(default="interval", repr=False)
    """Tells the kinds of trigger apart in JSON."""


class Event(Positional):
    """Each time `Workspace.emit_event` is called with this name."""

    name: Name = Field(kw_only=False)
    """The name that `emit_event` must be given."""
    type: Literal["event"] = Field(default="event", repr=False)
    """Tells the kinds of trigger apart in JSON."""


Trigger = Annotated[Cron | Interval | Event, Field(discriminator="type")]
"""When a routine is due."""


def next_due(trigger: Trigger, now: float, previous: float | None = None) -> float | None:
    """The first due time beyond `now`. An interval keeps in step with its `previous` one."""
    start = now if previous is None else previous
    match trigger:
        case Cron():
            return trigger.next_after(max(start, now))
        case Interval(seconds=seconds):
            due = start + (max(0, now - start) // seconds + 1) * seconds
            return due if due > now else due + seconds
    return None


MAX_TEXT_CHARACTERS = 100_000
_Text = Annotated[str, AfterValidator(lambda text: checked_text(text, "text", MAX_TEXT_CHARACTERS))]


class Prompt(Positional):
    """Queue a prompt in the routine's conversation. `timeout` is the deadline of its run."""

    text: _Text = Field(kw_only=False)
    """What the model is asked, in up to 100,000 characters. An event's payload is appended to it."""
    timeout: Seconds | None = None
    """Seconds that the run may take. `None` takes the agent's `prompt_timeout`."""
    type: Literal["prompt"] = Field(default="prompt", repr=False)
    """Tells the kinds of action apart in JSON."""


class SendMessage(Positional):
    """Store a notification in the routine's conversation. No model is called."""

    text: _Text = Field(kw_only=False)
    """The words of the notification, in up to 100,000 characters."""
    type: Literal["send_message"] = Field(default="send_message", repr=False)
    """Tells the kinds of action apart in JSON."""


class Heartbeat(Positional):
    """Have the model go through a checklist, and notify only if something needs attention."""

    checklist: _Text | None = Field(default=None, kw_only=False)
    """What the model is to check. With `None`, the file at `path` is read each time."""
    path: Name = "HEARTBEAT.md"
    """The workspace file that holds the checklist, unless `checklist` is given."""
    timeout: Seconds | None = None
    """Seconds that one check may take. `None` takes the agent's `prompt_timeout`."""
    type: Literal["heartbeat"] = Field(default="heartbeat", repr=False)
    """Tells the kinds of action apart in JSON."""


class StartWorkflow(Positional):
    """Start a job, which a worker that has the workflow runs. An event's payload follows `args`."""

    workflow: Coerced[Name, str | Callable[..., Any]] = Field(kw_only=False)
    """The `@workflow` function, or its name. Only the name is kept."""
    args: Items[Json] = default(())
    """The workflow's arguments after its `Flow`, as JSON values."""
    type: Literal["start_workflow"] = Field(default="start_workflow", repr=False)
    """Tells the kinds of action apart in JSON."""

    @field_validator("workflow", mode="before")
    @classmethod
    def _by_name(cls, given: Any) -> Any:
        if callable(given) and not hasattr(given, WORKFLOW_NAME):
            raise ValueError("the function is not a workflow; put @workflow on it")
        return getattr(given, WORKFLOW_NAME, given)


RoutineAction = Annotated[Prompt | SendMessage | Heartbeat | StartWorkflow, Field(discriminator="type")]
"""What a routine does each time that it fires."""
Overlap = Literal["skip", "queue"]
Missed = Literal["once", "skip"]
Cause = Literal["schedule", "event", "manual"]


class RoutineInfo(Value):
    """A routine as it is stored. Times are seconds since the epoch."""

    name: Name
    """What the workspace's routine methods take. It is unique in the workspace."""
    trigger: Trigger
    """When it is due."""
    action: RoutineAction
    """What it does when it fires."""
    conversation: Name
    """The name of the conversation that gets its prompts or notifications."""
    cooldown: float = Field(ge=0, allow_inf_nan=False)
    """Seconds after a firing in which further due times and events are skipped."""
    overlap: Overlap
    """Whether a firing is skipped or queued while the previous run or job has not ended."""
    missed: Missed
    """Whether the due times that no worker saw fire once between them, or not at all."""
    paused: bool = False
    """Whether `pause_routine` has stopped it."""
    next_at: float | None = None
    """Its next due time, or `None` if it is paused or is triggered by an event."""
    last_fired_at: float | None = None
    """When it last fired and was not skipped, or `None` if it never has."""
    last_run_id: str | None = None
    """The run or job that it last started, or `None` if its last firing started none."""
    run_count: int = 0
    """How often it was due, skipped times included."""


class RoutineRun(Value):
    """One time that a routine was due."""

    routine: str
    """The routine's name."""
    number: int
    """Counts the times that the routine was due, from 1."""
    cause: Cause
    """What made it due. `"manual"` is `fire_routine`."""
    due_at: float
    """When it was due, in seconds since the epoch."""
    fired_at: float
    """When it was acted on, in seconds since the epoch. That is after `due_at` if no worker was free."""
    status: Literal[RunStatus, JobStatus, "queued", "sent", "skipped", "ok", "attention"]
    """`"skipped"`, `"queued"`, or the status of its run or job.

    A `SendMessage` is `"sent"`. A `Heartbeat` that has its verdict is `"ok"` or `"attention"`.
    """
    conversation_id: str | None = None
    """The conversation that it acted in, or `None` if there is none, as for a job."""
    run_id: str | None = None
    """The run or job that it queued, or `None` if it queued neither."""
    output: str | None = None
    """The text of its run's latest reply, or `None` if no run has started."""
    detail: str | None = None
    """Why it was skipped or did not complete, or `None`."""

    @property
    def job_id(self) -> str | None:
        """The job that it started, or `None` if it started none."""
        return self.run_id if self.run_id and self.run_id.startswith("job_") else None


_MAX_NESTING = 64


class EmittedEvent(Value):
    """The request of `Workspace.emit_event`."""

    name: Name
    payload: Json
    idempotency_key: str | None


def check_payload(payload: Any) -> None:
    level = [payload]
    for _ in range(_MAX_NESTING + 1):
        level = [
            inner
            for value in level
            if isinstance(value, dict | list)
            for inner in (value.values() if isinstance(value, dict) else value)
        ]
    if level or len(json.dumps(payload, ensure_ascii=False)) > MAX_TEXT_CHARACTERS:
        raise LimitError(
            f"A payload may hold {MAX_TEXT_CHARACTERS:,} characters of JSON, nested {_MAX_NESTING} levels "
            "deep.",
            "Send less.",
        )
