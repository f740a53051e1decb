"""A page of the caller's tasks. A request reads each of the caller's conversations once."""

import heapq
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

from a2a.types import ListTasksRequest, ListTasksResponse
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE
from a2a.utils.errors import InvalidParamsError
from a2a.utils.task import (
    ListTasksCursor,
    apply_history_length,
    decode_list_tasks_cursor,
    encode_list_tasks_cursor,
    validate_page_size,
)

from _kit_core.errors import InvalidStateError, NotFoundError
from agents_kit._api.handle import runs_of
from agents_kit._runs.outlines import outlines_of
from agents_kit.service._a2a._views import View
from agents_kit.service._access import Access
from agents_kit.service._threads import Thread

_Place = tuple[int, str]
"""When a task last changed, and its id. The protocol lists the latest first."""


async def page_of(access: Access, wanted: ListTasksRequest) -> ListTasksResponse:
    size = wanted.page_size if wanted.HasField("page_size") else DEFAULT_LIST_TASKS_PAGE_SIZE
    validate_page_size(size)
    before, since = _place_in(wanted.page_token), wanted.status_timestamp_after.ToNanoseconds()
    latest: list[tuple[_Place, View]] = []
    total = remaining = 0
    async for view in _views_of(access, wanted.context_id):
        if (wanted.status and view.state != wanted.status) or view.updated_ns < since:
            continue
        total += 1
        place = view.updated_ns, view.id
        if before is None or place < before:
            remaining += 1
            (heapq.heappush if len(latest) < size else heapq.heappushpop)(latest, (place, view))
    return ListTasksResponse(
        tasks=[apply_history_length(view.task(), wanted) for _, view in sorted(latest, reverse=True)],
        next_page_token=encode_list_tasks_cursor(ListTasksCursor(*latest[0][0])) if remaining > size else "",
        page_size=size,
        total_size=total,
    )


def _place_in(token: str) -> _Place | None:
    if not token:
        return None
    if not (cursor := decode_list_tasks_cursor(token)):
        raise InvalidParamsError("This pageToken is not one that the server gave out.")
    return cursor.timestamp_ns or 0, cursor.task_id


async def _views_of(access: Access, context_id: str) -> AsyncIterator[View]:
    if context_id:
        thread = await Thread.find(access, context_id)
        conversations = [await thread.conversation.info()] if thread else []
    else:
        conversations = await (await access.workspace()).list_conversations(user=access.caller.user)
    runs = runs_of(access.agent)
    for conversation in conversations:
        if conversation.delegated_by:
            continue
        with suppress(NotFoundError, InvalidStateError):  # A deleted or damaged one hides no other.
            for outline in await runs.lifecycle.in_turn(partial(outlines_of, runs, conversation)):
                yield View(access, conversation, outline)
