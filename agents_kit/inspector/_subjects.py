"""The agents that an inspector looks at, and what it keeps in memory about each."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Protocol

from _kit_core.errors import NotFoundError
from agents_kit._api.agent import Agent
from agents_kit._api.handle import runs_of, target_of
from agents_kit._api.job import Job, place_of
from agents_kit._reports.directory import Directory
from agents_kit._reports.job_progress import JobProgress

_JOBS_KEPT = 8


class Named(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def name(self) -> str: ...


class Subject:
    """One agent."""

    def __init__(self, agent: Agent) -> None:
        self.agent, self.runs = agent, runs_of(agent)
        is_live = target_of(agent).jobs.get().is_live
        self.directory = Directory(self.runs, is_live)
        self.knowledge = self.runs.env.knowledge.get().browser()
        self._progress = lru_cache(_JOBS_KEPT)(lambda address: JobProgress(self.runs, address, is_live))

    def progress_of(self, job: Job[Any]) -> JobProgress:
        return self._progress(place_of(job)[1])


@dataclass(kw_only=True)
class Inspector:
    label: str
    """Names the store or the program in the page's corner. It holds no credential."""
    list_agents: Callable[[], Awaitable[Sequence[Named]]]
    """The first is shown unless another is chosen."""
    open_agent: Callable[[str], Awaitable[Agent]]
    """Gives the same agent whenever it is given the same id."""
    read_only: bool = False
    has_program: bool = False
    """Whether the agent is the program's own, with its model and tools."""
    _subjects: dict[str, Subject] = field(default_factory=dict)

    @property
    def can_run(self) -> bool:
        return self.has_program and not self.read_only

    async def subject(self, agent_id: str | None) -> Subject:
        if agent_id in self._subjects:
            return self._subjects[agent_id]
        for info in await self.list_agents():
            if agent_id in (None, info.id):
                agent = await self.open_agent(info.id)
                if info.id not in self._subjects:
                    self._subjects[info.id] = Subject(agent)
                return self._subjects[info.id]
        raise NotFoundError("This store has no such agent.")


def inspector_of(agent: Agent, label: str, *, read_only: bool = False) -> Inspector:
    """Over a program's own agent."""

    async def list_agents() -> list[Named]:
        return [await agent.info()]

    async def open_agent(id: str) -> Agent:
        return agent

    return Inspector(
        label=label, list_agents=list_agents, open_agent=open_agent, read_only=read_only, has_program=True
    )
