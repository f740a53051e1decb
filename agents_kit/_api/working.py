"""An agent as a worker: taking work, repairing it, and finding other workers."""

from collections.abc import Sequence

from _kit_core.errors import InvalidInputError, KitError
from agents_kit._api.base import Handle
from agents_kit._store import keys
from agents_kit._store.documents import scan_all
from agents_kit._store.workers import WorkerInfo
from agents_kit._values.runs import Problem, RepairResult
from agents_kit.routines._registry import Registration, list_workers
from agents_kit.routines._repair import examine
from agents_kit.routines._worker import Worker


class Working(Handle):
    async def work(self, *, capabilities: Sequence[str] = (), address: str | None = None) -> None:
        """Run routines, queued prompts, decided runs and repair, until cancelled or the agent shuts down.

        Any number of processes may work on one store. Cancelling leaves the runs in progress to the agent.
        `capabilities` and `address` are what `discover` shows of this worker.
        """
        self._require_open()
        await Worker(self._core, Registration(self._core, capabilities, address)).run()

    async def discover(self, *, name: str | None = None, capability: str | None = None) -> list[WorkerInfo]:
        """The workers of every agent in this store, the healthiest first. `name` is that of an agent."""
        self._require_open()
        return [
            worker
            for worker in await list_workers(self._core)
            if name in (None, worker.name) and capability in (None, *worker.capabilities)
        ]

    async def diagnose(self) -> list[Problem]:
        """The runs that will not end by themselves, and the tools that this process withholds."""
        self._require_open()
        core = self._core
        found = [
            repair.problem
            async for entry in scan_all(core.store, keys.unsettled(core.id))
            if (repair := await examine(core, *entry.key.split("/")[2:]))
        ]
        return found + core.tool_health.problems()

    async def repair(self, problem: Problem | None = None) -> list[RepairResult]:
        """Act on one problem, or on all, without waiting for `retry_at`. Resumed runs go on in the agent."""
        if not isinstance(problem, Problem | None):
            raise InvalidInputError(f"A {type(problem).__name__} is no Problem. Pass one from diagnose().")
        self._core.lifecycle.admit()
        return [await self._repair(each) for each in ([problem] if problem else await self.diagnose())]

    async def _repair(self, problem: Problem) -> RepairResult:
        if problem.tool:
            return await self._core.tool_health.restore(problem)
        try:
            repair = await examine(self._core, problem.workspace_id or "", problem.conversation_id or "")
            if repair and repair.problem.run_id == problem.run_id:
                return await repair.carry_out()
        except KitError as error:
            return RepairResult(problem=problem, outcome="skipped", detail=str(error))
        return RepairResult(problem=problem, outcome="skipped", detail="The run needs no repair any more.")
