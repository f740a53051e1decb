"""The handle to one run, wherever it is executing."""

import asyncio
from typing import TYPE_CHECKING, Any, Generic

from _kit_core.errors import AbortedError, InvalidInputError, NotFoundError
from agents_kit._api.any_loop import on_any_loop
from agents_kit._runs.execution import Execution, interrupted
from agents_kit._runs.supervisor import POLL_INTERVAL
from agents_kit._store import keys, paths
from agents_kit._store.journal import Journal
from agents_kit._store.workers import has_worker
from agents_kit._values.ids import checked_id
from agents_kit._values.runs import PromptResponse, T, error_of
from agents_kit._values.schemas import MismatchError
from agents_kit.journal._state import RunState, response_of, structured_output

if TYPE_CHECKING:
    from agents_kit._core import Core


@on_any_loop
class Run(Generic[T]):
    """A run that the agent owns. Dropping this handle, or cancelling `wait`, does not stop it."""

    def __init__(
        self,
        core: "Core",
        journal: Journal,
        id: str,
        output_type: Any = None,
        execution: Execution | None = None,
    ) -> None:
        self._core = core
        self._journal = journal
        self._id = id
        self._output_type = output_type
        self._execution = execution

    @property
    def id(self) -> str:
        return self._id

    def __repr__(self) -> str:
        return f"<Run {self._id}>"

    async def wait(self) -> "PromptResponse[T]":
        """The response once the run completes or waits for a decision, or the error that stopped it.

        A run that has all its decisions is waited for if a worker is there to take it up.
        """
        execution = self._execution
        if execution and execution.done.is_set() and not self._has_last_word(execution):
            execution = None
        while True:
            if execution and (response := await self._outcome_of(execution)):
                return response
            self._core.lifecycle.require_open()
            run = await find_run(self._core, self._journal, self._id)
            if execution := self._core.runs.execution_of(self._journal, run) if run else None:
                continue
            if run and await self._rests(run):
                # An owner that has just left may have stored the end first.
                run = await find_run(self._core, self._journal, self._id) if run.status == "running" else run
                if run and await self._rests(run):
                    return self._response(run)
            await asyncio.sleep(POLL_INTERVAL)

    async def _rests(self, run: RunState) -> bool:
        core = self._core
        if run.is_decided and not self._journal.info.delegated_by and await has_worker(core.store, core.id):
            return False
        return not await core.runs.is_live(self._journal, run)

    def _has_last_word(self, execution: Execution) -> bool:
        """Whether the store can tell no more than this execution, which has ended."""
        return not execution.state.is_open or execution.holds_lease or self._core.lifecycle.sealed

    async def _outcome_of(self, execution: Execution) -> "PromptResponse[T] | None":
        """`None` if the run came to wait, and someone has already decided or resumed it."""
        await execution.done.wait()
        status = execution.state.status
        if execution.error and status not in ("completed", "waiting"):
            raise execution.error
        if execution.state.is_decided or (status == "running" and not execution.holds_lease):
            return None
        return self._response(execution.state)

    def _response(self, run: RunState) -> "PromptResponse[T]":
        if not run.is_open:
            self._core.runs.output_types.forget(run.id)
            if self._core.runs.decided.get(self._journal) == run.id:
                del self._core.runs.decided[self._journal]
        if run.status not in ("completed", "waiting"):
            raise error_of(run.error) if run.error else interrupted()
        try:
            return response_of(
                run, structured_output(run, self._output_type) if run.status == "completed" else None
            )
        except MismatchError as error:
            raise InvalidInputError(
                f"The answer of {run.id} does not fit this output_type: {error}. Pass its original type."
            ) from None


async def find_run(core: "Core", journal: Journal, run_id: str) -> RunState | None:
    """A run's state, or `None` while it is still a queued prompt."""
    was_queued = await core.store.get(keys.owned(journal.id, "queued", checked_id("run", run_id)))
    state = await journal.refresh()
    if state.run and state.run.id == run_id:
        return state.run
    if run_id in state.queue:
        return None
    if entry := await core.store.get(keys.owned(journal.id, "run", run_id)):
        async with paths.unless_deleted(core.store, journal.info):
            return await paths.run_from(core.store, journal.id, int(entry.value))
    if was_queued:
        raise AbortedError(
            f"The queued message {run_id} was withdrawn, or joined another run. See history()."
        )
    raise NotFoundError(f"This conversation has no run {run_id}. See list_runs().")
