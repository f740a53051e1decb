"""The agent handle."""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import Self, Unpack

from _kit_core.errors import ConflictError, InvalidStateError, NotFoundError
from _kit_core.tasks import finish
from agents_kit._api.base import request_of
from agents_kit._api.reporting import Querying
from agents_kit._api.shutdown import Closer, ShutdownReport, shut_down
from agents_kit._api.working import Working
from agents_kit._api.workspace import Workspace
from agents_kit._core import Core
from agents_kit._runs.lifecycle import AgentState
from agents_kit._runs.recovery import open_runs, recover
from agents_kit._store import keys
from agents_kit._store.agents import AgentInfo, AgentStorage
from agents_kit._store.documents import find_id, load_all, load_workspace, report_damage
from agents_kit._store.erasing import ErasureReport
from agents_kit._store.workspaces import Workspaces
from agents_kit._values.decisions import Interaction
from agents_kit._values.prompts import DefaultsFields
from agents_kit._values.runs import RecoveredRun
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
from storage_kit import Batch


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


class Agent(Querying, Working):
    """A durable agent and its workspaces. Get one from `open_agent` or `AgentBuilder`, and shut it down."""

    def __init__(self, core: Core, closers: list[Closer]) -> None:
        super().__init__(core)
        self._workspaces = Workspaces(core.store, core.id)
        self._closers = closers
        self._shutdown: asyncio.Task[ShutdownReport] | None = None

    @property
    def state(self) -> AgentState:
        return self._core.lifecycle.state

    async def info(self) -> AgentInfo:
        self._require_open()
        return await AgentStorage(self._core.store).agent_info(self.id)

    async def workspace(self, name: str, **fields: Unpack[WorkspaceFields]) -> Workspace:
        """Get the workspace with this name, or create it. An argument that differs raises `ConflictError`."""
        request = request_of(NewWorkspace, name, fields, "name")
        while True:
            self._require_open()
            if id := await find_id(self._core.store, self.id, request.name):
                _require_same(info := await self.workspace_info(id), request)
                return self._handle(info)
            with suppress(ConflictError):  # Someone else has just created it.
                return await self.new_workspace(request)

    async def new_workspace(self, name: str | NewWorkspace, **fields: Unpack[WorkspaceFields]) -> Workspace:
        """Create a workspace at revision 1. A name that is taken raises `ConflictError`."""
        self._require_open()
        return self._handle(await self._workspaces.create(request_of(NewWorkspace, name, fields, "name")))

    async def get_workspace(self, id: str) -> Workspace:
        return self._handle(await self.workspace_info(id))

    def _handle(self, info: WorkspaceInfo) -> Workspace:
        workspace = Workspace(self._core, info.id)
        workspace._last_seen = info
        if self._core.notebook:
            self._core.notebook.workspaces[info.id] = info
        return workspace

    async def workspace_info(self, id: str) -> WorkspaceInfo:
        self._require_open()
        return (await load_workspace(self._core.store, self.id, id)).value

    async def list_workspaces(
        self, *, limit: int | None = None, after: str | None = None
    ) -> list[WorkspaceInfo]:
        """Oldest first. To page, pass a `limit`, and the last id that was seen as `after`."""
        self._require_open()
        return await load_all(
            self._core.store, keys.workspace(self.id), WorkspaceInfo, after=after, limit=limit
        )

    async def check_workspace_update(
        self, id: str | UpdateWorkspaceRequest, **fields: Unpack[UpdateFields]
    ) -> WorkspaceUpdateReadiness:
        """Raise what `update_workspace` would, but report a busy workspace. This reserves nothing."""
        self._require_open()
        request = request_of(UpdateWorkspaceRequest, id, fields, "id")
        stored = await self._workspaces.at_revision(request.id, request.expected_revision)
        new = await self._workspaces.plan_update(Batch(), stored.value, request)
        busy = await self._workspaces.work_in_progress(stored.value, new)
        return WorkspaceUpdateReadiness.BUSY if busy else WorkspaceUpdateReadiness.READY

    async def update_workspace(
        self, id: str | UpdateWorkspaceRequest, **fields: Unpack[UpdateFields]
    ) -> WorkspaceInfo:
        """Change the given fields of an idle workspace that is at `expected_revision`, and keep the rest."""
        self._require_open()
        info = await self._workspaces.update(request_of(UpdateWorkspaceRequest, id, fields, "id"))
        await self._core.resources.close(info.id)  # Background commands were confined by the old context.
        if self._core.notebook:
            self._core.notebook.workspaces[info.id] = info
        return info

    async def delete_workspace(
        self, id: str | DeleteWorkspaceRequest, *, expected_revision: int | None = None
    ) -> ErasureReport:
        """Delete an idle workspace with its conversations and knowledge. The files in its roots stay."""
        self._require_open()
        fields = {} if expected_revision is None else {"expected_revision": expected_revision}
        request = request_of(DeleteWorkspaceRequest, id, fields, "id")
        await self._workspaces.discard(request.id, request.expected_revision)
        await self._core.resources.close(request.id)
        return await finish(self._core.empty_trash(request.id))

    async def list_models(self) -> list[ModelInfo]:
        """The models that a prompt can select, ordered by selector."""
        self._require_open()
        return await self._core.runtime.list_models()

    async def pending(self) -> list[Interaction]:
        """The approvals and questions that any conversation waits for."""
        self._require_open()
        found: list[Interaction] = []
        for entry in await open_runs(self._core):
            try:
                journal = await self._core.open_journal(entry.workspace_id, entry.conversation_id)
                run = (await journal.refresh()).run
                found += run.pending if run else []
            except NotFoundError:
                continue  # It was deleted meanwhile.
            except InvalidStateError as error:
                report_damage(entry.conversation_id, error)
        return found

    async def recover(self) -> list[RecoveredRun]:
        """Finish the runs that were interrupted, stopped by a fault or decided, and report on each."""
        self._core.lifecycle.admit()
        return await recover(self._core)

    async def suspend(self) -> None:
        """Take no new work. Running work goes on, and reading, deciding and aborting stay possible."""
        self._core.lifecycle.move_to(AgentState.SUSPENDED)

    async def resume(self) -> None:
        """Take work again after `suspend`."""
        if self.state is not AgentState.SUSPENDED:
            raise InvalidStateError(
                f"The agent is {self.state}, not suspended. To finish runs, call recover()."
            )
        self._core.lifecycle.move_to(AgentState.ACTIVE)

    async def shutdown(self) -> ShutdownReport:
        """Refuse new work, let running work finish until `lifecycle_timeout`, and close every backend.

        What outlasts the deadline can be resumed. A second call waits for the first. Cancelling it skips the
        rest of the wait, and still closes everything.
        """
        if self._core.lifecycle.inherited:
            return ShutdownReport()  # Its runs, programs and connections are the parent process's to end.
        if self._shutdown is None:
            self._core.lifecycle.move_to(AgentState.RETIRING)
            self._shutdown = asyncio.create_task(
                shut_down(self._core, self._closers), name="agents-kit shutdown"
            )
        elif self._shutdown.done() and not self._shutdown.cancelled() and self._shutdown.exception():
            return ShutdownReport()  # The first call has reported the failures.
        try:
            return await asyncio.shield(self._shutdown)
        except asyncio.CancelledError:
            self._core.lifecycle.hurry()
            with suppress(Exception):
                await finish(self._shutdown)
            raise

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, asyncio.CancelledError | KeyboardInterrupt):
            self._core.lifecycle.hurry()
        await self.shutdown()


def _require_same(stored: WorkspaceInfo, request: NewWorkspace) -> None:
    wanted = changed_by(stored, request)
    have, want = (dict(info.context) | dict(info.defaults) for info in (stored, wanted))
    if name := next((name for name in ("cwd", *have) if have[name] != want[name]), None):
        raise ConflictError(
            f"The workspace {stored.name!r} is stored with {'root' if name == 'cwd' else name} "
            f"{have[name]!s:.200}, not {want[name]!s:.200}. "
            "Change it with update_workspace(), or use another name.",
            current_revision=stored.revision,
        )
