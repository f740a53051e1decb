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
"""The steps of that job whose results are `StoredResult`s."""


class Score(Value):
    """A scorer's mean over all cases, with its 95% confidence interval if there can be one."""

    mean: float
    """The average score. A bool counts as 1 or 0, so for those it is the share of cases that passed."""
    low: float | None = None
    """The lower end of the interval, or `None` if there is none."""
    high: float | None = None
    """The upper end of the interval, or `None` if there is none."""
    errors: int = 0
    """How many cases got no score. Each counts as 0 in the mean."""


class VariantSummary(Value):
    """How one variant did over all the cases of an evaluation."""

    scores: dict[str, Score]
    """The mean of each scorer, by the scorer's name."""
    cases: int
    """How many cases were run."""
    errors: int
    """How many of them had a run that did not complete, or a scorer that raised."""
    usage: Usage
    """The tokens and cost of all its runs."""
    scoring_usage: Usage
    """The tokens and cost of the `Judge` scorers, in the latest scoring."""
    seconds: float
    """The median time of a case's run."""


class Evaluation(Value):
    name: str
    variants: dict[str, VariantSummary]


class CaseResult(Value):
    """One case under one variant.

    Texts are cut at 2,000 characters here, and are whole in the conversation.
    """

    variant: str
    """The variant's key in `variants`, or `"default"`."""
    case: int
    """The case's index among the cases, from 0."""
    name: str | None = None
    """The case's `name`, or `None` if it has none."""
    prompt: str
    """The text that the case put to the agent."""
    expected: str | None = None
    """What the case expects of the output, tools and sources, as one text. `None` if it expects nothing."""
    output: str = ""
    """The agent's answer. It is empty if the run gave none."""
    status: Literal["completed", "waiting", "failed"]
    """`"waiting"` means that the run needed a decision, and was aborted for that."""
    error: str | None = None
    """Why the run did not complete, or `None` if it did."""
    scores: dict[str, float] = Field(default_factory=dict)
    """The score from each scorer, by its name. A scorer that gave none is left out."""
    scorer_errors: dict[str, str] = Field(default_factory=dict)
    """What each scorer that failed raised, by its name."""
    reasons: dict[str, str] = Field(default_factory=dict)
    """The reason that each `Judge` gave, by its name."""
    tools: list[str] = Field(default_factory=list)
    """The names of the tools that the model called, in order."""
    unserved: list[str] = Field(default_factory=list)
    """The names of the tools whose calls got an error, because the case served no result for them."""
    usage: Usage = Field(default_factory=Usage)
    """The tokens and cost of the run."""
    scoring_usage: Usage = Field(default_factory=Usage)
    """The tokens and cost of the `Judge` scorers."""
    seconds: float = 0
    """How long the run took."""
    conversation_id: str | None = None
    """The conversation that holds the whole run, or `None` if there is no run."""
    run_id: str | None = None
    """The case's run in that conversation, or `None` if there is none."""


class StoredResult(CaseResult):
    """A result as its step keeps it, with what a later job needs to reuse its scores."""

    fingerprints: dict[str, str] = Field(default_factory=dict)
    """A digest of the scorer, the run and the case, by the scorer's name."""

    def for_users(self) -> CaseResult:
        return CaseResult(**{name: getattr(self, name) for name in CaseResult.model_fields})


def evaluation_of(job: JobInfo) -> Evaluation | None:
    """The summary in `job.info()`, if that is of a completed evaluation."""
    is_done = job.workflow == SCORES_WORKFLOW and job.status == "completed"
    return Evaluation.model_validate(job.result) if is_done and job.result else None


def results_of(job: JobInfo) -> list[CaseResult]:
    """The results that an evaluation has so far, case by case."""
    return [result.for_users() for result in stored_results_of(job)]


def stored_results_of(job: JobInfo) -> list[StoredResult]:
    done = [it for it in job.steps if (it.kind, it.name, it.status) == ("workflow", ROW_STEP, "completed")]
    return [StoredResult.model_validate(step.result) for step in sorted(done, key=lambda step: step.turn)]


class BacktestRow(Value):
    """What came of putting one stored run to the model again."""

    run_id: str
    """The original run."""
    conversation_id: str
    """The conversation of the original run."""
    status: Literal["completed", "stopped", "failed"]
    """`"stopped"` means that the model made a call for which the original has no result."""
    detail: str | None = None
    """Why it stopped or failed, or `None` if it completed."""
    same_calls: bool
    """Whether the model made the same tool calls as in the original. It is `False` if it failed."""
    first_difference: str | None
    """A sentence on where the calls first differed, or `None` if they are the same."""
    output: str = ""
    """The new answer. It is empty unless `status` is `"completed"`."""
    original_output: str
    """The original's answer. It is empty if that gave none."""
    prompt: str
    """The text of the original's prompt."""
    calls: list[ToolCall] = Field(default_factory=list)
    """The tool calls that the model made this time, in order."""
    missing_tools: list[str] = Field(default_factory=list)
    """The names of the tools that the original was offered, and that this agent lacks."""
    usage: Usage = Field(default_factory=Usage)
    """The tokens and cost of the new model calls."""
    original_usage: Usage
    """The tokens and cost of the original, with those of its delegated tasks."""
    seconds: float = 0
    """How long the new run took."""

    @property
    def same_output(self) -> bool:
        """Whether the two answers are equal, character for character."""
        return self.output == self.original_output


class Table(NamedTuple):
    columns: list[str]
    rows: list[list[str]]


class Sheet(NamedTuple):
    """A report as it is shown, in a terminal or a notebook."""

    kind: str
    title: str | None
    parts: list[Table | str]
