"""The failed attempts of model calls. They ride in the commit of the record that follows them."""

from collections.abc import Sequence
from contextlib import suppress

from _kit_core.errors import ConflictError, InvalidStateError
from _kit_core.values import Value
from agents_kit._store import keys
from agents_kit._store.documents import commit, decode, encode, scan_past_damage
from agents_kit._values.runs import FailedAttempt
from storage_kit import Batch, Entry, StateStoreBackend

_KIND = "retries"


class _Attempts(Value):
    attempts: tuple[FailedAttempt, ...]


def put_retries(batch: Batch, conversation_id: str, position: int, attempts: Sequence[FailedAttempt]) -> None:
    if attempts:
        key = keys.owned(conversation_id, _KIND, str(position))
        batch.puts[key] = encode(_Attempts(attempts=tuple(attempts)))


async def read_retries(store: StateStoreBackend, conversation_id: str) -> dict[int, Sequence[FailedAttempt]]:
    """By the position of their record. What is damaged is left out."""
    found: dict[int, Sequence[FailedAttempt]] = {}
    async for position, data in scan_past_damage(store, keys.owned(conversation_id, _KIND)):
        with suppress(InvalidStateError):
            found[int(position)] = decode(Entry(position, data or b"", 0), _Attempts).value.attempts
    return found


def without_reason(attempt: FailedAttempt) -> FailedAttempt:
    return attempt.model_copy(update={"reason": "[This text was erased.]"})


async def erase_reasons(store: StateStoreBackend, conversation_id: str) -> None:
    """A provider's error may quote the request, and so a passage in it."""
    async for position, data in scan_past_damage(store, prefix := keys.owned(conversation_id, _KIND)):
        key = prefix + position
        try:
            attempts = decode(Entry(key, data or b"", 0), _Attempts).value.attempts
        except InvalidStateError:
            await commit(store, Batch(deletes={key}))
            continue
        erased = _Attempts(attempts=tuple(map(without_reason, attempts)))
        if erased.attempts != attempts and (entry := await store.get(key)):
            with suppress(ConflictError):  # The conversation is being deleted, or erased by another.
                await commit(store, Batch(expects={key: entry.revision}, puts={key: encode(erased)}))
