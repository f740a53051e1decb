# Generated from the async API by `python -m tests.sync.stub`. Do not edit.

from collections.abc import Awaitable, Callable, Generator, Iterable, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any, Generic, Literal, Self, Unpack, overload

import pyarrow

from _kit_core.values import StrPath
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
from agents_kit._values.jobs import JobEvent, JobInfo
from agents_kit._values.knowledge import IngestReport, KnowledgeHit, KnowledgeScope, KnowledgeSourceInfo
from agents_kit._values.prompts import DefaultsFields, PromptFields, QueuedMessage
from agents_kit._values.requests import RecordedRequest
from agents_kit._values.routines import Missed, Overlap, RoutineAction, RoutineInfo, RoutineRun, Trigger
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
from agents_kit.knowledge._base import Progress
from agents_kit.knowledge._search import SearchMode
from agents_kit.knowledge._sources import Source
from agents_kit.sync._loop import block_on
from agents_kit.workflows._flow import Flow
from providers_kit import Embedder, Message, ModelInfo, ProviderBackend, ToolSpec, Usage
from storage_kit import DatabaseBackend, LanceDatabaseConfig

__all__ = ["Agent", "AgentBuilder", "Conversation", "Job", "Run", "Workspace", "block_on", "open_agent"]

class Handle:
    """Knowledge is changed and listed in the handle's own scope, unless `scope` names a wider one."""

    @property
    def id(self) -> str: ...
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
        """Make a collection hold exactly these files, folders and `KnowledgeSource`s.

        Only what changed is embedded, and a search sees the old set or the new one. `metadata` and
        `encoding` are defaults for the sources. `progress` is a callback, or turns the bar on or off.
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
        """Like `ingest_knowledge`, but the collection's other sources stay."""

    def remove_knowledge(
        self,
        source_ids: str | Iterable[str],
        collection: str | None = None,
        *,
        scope: KnowledgeScope | None = None,
        erase: bool = False,
    ) -> IngestReport:
        """Remove sources from a collection, or from all. The report lists those that were there.

        With `erase`, their passages also leave stored runs and all files. Repeat a call that was cut short.
        """

    def list_knowledge(
        self, collection: str | None = None, *, scope: KnowledgeScope | None = None
    ) -> list[KnowledgeSourceInfo]:
        """List the sources of a collection, or of all, by collection and id."""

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
        """Find passages, best first, in this scope and the wider ones.

        `scope`, `collection` and each value in `metadata` narrow the search to one value or any of a list.
        A value in `metadata` may also hold `$eq`, `$ne`, `$gt`, `$gte`, `$lt`, `$lte` and `$in`.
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
    def state(self) -> AgentState: ...
    def info(self) -> AgentInfo: ...
    def workspace(self, name: str, *, update: bool = False, **fields: Unpack[WorkspaceFields]) -> Workspace:
        """Get the workspace with this name, or create it.

        An argument that differs from what is stored raises `ConflictError`, or with `update` replaces it.
        """

    def find_workspace(self, name: str) -> Workspace | None:
        """The workspace with this name, or `None`."""

    def new_workspace(self, name: str | NewWorkspace, **fields: Unpack[WorkspaceFields]) -> Workspace:
        """Create a workspace at revision 1. A name that is taken raises `ConflictError`."""

    def get_workspace(self, id: str) -> Workspace: ...
    def workspace_info(self, id: str) -> WorkspaceInfo: ...
    def list_workspaces(self, *, limit: int | None = None, after: str | None = None) -> list[WorkspaceInfo]:
        """Oldest first. To page, pass a `limit`, and the last id that was seen as `after`."""

    def check_workspace_update(
        self, id: str | UpdateWorkspaceRequest, **fields: Unpack[UpdateFields]
    ) -> WorkspaceUpdateReadiness:
        """Raise what `update_workspace` would, but report a busy workspace. This reserves nothing."""

    def update_workspace(
        self, id: str | UpdateWorkspaceRequest, **fields: Unpack[UpdateFields]
    ) -> WorkspaceInfo:
        """Change the given fields of an idle workspace that is at `expected_revision`, and keep the rest."""

    def delete_workspace(
        self, id: str | DeleteWorkspaceRequest, *, expected_revision: int | None = None
    ) -> ErasureReport:
        """Delete an idle workspace with its conversations, jobs and knowledge. Files in its roots stay."""

    def list_models(self) -> list[ModelInfo]:
        """The models that a prompt can select, ordered by selector."""

    def pending(self) -> list[Interaction]:
        """The approvals and questions that any conversation or job waits for."""

    def decide(self, interaction: Interaction, decision: Decision, *, by: str = "user") -> Conversation | Any:
        """Decide an item of `pending`. Returns its conversation, to `resume` it if no worker runs.

        For a workflow's step it returns the `Job`.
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
        """Act on one problem, or on all, without waiting for `retry_at`. Resumed runs go on in the agent."""

    def suspend(self) -> None:
        """Take no new work. Running work goes on, and reading, deciding and aborting stay possible."""

    def resume(self) -> None:
        """Take work again after `suspend`."""

    def shutdown(self) -> ShutdownReport:
        """Refuse new work, let running work finish until `lifecycle_timeout`, and close every backend.

        What outlasts the deadline can be resumed. A second call waits for the first. Cancelling it skips the
        rest of the wait, and still closes everything.
        """

    def __enter__(self) -> Self: ...
    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None: ...

