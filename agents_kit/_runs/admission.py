"""Starting a run, or taking up one that rests: the one commit that wins a conversation's lease."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from _kit_core.errors import (
    BusyError,
    IntegrationError,
    InvalidConfigError,
    InvalidStateError,
    KitError,
    LimitError,
)
from _kit_core.tasks import Deadline, finish
from agents_kit._calling.tool import Tool, list_tools
from agents_kit._runs.execution import Execution, Parent, aborted
from agents_kit._runs.setup import Setup, make_setup
from agents_kit._store import keys
from agents_kit._store.children import close_children, setbacks_of
from agents_kit._store.documents import load_workspace
from agents_kit._store.journal import Journal, Plan
from agents_kit._values.hooks import RunContext
from agents_kit._values.ids import digest, new_id
from agents_kit._values.prompts import PromptRequest, RunSettings, message_of, settings_of
from agents_kit._values.runs import Ending
from agents_kit.journal._records import Record, RunClaimed, RunStarted
from agents_kit.journal._state import RunState
from agents_kit.journal._steps import Wait, closing_records, next_step
from providers_kit import UserMessage
from storage_kit import Batch

if TYPE_CHECKING:
    from agents_kit._core import Core


def run_id_of(journal: Journal, request: PromptRequest) -> str:
    key = request.idempotency_key
    return new_id("run") if key is None else f"run_{digest(journal.id, key)}"


async def is_known(core: "Core", journal: Journal, run_id: str) -> bool:
    """Whether a run with this id was ever started or queued."""
    for kind in ("run", "queued"):
        if await core.store.get(keys.owned(journal.id, kind, run_id)):
            return True
    return False


def mark_keyed(batch: Batch, journal: Journal, run_id: str) -> None:
    """Note that a run has an idempotency key, for whoever takes it up without that key."""
    batch.puts[keys.owned(journal.id, "keyed", run_id)] = b""


async def require_rest(core: "Core", journal: Journal) -> RunState | None:
    """Raise `BusyError` if the conversation runs or waits. Returns the open run that nobody executes."""
    run = journal.state.open_run
    if run and run.is_decided:
        raise BusyError(
            f"The conversation {journal.info.name!r} has a decided run that is not finished. "
            "Call resume(); or queue a message with follow_up(); or abort()."
        )
    if run and run.status == "waiting":
        raise BusyError(
            f"The conversation {journal.info.name!r} waits for a decision.",
            "See pending(), then resolve_notification() and resume(); or queue a message with follow_up(); "
            "or abort().",
        )
    if run and await core.runs.is_live(journal, run):
        raise _running(journal)
    return run


async def end_run(
    core: "Core", journal: Journal, batch: Batch, status: Ending, cause: KitError
) -> list[Record]:
    """The records that end the open run from outside. The runs that it delegated to end in the same batch."""
    run = journal.state.open_run
    assert run
    records = closing_records(run, status, cause)
    return await close_children(core.store, journal.info.workspace_id, batch, run, records)


async def abandon_run(core: "Core", journal: Journal, batch: Batch) -> list[Record]:
    """The records that close an interrupted or failed run without running anything."""
    if await require_rest(core, journal):
        cause = InvalidStateError("The run was left unfinished, and the conversation went on without it.")
        return await end_run(core, journal, batch, "abandoned", cause)
    return []


async def screened(core: "Core", journal: Journal, run_id: str, request: PromptRequest) -> PromptRequest:
    """The request after the `before_run` hook."""
    if hook := core.config.hooks.before_run:
        workspace = (await load_workspace(core.store, core.id, journal.info.workspace_id)).value
        context = RunContext(
            run_id=run_id, conversation_id=journal.id, workspace=workspace, context=request.context
        )
        if (text := await core.threads.call(hook, context, request.text)) is not None:
            return PromptRequest(**{**dict(request), "text": text})
    return request


def _running(journal: Journal) -> BusyError:
    return BusyError(
        f"The conversation {journal.info.name!r} is running a prompt.",
        "Queue a message with follow_up() or steer(), see pending(), or abort() it.",
    )


@dataclass
class Admission:
    """One attempt. Afterwards `run_id` names the run in question, and `execution` is set if it was won."""

    core: "Core"
    journal: Journal
    output_type: Any = None
    parent: Parent | None = None
    tools: Mapping[str, Tool] | None = None
    """A delegated run's own tools."""
    run_id: str | None = None
    execution: Execution | None = None
    keyed: bool = False
    """Whether the run has an idempotency key, so that its caller can come back for it."""
    _setup: Setup | None = None

    async def start(self, request: PromptRequest) -> None:
        """Start a run. A repeated key gives the first run, and takes it up if it rests."""
        with Deadline(request.timeout or self.core.config.prompt_timeout):
            await self._start(request)

    async def _start(self, request: PromptRequest) -> None:
        self.output_type = request.output_type
        run_id = self.run_id = run_id_of(self.journal, request)
        self.keyed = request.idempotency_key is not None
        self.core.lifecycle.admit()
        repeated = self.keyed and await is_known(self.core, self.journal, run_id)
        if not repeated and not self.parent:
            request = await screened(self.core, self.journal, run_id, request)
        settings, message = settings_of(request), message_of(request)

        async def plan(batch: Batch) -> Sequence[Record]:
            if self.keyed and await is_known(self.core, self.journal, run_id):
                return await self._rejoin(batch, run_id)
            if self.keyed:
                mark_keyed(batch, self.journal, run_id)
            closing = await abandon_run(self.core, self.journal, batch)
            return [*closing, await self._started(batch, run_id, message, settings)]

        await self._admit(plan)

    async def rejoin(self, run_id: str) -> None:
        """Take up a known run if it rests. If another has it, or it has ended, only name it."""
        self.run_id = run_id
        await self._admit(lambda batch: self._rejoin(batch, run_id))

    async def _rejoin(self, batch: Batch, run_id: str) -> list[Record]:
        run = self.journal.state.open_run
        if run is None:
            return await self._start_queued(batch, run_id)
        if run.id != run_id:
            return []
        # Whoever holds the parent's lease may take the child, whose last owner that lease has fenced out.
        runs = self.core.runs
        taken = runs.execution_of(self.journal, run) if self.parent else await runs.is_live(self.journal, run)
        return [] if taken else await self._claim(batch, run)

    async def resume(
        self, *, needs_all_tools: bool = False, only_if: Callable[[], bool] | None = None
    ) -> None:
        """Take up the open run, or else start the first queued prompt. `only_if` sees the current state."""

        async def plan(batch: Batch) -> Sequence[Record]:
            self.run_id = None
            if only_if and not only_if():
                return []
            run = self.journal.state.open_run
            if run is None:
                return await self._start_queued(batch)
            self.run_id = run.id
            if await self.core.runs.is_live(self.journal, run):
                raise _running(self.journal)
            self._require_tools(run, run.start.tools if needs_all_tools else ())
            return await self._claim(batch, run)

        await self._admit(plan)

    async def _admit(self, plan: Plan) -> None:
        if self.journal.info.delegated_by and not self.parent:
            raise InvalidStateError(
                f"This conversation works for {self.journal.info.delegated_by}. Prompt or resume that one."
            )

        async with self.core.lifecycle.work():
            with nullcontext() if self.parent else self.core.runs.seat():
                await self.core.hold()
                if self.tools is None:
                    self.tools = await list_tools(self.core.tools)
                await self.core.runs.free_lease(self.journal)
                # A commit that was cancelled halfway could leave a run that nobody executes.
                await finish(self._commit_and_launch(plan))

    async def _commit_and_launch(self, plan: Plan) -> None:
        async def fresh_plan(batch: Batch) -> Sequence[Record]:
            self._setup = None
            if self.parent:
                await self.parent.run.extend_fence(batch)
            return await plan(batch)

        try:
            await self.journal.append(fresh_plan)
        except IntegrationError as error:
            if self._setup:
                self.core.runs.disown(self.journal, error)
            raise
        if self._setup:
            self.execution = Execution(self.core, self.journal, self._setup, self.output_type, self.parent)
            self.core.runs.output_types.remember(self.execution.state.id, self.output_type)
            self.core.runs.launch(self.execution)

    async def _start_queued(self, batch: Batch, only: str | None = None) -> list[Record]:
        for item in self.journal.state.queue.values():
            if item.starts_run and only in (None, item.id):
                self.run_id = item.id
                await self._look_up_key(item.id)
                return [
                    await self._started(batch, item.id, item.message, item.settings or RunSettings(), item.id)
                ]
        return []

    async def _started(
        self,
        batch: Batch,
        run_id: str,
        message: UserMessage,
        settings: RunSettings,
        queued_id: str | None = None,
    ) -> RunStarted:
        setup = await self._prepare(batch, settings)
        return RunStarted(
            run_id=run_id,
            owner=self.core.owner,
            message=message,
            settings=settings,
            tools=tuple(setup.tools),
            queued_id=queued_id,
        )

    async def _claim(self, batch: Batch, run: RunState) -> list[Record]:
        if run.abort_requested:
            return await end_run(self.core, self.journal, batch, "aborted", aborted())
        crashes = (await setbacks_of(self.core.store, run)).crashes
        if run.status == "running" and crashes >= self.core.config.max_recoveries:
            cause = LimitError(
                f"The run lost its process {crashes + 1} times in a row and was given up. "
                "Find what kills it, then send the prompt again."
            )
            return await end_run(self.core, self.journal, batch, "abandoned", cause)
        undecided = run.status == "waiting" and isinstance(next_step(self.journal.state, ()), Wait)
        if undecided and (self.parent or not self.core.config.approver):
            return []
        self._require_tools(run, [call.call.name for call in run.open_calls])
        await self._prepare(batch, run.start.settings)
        await self._look_up_key(run.id)
        return [RunClaimed(owner=self.core.owner)]

    async def _look_up_key(self, run_id: str) -> None:
        self.keyed = self.keyed or bool(
            await self.core.store.get(keys.owned(self.journal.id, "keyed", run_id))
        )

    def _require_tools(self, run: RunState, names: Sequence[str]) -> None:
        if missing := [name for name in names if name in run.start.tools and name not in (self.tools or {})]:
            raise InvalidConfigError(
                f"The run needs the tool {missing[0]!r}, which this agent lacks.",
                "Open the agent with that tool, or abort() the run.",
            )

    async def _prepare(self, batch: Batch, settings: RunSettings) -> Setup:
        """Look up what the run works with, and make the batch conditional on that workspace revision."""
        workspace = await load_workspace(self.core.store, self.core.id, self.journal.info.workspace_id)
        batch.expects |= workspace.expectation
        batch.puts[keys.activity(workspace.value.id)] = b""
        setup = make_setup(self.core, workspace.value, self.journal.info, settings, self.tools or {})
        self.core.runtime.check(setup)
        self._setup = setup
        return setup
