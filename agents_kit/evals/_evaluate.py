"""Evaluating an agent on cases."""

import asyncio
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress

from _kit_core.errors import InvalidInputError, NotFoundError
from _kit_core.values import new_id
from agents_kit._api.agent import Agent
from agents_kit._api.workspace import Workspace
from agents_kit.evals._arguments import (
    BlockingAgent,
    BlockingWorkspace,
    async_agent,
    check_concurrency,
    list_of,
)
from agents_kit.evals._cases import Case
from agents_kit.evals._fingerprint import fingerprint
from agents_kit.evals._plan import (
    Variants,
    agent_digests,
    check_serving,
    checked_names,
    trial_digests,
    trials_of,
)
from agents_kit.evals._reports import EvalReport
from agents_kit.evals._running import Running, running_jobs
from agents_kit.evals._scorers import Scorer, named
from agents_kit.evals._scoring import Scorers, Scoring, scoring_jobs

MAX_NAME = 200
_OWN_WORKSPACE = "evals"


async def evaluate(
    agent: Agent | BlockingAgent,
    cases: Iterable[Case],
    *,
    scorers: Iterable[Scorer] | Mapping[str, Scorer],
    variants: Variants | None = None,
    name: str | None = None,
    workspace: str | Workspace | BlockingWorkspace = _OWN_WORKSPACE,
    real_tools: Collection[str] | None = None,
    concurrency: int = 8,
    retry: bool = False,
) -> EvalReport:
    """Put each case to the agent under each variant, and score the replies.

    It is stored as it goes. Cancelling the call stops nothing while the agent is open.

    Args:
        scorers: Functions of `(case, reply)` that give a bool or a number, or `Judge`s. A dict names them.
        variants: Keywords of `prompt`, by a name. Without any, there is one named `"default"`.
        name: The same call with this name resumes the evaluation, or gives its stored report, which says so.
            Changed scorers or expected values score the stored replies again. Leave it out in a test, which
            should always run.
        workspace: Whose knowledge, defaults and budget it uses. Only `"evals"` is created if need be.
        real_tools: The only tools that may run. By default all may, unless a case serves tools.
        concurrency: How many cases go at once.
        retry: Try the cases and scorers again that failed under this name.

    Raises:
        ConflictError: The prompts or the agent have changed since the evaluation with this name began.
        NotFoundError: The agent has no such workspace.
    """
    agent, name = async_agent(agent), _checked_name(new_id("evaluation") if name is None else name)
    cases = list_of(Case, cases, "Give [Case(prompt=..., expected=...), ...].")
    check_concurrency(concurrency)
    variants = {"default": {}} if variants is None else variants
    trials = await asyncio.to_thread(trials_of, cases, variants, checked_names(real_tools))
    await check_serving(agent, trials)
    known_scorers = await asyncio.to_thread(_fingerprinted, named(scorers), cases)
    digests = await asyncio.to_thread(trial_digests, trials, variants)

    place = await (
        agent.workspace(_OWN_WORKSPACE) if workspace == _OWN_WORKSPACE else _find(agent, workspace)
    )
    if place is None:
        raise NotFoundError(
            f"The agent has no workspace {workspace!r:.80}.",
            "Check the name, or create it with agent.workspace().",
        )
    running = Running(place, name, trials, digests | await agent_digests(agent, place), concurrency)
    prompts = await running.finish(retry=retry)
    evaluation, rows = await Scoring(place, name, trials, prompts, known_scorers, concurrency).finish(
        retry=retry
    )
    return EvalReport(evaluation, rows, running.stored_at, running.count_stored(prompts))


async def delete_evaluation(
    agent: Agent | BlockingAgent,
    name: str,
    *,
    workspace: str | Workspace | BlockingWorkspace = _OWN_WORKSPACE,
) -> None:
    """Stop an evaluation, and erase its jobs and conversations. If there is none, this does nothing."""
    name, place = _checked_name(name), await _find(async_agent(agent), workspace)
    if place is None:
        return
    for job in [*(await scoring_jobs(place, name)).values(), *reversed(await running_jobs(place, name))]:
        with suppress(NotFoundError):
            await place.delete_job(job.id)


async def _find(agent: Agent, given: str | Workspace | BlockingWorkspace) -> Workspace | None:
    if isinstance(given, str):
        return await agent.find_workspace(given)
    if not isinstance(workspace := getattr(given, "aio", given), Workspace):
        raise InvalidInputError(f"A {type(given).__name__} is no workspace.", "Give a workspace or its name.")
    return await agent.get_workspace(workspace.id)


def _fingerprinted(scorers: Mapping[str, Scorer], cases: Sequence[Case]) -> Scorers:
    by_scorer = {name: fingerprint(scorer) for name, scorer in scorers.items()}
    return Scorers(scorers, by_scorer, [fingerprint(case) for case in cases])


def _checked_name(name: str) -> str:
    if not isinstance(name, str) or not name.strip() or len(name) > MAX_NAME:
        raise InvalidInputError(f"The name is {name!r:.80}.", f"Give text of 1 to {MAX_NAME} characters.")
    return name
