"""The reports of evaluations and backtests: shown, turned into Arrow, and used as gates in tests."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from statistics import median
from typing import TYPE_CHECKING, Any

from _kit_core.errors import InvalidInputError
from _kit_core.lazy import LazyModule
from agents_kit._values import displays
from agents_kit._values.evals import BacktestRow, CaseResult, Evaluation, Score, Sheet, Table, VariantSummary
from agents_kit.evals._showing import as_text, cost_text, listing, one_line, score_text
from agents_kit.evals._statistics import score_of
from providers_kit import Usage

if TYPE_CHECKING:
    import pyarrow
else:
    pyarrow = LazyModule("pyarrow")

_ROUNDING = 1e-9


class _Report(ABC):
    @abstractmethod
    def _sheet(self) -> Sheet: ...

    def __repr__(self) -> str:
        return as_text(self._sheet())

    def _repr_html_(self) -> str | None:
        return displays.load().html_of(self._sheet())


class EvalReport(_Report):
    """What `evaluate` found. Print it for a summary."""

    def __init__(
        self,
        evaluation: Evaluation,
        rows: Sequence[CaseResult],
        stored_at: float | None = None,
        stored_rows: int = 0,
    ) -> None:
        self.name = evaluation.name
        """The evaluation's name, which `delete_evaluation` takes. One is made up if none was given."""
        self.stored_at = None if stored_at is None else datetime.fromtimestamp(stored_at, UTC)
        """When an earlier call began this evaluation. It is `None` if nothing came from the store."""
        self.stored_rows = stored_rows
        """How many of the rows have a reply, or a failure, from an earlier call."""
        self.variants: dict[str, VariantSummary] = evaluation.variants
        """The scores with their intervals, and the cost and time, of each variant."""
        self.scores = {
            variant: {scorer: score.mean for scorer, score in summary.scores.items()}
            for variant, summary in self.variants.items()
        }
        """The means, by variant and scorer. A case without a score counts as 0."""
        self.rows = list(rows)
        """The result of each case under each variant."""
        self.errors = [row for row in rows if row.error or row.scorer_errors]
        """The rows whose run did not complete, or for which a scorer raised."""
        self._scorers = list(next(iter(self.scores.values())))

    def require(
        self, minimum: float | Mapping[str, float], *, variant: str | None = None, max_errors: int = 0
    ) -> None:
        """Raise `AssertionError` unless each variant has these means, and at most so many errors.

        Args:
            minimum: The lowest mean that passes: one for every scorer, or a dict by the names of some.
            variant: Check only this one.
            max_errors: How many cases of a variant may have had an error.
        """
        __tracebackhide__ = True
        minimums = dict(minimum) if isinstance(minimum, Mapping) else dict.fromkeys(self._scorers, minimum)
        variants = list(self.variants) if variant is None else [variant]
        _check_names("scorer", list(minimums), self._scorers)
        _check_names("variant", variants, list(self.variants))
        if self.stored_at:
            warnings.warn(f"{self._origin()} A gate without name= always runs anew.", stacklevel=2)
        parts = [part for name in variants for part in self._shortfalls(name, minimums, max_errors)]
        if parts:
            raise AssertionError(as_text(Sheet("Evaluation", f"{self.name} fell short.", parts)))

    def to_arrow(self) -> "pyarrow.Table":
        """A row for each case and variant. Each scorer has a column `score_NAME`, null where it gave none."""
        import pyarrow as pa

        rows, texts = self.rows, pa.list_(pa.string())
        kinds = {"variant": pa.string(), "case": pa.int64()}
        kinds |= dict.fromkeys(("name", "prompt", "expected", "output", "status"), pa.string())
        kinds |= {"tools": texts, "unserved": texts, "conversation_id": pa.string(), "run_id": pa.string()}
        scores = {
            f"score_{name}": pa.array([row.scores.get(name) for row in rows], pa.float64())
            for name in self._scorers
        }
        errors = pa.array([_errors_text(row) or None for row in rows], pa.string())
        return pa.table({**_columns(rows, kinds), **scores, "error": errors, **_cost_columns(rows)})

    def _origin(self) -> str:
        return (
            f"From the store: {self.stored_rows:,} of {len(self.rows):,} replies, in an evaluation begun on "
            f"{self.stored_at:%Y-%m-%d at %H:%M} UTC. So are the scores of unchanged scorers."
        )

    def _shortfalls(self, variant: str, minimums: Mapping[str, float], most: int) -> Iterator[Table | str]:
        summary, label = self.variants[variant], one_line(variant)
        rows = [row for row in self.rows if row.variant == variant]
        for scorer, least in minimums.items():
            if not (score := summary.scores[scorer]).mean >= least - _ROUNDING:
                yield f"{label}: {one_line(scorer)} is {score_text(score)}, below {least:g}. The worst cases:"
                yield from _worst_cases(rows, scorer, least)
        if summary.errors > most:
            yield f"{label}: {summary.errors} of {summary.cases} cases had errors, and max_errors is {most}."
            yield from _error_listing([row for row in self.errors if row.variant == variant])

    def _sheet(self) -> Sheet:
        summaries = list(self.variants.values())
        lines = [[one_line(it), *(score_text(each.scores[it]) for each in summaries)] for it in self._scorers]
        lines.append(["errors", *(f"{it.errors:,} of {it.cases:,}" for it in summaries)])
        lines.append(["tokens", *(f"{it.usage.total_tokens:,}" for it in summaries)])
        lines.append(["cost", *(cost_text(it.usage) for it in summaries)])
        if any(it.scoring_usage.total_tokens for it in summaries):
            lines.append(["judges' cost", *(cost_text(it.scoring_usage) for it in summaries)])
        lines.append(["median time", *(f"{it.seconds:.2f} s" for it in summaries)])
        parts: list[Table | str] = [Table(["", *map(one_line, self.variants)], lines)]
        parts.append("Scores are means, with 95% confidence intervals.")
        if self.stored_at:
            parts.insert(0, self._origin())
        if unserved := sorted({name for row in self.rows for name in row.unserved}):
            parts.append(
                f"Calls that got an error because no result was served: {one_line(', '.join(unserved))}."
            )
        if self.errors:
            parts += ["A case without a score counts as 0. These had errors:", *_error_listing(self.errors)]
        return Sheet("Evaluation", self.name, parts)


