"""What repair finds, and what it does."""

from typing import Literal

from _kit_core.values import Value


class Problem(Value):
    """A run that will not end by itself, or a tool that this process withholds."""

    kind: Literal["lost_owner", "interrupted", "stalled", "failed", "broken_tool"]
    detail: str
    workspace_id: str | None = None
    conversation_id: str | None = None
    run_id: str | None = None
    tool: str | None = None
    failures: int = 0
    """Its crashes or faults in a row so far."""
    retry_at: float | None = None
    """When it is next tried, in seconds since the epoch. `None` means as soon as a worker has room."""


class RepairResult(Value):
    problem: Problem
    outcome: Literal["resumed", "ended", "restored", "skipped"]
    detail: str | None = None
    """Why it was ended or skipped."""
