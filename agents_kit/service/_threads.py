"""The conversation behind a chat id that a client chose, and the runs behind the ids of its messages.

Nothing is stored for this. A conversation's name follows from the user and the chat id, a run's id from the
id of its message, and the id of a run that replaces another from that one's.
"""

import json
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self, TypeVar

from _kit_core.errors import AbortedError, BusyError, ConflictError, InvalidInputError, NotFoundError
from _kit_core.tasks import finish
from _kit_core.values import checked_id, digest
from agents_kit._api.conversation import Conversation
from agents_kit._api.handle import journal_of, runs_of
from agents_kit._runs.attending import Attendant
from agents_kit._runs.branching import Branching
from agents_kit._runs.unattended import take_up
from agents_kit._values.decisions import Decision
from agents_kit._values.prompts import PromptRequest, keyed_run_id
from agents_kit.events import Event, RunEnd, RunStart
from agents_kit.service._access import Access
from agents_kit.service._answers import answer_events
from agents_kit.service._conversations import in_turn, store_prompt
from providers_kit import File

T = TypeVar("T")

_LONGEST_ID = 1000
_UNDER_WAY = ("queued", "running", "interrupted", "failed")
_OWN_MESSAGE_ID = re.compile(r"(run_[0-9a-f]{32})(-.*)?")


def prompt_id(run_id: str) -> str:
    """The id of a run's prompt in a history. The ids of all other messages of ours start the same way."""
    return f"{run_id}-prompt"


def run_named_by(message_id: str) -> str | None:
    """The run of a message whose id we gave out."""
    return found[1] if (found := _OWN_MESSAGE_ID.fullmatch(message_id)) else None


class Prompt(NamedTuple):
    """A user's message."""

    id: str
    text: str
    files: Sequence[File] = ()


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

    async def run_of(self, message_id: str) -> str | None:
        """The latest run that answers a message, or `None` if the message is new."""
        run_id, latest = run_named_by(message_id) or self._keyed(_first_key(message_id)), None
        while await self._has(run_id):
            latest, run_id = run_id, self._keyed(_next_key(run_id))
        return latest

    async def latest_run(self) -> str | None:
        """That of the last prompt, which may still be queued."""
        queued = [item.id for item in await self.conversation.queued() if item.starts_run]
        if queued:
            return queued[-1]
        run = journal_of(self.conversation).state.run
        return run.id if run else None

    async def may_be_unread(self, run_id: str) -> bool:
        """Whether a run is unfinished, or was ever taken over, which will have cut off its stream."""
        run = journal_of(self.conversation).state.run
        if run is None or run.id != run_id or run.is_open:
            return True
        if run.status != "completed" or run.lease == run.position or not await self._has(run_id):
            return False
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

    async def send(
        self, prompt: Prompt, channel: str, *, regenerate: bool = False, edited: bool = False
    ) -> str:
        """The id of the run that answers a message. A repeat gives the first run, and resumes it.

        A message with other text replaces its run and all that came after, and so does `regenerate`. But an
        answer that is under way, or that a fault stopped, goes on, so that trying again repeats no tool.
        """
        run_id = await self._store(prompt, partial(self._request, prompt, channel), regenerate, edited)
        runs, journal = runs_of(self.conversation), journal_of(self.conversation)
        await finish(
            self._in_turn(Attendant(runs, journal, run_id, self.access.may_decide, supersedes=True).make_way)
        )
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

    def answer(self, run_id: str) -> AsyncGenerator[Event, None]:
        """As in a chat: the newest message wins, and what others have to approve is waited out."""
        return answer_events(self.conversation, run_id, stops_for=self.access.may_decide, supersedes=True)

    async def stop(self) -> None:
        """End the answer under way, and take back the messages that wait behind it."""
        await self.conversation.clear_queue()
        await self.conversation.abort()

    async def _store(
        self, prompt: Prompt, request: Callable[[str], PromptRequest], regenerate: bool, edited: bool
    ) -> str:
        if not (run_id := await self.run_of(prompt.id) or run_named_by(prompt.id)):
            return await store_prompt(self.conversation, request(_first_key(prompt.id)))
        text, status = await self._standing(run_id)
        hooks = runs_of(self.conversation).env.config.hooks
        may_be_rewritten = hooks.check_input or hooks.before_run
        is_changed = text not in (None, prompt.text.strip()) and (edited or not may_be_rewritten)
        if is_changed or ((regenerate or edited) and status not in _UNDER_WAY):
            return await finish(self._replace(run_id, status, request(_next_key(run_id))))
        await in_turn(self.conversation, take_up, run_id)
        return run_id

    def _request(self, prompt: Prompt, channel: str, key: str) -> PromptRequest:
        context = {"channel": channel, "user": self.access.caller.user, "thread": self.id}
        return PromptRequest(text=prompt.text, attachments=prompt.files, context=context, idempotency_key=key)

    async def _replace(self, run_id: str, status: str, request: PromptRequest) -> str:
        conversation = self.conversation
        if status == "queued":
            with suppress(NotFoundError):  # It has just started.
                await conversation.withdraw(run_id)
                status = "withdrawn"
        if status == "withdrawn":
            return await store_prompt(conversation, request)
        rewind = partial(Branching(runs_of(conversation), journal_of(conversation)).rewind, run_id)
        with suppress(BusyError):
            return await store_prompt(conversation, request, rewind)
        await self.stop()
        return await store_prompt(conversation, request, rewind)

    async def _standing(self, run_id: str) -> tuple[str | None, str]:
        """The text that a run was started with, as far as it is known, and its status."""
        journal = journal_of(self.conversation)
        try:
            run = await self._in_turn(partial(journal.find_run, run_id))
        except AbortedError:
            return None, "withdrawn"
        except NotFoundError:
            return None, "inherited"  # By a fork, if it is in this conversation at all.
        if run:
            return run.start.message.text.strip(), run.status
        queued = journal.state.queue.get(run_id)
        return queued.text.strip() if queued else None, "queued"

    async def _has(self, run_id: str) -> bool:
        belongings = journal_of(self.conversation).belongings
        return bool(await self._in_turn(partial(belongings.first_position_of, run_id)))

    async def _position_of_asking(self, id: str) -> int:
        belongings = journal_of(self.conversation).belongings
        if position := await self._in_turn(
            partial(belongings.position_of, "asked", checked_id("interaction", id))
        ):
            return position
        raise NotFoundError(f"This chat has no approval or question {id}.", "Load its messages again.")

    def _in_turn(self, call: Callable[[], Awaitable[T]]) -> Awaitable[T]:
        return runs_of(self.conversation).lifecycle.in_turn(call)

    def _keyed(self, key: str) -> str:
        return keyed_run_id(self.conversation.id, key)


def _name_of(access: Access, id: str) -> str:
    """The start is for people. The digest keeps apart the chats of users who choose the same id."""
    return f"chat/{id[:40]} {digest(json.dumps([access.caller.user, id]))}"


def _first_key(message_id: str) -> str:
    return f"message {message_id}"


def _next_key(run_id: str) -> str:
    return f"instead of {run_id}"
