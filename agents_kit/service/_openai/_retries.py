"""Giving a retry the run of its first try.

A retry has the same body and a higher `x-stainless-retry-count`, and nothing else ties it to that try. So
each request is marked before its run is stored, with the counts that have come for it. No client sends a
count twice, so a try whose count every equal request has had belongs to a new one.
"""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple

from _kit_core.errors import AbortedError, ConflictError, NotFoundError
from _kit_core.values import Value, digest, distinct_microseconds, new_id
from agents_kit._api.handle import journal_of, runs_of
from agents_kit._runs.marking import Mark
from agents_kit._values.prompts import keyed_run_id
from agents_kit.service._openai._chats import Chats, Place

_LONGEST_PAUSE = 60
"""Seconds that a client is taken to wait between two tries."""
_MOST_EQUAL_REQUESTS = 1000
_END_OF_TIME = 2**64

Client = Literal["left", "waiting", "answered"]
_LIKELIEST_TO_RETRY: tuple[Client, ...] = ("left", "waiting", "answered")


class Try(NamedTuple):
    """One arrival of a request."""

    body_digest: str
    idempotency_key: str | None
    number: int
    """Its `x-stainless-retry-count`, which is 0 for the first."""
    timeout: float
    """Seconds after which its client gives up on a silent server."""
    arrived_at: float
    is_abandoned: bool
    """Whether its client had hung up by then."""


class Completion(Value):
    """A request that was given a run."""

    place: Place
    run_key: str
    body_digest: str
    created_at: float
    seen_at: float
    numbers: tuple[int, ...]
    client: Client = "waiting"

    @property
    def run_id(self) -> str:
        return keyed_run_id(self.place.conversation_id, self.run_key)


@dataclass
class Retries:
    chats: Chats
    this: Try
    find_place: Callable[[], Awaitable[Place]]
    """Called at most once, and only for a new request."""
    _place: Place | None = None
    _name: str = ""

    async def completion(self) -> Completion:
        """That of an earlier try, or else a new one."""
        while True:
            key = self.this.idempotency_key
            if completion := await (self._by_count() if key is None else self._by_key(key)):
                return completion

    async def note(self, client: Client) -> None:
        """Record what became of this try's client, unless a later try has come."""
        mark = await self.chats.marker.get(self._name, Completion)
        if mark and mark.value.numbers[-1] == self.this.number:
            await self._update(mark, client=client)

    async def _by_key(self, key: str) -> Completion | None:
        """`None` if another try was quicker."""
        name = self.chats.name_for("key", key)
        if (first := await self.chats.marker.get(name, Completion)) is None:
            return await self._create([name], {name: None})
        if first.value.body_digest != self._body_digest:
            raise ConflictError("This Idempotency-Key was first sent with another body.", "Use a new key.")
        return first.value

    async def _by_count(self) -> Completion | None:
        """`None` if another try was quicker.

        A first try that was held up can race with its retry. Each lands only if the newest mark that the
        other would write is unchanged, so first tries never hold each other up.
        """
        marker, stem = self.chats.marker, self.chats.name_for("request", self.this.body_digest)
        newest, newest_retry, is_retry = f"{stem}-newest", f"{stem}-retry", self.this.number > 0
        rival_name = newest if is_retry else newest_retry
        rival = await marker.get(rival_name, Completion)
        may_have_run = is_retry or (rival and self._may_be_mine(rival.value))
        if may_have_run and (earlier := await self._earlier_try(f"{stem}/")):
            self._name = earlier.name
            return await self._update(
                earlier, client="waiting", numbers=(*earlier.value.numbers, self.this.number)
            )
        newest_first = _END_OF_TIME - 1000 * distinct_microseconds()
        self._name = f"{stem}/{newest_first:016x}-{new_id('try')[-8:]}"
        names = [self._name, newest, *([newest_retry] if is_retry else [])]
        return await self._create(names, {rival_name: rival.revision if rival else None})

    async def _earlier_try(self, prefix: str) -> Mark[Completion] | None:
        marks = await self.chats.marker.starting_with(prefix, Completion, _MOST_EQUAL_REQUESTS)
        for mark in sorted(marks, key=lambda mark: _LIKELIEST_TO_RETRY.index(mark.value.client)):
            if self._may_be_mine(mark.value) and await self._is_recent(mark.value):
                return mark
        return None

    def _may_be_mine(self, completion: Completion) -> bool:
        this = self.this
        if this.number in completion.numbers:
            return False
        return this.number > 0 or this.is_abandoned or completion.created_at >= this.arrived_at

    async def _is_recent(self, completion: Completion) -> bool:
        """Whether its client could still be trying."""
        since = time.time() - max(self.this.number, 1) * (self.this.timeout + _LONGEST_PAUSE)
        if completion.seen_at >= since or completion.client != "waiting":
            return completion.seen_at >= since
        with suppress(NotFoundError, AbortedError):  # The run may be long, and its server may have died.
            conversation = await self.chats.access.conversation(completion.place.conversation_id)
            journal = journal_of(conversation)
            run = await runs_of(conversation).lifecycle.in_turn(lambda: journal.find_run(completion.run_id))
            return run is None or run.status == "running" or run.updated_at >= since
        return False

    async def _create(self, names: list[str], unchanged: dict[str, int | None]) -> Completion | None:
        self._place = self._place or await self.find_place()
        now = time.time()
        completion = Completion(
            place=self._place,
            run_key=new_id("request"),
            body_digest=self._body_digest,
            created_at=now,
            seen_at=now,
            numbers=(self.this.number,),
        )
        values = dict.fromkeys(names, completion)
        is_stored = await self.chats.marker.put(self._place.conversation_id, values, unchanged)
        return completion if is_stored else None

    async def _update(self, mark: Mark[Completion], **changes: object) -> Completion | None:
        changed = mark.value.model_copy(update={**changes, "seen_at": time.time()})
        id, unchanged = changed.place.conversation_id, {mark.name: mark.revision}
        return changed if await self.chats.marker.put(id, {mark.name: changed}, unchanged) else None

    @property
    def _body_digest(self) -> str:
        """With a key, only its holder can test a guess at the body against this."""
        return digest(self.this.idempotency_key or "", self.this.body_digest)
