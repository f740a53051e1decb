"""Running a stored run again through the one loop, in a scratch journal and with its recorded results."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

from _kit_core.errors import AbortedError, ClosedError, KitError, NotFoundError
from _kit_core.tasks import finish
from _kit_core.values import new_id
from agents_kit._calling.tool import Tool, every_tool, list_tools
from agents_kit._runs.execution import Execution, aborted
from agents_kit._runs.recording import Recording
from agents_kit._runs.runs import Runs
from agents_kit._runs.setup import Setup, make_setup
from agents_kit._store.journal import Journal
from agents_kit._store.scratch import ScratchJournal, stored_run, workspaces_of
from agents_kit._values.evals import BacktestRow
from agents_kit._values.runs import RunInfo
from agents_kit._values.serving import Serving
from agents_kit._values.workspaces import Defaults
from agents_kit.journal._records import Replied, RunStarted, ToolStarted
from providers_kit import AssistantMessage, ToolCall


class _Rerun(Execution):
    """A reply is stored together with the results of its calls, so the loop never finds a call to run."""

    def __init__(self, runs: Runs, journal: Journal, setup: Setup, recording: Recording) -> None:
        env = runs.env
        super().__init__(
            journal,
            setup,
            env=replace(env, config=env.config.model_copy(update={"approver": None})),
            store=runs.store,
            lifecycle=runs.lifecycle,
            parent=None,
            output_type=lambda run: None,
            run_child=_never,
        )
        self.recording = recording
        self.calls: list[ToolCall] = []

    @property
    def is_resumable(self) -> bool:
        return False

    async def add_passages(self, default_budget: int) -> None:
        """The recorded passages come with their messages. Today's knowledge is not searched."""

    async def commit_reply(
        self, reply: AssistantMessage, starts: Sequence[ToolStarted], *, is_final: bool
    ) -> None:
        self.calls += reply.tool_calls
        results = self.recording.results_for(reply.tool_calls)
        await self.commit(Replied(message=reply), *results or ())
        self.drop_text()
        if results is None:
            raise AbortedError(self.recording.stopped_at or "")
        if not self.state.refusal:
            await self.commit(*self.recording.inputs_due(is_answered=self.state.answered))


def _never(*_: object) -> NoReturn:
    raise AssertionError("A backtest delegates nothing.")


class Backtester:
    def __init__(self, runs: Runs, changes: Defaults) -> None:
        self._runs = runs
        self._changes = changes.model_dump(exclude_none=True)
        self._workspaces: dict[str, str] = {}
        self._tools: dict[str, Tool] = {}

    async def prepare(self, originals: Sequence[RunInfo]) -> None:
        async with self._runs.lifecycle.work():
            self._tools = await list_tools(self._runs.env.tools)
            self._workspaces = await workspaces_of(self._runs.store, {it.conversation_id for it in originals})

    async def row(self, original: RunInfo) -> BacktestRow | None:
        """Whatever goes wrong with one run is in its row. Only the agent's shutdown is raised.

        A delegate's run has no row, since it is a part of the run that delegated it.
        """
        known: dict[str, Any] = {
            "run_id": original.id,
            "conversation_id": original.conversation_id,
            "prompt": original.prompt,
            "original_output": original.output,
            "original_usage": original.usage,
        }
        try:
            async with self._runs.lifecycle.work():
                if (journal := await self._journal_of(original)).info.delegated_by:
                    return None
                rerun, missing = await self._load(original, journal)
        except ClosedError:
            raise
        except KitError as error:
            return BacktestRow(**known, **_failure(str(error), None))
        started = time.monotonic()
        await self._execute(rerun)
        return BacktestRow(
            **known,
            **_outcome(rerun),
            calls=rerun.calls,
            missing_tools=missing,
            usage=rerun.state.usage,
            seconds=round(time.monotonic() - started, 3),
        )

    async def _load(self, original: RunInfo, journal: Journal) -> tuple[_Rerun, list[str]]:
        """The run, ready to go, and the tools of the original that this agent lacks."""
        runs = self._runs
        before, records = await stored_run(runs.store, journal, original.id)
        start = records[0]
        assert isinstance(start, RunStarted)
        # Stand-ins are a second guard: even a call that reached the gate could have no effect.
        settings = start.settings.model_copy(update={**self._changes, "serving": Serving()})
        workspace = (await journal.workspace()).value
        setup = make_setup(
            runs.env.config, runs.runtime.defaults, workspace, journal.info, settings, self._tools
        )
        await runs.runtime.check(setup)

        recording = Recording(records, {tool.name: tool for tool in every_tool(self._tools)})
        agent = start.agent if start.agent and setup.specialist(start.agent) else None
        fresh = {"run_id": new_id("run"), "owner": runs.lifecycle.owner, "settings": settings, "agent": agent}
        before.queue.clear()  # What the run took from the queue is in the recording.
        scratch = ScratchJournal(runs.store, journal.stored, before)
        scratch.add([start.model_copy(update=fresh)])
        if not start.blocked:
            scratch.add(recording.inputs_due(is_answered=False))
        missing = [name for name in start.tools if name not in self._tools]
        return _Rerun(runs, scratch, setup, recording), missing

    async def _journal_of(self, original: RunInfo) -> Journal:
        if not (workspace_id := self._workspaces.get(original.conversation_id)):
            raise NotFoundError(
                f"This agent has no conversation {original.conversation_id}, or has deleted it."
            )
        return await self._runs.store.journal(workspace_id, original.conversation_id)

    async def _execute(self, rerun: _Rerun) -> None:
        """In one of the agent's slots, and under its shutdown, like any run."""
        self._runs.supervisor.launch(rerun)
        try:
            await rerun.done.wait()
        finally:
            if not rerun.done.is_set():
                await finish(rerun.stop_and_wait(aborted()))
        if isinstance(rerun.error, ClosedError):
            raise ClosedError("The agent shut down before the backtest ended.", "Open it and try again.")


def _outcome(rerun: _Rerun) -> dict[str, Any]:
    recording, state = rerun.recording, rerun.state
    if state.status == "completed":
        recording.finish()
        fields = {"status": "completed", "output": state.output}
    elif recording.stopped_at:
        fields = {"status": "stopped", "detail": recording.stopped_at}
    else:
        cause = (
            rerun.error.cause if rerun.error else "Policy asks for a decision before this model is called."
        )
        return _failure(rerun.env.redact(cause), recording.difference)
    return {**fields, "same_calls": recording.difference is None, "first_difference": recording.difference}


def _failure(cause: str, difference: str | None) -> dict[str, Any]:
    difference = difference or f"It failed: {cause}"
    return {"status": "failed", "detail": cause, "same_calls": False, "first_difference": difference}
