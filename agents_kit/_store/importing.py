"""The entries of a journal that begins with a history from elsewhere."""

from collections.abc import Sequence

from _kit_core.errors import InvalidInputError, InvalidStateError, LimitError
from agents_kit._store import keys
from agents_kit._store.attachments import put_files
from agents_kit.journal._importing import invalid, records_of
from agents_kit.journal._records import RunStarted, decode_record, encode_record
from providers_kit import Message
from storage_kit import Batch

MAX_HISTORY_BYTES = 100_000_000


def entries_of(conversation_id: str, messages: Sequence[Message]) -> dict[str, bytes]:
    """What to commit with the new conversation. This blocks."""
    batch = Batch()
    bare = [put_files(batch, message) if message.role == "user" else message for message in messages]
    size = sum(map(len, batch.puts.values()))
    for position, (index, record) in enumerate(records_of(bare), 1):
        try:
            data = batch.puts[keys.log(conversation_id, position)] = encode_record(record)
            decode_record(conversation_id, position, data)
        except (InvalidInputError, InvalidStateError):
            raise invalid(index, "cannot be stored", "Use only JSON values and valid text.") from None
        if (size := size + len(data)) > MAX_HISTORY_BYTES:
            raise LimitError("The history is too large: the limit is 100 MB.", "Leave out its start.")
        if isinstance(record, RunStarted):
            batch.puts[keys.owned(conversation_id, "run", record.run_id)] = str(position).encode()
    return batch.puts
