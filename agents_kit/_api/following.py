"""Following a conversation, from this process or another."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress

from _kit_core.errors import ClosedError, InvalidInputError
from agents_kit._api.base import ConversationHandle
from agents_kit._runs.supervisor import POLL_INTERVAL
from agents_kit._store.observing import Subscription
from agents_kit._store.paths import read_forward, replay
from agents_kit._values.conversations import Notification
from agents_kit.events import Event
from agents_kit.journal._announce import events_of, notification_of


class Following(ConversationHandle):
    async def notification_stream(
        self, *, after: int = 0, follow: bool = True
    ) -> AsyncGenerator[Notification, None]:
        """The stored notifications beyond a position, in order, and then new ones until the handle closes."""
        self._require_open()
        position = _checked_position(after)
        with suppress(ClosedError):
            while True:
                if (await self._state()).head > position:
                    async for placed in read_forward(self._core.store, self.id, position):
                        position = placed.position
                        if notification := notification_of(placed):
                            yield await self._with_status(notification)
                if not follow:
                    return
                await asyncio.sleep(POLL_INTERVAL)

    async def _with_status(self, notification: Notification) -> Notification:
        if notification.interaction is None:
            return notification
        run = (await self._state()).run
        return notification.model_copy(
            update={"pending": bool(run and notification.interaction in run.pending)}
        )

    async def events(self, *, after: int | None = None) -> AsyncGenerator[Event, None]:
        """Events from now on, until the handle closes. `after` first replays those beyond a position.

        Of a run in another process, only the stored events arrive: no deltas.
        """
        head = (await self._state()).head
        subscription = self._journal.subscribe()
        try:
            if after is not None:
                async for placed, state in replay(self._core.store, self.id, _checked_position(after), head):
                    for stored in list(events_of(placed, state)):
                        yield stored
            while event := await self._next_event(subscription):
                yield event
        finally:
            subscription.close()

    async def _next_event(self, subscription: Subscription) -> Event | None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_INTERVAL):
                    return await subscription.get()
            try:
                await self._state()
            except ClosedError:
                subscription.close()


def _checked_position(after: int) -> int:
    if not isinstance(after, int) or after < 0:
        raise InvalidInputError(
            f"`after` is {after!r:.80}. Give the `position` of the last item that was handled."
        )
    return after