class AgentBuilder:
    """Start with `create` or `reopen`. The agent takes over the backends, and closes them in reverse."""

    @property
    def aio(self) -> AsyncAgentBuilder:
        """The async object behind this one, for async code. A handle may be awaited on any event loop."""

    @classmethod
    def create(cls, config: AgentConfig, storage: AgentStorage) -> Self:
        """A builder for a new agent."""

    @classmethod
    def reopen(cls, config: AgentConfig, storage: AgentStorage, id: str) -> Self:
        """A builder for a stored agent, whose model, instructions and tools may all differ from before."""

    def with_provider(self, provider: ProviderBackend) -> Self: ...
    def with_toolset(self, tools: ToolSource) -> Self:
        """Add a toolset, a tool, a plain function, or a list of those."""

    def with_knowledge_database(self, database: DatabaseBackend) -> Self: ...
    def with_embedder(self, embedder: Embedder | None) -> Self:
        """Replace the default, a small ONNX model in process. `None` searches by text alone."""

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

    def info(self) -> ConversationInfo: ...
    def configure(self, **defaults: Unpack[DefaultsFields]) -> ConversationInfo:
        """Change the given defaults for later prompts. `None` clears one."""

    @overload
    def prompt(
        self, text: Prompt, *, output_type: type[T], **fields: Unpack[PromptFields]
    ) -> PromptResponse[T]:
        """Run a prompt until it completes or waits for a decision.

        Cancelling this call aborts the run. With an `idempotency_key` it only interrupts it, and a repeat of
        the key goes on.
        """

    @overload
    def prompt(
        self, text: Prompt, *, output_type: object = None, **fields: Unpack[PromptFields]
    ) -> PromptResponse:
        """Run a prompt until it completes or waits for a decision.

        Cancelling this call aborts the run. With an `idempotency_key` it only interrupts it, and a repeat of
        the key goes on.
        """

    def prompt_stream(
        self, text: Prompt, *, output_type: Any = None, **fields: Unpack[PromptFields]
    ) -> Generator[Event]:
        """Run a prompt and yield its events, ending with `RunEnd` or raising what `prompt` would.

        Cancelling the wait for an event stops the run as it does for `prompt`. Leaving the stream does not.
        """

    @overload
    def start(self, text: Prompt, *, output_type: type[T], **fields: Unpack[PromptFields]) -> Run[T]:
        """Store a prompt and return its run, which the agent carries on with."""

    @overload
    def start(self, text: Prompt, *, output_type: object = None, **fields: Unpack[PromptFields]) -> Run:
        """Store a prompt and return its run, which the agent carries on with."""

    @overload
    def get_run(self, id: str, *, output_type: type[T]) -> Run[T]:
        """Attach to a run or a queued prompt, in any process. This starts nothing."""

    @overload
    def get_run(self, id: str) -> Run:
        """Attach to a run or a queued prompt, in any process. This starts nothing."""

    @overload
    def resume(self, *, output_type: type[T]) -> PromptResponse[T] | Any:
        """Go on with the unfinished run, or else the next queued prompt. `None` if there is neither.

        After `resolve_notification` this gives the outcome of the decided run, even if a worker was quicker.
        """

    @overload
    def resume(self) -> PromptResponse | Any:
        """Go on with the unfinished run, or else the next queued prompt. `None` if there is neither.

        After `resolve_notification` this gives the outcome of the decided run, even if a worker was quicker.
        """

    def abort(self) -> None:
        """End the unfinished run, in whichever process it is, and withdraw what is pending."""

    def steer(self, text: str) -> str:
        """Queue a message for after the current tools, before the next model call. Returns its id."""

    def follow_up(self, text: str) -> str:
        """Queue a message for when the run would stop. Returns its id."""

    def enqueue(self, text: Prompt, *, output_type: Any = None, **fields: Unpack[PromptFields]) -> str:
        """Queue a prompt for a run of its own, and return that run's id. This only records.

        It is started by the agent that ends the run before it, by `resume`, or by a worker.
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
        """Record a decision, for `resume` or a worker to act on. `by` goes in the audit trail."""

    def list_approvals(self) -> list[RememberedApproval]:
        """The remembered approvals that apply here: this conversation's, its user's and its workspace's."""

    def revoke_approval(self, tool: str) -> None:
        """Make a tool ask again here, forgetting each approval that `list_approvals` shows for it."""

    def audit(self) -> list[AuditEntry]:
        """Every decision that was made in this conversation, oldest first. Undo removes none."""

    def history(self) -> list[Message]:
        """Every message, oldest first, with whole tool results. Compaction removes none; undo does."""

    def list_runs(self) -> list[RunInfo]:
        """The same history by run: each prompt with its answer, tool calls, usage and state."""

    def export(self, format: Literal["jsonl", "markdown"]) -> str:
        """The history as JSONL, with one message a line, or as a Markdown transcript."""

    def events(self, *, after: int | None = None) -> Generator[Event]:
        """Events from now on, until the handle closes. `after` first replays those beyond a position.

        Of a run in another process, only the stored events arrive: no deltas.
        """

    def notification_stream(self, *, after: int = 0, follow: bool = True) -> Generator[Notification]:
        """The stored notifications beyond a position, in order, and then new ones until the handle closes."""

    def compact(self, instructions: str | None = None) -> CompactionResult:
        """Summarise all but the latest exchange for later requests. History keeps every message."""

    def checkpoint(self, name: str | None = None) -> Checkpoint:
        """Name the point after the last finished run. Using a name again moves it."""

    def list_checkpoints(self) -> list[Checkpoint]:
        """Oldest first."""

    def restore(self, checkpoint: Checkpoint | str, *, files: bool = False) -> None:
        """Go to a checkpoint, given by itself, its name or its id. `redo` comes back."""

    def undo(self, *, files: bool = False) -> None:
        """Go back to before the last prompt."""

    def redo(self, *, files: bool = False) -> None:
        """Take back the last `undo` or `restore`, unless a prompt came since."""

    def fork(
        self, name: str | None = None, *, at: Checkpoint | Run | RunInfo | PromptResponse | str | None = None
    ) -> Conversation:
        """A new conversation that goes on from the last finished run, or from the run or checkpoint `at`.

        It shares the history without copying it, and outlives this one's deletion.
        """

    def read_file(self, path: str | Path) -> FileRead:
        """Read a file within the workspace's roots. A relative path starts at its `cwd`."""

    def close(self) -> None:
        """Close this handle, and end the conversation's background commands unless it is running.

        Nothing is deleted, and a run goes on, since the agent owns it.
        """

