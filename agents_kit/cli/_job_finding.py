"""Finding jobs among all the agents and workspaces of a store."""

from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import replace
from typing import Any, NamedTuple

from _kit_core.errors import NotFoundError
from agents_kit import Agent, Job, Workspace
from agents_kit._values.jobs import JobInfo
from agents_kit.cli._opening import choose, connect, each_agent, matching
from agents_kit.cli._options import Place
from storage_kit import StateStore

Names = dict[str, str]
"""Those of a job's agent and workspace."""


class Home(NamedTuple):
    id: str
    name: str
    workspace: Workspace
    agent_id: str
    names: Names


class Found(NamedTuple):
    id: str
    name: str
    job: Job[Any]
    workspace: Workspace
    agent_id: str
    names: Names


async def all_jobs(place: Place) -> list[tuple[JobInfo, Names]]:
    async with await connect(place) as store, aclosing(_each_home(store, place)) as homes:
        return [(info, home.names) async for home in homes for info in await home.workspace.list_jobs()]


@asynccontextmanager
async def stored_job(place: Place, wanted: str) -> AsyncIterator[Found]:
    """Its agent has no workflow, so nothing that is done to the job runs it."""
    async with await connect(place) as store:
        async with aclosing(_each_home(store, place)) as homes:
            chosen = _the_one([it async for home in homes for it in await _look_in([home], wanted)], wanted)
        async with aclosing(each_agent(store, replace(place, agent=chosen.agent_id))) as agents:
            _, agent = await anext(agents)
            workspace = await agent.get_workspace(chosen.workspace.id)
            yield chosen._replace(workspace=workspace, job=await workspace.get_job(chosen.id))


async def job_of_agent(agent: Agent, workspace: str | None, wanted: str) -> Job[Any]:
    homes = await _homes_of(agent)
    _require_workspace(homes, workspace)
    return _the_one(await _look_in(matching(homes, workspace), wanted), wanted).job


async def _each_home(store: StateStore, place: Place) -> AsyncGenerator[Home]:
    """Each workspace that is meant. Its handle is open until the next one is asked for."""
    seen: list[Home] = []
    async with aclosing(each_agent(store, place)) as agents:
        async for _, agent in agents:
            seen += (homes := await _homes_of(agent))
            for home in matching(homes, place.workspace):
                yield home
    _require_workspace(seen, place.workspace)


async def _homes_of(agent: Agent) -> list[Home]:
    owner, homes = await agent.info(), []
    for info in await agent.list_workspaces():
        names = {"agent": owner.name, "workspace": info.name}
        homes.append(Home(info.id, info.name, await agent.get_workspace(info.id), owner.id, names))
    return homes


def _require_workspace(homes: Sequence[Home], wanted: str | None) -> None:
    if wanted is not None and not matching(homes, wanted):
        choose("workspace", homes, wanted)  # Raises, with the choices.


async def _look_in(homes: Sequence[Home], wanted: str) -> list[Found]:
    found = []
    for home in homes:
        with suppress(NotFoundError):
            job = await home.workspace.get_job(wanted)
            found.append(Found(job.id, job.name, job, home.workspace, home.agent_id, home.names))
    return found


def _the_one(found: Sequence[Found], wanted: str) -> Found:
    if not found:
        raise NotFoundError(f"There is no job {wanted!r:.80}.", "See agents-kit jobs list.")
    return choose("job", found, wanted, how="by its id, or with --workspace")
