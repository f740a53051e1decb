"""The runs of one agent: starting, resuming, queueing, deciding, stopping and waiting for them.

Handles, workers and the service all come through here.
"""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from _kit_core.errors import (
    BusyError,
    ClosedError,
    DeadlineError,
    InvalidInputError,
    InvalidStateError,
    KitError,
    NotFoundError,
)
from _kit_core.tasks import Deadline, cancel_and_wait, finish
from _kit_core.values import new_id
from agents_kit._calling.tool import list_tools
from agents_kit._runs.admission import Admission, Attempt
from agents_kit._runs.deps import with_deps
from agents_kit._runs.driving import drive
from agents_kit._runs.env import RunEnv
from agents_kit._runs.execution import Execution, Parent, aborted, interrupted
from agents_kit._runs.gate import decide
from agents_kit._runs.inbox import Inbox
from agents_kit._runs.lifecycle import Lifecycle
from agents_kit._runs.metering import Limits, Meter
from agents_kit._runs.runtime import Runtime
from agents_kit._runs.setup import Setup, make_setup
from agents_kit._runs.supervisor import Supervisor
from agents_kit._store.agent_store import AgentStore
from agents_kit._store.erasing import ErasureReport
from agents_kit._store.journal import Journal, Plan
from agents_kit._store.paths import replay
from agents_kit._telemetry import new_trace
from agents_kit._values.conversations import CompactionResult
from agents_kit._values.decisions import Decision
from agents_kit._values.prompts import (
    PromptRequest,
    QueuedMessage,
    RunSettings,
    keyed_run_id,
    queued_prompt,
)
from agents_kit._values.runs import PromptResponse, RunStatus, error_of
from agents_kit._values.schemas import MismatchError, schema_of
from agents_kit._values.serving import Serving
from agents_kit.events import Event, RunEnd
from agents_kit.journal._announce import events_of
from agents_kit.journal._state import RunState, response_of, structured_output

T = TypeVar("T")

_ABORT_DEADLINE = 5
"""Seconds after which `abort` no longer waits for a silent store."""
_MAX_OUTPUT_TYPES = 100_000
"""Other processes may end runs unseen, so the oldest are forgotten."""

logger = logging.getLogger("agents_kit")


class RunRef(NamedTuple):
    """A run, wherever it is. `execution` is set if the call that gave this won its lease."""

    journal: Journal
    id: str
    output_type: Any = None
    execution: Execution | None = None
    keyed: bool = False


@dataclass
class Caller:
    """Who asks for a run, and with what."""

    output_type: Any = None
    parent: Parent | None = None
    is_job: bool = False
    serving: Serving | None = None
    checked: QueuedMessage | None = None
    """Its prompt once the hooks have seen it, so that they need not again if it has to try once more."""
    run: RunRef | None = None
    """Set as soon as it is stored, since a caller who is cancelled just then gets no result."""


