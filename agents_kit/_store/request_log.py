"""What is stored beside a journal's records for the developer: requests, and the tracebacks of tools.

Both ride in the commit of the record that they belong to.
"""

import time
from collections.abc import Awaitable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from pydantic import ValidationError

from _kit_core.errors import InvalidStateError
from _kit_core.values import well_formed
from agents_kit._store import keys
from agents_kit._store.documents import scan_past_damage
from agents_kit._store.retries import put_retries, without_reason
from agents_kit._values.runs import FailedAttempt
from agents_kit.journal import _records as records
from agents_kit.journal._records import Placed, Record
from agents_kit.journal._request_changes import ModelCall, after_plain_step, describe
from agents_kit.journal._requests import Note, PartName, Previous
from agents_kit.journal._state import ConversationState
from storage_kit import Batch, StateStoreBackend

_AFTER_CALLS = frozenset({records.Replied, records.Compacted, records.RunPaused, records.RunEnded})
"""One of these follows every model call before the context changes, so the call is stored with it."""
_LEASES = frozenset({records.RunStarted, records.RunClaimed})
_FOLLOWED = _AFTER_CALLS | _LEASES | {records.Branched}
_NOTHING = Previous()
_LONGEST_REASON = 300


class RequestLog:
    def __init__(self, conversation_id: str) -> None:
        self.erasures = 0
        """How many erasures of knowledge the journal has heard of."""
        self._id = conversation_id
        self._erasures_at_lease = 0
        self._calls: list[ModelCall] = []
        """Those that are not stored yet."""
        self._tracebacks: dict[str, tuple[str, int]] = {}
        """Likewise, by the id of their call, and each with `erasures` as it was."""
        self._previous: Previous | None = None
        self._staged: Previous | None = None

    @property
    def has_forgotten(self) -> bool:
        return self._previous is None

    async def recall(self, reading: Awaitable[Previous]) -> None:
        """Take what is read from the store, unless the journal gives cause to forget it meanwhile."""
        self._previous = placeholder = Previous()
        with suppress(InvalidStateError):  # The next request is then stored whole.
            previous = await reading
            if self._previous is placeholder:
                self._previous = previous

    @contextmanager
    def recording(self, call: ModelCall) -> Iterator[None]:
        """Around a model call."""
        self._calls.append(call)
        try:
            yield
        except Exception as error:
            call.error = type(error).__name__
            raise

    def keep_retry(self, delay: float, reason: str) -> None:
        """Within `recording`."""
        attempt = FailedAttempt(at=time.time(), delay=delay, reason=well_formed(reason[:_LONGEST_REASON]))
        for call in self._calls[-1:]:
            call.retries.append(attempt)

    def keep_traceback(self, call_id: str, text: str) -> None:
        self._tracebacks[call_id] = text, self.erasures

    def note_erasure(self) -> None:
        self.erasures += 1
        self._previous = None

    def stage(self, batch: Batch, state: ConversationState, new: Sequence[Record]) -> None:
        """Add to a batch what belongs to the records that it appends. `confirm` follows if it lands."""
        self._staged = None
        for position, record in enumerate(new, state.head + 1):
            if self._calls and not self._staged and type(record) in _AFTER_CALLS and state.run:
                self._staged = self._stage_calls(batch, position, record, state.run.owner)
            elif self._tracebacks and isinstance(record, records.ToolFinished):
                text, erasures = self._tracebacks.get(record.result.call_id, ("", 0))
                if text and erasures == self.erasures:
                    batch.puts[keys.traceback(self._id, position)] = text.encode()

    def confirm(self) -> None:
        if self._staged:
            self._previous, self._staged, self._calls = self._staged, None, []

    def follow(self, record: Record, state: ConversationState, *, own: bool) -> None:
        """Keep in step with the journal, which has just folded in a record."""
        if (kind := type(record)) not in _FOLLOWED:
            return
        if not own or kind is records.Branched:
            self._previous, self._calls = None, []
        elif kind is records.Compacted:
            self._previous = _NOTHING
        elif kind in _LEASES:
            self._erasures_at_lease = self.erasures
        elif kind is not records.Replied and state.has_files:
            self._previous = None  # An idle conversation must not hold on to its attachments.
        self._tracebacks.clear()

    def _stage_calls(self, batch: Batch, position: int, record: Record, owner: str) -> Previous:
        attempts = [
            it if call.erasures == self.erasures else without_reason(it)
            for call in self._calls
            for it in call.retries
        ]
        put_retries(batch, self._id, position, attempts)
        previous = self._previous or _NOTHING
        is_one_reply = len(self._calls) == 1 and isinstance(record, records.Replied) and record.message.model
        if is_one_reply and (plain := after_plain_step(self._calls[0], previous, owner)):
            return plain
        changes = []
        for call in self._calls:
            change, shared, previous = describe(call, previous, owner, self._withheld(call))
            changes.append(change)
            batch.puts |= {keys.request_part(self._id, name): text.encode() for name, text in shared.items()}
        batch.puts[keys.request_note(self._id, position)] = encode_note(Note(v=1, calls=tuple(changes)))
        return previous

    def _withheld(self, call: ModelCall) -> set[PartName]:
        """What the user's code made before an erasure may hold the erased text."""
        withheld: set[PartName] = set()
        if call.erasures != self.erasures:
            withheld.add("messages")
        if call.computed_system and self._erasures_at_lease != self.erasures:
            withheld.add("system")
        return withheld


def encode_note(note: Note) -> bytes:
    return note.model_dump_json(exclude_defaults=True).encode()


def decode_note(data: bytes | None) -> Note | None:
    """`None` if it is damaged, or a later release wrote it in another way."""
    try:
        return Note.model_validate_json(data or b"")
    except ValidationError:
        return None


async def read_tracebacks(store: StateStoreBackend, path: Iterable[Placed]) -> dict[int, str]:
    """Those on a path, by the position of their call's result."""
    results = {
        (conversation_id, position)
        for conversation_id, position, record in path
        if isinstance(record, records.ToolFinished)
    }
    return {
        int(position): data.decode(errors="replace")
        for id in {conversation_id for conversation_id, _ in results}
        async for position, data in scan_past_damage(store, keys.traceback(id))
        if data and (id, int(position)) in results
    }
