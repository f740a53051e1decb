"""Making the deltas that one reader gets add up to the stored reply, whatever that reader has missed."""

import json
import math
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import Any

from _kit_core.errors import InvalidStateError
from agents_kit import events
from agents_kit._runs.deltas import event_of
from agents_kit._store.paths import read_forward
from agents_kit.events import Event
from agents_kit.journal._announce import events_of
from agents_kit.journal._state import ConversationState
from providers_kit import AssistantMessage, HostedDelta, Thinking
from storage_kit import StateStoreBackend


async def stored_events(
    store: StateStoreBackend, conversation_id: str, start: int, until: float
) -> AsyncIterator[Event]:
    """The events of the run that started at a position, and none beyond `until`."""
    state = ConversationState()
    async for placed in read_forward(store, conversation_id, start - 1):
        if placed.position > until:
            return
        state.apply(placed)
        if state.run:
            for event in list(events_of(placed, state)):
                yield event
            if not state.open_run:
                return


class Mender:
    """Knows what a reader has been given of one conversation's reply, and of those of its delegates."""

    def __init__(
        self, store: StateStoreBackend, *, spells_out: bool = True, with_thinking: bool = False
    ) -> None:
        self._store = store
        self._spells_out = spells_out
        """Whether a reply of which the reader has had no delta gets one."""
        self._with_thinking = with_thinking
        """Whether such a reply also gets one for its thinking."""
        self._is_started = False
        self._text: list[str] = []
        self._thinking: list[str] = []
        self._arguments: dict[int, list[str]] = {}
        self._hosted = 0
        """How many starts and ends of hosted calls the reader has had."""
        self._delegates: dict[str, _Delegate] = {}
        self._ended_calls: set[str] = set()

    async def mended(self, event: Event) -> list[Event]:
        """What to give the reader for an event: nothing if it comes too late, else what it lacks first."""
        match event:
            case events.Delegated() | events.ToolUpdate() if event.call_id in self._ended_calls:
                return []
            case events.Delegated():
                if event.call_id not in self._delegates:
                    self._delegates[event.call_id] = _Delegate(self._store, event)
                return await self._delegates[event.call_id].mended(event.event)
            case events.ToolEnd():
                self._ended_calls.add(event.result.call_id)
                delegate = self._delegates.pop(event.result.call_id, None)
                return [*(await delegate.rest() if delegate else ()), event]
        return [*self._before(event), event]

    def _before(self, event: Event) -> Iterator[Event]:
        match event:
            case events.TextDelta():
                yield from self._start(event)
                self._text.append(event.text)
            case events.ThinkingDelta():
                yield from self._start(event)
                self._thinking.append(event.text)
            case events.ArgumentsDelta():
                yield from self._start(event)
                self._arguments.setdefault(event.index, []).append(event.text)
            case events.HostedToolStart() | events.HostedToolEnd():
                yield from self._start(event)
                self._hosted += 1
            case events.Retry():
                self._forget()
            case events.RunStart() | events.MessageStart():
                yield from self._void(event)
                self._is_started = isinstance(event, events.MessageStart)
            case events.MessageEnd(message=AssistantMessage() as reply):
                if self._is_started or self._spells_out:
                    yield from self._complete(reply, event)
                self._forget()
                self._is_started = False
                self._ended_calls.clear()

    def _complete(self, reply: AssistantMessage, end: Event) -> Iterator[Event]:
        yield from self._start(end)
        if not reply.text.startswith("".join(self._text)):
            yield from self._void(end)
        thinking = "".join(part.text for part in reply.content if isinstance(part, Thinking))
        is_owed = self._thinking or (self._with_thinking and not self._text)
        if is_owed and (rest := _rest(self._thinking, thinking)):
            yield events.ThinkingDelta(text=rest, **_beside(end))
        for part in reply.hosted[self._hosted :]:
            yield event_of(HostedDelta(part), **_beside(end))
        if rest := _rest(self._text, reply.text):
            yield events.TextDelta(text=rest, **_beside(end))
        for index, call in enumerate(reply.tool_calls if self._arguments else ()):
            if rest := _rest(self._arguments.get(index, []), *_spellings(call.arguments)):
                fields = {"index": index, "call_id": call.id, "name": call.name, **_beside(end)}
                yield events.ArgumentsDelta(text=rest, **fields)

    def _start(self, event: Event) -> Iterator[Event]:
        if not self._is_started:
            self._is_started = True
            yield events.MessageStart(**_beside(event))

    def _void(self, event: Event) -> Iterator[Event]:
        if self._text or self._thinking or self._arguments or self._hosted:
            self._forget()
            yield events.Retry(attempt=1, delay=0, reason="The reply was begun again.", **_beside(event))

    def _forget(self) -> None:
        self._text, self._thinking, self._arguments, self._hosted = [], [], {}, 0


class _Delegate:
    def __init__(self, store: StateStoreBackend, first: events.Delegated) -> None:
        self._store, self._first, self._mender = store, first, Mender(store)
        self._position = 0
        self._has_ended = False

    async def mended(self, event: Event) -> list[Event]:
        self._position = event.position or self._position
        self._has_ended = isinstance(event, events.RunEnd | events.RunFailed)
        return [self._first.model_copy(update={"event": it}) for it in await self._mender.mended(event)]

    async def rest(self) -> list[Event]:
        """A delegate's last events may be overtaken by the result of its call. Its journal has them."""
        if self._has_ended:
            return []
        id, after = self._first.event.conversation_id, self._position
        stored: list[Event] = []
        with suppress(InvalidStateError):  # It was deleted meanwhile.
            stored = [event async for event in stored_events(self._store, id, 1, math.inf)]
        if not after:  # The reader joined in the middle of a reply, which can only be told to be the last.
            replies = (event for event in stored if isinstance(event, events.MessageEnd))
            after = max((event.position or 0 for event in replies), default=0) - 1
        return [it for event in stored if (event.position or 0) > after for it in await self.mended(event)]


def _beside(event: Event) -> dict[str, Any]:
    return {"conversation_id": event.conversation_id, "run_id": event.run_id}


def _rest(pieces: list[str], *wholes: str) -> str:
    given = "".join(pieces)
    return next((whole[len(given) :] for whole in wholes if whole.startswith(given)), "")


def _spellings(arguments: object) -> list[str]:
    """The store has arguments as values. These are the ways in which models write them."""
    return [json.dumps(arguments, ensure_ascii=False, separators=it) for it in ((",", ":"), (", ", ": "))]
