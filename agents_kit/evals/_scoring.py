"""The second job of an evaluation, which scores the stored replies.

It is apart from the first so that a changed scorer costs no new reply: a new job takes the place of the last
one, and keeps those of its verdicts whose run, case and scorer are still the same.
"""

import asyncio
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from statistics import median
from typing import Any, NamedTuple

from pydantic_core import to_json

from _kit_core.errors import ConflictError, InvalidInputError, NotFoundError
from _kit_core.values import Value, digest, well_formed
from agents_kit._api.handle import runs_of
from agents_kit._api.job import Job
from agents_kit._api.workspace import Workspace
from agents_kit._values.evals import (
    ROW_STEP,
    SCORES_WORKFLOW,
    CaseResult,
    Evaluation,
    StoredResult,
    VariantSummary,
    stored_results_of,
)
from agents_kit._values.jobs import JobInfo, StepInfo
from agents_kit._values.runs import RunInfo
from agents_kit._values.serving import NOT_SERVED
from agents_kit.evals._cases import Case, Reply, copies_of
from agents_kit.evals._plan import Trial
from agents_kit.evals._running import arguments_of
from agents_kit.evals._scorers import Judge, Scorer, grading_request
from agents_kit.evals._statistics import score_of
from agents_kit.journal._erasing import may_hold_passages
from agents_kit.workflows import Flow, step, workflow
from agents_kit.workflows._trials import trial
from providers_kit import Usage

MAX_TEXT = 2000
_LARGEST_SCORE = 1e100
_RETRY_ADVICE = re.compile(r"(?:(?<=\. )[^.]{0,200})?job\.retry\(\)[^.]*\.")


class Verdict(Value):
    """What one scorer made of one reply."""

    score: float | None = None
    error: str | None = None
    reason: str | None = None
    usage: Usage | None = None
    fingerprint: str = ""
    """Of the run, the case and the scorer."""


class Scorers(NamedTuple):
    by_name: Mapping[str, Scorer]
    fingerprints: Mapping[str, str]
    case_fingerprints: Sequence[str]


