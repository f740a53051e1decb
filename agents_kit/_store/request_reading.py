"""Rebuilding requests from a path of records and the notes beside them."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from agents_kit._store import keys, paths
from agents_kit._store.attachment_forms import Form, in_form
from agents_kit._store.attachments import as_plain, with_files
from agents_kit._store.documents import scan_past_damage
from agents_kit._store.request_log import decode_note
from agents_kit._values.conversations import Place
from agents_kit._values.requests import REQUEST_FIELDS, RecordedRequest
from agents_kit.journal import _records as records
from agents_kit.journal._importing import IMPORTER
from agents_kit.journal._patches import patched
from agents_kit.journal._records import Placed
from agents_kit.journal._request_parts import HEAD, SETTINGS, decode_messages, decode_part
from agents_kit.journal._requests import (
    Change,
    Known,
    Note,
    Part,
    PartName,
    Previous,
    Span,
    as_json,
    checksum_of,
    live_entries,
)
from agents_kit.journal._state import ConversationState, Entry
from agents_kit.journal._steps import fit
from agents_kit.journal._transcript import material_of, transcript_line
from providers_kit import AssistantMessage, Message, Text, UserMessage
from storage_kit import StateStoreBackend
from storage_kit.state._protocol import DamagedRecordError

_NOT_KNOWN = UserMessage(content=(Text(text="[This message is not known.]"),))
_RECORDS_PER_BREATH = 200


async def read_requests(store: StateStoreBackend, start: Place) -> list[RecordedRequest]:
    """Those of the run that starts at a place."""
    before = await paths.live_path(store, start)
    own: list[Placed] = []
    async for placed in paths.read_forward(store, start.conversation_id, start.position):
        own.append(placed)
        if isinstance(placed.record, records.RunEnded):
            break
    reader = _Reader(store)
    await reader.catch_up(before)
    return await reader.read(own, wanted=True)


async def read_previous(store: StateStoreBackend, place: Place) -> Previous:
    reader = _Reader(store)
    await reader.catch_up(await paths.live_path(store, place))
    return reader.previous


class _Reader:
    def __init__(self, store: StateStoreBackend) -> None:
        self._store = store
        self._state = ConversationState()
        self._erased_calls: set[str] = set()
        self._decoded: dict[tuple[PartName, str], dict[str, Any]] = {}
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._owner: str | None = None
        self._parts: dict[PartName, Known] = {}
        self._messages: list[Message] = []
        self._exact: list[bool] = []
        """For each of the messages."""
        self._seen = 0

    @property
    def previous(self) -> Previous:
        messages = [it if exact else None for it, exact in zip(self._messages, self._exact, strict=True)]
        return Previous(self._owner, self._parts, messages, self._seen)

    async def catch_up(self, path: Sequence[Placed]) -> None:
        """No request refers to one before the last compaction, so those are not rebuilt."""
        compactions = (at for at, it in enumerate(path, 1) if isinstance(it.record, records.Compacted))
        first = max(compactions, default=0)
        for placed in path[:first]:
            self._state.apply(placed)
        await self.read(path[first:], wanted=False)

    async def read(self, path: Sequence[Placed], *, wanted: bool) -> list[RecordedRequest]:
        notes, requests = await _notes_on(self._store, path), []
        for count, placed in enumerate(path, 1):
            record = placed.record
            reply = record.message if isinstance(record, records.Replied) else None
            if note := notes.get(placed[:2]):
                for change in note.calls:
                    await self._apply(change, placed.conversation_id)
                    if wanted:
                        requests.append(
                            self._request(placed, reply if change is note.calls[-1] else None, change)
                        )
            else:
                if placed[:2] in notes:  # It cannot be read.
                    self._start_afresh()
                if reply and self._is_from_model(reply):
                    await self._take_step(with_content=wanted)
                    if wanted:
                        requests.append(self._request(placed, reply, None))
            self._fold(placed)
            if count % _RECORDS_PER_BREATH == 0:
                await asyncio.sleep(0)
        return requests

    def _fold(self, placed: Placed) -> None:
        self._state.apply(placed)
        if isinstance(record := placed.record, records.Compacted):
            self._start_afresh()
        elif isinstance(record, records.ToolFinished) and record.erased:
            self._erased_calls.add(record.result.call_id)

    def _is_from_model(self, reply: AssistantMessage) -> bool:
        """Not imported, and not a guardrail's answer to a blocked prompt."""
        run = self._state.open_run
        return (
            run is not None and run.owner != IMPORTER and bool(reply.model or reply.stop_reason != "blocked")
        )

    async def _take_step(self, *, with_content: bool) -> None:
        """A reply without a note: a plain step, or one whose owner stores no requests."""
        entries, run = live_entries(self._state), self._state.run
        if run and run.owner == self._owner:
            new = [entry.message for entry in entries[self._seen :]]
            self._messages += new
            self._exact += [not (it.role == "tool" and it.call_id in self._erased_calls) for it in new]
            self._seen = len(entries)
            return
        self._start_afresh()
        if with_content:
            self._messages = [entry.sent for entry in entries]
            if self._state.has_files:
                self._messages = await as_plain(self._store, self._messages)
            self._exact = [False] * len(entries)

    async def _apply(self, change: Change, conversation_id: str) -> None:
        for name, part in change.parts.items():
            base = self._parts.get(name, Known()).text
            if name == "messages" and change.summarised is not None:
                older = await with_files(
                    self._store, [it.message for it in self._state.context[: change.summarised]]
                )
                base = as_json(material_of(self._state, map(transcript_line, older)))
            text = await self._text_of(part, base, conversation_id)
            self._parts[name] = Known(text, part.exact and text is not None)
        entries = live_entries(self._state)
        self._messages, self._exact = await self._messages_of(change, entries)
        self._owner, self._seen = self._state.run.owner if self._state.run else None, len(entries)

    async def _text_of(self, part: Part, base: str | None, conversation_id: str) -> str | None:
        if part.digest is None:
            return patched(part.patch, base) if part.patch else None
        with suppress(DamagedRecordError, UnicodeDecodeError):
            if entry := await self._store.get(keys.request_part(conversation_id, part.digest)):
                return entry.value.decode()
        return None

    async def _messages_of(self, change: Change, entries: list[Entry]) -> tuple[list[Message], list[bool]]:
        new, new_is_exact = self._new_messages(change)
        derived = {
            it: await self._derived(it, entries)
            for it in change.spans
            if it.source not in ("previous", "new")
        }
        taken = (message for span in change.spans for message in derived.get(span, ()))
        is_same = checksum_of(taken if change.summarised is None else new) == change.checksum
        if change.summarised is not None and not is_same:
            new_is_exact, self._parts["messages"] = False, Known()
        messages: list[Message] = []
        exact: list[bool] = []
        for span in change.spans:
            if span.source == "previous":
                found, flags = self._messages[span.start : span.end], self._exact[span.start : span.end]
            else:
                found = new[span.start : span.end] if span.source == "new" else derived[span]
                flags = [new_is_exact if span.source == "new" else is_same] * len(found)
            missing = span.end - span.start - len(found)
            messages += found + [_NOT_KNOWN] * missing
            exact += flags + [False] * missing
        return messages, exact

    def _new_messages(self, change: Change) -> tuple[list[Message], bool]:
        text, exact = self._parts["messages"] if "messages" in change.parts else Known()
        with suppress(ValueError):  # A patch of a transcript that has changed since need not give JSON.
            return decode_messages(text) if text else [], exact
        return [], False

    async def _derived(self, span: Span, entries: list[Entry]) -> list[Message]:
        chosen = entries[span.start : span.end]
        if span.source == "files":
            return [await in_form(self._store, entry.sent, Form(span.argument)) for entry in chosen]
        return [(fit(entry, span.argument) if span.source == "cut" else entry).sent for entry in chosen]

    def _request(
        self, placed: Placed, reply: AssistantMessage | None, change: Change | None
    ) -> RecordedRequest:
        fields: dict[str, Any] = {"model": reply.model if reply else "", "messages": list(self._messages)}
        unknown = set() if all(self._exact) else {"messages"}
        for name in HEAD:
            text, exact = self._parts.get(name, Known())
            values = self._fields_in(name, text) if text else {}
            fields |= values
            if not (values and exact):
                unknown.update(SETTINGS if name == "settings" else [name])
        return RecordedRequest(
            **fields,
            purpose="summary" if change and change.summarised is not None else "reply",
            reply=reply,
            error=change.error if change else None,
            position=placed.position,
            at=placed.record.at,
            unknown=tuple(name for name in REQUEST_FIELDS if name in unknown),
        )

    def _fields_in(self, name: PartName, text: str) -> dict[str, Any]:
        if (name, text) not in self._decoded:
            self._decoded[name, text] = {}
            with suppress(ValueError):  # A later release has stored something that this one lacks.
                self._decoded[name, text] = decode_part(name, text)
        return self._decoded[name, text]


async def _notes_on(store: StateStoreBackend, path: Sequence[Placed]) -> dict[tuple[str, int], Note | None]:
    """By their place. `None` is one that cannot be read."""
    positions: dict[str, list[int]] = {}
    for conversation_id, position, _ in path:
        positions.setdefault(conversation_id, []).append(position)
    notes = {}
    for id, (first, *rest) in positions.items():
        after = keys.request_note(id, first - 1)
        async for name, data in scan_past_damage(store, keys.request_note(id), after=after):
            if int(name) > (rest[-1] if rest else first):
                break
            notes[id, int(name)] = decode_note(data)
    return notes
