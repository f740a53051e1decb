"""The conversation handle, and that of one of its runs."""

import asyncio
import mimetypes
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from pathlib import Path
from typing import Any, Generic, Literal, Unpack, overload

from _kit_core.errors import ClosedError
from agents_kit._api.handle import Handle, Target, checked_position, journal_of, on_any_loop, request_of
from agents_kit._files.confined import read_confined
from agents_kit._reports.traces import traces_of
from agents_kit._runs.branching import Branching
from agents_kit._runs.reading import RunReader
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

Prompt = str | PromptRequest


@on_any_loop
class Run(Generic[T]):
    """A run that the agent owns. Dropping this handle, or cancelling `wait`, does not stop it."""

    def __init__(self, target: Target, ref: RunRef) -> None:
        self._target = target
        self._ref = ref

    @property
    def id(self) -> str:
        return self._ref.id

    def __repr__(self) -> str:
        return f"<Run {self.id}>"

    async def wait(self) -> "PromptResponse[T]":
        """The response once the run completes or waits for a decision, or the error that stopped it.

        A run that has all its decisions is waited for if a worker is there to take it up.
        """
        if self._target.runs.lifecycle.inherited:  # A forked child has no copy of the run's task.
            self._target.require_open()
        return await self._target.runs.wait(self._ref)

    async def events(self, *, after: int | None = None) -> AsyncGenerator[Event, None]:
        """The run's events from its start, or beyond a position, in any process. Leaving stops nothing.

        The last one, where `wait` would return or raise, is the only `RunEnd` or `RunFailed`. A reply that is
        under way is given from its `MessageStart`, which replaces any unfinished text that the reader holds.
        """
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
        await self._journal.refresh()
        return self._journal.info

    async def configure(self, **defaults: Unpack[DefaultsFields]) -> ConversationInfo:
        """Change the given defaults for later prompts. `None` clears one."""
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
        """
        return await self._runs.prompt(self._journal, request_of(PromptRequest, text, fields, "text"))

    async def prompt_stream(
        self, text: Prompt, *, output_type: Any = None, **fields: Unpack[PromptFields]
    ) -> AsyncGenerator[Event, None]:
        """Run a prompt and yield its events, ending with `RunEnd` or raising what `prompt` would.

        Cancelling the wait for an event stops the run as it does for `prompt`. Leaving the stream does not.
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
        """Store a prompt and return its run, which the agent carries on with."""
        return Run(
            self._target,
            await self._runs.start(self._journal, request_of(PromptRequest, text, fields, "text")),
        )

    @overload
    async def get_run(self, id: str, *, output_type: type[T]) -> Run[T]: ...
    @overload
    async def get_run(self, id: str) -> Run: ...
    async def get_run(self, id: str, *, output_type: Any = None) -> Run:
        """Attach to a run or a queued prompt, in any process. This starts nothing."""
        return Run(self._target, await self._runs.attach(self._journal, id, output_type))

    # `| Any` stands for None, as in typeshed: a caller who has just decided knows that there is a run.
    @overload
    async def resume(self, *, output_type: type[T]) -> "PromptResponse[T] | Any": ...
    @overload
    async def resume(self) -> PromptResponse | Any: ...
    async def resume(self, *, output_type: Any = None) -> PromptResponse | None:
        """Go on with the unfinished run, or else the next queued prompt. `None` if there is neither.

        After `resolve_notification` this gives the outcome of the decided run, even if a worker was quicker.
        """
        return await self._runs.resume(self._journal, output_type)

    async def abort(self) -> None:
        """End the unfinished run, in whichever process it is, and withdraw what is pending."""
        await self._runs.abort(self._journal)
        await self._wake_job()

    async def steer(self, text: str) -> str:
        """Queue a message for after the current tools, before the next model call. Returns its id."""
        return await self._runs.queue_message(self._journal, "steer", text)

    async def follow_up(self, text: str) -> str:
        """Queue a message for when the run would stop. Returns its id."""
        return await self._runs.queue_message(self._journal, "follow_up", text)

    async def enqueue(self, text: Prompt, *, output_type: Any = None, **fields: Unpack[PromptFields]) -> str:
        """Queue a prompt for a run of its own, and return that run's id. This only records.

        It is started by the agent that ends the run before it, by `resume`, or by a worker.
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
        """Record a decision, for `resume` or a worker to act on. `by` goes in the audit trail."""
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
        """The same history by run: each prompt with its answer, tool calls, usage and state."""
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
        """The stored notifications beyond a position, in order, and then new ones until the handle closes."""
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
        """Summarise all but the latest exchange for later requests. History keeps every message."""
        return await self._runs.compact(self._journal, instructions)

    async def checkpoint(self, name: str | None = None) -> Checkpoint:
        """Name the point after the last finished run. Using a name again moves it."""
        return await Branching(self._runs, self._journal).checkpoint(name)

    async def list_checkpoints(self) -> list[Checkpoint]:
        """Oldest first."""
        await self._journal.refresh()
        return await self._journal.belongings.checkpoints()

    async def restore(self, checkpoint: Checkpoint | str, *, files: bool = False) -> None:
        """Go to a checkpoint, given by itself, its name or its id. `redo` comes back."""
        await Branching(self._runs, self._journal).restore(checkpoint, files)

    async def undo(self, *, files: bool = False) -> None:
        """Go back to before the last prompt."""
        await Branching(self._runs, self._journal).undo(files)

    async def redo(self, *, files: bool = False) -> None:
        """Take back the last `undo` or `restore`, unless a prompt came since."""
        await Branching(self._runs, self._journal).redo(files)

    async def fork(
        self, name: str | None = None, *, at: Checkpoint | Run | RunInfo | PromptResponse | str | None = None
    ) -> "Conversation":
        """A new conversation that goes on from the last finished run, or from the run or checkpoint `at`.

        It shares the history without copying it, and outlives this one's deletion.
        """
        if isinstance(at, Run | RunInfo | PromptResponse):
            at = at.run_id if isinstance(at, PromptResponse) else at.id
        journal, workspace = await Branching(self._runs, self._journal).fork(name, at), self._target.parent
        assert workspace
        return Conversation(await workspace.below(journal))

    async def read_file(self, path: str | Path) -> FileRead:
        """Read a file within the workspace's roots. A relative path starts at its `cwd`."""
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

    async def _wake_job(self) -> None:
        if (jobs := self._target.jobs.loaded) and self._target.journal:
            await jobs.pass_on_decision(self._target.journal)


def _request(text: Prompt, output_type: Any, fields: PromptFields) -> PromptRequest:
    typed = {} if output_type is None else {"output_type": output_type}
    return request_of(PromptRequest, text, {**fields, **typed}, "text")


def _read_file(context: WorkspaceContext, private_paths: tuple[Path, ...], path: str | Path) -> FileRead:
    data = read_confined(context, private_paths, path)
    try:
        text = data.decode()
    except UnicodeDecodeError:
        text = None
    return FileRead(path=str(path), data=data, text=text, media_type=mimetypes.guess_type(Path(path).name)[0])
