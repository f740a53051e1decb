"""How the requests of model calls are stored. This is a storage format: fields are only ever added.

A request is stored as its difference from the one before it on the path, and a compaction starts afresh.
A plain step stores nothing: its request is the one before it, plus the messages that the journal gained
since. A reply counts as plain only under the owner who stored the last note, since an older release, or
another program, stores none. Notes lie beside the records, so that an older release can still read those.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple
from zlib import crc32

from _kit_core.values import Value
from agents_kit.journal._patches import Patch
from agents_kit.journal._state import ConversationState, Entry
from providers_kit import File, HostedResult, Image, Message, ModelRequest, Text, Thinking
from providers_kit._messages import AssistantPart

PartName = Literal["system", "tools", "settings", "messages"]
"""`settings` are the other fields of a request. `messages` are only those that the journal does not hold."""


class Part(Value):
    """A JSON text: a patch of the last part of the same name, or a digest. With neither it is not known."""

    patch: Patch = ()
    digest: str | None = None
    exact: bool = True
    """False if it was redacted, or if JSON changed it."""
    erasable: bool = False
    """Whether the user's code may have copied knowledge into it, in a form that no search would find."""


class Span(NamedTuple):
    """Some messages of a request, by their indexes in a source.

    `previous` is the last request and `new` is the part `messages`. The others are the live context: as it
    is, with results cut to `argument` tokens, or with attachments in the form `argument`.
    """

    source: Literal["previous", "new", "context", "cut", "files"]
    start: int
    end: int
    argument: int = 0


class Change(Value):
    """One request, as its difference from the one before it."""

    parts: dict[PartName, Part]
    spans: tuple[Span, ...]
    checksum: int
    """Of the messages that are derived from the context. It shows if they come out otherwise today."""
    summarised: int | None = None
    """For a summary, of how many messages. The part `messages` is then a patch of their transcript."""
    error: str | None = None


class Note(Value):
    """The calls that came before one record. If that is a reply, the last call gave it."""

    v: Literal[1]
    calls: tuple[Change, ...]


class Known(NamedTuple):
    """The text of a part, or `None` if it was erased or could not be stored."""

    text: str | None = None
    exact: bool = False


@dataclass(frozen=True, slots=True)
class Previous:
    """What the next request can refer to. The writer and the reader of a path each keep it alike."""

    owner: str | None = None
    parts: Mapping[PartName, Known] = field(default_factory=dict)
    messages: Sequence[Message | None] = ()
    """`None` stands for one that is not known exactly."""
    seen: int = 0
    """How many entries the live context had."""
    request: ModelRequest | None = None
    """Only its writer has it, and so need not encode what has not changed."""


def live_entries(state: ConversationState) -> list[Entry]:
    return [state.preface, *state.context] if state.preface else list(state.context)


def checksum_of(messages: Iterable[Message]) -> int:
    """Of their content alone, so that a field which a later release adds does not change it."""
    checksum = 0
    for message in messages:
        checksum = crc32(message.role.encode(), checksum)
        for part in message.content:
            checksum = crc32(_essence(part).encode(errors="replace"), checksum)
            if isinstance(part, File):
                checksum = crc32(part.data, checksum)
    return checksum


def _essence(part: AssistantPart | Image | File) -> str:
    if isinstance(part, Text | Thinking | File):
        return part.text
    if isinstance(part, HostedResult):
        return part.call_id
    return part.data if isinstance(part, Image) else part.id


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
