"""Finding the conversation for a history, since a request names none.

Each answer leaves a mark under a digest of the history that the client then holds. The next request finds
the run that gave the answer by that mark, and goes on from there.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from starlette.requests import ClientDisconnect, Request

from _kit_core.errors import BusyError, NotFoundError, UnsupportedError
from _kit_core.values import Value, digest
from agents_kit._api.conversation import Conversation
from agents_kit._api.handle import journal_of, runs_of
from agents_kit._api.workspace import Workspace
from agents_kit._runs.importing import OPENING, from_history
from agents_kit._runs.marking import Marker
from agents_kit._values.conversations import NewConversation
from agents_kit.service._access import Access
from agents_kit.service._answers import answer_events, last_of
from agents_kit.service._openai._request import Turn, digest_of
from agents_kit.service._streams import unless_client_leaves


class Place(Value):
    conversation_id: str
    chat_id: str
    """The id of the conversation that the chat began in. Its forks keep it."""


class _Answer(Value):
    place: Place
    run_id: str


@dataclass(frozen=True)
class Chats:
    """Those of one owner, as one caller reaches them."""

    access: Access
    workspace: Workspace
    owner: str | None
    request: Request

    @property
    def marker(self) -> Marker:
        return Marker(runs_of(self.workspace), self.workspace.id)

    def name_for(self, kind: str, text: str) -> str:
        """That of a mark, which no other owner's requests lead to."""
        return f"{kind}/{digest(json.dumps([self.owner, text]))}"

    async def place_after(self, history: Sequence[Turn]) -> Place:
        """A conversation that holds this history, and that no other request is given."""
        prefix = f"{self.name_for('answer', digest_of(history))}/"
        answers = await self.marker.starting_with(prefix, _Answer, limit=2) if history else []
        # Two chats with the same words may differ in their tool results, and nothing says which is meant.
        if len(answers) == 1:
            with suppress(NotFoundError, BusyError, UnsupportedError):  # It is gone, or cannot be forked.
                if place := await self._continued(answers[0].value):
                    return place
        id = await self._imported(history)
        return Place(conversation_id=id, chat_id=id)

    async def remember(self, history: Sequence[Turn], place: Place, run_id: str) -> None:
        """`history` ends with the run's answer, as the client is given it."""
        name = f"{self.name_for('answer', digest_of(history))}/{place.chat_id}"
        await self.marker.put(place.conversation_id, {name: _Answer(place=place, run_id=run_id)}, {})

    async def _continued(self, answer: _Answer) -> Place | None:
        """`None` while its run waits for a decision, which going on in that conversation would withdraw."""
        conversation = await self.access.conversation(answer.place.conversation_id)
        await _until_rest(conversation, answer.run_id, self.request)
        if any(it.run_id == answer.run_id for it in await conversation.pending()):
            return None
        state, taken = journal_of(conversation).state, f"continued/{answer.run_id}"
        is_latest = state.run is not None and state.run.id == answer.run_id and not state.queue
        if is_latest and await self.marker.put(conversation.id, {taken: answer}, {taken: None}):
            return answer.place
        fork = await conversation.fork(at=answer.run_id)
        return Place(conversation_id=fork.id, chat_id=answer.place.chat_id)

    async def _imported(self, history: Sequence[Turn]) -> str:
        if history and history[0].role != "user":
            history = [Turn("user", OPENING), *history]
        runs, request = runs_of(self.workspace), NewConversation(user=self.owner)
        messages = (turn.message() for turn in history)
        create = partial(
            from_history, runs.env, runs.store, self.workspace.id, request, messages, from_client=True
        )
        return (await runs.lifecycle.in_turn(create)).id


async def _until_rest(conversation: Conversation, run_id: str, request: Request) -> None:
    """A run that was answered with a notice goes on once it is decided, and may still be under way."""
    await conversation.info()
    is_open = (run := journal_of(conversation).state.open_run) and run.id == run_id
    if is_open and not await unless_client_leaves(request, last_of(answer_events(conversation, run_id))):
        raise ClientDisconnect
