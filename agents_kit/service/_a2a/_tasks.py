"""What a caller can do with one task: start it, look at it, reply to it, and cancel it."""

import json
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Self

from a2a.types import Message
from a2a.utils.errors import (
    InvalidParamsError,
    TaskNotCancelableError,
    TaskNotFoundError,
    UnsupportedOperationError,
)
from google.protobuf.json_format import MessageToDict

from _kit_core.errors import ConflictError, InvalidInputError, NotFoundError
from _kit_core.values import Value, digest
from agents_kit._api.conversation import Conversation
from agents_kit._api.handle import journal_of, runs_of
from agents_kit._runs.attending import Attendant
from agents_kit._runs.outlines import outline_of
from agents_kit._values.a2a import DEPTH, from_protobuf_json
from agents_kit._values.decisions import Interaction
from agents_kit._values.prompts import PromptRequest, keyed_run_id
from agents_kit.service._a2a._messages import decision_in, named_interaction, prompt_of
from agents_kit.service._a2a._views import CHANNEL, View, task_id
from agents_kit.service._access import Access
from agents_kit.service._conversations import in_turn, marker_of, stop_run, store_prompt
from agents_kit.service._refusals import forbidden
from agents_kit.service._threads import Thread

_UNCLEAR = "The reply was not understood, so nothing was decided."
_NOT_FOR_THIS = "The reply did not give the id of what the task asks now, so it did not decide this."


class _Id(Value):
    """What a mark holds: the id of an interaction, or the digest of a message's parts."""

    id: str


@dataclass(frozen=True)
class RunTask:
    access: Access
    conversation: Conversation
    run_id: str

    @classmethod
    async def find(cls, access: Access, id: str) -> Self:
        """Another caller's task is refused in the same words as one that does not exist."""
        conversation_id, _, run_id = id.partition(".")
        with suppress(NotFoundError):
            task = cls(access, await access.conversation(conversation_id), run_id)
            if not (await task.view()).conversation.delegated_by:
                return task
        raise TaskNotFoundError("There is no such task; it may have been deleted.")

    @classmethod
    async def start(cls, access: Access, message: Message, *, waits: bool) -> Self:
        """A repeat of a message gives its first task. Without a context, its id decides the conversation."""
        text, files = prompt_of(message)
        key = f"{CHANNEL} {message.message_id}"
        request = partial(PromptRequest, text=text, attachments=files, idempotency_key=key)
        request()  # Refuses a bad message before a conversation is made for it.
        thread = await Thread.open(access, message.context_id or f"{CHANNEL} {digest(key)}")
        conversation = thread.conversation
        await _tie_id_to_content(conversation, message)
        if waits:
            await _require_no_open_question(thread, keyed_run_id(conversation.id, key))
        context = {
            "channel": CHANNEL,
            "user": access.caller.user,
            "thread": message.context_id or conversation.id,
            "message_id": message.message_id,
        }
        if DEPTH in message.metadata:
            context[DEPTH] = from_protobuf_json(MessageToDict(message.metadata)[DEPTH])
        return cls(access, conversation, await store_prompt(conversation, request(context=context)))

    async def view(self) -> View:
        outline = await in_turn(self.conversation, outline_of, self.run_id)
        return View(self.access, journal_of(self.conversation).info, outline)

    async def show(self) -> View:
        """The view for a response. What it asks is noted, for a reply that names nothing."""
        view = await self.view()
        if view.asked:
            await self._set_mark_once("first", "", view.asked.id)
            if view.asked.kind == "question":
                await self._set_mark_once("shown", view.asked.id)
        return view

    async def keep_moving(self) -> None:
        """Take up the run, or the one ahead of it, if it has lost its process. Polling needs no worker."""
        if not (await self.view()).rests:
            runs, journal = runs_of(self.conversation), journal_of(self.conversation)
            attendant = Attendant(runs, journal, self.run_id, self.stops_for, supersedes=True)
            await runs.lifecycle.in_turn(attendant.make_way)

    def stops_for(self, interaction: Interaction) -> bool:
        return interaction.run_id == self.run_id and self.access.may_decide(interaction)

    async def reply(self, message: Message) -> str:
        """Decide what a message is for. Returns why that was not done, if the caller should be told."""
        view = await self.view()
        if message.context_id not in ("", view.context_id, view.conversation.id):
            raise InvalidParamsError("The task belongs to another context. Leave out contextId.")
        if message.message_id == view.message_id:
            return ""
        # The first arrival of a message settles what it is for, so no repeat can decide a later approval.
        target = await self._set_mark_once("reply", message.message_id, await self._target_of(message, view))
        if not target and not view.asked:
            raise UnsupportedOperationError(
                "The task does not wait for input. To start another, send the message without a taskId."
            )
        if not (asked := next((it for it in view.pending if it.id == target), None)):
            return _NOT_FOR_THIS
        if not self.access.may_decide(asked):
            raise forbidden("This approval is left to the approvers that its rule names.")
        if not (decision := decision_in(message, asked)):
            return _UNCLEAR
        try:
            await self.access.decide(self.conversation, asked.id, decision)
        except ConflictError:
            return _NOT_FOR_THIS
        except InvalidInputError as error:
            return runs_of(self.conversation).env.redact(str(error))
        return ""

    async def cancel(self) -> View:
        await stop_run(self.conversation, self.run_id)
        if (view := await self.view()).outline.status != "aborted":
            raise TaskNotCancelableError("The task has already ended.")
        return view

    async def _target_of(self, message: Message, view: View) -> str:
        """The id of the interaction that a new message may decide, or nothing.

        A "yes" that is sent twice may have two message ids, and then looks like a reply to the next approval.
        So a reply that names nothing approves only the first thing that the caller was shown. Questions are
        the turns of a dialogue, so any that was shown takes such a reply.
        """
        if named := named_interaction(message):
            return named[:100]
        if not (asked := view.asked):
            return ""
        if asked.kind != "question":
            return await self._set_mark_once("first", "")
        is_shown = await marker_of(self.conversation).get(self._mark_name("shown", asked.id), _Id)
        return asked.id if is_shown else ""

    async def _set_mark_once(self, kind: str, id: str, value: str = "") -> str:
        marker, name = marker_of(self.conversation), self._mark_name(kind, id)
        return (await marker.put_once(self.conversation.id, name, _Id(id=value))).id

    def _mark_name(self, kind: str, id: str) -> str:
        return f"{kind}/{digest(json.dumps([self.access.caller.user, self.run_id, id]))}"


async def _tie_id_to_content(conversation: Conversation, message: Message) -> None:
    """A client that uses an id twice would otherwise get the answer to its other message."""
    name, parts = f"parts/{digest(conversation.id, message.message_id)}", map(MessageToDict, message.parts)
    content = _Id(id=digest(message.message_id, json.dumps(list(parts), sort_keys=True)))
    if await marker_of(conversation).put_once(conversation.id, name, content) != content:
        raise InvalidParamsError("This messageId was first sent with other parts. Use a new one.")


async def _require_no_open_question(thread: Thread, run_id: str) -> None:
    """A client that waited for a new task behind its own unanswered one would wait for ever."""
    conversation = thread.conversation
    asked = next(filter(thread.access.may_decide, await conversation.pending()), None)
    if not asked:
        return
    with suppress(NotFoundError):
        await in_turn(conversation, outline_of, run_id)
        return  # It is a repeat.
    raise InvalidParamsError(
        f"The task {task_id(conversation.id, asked.run_id)} of this context waits for input. "
        "Reply with its taskId, or cancel it."
    )
