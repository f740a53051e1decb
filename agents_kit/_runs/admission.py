"""The one commit that wins a conversation's lease: for a new run, a queued one or one that rests."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from _kit_core.errors import IntegrationError, InvalidConfigError, InvalidInputError, KitError, LimitError
from _kit_core.values import MAX_DEPTH
from agents_kit._calling.tool import Tool
from agents_kit._runs.execution import Parent, aborted
from agents_kit._runs.runtime import Runtime
from agents_kit._runs.setup import Setup, make_setup
from agents_kit._runs.supervisor import Supervisor, already_running
from agents_kit._store.agent_store import AgentStore
from agents_kit._store.attachments import put_files
from agents_kit._store.children import setbacks_of
from agents_kit._store.journal import Journal
from agents_kit._values.prompts import QueuedMessage, RunSettings
from agents_kit.config import AgentConfig
from agents_kit.journal._records import Notified, Record, RunClaimed, RunStarted, Withdrawn, encode_record
from agents_kit.journal._state import RunState
from agents_kit.journal._steps import READ_OUTPUT, Wait, next_step
from storage_kit import Batch


class Admitted(NamedTuple):
    """What an attempt comes to. It names the run in question, if there is one, even where it is not won."""

    run_id: str | None = None
    records: Sequence[Record] = ()
    setup: Setup | None = None
    """Set if the records win the lease."""
    keyed: bool = False
    """Whether the run has an idempotency key, so that its caller can come back for it."""


Attempt = Callable[["Admission", Batch], Awaitable[Admitted]]
"""Such as `start`, `rejoin` or `advance`. It reads the journal as it stands, and may be asked again."""


class _UncheckedRefusalError(Exception):
    """A refusal passes no fence, so it may rest on settings that have changed since they were read."""


@dataclass(frozen=True)
class Admission:
    journal: Journal
    tools: Mapping[str, Tool]
    parent: Parent | None
    owner: str
    config: AgentConfig
    store: AgentStore
    runtime: Runtime
    supervisor: Supervisor
    for_job: bool

    async def commit(self, attempt: Attempt, *, always_writes: bool) -> Admitted:
        """An attempt that always writes is first made without a read, as the fence checks what it assumed."""
        if always_writes and self.journal.is_known_idle:
            with suppress(_UncheckedRefusalError):
                return await self._commit(partial(_without_reading, attempt), refresh=False)
        return await self._commit(attempt, refresh=True)

    async def _commit(self, attempt: Attempt, *, refresh: bool) -> Admitted:
        admitted = Admitted()

        async def plan(batch: Batch) -> Sequence[Record]:
            nonlocal admitted
            admitted = Admitted()
            if self.parent:
                await self.parent.run.extend_fence(batch)
            admitted = await attempt(self, batch)
            return admitted.records

        try:
            await self.journal.append(plan, refresh=refresh)
        except IntegrationError as error:
            if admitted.setup:
                self.supervisor.disown(self.journal, error)
            raise
        return admitted

    async def start(self, batch: Batch, prompt: QueuedMessage, *, keyed: bool) -> Admitted:
        """A repeated key gives the first run, and takes it up if it rests."""
        if keyed:
            if await self.journal.belongings.first_position_of(prompt.id):
                return await self.rejoin(batch, prompt.id, keyed=True)
            self.journal.belongings.mark_keyed(batch, prompt.id)
        if self.for_job and not await self.supervisor.is_free_for_job(self.journal):
            raise already_running(self.journal)
        closing = await self.supervisor.abandon(self.journal, batch)
        started, setup = await self._begin(batch, prompt, queued_id=None)
        return Admitted(prompt.id, [*closing, started], setup, keyed)

    async def rejoin(self, batch: Batch, run_id: str, *, keyed: bool) -> Admitted:
        """Take up a known run if it rests. If another has it, or it has ended, only name it."""
        run, found = self.journal.state.open_run, Admitted()
        if run is None:
            found = await self._start_queued(batch, run_id)
        elif run.id == run_id and not await self._is_taken(run):
            found = await self._claim(batch, run)
        return Admitted(run_id, found.records, found.setup, keyed or found.keyed)

    async def advance(
        self, batch: Batch, *, unattended: bool = False, only_if: Callable[[], bool] | None = None
    ) -> Admitted:
        """Take up the open run, or else start the first queued prompt. `only_if` sees the current state.

        Where nobody has asked for this very run, it is taken only by an agent that has all its tools.
        """
        if only_if and not only_if():
            return Admitted()
        if (run := self.journal.state.open_run) is None:
            return await self._start_queued(batch)
        if await self.supervisor.is_live(self.journal, run):
            raise already_running(self.journal)
        if unattended and await self.journal.is_left_to_job(batch):
            return Admitted()
        self._require_tools(run, run.start.tools if unattended else ())
        return await self._claim(batch, run)

    async def _is_taken(self, run: RunState) -> bool:
        if self.parent:  # The parent's lease has fenced out the child's last owner.
            return self.supervisor.execution_of(self.journal, run) is not None
        return await self.supervisor.is_live(self.journal, run)

    async def _start_queued(self, batch: Batch, only: str | None = None) -> Admitted:
        """A prompt whose start cannot be stored is withdrawn, or it would hold up the queue for ever."""
        passed = Admitted()
        for item in self.journal.state.queue.values():
            if item.starts_run and only in (None, item.id):
                started, setup = await self._begin(batch, item, queued_id=item.id)
                if not (refusal := self._withdraw_if_unstorable(batch, started)):
                    keyed = await self.journal.belongings.is_keyed(item.id)
                    return Admitted(item.id, [*passed.records, started], setup, keyed)
                passed = Admitted(item.id, [*passed.records, *refusal])
        return passed

    def _withdraw_if_unstorable(self, batch: Batch, started: RunStarted) -> list[Record]:
        try:
            encode_record(started)
        except InvalidInputError as error:
            reason = (
                f"The queued prompt {started.run_id} cannot start, and was withdrawn. {error.cause} "
                f"Send it again with values that nest at most {MAX_DEPTH} levels deep."
            )
            self.journal.belongings.put_refusal(batch, started.run_id, reason)
            return [Withdrawn(queued_id=started.run_id), Notified(kind="error", text=reason)]
        return []

    async def _begin(
        self, batch: Batch, prompt: QueuedMessage, queued_id: str | None
    ) -> tuple[RunStarted, Setup]:
        settings = prompt.settings or RunSettings()
        setup = await self._setup(batch, settings)
        # A specialist that the agent no longer has must not keep the conversation from going on.
        agent = last.agent if (last := self.journal.state.run) else None
        started = RunStarted(
            run_id=prompt.id,
            owner=self.owner,
            message=put_files(batch, prompt.message),
            settings=settings,
            tools=tuple(setup.tools),
            queued_id=queued_id,
            agent=agent if agent and setup.specialist(agent) else None,
            blocked=prompt.blocked,
        )
        return started, setup

    async def _claim(self, batch: Batch, run: RunState) -> Admitted:
        journal = self.journal
        if run.abort_requested:
            return Admitted(run.id, await journal.end_run(batch, "aborted", aborted()))
        crashes = (await setbacks_of(self.store.state, run)).crashes
        if run.status == "running" and crashes >= self.config.max_recoveries:
            cause = LimitError(
                f"The run lost its process {crashes + 1} times in a row and was given up.",
                "Find what kills it, then send the prompt again.",
            )
            return Admitted(run.id, await journal.end_run(batch, "abandoned", cause))
        undecided = run.status == "waiting" and isinstance(next_step(journal.state, ()), Wait)
        if undecided and (self.parent or not self.config.approver):
            return Admitted(run.id)
        self._require_tools(run, run.start.tools if self.for_job else [it.call.name for it in run.open_calls])
        setup = await self._setup(batch, run.start.settings)
        if run.agent:  # Refused here, so that the run stays as it is for a worker that can.
            _require_specialist(setup, run, run.agent)
        keyed = await journal.belongings.is_keyed(run.id)
        return Admitted(run.id, [RunClaimed(owner=self.owner)], setup, keyed)

    def _require_tools(self, run: RunState, names: Sequence[str]) -> None:
        if missing := [name for name in names if name in run.start.tools and name not in self.tools]:
            raise InvalidConfigError(
                f"The run needs the tool {missing[0]!r}, which this agent lacks.",
                "Open the agent with that tool, or abort() the run.",
            )

    async def _setup(self, batch: Batch, settings: RunSettings) -> Setup:
        workspace = await self.journal.begin_work(batch)
        setup = make_setup(
            self.config, self.runtime.defaults, workspace, self.journal.info, settings, self.tools
        )
        await self.runtime.check(setup)
        return setup


async def _without_reading(attempt: Attempt, admission: Admission, batch: Batch) -> Admitted:
    """Only the attempt's own refusal earns a second try. A busy store has been waited for already."""
    try:
        return await attempt(admission, batch)
    except IntegrationError:
        raise
    except KitError as refusal:
        raise _UncheckedRefusalError from refusal


def _require_specialist(setup: Setup, run: RunState, name: str) -> None:
    """With the tools of the calls that got under way. Any other may be one that the model made up."""
    tools = {READ_OUTPUT, *setup.handed_to(name).tools}
    for call in run.open_calls:
        if (call.started or call.approval) and call.call.name not in tools:
            raise InvalidConfigError(
                f"The run needs the tool {call.call.name!r}, which this agent's {name!r} lacks.",
                "Give that handoff_tool the tool, or abort() the run.",
            )
