"""A job as a timeline."""

import json
from collections import Counter
from collections.abc import Sequence

from agents_kit._display import html, values
from agents_kit._display.axis import Axis, Span
from agents_kit._display.html import Html
from agents_kit._display.outline import Line, Outline
from agents_kit._reports.wording import count
from agents_kit._values.jobs import JobInfo, StepInfo
from agents_kit._values.runs import Failure

_LONGEST_TEXT = 1000
_DEEPEST_INDENT = 6
_MARKED_CUTS = 20
_LONGEST_WORK = 3600
"""A step that took more seconds has most likely waited: for a decision, a retry or a process."""
_OPEN_END = 0.08
"""The part of the width beyond the last record, into which the bars of unfinished steps reach."""


def job_html(job: JobInfo, remark: str | None = None) -> Html:
    return html.card(
        "Job",
        job.name,
        job.status,
        html.note(
            job.workflow,
            job.steps and count(len(job.steps), "step"),
            f"started {html.moment(job.created_at)}",
            job.wake_at and f"goes on {html.moment(job.wake_at)}",
        ),
        html.panel("bad", _failure(job.error)) if job.error else None,
        _Timeline(job).html() if job.steps else None,
        None if job.result is None else html.folded("Result", html.code(_json(job.result))),
        html.note(remark),
    )


class _Timeline:
    def __init__(self, job: JobInfo) -> None:
        self._job, self._outline = job, Outline(job.steps)
        self._maps = {step.id for step in job.steps if step.kind == "map"}
        self._axis = Axis(map(self._span, job.steps))
        self._width = 1 - _OPEN_END if any(map(_is_open, job.steps)) else 1

    def html(self) -> Html:
        cuts = self._axis.cuts
        shortened = _duration(sum(cut.end - cut.start for cut in cuts))
        return html.join(
            html.table(
                ("Step", "Status", "Took", self._ruler()), map(self._row, self._outline.lines()), numeric=[2]
            ),
            html.note(
                cuts and f"Striped bars are not to scale: {shortened} without a change is drawn short."
            ),
        )

    def _ruler(self) -> Html:
        place = self._axis.place
        marks = (
            html.bar("plain", place(start) * self._width, place(end) * self._width, is_striped=True)
            for start, end, _ in self._axis.cuts[:_MARKED_CUTS]
        )
        return html.track(*marks)

    def _row(self, line: Line) -> tuple[Html, Html | None, Html | None, Html]:
        steps, indent = line.steps, f"padding-left:{1.1 * min(line.depth, _DEEPEST_INDENT):g}em"
        start, end = min(step.started_at for step in steps), max(map(self._end, steps))
        is_open = any(map(_is_open, steps))
        status = None if line.is_summary else self._status(steps[0])
        bar = html.bar(
            html.tone_of(status) if status else "plain",
            self._axis.place(start) * self._width,
            1 if is_open else self._axis.place(end) * self._width,
            is_striped=self._axis.is_cut(start, end),
        )
        name = html.tag("i", "", f"{len(steps):,} more") if line.is_summary else self._name(steps[0])
        details = html.note(self._tally(steps)) if line.is_summary else self._details(steps[0])
        return (
            html.tag("div", f"{indent};min-width:8em;overflow-wrap:anywhere", name),
            html.badge(status) if status else None,
            None if is_open else html.tag("span", "white-space:nowrap", _duration(end - start)),
            html.join(html.track(bar), details),
        )

    def _name(self, step: StepInfo) -> Html:
        index = step.parent in self._maps and f"[{step.turn}]"
        kind = step.kind in ("signal", "prompt") and step.kind != step.name and f" {step.kind}"
        return html.join(
            step.name, html.tag("span", "opacity:.7", suffix) if (suffix := index or kind) else None
        )

    def _details(self, step: StepInfo) -> Html:
        children, is_waiting = self._outline.children[step.id], step.status == "waiting"
        shown = [child for child in children if self._outline.shows(child)]
        is_told_below = any(child.error == step.error for child in shown)
        return html.join(
            html.note(
                (step.kind == "map" or not shown) and self._tally(children),
                step.attempts > 1 and count(step.attempts, "attempt"),
                is_waiting and step.wake_at and f"until {html.moment(step.wake_at)}",
                is_waiting and step.kind == "prompt" and "Needs a decision, which agent.pending() lists",
            ),
            _failure(step.error) if step.error and not is_told_below else None,
            values.asked(step.pending) if step.pending else None,
        )

    def _tally(self, steps: Sequence[StepInfo]) -> str:
        counts = Counter(map(self._status, steps)).most_common()
        return ", ".join(f"{number:,} {status.replace('_', ' ')}" for status, number in counts)

    def _status(self, step: StepInfo) -> str:
        """A step is stored as running until it ends, though nothing runs in a job that rests."""
        if step.status == "running" and self._job.status != "running":
            return "waiting" if self._job.status == "waiting" else "interrupted"
        return "outcome_unknown" if step.status == "unknown" else step.status

    def _span(self, step: StepInfo) -> Span:
        start, end = step.started_at, self._end(step)
        return Span(start, end, step.kind in ("step", "prompt") and end - start < _LONGEST_WORK)

    def _end(self, step: StepInfo) -> float:
        end = self._job.updated_at if _is_open(step) or step.ended_at is None else step.ended_at
        return max(step.started_at, end)  # Each process has its own clock.


def _is_open(step: StepInfo) -> bool:
    return step.status in ("running", "waiting")


def _failure(error: Failure) -> Html:
    text = html.clip(f"{error.kind}: {error.message}", _LONGEST_TEXT)
    return html.tag("div", "font-size:.88em", html.excerpt(text, 160))


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _duration(seconds: float) -> str:
    for unit, length in (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= length:
            return f"{seconds / length:,.1f} {unit}"
    return f"{seconds * 1000:.0f} ms"
