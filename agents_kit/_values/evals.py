"""What evaluations and backtests find, and how an evaluation is read from its job."""

from typing import Literal, NamedTuple

from pydantic import Field

from _kit_core.values import Value
from agents_kit._values.jobs import JobInfo
from providers_kit import ToolCall, Usage

RUNS_WORKFLOW = "agents_kit.evals.runs"
"""The workflow of the job that puts an evaluation's cases to the model. The job has the evaluation's name."""
SCORES_WORKFLOW = "agents_kit.evals.scores"
"""The workflow of the job that scores the replies. Its result is an `Evaluation`."""
ROW_STEP = "row"
"""The steps of that job whose results are `CaseResult`s."""


class Score(Value):
    """A scorer's mean over all cases, with its 95% confidence interval if there can be one."""

    mean: float
    low: float | None = None
    high: float | None = None
    errors: int = 0
    """The cases that got no score, and count as 0."""


class VariantSummary(Value):
    scores: dict[str, Score]
    cases: int
    errors: int
    """The cases whose run did not complete, or for which a scorer raised."""
    usage: Usage
    scoring_usage: Usage
    """What the judges used."""
    seconds: float
    """The median time of a case."""


class Evaluation(Value):
    name: str
    variants: dict[str, VariantSummary]


class CaseResult(Value):
    """One case under one variant. Long texts are cut here, and are whole in the conversation."""

    variant: str
    case: int
    """Its index among the cases."""
    name: str | None = None
    prompt: str
    expected: str | None = None
    output: str = ""
    status: Literal["completed", "waiting", "failed"]
    error: str | None = None
    """Why the run did not complete."""
    scores: dict[str, float] = Field(default_factory=dict)
    """By scorer. One that gave no score is left out."""
    scorer_errors: dict[str, str] = Field(default_factory=dict)
    reasons: dict[str, str] = Field(default_factory=dict)
    """What each judge said."""
    tools: list[str] = Field(default_factory=list)
    """The names of the tools that the model called, in order."""
    unserved: list[str] = Field(default_factory=list)
    """Those of the calls for which the case had no result."""
    usage: Usage = Field(default_factory=Usage)
    scoring_usage: Usage = Field(default_factory=Usage)
    seconds: float = 0
    conversation_id: str | None = None
    run_id: str | None = None
    fingerprints: dict[str, str] = Field(default_factory=dict, repr=False)
    """By scorer, a digest of it, the run and the case. While that holds, its verdict is reused."""


def evaluation_of(job: JobInfo) -> Evaluation | None:
    """The summary in `job.info()`, if that is of a completed evaluation."""
    is_done = job.workflow == SCORES_WORKFLOW and job.status == "completed"
    return Evaluation.model_validate(job.result) if is_done and job.result else None


def results_of(job: JobInfo) -> list[CaseResult]:
    """The results that an evaluation has so far, case by case."""
    done = [it for it in job.steps if (it.kind, it.name, it.status) == ("workflow", ROW_STEP, "completed")]
    return [CaseResult.model_validate(step.result) for step in sorted(done, key=lambda step: step.turn)]


class BacktestRow(Value):
    """What came of putting one stored run to the model again."""

    run_id: str
    conversation_id: str
    status: Literal["completed", "stopped", "failed"]
    """It is stopped at the first call that has no recorded result."""
    detail: str | None = None
    """Why it stopped or failed."""
    same_calls: bool
    first_difference: str | None
    output: str = ""
    original_output: str
    prompt: str
    calls: list[ToolCall] = Field(default_factory=list)
    missing_tools: list[str] = Field(default_factory=list)
    """Those that the original was offered, and that this agent lacks."""
    usage: Usage = Field(default_factory=Usage)
    original_usage: Usage
    seconds: float = 0

    @property
    def same_output(self) -> bool:
        return self.output == self.original_output


class Table(NamedTuple):
    columns: list[str]
    rows: list[list[str]]


class Sheet(NamedTuple):
    """A report as it is shown, in a terminal or a notebook."""

    kind: str
    title: str | None
    parts: list[Table | str]
