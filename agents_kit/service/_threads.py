"""The conversation behind a chat id that a client chose. Its name follows from the user and that id."""

import json
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self, TypeVar

from _kit_core.errors import ConflictError, InvalidInputError, NotFoundError
from _kit_core.tasks import finish
from _kit_core.values import checked_id, digest
from agents_kit._api.conversation import Conversation
from agents_kit._api.handle import journal_of, runs_of
from agents_kit._runs.attending import Attendant
from agents_kit._runs.unattended import take_up
from agents_kit._values.decisions import Decision
from agents_kit.events import Event, RunEnd, RunStart
from agents_kit.service._access import Access
from agents_kit.service._answers import answer_events
from agents_kit.service._conversations import in_turn
from agents_kit.service._sending import Prompt, Sending

T = TypeVar("T")

_LONGEST_ID = 1000


class Resumed(NamedTuple):
    """The run that decisions were for, and the position of the last thing that it had asked."""

    run_id: str
    position: int


@dataclass(frozen=True)
class Thread:
    access: Access
    conversation: Conversation
    id: str

    @classmethod
    async def find(cls, access: Access, id: str) -> Self | None:
        """`id` is any text, or the id of a conversation that the caller reaches."""
        if not 0 < len(id) <= _LONGEST_ID:
            raise InvalidInputError(f"A chat's id must have 1 to {_LONGEST_ID:,} characters.")
        if id.startswith("conversation_"):
            with suppress(NotFoundError):
                return cls(access, await access.conversation(id), id)
        workspace = await access.workspace()
        found = await workspace.find_conversation(_name_of(access, id), user=access.caller.user)
        return cls(access, found, id) if found else None

    @classmethod
    async def get(cls, access: Access, id: str) -> Self:
        if found := await cls.find(access, id):
            return found
        raise NotFoundError(f"There is no chat {id!r:.80}; it may have been deleted.")

    @classmethod
    async def open(cls, access: Access, id: str) -> Self:
        """As `find`, but it is created the first time."""
        if found := await cls.find(access, id):
            return found
        workspace = await access.workspace()
        return cls(access, await workspace.conversation(_name_of(access, id), user=access.caller.user), id)

    async def latest_run(self) -> str | None:
        """That of the last prompt, which may still be queued."""
        queued = [item.id for item in await self.conversation.queued() if item.starts_run]
        if queued:
            return queued[-1]
        run = journal_of(self.conversation).state.run
        return run.id if run else None

    async def run_to_show(self) -> str | None:
        """The latest, unless it is queued behind one that waits for this caller."""
        if asked := next(filter(self.access.may_decide, await self.conversation.pending()), None):
            return asked.run_id
        return await self.latest_run()

    async def may_be_unread(self, run_id: str) -> bool:
        """Whether a run is unfinished, or was ever taken over, which will have cut off its stream."""
        run = (journal := journal_of(self.conversation)).state.run
        if run is None or run.id != run_id or run.is_open:
            return True
        if run.status != "completed" or run.lease == run.position:
            return False
        if not await self._in_turn(partial(journal.belongings.position_of, "run", run_id)):
            return False  # A fork has inherited it.
        has_waited = False
        async with aclosing(self.conversation.events(after=run.position)) as events:
            async for event in events:
                if isinstance(event, RunStart) and not has_waited:
                    return True
                if isinstance(event, RunStart | RunEnd):
                    has_waited = isinstance(event, RunEnd)
                if (event.position or 0) >= run.lease:
                    break
        return False

    async def send(self, prompt: Prompt, channel: str) -> str:
        """The id of the run that answers a message, which ends an earlier one that waits for this caller."""
        context = {"channel": channel, "user": self.access.caller.user, "thread": self.id}
        run_id = await Sending(self.conversation, prompt, context, self.access.may_decide).run_id()
        runs, journal = runs_of(self.conversation), journal_of(self.conversation)
        attendant = Attendant(runs, journal, run_id, self.access.may_decide, supersedes=True)
        await finish(self._in_turn(attendant.make_way))
        return run_id

    async def asking(self, interaction_ids: Collection[str]) -> Resumed:
        """The run that asked the last of these, whether it still waits or not."""
        position = max([await self._position_of_asking(id) for id in interaction_ids])
        async with aclosing(self.conversation.events(after=position - 1)) as events:
            run_id = (await anext(events)).run_id
        assert run_id
        return Resumed(run_id, position)

    async def decide(self, decisions: Mapping[str, Decision]) -> Resumed:
        """Record decisions by the ids of their interactions. One that was made before stands as it is."""
        resumed = await self.asking(decisions)
        for id, decision in decisions.items():
            with suppress(ConflictError):
                await self.access.decide(self.conversation, id, decision)
        await in_turn(self.conversation, take_up, resumed.run_id)
        return resumed

    def answer(self, run_id: str, *, is_sender: bool) -> AsyncGenerator[Event, None]:
        """What others have to approve is waited out. Only the sender of a message makes way for it."""
        return answer_events(
            self.conversation, run_id, stops_for=self.access.may_decide, supersedes=is_sender, for_page=True
        )

    async def _position_of_asking(self, id: str) -> int:
        belongings = journal_of(self.conversation).belongings
        if position := await self._in_turn(
            partial(belongings.position_of, "asked", checked_id("interaction", id))
        ):
            return position
        raise NotFoundError(f"This chat has no approval or question {id}.", "Load its messages again.")

    def _in_turn(self, call: Callable[[], Awaitable[T]]) -> Awaitable[T]:
        return runs_of(self.conversation).lifecycle.in_turn(call)


def _name_of(access: Access, id: str) -> str:
    """The start is for people. The digest keeps apart the chats of users who choose the same id."""
    return f"chat/{id[:40]} {digest(json.dumps([access.caller.user, id]))}"
