"""What every store refuses before it does any work."""

from _kit_core.errors import InvalidInputError, LimitError
from storage_kit.state._protocol import MAX_KEY_BYTES, MAX_VALUE_BYTES, Batch

_MAX_INTEGER = 2**63 - 1


def check_key(key: object, what: str = "key") -> None:
    if not isinstance(key, str) or not key or "\0" in key:
        raise InvalidInputError(f"The {what} {key!r:.80} is not valid. Use non-empty text without NUL.")
    try:
        size = len(key.encode())
    except UnicodeEncodeError:
        raise InvalidInputError(f"The {what} {key!r:.80} has a lone surrogate. Remove it.") from None
    if size > MAX_KEY_BYTES:
        raise LimitError(f"The {what} {key[:40]!r}... has {size} bytes. Use at most {MAX_KEY_BYTES}.")


def check_integer(number: object, what: str, *, least: int) -> None:
    if type(number) is not int or not least <= number <= _MAX_INTEGER:
        raise InvalidInputError(
            f"The {what} {number!r:.80} is not valid. Use an integer from {least} to 2**63 - 1."
        )


def check_batch(batch: Batch) -> None:
    if not isinstance(batch, Batch):
        raise InvalidInputError(f"A {type(batch).__name__} cannot be committed. Pass a Batch.")
    if isinstance(batch.clears, str) or isinstance(batch.deletes, str):
        raise InvalidInputError("The clears or deletes of a batch are one string. Pass a set of strings.")
    check_integer(batch.revision, "revision", least=1)
    for key, revision in batch.expects.items():
        check_key(key)
        check_integer(revision, "expected revision", least=0)
    for key, value in batch.puts.items():
        check_key(key)
        if not isinstance(value, bytes):
            raise InvalidInputError(f"The value of {key!r} is a {type(value).__name__}. Encode it as bytes.")
        if len(value) > MAX_VALUE_BYTES:
            raise LimitError(f"The value of {key!r} has {len(value)} bytes. Use at most {MAX_VALUE_BYTES}.")
    for key in batch.deletes:
        check_key(key)
    for prefix in batch.clears:
        check_key(prefix, "prefix to clear")
