"""The state of a conversation, folded from the records on its path."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from agents_kit._values.conversations import Place
from agents_kit._values.prompts import QueuedMessage
from agents_kit.journal._records import (
    Branched,
    Compacted,
    Placed,
    Queued,
    Record,
    Replied,
    Retrieved,
    RunStarted,
    Said,
    ToolFinished,
    Withdrawn,
    damaged,
)
from agents_kit.journal._run_state import RunState
from agents_kit.knowledge._passages import render_passages
from providers_kit import Message, Text, UserMessage, estimate_tokens


class Entry:
    """A message of the live context. `sent` is what the model sees of it, passages included."""

    __slots__ = ("message", "position", "sent", "shortened", "tokens")

    def __init__(self, position: int, message: Message, sent: Message | None = None) -> None:
        self.position = position
        self.message = message
        self.sent = sent or message
        self.tokens = estimate_tokens(self.sent)
        self.shortened: tuple[int, Entry] | None = None
        """The last cut of this entry and its limit, kept so that requests share one object."""


@dataclass(slots=True)
class ConversationState:
    head: int = 0
    run: RunState | None = None
    """The latest run, open or not."""
    context: list[Entry] = field(default_factory=list)
    """The messages since the last compaction. Results join it together, in call order, once all are in."""
    compaction: Compacted | None = None
    preface: Entry | None = None
    """The message that carries the summary."""
    uncounted_tokens: int = 0
    """How far the provider's count of the last request lay above the estimate of its messages."""
    queue: dict[str, QueuedMessage] = field(default_factory=dict)
    redo: tuple[Place, ...] = ()
    call_ids: set[str] = field(default_factory=set)
    """The ids of the calls in `context`."""
    tokens: int = 0
    """The estimate of `preface` and `context`, with nothing cut."""
    largest_result: int = 0
    """The tokens of the largest tool result in `context`."""

    @property
    def open_run(self) -> RunState | None:
        return self.run if self.run and self.run.is_open else None

    def apply(self, placed: Placed) -> None:
        """Fold in the next record of the path. `Branched` must follow the records that it points to."""
        _, position, record = placed
        try:
            if run := self.open_run:
                run.apply(position, record)
            self._change_queue(record)
            self._change_context(position, record)
        except LookupError:
            raise damaged(placed.conversation_id, position, "does not fit the records before it") from None
        if isinstance(record, RunStarted):
            self.run = RunState(
                record, position, record.owner, position, record.at, unsearched=record.message.text
            )
            self.redo = ()
        elif isinstance(record, Branched):
            self.redo = record.redo
        self.head = position

    def _change_queue(self, record: Record) -> None:
        match record:
            case Queued():
                self.queue[record.item.id] = record.item
            case RunStarted() | Said() | Withdrawn() if record.queued_id:
                self.queue.pop(record.queued_id, None)
            case Compacted() | Branched():
                self.queue = {item.id: item for item in record.queue}

    def _change_context(self, position: int, record: Record) -> None:
        match record:
            case Replied(message=message):
                if message.usage:
                    self.uncounted_tokens = max(0, message.usage.input_tokens - self.tokens)
                self._add(Entry(position, message))
            case ToolFinished() if self.run and not self.run.open_calls:
                for call in self.run.calls.values():
                    assert call.result
                    self._add(Entry(position, call.result))
            case RunStarted() | Said():
                self._add(Entry(position, record.message))
            case Retrieved():
                self._add_passages(record)
            case Compacted():
                self._compact(record)

    def _add(self, entry: Entry) -> None:
        self.context.append(entry)
        self.tokens += entry.tokens
        if entry.message.role == "tool":
            self.call_ids.add(entry.message.call_id)
            self.largest_result = max(self.largest_result, entry.tokens)

    def _add_passages(self, record: Retrieved) -> None:
        entry = self.context.pop()
        self.tokens -= entry.tokens
        passages = Text(text=f"{render_passages(record.hits)}\n\n")
        self._add(
            Entry(entry.position, entry.message, UserMessage(content=(passages, *entry.message.content)))
        )

    def _compact(self, record: Compacted) -> None:
        self.compaction, self.preface = record, preface_of(record.result.summary, record.request)
        kept = kept_entries(self.context, record.keep_from, record.passages_from)
        self.context, self.call_ids, self.largest_result, self.uncounted_tokens = [], set(), 0, 0
        self.tokens = self.preface.tokens if self.preface else 0
        for entry in kept:
            self._add(entry)


def kept_entries(context: Iterable[Entry], keep_from: int, passages_from: int) -> list[Entry]:
    return [
        Entry(entry.position, entry.message) if entry.position < passages_from else entry
        for entry in context
        if entry.position >= keep_from
    ]


def preface_of(summary: str, request: str | None) -> Entry | None:
    if not summary:
        return None
    text = f"The earlier part of this conversation, in summary:\n<summary>\n{summary}\n</summary>"
    if request:
        text += f"\n\nThe request that you are working on:\n{request}"
    return Entry(0, UserMessage(content=(Text(text=text),)))


def fold(path: Iterable[Placed]) -> ConversationState:
    state = ConversationState()
    for placed in path:
        state.apply(placed)
    return state
