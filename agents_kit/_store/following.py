"""Waiting for what others write, at no cost while they write nothing."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress

from _kit_core.errors import ClosedError
from _kit_core.loops import Bell
from agents_kit._store import keys
from agents_kit._store.journal import Journal
from agents_kit._store.observing import Subscription
from agents_kit._store.polling import Condition, ConditionPoll, KeyPoll
from agents_kit._store.watched import WatchedStore
from agents_kit.events import Event
from storage_kit import ABSENT, StateStore
from storage_kit.state._marks import UNKNOWN, Watch
from storage_kit.state._store import watcher_of

_LAST_WORDS = 0.1
"""Seconds for the next event of a run that shutdown is stopping."""


class Followers:
    """All who wait for an agent's store. They share the store's watcher or, if it has none, one poll."""

    def __init__(self, store: WatchedStore, agent_id: str) -> None:
        self._poll = KeyPoll(store, agent_id)
        self.conditions = ConditionPoll()
        backend = store.backend
        self.watcher = (isinstance(backend, StateStore) and watcher_of(backend)) or self._poll
        self._bells: dict[str, set[Bell]] = {}
        """By the id of a conversation or job, and again by workspace id."""

    @contextmanager
    def watching(self, key: str, ring: Callable[[], object], revision: int = UNKNOWN) -> Iterator[None]:
        """Call `ring`, from any thread, when a key leaves a revision, or an index's first keys change."""
        self.watcher.add(watch := Watch(key, revision, ring))
        self.keep_polling()
        try:
            yield
        finally:
            self.watcher.discard(watch)

    @contextmanager
    def waking(self, bell: Bell, *ids: str) -> Iterator[None]:
        """Ring a bell at each `wake` of these ids, and when the agent closes."""
        for id in ids:
            self._bells.setdefault(id, set()).add(bell)
        try:
            yield
        finally:
            for id in ids:
                self._bells[id].discard(bell)
                if not self._bells[id]:
                    del self._bells[id]

    @contextmanager
    def following(self, journal: Journal, bell: Bell | None = None) -> Iterator["Follower"]:
        """A `bell` that is given may also be rung by others, to end a wait."""
        journal.bells.add(bell := bell or Bell())
        waking = self.waking(bell, journal.id, journal.info.workspace_id)
        try:
            with waking, closing(Follower(self, journal, bell)) as follower:
                yield follower
        finally:
            journal.bells.discard(bell)

    def keep_polling(self) -> None:
        """A task ends with its loop, and a follower may go on in another."""
        self._poll.ticker.keep_going()

    def wake(self, id: str) -> None:
        """Have the followers in a workspace or conversation see whether their handles are still open."""
        for bell in tuple(self._bells.get(id, ())):
            bell.ring()

    async def close(self) -> None:
        for id in list(self._bells):
            self.wake(id)
        await self._poll.ticker.close()
        await self.conditions.ticker.close()


class Follower:
    """Watches the place of a journal's next record, and the key that goes when it is deleted."""

    def __init__(self, followers: Followers, journal: Journal, bell: Bell) -> None:
        self._followers, self._journal, self._bell = followers, journal, bell
        self._head = -1
        self._watches: list[Watch] = []
        self._has_news = self._is_in_doubt = False

    async def wait(
        self, relying_on: tuple[str, Condition] | None = None, *, seconds: float | None = None
    ) -> bool:
        """Wait for records from anyone, fold them in, and say whether there were any.

        The wait also ends when the named condition fails, after `seconds`, and when a handle or the agent
        closes. Callers therefore look at what they wait for, and call again.
        """
        self._watch_head()
        conditions = self._followers.conditions
        with conditions.relying_on(*relying_on, self._bell.ring) if relying_on else nullcontext():
            await self._bell.wait(seconds)
        if self._is_in_doubt:
            self._is_in_doubt = self._has_news = False
            await self._journal.refresh()
        elif self._has_news:
            self._has_news = False
            await self._journal.read_beyond(self._head)
        return self._journal.state.head != self._head

    async def next_event(self, events: Subscription, require_open: Callable[[], object]) -> Event | None:
        """From a subscription whose bell this follower has. Once `require_open` raises, a lull ends it."""
        with suppress(ClosedError):
            while events.is_waiting:
                require_open()
                await self.wait()
            return await events.get()
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_WORDS):
                return await events.get()
        return None

    def close(self) -> None:
        while self._watches:
            self._followers.watcher.discard(self._watches.pop())

    def _watch_head(self) -> None:
        journal, followers = self._journal, self._followers
        followers.keep_polling()
        if journal.state.head == self._head:
            return
        self.close()
        self._head, self._has_news = journal.state.head, False
        self._watches = [
            Watch(keys.log(journal.id, self._head + 1), ABSENT, self._note_news),
            Watch(journal.stored.key, journal.stored.revision, self._note_doubt, urgent=False),
        ]
        for watch in self._watches:
            followers.watcher.add(watch)

    def _note_news(self) -> None:
        self._has_news = True
        self._bell.ring()

    def _note_doubt(self) -> None:
        self._is_in_doubt = True
        self._bell.ring()
