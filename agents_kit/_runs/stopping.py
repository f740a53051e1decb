"""Cutting what a stopped run leaves behind to what a store takes, since its lease is freed only with it."""

from collections.abc import Iterable

from _kit_core.errors import InvalidInputError, LimitError
from _kit_core.values import well_formed
from agents_kit.journal._records import Record, Replied, RunEnded, RunPaused, ToolFinished, encode_record
from providers_kit import AssistantMessage, Text
from storage_kit.state._protocol import MAX_VALUE_BYTES

_MAX_PARTIAL_CHARACTERS = 1_000_000


def partial_reply(streamed: str, model: str) -> list[Replied]:
    """The start of the text that was streamed so far, if there is any."""
    if not (text := well_formed(streamed[:_MAX_PARTIAL_CHARACTERS])).strip():
        return []
    message = AssistantMessage(content=(Text(text=text),), model=model, stop_reason="incomplete")
    return [Replied(message=message)]


def storable(records: Iterable[Record]) -> list[Record]:
    """The same records, but a result that cannot be stored says so, and a note that cannot is left out."""
    kept: list[Record] = []
    for record in records:
        if isinstance(record, RunPaused | RunEnded) or _fits(record):
            kept.append(record)
        elif isinstance(record, ToolFinished):
            content = (Text(text="The tool ran, but its result could not be stored."),)
            result = record.result.model_copy(update={"content": content, "is_error": True})
            kept.append(ToolFinished(result=result, usage=record.usage))
    return kept


def _fits(record: Record) -> bool:
    try:
        return len(encode_record(record)) <= MAX_VALUE_BYTES
    except (InvalidInputError, LimitError):
        return False
