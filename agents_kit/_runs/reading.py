"""Reading a run as it happens, wherever it is executed. Nothing here can stop or hold up a run."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, closing, contextmanager, suppress
from typing import Any

from _kit_core.errors import AbortedError, ClosedError, KitError
from agents_kit._runs.execution import interrupted
from agents_kit._runs.mending import Mender, stored_events
from agents_kit._runs.runs import RunRef, Runs
from agents_kit._store.drafts import DraftReader
from agents_kit._store.following import Follower
from agents_kit._store.journal import Journal
from agents_kit._store.observing import Subscription, is_newer
from agents_kit._store.paths import replay
from agents_kit._values.runs import failure_of
from agents_kit._values.schemas import MismatchError
from agents_kit.events import Event, Lagged, RunEnd, RunFailed
from agents_kit.journal._announce import events_of
from agents_kit.journal._state import RunState, response_of, structured_output


class Feed:
    """A conversation's events beyond `head` in one order: stored, in flight here, and in flight elsewhere."""

    def __init__(self, runs: Runs, journal: Journal, events: Subscription, follower: Follower) -> None:
        self.head = journal.state.head
        self.events, self.follower = events, follower
        self.drafts = DraftReader(runs.store, journal, events.bell)
        self._runs = runs
        events.takes_newer = True
        if (run := journal.state.open_run) and (here := runs.supervisor.execution_of(journal, run)):
            self.drafts.lines.extend((self.head, event) for event in runs.supervisor.in_flight(here))

    @property
    def is_empty(self) -> bool:
        return self.events.is_waiting and not self.drafts.lines

    async def ready(self) -> AsyncGenerator[Event, None]:
        """The events that need no waiting."""
        lines = self.drafts.lines
        while not self.is_empty:
            event = None if self.events.is_waiting else await self.events.get()
            while lines and (event is None or event.position is None or lines[0][0] < event.position):
                yield lines.popleft()[1]
            if event:
                yield event

    async def read_draft(self, run: RunState | None) -> None:
        """Call this when the feed is empty, so that a draft is read only after the records before it."""
        if run and run.status == "running" and not run.answered and run.owner != self._runs.lifecycle.owner:
            await self.drafts.read(run)


@contextmanager
def feed_of(runs: Runs, journal: Journal) -> Iterator[Feed]:
    with (
        closing(journal.subscribe()) as events,
        runs.store.followers.following(journal, events.bell) as follower,
    ):
        feed = Feed(runs, journal, events, follower)
        with closing(feed.drafts):
            yield feed


async def conversation_events(runs: Runs, journal: Journal, after: int) -> AsyncGenerator[Event, None]:
    """As `Runs.follow`, but with the text of a reply that is under way, wherever it is written."""
    await journal.refresh()
    mender, require_open = Mender(runs.store.state, spells_out=False), runs.lifecycle.require_open
    with feed_of(runs, journal) as feed:
        async for placed, state in replay(runs.store.state, journal.id, after, feed.head):
            for stored in list(events_of(placed, state)):
                yield stored
        with suppress(ClosedError):
            while True:
                async for event in feed.ready():
                    for mended in () if is_newer(event) else await mender.mended(event):
                        if not is_newer(mended):
                            yield mended
                require_open()
                await feed.read_draft(journal.state.open_run)
                if feed.is_empty:
                    await feed.follower.wait()
        while last := await feed.follower.next_event(feed.events, require_open):
            if not is_newer(last):
                yield last


