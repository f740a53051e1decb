# Generated from the async API by `python -m tests.sync.stub`. Do not edit.

from collections.abc import Awaitable, Callable, Generator, Iterable, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any, Generic, Literal, Self, Unpack, overload

import pyarrow

from _kit_core.values import StrPath
from agents_kit import workflows
from agents_kit._api.agent import Agent as AsyncAgent
from agents_kit._api.agent import UpdateFields, WorkspaceFields
from agents_kit._api.builder import AgentBuilder as AsyncAgentBuilder
from agents_kit._api.conversation import Conversation as AsyncConversation
from agents_kit._api.conversation import Prompt
from agents_kit._api.conversation import Run as AsyncRun
from agents_kit._api.job import Job as AsyncJob
from agents_kit._api.open import Settings
from agents_kit._api.shutdown import ShutdownReport
from agents_kit._api.workspace import Args, ConversationFields
from agents_kit._api.workspace import Workspace as AsyncWorkspace
from agents_kit._calling.declare import ToolSource
from agents_kit._runs.lifecycle import AgentState
from agents_kit._store.agent_store import AgentInfo, AgentStorage
from agents_kit._store.erasing import ErasureReport
from agents_kit._store.workers import WorkerInfo
from agents_kit._values import routines
from agents_kit._values.conversations import (
    AuditEntry,
    Checkpoint,
    CompactionResult,
    ConversationInfo,
    FileRead,
    NewConversation,
    Notification,
)
from agents_kit._values.decisions import Decision, Interaction, RememberedApproval
from agents_kit._values.knowledge import (
    IngestReport,
    KnowledgeHit,
    KnowledgeScope,
    KnowledgeSourceInfo,
    Progress,
    SearchMode,
    Source,
)
from agents_kit._values.prompts import DefaultsFields, PromptFields, QueuedMessage
from agents_kit._values.requests import RecordedRequest
from agents_kit._values.runs import Problem, PromptResponse, RecoveredRun, RepairResult, RunInfo, T
from agents_kit._values.workspaces import (
    DeleteWorkspaceRequest,
    NewWorkspace,
    UpdateWorkspaceRequest,
    WorkspaceInfo,
    WorkspaceUpdateReadiness,
)
from agents_kit.config import AgentConfig, RuntimeConfig
from agents_kit.events import Event
from agents_kit.sync._loop import block_on
from providers_kit import Embedder, Message, ModelInfo, ProviderBackend, ToolSpec, Usage
from storage_kit import DatabaseBackend, LanceDatabaseConfig

__all__ = ["Agent", "AgentBuilder", "Conversation", "Job", "Run", "Workspace", "block_on", "open_agent"]

