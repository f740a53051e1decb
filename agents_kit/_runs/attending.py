"""Seeing a run through for a client that waits for its answer, whichever process was running it."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass

from _kit_core.errors import KitError
from agents_kit._runs.reading import RunReader
from agents_kit._runs.runs import RunRef, Runs
from agents_kit._runs.unattended import move_on, pass_failed_run
from agents_kit._store.journal import Journal
from agents_kit._values.decisions import Interaction
from agents_kit.events import Event, RunEnd, RunFailed
from agents_kit.journal._state import RunState

_RETRY_INTERVAL = 1
"""Seconds between tries to take up a run, since a process that dies stores nothing that would wake us."""
_MOST_REFUSALS = 3
"""Of this agent to take up a run, as when it lacks a tool. Another worker has that long to do it."""


@dataclass(frozen=True)
class Attendant:
    """Takes up the run, or the one ahead of it, whenever it has lost its process. It needs no worker."""

    runs: Runs
    journal: Journal
    run_id: str
    stops_for: Callable[[Interaction], bool]
    """Whether the client is given this interaction. Any other is waited out."""
    supersedes: bool
    """Whether this prompt ends an earlier run that has failed, or waits for this same client."""

    async def events(self, after: int = 0) -> AsyncGenerator[Event, None]:
        """As `Run.events`, but it goes on beyond an interruption."""
        # With `check_output`, thinking has passed no check.
        with_thinking = not self.runs.env.config.hooks.check_output
        await self.journal.refresh()
        if self.run_id in self.journal.state.queue:
            await self._until_moving()
        while True:
            reader = RunReader(
                self.runs, RunRef(self.journal, self.run_id), after, with_thinking=with_thinking
            )
            async with aclosing(reader.events()) as events:
                async for event in events:
                    if not isinstance(event, RunEnd | RunFailed):
                        after = event.position or after
                    elif not self._is_final(event):
                        break
                    yield event
                else:
                    return
            await self._until_moving()

    async def make_way(self) -> KitError | None:
        """Start or resume what is next. Returns why that cannot be done here."""
        runs, journal = self.runs, self.journal
        if self.supersedes and self.run_id in journal.state.queue:
            if (ahead := journal.state.open_run) and self._waits_for_client(ahead):
                await runs.abort(journal, only=ahead.id)
            await pass_failed_run(runs, journal, self.run_id)
        run = journal.state.open_run
        if run is None or run.is_decided or await runs.status(journal, run) == "interrupted":
            return await move_on(runs, journal)
        return None

    def _is_final(self, last: RunEnd | RunFailed) -> bool:
        if isinstance(last, RunFailed):
            return last.status != "interrupted"
        return last.response.status == "completed" or any(map(self.stops_for, last.response.pending))

    def _waits_for_client(self, run: RunState) -> bool:
        return run.status == "waiting" and any(map(self.stops_for, run.pending))

    async def _until_moving(self) -> None:
        refusals = 0
        with self.runs.store.followers.following(self.journal) as follower:
            while await self._is_held_up():
                self.runs.lifecycle.require_open()
                if (error := await self.make_way()) and (refusals := refusals + 1) == _MOST_REFUSALS:
                    raise error
                if await self._is_held_up():
                    await follower.wait(seconds=_RETRY_INTERVAL)

    async def _is_held_up(self) -> bool:
        state = self.journal.state
        if (run := state.open_run) is None or run.id != self.run_id:
            return self.run_id in state.queue
        if run.status == "waiting":
            return not self._waits_for_client(run)
        return await self.runs.status(self.journal, run) == "interrupted"