class BacktestReport(_Report):
    """What `backtest` found. Print it for a summary."""

    def __init__(self, rows: Sequence[BacktestRow], skipped: Sequence[str] = ()) -> None:
        self.rows = list(rows)
        """What came of each run, in the order in which the runs were given."""
        self.skipped = list(skipped)
        """The ids of the delegates' runs, which have no rows."""
        self.changed = [row for row in rows if not row.same_calls]
        """The rows with other calls than their original's, and those that failed."""
        self.same_calls: Score = score_of([None if it.status == "failed" else it.same_calls for it in rows])
        """The share of runs that made the same calls, as a `mean` from 0 to 1 with its interval."""
        self.usage = sum((row.usage for row in rows), Usage())
        """The tokens and cost of the backtest's own model calls."""
        self.original_usage = sum((row.original_usage for row in rows), Usage())
        """The tokens and cost of the original runs."""

    def require(self, minimum: float = 1.0) -> None:
        """Raise `AssertionError` unless at least this share of the runs made the same calls."""
        __tracebackhide__ = True
        if not isinstance(minimum, int | float) or not 0 <= minimum <= 1:
            raise InvalidInputError(
                f"The minimum is {minimum!r:.80}.", "Give a share from 0 to 1, such as 0.95."
            )
        if not self.same_calls.mean >= minimum - _ROUNDING:
            raise AssertionError(f"Fewer than {minimum * 100:g}% of the runs made the same calls.\n{self}")

    def to_arrow(self) -> "pyarrow.Table":
        """The report as a `pyarrow.Table`, with a row for each run."""
        import pyarrow as pa

        rows = self.rows
        kinds = dict.fromkeys(("run_id", "conversation_id", "status", "detail"), pa.string())
        kinds |= {"same_calls": pa.bool_(), "first_difference": pa.string(), "same_output": pa.bool_()}
        kinds |= dict.fromkeys(("prompt", "output", "original_output"), pa.string())
        tools = pa.array([[call.name for call in row.calls] for row in rows], pa.list_(pa.string()))
        return pa.table({**_columns(rows, kinds), "tools": tools, **_cost_columns(rows)})

    def _sheet(self) -> Sheet:
        rows, usages = self.rows, (self.usage, self.original_usage)
        same, stopped = len(rows) - len(self.changed), sum(row.status == "stopped" for row in rows)
        lines = [
            ["same calls", f"{same:,} of {len(rows):,}: {score_text(self.same_calls)}"],
            ["same output", f"{sum(row.status == 'completed' and row.same_output for row in rows):,}"],
            ["stopped", f"{stopped:,}"],
            ["failed", f"{self.same_calls.errors:,}"],
            ["tokens", "{:,}, originally {:,}".format(*(it.total_tokens for it in usages))],
            ["cost", "{}, originally {}".format(*map(cost_text, usages))],
            ["median time", f"{median(row.seconds for row in rows):.2f} s"],
        ]
        parts: list[Table | str] = [Table(["runs", f"{len(rows):,}"], lines)]
        if self.skipped:
            parts.append(
                f"Runs of delegates were skipped: {len(self.skipped):,}. Their answers are replayed."
            )
        if missing := sorted({name for row in rows for name in row.missing_tools}):
            parts.append(f"This agent lacks tools that the originals had: {one_line(', '.join(missing))}.")
        changes = [[row.run_id, row.prompt, row.first_difference or ""] for row in self.changed]
        return Sheet("Backtest", None, parts + listing(["run", "prompt", "first difference"], changes))


