"""The failed attempts of model calls. They ride in the commit of the record that follows them."""

from collections.abc import Sequence
from contextlib import suppress

from _kit_core.errors import InvalidStateError
from _kit_core.values import Value
from agents_kit._store import keys
from agents_kit._store.documents import decode, encode, scan_past_damage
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