class Job(Generic[T]):
    """One start of a workflow. Dropping this handle, or cancelling `wait`, stops nothing."""

    @property
    def aio(self) -> AsyncJob[T]:
        """The async object behind this one, for async code. A handle may be awaited on any event loop."""

    @property
    def id(self) -> str: ...
    @property
    def name(self) -> str: ...
    def info(self) -> JobInfo:
        """Its status and its steps. This reads the job's whole log, and starts nothing."""

    def wait(self) -> T:
        """The workflow's result, or its exception, after any sleeps, signals and approvals.

        If this agent has the workflow, it takes the job up whenever that is due and nobody else does.
        """

    def signal(self, name: str, payload: Any = None, *, idempotency_key: str | None = None) -> bool:
        """Store a signal for one `flow.wait_for(name)`, now or later. A repeat of a key is dropped.

        Returns `False`, and stores nothing, if the job has completed or was cancelled.
        """

    def cancel(self) -> None:
        """End it for good, in whichever process it is, with its children and prompts."""

    def retry(self) -> None:
        """Go on with a job that has failed. Only what failed runs again, and `wait` gives the new outcome."""

    def events(self, *, after: int | None = None) -> Generator[JobEvent]:
        """What the job has stored, from its start or beyond a position, until `wait` would end."""