class RunReader:
    def __init__(self, runs: Runs, ref: RunRef, after: int, *, with_thinking: bool = False) -> None:
        self._runs, self._ref, self._journal, self._after = runs, ref, ref.journal, after
        self._mender = Mender(runs.store.state, with_thinking=with_thinking)
        self._run: RunState | None = None
        self._position: int | None = None
        """That of the run's last stored event so far."""
        self._passed = 0
        """How many of its stored events have been dealt with."""
        self._last_stop: RunEnd | RunFailed | None = None
        """Held back, since the run may have gone on."""

    async def events(self) -> AsyncGenerator[Event, None]:
        self._runs.lifecycle.require_open()
        while True:
            await self._journal.refresh()
            async with aclosing(self._unmended()) as events:
                async for event in events:
                    if isinstance(event, Lagged):
                        break  # What was dropped is read again from the store.
                    for mended in await self._mender.mended(event):
                        yield mended
                else:
                    return

    async def _unmended(self) -> AsyncGenerator[Event, None]:
        with feed_of(self._runs, self._journal) as feed:
            async for event in self._stored(feed.head):
                yield event
            is_lively = False
            while True:
                async for event in feed.ready():
                    is_lively = True
                    if isinstance(event, Lagged) or self._admits(event):
                        yield event
                if last := await self._wait(feed, is_lively):
                    await feed.drafts.take_mark_back()
                    yield last
                    return
                is_lively = False

    async def _stored(self, head: int) -> AsyncIterator[Event]:
        """What the run has stored up to `head`, and the reader has not had."""
        had, self._passed = self._passed, 0
        if start := await self._journal.start_of(self._ref.id):
            store = self._runs.store.state
            async for event in stored_events(store, start.conversation_id, start.position, head):
                if self._admits(event) and self._passed > had and (event.position or 0) > self._after:
                    yield event

    def _admits(self, event: Event) -> bool:
        if event.run_id != self._ref.id:
            return False
        if event.position:
            self._position, self._passed = event.position, self._passed + 1
        if isinstance(event, RunEnd | RunFailed):
            self._last_stop = event
            return False
        return True

    async def _wait(self, feed: Feed, is_lively: bool) -> Event | None:
        """Wait until the feed may have more, or give the last event if it will not."""
        journal, supervisor = self._journal, self._runs.supervisor
        try:
            run = await self._find_run()
        except AbortedError as withdrawn:
            return self._failed("aborted", withdrawn)
        if feed.is_empty:
            await feed.read_draft(run)
        if not feed.is_empty:
            return None
        if run and not (is_lively and run.status == "running") and await self._rests(run):
            return self._last_event(run) if feed.is_empty else None
        if here := run and supervisor.execution_of(journal, run):
            supervisor.lend_slot(here)
        if here and self._runs.lifecycle.sealed:
            await here.done.wait()  # Shutdown is stopping it, and the reader is owed the news.
        elif feed.is_empty and (run or self._ref.id in journal.state.queue):
            self._runs.lifecycle.require_open()
            await feed.follower.wait(supervisor.keeps_going(journal, run) if run else None)
        return None

    async def _find_run(self) -> RunState | None:
        """`None` while it is a queued prompt."""
        state, id = self._journal.state, self._ref.id
        if state.run and state.run.id == id:
            self._run = state.run
        elif id not in state.queue and (self._run is None or self._run.is_open):
            self._run = await self._journal.find_run(id)
        return self._run

    async def _rests(self, run: RunState) -> bool:
        if not await self._runs.supervisor.rests(self._journal, run):
            return False
        if run.status == "running" and run.owner != self._runs.lifecycle.owner:
            await self._journal.refresh()  # An owner that has just left may have stored the end first.
        return True

    def _last_event(self, run: RunState) -> Event:
        if run.status == "running":  # Nothing is stored of its stop: its owner died, or the store failed.
            here = self._ref.execution
            error = here.error if here and here.holds_lease else None
            return self._failed("interrupted", error or interrupted())
        fields = self._fields(position=self._position)
        if run.error:
            return RunFailed(status=run.status, error=run.error, **fields)
        structured = self._last_stop.response.structured if isinstance(self._last_stop, RunEnd) else None
        if run.status == "completed":
            with suppress(MismatchError):  # `wait` reports a type that does not fit.
                structured = structured_output(run, self._ref.output_type)
        return RunEnd(response=response_of(run, structured), **fields)

    def _failed(self, status: Any, error: KitError) -> RunFailed:
        return RunFailed(status=status, error=failure_of(error), **self._fields(position=None))

    def _fields(self, position: int | None) -> dict[str, Any]:
        return {"conversation_id": self._journal.id, "run_id": self._ref.id, "position": position}
