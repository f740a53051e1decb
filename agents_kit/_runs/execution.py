"""A run while this process holds its lease: fenced commits, and what is stored when it stops early."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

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
from agents_kit._runs.last_words import partial_reply, storable
from agents_kit._runs.setup import Setup
from agents_kit._store import keys
from agents_kit._store.children import close_children
from agents_kit._store.journal import Journal
from agents_kit._telemetry import traced
from agents_kit._values.runs import Ending, TracedRun, failure_of
from agents_kit.events import Event
from agents_kit.journal._records import Record, RunPaused, ToolFinished
from agents_kit.journal._steps import closing_records
from storage_kit import ABSENT, Batch

if TYPE_CHECKING:
    from agents_kit._core import Core


logger = logging.getLogger("agents_kit")


class Parent(NamedTuple):
    """The run that delegated to this one."""

    run: "Execution"
    call_id: str


def aborted() -> AbortedError:
    return AbortedError("The run was aborted. Send a new prompt to go on.")


def interrupted() -> ClosedError:
    return ClosedError("The agent stopped before the run ended. Open it and call resume() to finish the run.")


class Execution:
    def __init__(
        self, core: "Core", journal: Journal, setup: Setup, output_type: Any, parent: Parent | None
    ) -> None:
        assert journal.state.run
        self.core = core
        self.journal = journal
        self.setup = setup
        self._output_type = output_type
        self.parent = parent
        self.state = journal.state.run
        self.error: KitError | None = None
        """Why this execution stopped early."""
        self.done = asyncio.Event()
        self.partial_text: list[str] = []
        self.unlaunched: set[str] = set()
        """Calls that are stored as started, but certainly have not run."""
        self.unsaved: dict[str, ToolFinished] = {}
        """Results on their way to the store, which an abort must not turn into unknown outcomes."""
        self.notes: list[Record] = []
        """Progress that rides along with the next commit."""
        self._lease = self.state.lease
        self._overdue: DeadlineError | None = None
        self._driver: asyncio.Task[Any] | None = None
        self._deadline = Deadline()
        """Passes when the run is stopped, so that storing its end does not wait for a silent store."""

    @property
    def root(self) -> "Execution":
        return self.parent.run.root if self.parent else self

    @property
    def output_type(self) -> Any:
        """The caller's, or else the one that this agent was given for the run before."""
        return self.core.runs.output_types.of(self.state) if self._output_type is None else self._output_type

    @property
    def is_ending(self) -> bool:
        """Whether it was stopped for good, and not so that it can be resumed."""
        return self.error is not None and self._ending_of(self.error) is not None

    @property
    def holds_lease(self) -> bool:
        state = self.state
        return self.journal.state.run is state and state.status == "running" and state.lease == self._lease

    def emit(self, kind: Callable[..., Event], **fields: Any) -> None:
        """Announce work in flight. The event is made only if someone listens."""
        if self.journal.observed:
            self.journal.emit(kind(conversation_id=self.journal.id, run_id=self.state.id, **fields))

    async def commit(self, *records: Record, only_if: Callable[[], bool] | None = None) -> None:
        """Append records as the lease's holder. `only_if` is asked again if others appended first."""

        async def plan(batch: Batch) -> Sequence[Record]:
            return records if only_if is None or only_if() else ()

        await self.transact(plan)

    async def transact(self, plan: Callable[[Batch], Awaitable[Sequence[Record]]]) -> None:
        notes, self.notes = self.notes, []

        async def fenced(batch: Batch) -> Sequence[Record]:
            if self.error or not self.holds_lease:
                raise self.error or self._overtaken()
            if self.parent:
                await self.parent.run.extend_fence(batch)
            return [*notes, *await plan(batch)]

        await self.journal.append(fenced, refresh=False)

    async def finish_delegating(self, *records: Record) -> None:
        """Commit the outcome of a call that may have a child, whose run must not outlast it."""
        await self.transact(lambda batch: self._closing_children(batch, records))

    async def _closing_children(self, batch: Batch, records: Sequence[Record]) -> list[Record]:
        return await close_children(self.core.store, self.setup.workspace.id, batch, self.state, records)

    async def extend_fence(self, batch: Batch) -> None:
        """Make a delegated run's batch conditional on this lease too, and on those above it."""
        head = (await self.journal.refresh()).head
        if not self.holds_lease:
            raise self._overtaken()
        batch.expects[keys.log(self.journal.id, head + 1)] = ABSENT
        if self.parent:
            await self.parent.run.extend_fence(batch)

    def stop(self, error: KitError) -> None:
        """Stop at the next await. The first cause counts."""
        self._deadline.expire()
        if self.error is None and not self.done.is_set():
            self.error = error
            if self._driver:
                self._driver.cancel()

    def interrupt(self) -> None:
        self.stop(interrupted())

    def as_traced(self) -> TracedRun:
        def outcome() -> tuple[str, str | None]:
            if not self.error or self.state.status in ("completed", "waiting"):
                return self.state.status, None
            return self.state.status, self.state.error.kind if self.state.error else type(self.error).__name__

        name = self.journal.info.title if self.parent else self.core.config.name
        place = self.setup.workspace.id, self.journal.id, self.state.id
        return TracedRun(self.core.id, name, *place, self.core.runtime.secrets, outcome)

    @traced("invoke_agent", lambda run, *_: (run.as_traced(),))
    async def run(self, slot: AbstractAsyncContextManager[Any]) -> None:
        """Drive the run until it rests, and store why if it stopped early. This does not raise."""
        self.core.lifecycle.mark_task()
        self.journal.on_catch_up = self._look_for_orders
        timeout = self.setup.settings.timeout
        timer = asyncio.get_running_loop().call_later(timeout, self._time_out) if timeout else None
        try:
            await self._drive(slot)
        except (Exception, asyncio.CancelledError) as error:
            self.error = self.error or _as_kit_error(error)
            if isinstance(error, asyncio.CancelledError):
                self._deadline.expire()
            with suppress(asyncio.CancelledError), self._deadline:
                await finish(self.core.runs.spawn(self._release(), f"end of {self.state.id}"))
        finally:
            if timer:
                timer.cancel()
            if self.journal.on_catch_up == self._look_for_orders:
                self.journal.on_catch_up = None

    async def _drive(self, slot: AbstractAsyncContextManager[Any]) -> None:
        self._look_for_orders()
        if self.error:
            raise self.error
        self._driver = asyncio.current_task()
        try:
            async with slot:
                await self.core.runtime.drive(self)
        finally:
            self._driver = None

    async def _release(self) -> None:
        try:
            await self.journal.append(self.last_records, refresh=False)
        except Exception as error:
            logger.warning("The end of run %s is not stored yet: %s", self.state.id, error)

    async def last_records(self, batch: Batch) -> list[Record]:
        """The plan that stores how the run stopped, which frees its lease."""
        if not self.holds_lease:
            return []
        return storable(await self._closing_children(batch, self._how_it_stopped()))

    def _how_it_stopped(self) -> list[Record]:
        error = aborted() if self.state.abort_requested else self.error or interrupted()
        open_ids = {call.call.id for call in self.state.open_calls}
        records = [*self.notes, *(result for id, result in self.unsaved.items() if id in open_ids)]
        if (ending := self._ending_of(error)) is None:
            started = (call.call.id for call in self.state.open_calls if call.started)
            paused = RunPaused(
                status="interrupted" if isinstance(error, ClosedError) else "failed",
                error=failure_of(error),
                unlaunched=tuple(id for id in started if id in self.unlaunched) or None,
            )
            return [*records, paused]
        if not open_ids and not self.state.answered:
            records += partial_reply(self.partial_text, self.setup.settings.model or "")
        return records + closing_records(
            self.state, ending, error, settled=self.unsaved, unlaunched=self.unlaunched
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
            f"Another process took over run {self.state.id} while this one was paused or cut off. "
            "Attach to it with get_run()."
        )

    def _time_out(self) -> None:
        seconds = self.setup.settings.timeout
        self._overdue = DeadlineError(
            f"The run passed its deadline of {seconds:g} s. Give it a longer timeout."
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
        f"The run stopped on {type(error).__name__}: {error}. Mend that, then call resume()."
    )
    wrapped.__cause__ = error
    return wrapped