class Scoring:
    def __init__(
        self,
        workspace: Workspace,
        name: str,
        trials: Sequence[Trial],
        prompts: Sequence[StepInfo],
        scorers: Scorers,
        concurrency: int,
    ) -> None:
        self._workspace, self._name, self._concurrency = workspace, name, concurrency
        self._trials, self._prompts, self._scorers = trials, prompts, scorers
        self._known: dict[str, Verdict] = {}
        """The verdicts of earlier jobs, by fingerprint."""
        self._unstored_errors: dict[str, str] = {}
        """The scorers' errors that only this call's report shows in full, by fingerprint."""
        self._replies: dict[int, Reply] = {}
        """Of the rows in progress. As a step's argument, a reply would have to be JSON."""

    async def finish(self, *, retry: bool) -> tuple[Evaluation, list[CaseResult]]:
        jobs, subject = await scoring_jobs(self._workspace, self._name), self._subject()
        number = max(jobs, default=1)
        if jobs and not await self._can_attach(jobs[number], subject, retry=retry):
            number += 1
        earlier = [jobs[it] for it in sorted(jobs) if it != number]
        for listed in earlier:
            with suppress(NotFoundError):  # Another caller has just replaced it.
                await self._take_over(await self._workspace.get_job(listed.id), retry=retry)
        job = await self._start(subject, number)
        await job.wait()
        info = await job.info()
        for listed in earlier:
            with suppress(NotFoundError):
                await self._workspace.delete_job(listed.id)
        rows = [self._with_whole_errors(row).for_users() for row in stored_results_of(info)]
        return Evaluation.model_validate(info.result), rows

    def _subject(self) -> str:
        return digest(
            *(f"{name} {fingerprint}" for name, fingerprint in self._scorers.fingerprints.items()),
            *self._scorers.case_fingerprints,
            *(f"{prompt.conversation_id} {prompt.ended_at}" for prompt in self._prompts),
        )

    async def _can_attach(self, latest: JobInfo, subject: str, *, retry: bool) -> bool:
        if latest.status in ("failed", "cancelled", "blocked") or (retry and latest.status == "completed"):
            return False
        with suppress(NotFoundError):
            return await arguments_of(await self._workspace.get_job(latest.id)) == [subject]
        return False

    async def _take_over(self, job: Job[Any], *, retry: bool) -> None:
        """Stop an earlier job, so that no scorer runs in both, and keep what it has found."""
        await job.cancel()
        for verdict in _verdicts_in(await job.info()):
            if not (retry and verdict.error):
                self._known[verdict.fingerprint] = verdict.model_copy(update={"usage": None})

    async def _start(self, subject: str, number: int) -> Job[Evaluation]:
        while True:
            with suppress(ConflictError):
                name = f"{self._name} (scores {number})"
                return await self._workspace.start_workflow(self._score_all, subject, name=name)
            number += 1

    def _with_whole_errors(self, row: StoredResult) -> StoredResult:
        errors = {
            name: self._unstored_errors.get(row.fingerprints[name], stored)
            for name, stored in row.scorer_errors.items()
        }
        return row.model_copy(update={"scorer_errors": errors}) if errors else row

    @workflow(name=SCORES_WORKFLOW)
    async def _score_all(self, flow: Flow, subject: str) -> Evaluation:
        rows = await flow.map(self._score_row, range(len(self._trials)), concurrency=self._concurrency)
        by_variant: dict[str, list[CaseResult]] = {}
        for row in rows:
            by_variant.setdefault(row.variant, []).append(row)
        scorers = list(self._scorers.by_name)
        variants = {name: _summary(its_rows, scorers) for name, its_rows in by_variant.items()}
        return Evaluation(name=self._name, variants=variants)

    @workflow(name=ROW_STEP)
    async def _score_row(self, flow: Flow, index: int) -> StoredResult:
        row, reply = await _read(self._workspace, self._trials[index], self._prompts[index])
        if reply is None:
            return row
        case = self._scorers.case_fingerprints[row.case]
        keys = {name: digest(reply.run_id, case, name, it) for name, it in self._scorers.fingerprints.items()}
        self._replies[index] = reply
        try:
            verdicts = {
                name: self._known.get(key) or await self._verdict(flow, index, name, key)
                for name, key in keys.items()
            }
        finally:
            self._replies.pop(index, None)
        return _with_verdicts(row, verdicts, keys)

    async def _verdict(self, flow: Flow, index: int, name: str, key: str) -> Verdict:
        """Each is a step's result, where a later job finds it even if its row was never finished."""
        scorer = self._scorers.by_name[name]
        # Named after the scorer, since a replay may skip those whose score is known by then.
        label = f"score {name}"[:200]
        if not isinstance(scorer, Judge):
            return await flow.step(step(self._call_scorer, name=label, idempotent=True), index, name, key)
        verdict = await self._ask_judge(scorer, index, name)
        return await flow.step(step(_keep, name=label, idempotent=True), verdict, key)

    async def _ask_judge(self, judge: Judge, index: int, name: str) -> Verdict:
        case, context = self._trials[index].case, self._trials[index].request.context
        try:
            graded = await trial(
                f"judge {name}"[:200], grading_request(judge, case, self._replies[index], context)
            )
        except Exception as error:
            return Verdict(error=_without_retry(str(error)))
        if (grade := graded.structured) is None:
            return Verdict(error="A guardrail blocked the judge.", usage=graded.usage)
        return Verdict(score=grade.passed, reason=_clipped(grade.reason), usage=graded.usage)

    async def _call_scorer(self, index: int, name: str, key: str) -> Verdict:
        env, scorer, reply = runs_of(self._workspace).env, self._scorers.by_name[name], self._replies[index]
        assert not isinstance(scorer, Judge)
        try:
            value = await env.threads.call(scorer, *copies_of(self._trials[index].case, reply), label=name)
            return Verdict(score=_number(value), fingerprint=key)
        except (asyncio.CancelledError, KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:  # What `pytest.fail` raises is no `Exception`.
            kind = type(error).__name__
            text = _clipped(env.redact(f"{kind}: {error}"))
        # No erasure of knowledge reaches into a job.
        if reply.citations or any(it.result and may_hold_passages(it.result) for it in reply.tool_calls):
            self._unstored_errors[key] = text
            text = f"{kind}. Its message may quote a passage, so it is not stored."
        return Verdict(error=text, fingerprint=key)


async def _keep(verdict: Verdict, key: str) -> Verdict:
    return verdict.model_copy(update={"fingerprint": key})


def _verdicts_in(job: JobInfo) -> Iterator[Verdict]:
    """Those that it came to itself are in its steps, and those that it reused only in its rows."""
    for it in job.steps:
        if (it.kind, it.status) == ("step", "completed"):
            yield Verdict.model_validate(it.result)
    for row in stored_results_of(job):
        for name, key in row.fingerprints.items():
            score, error, reason = row.scores.get(name), row.scorer_errors.get(name), row.reasons.get(name)
            yield Verdict(score=score, error=error, reason=reason, fingerprint=key)


async def scoring_jobs(workspace: Workspace, name: str) -> dict[int, JobInfo]:
    """Those of an evaluation, by their number."""
    pattern = re.compile(rf"{re.escape(name)} \(scores (\d+)\)")
    jobs = (job for job in await workspace.list_jobs() if job.workflow == SCORES_WORKFLOW)
    return {int(found[1]): job for job in jobs if (found := pattern.fullmatch(job.name))}


async def _read(workspace: Workspace, trial: Trial, prompt: StepInfo) -> tuple[StoredResult, Reply | None]:
    """A row without scores, and the reply if there is one to score."""
    case, run, reply = trial.case, None, None
    error = prompt.error and _without_retry(prompt.error.message)
    try:
        chat = await workspace.get_conversation(prompt.conversation_id or "")
        run = next(iter(await chat.list_runs()), None)
        if run and not error:
            response = await (await chat.get_run(run.id, output_type=trial.request.output_type)).wait()
            reply = Reply(**dict(response), tool_calls=run.tool_calls)
    except NotFoundError:
        pass
    except InvalidInputError as misfit:  # The validators of its output type have changed.
        error = _clipped(str(misfit))
    has_waited = prompt.error is not None and prompt.error.kind == "DeniedError"
    row = StoredResult(
        variant=trial.variant,
        case=trial.number,
        name=case.name,
        prompt=_clipped(case.prompt),
        expected=_expectation(case),
        status="completed" if reply else "waiting" if has_waited else "failed",
        error=None if reply else error or "Its run was deleted.",
        **(_facts_of(run) if run else {}),
    )
    return row, reply


def _facts_of(run: RunInfo) -> dict[str, Any]:
    return {
        "output": _clipped(run.output),
        "tools": [it.call.name for it in run.tool_calls],
        "unserved": [it.call.name for it in run.tool_calls if it.result and it.result.text == NOT_SERVED],
        "usage": run.usage,
        "seconds": round(run.updated_at - run.started_at, 3),
        "conversation_id": run.conversation_id,
        "run_id": run.id,
    }


def _with_verdicts(
    row: StoredResult, verdicts: Mapping[str, Verdict], keys: Mapping[str, str]
) -> StoredResult:
    scores = {name: it.score for name, it in verdicts.items() if it.score is not None}
    fields = {
        "scores": scores,
        "scorer_errors": {name: it.error for name, it in verdicts.items() if it.error},
        "reasons": {name: it.reason for name, it in verdicts.items() if it.reason},
        "scoring_usage": sum((it.usage for it in verdicts.values() if it.usage), Usage()),
        "fingerprints": dict(keys),
    }
    return row.model_copy(update=fields)


def _summary(rows: Sequence[CaseResult], scorers: Sequence[str]) -> VariantSummary:
    return VariantSummary(
        scores={name: score_of([row.scores.get(name) for row in rows]) for name in scorers},
        cases=len(rows),
        errors=sum(bool(row.error or row.scorer_errors) for row in rows),
        usage=sum((row.usage for row in rows), Usage()),
        scoring_usage=sum((row.scoring_usage for row in rows), Usage()),
        seconds=median([row.seconds for row in rows if row.run_id] or [0]),
    )


def _number(value: Any) -> float:
    if not hasattr(value, "__float__"):
        raise TypeError(f"it returned {value!r:.80}, and not a bool or a number")
    if math.isnan(number := float(value)) or abs(number) > _LARGEST_SCORE:
        raise ValueError(f"it returned {number}, which has no place in a mean")
    return number


def _without_retry(message: str) -> str:
    """A job's errors end with what its `retry()` would do, which is not how an evaluation is retried."""
    return _clipped(_RETRY_ADVICE.sub("", message).strip() or message)


def _expectation(case: Case) -> str | None:
    lists = {"tools": case.expected_tools, "sources": case.expected_sources}
    parts = [] if case.expected is None else [_as_text(case.expected)]
    parts += [f"{kind}: {', '.join(names) or 'none'}" for kind, names in lists.items() if names is not None]
    return _clipped("; ".join(parts)) if parts else None


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    with suppress(ValueError):
        return to_json(value, fallback=repr).decode()
    return repr(value)


def _clipped(text: str) -> str:
    return well_formed(text if len(text) <= MAX_TEXT else f"{text[:MAX_TEXT]}…")
