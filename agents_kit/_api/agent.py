"""The agent handle."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

from _kit_core.errors import ConflictError, InvalidInputError, InvalidStateError
from _kit_core.lazy import LazyModule
from agents_kit._api.conversation import Conversation
from agents_kit._api.handle import Handle, on_any_loop, request_of
from agents_kit._api.job import place_of
from agents_kit._api.shutdown import ShutdownReport, shut_down
from agents_kit._api.workspace import Workspace
from agents_kit._runs.lifecycle import AgentState, Lifecycle
from agents_kit._runs.unattended import recover, unfinished
from agents_kit._store.agent_store import AgentInfo, load_agent
from agents_kit._store.erasing import ErasureReport
from agents_kit._store.workers import WorkerInfo, list_workers
from agents_kit._values.decisions import Decision, Interaction
from agents_kit._values.prompts import DefaultsFields
from agents_kit._values.runs import Problem, RecoveredRun, RepairResult
from agents_kit._values.workspaces import (
    Defaults,
    DeleteWorkspaceRequest,
    NewWorkspace,
    SandboxMode,
    UpdateWorkspaceRequest,
    WorkspaceContext,
    WorkspaceInfo,
    WorkspaceUpdateReadiness,
    changed_by,
)
from providers_kit import ModelInfo

if TYPE_CHECKING:
    import pyarrow
else:
    pyarrow = LazyModule("pyarrow")


class WorkspaceFields(DefaultsFields, total=False):
    """The fields of `NewWorkspace`, as keywords."""

    root: str | Path | None
    sandbox: SandboxMode | None
    network: bool | None
    context: WorkspaceContext | None
    defaults: Defaults | None


class UpdateFields(WorkspaceFields, total=False):
    """The fields of `UpdateWorkspaceRequest`, as keywords."""

    expected_revision: int
    name: str | None


@on_any_loop
class Agent(Handle):
    """A durable agent and its workspaces. Get one from `open_agent` or `AgentBuilder`, and shut it down."""

    @property
    def state(self) -> AgentState:
        """Whether it takes new work. This is about this handle's process, and is not stored."""
        return self._lifecycle.state

    async def info(self) -> AgentInfo:
        """The agent's id, name and time of creation, read from the store."""
        return await load_agent(self._runs.store.state, self.id)

    async def workspace(
        self, name: str, *, update: bool = False, **fields: Unpack[WorkspaceFields]
    ) -> Workspace:
        """Get the workspace with this name, or create it.

        Args:
            update: Replace what is stored with the given fields, where they differ.
            **fields: Those of `NewWorkspace`, such as `root`, `instructions` and `model`.

        Raises:
            ConflictError: A given field differs from what is stored, and `update` is not set.
            BusyError: `update` would change the context of a workspace that is in use.
        """
        request, workspaces = request_of(NewWorkspace, name, fields, "name"), self._runs.store.workspaces
        while not (id := await workspaces.find(request.name)):
            with suppress(ConflictError):  # Someone else has just created it.
                return await self.new_workspace(request)
        info = await workspaces.load(id)
        if not update:
            _require_same(info, request)
        elif info.context != (info := await workspaces.redeclare(id, request)).context:
            await self._runs.env.resources.close(id)
        return Workspace(await self._target.below(info))

    async def find_workspace(self, name: str) -> Workspace | None:
        """The workspace with this name, or `None` if there is none. This creates nothing."""
        id = await self._runs.store.workspaces.find(NewWorkspace(name=name).name)
        return await self.get_workspace(id) if id else None

    async def new_workspace(self, name: str | NewWorkspace, **fields: Unpack[WorkspaceFields]) -> Workspace:
        """Create a workspace, at revision 1.

        Args:
            name: Its name, or a whole request.
            **fields: Those of `NewWorkspace`, such as `root`, `instructions` and `model`.

        Raises:
            ConflictError: The name is taken.
        """
        info = await self._runs.store.workspaces.create(request_of(NewWorkspace, name, fields, "name"))
        return Workspace(await self._target.below(info))

    async def get_workspace(self, id: str) -> Workspace:
        """The workspace with this id. Raises `NotFoundError` if the agent has none."""
        return Workspace(await self._target.below(await self.workspace_info(id)))

    async def workspace_info(self, id: str) -> WorkspaceInfo:
        """The stored settings of the workspace with this id. Raises `NotFoundError` if the agent has none."""
        return await self._runs.store.workspaces.load(id)

    async def list_workspaces(
        self, *, limit: int | None = None, after: str | None = None
    ) -> list[WorkspaceInfo]:
        """List the workspaces, oldest first. To page, pass a `limit`, and the last id seen as `after`."""
        return await self._runs.store.workspaces.all(after=after, limit=limit)

    async def check_workspace_update(
        self, id: str | UpdateWorkspaceRequest, **fields: Unpack[UpdateFields]
    ) -> WorkspaceUpdateReadiness:
        """Find out whether `update_workspace` would succeed with these arguments, without writing.

        It raises what that would, except that a busy workspace is reported as `BUSY`. It reserves nothing.
        """
        request = request_of(UpdateWorkspaceRequest, id, fields, "id")
        is_ready = await self._runs.store.workspaces.is_ready_for(request)
        return WorkspaceUpdateReadiness.READY if is_ready else WorkspaceUpdateReadiness.BUSY

    async def update_workspace(
        self, id: str | UpdateWorkspaceRequest, **fields: Unpack[UpdateFields]
    ) -> WorkspaceInfo:
        """Change the given fields of a workspace, keep the rest, and return it at its new revision.

        Args:
            id: The workspace's id, or a whole request.
            **fields: Those of `UpdateWorkspaceRequest`. `expected_revision` is required.

        Raises:
            ConflictError: It is at another revision, or the new name is taken.
            BusyError: A run or an ingest is in progress there, in any process. A run that waits for a
                decision blocks only a change of the context.
        """
        runs = self._runs
        info = await runs.store.workspaces.update(request_of(UpdateWorkspaceRequest, id, fields, "id"))
        await runs.env.resources.close(info.id)  # Background commands were confined by the old context.
        if self._target.viewer:
            await self._target.viewer.saw(info)
        return info

    async def delete_workspace(
        self, id: str | DeleteWorkspaceRequest, *, expected_revision: int | None = None
    ) -> ErasureReport:
        """Delete a workspace, and erase its conversations, jobs and knowledge. Files in its roots stay.

        Args:
            id: The workspace's id, or a whole request.
            expected_revision: The revision that you last saw. It is required with an id.

        Raises:
            ConflictError: It is at another revision.
            BusyError: A run, a job or an ingest is in progress there, or a run waits for a decision.
        """
        runs = self._runs
        fields = {} if expected_revision is None else {"expected_revision": expected_revision}
        request = request_of(DeleteWorkspaceRequest, id, fields, "id")
        if jobs := self._target.jobs.loaded:
            await jobs.settle(request.id)
        await runs.store.workspaces.discard(request.id, request.expected_revision)
        return await runs.erase(request.id)

    async def list_models(self) -> list[ModelInfo]:
        """The models that a prompt can select, ordered by selector."""
        return await self._runs.runtime.list_models()

    async def pending(self) -> list[Interaction]:
        """The approvals and questions that any conversation or job waits for."""
        store = self._runs.store
        asked = [item async for _, run in unfinished(store) for item in run.pending]
        return asked + (await store.jobs.pending() if await store.has_open_jobs() else [])

    # `| Any` stands for Job, which a program without workflows never gets.
    async def decide(
        self, interaction: Interaction, decision: Decision, *, by: str = "user"
    ) -> Conversation | Any:
        """Record a decision on an item of `pending`, and return its `Conversation`, or a step's `Job`.

        This runs nothing. If no worker is online, call `resume` on the conversation.

        Args:
            by: Who decides, for the audit trail and for a rule's `approvers`.

        Raises:
            ConflictError: It was already decided or withdrawn.
            InvalidInputError: The decision does not fit the interaction, or `by` may not decide it.
        """
        if not isinstance(interaction, Interaction):
            raise InvalidInputError(
                f"A {type(interaction).__name__} is no Interaction.", "Pass one from pending()."
            )
        workspace = await self.get_workspace(interaction.workspace_id)
        if interaction.job_id:
            jobs, address = place_of(job := await workspace.get_job(interaction.job_id))
            await jobs.decide(address, interaction.id, decision, by)
            return job
        conversation = await workspace.get_conversation(interaction.conversation_id)
        await conversation.resolve_notification(interaction.id, decision, by=by)
        return conversation

    async def sql(
        self, query: str, parameters: Sequence[object] | Mapping[str, object] | None = None
    ) -> "pyarrow.Table":
        """Run one read-only DuckDB statement over this agent's history. Cancelling the call stops it.

        The views are `workspaces`, `conversations`, `runs`, `messages`, `tool_calls`, `decisions`, `sources`,
        `jobs` and `steps`. `parameters` is a list for `?` and `$1`, or a dict for `$name`.
        """
        from agents_kit._reports.sql import run_sql

        return await run_sql(self._runs, query, parameters, lambda job: self._target.jobs.get().is_live(job))

    async def recover(self) -> list[RecoveredRun]:
        """Finish the runs and jobs that were interrupted, stopped by a fault or decided. Reports on each."""
        self._lifecycle.admit()
        reports = await recover(self._runs)
        if await self._runs.store.has_open_jobs():
            from agents_kit.workflows._unattended import recover_jobs

            reports += await recover_jobs(self._target.jobs.get())
        return reports

    async def work(self, *, capabilities: Sequence[str] = (), address: str | None = None) -> None:
        """Run routines, jobs, queued prompts, decided runs and repair, until cancelled or shut down.

        Any number of processes may work on one store. Cancelling leaves the runs in progress to the agent.
        `capabilities` and `address` are what `discover` shows of this worker.
        """
        from agents_kit.routines._worker import Worker

        runs, jobs = self._runs, self._target.jobs.loaded
        if jobs and jobs.workflows:
            from agents_kit.workflows._unattended import JobDuty

            return await Worker(runs, capabilities, address, JobDuty(jobs)).run()
        return await Worker(runs, capabilities, address).run()

    async def discover(self, *, name: str | None = None, capability: str | None = None) -> list[WorkerInfo]:
        """The workers of every agent in this store, the healthiest first. `name` is that of an agent.

        After them come the agents that registered over MXP, whose addresses start with `mxp://`.
        """
        workers = await list_workers(self._runs.store.state) + await self._runs.store.peers.guests()
        return [it for it in workers if name in (None, it.name) and capability in (None, *it.capabilities)]

    async def diagnose(self) -> list[Problem]:
        """The runs and jobs that will not end by themselves, and the tools that this process withholds."""
        from agents_kit.routines._repair import diagnose

        problems = await diagnose(self._runs)
        if await self._runs.store.has_open_jobs():
            from agents_kit.workflows._unattended import diagnose_jobs

            problems += await diagnose_jobs(self._target.jobs.get())
        return problems

    async def repair(self, problem: Problem | None = None) -> list[RepairResult]:
        """Act now on one problem from `diagnose`, or on all, without waiting for its `retry_at`.

        It returns once the runs are resumed. They go on in this agent.
        """
        if not isinstance(problem, Problem | None):
            raise InvalidInputError(f"A {type(problem).__name__} is no Problem.", "Pass one from diagnose().")
        self._lifecycle.admit()
        return [await self._repair(each) for each in ([problem] if problem else await self.diagnose())]

    async def suspend(self) -> None:
        """Refuse new work with `BusyError` until `resume`.

        Running work goes on, and reading, deciding and aborting stay possible.
        """
        self._lifecycle.move_to(AgentState.SUSPENDED)

    async def resume(self) -> None:
        """Take work again after `suspend`. Raises `InvalidStateError` if the agent is not suspended."""
        if self.state is not AgentState.SUSPENDED:
            raise InvalidStateError(
                f"The agent is {self.state}, not suspended.", "To finish runs, call recover()."
            )
        self._lifecycle.move_to(AgentState.ACTIVE)

    async def shutdown(self) -> ShutdownReport:
        """Refuse new work, let running work finish until `lifecycle_timeout`, and close every backend.

        What outlasts the deadline can be resumed. A second call waits for the first. Cancelling it skips the
        rest of the wait, and still closes everything.

        Raises:
            IntegrationError: A backend did not close. The agent has shut down all the same, with its data
                stored.
        """
        return await shut_down(self._target.runs)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, asyncio.CancelledError | KeyboardInterrupt):
            self._lifecycle.hurry()
        await self.shutdown()

    async def _repair(self, problem: Problem) -> RepairResult:
        if problem.job_id is None:
            from agents_kit.routines._repair import repair

            return await repair(self._runs, problem)
        from agents_kit.workflows._unattended import repair_job

        return await repair_job(self._target.jobs.get(), problem)

    @property
    def _lifecycle(self) -> Lifecycle:
        return self._target.runs.lifecycle


def _require_same(stored: WorkspaceInfo, request: NewWorkspace) -> None:
    wanted = changed_by(stored, request)
    have, want = (dict(info.context) | dict(info.defaults) for info in (stored, wanted))
    if name := next((name for name in ("cwd", *have) if have[name] != want[name]), None):
        raise ConflictError(
            f"The workspace {stored.name!r} is stored with {'root' if name == 'cwd' else name} "
            f"{have[name]!s:.200}, not {want[name]!s:.200}.",
            "Pass update=True or call update_workspace() to change it, or use another name.",
            current_revision=stored.revision,
        )