class Runs:
    def __init__(self, store: AgentStore, env: RunEnv, lifecycle: Lifecycle, runtime: Runtime) -> None:
        self.store, self.env, self.lifecycle, self.runtime = store, env, lifecycle, runtime
        self.supervisor = Supervisor(store, lifecycle, env.config, partial(drive, runtime), self._after)
        self.decided: WeakKeyDictionary[Journal, str] = WeakKeyDictionary()
        """The runs that were decided through this agent, until their outcome is handed to someone here."""
        self._output_types: OrderedDict[str, Any] = OrderedDict()
        """By run id. A store holds only their schemas, which lack the validators."""

    async def start(self, journal: Journal, request: PromptRequest, caller: Caller | None = None) -> RunRef:
        """Store a prompt and begin its run."""
        self.decided.pop(journal, None)
        caller = caller or Caller(request.output_type)
        run_id, keyed = run_id_of(journal, request), request.idempotency_key is not None
        with Deadline(timeout := request.timeout or self.env.config.prompt_timeout):
            self.lifecycle.admit()
            if caller.parent or (keyed and await journal.belongings.first_position_of(run_id)):
                prompt = queued_prompt(run_id, request)
            else:
                prompt = caller.checked = caller.checked or await self._checked(
                    Inbox(self.env, journal).prompt, run_id, request, timeout=timeout
                )
            serving = caller.parent.run.setup.settings.serving if caller.parent else caller.serving
            if serving and prompt.settings:
                settings = prompt.settings.model_copy(update={"serving": serving.redacted(self.env.redact)})
                prompt = prompt.model_copy(update={"settings": settings})
            attempt = partial(Admission.start, prompt=prompt, keyed=keyed)
            run = await self._admit(journal, attempt, caller, always_writes=not keyed)
        assert run
        return run

    async def advance(
        self, journal: Journal, *, unattended: bool = False, only_if: Callable[[], bool] | None = None
    ) -> RunRef | None:
        """Take up the open run or start the first queued prompt, without waiting for it."""
        attempt = partial(Admission.advance, unattended=unattended, only_if=only_if)
        return await self._admit(journal, attempt, Caller())

    async def prompt(
        self, journal: Journal, request: PromptRequest, caller: Caller | None = None
    ) -> PromptResponse:
        async with self._stopping_with(caller := caller or Caller(request.output_type)):
            return await self._see_through(await self.start(journal, request, caller), caller)

    async def resume(self, journal: Journal, output_type: Any) -> PromptResponse | None:
        """As `advance`, and wait. A run that was decided here is the one in question, whoever took it up."""
        attempt: Attempt = Admission.advance
        decided = self.decided.pop(journal, None)
        if decided and (await self.store.has_worker() or await journal.belongings.job_of(decided)):
            attempt = partial(Admission.rejoin, run_id=decided, keyed=False)
        async with self._stopping_with(caller := Caller(output_type)):
            run = await self._admit(journal, attempt, caller)
            return await self._see_through(run, caller) if run else None

    async def stream(self, journal: Journal, request: PromptRequest) -> AsyncGenerator[Event, None]:
        events, caller, waiter = journal.subscribe(), Caller(request.output_type), None
        try:
            run = await self.start(journal, request, caller)
            waiter = self.lifecycle.spawn(self._outcome(run, caller), "stream")
            waiter.add_done_callback(lambda _: events.close())
            while event := await events.get():
                if event.run_id == run.id and not isinstance(event, RunEnd):
                    yield event
            outcome = await self.wait(run) if waiter.cancelled() else waiter.result()
            if isinstance(outcome, KitError):
                raise outcome
            yield RunEnd(conversation_id=journal.id, run_id=run.id, response=outcome)
        except asyncio.CancelledError:
            await finish(self._give_up(caller, waiter))
            raise
        finally:
            events.close()
            if waiter:  # Left behind, it would take the run over for a caller who has gone.
                with suppress(RuntimeError):  # It may be on another loop, which has closed.
                    waiter.get_loop().call_soon_threadsafe(waiter.cancel)

    async def enqueue(self, journal: Journal, request: PromptRequest, *, rewind: Plan | None = None) -> str:
        self._admit_message(journal)
        id, keyed = run_id_of(journal, request), request.idempotency_key is not None
        inbox, is_repeat = Inbox(self.env, journal), keyed and await journal.belongings.first_position_of(id)
        item = queued_prompt(id, request) if is_repeat else await self._checked(inbox.prompt, id, request)
        self._remember_type(id, request.output_type)
        await inbox.put(item, keyed=keyed, rewind=rewind)
        return id

    async def queue_message(self, journal: Journal, kind: Literal["steer", "follow_up"], text: str) -> str:
        self.runtime.require(kind)
        self._admit_message(journal)
        inbox = Inbox(self.env, journal)
        await inbox.put(item := await self._checked(inbox.message, kind, text))
        return item.id

    async def withdraw(self, journal: Journal, id: str) -> None:
        await Inbox(self.env, journal).withdraw(id)
        self._output_types.pop(id, None)

    async def clear_queue(self, journal: Journal) -> list[QueuedMessage]:
        cleared = await Inbox(self.env, journal).clear()
        for item in cleared:
            self._output_types.pop(item.id, None)
        return cleared

    async def decide(self, journal: Journal, interaction_id: str, decision: Decision, by: str) -> None:
        decision = await self._checked(Inbox(self.env, journal).decision, decision)
        self.decided[journal] = (await decide(journal, interaction_id, decision, by)).run_id

    async def abort(self, journal: Journal, *, only: str | None = None) -> None:
        """End the unfinished run, in whichever process it is, and the conversation's background commands."""
        self.decided.pop(journal, None)
        try:
            with Deadline(_ABORT_DEADLINE):
                # A run of this process is stopped before the store is asked, which may not answer.
                is_here = journal.id in self.supervisor.active
                if run := (is_here and journal.state.open_run) or (await journal.refresh()).open_run:
                    await self.supervisor.abort(journal, only or run.id)
                    self._output_types.pop(only or run.id, None)
        finally:
            await self.env.resources.close(journal.id)

    async def erase(self, id: str) -> ErasureReport:
        """Finish the deletion of a workspace or conversation that is in the trash."""
        await self.env.resources.close_or_log(id)
        return await finish(self.store.empty_trash(id))

    async def erase_user(self, workspace_id: str, user: str) -> ErasureReport:
        """A run that cannot be aborted is fenced out by the deletion of its conversation."""
        users = self.store.users
        while conversations := await users.conversation_ids(workspace_id, user):
            for id in conversations:
                with suppress(KitError):
                    if not (journal := await self.store.journal(workspace_id, id)).info.delegated_by:
                        await self.clear_queue(journal)  # Or a worker would start the next prompt.
                        await self.abort(journal)
                with suppress(NotFoundError):
                    await self.store.discard_conversation(workspace_id, id, require_rest=None)
        await users.discard(workspace_id, user)
        return await finish(self.store.empty_trash(workspace_id))

    async def compact(self, journal: Journal, instructions: str | None) -> CompactionResult:
        await journal.refresh()
        require_rest = partial(self.supervisor.require_rest, journal)
        async with self.lifecycle.work():
            await require_rest()
            workspace, tools = (await journal.workspace()).value, await list_tools(self.env.tools)
            config = self.env.config
            setup = make_setup(config, self.runtime.defaults, workspace, journal.info, RunSettings(), tools)
            meter = Meter(self.env.prices, self.store, journal, Limits(self.store, journal, setup, None))
            async with meter, with_deps(self.env, setup.hook_context(None)) as context:
                setup = replace(setup, deps=context.deps)
                return await self.runtime.compact(self.env, journal, setup, meter, instructions, require_rest)

    async def status(self, journal: Journal, run: RunState) -> RunStatus:
        """As users see it: a run that is stored as running, but has no live owner, is interrupted."""
        lease = run.lease
        if run.status != "running" or await self.supervisor.is_live(journal, run):
            return run.status
        now = (await journal.refresh()).run  # An owner that has just left may have stored the end first.
        is_unmoved = now is not None and (now.id, now.lease, now.status) == (run.id, lease, "running")
        return "interrupted" if is_unmoved and not await self.supervisor.is_live(journal, run) else run.status

    async def follow(
        self, journal: Journal, after: int | None, require_open: Callable[[], object]
    ) -> AsyncGenerator[Event, None]:
        """The stored events beyond a position, and then new ones until `require_open` raises."""
        head = (await journal.refresh()).head
        following = self.store.followers.following
        with closing(journal.subscribe()) as events, following(journal, events.bell) as follower:
            if after is not None:
                async for placed, state in replay(self.store.state, journal.id, after, head):
                    for stored in list(events_of(placed, state)):
                        yield stored
            while event := await follower.next_event(events, require_open):
                yield event

    async def attach(self, journal: Journal, run_id: str, output_type: Any = None) -> RunRef:
        """Find a run or a queued prompt. This starts nothing."""
        if (run := await journal.find_run(run_id)) is None or run.is_open:
            self._remember_type(run_id, output_type)
        return RunRef(journal, run_id, output_type)

    async def wait(self, ref: RunRef) -> PromptResponse:
        """The response once the run completes or waits for a decision, or the error that stopped it."""
        run = await self.supervisor.until_rest(ref.journal, ref.id, ref.execution)
        if not run.is_open:
            self._output_types.pop(run.id, None)
            if self.decided.get(ref.journal) == run.id:
                del self.decided[ref.journal]
        if run.status not in ("completed", "waiting"):
            raise error_of(run.error) if run.error else interrupted()
        try:
            structured = structured_output(run, ref.output_type) if run.status == "completed" else None
        except MismatchError as error:
            raise InvalidInputError(
                f"The answer of {run.id} does not fit this output_type: {error}.", "Pass its original type."
            ) from None
        return response_of(run, structured)

    async def _admit(
        self, journal: Journal, attempt: Attempt, caller: Caller, *, always_writes: bool = False
    ) -> RunRef | None:
        """Commit what an attempt plans, and execute the run if that wins its lease."""
        parent = caller.parent
        if journal.info.delegated_by and not parent:
            raise InvalidStateError(
                f"This conversation works for {journal.info.delegated_by}.", "Prompt or resume that one."
            )

        async def commit_and_launch(admission: Admission) -> RunRef | None:
            admitted = await admission.commit(attempt, always_writes=always_writes)
            if admitted.run_id is not None:
                execution = self._launch(journal, admitted.setup, caller) if admitted.setup else None
                caller.run = RunRef(journal, admitted.run_id, caller.output_type, execution, admitted.keyed)
            return caller.run

        async with self.lifecycle.work():
            with nullcontext() if parent else self.supervisor.seat():
                await self.lifecycle.hold()
                tools = parent.tools if parent else await list_tools(self.env.tools)
                await self.supervisor.free_lease(journal)
                admission = Admission(
                    journal,
                    tools,
                    parent,
                    owner=self.lifecycle.owner,
                    config=self.env.config,
                    store=self.store,
                    runtime=self.runtime,
                    supervisor=self.supervisor,
                    for_job=caller.is_job,
                )
                # A commit that was cancelled halfway could leave a run that nobody executes.
                return await finish(commit_and_launch(admission))

    def _launch(self, journal: Journal, setup: Setup, caller: Caller) -> Execution:
        given = caller.output_type
        execution = Execution(
            journal,
            setup,
            env=self.env,
            store=self.store,
            lifecycle=self.lifecycle,
            parent=caller.parent,
            output_type=lambda run: self._remembered_type(run) if given is None else given,
            run_child=self._run_child,
        )
        self._remember_type(execution.state.id, given)
        self.supervisor.launch(execution)
        return execution

    def _after(self, run: Execution) -> None:
        """Once a run has ended here, the next queued prompt is this agent's to start."""
        if run.state.is_open:
            return
        self._output_types.pop(run.state.id, None)
        goes_on = run.state.status != "aborted" and self.lifecycle.accepting
        if goes_on and any(item.starts_run for item in run.journal.state.queue.values()):
            with new_trace():
                self.lifecycle.spawn(self._start_queued(run.journal), "agents-kit queue")

    async def _start_queued(self, journal: Journal) -> None:
        try:
            if self.lifecycle.accepting:
                await self.lifecycle.in_turn(partial(self.advance, journal))
        except KitError as error:
            is_passing = isinstance(error, BusyError | ClosedError | NotFoundError)
            level = logging.INFO if is_passing else logging.WARNING
            logger.log(level, "The next prompt of %s stays queued: %s", journal.id, error)

    async def _run_child(self, journal: Journal, request: PromptRequest, parent: Parent) -> PromptResponse:
        caller = Caller(parent=parent)
        try:
            return await self.wait(await self.start(journal, request, caller))
        except asyncio.CancelledError:
            if caller.run and (execution := caller.run.execution):
                # If only this call was cancelled, the child is closed with the call's result.
                await execution.stop_and_wait(aborted() if parent.run.is_ending else interrupted())
            raise

    @asynccontextmanager
    async def _stopping_with(self, caller: Caller) -> AsyncIterator[None]:
        try:
            yield
        except asyncio.CancelledError:
            await finish(self._give_up(caller))
            raise

    async def _give_up(self, caller: Caller, waiter: asyncio.Task[Any] | None = None) -> None:
        """Stop a run that a cancelled caller started. One that it only attached to goes on."""
        if waiter:
            await cancel_and_wait(waiter)
        if not caller.run or not (run := caller.run.execution):
            return
        if caller.run.keyed:
            cause = ClosedError(
                "The caller was cancelled before the run ended.", "Repeat its key, or call resume()."
            )
            await run.stop_and_wait(cause)
            return
        await run.stop_and_wait(aborted())
        with suppress(Exception):  # The caller is owed its cancellation, not another error.
            if run.state.status == "waiting":  # It came to rest just as the caller gave up.
                await self.supervisor.abort(run.journal, run.state.id)
            await self.env.resources.close(run.journal.id)

    async def _see_through(self, run: RunRef, caller: Caller) -> PromptResponse:
        """Wait for the run. A repeat of a key takes it over from a caller that is cancelled or dies."""
        while True:
            try:
                return await self.wait(run)
            except ClosedError:
                if run.execution or not run.keyed or not self.lifecycle.accepting:
                    raise
            attempt = partial(Admission.rejoin, run_id=run.id, keyed=True)
            run = await self._admit(run.journal, attempt, caller) or run

    async def _outcome(self, run: RunRef, caller: Caller) -> PromptResponse | KitError:
        try:
            return await self.lifecycle.in_turn(partial(self._see_through, run, caller))
        except KitError as error:
            return error

    async def _checked(
        self, check: Callable[..., Awaitable[T]], *arguments: Any, timeout: float | None = None
    ) -> T:
        """Deps and `check_input` may wait on a pool or a server before there is a run to stop."""
        if not (self.env.config.deps or self.env.config.hooks.check_input):
            return await check(*arguments)
        try:
            async with self.lifecycle.work(reading=True), asyncio.timeout(timeout) as deadline:
                return await check(*arguments)
        except TimeoutError:
            if not deadline.expired():
                raise
        raise DeadlineError(
            f"The prompt was not checked within its deadline of {timeout:g} s, and is not stored.",
            "See what deps or check_input waits for, or give it a longer timeout.",
        )

    def _admit_message(self, journal: Journal) -> None:
        self.lifecycle.admit()
        if journal.info.delegated_by:
            raise InvalidInputError(
                f"This conversation works for {journal.info.delegated_by}.", "Talk to that one."
            )

    def _remember_type(self, run_id: str, output_type: Any) -> None:
        if output_type is not None and not isinstance(output_type, dict):
            self._output_types[run_id] = output_type
            if len(self._output_types) > _MAX_OUTPUT_TYPES:
                self._output_types.popitem(last=False)

    def _remembered_type(self, run: RunState) -> Any:
        known = self._output_types.get(run.id)
        return known if known is not None and schema_of(known) == run.start.settings.output_schema else None


def run_id_of(journal: Journal, request: PromptRequest) -> str:
    key = request.idempotency_key
    return new_id("run") if key is None else keyed_run_id(journal.id, key)
