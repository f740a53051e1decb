"""A prompt of an evaluation. Nobody is there to decide for it, and its tools may be served."""

from _kit_core.errors import DeniedError
from agents_kit._store.journal import Journal
from agents_kit._values.prompts import PromptRequest
from agents_kit._values.runs import PromptResponse
from agents_kit._values.serving import Serving
from agents_kit.journal._job_state import Step
from agents_kit.workflows._branch import Branch
from agents_kit.workflows._context import JobContext
from agents_kit.workflows._place import place
from agents_kit.workflows._prompt_runs import fail_with_run
from agents_kit.workflows._prompts import Prompting, digest_of_request
from agents_kit.workflows._replay import Signature


async def trial(name: str, request: PromptRequest, serving: Serving | None = None) -> PromptResponse:
    """As `flow.prompt` in the calling workflow, but a run that would wait is aborted with `DeniedError`."""
    branch = place.get()
    assert isinstance(branch, Branch)
    prompting = _Trial(branch.job, request, serving)
    call = Signature("prompt", name, digest_of_request(request, None, None))
    return await prompting.response(await branch.call(call, prompting.perform))


class _Trial(Prompting):
    def __init__(self, job: JobContext, request: PromptRequest, serving: Serving | None) -> None:
        super().__init__(job, request, None, None)
        self._caller.serving = serving

    async def _on_pending(self, step: Step, journal: Journal, response: PromptResponse) -> None:
        await self._runs.abort(journal, only=response.run_id)
        run = await journal.find_run(response.run_id)
        assert run
        subjects = ", ".join(dict.fromkeys(asked.tool or "the model" for asked in response.pending))
        error = DeniedError(f"The run waited for a decision on {subjects}.")
        await fail_with_run(self._job, step, journal, run, error)
