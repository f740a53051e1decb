"""Responses, hits, reports and query results, and the pieces of an exchange that all displays share."""

import json
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from typing import TYPE_CHECKING

from agents_kit._display.html import (
    MAX_ROWS,
    Html,
    badge,
    card,
    code,
    excerpt,
    folded,
    join,
    link,
    moment,
    note,
    panel,
    plain,
    prose,
    row,
    table,
    tag,
)
from agents_kit._reports import wording
from agents_kit._values.decisions import Interaction
from agents_kit._values.jobs import JobInfo
from agents_kit._values.knowledge import IngestReport, KnowledgeHit
from agents_kit._values.runs import PromptResponse
from providers_kit import AssistantMessage, HostedCall, HostedResult, Image, Thinking, UserMessage
from providers_kit._messages import texts_and_hosted

if TYPE_CHECKING:
    import pyarrow


def said(message: UserMessage) -> Html:
    images = sum(isinstance(part, Image) for part in message.content)
    attached = (images and wording.count(images, "image"), *(file.name for file in message.files))
    return panel("info", note("User", *attached), plain(message.text))


def replied(message: AssistantMessage) -> Html:
    thinking = "".join(part.text for part in message.content if isinstance(part, Thinking))
    cut_off = message.stop_reason in ("incomplete", "length", "content_filter")
    return join(
        reasoning(thinking),
        *map(_text_or_hosted, texts_and_hosted(message)),
        row(badge("incomplete")) if cut_off else None,
    )


def _text_or_hosted(item: str | HostedCall | HostedResult) -> Html:
    if isinstance(item, str):
        return prose(item)
    if isinstance(item, HostedCall):
        return row(signature(item.name, {**item.arguments}))
    return panel("notice", plain(wording.describe_hosted_error(item))) if item.error else Html()


def reasoning(text: str) -> Html:
    return tag("div", "opacity:.7", folded("Reasoning", plain(text))) if text.strip() else Html()


def signature(name: str, arguments: dict[str, object]) -> Html:
    text = wording.describe_call(name, arguments)
    return code(text) if len(text) <= 300 else folded(code(f"{text[:120]}…"), code(text))


def asked(item: Interaction) -> Html:
    subject = signature(item.tool, item.arguments) if item.tool and item.kind == "approval" else item.title
    needs = f"Needs {_NEEDS[item.kind]}" + (f" by {' or '.join(item.approvers)}" if item.approvers else "")
    return panel("notice", row(subject, badge("waiting")), note(needs, item.id))


_NEEDS = {"approval": "approval", "question": "an answer"}


def cited(hits: Sequence[KnowledgeHit]) -> Html:
    if not hits:
        return Html()
    sources = ", ".join(dict.fromkeys(hit.source_id for hit in hits))
    return tag("div", "font-size:.92em", folded(f"Sources: {sources}", hit_table(hits)))


def hit_table(hits: Sequence[KnowledgeHit]) -> Html:
    rows = (
        (
            f"{hit.score:.2f}",
            join(tag("b", "", link(hit.url) if hit.url else hit.source_id), note(hit.location)),
            excerpt(hit.text),
        )
        for hit in hits[:MAX_ROWS]
    )
    return join(table(("Score", "Source", "Passage"), rows), left_out(len(hits)))


def left_out(total: int) -> Html:
    return note(total > MAX_ROWS and f"The first {MAX_ROWS} of {total:,} are shown.")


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
        panel("notice", row(signature(call.name, call.arguments), badge("outcome_unknown")))
        for call in response.unknown_outcomes
    )
    cut_off = response.stop_reason == "length" and "cut off at the output limit"
    return join(
        *unknown,
        *map(asked, response.pending),
        cited(response.citations),
        note(response.model, wording.describe_usage(response.usage), cut_off),
    )


def list_html(items: Sequence[object]) -> Html | None:
    """One card for a list of hits, of interactions or of jobs, and `None` for any other list."""
    if items and isinstance(items[0], KnowledgeHit):
        hits = [item for item in items if isinstance(item, KnowledgeHit)]
        if len(hits) == len(items):
            return card(wording.count(len(hits), "passage"), None, None, hit_table(hits))
    elif items and isinstance(items[0], Interaction):
        waiting = [item for item in items if isinstance(item, Interaction)]
        if len(waiting) == len(items):
            return card("Pending", None, None, *map(asked, waiting[:MAX_ROWS]), left_out(len(waiting)))
    elif items and isinstance(items[0], JobInfo):
        jobs = [item for item in items if isinstance(item, JobInfo)]
        if len(jobs) == len(items):
            return card(wording.count(len(jobs), "job"), None, None, job_table(jobs), left_out(len(jobs)))
    return None


def job_table(jobs: Sequence[JobInfo]) -> Html:
    rows = ((job.name, job.workflow, moment(job.created_at), badge(job.status)) for job in jobs[:MAX_ROWS])
    return table(("Job", "Workflow", "Created", ""), rows)


def report_html(report: IngestReport) -> Html:
    outcomes = [(badge(name), f"{len(ids):,}", excerpt(", ".join(ids))) for name, ids in report if ids]
    troubles = [*(report.failed | report.warnings).items()]
    failures = [panel("bad", row(tag("b", "", id), cause)) for id, cause in troubles[:MAX_ROWS]]
    summary = table(("Outcome", "Count", "Sources"), outcomes, numeric=[1]) or note("No sources.")
    return card("Ingest", None, None, summary, *failures, left_out(len(troubles)))


def arrow_html(result: "pyarrow.Table") -> Html:
    columns = [column.to_pylist() for column in result.slice(0, MAX_ROWS).columns]
    numeric = [at for at, cells in enumerate(columns) if any(type(c) in (int, float, Decimal) for c in cells)]
    rows = [[_cell(value) for value in cells] for cells in zip(*columns, strict=True)]
    body = table(result.column_names, rows, numeric=numeric) or note(", ".join(result.column_names))
    return card(wording.count(result.num_rows, "row"), None, None, body, left_out(result.num_rows))


def _cell(value: object) -> Html:
    if value is None:
        return tag("span", "opacity:.5", "NULL")
    if isinstance(value, datetime):
        return tag("span", "white-space:nowrap", f"{value:%Y-%m-%d %H:%M:%S %Z}")
    return excerpt(f"{value:.10g}" if isinstance(value, float) else str(value), 120)