def _check_names(kind: str, given: Sequence[str], known: Sequence[str]) -> None:
    """A gate on a name that does not exist would never close."""
    if unknown := [name for name in given if name not in known]:
        raise InvalidInputError(f"The report has no {kind} {unknown[0]!r}.", f"It has: {', '.join(known)}.")


def _label(row: CaseResult) -> str:
    return row.name or str(row.case)


def _errors_text(row: CaseResult) -> str:
    return row.error or " ".join(f"{name}: {error}" for name, error in row.scorer_errors.items())


def _error_listing(rows: Sequence[CaseResult]) -> list[Table | str]:
    lines = [[row.variant, _label(row), row.prompt, _errors_text(row)] for row in rows]
    return listing(["variant", "case", "prompt", "error"], lines)


def _worst_cases(rows: Sequence[CaseResult], scorer: str, least: float) -> list[Table | str]:
    lines = []
    for row in sorted(rows, key=lambda row: row.scores.get(scorer, 0)):
        if (score := row.scores.get(scorer, 0)) < least:
            why = row.error or row.scorer_errors.get(scorer) or row.reasons.get(scorer)
            shown = f"{score:g}: {why}" if why else f"{score:g}"
            lines.append(
                [_label(row), row.prompt, row.expected or "", row.output, ", ".join(row.tools), shown]
            )
    return listing(["case", "prompt", "expected", "output", "tools", "score"], lines)


def _columns(rows: Sequence[object], kinds: Mapping[str, Any]) -> dict[str, Any]:
    import pyarrow as pa

    return {name: pa.array([getattr(row, name) for row in rows], kind) for name, kind in kinds.items()}


def _cost_columns(rows: Sequence[CaseResult | BacktestRow]) -> dict[str, Any]:
    import pyarrow as pa

    usages = [row.usage for row in rows]
    tokens = _columns(usages, dict.fromkeys(("input_tokens", "output_tokens"), pa.int64()))
    cost = pa.array([None if it.cost is None else float(it.cost) for it in usages], pa.float64())
    return {**tokens, "cost": cost, **_columns(rows, {"seconds": pa.float64()})}
