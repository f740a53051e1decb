"""Showing jobs and their steps."""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from agents_kit import Failure
from agents_kit._values.jobs import JobInfo, StepInfo
from agents_kit.cli._output import line, notice, shortened, table, write_json

GOES_ON = "Nothing has run here. The job goes on in a worker or program that has its workflow."
_DETAIL_LENGTH = 80


def document_of(info: JobInfo, *without: str) -> dict[str, Any]:
    """By way of text, in which a result's NaN has become null."""
    document: dict[str, Any] = json.loads(info.model_dump_json(exclude=set(without)))
    return document


def show_list(found: Sequence[tuple[JobInfo, Mapping[str, str]]], *, as_json: bool) -> None:
    if as_json:
        write_json([{**document_of(info, "steps", "result"), **names} for info, names in found])
    elif found:
        rows = [(it.name, it.workflow, it.status, at["workspace"], at["agent"], it.id) for it, at in found]
        table(("job", "workflow", "status", "workspace", "agent", "id"), rows)
    else:
        notice("There are no jobs.")


def show_job(info: JobInfo, names: Mapping[str, str], *, as_json: bool) -> None:
    if as_json:
        write_json({**document_of(info), **names})
        return
    line(f"{info.id}  {info.workflow} in {' / '.join(names.values())}", style="dim")
    line(f"{info.name}: {info.status}", style="bold")
    for label, value in _facts(info):
        line(f"  {label}: {value}")
    if info.steps:
        line()
        table(("step", "parent", "name", "kind", "status", "attempts", "detail"), list(map(_row, info.steps)))


def described(error: Failure) -> str:
    return f"{error.kind}: {error.message}"


def _facts(info: JobInfo) -> Iterator[tuple[str, str]]:
    yield "created", _time(info.created_at)
    yield "updated", _time(info.updated_at)
    if info.wake_at is not None:
        yield "due", _time(info.wake_at)
    if info.error:
        yield "error", described(info.error)
    if info.status == "completed":
        yield "result", json.dumps(info.result, ensure_ascii=False)


def _row(step: StepInfo) -> tuple[str, ...]:
    parent, detail = "" if step.parent is None else str(step.parent), _detail(step)
    detail = shortened(detail, _DETAIL_LENGTH) if sys.stdout.isatty() else detail
    return str(step.id), parent, step.name, step.kind, step.status, str(step.attempts), detail


def _detail(step: StepInfo) -> str:
    if step.pending:
        return f"asks for approval: {step.pending.id}"
    if step.error:
        return described(step.error)
    if step.status == "waiting" and step.wake_at is not None:
        return f"until {_time(step.wake_at)}"
    return "" if step.result is None else json.dumps(step.result, ensure_ascii=False)


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