class Run(Generic[T]):
    """A run that the agent owns. Dropping this handle, or cancelling `wait`, does not stop it."""

    @property
    def aio(self) -> AsyncRun[T]:
        """The async object behind this one, for async code. A handle may be awaited on any event loop."""

    @property
    def id(self) -> str: ...
    def wait(self) -> PromptResponse[T]:
        """The response once the run completes or waits for a decision, or the error that stopped it.

        A run that has all its decisions is waited for if a worker is there to take it up.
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

    def info(self) -> WorkspaceInfo: ...
    def conversation(
        self, name: str, *, user: str | None = None, **defaults: Unpack[DefaultsFields]
    ) -> Conversation:
        """Get the conversation with this name, or create it.

        If it is not `user`'s, or is stored with other defaults than those given: `ConflictError`.
        """

    def find_conversation(self, name: str, *, user: str | None = None) -> Conversation | None:
        """As `conversation`, but `None` if there is none with this name."""

    def new_conversation(
        self,
        name: str | NewConversation | None = None,
        *,
        messages: Iterable[Message | Mapping[str, Any] | str] | None = None,
        **fields: Unpack[ConversationFields],
    ) -> Conversation:
        """Create a conversation. A name that is taken raises `ConflictError`.

        `messages` is a history to start from, as `history` or `export("jsonl")` gives it, or as dicts.
        """

    def get_conversation(self, id: str) -> Conversation: ...
    def conversation_info(self, id: str) -> ConversationInfo: ...
    def list_conversations(
        self, *, user: str | None = None, limit: int | None = None, after: str | None = None
    ) -> list[ConversationInfo]:
        """Oldest first. To page, pass a `limit`, and the last id that was seen as `after`."""

    def delete_conversation(self, id: str) -> ErasureReport:
        """Delete a conversation that neither runs nor waits, with its knowledge. Its forks live on."""

    def start_workflow(
        self, function: Callable[[Flow, *Args], Awaitable[T]], /, *args: *Args, name: str | None = None
    ) -> Job[T]:
        """Start a job, or attach to the one with this name and resume it.

        If that was started with other arguments, or is of another workflow: `ConflictError`.
        """

    def get_job(self, name: str) -> Job:
        """The job with this name, or with this id. This starts nothing."""

    def list_jobs(self, *, limit: int | None = None, after: str | None = None) -> list[JobInfo]:
        """Oldest first, without their steps. To page, pass a `limit`, and the last id seen as `after`."""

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
            since: A `datetime`, or seconds since the epoch.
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
        trigger: Trigger,
        action: RoutineAction,
        conversation: str | None = None,
        cooldown: float = 0,
        overlap: Overlap | None = None,
        missed: Missed = "once",
    ) -> RoutineInfo:
        """Store a routine for workers to run, or update the one with this name.

        Args:
            conversation: The name of the conversation that it acts in. By default `routine:NAME`.
            cooldown: Seconds after a firing in which further ones are skipped.
            overlap: What to do while its previous run has not ended. Schedules skip, and events queue.
            missed: Whether the due times that no worker saw fire once between them, or not at all.
        """

    def list_routines(self) -> list[RoutineInfo]:
        """Ordered by name."""

    def pause_routine(self, name: str) -> RoutineInfo:
        """Ignore its due times and events from now on. What it has already queued still runs."""

    def resume_routine(self, name: str) -> RoutineInfo:
        """Go on from the next due time. Those of the pause are not made up for."""

    def delete_routine(self, name: str) -> None:
        """Delete a routine and its list of runs. Its conversation stays."""

    def fire_routine(self, name: str) -> RoutineRun:
        """Fire a routine now, even if it is paused, cooling down or running. Its schedule stays as it is."""

    def emit_event(
        self, name: str, payload: Any = None, *, idempotency_key: str | None = None
    ) -> list[RoutineRun]:
        """Fire each routine that has the trigger `Event(name)`, and return what came of each.

        A repeat with the same key fires only those that the first call did not reach.
        """

    def list_routine_runs(self, name: str, *, limit: int = 100) -> list[RoutineRun]:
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

    Args:
        location: A folder, `":memory:"`, or a `postgresql://` URL.
        model: `"provider/model"`, or `"local"` to have an Ollama and a model set up.
        tools: Functions, tools and toolsets.
        skills: Folders of `SKILL.md` folders, listed in the system prompt and read on demand.
        provider: Replaces the providers that come from the environment.
        embedder: `"ollama/NAME"`, `"openai/NAME"`, an `Embedder`, or `None` for text search alone.
        knowledge: Where the search index lives: a folder, or an `s3://` or `postgresql://` URL. By default,
            beside the state.
        runtime: `"custom"` for the kit's own loop, `"codex"`, `"opencode"`, or the config of one of them.
    """
