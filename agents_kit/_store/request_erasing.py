"""Erasing from what is stored beside a journal's records: its requests, tracebacks and retries."""

from collections.abc import Collection
from contextlib import suppress

from _kit_core.errors import ConflictError
from agents_kit._store import keys
from agents_kit._store.documents import commit, scan_past_damage
from agents_kit._store.request_log import decode_note, encode_note
from agents_kit._store.retries import erase_reasons
from agents_kit.journal._requests import Note, Part
from storage_kit import Batch, StateStoreBackend

_ERASED = Part(erasable=True)
_NOTES_PER_COMMIT = 200


async def keys_beside(store: StateStoreBackend, conversation_id: str, positions: Collection[int]) -> set[str]:
    """The keys that the records at some positions need. A note refers only to those before it on its path."""
    needed = {keys.traceback(conversation_id, position) for position in positions}
    async for position, data in scan_past_damage(store, prefix := keys.request_note(conversation_id)):
        if int(position) in positions:
            needed.add(prefix + position)
            calls = note.calls if (note := decode_note(data)) else ()
            parts = (part for call in calls for part in call.parts.values())
            needed |= {keys.request_part(conversation_id, part.digest) for part in parts if part.digest}
    return needed


async def erase_computed_text(store: StateStoreBackend, conversation_id: str) -> bool:
    """Erase all that the user's code may have copied knowledge into, since no search could find every copy.

    Returns whether the requests have lost text, now or before a crash.
    """
    prefix = keys.traceback(conversation_id)
    if tracebacks := {prefix + position async for position, _ in scan_past_damage(store, prefix)}:
        await commit(store, Batch(deletes=tracebacks))
    await erase_reasons(store, conversation_id)
    while True:
        with suppress(ConflictError):  # The conversation is being deleted, or erased by another.
            return await _erase_notes(store, conversation_id)


async def _erase_notes(store: StateStoreBackend, conversation_id: str) -> bool:
    batch, has_lost = Batch(), False
    async for position, data in scan_past_damage(store, prefix := keys.request_note(conversation_id)):
        key = prefix + position
        if data is not None and b'"erasable":true' not in data:
            continue
        has_lost = True
        if not (note := decode_note(data)):
            if data != b"":  # An empty one says that the requests are not known, where none would not.
                batch.puts[key] = b""
        elif (erased := _without_erasable(note)) != note and (entry := await store.get(key)):
            batch.expects[key], batch.puts[key] = entry.revision, encode_note(erased)
        if len(batch.puts) == _NOTES_PER_COMMIT:
            await commit(store, batch)
            batch = Batch()
    if batch.puts:
        await commit(store, batch)
    return has_lost


def _without_erasable(note: Note) -> Note:
    calls = []
    for call in note.calls:
        parts = {name: _ERASED if part.erasable else part for name, part in call.parts.items()}
        calls.append(call.model_copy(update={"parts": parts}))
    return note.model_copy(update={"calls": tuple(calls)})
