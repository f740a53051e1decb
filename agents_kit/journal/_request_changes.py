"""Working out how a request differs from the one before it. Every step passes through here."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from operator import is_
from typing import NamedTuple

from _kit_core.values import digest
from agents_kit.journal._patches import patch_of, size_of
from agents_kit.journal._request_parts import HEAD, Secrets, encode_messages, encode_part
from agents_kit.journal._requests import Change, Known, Part, PartName, Previous, Span, as_json, checksum_of
from agents_kit.journal._state import Entry
from providers_kit import Message, ModelRequest

_SMALL_PART = 256
"""Up to this many characters, a part is not worth an entry of its own."""


@dataclass(slots=True, kw_only=True)
class ModelCall:
    """A request, and what it was made from."""

    request: ModelRequest
    secrets: Callable[[], Secrets]
    erasures: int
    """How many erasures the journal had heard of when the request was begun."""
    entries: Sequence[Entry]
    """The live context."""
    fitted: Sequence[Message] = ()
    """Its messages as they were made to fit, before `transform_context` saw them."""
    result_limit: int = 0
    forms: Mapping[int, int] = field(default_factory=dict)
    """The form of the attachments in each fitted message that has any, by its index."""
    computed_system: bool = False
    """Whether the instructions may have come from a function."""
    summarised: int | None = None
    transcript: str = ""
    error: str | None = None


class Described(NamedTuple):
    change: Change
    shared: dict[str, str]
    """The texts that it names, by their digests."""
    previous: Previous


def after_plain_step(call: ModelCall, previous: Previous, owner: str) -> Previous | None:
    """What the next request can refer to, if this one needs nothing stored. Otherwise `None`."""
    request, last = call.request, previous.request
    if last is None or previous.owner != owner or call.error or call.summarised is not None:
        return None
    for name, value_of in HEAD.items():
        if value_of(request) != value_of(last) or previous.parts[name].text is None:
            return None
    messages = [*previous.messages, *(entry.message for entry in call.entries[previous.seen :])]
    if messages != request.messages:  # The same objects compare without a look inside.
        return None
    return Previous(owner, previous.parts, messages, len(call.entries), request)


def describe(call: ModelCall, previous: Previous, owner: str, withheld: set[PartName]) -> Described:
    """The parts in `withheld` may hold text that has been erased since they were made."""
    request, known, parts = call.request, dict(previous.parts), dict[PartName, Part]()
    shared: dict[str, str] = {}
    for name, now in _changed_parts(call, previous, withheld):
        erasable = name == "system" and call.computed_system
        parts[name] = _part(now, known.get(name, Known()).text, None if erasable else shared)
        known[name] = now
    spans, taken, new = _spans(call, previous)
    messages: list[Message | None] = list(request.messages)
    if new:
        base = as_json(call.transcript) if call.transcript else known.get("messages", Known()).text
        known["messages"] = Known() if "messages" in withheld else encode_messages(new, call.secrets())
        parts["messages"] = _part(known["messages"], base, None)
        if "messages" in withheld:
            messages = [None] * len(messages)
    checksum = checksum_of(taken if call.summarised is None else new)
    change = Change(parts=parts, spans=spans, checksum=checksum, summarised=call.summarised, error=call.error)
    return Described(change, shared, Previous(owner, known, messages, len(call.entries), request))


def _changed_parts(
    call: ModelCall, previous: Previous, withheld: set[PartName]
) -> Iterator[tuple[PartName, Known]]:
    last = previous.request
    for name, value_of in HEAD.items():
        before = previous.parts.get(name)
        if last and before and before.text is not None and value_of(call.request) == value_of(last):
            continue
        now = Known() if name in withheld else encode_part(name, call.request, call.secrets())
        if now != before:
            yield name, now


def _part(now: Known, base: str | None, shared: dict[str, str] | None) -> Part:
    """Without `shared` the part is erasable, and its text stays in the note, where an erasure finds it."""
    if now.text is None:
        return Part()
    patch = patch_of(now.text, base or "")
    if shared is None or size_of(patch) <= max(_SMALL_PART, len(now.text) // 4):
        return Part(patch=patch, exact=now.exact, erasable=shared is None)
    shared[name := digest(now.text)] = now.text
    return Part(digest=name, exact=now.exact)


def _spans(call: ModelCall, previous: Previous) -> tuple[tuple[Span, ...], list[Message], list[Message]]:
    """Where each message comes from, those that are taken from the context, and those that are new."""
    earlier, context = _Finder(() if call.transcript else previous.messages), _Finder(call.fitted)
    spans: list[Span] = []
    taken: list[Message] = []
    new: list[Message] = []
    messages, at = call.request.messages, 0
    while at < len(messages):
        if (index := earlier.index_of(message := messages[at])) is not None:
            span = Span("previous", index, earlier.end_of_match(messages, at + 1))
        elif (index := context.index_of(message)) is not None:
            span = _from_context(call, index)
            taken.append(message)
        else:
            span = Span("new", len(new), len(new) + 1)
            new.append(message)
        at += span.end - span.start
        last = spans[-1] if spans else None
        if last and (last.source, last.end, last.argument) == (span.source, span.start, span.argument):
            span = Span(span.source, spans.pop().start, span.end, span.argument)
        spans.append(span)
    return tuple(spans), taken, new


def _from_context(call: ModelCall, index: int) -> Span:
    if index in call.forms:
        return Span("files", index, index + 1, call.forms[index])
    if call.fitted[index] is not call.entries[index].sent:
        return Span("cut", index, index + 1, call.result_limit)
    return Span("context", index, index + 1)


class _Finder:
    """Finds messages in a list. A hook may make copies, so one that is equal will do."""

    def __init__(self, messages: Sequence[Message | None]) -> None:
        self._messages = messages
        self._next = 0
        self._by_content: dict[object, list[int]] | None = None

    def index_of(self, message: Message) -> int | None:
        """The one after the last that was found is tried first, which keeps spans long."""
        index: int | None = self._next
        if self._next >= len(self._messages) or not self._is_at(self._next, message):
            index = next((it for it in self._alike(message) if self._is_at(it, message)), None)
        if index is not None:
            self._next = index + 1
        return index

    def end_of_match(self, messages: Sequence[Message], at: int) -> int:
        """Pass the very same objects that follow the last one found, as most of a history does."""
        same = map(is_, messages[at:], self._messages[self._next :])
        self._next += sum(takewhile(bool, same))
        return self._next

    def _is_at(self, index: int, message: Message) -> bool:
        other = self._messages[index]
        return other is message or (
            other is not None and other.content == message.content and other == message
        )

    def _alike(self, message: Message) -> list[int]:
        if self._by_content is None:
            self._by_content = {}
            for index, other in enumerate(self._messages):
                if other is not None:
                    self._by_content.setdefault(_key_of(other), []).append(index)
        return self._by_content.get(_key_of(message), [])


def _key_of(message: Message) -> object:
    if message.role == "tool":
        return message.call_id
    last = message.content[-1] if message.content else None
    return (last.id,) if last and last.type == "tool_call" else (message.role, message.text)
