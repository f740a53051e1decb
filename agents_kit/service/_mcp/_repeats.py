"""Giving a call that is made again the run of the first one.

A client's key says so for certain. Without one, a message is a repeat if an equal one was lately sent and its
answer was never given: to the same conversation, or else through a server that has since died.
"""

import json
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from _kit_core.errors import ConflictError, KitError
from _kit_core.values import Value, digest
from agents_kit._api.conversation import Conversation
from agents_kit._api.handle import runs_of
from agents_kit._runs.marking import Marker
from agents_kit._values.prompts import keyed_run_id
from agents_kit.service._access import Access
from agents_kit.service._conversations import marker_of
from agents_kit.service._threads import Thread

_REPEATS_WITHIN = 3600
"""Seconds."""


class _Digest(Value):
    digest: str


class _Answered(Value):
    pass


class _Sent(Value):
    conversation_id: str
    run_key: str
    server: str
    at: float


@dataclass(frozen=True)
class Sending:
    """A message to the conversation of a name, or to a new one."""

    access: Access
    name: str | None
    message: str

    async def with_key(self, key: str) -> Conversation:
        """Models choose keys badly, so another message is refused, and not given the first one's answer."""
        conversation = await self._open(digest(key))
        name, this = f"key/{digest(conversation.id, key)}", _Digest(digest=digest(key, self.message))
        if await marker_of(conversation).put_once(conversation.id, name, this) != this:
            raise ConflictError("This idempotency_key was first sent with another message.", "Use a new key.")
        return conversation

    async def without_key(self) -> tuple[Conversation, str]:
        """Its conversation and the key of its run, which are the first call's if this repeats one."""
        runs = runs_of(self.access.agent)
        await runs.lifecycle.in_turn(runs.lifecycle.hold)  # Or this server could be taken for dead.
        marker = Marker(runs, (await self.access.workspace()).id)
        name = f"sent/{digest(json.dumps([self.access.caller.user, self.name, self.message]))}"
        if (last := await marker.get(name, _Sent)) and (found := await self._unanswered(marker, last.value)):
            return found, last.value.run_key
        conversation, key = await self._open(secrets.token_hex(16)), secrets.token_hex(16)
        sent = _Sent(
            conversation_id=conversation.id, run_key=key, server=runs.lifecycle.owner, at=time.time()
        )
        await marker.put(conversation.id, {name: sent}, {})
        return conversation, key

    async def _unanswered(self, marker: Marker, sent: _Sent) -> Conversation | None:
        runs, run_id = marker.runs, keyed_run_id(sent.conversation_id, sent.run_key)
        if time.time() - sent.at > _REPEATS_WITHIN or await marker.get(f"answered/{run_id}", _Answered):
            return None
        if not self.name and await runs.lifecycle.in_turn(partial(runs.store.state.is_held, sent.server)):
            return None
        thread = await Thread.find(self.access, sent.conversation_id)
        return thread.conversation if thread and await thread.latest_run() == run_id else None

    async def _open(self, suffix: str) -> Conversation:
        return (await Thread.open(self.access, self.name or f"mcp-{suffix}")).conversation


async def note_answered(conversation: Conversation, run_id: str) -> None:
    """From now on the same message is a new one."""
    with suppress(KitError):  # The client is owed its answer all the same.
        await marker_of(conversation).put(conversation.id, {f"answered/{run_id}": _Answered()}, {})
