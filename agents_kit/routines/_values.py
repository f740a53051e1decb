"""What a routine does, and what came of it."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from _kit_core.values import Positional, Value
from agents_kit._values.prompts import Seconds
from agents_kit._values.runs import RunStatus
from agents_kit._values.workspaces import Name, checked_text
from agents_kit.routines._triggers import Trigger

MAX_TEXT_CHARACTERS = 100_000
_Text = Annotated[str, AfterValidator(lambda text: checked_text(text, "text", MAX_TEXT_CHARACTERS))]


class Prompt(Positional):
    """Queue a prompt in the routine's conversation. `timeout` is the deadline of its run."""

    text: _Text = Field(kw_only=False)
    timeout: Seconds | None = None
    type: Literal["prompt"] = Field(default="prompt", repr=False)


class SendMessage(Positional):
    """Store a notification in the routine's conversation. No model is called."""

    text: _Text = Field(kw_only=False)
    type: Literal["send_message"] = Field(default="send_message", repr=False)


class Heartbeat(Positional):
    """Have the model go through a checklist, and notify only if something needs attention."""

    checklist: _Text | None = Field(default=None, kw_only=False)
    path: Name = "HEARTBEAT.md"
    """The workspace file that is read each time, unless `checklist` is given."""
    timeout: Seconds | None = None
    type: Literal["heartbeat"] = Field(default="heartbeat", repr=False)


RoutineAction = Annotated[Prompt | SendMessage | Heartbeat, Field(discriminator="type")]
Overlap = Literal["skip", "queue"]
Missed = Literal["once", "skip"]
Cause = Literal["schedule", "event", "manual"]


class RoutineInfo(Value):
    """A routine as it is stored. Times are seconds since the epoch."""

    name: Name
    trigger: Trigger
    action: RoutineAction
    conversation: Name
    """The name of the conversation that gets its prompts or notifications."""
    cooldown: float = Field(ge=0, allow_inf_nan=False)
    overlap: Overlap
    missed: Missed
    paused: bool = False
    next_at: float | None = None
    last_fired_at: float | None = None
    last_run_id: str | None = None
    run_count: int = 0
    """How often it was due, skipped times included."""


class RoutineRun(Value):
    """One time that a routine was due."""

    routine: str
    number: int
    cause: Cause
    due_at: float
    fired_at: float
    status: Literal[RunStatus, "queued", "sent", "skipped", "ok", "attention"]
    """That of its run; or `sent` for a message, and `ok` or `attention` for a heartbeat's verdict."""
    conversation_id: str | None = None
    run_id: str | None = None
    output: str | None = None
    detail: str | None = None
    """Why it was skipped or did not complete."""
