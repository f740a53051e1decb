"""Judging a change: on cases with `evaluate`, and on stored runs with `backtest`."""

from agents_kit._values.evals import BacktestRow, CaseResult, Score, VariantSummary
from agents_kit.evals._backtest import backtest
from agents_kit.evals._cases import Case, Reply, Served
from agents_kit.evals._evaluate import delete_evaluation, evaluate
from agents_kit.evals._reports import BacktestReport, EvalReport
from agents_kit.evals._scorers import Judge, contains, exact, source_cited, tools_called

__all__ = [
    "BacktestReport",
    "BacktestRow",
    "Case",
    "CaseResult",
    "EvalReport",
    "Judge",
    "Reply",
    "Score",
    "Served",
    "VariantSummary",
    "backtest",
    "contains",
    "delete_evaluation",
    "evaluate",
    "exact",
    "source_cited",
    "tools_called",
]
