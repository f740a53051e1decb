"""The conversation handle, and that of one of its runs."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, Unpack, overload

from _kit_core.errors import ClosedError
from agents_kit._api.handle import Handle, Target, checked_position, journal_of, on_any_loop, request_of
from agents_kit._runs.runs import RunRef
from agents_kit._store.journal import Journal
from agents_kit._store.paths import read_forward, replay
from agents_kit._store.request_log import read_tracebacks
from agents_kit._values.conversations import (
    AuditEntry,
    Checkpoint,
    CompactionResult,
    ConversationInfo,
    FileRead,
    Notification,
)
from agents_kit._values.decisions import Decision, Interaction, RememberedApproval
from agents_kit._values.prompts import DefaultsFields, PromptFields, PromptRequest, QueuedMessage
from agents_kit._values.requests import RecordedRequest
from agents_kit._values.runs import PromptResponse, RunInfo, T
from agents_kit._values.workspaces import Defaults, WorkspaceContext
from agents_kit.events import Event
from agents_kit.journal._announce import audit_entry_of, notification_of
from agents_kit.journal._history import messages_of
from providers_kit import Message

if TYPE_CHECKING:
    from agents_kit._runs.branching import Branching

Prompt = str | PromptRequest


@on_any_loop
class Run(Generic[T]):
    """One prompt and the work that answers it. Get one from `Conversation.start` or `get_run`.

    The agent carries it out, so dropping this handle, or cancelling `wait`, does not stop it.
    """

    def __init__(self, target: Target, ref: RunRef) -> None:
        self._target = target
        self._ref = ref

    @property
    def id(self) -> str:
        """What `Conversation.get_run` takes to find this run again, in any process."""
        return self._ref.id

    def __repr__(self) -> str:
        return f"<Run {self.id}>"

    async def wait(self) -> "PromptResponse[T]":
        """Wait until the run completes or needs a decision, and return its response.

        If it stops in any other way, this raises its error, as `Conversation.prompt` does. A run that has all
        its decisions is waited for if a worker is there to take it up.
        """
        if self._target.runs.lifecycle.inherited:  # A forked child has no copy of the run's task.
            self._target.require_open()
        return await self._target.runs.wait(self._ref)

    async def events(self, *, after: int | None = None) -> AsyncGenerator[Event, None]:
        """The run's events from its start, or beyond a position, in any process. Leaving stops nothing.

        The last one, where `wait` would return or raise, is the only `RunEnd` or `RunFailed`. A reply that is
        under way is given from its `MessageStart`, which replaces any unfinished text that the reader holds.
        """
        from agents_kit._runs.reading import RunReader

        start = 0 if after is None else checked_position(after)
        async with aclosing(RunReader(self._target.runs, self._ref, start).events()) as events:
            async for event in events:
                yield event

    async def requests(self) -> list[RecordedRequest]:
        """What the provider was handed for each model call so far, failed ones and summaries included.

        Each equals the `ModelRequest` that was sent, except in the fields that its `unknown` names.
        """
        self._target.runs.lifecycle.require_open()
        return await self._ref.journal.requests_of(self.id)


@on_any_loop
class Conversation(Handle):
    """A durable exchange with the model. Every step is stored before the next one starts.

    With `files=True`, `undo`, `redo` and `restore` also move the files that `write` and `edit` changed. If
    someone else has changed one since, that raises `ConflictError` and nothing moves. No other effect of a
    tool is taken back.
    """

    async def info(self) -> ConversationInfo:
        """The conversation's name, user and defaults, as they are stored now."""
        await self._journal.refresh()
        return self._journal.info

    async def configure(self, **defaults: Unpack[DefaultsFields]) -> ConversationInfo:
        """Change the given defaults for later prompts, and return the conversation as it then is.

        Args:
            **defaults: The fields of `Defaults`. `None` clears one.
        """
        await self._journal.configure(Defaults(**defaults))
        return await self.info()

    @overload
    async def prompt(
        self, text: Prompt, *, output_type: type[T], **fields: Unpack[PromptFields]
    ) -> "PromptResponse[T]": ...
    @overload
    async def prompt(
        self, text: Prompt, *, output_type: object = None, **fields: Unpack[PromptFields]
    ) -> PromptResponse: ...
    async def prompt(self, text: Prompt, **fields: Any) -> PromptResponse:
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
        return await self._runs.prompt(self._journal, request_of(PromptRequest, text, fields, "text"))

    async def prompt_stream(
        self, text: Prompt, *, output_type: Any = None, **fields: Unpack[PromptFields]
    ) -> AsyncGenerator[Event, None]:
        """Run a prompt and yield its events, ending with `RunEnd` or raising what `prompt` would.

        Cancelling the wait for an event stops the run as it does for `prompt`. Leaving the stream does not.

        It takes the arguments of `prompt`.
        """
        async with aclosing(self._runs.stream(self._journal, _request(text, output_type, fields))) as events:
            async for event in events:
                yield event

    @overload
    async def start(
        self, text: Prompt, *, output_type: type[T], **fields: Unpack[PromptFields]
    ) -> Run[T]: ...
    @overload
    async def start(
        self, text: Prompt, *, output_type: object = None, **fields: Unpack[PromptFields]
    ) -> Run: ...
    async def start(self, text: Prompt, **fields: Any) -> Run:
        """Store a prompt and return its run at once, while the agent carries it out.

        It takes the arguments of `prompt`, and raises `BusyError` as that does.
        """
        return Run(
            self._target,
            await self._runs.start(self._journal, request_of(PromptRequest, text, fields, "text")),
        )

    @overload
    async def get_run(self, id: str, *, output_type: type[T]) -> Run[T]: ...
    @overload
    async def get_run(self, id: str) -> Run: ...
    async def get_run(self, id: str, *, output_type: Any = None) -> Run:
        """Attach to a run or a queued prompt by its id, in any process. This starts nothing.

        Pass the prompt's `output_type` again to get `structured` as that type, and not as plain JSON.

        Raises:
            NotFoundError: The conversation has no such run or queued prompt.
        """
        return Run(self._target, await self._runs.attach(self._journal, id, output_type))

    # `| Any` stands for None, as in typeshed: a caller who has just decided knows that there is a run.
    @overload
    async def resume(self, *, output_type: type[T]) -> "PromptResponse[T] | Any": ...
    @overload
    async def resume(self) -> PromptResponse | Any: ...
    async def resume(self, *, output_type: Any = None) -> PromptResponse | None:
        """Go on with the unfinished run, or else start the next queued prompt, and wait as `prompt` does.

        It returns `None` if there is neither. After `resolve_notification` it gives the outcome of the
        decided run, even if a worker was quicker. Pass the prompt's `output_type` again to get `structured`
        as that type, and not as plain JSON.
        """
        return await self._runs.resume(self._journal, output_type)

    async def abort(self) -> None:
        """End the unfinished run for good, in whichever process it is, and withdraw its pending interactions.

        The conversation's background commands end too. Queued messages stay.
        """
        await self._runs.abort(self._journal)
        await self._wake_job()

    async def steer(self, text: str) -> str:
        """Queue a message that the model sees after the current tools, before its next call.

        It returns an id for `withdraw`, and raises `LimitError` if `queue_limit` messages already wait.
        """
        return await self._runs.queue_message(self._journal, "steer", text)

    async def follow_up(self, text: str) -> str:
        """Queue a message that the model sees when the run would otherwise end with its answer.

        It returns an id for `withdraw`, and raises `LimitError` if `queue_limit` messages already wait.
        """
        return await self._runs.queue_message(self._journal, "follow_up", text)

    async def enqueue(self, text: Prompt, *, output_type: Any = None, **fields: Unpack[PromptFields]) -> str:
        """Queue a prompt for a run of its own, and return that run's id. This starts nothing.

        It is started by the agent that ends the run before it, by `resume`, or by a worker. It takes the
        arguments of `prompt`, and raises `LimitError` if `queue_limit` messages already wait.
        """
        return await self._runs.enqueue(self._journal, _request(text, output_type, fields))

    async def queued(self) -> list[QueuedMessage]:
        """The messages that wait for their turn, oldest first."""
        return list((await self._journal.refresh()).queue.values())

    async def withdraw(self, id: str) -> None:
        """Take back a queued message. One that was already delivered raises `NotFoundError`."""
        await self._runs.withdraw(self._journal, id)

    async def clear_queue(self) -> list[QueuedMessage]:
        """Take back every queued message at once, and return them."""
        return await self._runs.clear_queue(self._journal)

    async def pending(self) -> list[Interaction]:
        """The approvals and questions that the run waits for."""
        run = (await self._journal.refresh()).run
        return run.pending if run else []

    async def resolve_notification(self, id: str, decision: Decision, *, by: str = "user") -> None:
        """Record a decision on an approval or a question, for `resume` or a worker to act on.

        Args:
            id: The `id` of an interaction from `pending`.
            by: Who decides, for the audit trail and for a rule's `approvers`.

        Raises:
            NotFoundError: The conversation has no such interaction.
            ConflictError: It was already decided or withdrawn.
            InvalidInputError: The decision does not fit the interaction, or `by` may not decide it.
        """
        await self._runs.decide(self._journal, id, decision, by)
        await self._wake_job()

    async def list_approvals(self) -> list[RememberedApproval]:
        """The remembered approvals that apply here: this conversation's, its user's and its workspace's."""
        return await self._journal.approvals.all()

    async def revoke_approval(self, tool: str) -> None:
        """Make a tool ask again here, forgetting each approval that `list_approvals` shows for it."""
        await self._journal.approvals.revoke(tool)

    async def audit(self) -> list[AuditEntry]:
        """Every decision that was made in this conversation, oldest first. Undo removes none."""
        head = (await self._journal.refresh()).head
        return [
            entry
            async for placed, state in replay(self._runs.store.state, self.id, 0, head)
            if state.run and (entry := audit_entry_of(placed.record, state.run))
        ]

    async def history(self) -> list[Message]:
        """Every message, oldest first, with whole tool results. Compaction removes none; undo does."""
        return await self._journal.with_files(messages_of(await self._journal.path()))

    async def list_runs(self) -> list[RunInfo]:
        """The history by run, oldest first: each prompt with its answer, tool calls, usage and status."""
        from agents_kit._reports.traces import traces_of

        runs, journal = self._runs, self._journal
        path = await journal.path()
        tracebacks = await read_tracebacks(runs.store.state, path)
        return [trace.info(self.id, tracebacks) for trace in await traces_of(runs, journal.info, path)]

    async def export(self, format: Literal["jsonl", "markdown"]) -> str:
        """The history as JSONL, with one message a line, or as a Markdown transcript."""
        from agents_kit._reports.export import export

        return await export(self._runs, self._journal, format)

    async def events(self, *, after: int | None = None) -> AsyncGenerator[Event, None]:
        """Events from now on, until the handle closes. `after` first replays those beyond a position.

        Of a run in another process, only the stored events arrive: no deltas.
        """
        start = None if after is None else checked_position(after)
        async with aclosing(self._runs.follow(self._journal, start, self._target.require_open)) as events:
            async for event in events:
                yield event

    async def notification_stream(
        self, *, after: int = 0, follow: bool = True
    ) -> AsyncGenerator[Notification, None]:
        """Yield the stored notifications in order, and then new ones until the handle closes.

        Args:
            after: Skip those up to this `position`.
            follow: With `False`, end after those that are stored already.
        """
        store, position = self._runs.store.state, checked_position(after)
        with suppress(ClosedError), self._runs.store.followers.following(self._journal) as follower:
            await self._journal.refresh()
            while True:
                if self._journal.state.head > position:
                    async for placed in read_forward(store, self.id, position):
                        position = placed.position
                        if notification := notification_of(placed):
                            pending = (
                                bool(notification.interaction)
                                and notification.interaction in await self.pending()
                            )
                            yield (
                                notification.model_copy(update={"pending": True}) if pending else notification
                            )
                if not follow:
                    return
                self._target.require_open()
                await follower.wait()

    async def compact(self, instructions: str | None = None) -> CompactionResult:
        """Summarise all but the latest exchange for later requests. `history` keeps every message.

        Args:
            instructions: What the summary should keep or stress.

        Raises:
            BusyError: A run is in progress or waits for a decision.
            ConflictError: A prompt or an undo came while the summary was being written.
        """
        return await self._runs.compact(self._journal, instructions)

    async def checkpoint(self, name: str | None = None) -> Checkpoint:
        """Name the point after the last finished run, for `restore` and `fork`.

        Using a name again moves it.
        """
        return await self._branching.checkpoint(name)

    async def list_checkpoints(self) -> list[Checkpoint]:
        """List the conversation's checkpoints, oldest first."""
        await self._journal.refresh()
        return await self._journal.belongings.checkpoints()

    async def restore(self, checkpoint: Checkpoint | str, *, files: bool = False) -> None:
        """Go to a checkpoint, given as itself, its name or its id. `redo` comes back.

        With `files`, the files that `write` and `edit` changed move too. An unknown checkpoint raises
        `NotFoundError`.
        """
        await self._branching.restore(checkpoint, files)

    async def undo(self, *, files: bool = False) -> None:
        """Go back to before the last prompt. Nothing is erased, and `redo` comes back.

        With `files`, the files that `write` and `edit` changed move too. If there is no prompt to undo, it
        raises `InvalidStateError`.
        """
        await self._branching.undo(files)

    async def redo(self, *, files: bool = False) -> None:
        """Take back the last `undo` or `restore`.

        With `files`, the files that `write` and `edit` changed move too. If there was neither since the last
        prompt, it raises `InvalidStateError`.
        """
        await self._branching.redo(files)

    async def fork(
        self, name: str | None = None, *, at: Checkpoint | Run | RunInfo | PromptResponse | str | None = None
    ) -> "Conversation":
        """A new conversation that goes on from the last finished run, or from the run or checkpoint `at`.

        It shares the history without copying it, and outlives this one's deletion.

        Raises:
            ConflictError: The name is taken.
            NotFoundError: The history has no such run or checkpoint.
            BusyError: The run `at` has not ended.
        """
        if isinstance(at, Run | RunInfo | PromptResponse):
            at = at.run_id if isinstance(at, PromptResponse) else at.id
        journal, workspace = await self._branching.fork(name, at), self._target.parent
        assert workspace
        return Conversation(await workspace.below(journal))

    async def read_file(self, path: str | Path) -> FileRead:
        """Read a file within the workspace's roots. A relative path starts at its `cwd`.

        Raises:
            NotFoundError: There is no such file.
            InvalidInputError: The path leads outside the roots, or is not that of a plain file.
            InvalidConfigError: The workspace has no folder.
            LimitError: The file has more than 64 MiB.
        """
        context = (await self._journal.workspace()).value.context
        return await asyncio.to_thread(_read_file, context, self._runs.env.private_paths, path)

    async def close(self) -> None:
        """Close this handle, and end the conversation's background commands unless it is running.

        Nothing is deleted, and a run goes on, since the agent owns it.
        """
        await self._target.close()

    @property
    def _journal(self) -> Journal:
        return journal_of(self)

    @property
    def _branching(self) -> "Branching":
        from agents_kit._runs.branching import Branching

        return Branching(self._runs, self._journal)

    async def _wake_job(self) -> None:
        if (jobs := self._target.jobs.loaded) and self._target.journal:
            await jobs.pass_on_decision(self._target.journal)


def _request(text: Prompt, output_type: Any, fields: PromptFields) -> PromptRequest:
    typed = {} if output_type is None else {"output_type": output_type}
    return request_of(PromptRequest, text, {**fields, **typed}, "text")


def _read_file(context: WorkspaceContext, private_paths: tuple[Path, ...], path: str | Path) -> FileRead:
    import mimetypes

    from agents_kit._files.confined import read_confined

    data = read_confined(context, private_paths, path)
    try:
        text = data.decode()
    except UnicodeDecodeError:
        text = None
    return FileRead(path=str(path), data=data, text=text, media_type=mimetypes.guess_type(Path(path).name)[0])
