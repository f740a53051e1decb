"""The first job of an evaluation, which puts each case to the model under each variant."""

from collections.abc import Sequence
from contextlib import suppress

from _kit_core.errors import ConflictError, InvalidStateError
from agents_kit._api.workspace import Workspace
from agents_kit._values.evals import RUNS_WORKFLOW
from agents_kit._values.jobs import JobInfo, StepInfo
from agents_kit.evals._plan import Trial
from agents_kit.workflows import Flow, workflow
from agents_kit.workflows._trials import trial


class Running:
    def __init__(self, trials: Sequence[Trial], concurrency: int) -> None:
        self._trials, self._concurrency = trials, concurrency

    async def finish(self, workspace: Workspace, name: str, digest: str, *, retry: bool) -> list[StepInfo]:
        """Start or resume the job, and give the prompt step of each trial once all have ended."""
        try:
            job = await workspace.start_workflow(self._run_all, digest, name=name)
        except ConflictError:
            raise ConflictError(
                f"The name {name!r} is taken: by an evaluation with other prompts, variants or served tools, "
                "or with another model, instructions or tools in its agent, or by another job.",
                "Choose another name, or call delete_evaluation().",
            ) from None
        if retry:
            with suppress(InvalidStateError):  # No case has failed.
                await job.retry()
            job = await workspace.start_workflow(self._run_all, digest, name=name)
        await job.wait()
        return _prompts_of(await job.info())

    @workflow(name=RUNS_WORKFLOW)
    async def _run_all(self, flow: Flow, digest: str) -> None:
        """The digest is an argument so that the job's name is refused to other trials."""
        indexes = range(len(self._trials))
        await flow.map(self._run_one, indexes, concurrency=self._concurrency, return_exceptions=True)

    @workflow(name="case")
    async def _run_one(self, flow: Flow, index: int) -> None:
        await trial("prompt", self._trials[index].request, self._trials[index].serving)


def _prompts_of(job: JobInfo) -> list[StepInfo]:
    """A case that failed before its prompt began stands for that prompt."""
    prompts = {step.parent: step for step in job.steps if step.kind == "prompt"}
    cases = sorted((step for step in job.steps if step.kind == "workflow"), key=lambda step: step.turn)
    return [prompts.get(case.id, case) for case in cases]
