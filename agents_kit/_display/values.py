"""Responses, hits, ingest reports and query results."""

import json
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from typing import TYPE_CHECKING

from agents_kit._display import parts
from agents_kit._display.html import (
    MAX_ROWS,
    Html,
    badge,
    card,
    code,
    excerpt,
    join,
    note,
    panel,
    prose,
    row,
    table,
    tag,
)
from agents_kit._reports import wording
from agents_kit._values.decisions import Interaction
from agents_kit._values.knowledge import IngestReport, KnowledgeHit
from agents_kit._values.runs import PromptResponse

if TYPE_CHECKING:
    import pyarrow


def response_html(response: PromptResponse) -> Html:
    return card("Response", None, response.status, _answer(response), outcome(response))


def _answer(response: PromptResponse) -> Html:
    if response.structured is None:
        return prose(response.output)
    try:
        return row(code(json.dumps(json.loads(response.output), indent=2, ensure_ascii=False)))
    except ValueError:  # It came in a code fence.
        return prose(response.output)


def outcome(response: PromptResponse) -> Html:
    """All of a response but its text."""
    unknown = (
        panel("notice", row(parts.signature(call.name, call.arguments), badge("outcome_unknown")))
        for call in response.unknown_outcomes
    )
    cut_off = response.stop_reason == "length" and "cut off at the output limit"
    return join(
        *unknown,
        *map(parts.asked, response.pending),
        parts.cited(response.citations),
        note(response.model, wording.describe_usage(response.usage), cut_off),
    )


def list_html(items: Sequence[object]) -> Html | None:
    """One card for a list of hits or of interactions, and `None` for any other list."""
    if items and isinstance(items[0], KnowledgeHit):
        hits = [item for item in items if isinstance(item, KnowledgeHit)]
        if len(hits) == len(items):
            return card(wording.count(len(hits), "passage"), None, None, parts.hit_table(hits))
    elif items and isinstance(items[0], Interaction):
        asked = [item for item in items if isinstance(item, Interaction)]
        if len(asked) == len(items):
            return card(
                "Pending", None, None, *map(parts.asked, asked[:MAX_ROWS]), parts.left_out(len(asked))
            )
    return None


def report_html(report: IngestReport) -> Html:
    outcomes = [(badge(name), f"{len(ids):,}", excerpt(", ".join(ids))) for name, ids in report if ids]
    troubles = [*(report.failed | report.warnings).items()]
    failures = [panel("bad", row(tag("b", "", id), cause)) for id, cause in troubles[:MAX_ROWS]]
    summary = table(("Outcome", "Count", "Sources"), outcomes, numeric=[1]) or note("No sources.")
    return card("Ingest", None, None, summary, *failures, parts.left_out(len(troubles)))


def arrow_html(result: "pyarrow.Table") -> Html:
    columns = [column.to_pylist() for column in result.slice(0, MAX_ROWS).columns]
    numeric = [at for at, cells in enumerate(columns) if any(type(c) in (int, float, Decimal) for c in cells)]
    rows = [[_cell(value) for value in cells] for cells in zip(*columns, strict=True)]
    body = table(result.column_names, rows, numeric=numeric) or note(", ".join(result.column_names))
    return card(wording.count(result.num_rows, "row"), None, None, body, parts.left_out(result.num_rows))


def _cell(value: object) -> Html:
    if value is None:
        return tag("span", "opacity:.5", "NULL")
    if isinstance(value, datetime):
        return tag("span", "white-space:nowrap", f"{value:%Y-%m-%d %H:%M:%S %Z}")
    return excerpt(f"{value:.10g}" if isinstance(value, float) else str(value), 120)