class Handle:
    """What agents, workspaces and conversations share: an id, and knowledge in a scope of their own."""

    @property
    def id(self) -> str:
        """Identifies this agent, workspace or conversation in its store. It never changes."""

    def ingest_knowledge(
        self,
        sources: Source | Iterable[Source],
        collection: str = "default",
        *,
        scope: KnowledgeScope | None = None,
        metadata: Mapping[str, Any] | None = None,
        encoding: str | None = None,
        progress: Progress = None,
    ) -> IngestReport:
        """Make a collection hold exactly these sources, and remove any others from it.

        Only what changed is embedded, and a search sees the old set or the new one. A source that cannot be
        read is listed in the report's `failed`, and does not stop the rest.

        Args:
            sources: A file, a folder, a `KnowledgeSource`, or a list of these. An empty list clears the
                collection.
            collection: Your name for this set of sources, within the scope.
            scope: A wider scope to write to than this handle's own.
            metadata: The default for the sources' metadata.
            encoding: The default character encoding of text files. With `None` it is detected.
            progress: A function that takes an `IngestProgress`, or whether to show a bar. By default a bar
                appears after two seconds in a terminal or notebook.
        """

    def add_knowledge(
        self,
        sources: Source | Iterable[Source],
        collection: str = "added",
        *,
        scope: KnowledgeScope | None = None,
        metadata: Mapping[str, Any] | None = None,
        encoding: str | None = None,
        progress: Progress = None,
    ) -> IngestReport:
        """Add or update sources, and keep the collection's others. It takes what `ingest_knowledge` takes."""

    def remove_knowledge(
        self,
        source_ids: str | Iterable[str],
        collection: str | None = None,
        *,
        scope: KnowledgeScope | None = None,
        erase: bool = False,
    ) -> IngestReport:
        """Remove sources by their ids. The report's `removed` lists those that were there.

        Args:
            collection: The one to remove them from. By default, all in the scope.
            scope: A wider scope than this handle's own.
            erase: Also erase their passages from stored runs and from the store's files. Repeat such a call
                if it was cut short.
        """

    def list_knowledge(
        self, collection: str | None = None, *, scope: KnowledgeScope | None = None
    ) -> list[KnowledgeSourceInfo]:
        """List the sources of one collection or of all, ordered by collection and id.

        It covers this handle's own scope, unless `scope` names a wider one.
        """

    def search_knowledge(
        self,
        query: str,
        limit: int = 10,
        *,
        mode: SearchMode = "hybrid",
        scope: KnowledgeScope | Sequence[KnowledgeScope] | None = None,
        collection: str | Sequence[str] | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> list[KnowledgeHit]:
        """Find passages, best first, in this handle's scope and the wider ones.

        Args:
            query: Plain text, with no operators.
            limit: The most passages to return, up to 1,000.
            mode: `"text"` matches words, `"vector"` matches meaning, and `"hybrid"` weighs both.
            scope: Search only this scope, or these.
            collection: Search only this collection, or these.
            metadata: Search only the sources that match under every key. A key holds a value, a list of
                allowed values, or a dict of `$eq`, `$ne`, `$gt`, `$gte`, `$lt`, `$lte` and `$in`.
        """

    def rebuild_knowledge(self, *, progress: Progress = None) -> IngestReport:
        """Index all of the agent's knowledge, and the shared, again from the stored text.

        This takes up another embedder, or mends an index that is lost or damaged.
        """

class Agent(Handle):
    """A durable agent and its workspaces. Get one from `open_agent` or `AgentBuilder`, and shut it down."""

    @property
    def aio(self) -> AsyncAgent:
        """The async object behind this one, for async code. A handle may be awaited on any event loop."""

    @property
    def state(self) -> AgentState:
        """Whether it takes new work. This is about this handle's process, and is not stored."""

    def info(self) -> AgentInfo:
        """The agent's id, name and time of creation, read from the store."""

    def workspace(self, name: str, *, update: bool = False, **fields: Unpack[WorkspaceFields]) -> Workspace:
        """Get the workspace with this name, or create it.

        Args:
            update: Replace what is stored with the given fields, where they differ.
            **fields: Those of `NewWorkspace`, such as `root`, `instructions` and `model`.

        Raises:
            ConflictError: A given field differs from what is stored, and `update` is not set.
            BusyError: `update` would change the context of a workspace that is in use.
        """

    def find_workspace(self, name: str) -> Workspace | None:
        """The workspace with this name, or `None` if there is none. This creates nothing."""

    def new_workspace(self, name: str | NewWorkspace, **fields: Unpack[WorkspaceFields]) -> Workspace:
        """Create a workspace, at revision 1.

        Args:
            name: Its name, or a whole request.
            **fields: Those of `NewWorkspace`, such as `root`, `instructions` and `model`.

        Raises:
            ConflictError: The name is taken.
        """

    def get_workspace(self, id: str) -> Workspace:
        """The workspace with this id. Raises `NotFoundError` if the agent has none."""

    def workspace_info(self, id: str) -> WorkspaceInfo:
        """The stored settings of the workspace with this id. Raises `NotFoundError` if the agent has none."""

    def list_workspaces(self, *, limit: int | None = None, after: str | None = None) -> list[WorkspaceInfo]:
        """List the workspaces, oldest first. To page, pass a `limit`, and the last id seen as `after`."""

    def check_workspace_update(
        self, id: str | UpdateWorkspaceRequest, **fields: Unpack[UpdateFields]
    ) -> WorkspaceUpdateReadiness:
        """Find out whether `update_workspace` would succeed with these arguments, without writing.

        It raises what that would, except that a busy workspace is reported as `BUSY`. It reserves nothing.
        """

    def update_workspace(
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

    def delete_workspace(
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

    def list_models(self) -> list[ModelInfo]:
        """The models that a prompt can select, ordered by selector."""

    def pending(self) -> list[Interaction]:
        """The approvals and questions that any conversation or job waits for."""

    def decide(self, interaction: Interaction, decision: Decision, *, by: str = "user") -> Conversation | Any:
        """Record a decision on an item of `pending`, and return its `Conversation`, or a step's `Job`.

        This runs nothing. If no worker is online, call `resume` on the conversation.

        Args:
            by: Who decides, for the audit trail and for a rule's `approvers`.

        Raises:
            ConflictError: It was already decided or withdrawn.
            InvalidInputError: The decision does not fit the interaction, or `by` may not decide it.
        """

    def sql(
        self, query: str, parameters: Sequence[object] | Mapping[str, object] | None = None
    ) -> pyarrow.Table:
        """Run one read-only DuckDB statement over this agent's history. Cancelling the call stops it.

        The views are `workspaces`, `conversations`, `runs`, `messages`, `tool_calls`, `decisions`, `sources`,
        `jobs` and `steps`. `parameters` is a list for `?` and `$1`, or a dict for `$name`.
        """

    def recover(self) -> list[RecoveredRun]:
        """Finish the runs and jobs that were interrupted, stopped by a fault or decided. Reports on each."""

    def work(self, *, capabilities: Sequence[str] = ..., address: str | None = None) -> None:
        """Run routines, jobs, queued prompts, decided runs and repair, until cancelled or shut down.

        Any number of processes may work on one store. Cancelling leaves the runs in progress to the agent.
        `capabilities` and `address` are what `discover` shows of this worker.
        """

    def discover(self, *, name: str | None = None, capability: str | None = None) -> list[WorkerInfo]:
        """The workers of every agent in this store, the healthiest first. `name` is that of an agent.

        After them come the agents that registered over MXP, whose addresses start with `mxp://`.
        """

    def diagnose(self) -> list[Problem]:
        """The runs and jobs that will not end by themselves, and the tools that this process withholds."""

    def repair(self, problem: Problem | None = None) -> list[RepairResult]:
        """Act now on one problem from `diagnose`, or on all, without waiting for its `retry_at`.

        It returns once the runs are resumed. They go on in this agent.
        """

    def suspend(self) -> None:
        """Refuse new work with `BusyError` until `resume`.

        Running work goes on, and reading, deciding and aborting stay possible.
        """

    def resume(self) -> None:
        """Take work again after `suspend`. Raises `InvalidStateError` if the agent is not suspended."""

    def shutdown(self) -> ShutdownReport:
        """Refuse new work, let running work finish until `lifecycle_timeout`, and close every backend.

        What outlasts the deadline can be resumed. A second call waits for the first. Cancelling it skips the
        rest of the wait, and still closes everything.

        Raises:
            IntegrationError: A backend did not close. The agent has shut down all the same, with its data
                stored.
        """

    def __enter__(self) -> Self: ...
    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None: ...

class AgentBuilder:
    """Puts an agent together from backends of your choice. `open_agent` is the short way to use it.

    Start with `create` or `reopen`, add backends, and call `build`. The agent takes those backends over, and
    closes them in reverse order. The state store stays yours to close.
    """

    @property
    def aio(self) -> AsyncAgentBuilder:
        """The async object behind this one, for async code. A handle may be awaited on any event loop."""

    @classmethod
    def create(cls, config: AgentConfig, storage: AgentStorage) -> Self:
        """A builder for a new agent."""

    @classmethod
    def reopen(cls, config: AgentConfig, storage: AgentStorage, id: str) -> Self:
        """A builder for a stored agent, whose model, instructions and tools may all differ from before."""

    def with_provider(self, provider: ProviderBackend) -> Self:
        """Set what answers the agent's model calls."""

    def with_toolset(self, tools: ToolSource) -> Self:
        """Add a toolset, a tool, a plain function, or a list of those."""

    def with_knowledge_database(self, database: DatabaseBackend) -> Self:
        """Set the database that holds the search index of the agent's knowledge."""

    def with_embedder(self, embedder: Embedder | None) -> Self:
        """Replace the default embedder, a small ONNX model in this process. `None` searches by text alone."""

    def build(self) -> Agent:
        """Start the toolsets and open the agent. This contacts no model. A failure closes the backends."""

class Conversation(Handle):
    """A durable exchange with the model. Every step is stored before the next one starts.

    With `files=True`, `undo`, `redo` and `restore` also move the files that `write` and `edit` changed. If
    someone else has changed one since, that raises `ConflictError` and nothing moves. No other effect of a
    tool is taken back.
    """

    @property
    def aio(self) -> AsyncConversation:
        """The async object behind this one, for async code. A handle may be awaited on any event loop."""

    def info(self) -> ConversationInfo:
        """The conversation's name, user and defaults, as they are stored now."""

    def configure(self, **defaults: Unpack[DefaultsFields]) -> ConversationInfo:
        """Change the given defaults for later prompts, and return the conversation as it then is.

        Args:
            **defaults: The fields of `Defaults`. `None` clears one.
        """

    @overload
    def prompt(
        self, text: Prompt, *, output_type: type[T], **fields: Unpack[PromptFields]
    ) -> PromptResponse[T]:
        """Run a prompt until it completes or waits for a decision.

        Cancelling this call aborts the run. With an `idempotency_key` it only interrupts it, and a repeat of
        the key goes on.

        Args:
            text: What the user says, or a whole request.
            **fields: Those of `PromptRequest`, such as `output_type`, `attachments`, `context` and `timeout`.

        Raises:
            BusyError: The conversation has a run that is in progress or waits for a decision, or the agent is
                suspended or has no room for another.
            AbortedError: The run was aborted.
            DeadlineError: The run passed its timeout.
            LimitError: The run passed a budget or a loop limit.
            IntegrationError: The model's server, the store or a hook failed. If the run had started, `resume`
                tries that step again.
            InvalidInputError: An argument is not acceptable.
        """

    @overload
    def prompt(
        self, text: Prompt, *, output_type: object = None, **fields: Unpack[PromptFields]
    ) -> PromptResponse:
        """Run a prompt until it completes or waits for a decision.

        Cancelling this call aborts the run. With an `idempotency_key` it only interrupts it, and a repeat of
        the key goes on.

        Args:
            text: What the user says, or a whole request.
            **fields: Those of `PromptRequest`, such as `output_type`, `attachments`, `context` and `timeout`.

        Raises:
            BusyError: The conversation has a run that is in progress or waits for a decision, or the agent is
                suspended or has no room for another.
            AbortedError: The run was aborted.
            DeadlineError: The run passed its timeout.
            LimitError: The run passed a budget or a loop limit.
            IntegrationError: The model's server, the store or a hook failed. If the run had started, `resume`
                tries that step again.
            InvalidInputError: An argument is not acceptable.
        """

    def prompt_stream(
        self, text: Prompt, *, output_type: Any = None, **fields: Unpack[PromptFields]
    ) -> Generator[Event]:
        """Run a prompt and yield its events, ending with `RunEnd` or raising what `prompt` would.

        Cancelling the wait for an event stops the run as it does for `prompt`. Leaving the stream does not.

        It takes the arguments of `prompt`.
        """

    @overload
    def start(self, text: Prompt, *, output_type: type[T], **fields: Unpack[PromptFields]) -> Run[T]:
        """Store a prompt and return its run at once, while the agent carries it out.

        It takes the arguments of `prompt`, and raises `BusyError` as that does.
        """

    @overload
    def start(self, text: Prompt, *, output_type: object = None, **fields: Unpack[PromptFields]) -> Run:
        """Store a prompt and return its run at once, while the agent carries it out.

        It takes the arguments of `prompt`, and raises `BusyError` as that does.
        """

    @overload
    def get_run(self, id: str, *, output_type: type[T]) -> Run[T]:
        """Attach to a run or a queued prompt by its id, in any process. This starts nothing.

        Pass the prompt's `output_type` again to get `structured` as that type, and not as plain JSON.

        Raises:
            NotFoundError: The conversation has no such run or queued prompt.
        """

    @overload
    def get_run(self, id: str) -> Run:
        """Attach to a run or a queued prompt by its id, in any process. This starts nothing.

        Pass the prompt's `output_type` again to get `structured` as that type, and not as plain JSON.

        Raises:
            NotFoundError: The conversation has no such run or queued prompt.
        """

    @overload
    def resume(self, *, output_type: type[T]) -> PromptResponse[T] | Any:
        """Go on with the unfinished run, or else start the next queued prompt, and wait as `prompt` does.

        It returns `None` if there is neither. After `resolve_notification` it gives the outcome of the
        decided run, even if a worker was quicker. Pass the prompt's `output_type` again to get `structured`
        as that type, and not as plain JSON.
        """

    @overload
    def resume(self) -> PromptResponse | Any:
        """Go on with the unfinished run, or else start the next queued prompt, and wait as `prompt` does.

        It returns `None` if there is neither. After `resolve_notification` it gives the outcome of the
        decided run, even if a worker was quicker. Pass the prompt's `output_type` again to get `structured`
        as that type, and not as plain JSON.
        """

    def abort(self) -> None:
        """End the unfinished run for good, in whichever process it is, and withdraw its pending interactions.

        The conversation's background commands end too. Queued messages stay.
        """

    def steer(self, text: str) -> str:
        """Queue a message that the model sees after the current tools, before its next call.

        It returns an id for `withdraw`, and raises `LimitError` if `queue_limit` messages already wait.
        """

    def follow_up(self, text: str) -> str:
        """Queue a message that the model sees when the run would otherwise end with its answer.

        It returns an id for `withdraw`, and raises `LimitError` if `queue_limit` messages already wait.
        """

    def enqueue(self, text: Prompt, *, output_type: Any = None, **fields: Unpack[PromptFields]) -> str:
        """Queue a prompt for a run of its own, and return that run's id. This starts nothing.

        It is started by the agent that ends the run before it, by `resume`, or by a worker. It takes the
        arguments of `prompt`, and raises `LimitError` if `queue_limit` messages already wait.
        """

    def queued(self) -> list[QueuedMessage]:
        """The messages that wait for their turn, oldest first."""

    def withdraw(self, id: str) -> None:
        """Take back a queued message. One that was already delivered raises `NotFoundError`."""

    def clear_queue(self) -> list[QueuedMessage]:
        """Take back every queued message at once, and return them."""

    def pending(self) -> list[Interaction]:
        """The approvals and questions that the run waits for."""

    def resolve_notification(self, id: str, decision: Decision, *, by: str = "user") -> None:
        """Record a decision on an approval or a question, for `resume` or a worker to act on.

        Args:
            id: The `id` of an interaction from `pending`.
            by: Who decides, for the audit trail and for a rule's `approvers`.

        Raises:
            NotFoundError: The conversation has no such interaction.
            ConflictError: It was already decided or withdrawn.
            InvalidInputError: The decision does not fit the interaction, or `by` may not decide it.
        """

    def list_approvals(self) -> list[RememberedApproval]:
        """The remembered approvals that apply here: this conversation's, its user's and its workspace's."""

    def revoke_approval(self, tool: str) -> None:
        """Make a tool ask again here, forgetting each approval that `list_approvals` shows for it."""

    def audit(self) -> list[AuditEntry]:
        """Every decision that was made in this conversation, oldest first. Undo removes none."""

    def history(self) -> list[Message]:
        """Every message, oldest first, with whole tool results. Compaction removes none; undo does."""

    def list_runs(self) -> list[RunInfo]:
        """The history by run, oldest first: each prompt with its answer, tool calls, usage and status."""

    def export(self, format: Literal["jsonl", "markdown"]) -> str:
        """The history as JSONL, with one message a line, or as a Markdown transcript."""

    def events(self, *, after: int | None = None) -> Generator[Event]:
        """Events from now on, until the handle closes. `after` first replays those beyond a position.

        Of a run in another process, only the stored events arrive: no deltas.
        """

    def notification_stream(self, *, after: int = 0, follow: bool = True) -> Generator[Notification]:
        """Yield the stored notifications in order, and then new ones until the handle closes.

        Args:
            after: Skip those up to this `position`.
            follow: With `False`, end after those that are stored already.
        """

    def compact(self, instructions: str | None = None) -> CompactionResult:
        """Summarise all but the latest exchange for later requests. `history` keeps every message.

        Args:
            instructions: What the summary should keep or stress.

        Raises:
            BusyError: A run is in progress or waits for a decision.
            ConflictError: A prompt or an undo came while the summary was being written.
        """

    def checkpoint(self, name: str | None = None) -> Checkpoint:
        """Name the point after the last finished run, for `restore` and `fork`.

        Using a name again moves it.
        """

    def list_checkpoints(self) -> list[Checkpoint]:
        """List the conversation's checkpoints, oldest first."""

    def restore(self, checkpoint: Checkpoint | str, *, files: bool = False) -> None:
        """Go to a checkpoint, given as itself, its name or its id. `redo` comes back.

        With `files`, the files that `write` and `edit` changed move too. An unknown checkpoint raises
        `NotFoundError`.
        """

    def undo(self, *, files: bool = False) -> None:
        """Go back to before the last prompt. Nothing is erased, and `redo` comes back.

        With `files`, the files that `write` and `edit` changed move too. If there is no prompt to undo, it
        raises `InvalidStateError`.
        """

    def redo(self, *, files: bool = False) -> None:
        """Take back the last `undo` or `restore`.

        With `files`, the files that `write` and `edit` changed move too. If there was neither since the last
        prompt, it raises `InvalidStateError`.
        """

    def fork(
        self, name: str | None = None, *, at: Checkpoint | Run | RunInfo | PromptResponse | str | None = None
    ) -> Conversation:
        """A new conversation that goes on from the last finished run, or from the run or checkpoint `at`.

        It shares the history without copying it, and outlives this one's deletion.

        Raises:
            ConflictError: The name is taken.
            NotFoundError: The history has no such run or checkpoint.
            BusyError: The run `at` has not ended.
        """

    def read_file(self, path: str | Path) -> FileRead:
        """Read a file within the workspace's roots. A relative path starts at its `cwd`.

        Raises:
            NotFoundError: There is no such file.
            InvalidInputError: The path leads outside the roots, or is not that of a plain file.
            InvalidConfigError: The workspace has no folder.
            LimitError: The file has more than 64 MiB.
        """

    def close(self) -> None:
        """Close this handle, and end the conversation's background commands unless it is running.

        Nothing is deleted, and a run goes on, since the agent owns it.
        """

class Job(Generic[T]):
    """One start of a workflow. Get one from `Workspace.start_workflow` or `get_job`.

    Dropping this handle, or cancelling `wait`, stops nothing.
    """

    @property
    def aio(self) -> AsyncJob[T]:
        """The async object behind this one, for async code. A handle may be awaited on any event loop."""

    @property
    def id(self) -> str:
        """What `Workspace.get_job` takes to find this job again, in any process."""

    @property
    def name(self) -> str:
        """The name that it was started under, which is unique in its workspace. Without one, its `id`."""

    def info(self) -> workflows.JobInfo:
        """The job's status and steps. This reads its whole log, and starts nothing."""

    def wait(self) -> T:
        """Wait through any sleeps, signals and approvals, and return the workflow's result.

        If this agent has the workflow, it takes the job up whenever that is due and nobody else does. If the
        workflow raised an exception, this raises it too.

        Raises:
            AbortedError: The job was cancelled.
            InvalidStateError: The job is blocked, because the code does not fit its stored steps.
        """

    def signal(self, name: str, payload: Any = None, *, idempotency_key: str | None = None) -> bool:
        """Store a signal, with a JSON payload, for one `flow.wait_for(name)` to take now or later.

        A signal that repeats an `idempotency_key` is dropped. It returns `False`, and stores nothing, if the
        job has completed or was cancelled.
        """

    def cancel(self) -> None:
        """End the job for good, in whichever process it is, with its child workflows and prompts."""

    def retry(self) -> None:
        """Go on with a job that has failed. Only what failed runs again, and `wait` gives the new outcome.

        It also runs the failed items of a completed job's last `flow.map` again, and does nothing while the
        job has not ended.

        Raises:
            InvalidStateError: The job was cancelled, or has completed with nothing to retry.
        """

    def events(self, *, after: int | None = None) -> Generator[workflows.JobEvent]:
        """Yield the job's events, from its start or beyond the position `after`, until `wait` would end."""

class Run(Generic[T]):
    """One prompt and the work that answers it. Get one from `Conversation.start` or `get_run`.

    The agent carries it out, so dropping this handle, or cancelling `wait`, does not stop it.
    """

    @property
    def aio(self) -> AsyncRun[T]:
        """The async object behind this one, for async code. A handle may be awaited on any event loop."""

    @property
    def id(self) -> str:
        """What `Conversation.get_run` takes to find this run again, in any process."""

    def wait(self) -> PromptResponse[T]:
        """Wait until the run completes or needs a decision, and return its response.

        If it stops in any other way, this raises its error, as `Conversation.prompt` does. A run that has all
        its decisions is waited for if a worker is there to take it up.
        """

    def events(self, *, after: int | None = None) -> Generator[Event]:
        """The run's events from its start, or beyond a position, in any process. Leaving stops nothing.

        The last one, where `wait` would return or raise, is the only `RunEnd` or `RunFailed`. A reply that is
        under way is given from its `MessageStart`, which replaces any unfinished text that the reader holds.
        """

    def requests(self) -> list[RecordedRequest]:
        """What the provider was handed for each model call so far, failed ones and summaries included.

        Each equals the `ModelRequest` that was sent, except in the fields that its `unknown` names.
        """

class Workspace(Handle):
    """Files, knowledge, conversations and jobs that belong together. It always sees the current revision."""

    @property
    def aio(self) -> AsyncWorkspace:
        """The async object behind this one, for async code. A handle may be awaited on any event loop."""

    def info(self) -> WorkspaceInfo:
        """The workspace's name, folders, defaults and revision, as they are stored now."""

    def conversation(
        self, name: str, *, user: str | None = None, **defaults: Unpack[DefaultsFields]
    ) -> Conversation:
        """Get the conversation with this name, or create it.

        Args:
            user: Whom it belongs to. With `None`, a new one has no user, and an existing one may be anyone's.
            **defaults: The fields of `Defaults`, such as `instructions` and `model`.

        Raises:
            ConflictError: It exists and is not this user's, or is stored with other defaults than those
                given.
        """

    def find_conversation(self, name: str, *, user: str | None = None) -> Conversation | None:
        """The conversation with this name, or `None` if there is none. This creates nothing.

        With `user`, one that is not theirs raises `ConflictError`.
        """

    def new_conversation(
        self,
        name: str | NewConversation | None = None,
        *,
        messages: Iterable[Message | Mapping[str, Any] | str] | None = None,
        **fields: Unpack[ConversationFields],
    ) -> Conversation:
        """Create a conversation.

        Args:
            name: Its name, or a whole request. Without one, its id is its name.
            messages: A history to start from, as `history` or `export("jsonl")` gives it, or as dicts.
            **fields: Those of `NewConversation`, such as `user`, `title` and `instructions`.

        Raises:
            ConflictError: The name is taken.
            InvalidInputError: `messages` is not a valid history, or `check_input` blocked a part of it.
        """

    def get_conversation(self, id: str) -> Conversation:
        """The conversation with this id. Raises `NotFoundError` if the workspace has none."""

    def conversation_info(self, id: str) -> ConversationInfo:
        """The stored settings of the conversation with this id, or `NotFoundError` if there is none."""

    def list_conversations(
        self, *, user: str | None = None, limit: int | None = None, after: str | None = None
    ) -> list[ConversationInfo]:
        """List the conversations, or only those of `user`, oldest first.

        To page, pass a `limit`, and the last id seen as `after`.
        """

    def delete_conversation(self, id: str) -> ErasureReport:
        """Delete the conversation with this id, and erase its text and knowledge. Its forks live on.

        Raises:
            BusyError: It has a run that is in progress or waits for a decision.
        """

    def start_workflow(
        self,
        function: Callable[[workflows.Flow, *Args], Awaitable[T]],
        /,
        *args: *Args,
        name: str | None = None,
    ) -> Job[T]:
        """Start a job, or attach to the one with this name and resume it. This does not wait for it.

        Args:
            function: A `@workflow` function.
            *args: Its arguments after the `Flow`. They are stored as JSON.
            name: Unique in the workspace. Without one, each call starts a new job.

        Raises:
            ConflictError: The job with this name has other arguments, or another workflow.
        """

    def get_job(self, name: str) -> Job:
        """The job with this name or id, or `NotFoundError` if there is none. This starts nothing."""

    def list_jobs(self, *, limit: int | None = None, after: str | None = None) -> list[workflows.JobInfo]:
        """List the jobs, oldest first, without their steps and results.

        To page, pass a `limit`, and the last id seen as `after`.
        """

    def delete_job(self, name: str) -> ErasureReport:
        """Cancel a job unless it has ended, and erase it with the conversations that it made for itself."""

    def erase_user(self, user: str) -> ErasureReport:
        """Abort a user's runs, and delete their conversations, queued messages, knowledge and approvals."""

    def set_budget(self, *, usd: Decimal | float | None, per: Literal["day", "month"] = "month") -> None:
        """Refuse model calls once this much is spent in a day or month, in UTC. `usd=None` lifts the budget.

        It replaces the former budget, counts what was spent before it was set, and shows in `info()`.
        """

    def spend(self, since: datetime | float | None = None, user: str | None = None) -> Usage:
        """The tokens and cost of the model calls made here, those of deleted conversations included.

        Args:
            since: Count only the calls from this time on: a `datetime`, or seconds since the epoch.
            user: Count only the calls in this user's conversations.
        """

    def list_tools(self) -> list[ToolSpec]:
        """The tools that a prompt here can select from."""

    def list_approvals(self) -> list[RememberedApproval]:
        """The approvals that are remembered for the whole workspace."""

    def revoke_approval(self, tool: str) -> None:
        """Make a tool ask again here, forgetting each approval that `list_approvals` shows for it."""

    def add_routine(
        self,
        name: str,
        *,
        trigger: routines.Trigger,
        action: routines.RoutineAction,
        conversation: str | None = None,
        cooldown: float = 0,
        overlap: routines.Overlap | None = None,
        missed: routines.Missed = "once",
    ) -> routines.RoutineInfo:
        """Store a routine for workers to run, or update the one with this name.

        Args:
            trigger: When it is due: a `Cron`, an `Interval` or an `Event`.
            action: What it does: a `Prompt`, a `SendMessage`, a `Heartbeat` or a `StartWorkflow`.
            conversation: The name of the conversation that it acts in. By default `routine:NAME`.
            cooldown: Seconds after a firing in which further ones are skipped.
            overlap: What to do while its previous run has not ended. By default schedules skip, and events
                queue.
            missed: Whether the due times that no worker saw fire once between them, or not at all.
        """

    def list_routines(self) -> list[routines.RoutineInfo]:
        """List the routines, ordered by name."""

    def pause_routine(self, name: str) -> routines.RoutineInfo:
        """Have a routine ignore its due times and events from now on. What it has queued still runs.

        Raises:
            NotFoundError: The workspace has no routine with this name.
        """

    def resume_routine(self, name: str) -> routines.RoutineInfo:
        """Have a paused routine go on from its next due time. Those of the pause are not made up for.

        Raises:
            NotFoundError: The workspace has no routine with this name.
        """

    def delete_routine(self, name: str) -> None:
        """Delete a routine and its list of runs. Its conversation stays."""

    def fire_routine(self, name: str) -> routines.RoutineRun:
        """Fire a routine now, even if it is paused, cooling down or running. Its schedule stays as it is.

        Raises:
            NotFoundError: The workspace has no routine with this name.
            LimitError: Its conversation already has `queue_limit` queued messages.
        """

    def emit_event(
        self, name: str, payload: Any = None, *, idempotency_key: str | None = None
    ) -> list[routines.RoutineRun]:
        """Fire each routine that has the trigger `Event(name)`, and return what came of each.

        A repeat with the same key fires only those that the first call did not reach.
        """

    def list_routine_runs(self, name: str, *, limit: int = 100) -> list[routines.RoutineRun]:
        """The latest times that a routine was due, newest first. The last 1,000 are kept."""

    def close(self) -> None:
        """Close this handle and those that came from it. Nothing is deleted, and runs go on."""

def open_agent(
    location: StrPath,
    *,
    model: str | None = None,
    name: str = ...,
    tools: ToolSource | None = None,
    skills: StrPath | Sequence[StrPath] = ...,
    provider: ProviderBackend | None = None,
    embedder: Embedder | str | None = "default",
    knowledge: StrPath | LanceDatabaseConfig | DatabaseBackend | None = None,
    runtime: str | RuntimeConfig = "custom",
    **settings: Unpack[Settings],
) -> Agent:
    """Open the agent with this name, creating it the first time. This contacts no model and runs nothing.

    Use it with `async with`, or await it and call `shutdown` at the end. No setting is stored, so each
    opening may bring another model, other instructions or other tools.

    Args:
        location: The store: a folder, `":memory:"`, or a `postgresql://` URL.
        model: `"provider/model"`, or `"local"` to have an Ollama and a model set up. An agent needs none to
            inspect, decide, ingest or search.
        name: Which agent of the store to open.
        tools: Functions, tools and toolsets.
        skills: Folders of `SKILL.md` folders, listed in the system prompt and read on demand.
        provider: Replaces the providers that come from the environment.
        embedder: `"ollama/NAME"`, `"openai/NAME"`, an `Embedder`, or `None` for text search alone. The
            default is a small model that runs in this process.
        knowledge: Where the search index lives: a folder, or an `s3://` or `postgresql://` URL. By default,
            beside the state.
        runtime: `"custom"` for the kit's own loop, `"codex"`, `"opencode"`, or the config of one of them.
        **settings: The other fields of `AgentConfig` and `CustomAgentConfig`, such as `instructions`, `hooks`
            and `policy`.

    Raises:
        InvalidConfigError: An argument is unknown or cannot work.
    """
