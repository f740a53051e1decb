"""The first job of an evaluation, which puts each case to the model under each variant.

A job that was cancelled has ended for good, so a further one takes the trials that it left.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from typing import Any

from _kit_core.errors import ConflictError, InvalidStateError, NotFoundError
from agents_kit._api.job import Job, place_of
from agents_kit._api.workspace import Workspace
from agents_kit._values.evals import RUNS_WORKFLOW
from agents_kit._values.jobs import JobInfo, StepInfo
from agents_kit.evals._plan import Trial
from agents_kit.workflows import Flow, workflow
from agents_kit.workflows._trials import trial

_REST_WORKFLOW = "agents_kit.evals.rest"


class Running:
    def __init__(
        self,
        workspace: Workspace,
        name: str,
        trials: Sequence[Trial],
        digests: dict[str, str],
        concurrency: int,
    ) -> None:
        self.stored_at: float | None = None
        """When an earlier call began the evaluation."""
        self._workspace, self._name, self._digests = workspace, name, digests
        self._trials, self._concurrency = trials, concurrency
        self._stored: set[tuple[str | None, float | None]] = set()
        """The conversation and end of each trial that had ended before this call."""

    async def finish(self, *, retry: bool) -> list[StepInfo]:
        """Start or resume the jobs, and give the prompt step of each trial once all have ended."""
        prompts: dict[int, StepInfo] = {}
        left = set(range(len(self._trials)))
        for number in count(1):
            name = self._name if number == 1 else f"{self._name} (part {number})"
            info, indexes = await self._find(name, is_first=number == 1) or (None, sorted(left))
            if not indexes:
                break
            if info is None or (info.status != "cancelled" and (retry or info.status != "completed")):
                info = await self._run(name, None if number == 1 else indexes, retry=retry)
            ended = _ended_prompts(info, indexes)
            prompts |= ended
            is_final = not (retry and info.status == "cancelled")  # Such a job cannot be retried itself.
            left -= {index for index, it in ended.items() if is_final or it.status == "completed"}
        return [prompts[index] for index in range(len(self._trials))]

    def count_stored(self, prompts: Sequence[StepInfo]) -> int:
        return sum((it.conversation_id, it.ended_at) in self._stored for it in prompts)

    async def _find(self, name: str, *, is_first: bool) -> tuple[JobInfo, Sequence[int]] | None:
        """The job that an earlier call began, and the indexes of its trials."""
        try:
            job = await self._workspace.get_job(name)
        except NotFoundError:
            return None
        if (info := await job.info()).workflow != (RUNS_WORKFLOW if is_first else _REST_WORKFLOW):
            raise ConflictError(f"The name {name!r} is taken by another job.", "Choose another name.")
        digests, *rest = await arguments_of(job)
        if changed := [part for part, digest in self._digests.items() if digests.get(part) != digest]:
            raise ConflictError(
                f"The evaluation {self._name!r} is stored with a difference in {', '.join(changed)}.",
                "Choose another name, or call delete_evaluation().",
            )
        indexes = rest[0] if rest else range(len(self._trials))
        self.stored_at = self.stored_at or info.created_at
        self._stored |= {(it.conversation_id, it.ended_at) for it in _ended_prompts(info, indexes).values()}
        return info, indexes

    async def _run(self, name: str, indexes: Sequence[int] | None, *, retry: bool) -> JobInfo:
        job = await self._start(name, indexes)
        if retry:
            with suppress(InvalidStateError):  # No case has failed.
                await job.retry()
            job = await self._start(name, indexes)
        await job.wait()
        return await job.info()

    async def _start(self, name: str, indexes: Sequence[int] | None) -> Job[None]:
        if indexes is None:
            return await self._workspace.start_workflow(self._run_all, self._digests, name=name)
        return await self._workspace.start_workflow(self._run_rest, self._digests, list(indexes), name=name)

    @workflow(name=RUNS_WORKFLOW)
    async def _run_all(self, flow: Flow, digests: dict[str, str]) -> None:
        """The digests are an argument so that they are stored, for a later call to compare."""
        await self._run_each(flow, range(len(self._trials)))

    @workflow(name=_REST_WORKFLOW)
    async def _run_rest(self, flow: Flow, digests: dict[str, str], indexes: list[int]) -> None:
        await self._run_each(flow, indexes)

    async def _run_each(self, flow: Flow, indexes: Sequence[int]) -> None:
        await flow.map(self._run_one, indexes, concurrency=self._concurrency, return_exceptions=True)

    @workflow(name="case")
    async def _run_one(self, flow: Flow, index: int) -> None:
        await trial("prompt", self._trials[index].request, self._trials[index].serving)


async def arguments_of(job: Job[Any]) -> list[Any]:
    jobs, address = place_of(job)
    return list(json.loads(await (await jobs.store.log(address)).arguments()))


async def running_jobs(workspace: Workspace, name: str) -> list[JobInfo]:
    """Those of an evaluation, oldest first."""
    further = re.compile(rf"{re.escape(name)} \(part \d+\)")
    return [
        job
        for job in await workspace.list_jobs()
        if (job.name, job.workflow) == (name, RUNS_WORKFLOW)
        or (job.workflow == _REST_WORKFLOW and further.fullmatch(job.name))
    ]


def _ended_prompts(job: JobInfo, indexes: Sequence[int]) -> dict[int, StepInfo]:
    """By the index of their trial. A case that failed before its prompt began stands for that prompt."""
    prompts = {step.parent: step for step in job.steps if step.kind == "prompt"}
    steps = {indexes[it.turn]: prompts.get(it.id, it) for it in job.steps if it.kind == "workflow"}
    if job.status == "completed":
        return steps
    return {index: it for index, it in steps.items() if it.status in ("completed", "failed", "unknown")}
