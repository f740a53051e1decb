"""What spans read of a job. Its own classes lie in rows that this folder may not import."""

from typing import Protocol

from agents_kit._values.jobs import JobStatus, StepKind


class Error(Protocol):
    @property
    def kind(self) -> str: ...


class Job(Protocol):
    id: str
    workspace_id: str
    workflow: str


class LastRecord(Protocol):
    status: JobStatus
    error: Error | None


class Stretch(Protocol):
    """An execution of a job, which is read when it is over."""

    last: LastRecord | None
    fault: Exception | None


class Step(Protocol):
    id: int
    name: str
    kind: StepKind
    attempts: int
    result: str | None
    error: Error | None
