"""A chat client's message: finding the run that already answers it, or else storing it.

A run's id follows from the id of its message, and the id of a run that replaces another from that one's.
So any server recognises a message that is sent again.
"""

import json
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

from _kit_core.errors import AbortedError, BusyError, ConflictError, NotFoundError
from _kit_core.tasks import finish
from _kit_core.values import Value, digest
from agents_kit._api.conversation import Conversation
from agents_kit._api.handle import journal_of, runs_of
from agents_kit._runs.branching import Branching
from agents_kit._runs.unattended import take_up
from agents_kit._values.decisions import Interaction
from agents_kit._values.prompts import PromptRequest, keyed_run_id
from agents_kit.service._conversations import in_turn, marker_of, stop_all, store_prompt
from providers_kit import File, UserMessage

T = TypeVar("T")

_OWN_MESSAGE_ID = re.compile(r"(run_[0-9a-f]{32})(-.*)?")


def prompt_id(run_id: str) -> str:
    """The id of a run's prompt in a history. The ids of all other messages of ours start the same way."""
    return f"{run_id}-prompt"


def run_named_by(message_id: str) -> str | None:
    """The run of a message whose id we gave out."""
    return found[1] if (found := _OWN_MESSAGE_ID.fullmatch(message_id)) else None


async def run_of(conversation: Conversation, message_id: str) -> str | None:
    """The latest run that answers a message, or `None` if the message is new."""
    journal = journal_of(conversation)

    async def latest() -> str | None:
        named = run_named_by(message_id)
        found, key = None, _next_key(named) if named else _first_key(message_id)
        while await journal.belongings.first_position_of(run_id := keyed_run_id(journal.id, key)):
            found, key = run_id, _next_key(run_id)
        if found or not named:
            return found
        # `start_of` also finds a run that a fork has inherited.
        is_known = await journal.belongings.first_position_of(named) or await journal.start_of(named)
        return named if is_known else None

    return await runs_of(conversation).lifecycle.in_turn(latest)


class Prompt(NamedTuple):
    """A user's message, and what its client wants done if it has been answered before."""

    id: str
    text: str
    files: Sequence[File] = ()
    regenerate: bool = False
    may_be_edited: bool = False


class _Sent(Value):
    """Stands for a message that a hook may have rewritten, so that a repeat can be told from an edit."""

    digest: str


class _Standing(NamedTuple):
    message: UserMessage | None
    """As it is stored. A withdrawn one is not known."""
    is_under_way: bool
    """Whether it goes on with no help from the client. One that a fault stopped counts."""


@dataclass(frozen=True)
class Sending:
    conversation: Conversation
    prompt: Prompt
    context: dict[str, Any]
    may_decide: Callable[[Interaction], bool]

    async def run_id(self) -> str:
        """An edit or a regeneration replaces the run and all that came after. Any other repeat resumes it."""
        prompt = self.prompt
        if not (run_id := await run_of(self.conversation, prompt.id)):
            if run_named_by(prompt.id):
                raise NotFoundError("This chat has no such message.", "Load its messages again.")
            return await self._store(_first_key(prompt.id))
        standing = await self._standing(run_id)
        is_same = await self._is_same(run_id, standing.message)
        if not (is_same or prompt.may_be_edited or prompt.regenerate):
            raise _other_text()
        if not is_same or (prompt.regenerate and not standing.is_under_way):
            return await finish(self._replace(run_id, is_withdrawn=standing.message is None))
        await in_turn(self.conversation, take_up, run_id)
        return run_id

    async def _replace(self, run_id: str, *, is_withdrawn: bool) -> str:
        conversation, key = self.conversation, _next_key(run_id)
        with suppress(NotFoundError):  # It is not queued.
            await conversation.withdraw(run_id)
            is_withdrawn = True
        if is_withdrawn:
            return await self._store(key)
        rewind = partial(Branching(runs_of(conversation), journal_of(conversation)).rewind, run_id)
        with suppress(BusyError):
            return await self._store(key, rewind)
        await stop_all(conversation)
        return await self._store(key, rewind)

    async def _store(self, key: str, rewind: Callable[[Any], Any] | None = None) -> str:
        conversation, prompt = self.conversation, self.prompt
        request = PromptRequest(
            text=prompt.text, attachments=prompt.files, context=self.context, idempotency_key=key
        )
        hooks = runs_of(conversation).env.config.hooks
        if hooks.check_input or hooks.before_run:
            name = _mark_name(keyed_run_id(conversation.id, key))
            await marker_of(conversation).put(conversation.id, {name: self._sent}, {})
        run_id = await store_prompt(conversation, request, rewind)
        if not await self._is_same(run_id, (await self._standing(run_id)).message):
            raise _other_text()  # Another tab was quicker with its own edit.
        return run_id

    async def _standing(self, run_id: str) -> _Standing:
        journal = journal_of(self.conversation)
        with suppress(AbortedError):  # It was withdrawn.
            while not (run := await self._in_turn(partial(journal.find_run, run_id))):
                if queued := journal.state.queue.get(run_id):
                    return _Standing(queued.message, is_under_way=True)
            needs_client = run.status == "waiting" and any(map(self.may_decide, run.pending))
            return _Standing(run.start.message, run.is_open and not needs_client)
        return _Standing(None, is_under_way=False)

    async def _is_same(self, run_id: str, stored: UserMessage | None) -> bool:
        if stored is None or _gist(stored.text, stored.files) == _gist(self.prompt.text, self.prompt.files):
            return True
        mark = await marker_of(self.conversation).get(_mark_name(run_id), _Sent)
        return mark is not None and mark.value == self._sent

    @property
    def _sent(self) -> _Sent:
        """The client's id for the message is stored nowhere, so the store is no help in guessing the text."""
        return _Sent(digest=digest(self.prompt.id, json.dumps(_gist(self.prompt.text, self.prompt.files))))

    def _in_turn(self, call: Callable[[], Awaitable[T]]) -> Awaitable[T]:
        return runs_of(self.conversation).lifecycle.in_turn(call)


def _gist(text: str, files: Sequence[File]) -> tuple[str, list[str]]:
    """A history gives some files as their text, under a name with `.txt` added."""
    return text.strip(), [file.name.removesuffix(".txt") for file in files]


def _other_text() -> ConflictError:
    return ConflictError("The chat holds this message with other text.", "Load its messages again.")


def _mark_name(run_id: str) -> str:
    return f"sent/{run_id}"


def _first_key(message_id: str) -> str:
    return f"message {message_id}"


def _next_key(run_id: str) -> str:
    return f"instead of {run_id}"
