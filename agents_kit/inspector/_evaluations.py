"""Stored evaluations. Each is a job that runs its cases, and then a job that scores them."""

import asyncio
import re
import sys
from dataclasses import replace
from itertools import groupby

from _kit_core.errors import NotFoundError
from agents_kit._values.evals import RUNS_WORKFLOW, SCORES_WORKFLOW, Evaluation, evaluation_of, results_of
from agents_kit.inspector._http import Call, Row

_SCORING = re.compile(r" \(scores \d+\)$")


async def listing(call: Call) -> Row:
    """Each evaluation once, as the latest of its jobs."""
    query = call.query()
    everything = replace(query, offset=0, limit=sys.maxsize)
    jobs = await call.subject.directory.jobs(everything, (RUNS_WORKFLOW, SCORES_WORKFLOW))
    latest: dict[tuple[str, str], Row] = {}
    for job in jobs["rows"]:
        is_scoring = job["workflow"] == SCORES_WORKFLOW
        name = _SCORING.sub("", job["name"]) if is_scoring else job["name"]
        row = job | {"name": name, "has_scores": is_scoring and job["status"] == "completed"}
        latest.setdefault((job["workspace_id"], name), row)
    rows = [row | await _summary(call, row) for row in query.page([*latest.values()])]
    return {"rows": rows, "total": len(latest), "complete": jobs["complete"]}


async def _summary(call: Call, job: Row) -> Row:
    result = job["has_scores"] and await call.subject.directory.job_result(job["workspace_id"], job["id"])
    return {"variants": _variants(Evaluation.model_validate_json(result)) if result else []}


def _variants(evaluation: Evaluation) -> list[Row]:
    return [{"name": name, **dict(summary)} for name, summary in evaluation.variants.items()]


async def results(call: Call) -> Row:
    """The variants, and a page of cases, each with its result under every variant."""
    info = await (await (await call.workspace()).get_job(call.path["job"])).info()
    if (evaluation := evaluation_of(info)) is None:
        raise NotFoundError("This job is not a finished evaluation.")
    found = await asyncio.to_thread(results_of, info)
    cases = [list(results) for _, results in groupby(found, key=lambda result: result.case)]
    differing = [case for case in cases if any(it.scores != case[0].scores for it in case)]
    query = call.query()
    shown = differing if query.status == "differing" else cases
    return {
        "name": evaluation.name,
        "variants": _variants(evaluation),
        "cases": query.page(shown),
        "total": len(shown),
        "all": len(cases),
        "differing": len(differing),
    }
