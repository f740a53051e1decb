"""A run while this process holds its lease: fenced commits, and what is stored when it stops early."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any, NamedTuple

from _kit_core.errors import (
    AbortedError,
    ClosedError,
    ConflictError,
    DeadlineError,
    IntegrationError,
    KitError,
    LimitError,
)
from _kit_core.tasks import Deadline, finish
from agents_kit._calling.tool import Tool, ToolHealth
from agents_kit._runs.deltas import Delta, event_of, merged
from agents_kit._runs.env import RunEnv
from agents_kit._runs.guardrails import Guardrails
from agents_kit._runs.lifecycle import Lifecycle
from agents_kit._runs.metering import Limits, Meter, is_spend
from agents_kit._runs.setup import Setup
from agents_kit._runs.stopping import partial_reply, storable
from agents_kit._store.agent_store import AgentStore
from agents_kit._store.drafts import DraftWriter
from agents_kit._store.journal import Journal, Plan
from agents_kit._telemetry import traced
from agents_kit._values.knowledge import KnowledgePolicy, searched_scopes
from agents_kit._values.prompts import PromptRequest
from agents_kit._values.runs import Ending, PromptResponse, TracedRun, failure_of
from agents_kit.events import Event, MessageStart
from agents_kit.journal._records import (
    Notified,
    Record,
    Replied,
    Retrieved,
    RunEnded,
    RunPaused,
    Spent,
    ToolFinished,
    ToolStarted,
)
from agents_kit.journal._state import CallState, RunState
from agents_kit.journal._steps import closing_records
from providers_kit import AssistantMessage, TextDelta, Usage
from storage_kit import Batch

_MAX_NOTES_PER_COMMIT = 20
_FRESH_SECONDS = 0.1
"""For how long after its admission a run does without reading its journal."""

logger = logging.getLogger("agents_kit")


class Parent(NamedTuple):
    """The run that delegated a task, and the tools that it gave for it."""

    run: "Execution"
    tools: Mapping[str, Tool]


def aborted() -> AbortedError:
    return AbortedError("The run was aborted.", "Send a new prompt to go on.")


def interrupted() -> ClosedError:
    return ClosedError(
        "The agent stopped before the run ended.", "Open it and call resume() to finish the run."
    )


Drive = Callable[["Execution"], Awaitable[None]]
RunChild = Callable[[Journal, PromptRequest, Parent], Awaitable[PromptResponse]]
"""Runs a delegated task in its own conversation, until it completes or waits."""


class Execution:
    def __init__(
        self,
        journal: Journal,
        setup: Setup,
        *,
        env: RunEnv,
        store: AgentStore,
        lifecycle: Lifecycle,
        parent: Parent | None,
        output_type: Callable[[RunState], Any],
        run_child: RunChild,
    ) -> None:
        assert journal.state.run
        self.journal, self.state, self.setup = journal, journal.state.run, setup
        self.env, self.store, self.lifecycle = env, store, lifecycle
        self.parent, self.run_child = parent, run_child
        limits = parent.run.meter.limits if parent else Limits(store, journal, setup, self.state)
        self.meter: Meter = Meter(env.prices, store, journal, limits)
        self.tool_health = env.tool_health
        if setup.settings.serving:  # A trial must neither withhold a tool from real runs, nor lack one.
            never = env.config.repair.model_copy(update={"max_tool_failures": None})
            self.tool_health = ToolHealth((), never, env.redact, lifecycle.spawn)
        self.done = asyncio.Event()
        self._output_type = output_type
        self._error: KitError | None = None
        self._deltas: list[Delta] = []
        self._draft: DraftWriter | None = None
        """Set while a reader in another process follows the reply."""
        self._drafting: asyncio.Task[None] | None = None
        self._unlaunched: set[str] = set()
        """Calls that are stored as started, but certainly have not run."""
        self._unsaved: dict[str, ToolFinished] = {}
        """Results on their way to the store, which an abort must not turn into unknown outcomes."""
        self._notes: list[Record] = []
        self._lease = self.state.lease
        self._admitted_at = time.monotonic()
        self._overdue: DeadlineError | None = None
        self._driver: asyncio.Task[Any] | None = None
        self._deadline = Deadline()
        """Passes when the run is stopped, so that storing its end does not wait for a silent store."""

    @property
    def error(self) -> KitError | None:
        """Why this execution stopped early."""
        return self._error

    @property
    def root(self) -> "Execution":
        return self.parent.run.root if self.parent else self

    @property
    def is_resumable(self) -> bool:
        """Whether `resume` on its own conversation would go on with it."""
        return self.parent is None

    @property
    def output_type(self) -> Any:
        return self._output_type(self.state)

    @property
    def is_ending(self) -> bool:
        """Whether it was stopped for good, and not so that it can be resumed."""
        return self.error is not None and self._ending_of(self.error) is not None

    @property
    def holds_lease(self) -> bool:
        state = self.state
        return self.journal.state.run is state and state.status == "running" and state.lease == self._lease

    async def catch_up(self) -> None:
        """Hear of a new budget or an erasure that came during a wait for a slot or for deps."""
        if time.monotonic() - self._admitted_at >= _FRESH_SECONDS:
            await self.journal.refresh()

    def emit(self, kind: Callable[..., Event], **fields: Any) -> None:
        """Announce work in flight. The event is made only if someone listens."""
        if self.is_followed:
            event = kind(conversation_id=self.journal.id, run_id=self.state.id, **fields)
            self.journal.emit(event)
            if self._draft:
                self._draft.add(event)

    @property
    def is_followed(self) -> bool:
        return self.journal.observed or self._draft is not None

    def share_draft(self, so_far: Iterable[Event]) -> None:
        """Write the events of work in flight to the store, until the next reply is there."""
        if self._draft:
            self._draft.bell.ring()
        elif self.holds_lease and not self.error:
            self._draft = DraftWriter(self.journal, self.state, so_far)
            self._drafting = self.lifecycle.spawn(self._draft.keep_writing(), f"draft of {self.state.id}")

    def _end_draft(self) -> None:
        if self._drafting:
            self._drafting.cancel()
        self._draft = self._drafting = None

    async def call_hook(self, hook: Callable[..., Any], *arguments: Any) -> Any:
        return await self.env.threads.call(hook, self.setup.hook_context(self.state.id), *arguments)

    @property
    def guardrails(self) -> Guardrails:
        return Guardrails(self.env, self.setup.hook_context(self.state.id))

    @property
    def partial_text(self) -> str:
        """What the model has written of a reply that is not stored yet. A run that is ended keeps it."""
        return "".join(delta.text for delta in self._deltas if isinstance(delta, TextDelta))

    def deltas_so_far(self) -> list[Event]:
        place: dict[str, Any] = {"conversation_id": self.journal.id, "run_id": self.state.id}
        deltas = merged(event_of(delta, **place) for delta in self._deltas)
        return [MessageStart(**place), *deltas] if deltas else []

    def add_delta(self, delta: Delta) -> None:
        self._deltas.append(delta)
        if self.is_followed:
            self.emit(event_of, delta=delta)

    def drop_text(self, keep: int = 0) -> None:
        self._deltas = [TextDelta(self.partial_text[:keep])] if keep else []

    def note(self, *records: Record) -> None:
        """Let records ride along with the next commit."""
        self._notes += records

    def note_progress(self, record: Notified) -> None:
        self._notes[_MAX_NOTES_PER_COMMIT - 1 :] = [record]  # In a flood, the latest replaces the last.

    def note_usage(self, usage: Usage | None) -> None:
        """Count tokens that no stored reply accounts for."""
        if usage and is_spend(usage):
            self.note(Spent(usage=usage))

    def note_unsaved_usage(self) -> None:
        """Count every call since the last commit as one that leaves no reply."""
        self._notes = self._notes_with_unsaved_usage()

    def _notes_with_unsaved_usage(self) -> list[Record]:
        others = (note for note in self._notes if not isinstance(note, Spent))
        return [*others, *(Spent(usage=usage) for usage in self.meter.unsaved)]

    async def add_passages(self, default_budget: int) -> None:
        """Store the knowledge passages that go with the user's latest words."""
        settings = self.setup.settings
        budget = default_budget if settings.knowledge_budget is None else settings.knowledge_budget
        policy = settings.knowledge_policy or KnowledgePolicy.DEFAULT
        wanted = searched_scopes(policy, self.setup.user)
        if (query := self.state.unsearched) and budget and wanted and await self.store.catalog.in_use():
            visible = self.store.scopes_of(self.root.journal.info)
            scopes = {scope: id for scope, id in visible.items() if scope in wanted}
            metadata = policy.metadata or {}
            if hits := await self.env.knowledge.get().retrieve(
                scopes, query, self.journal.state.earlier_prompts(), metadata=metadata, budget_tokens=budget
            ):
                await self.commit(Retrieved(hits=tuple(hits)))

    async def commit(self, *records: Record, only_if: Callable[[], bool] | None = None) -> None:
        """Append records as the lease's holder. `only_if` is asked again if others appended first."""

        async def plan(batch: Batch) -> Sequence[Record]:
            return records if only_if is None or only_if() else ()

        await self.transact(plan)

    async def transact(self, plan: Plan) -> None:
        notes, self._notes = self._notes, []

        async def fenced(batch: Batch) -> Sequence[Record]:
            if self.error or not self.holds_lease:
                raise self.error or self._overtaken()
            if self.parent:
                await self.parent.run.extend_fence(batch)
            await self.meter.add_to(batch)
            records = [*notes, *await plan(batch)]
            if self._draft:
                self._draft.end_with(batch, records)
            return records

        await self.journal.append(fenced, refresh=False)
        self.meter.confirm()
        if self._draft and not self._draft.is_current:
            self._end_draft()

    async def commit_reply(
        self, reply: AssistantMessage, starts: Sequence[ToolStarted], *, is_final: bool
    ) -> None:
        """Store a reply, and in the same commit the starts of calls that have yet to be launched.

        A final one ends the run in that commit, unless a message is queued or a listener may yet send one.
        """
        replied = Replied(message=reply)  # Dated now, and not after a wait for the journal.

        async def plan(batch: Batch) -> Sequence[Record]:
            if is_final and not self.journal.state.queue and not self.is_followed:
                return replied, RunEnded(status="completed")
            return replied, *starts

        self._unlaunched = {start.call_id for start in starts}
        await self.transact(plan)
        self.drop_text()

    async def commit_start(self, call: CallState, records: Sequence[Record]) -> None:
        """Store that a call starts. If an earlier try may have had its effect, it never counts as not run."""
        if call.unlaunched or call.suspended or not call.started:
            self.mark_unlaunched(call.call.id)
        await self.commit(*records)

    def mark_unlaunched(self, call_id: str) -> None:
        """Note that a call which is stored as started has not run."""
        self._unlaunched.add(call_id)

    def is_unlaunched(self, call_id: str) -> bool:
        return call_id in self._unlaunched

    def mark_launched(self, call_id: str) -> None:
        """From now until its result is kept, the outcome of a call is unknown if the run stops."""
        self._unlaunched.discard(call_id)

    def keep_result(self, finished: ToolFinished) -> None:
        """What to store for a call if the run stops before `commit_result` has."""
        self._unsaved[finished.result.call_id] = finished

    async def commit_result(self, finished: ToolFinished, *, may_have_child: bool) -> None:
        self.keep_result(finished)
        await (self.commit_with_children if may_have_child else self.commit)(finished)
        del self._unsaved[finished.result.call_id]

    async def commit_with_children(self, *records: Record) -> None:
        """Commit the outcome of a call that may have a child, whose run must not outlast it."""
        await self.transact(lambda batch: self.journal.with_children(batch, self.state, records))

    async def extend_fence(self, batch: Batch) -> None:
        """Make a delegated run's batch conditional on this lease too, and on those above it."""
        await self.journal.refresh()
        if not self.holds_lease:
            raise self._overtaken()
        self.journal.fence(batch)
        if self.parent:
            await self.parent.run.extend_fence(batch)

    def stop(self, error: KitError) -> None:
        """Stop at the next await. The first cause counts."""
        self._deadline.expire()
        if self.error is None and not self.done.is_set():
            self._error = error
            if self._driver:
                self._driver.cancel()

    async def stop_and_wait(self, error: KitError) -> None:
        self.stop(error)
        await self.done.wait()

    def interrupt(self) -> None:
        self.stop(interrupted())

    def as_traced(self) -> TracedRun:
        def outcome() -> tuple[str, str | None]:
            if not self.error or self.state.status in ("completed", "waiting"):
                return self.state.status, None
            return self.state.status, self.state.error.kind if self.state.error else type(self.error).__name__

        name = self.journal.info.title if self.parent else self.env.config.name
        place = self.setup.workspace.id, self.journal.id, self.state.id
        return TracedRun(
            self.store.agent_id,
            name,
            *place,
            self.env.secrets,
            outcome,
            bool(self.env.config.hooks.check_output),
        )

    @traced("invoke_agent", lambda run, *_: (run.as_traced(),))
    async def run(self, drive: Drive, slot: AbstractAsyncContextManager[Any]) -> None:
        """Drive the run until it rests, and store why if it stopped early. This does not raise."""
        self.lifecycle.mark_task()
        self.journal.on_catch_up = self._look_for_orders
        timeout = self.setup.settings.timeout
        timer = asyncio.get_running_loop().call_later(timeout, self._time_out) if timeout else None
        try:
            await self._drive(drive, slot)
        except (Exception, asyncio.CancelledError) as error:
            self._error = self.error or _as_kit_error(error)
            if isinstance(error, asyncio.CancelledError):
                self._deadline.expire()
            with suppress(asyncio.CancelledError), self._deadline:
                await finish(self.lifecycle.spawn(self._release(), f"end of {self.state.id}"))
        finally:
            self._end_draft()
            if timer:
                timer.cancel()
            if self.journal.on_catch_up == self._look_for_orders:
                self.journal.on_catch_up = None

    async def _drive(self, drive: Drive, slot: AbstractAsyncContextManager[Any]) -> None:
        self._look_for_orders()
        if self.error:
            raise self.error
        self._driver = asyncio.current_task()
        try:
            async with slot:
                await drive(self)
        finally:
            self._driver = None

    async def _release(self) -> None:
        try:
            await self.journal.append(self.last_records, refresh=False)
            self.meter.confirm()
        except Exception as error:
            logger.warning("The end of run %s is not stored yet: %s", self.state.id, error)

    async def last_records(self, batch: Batch) -> list[Record]:
        """The plan that stores how the run stopped, which frees its lease."""
        await self.meter.add_to(batch)  # The money is spent, whoever has the run now.
        if not self.holds_lease:
            return []
        return storable(await self.journal.with_children(batch, self.state, self._how_it_stopped()))

    def _how_it_stopped(self) -> list[Record]:
        error = aborted() if self.state.abort_requested else self.error or interrupted()
        open_ids = {call.call.id for call in self.state.open_calls}
        records = self._notes_with_unsaved_usage()
        records += [result for id, result in self._unsaved.items() if id in open_ids]
        if (ending := self._ending_of(error)) is None:
            started = (call.call.id for call in self.state.open_calls if call.started)
            paused = RunPaused(
                status="interrupted" if isinstance(error, ClosedError) else "failed",
                error=failure_of(error),
                unlaunched=tuple(id for id in started if id in self._unlaunched) or None,
            )
            return [*records, paused]
        if not open_ids and not self.state.answered:
            records += partial_reply(self.partial_text, self.setup.settings.model or "")
        return records + closing_records(
            self.state, ending, error, settled=self._unsaved, unlaunched=self._unlaunched
        )

    def _look_for_orders(self) -> None:
        if not self.holds_lease:
            self.stop(self._overtaken())
        elif self.state.abort_requested:
            self.stop(aborted())

    def _overtaken(self) -> KitError:
        if self.state.status == "aborted":
            return aborted()
        return ConflictError(
            f"Another process took over run {self.state.id} while this one was paused or cut off.",
            "Attach to it with get_run().",
        )

    def _time_out(self) -> None:
        seconds = self.setup.settings.timeout
        self._overdue = DeadlineError(
            f"The run passed its deadline of {seconds:g} s.", "Give it a longer timeout."
        )
        self.stop(self._overdue)

    def _ending_of(self, error: KitError) -> Ending | None:
        if isinstance(error, AbortedError):
            return "aborted"
        if error is self._overdue:  # The deadline of a single request is a fault that can be retried.
            return "timed_out"
        return "limit_reached" if isinstance(error, LimitError) else None


def _as_kit_error(error: BaseException) -> KitError:
    if isinstance(error, KitError):
        return error
    if isinstance(error, asyncio.CancelledError):  # The event loop is closing.
        return interrupted()
    wrapped = IntegrationError(
        f"The run stopped on {type(error).__name__}: {error}.", "Mend that, then call resume()."
    )
    wrapped.__cause__ = error
    return wrapped
