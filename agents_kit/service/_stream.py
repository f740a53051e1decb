"""A conversation's events as server-sent events. An id is a journal position and an index within it."""

import logging
import math
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import NamedTuple

from sse_starlette import ServerSentEvent

from _kit_core.errors import InvalidInputError, KitError
from agents_kit._api.conversation import Conversation
from agents_kit._api.handle import journal_of
from agents_kit.events import Lagged

logger = logging.getLogger("agents_kit.service")


class Cursor(NamedTuple):
    """The last event that a client has. An infinite index stands for all the events of a position."""

    position: int
    number: float = math.inf


async def cursor_of(conversation: Conversation, last_id: str | None, run_id: str | None) -> Cursor:
    journal = journal_of(conversation)
    if last_id:
        match = re.fullmatch(r"([0-9]{1,10})-([0-9]{1,4})", last_id)
        if not match or int(match[1]) > (await journal.refresh()).head:
            raise InvalidInputError(
                f"This conversation has no event {last_id!r:.80}. Send the id of the last event that arrived."
            )
        return Cursor(int(match[1]), int(match[2]))
    if run_id:
        await conversation.get_run(run_id)
        return Cursor((await journal.belongings.first_position_of(run_id) or 1) - 1)
    return Cursor(0)


async def events_after(conversation: Conversation, cursor: Cursor) -> AsyncGenerator[ServerSentEvent, None]:
    """Each stored event beyond the cursor once, and the deltas between them, until the agent closes."""
    try:
        while True:
            here = Cursor(0)
            async with aclosing(conversation.events(after=max(cursor.position - 1, 0))) as events:
                async for event in events:
                    if isinstance(event, Lagged):
                        break  # What was dropped is read again from the store.
                    if event.position is None:
                        yield ServerSentEvent(event.model_dump_json(), event=event.type)
                        continue
                    here = Cursor(event.position, here.number + 1 if event.position == here.position else 0)
                    if here > cursor:
                        cursor, id = here, f"{here.position}-{here.number}"
                        yield ServerSentEvent(event.model_dump_json(), event=event.type, id=id)
                else:
                    return
    except KitError as error:  # The client hears of it when it reconnects.
        logger.info("A stream of %s ended: %s", conversation.id, error)
