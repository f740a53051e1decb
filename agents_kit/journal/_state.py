"""The state of a conversation and of its latest run, folded from the records on its path."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import islice
from typing import Any, get_args

from pydantic_core import from_json

from _kit_core.values import digest
from agents_kit._values.conversations import Place
from agents_kit._values.copies import copy_of_call
from agents_kit._values.decisions import Decision, Interaction
from agents_kit._values.knowledge import KnowledgeHit, render_passages
from agents_kit._values.prompts import QueuedMessage
from agents_kit._values.runs import Ending, Failure, PromptResponse, RunStatus
from agents_kit._values.schemas import MismatchError, conform
from agents_kit.journal import _records as records
from agents_kit.journal._records import Placed, Record, damaged
from agents_kit.journal._web import WebCitations, last_words
from providers_kit import (
    AssistantMessage,
    Message,
    Text,
    ToolCall,
    ToolMessage,
    Usage,
    UserMessage,
    estimate_tokens,
)

_ENDINGS = frozenset(get_args(Ending))
SUSPENDS = "suspends:"
"""Starts the key of a question at which a tool has stopped, and from which it can go on."""


@dataclass(slots=True)
class Ask:
    """An interaction, and its decision once it has one."""

    interaction: Interaction
    decision: Decision | None = None


@dataclass(slots=True)
class CallState:
    """A call of the latest reply. `call` holds the arguments that it started with."""

    call: ToolCall
    approval: Ask | None = None
    questions: dict[str, Ask] = field(default_factory=dict)
    started_at: float | None = None
    ended_at: float | None = None
    idempotent: bool = False
    unlaunched: bool = False
    """Whether its last owner stored the start, and then stopped before it ran the tool."""
    suspended: bool = False
    """Whether the tool stopped at questions, so that its next start continues it and repeats nothing."""
    result: ToolMessage | None = None

    @property
    def started(self) -> bool:
        return self.started_at is not None

    @property
    def asks(self) -> list[Ask]:
        return [self.approval, *self.questions.values()] if self.approval else [*self.questions.values()]

    @property
    def blocked(self) -> bool:
        """Whether it needs a decision. A tool that cannot run again has no use for an answer."""
        can_wait = self.idempotent or self.suspended or not self.started
        return can_wait and any(ask.decision is None for ask in self.asks)


@dataclass(slots=True)
class RunState:
    start: records.RunStarted
    position: int
    owner: str
    lease: int
    """The position of the record that granted the lease, which fences out every earlier holder."""
    updated_at: float
    status: RunStatus = "running"
    error: Failure | None = None
    abort_requested: bool = False
    progressed_at: float = 0
    """When a tool last finished."""
    crashed_at: tuple[float, ...] = ()
    """When, since then, the run was taken up after it had lost its process."""
    failed_at: tuple[float, ...] = ()
    """When, since then, a fault stopped it."""
    turns: int = 0
    actions: int = 0
    """Replies and tool calls since the user last spoke."""
    has_called: bool = False
    usage: Usage = field(default_factory=Usage)
    citations: list[KnowledgeHit] = field(default_factory=list)
    web: WebCitations = field(default_factory=WebCitations)
    paused: tuple[AssistantMessage, ...] = ()
    """The paused replies that the latest reply goes on from."""
    is_paused: bool = False
    """Whether the last word is a reply that its vendor has paused."""
    unknown_outcomes: list[ToolCall] = field(default_factory=list)
    reply: AssistantMessage | None = None
    reply_position: int = 0
    calls: dict[str, CallState] = field(default_factory=dict)
    model_approval: Ask | None = None
    unsearched: str | None = None
    """The user's latest words, until passages were added to them or the model replied."""
    steered: bool = False
    """Whether a queued message was delivered since the last reply."""
    answered: bool = False
    """Whether the last word is an answer: a reply without calls, or a result that ends the run."""
    final_result: ToolMessage | None = None
    agent: str | None = None
    """The specialist whose turn it is."""
    handing_to: str | None = None
    """A hand-off that waits for the other calls of its reply, which are still the former agent's."""
    refusal: str | None = None
    """A guardrail's message that has yet to be given as the reply."""

    @classmethod
    def started_by(cls, start: records.RunStarted, position: int) -> "RunState":
        run = cls(start, position, start.owner, position, start.at)
        run.unsearched, run.agent, run.refusal = start.message.text, start.agent, start.blocked
        return run

    @property
    def id(self) -> str:
        return self.start.run_id

    @property
    def is_open(self) -> bool:
        return self.status not in _ENDINGS

    @property
    def crashes(self) -> int:
        return len(self.crashed_at)

    @property
    def is_decided(self) -> bool:
        """Whether it has every decision that it waited for, and only needs to be taken up."""
        return self.status == "waiting" and not self.pending

    @property
    def output(self) -> str:
        if self.final_result:
            return self.final_result.text
        return "".join(piece.text for piece in (*self.paused, self.reply)) if self.reply else ""

    @property
    def paused_text(self) -> str:
        """What the model has written of a reply that it has yet to go on with."""
        return self.output if self.is_paused else ""

    @property
    def model(self) -> str | None:
        """The model that replied last."""
        return (self.reply.model or None) if self.reply else None

    @property
    def draft_id(self) -> int:
        """The position after which the next reply is written. A new owner starts a new draft."""
        return max(self.lease, self.reply_position)

    @property
    def is_blocked(self) -> bool:
        return self.reply is not None and self.reply.stop_reason == "blocked"

    @property
    def open_calls(self) -> list[CallState]:
        return [call for call in self.calls.values() if call.result is None]

    @property
    def asks(self) -> list[Ask]:
        asks = [ask for call in self.open_calls for ask in call.asks]
        return [self.model_approval, *asks] if self.model_approval else asks

    @property
    def pending(self) -> list[Interaction]:
        return [ask.interaction for ask in self.asks if ask.decision is None] if self.is_open else []

    def key_of(self, call_id: str) -> str:
        """The same for every try of a call of the latest reply, and for no other call."""
        return digest(self.id, str(self.reply_position), call_id)

    def child_of(self, call_id: str) -> str:
        """The id of the conversation that carries out a call, if that call delegates."""
        return f"conversation_{self.key_of(call_id)}"

    def apply(self, position: int, record: Record) -> None:
        """Fold one record in. One that names an unknown call or interaction raises `LookupError`."""
        match record:
            case records.Replied():
                self._replied(position, record.message)
            case records.ToolStarted():
                self._tool_started(record)
            case records.ToolFinished():
                self._tool_finished(record)
            case records.Said():
                self._said(record)
            case records.Retrieved():
                self.citations += [hit for hit in record.hits if hit not in self.citations]
                self.unsearched = None
            case records.Spent():
                self.usage += record.usage
            case records.Asked() | records.Decided():
                self._interacted(record)
            case records.RunClaimed() | records.RunPaused() | records.RunEnded() | records.AbortRequested():
                self._changed_hands(position, record)
            case _:
                return
        self.updated_at = record.at

    def _replied(self, position: int, message: AssistantMessage) -> None:
        goes_on = self.is_paused and message.stop_reason != "blocked"
        self.paused = (*self.paused, self.reply) if goes_on and self.reply else ()
        self.reply, self.reply_position = message, position
        self.is_paused = message.stop_reason == "paused"
        self.calls = {call.id: CallState(call) for call in message.tool_calls}
        self.turns += 1
        self.actions += len(self.calls)
        self.has_called = self.has_called or bool(self.calls or message.hosted)
        self.answered = not (self.calls or self.is_paused)
        if self.is_blocked:  # The quotes of pages may hold what was blocked.
            self.citations, self.web = self.web.without_pages(self.citations), WebCitations()
        elif message.origin or message.hosted or self.answered:
            self.citations += self.web.added_by(message, is_answer=self.answered)
        self.model_approval = self.unsearched = self.final_result = self.refusal = None
        self.steered = False
        if message.usage:
            self.usage += message.usage
        elif self.is_blocked and not message.model:  # No model was called.
            self.usage += Usage(cost=Decimal(0))

    def _tool_started(self, record: records.ToolStarted) -> None:
        call = self.calls[record.call_id]
        call.started_at, call.idempotent, call.unlaunched = record.at, record.idempotent, False
        call.suspended = False
        if record.arguments is not None:
            call.call = call.call.model_copy(update={"arguments": record.arguments})

    def _tool_finished(self, record: records.ToolFinished) -> None:
        call = self.calls[record.result.call_id]
        call.result, call.ended_at = record.result, record.at
        self.unknown_outcomes += record.unknown_outcomes or ()
        if record.result.outcome_unknown:
            self.unknown_outcomes.append(call.call)
        else:
            self.progressed_at, self.crashed_at, self.failed_at = record.at, (), ()
        if record.end_run:
            self.answered, self.final_result = True, record.result
        if record.usage:
            self.usage += record.usage
        self.refusal = record.blocked or self.refusal
        if record.hands_to is not None:
            self.handing_to = record.hands_to
        if self.handing_to is not None and not self.open_calls:
            self.agent, self.handing_to = self.handing_to or None, None

    def _said(self, record: records.Said) -> None:
        self.answered, self.is_paused, self.refusal = False, False, record.blocked
        if record.queued_id:
            self.turns = self.actions = 0
            self.steered = True
            self.unsearched = "\n".join(filter(None, (self.unsearched, record.message.text)))

    def _interacted(self, record: records.Asked | records.Decided) -> None:
        if isinstance(record, records.Decided):
            {ask.interaction.id: ask for ask in self.asks}[record.interaction_id].decision = record.decision
        elif record.interaction.call_id is None:
            self.model_approval = Ask(record.interaction)
        elif record.key is None:
            self.calls[record.interaction.call_id].approval = Ask(record.interaction)
        else:
            call = self.calls[record.interaction.call_id]
            call.questions[record.key] = Ask(record.interaction)
            call.suspended = record.key.startswith(SUSPENDS)

    def _changed_hands(
        self,
        position: int,
        record: records.RunClaimed | records.RunPaused | records.RunEnded | records.AbortRequested,
    ) -> None:
        if isinstance(record, records.AbortRequested):
            self.abort_requested = True
        elif isinstance(record, records.RunClaimed):
            if self.status == "running":
                self.crashed_at += (record.at,)
            self.status, self.error, self.owner, self.lease = "running", None, record.owner, position
        else:
            if record.status == "failed":
                self.failed_at += (record.at,)
            self.status, self.error = record.status, record.error
            if isinstance(record, records.RunPaused):
                for call_id in record.unlaunched or ():
                    self.calls[call_id].unlaunched = True


_FENCED = re.compile(r"```(?:json)?\s*(.*)```", re.DOTALL | re.IGNORECASE)


def response_of(run: RunState, structured: Any = None) -> PromptResponse:
    """The response of a run that completed or waits."""
    completed = run.status == "completed"
    return PromptResponse(
        run_id=run.id,
        status="completed" if completed else "waiting",
        output=run.output,
        structured=structured,
        citations=run.citations,
        pending=run.pending,
        usage=run.usage,
        stop_reason=run.reply.stop_reason if run.reply else None,
        model=run.model,
        agent=run.agent,
        unknown_outcomes=[*map(copy_of_call, run.unknown_outcomes)],
    )


def structured_output(run: RunState, output_type: Any) -> Any:
    """The run's answer as its type, or as JSON that meets the stored schema. It may raise `MismatchError`."""
    shape = run.start.settings.output_schema if output_type is None else output_type
    return None if shape is None or run.is_blocked else conform(json_output(run), shape)


def json_output(run: RunState) -> Any:
    """The JSON of an answer, which models like to put in a code fence."""
    text = (
        last_words((*run.paused, run.reply)) if run.reply and not run.final_result else run.output
    ).strip()
    fenced = None if text.startswith(("{", "[", '"')) else _FENCED.search(text)
    try:
        return from_json(fenced[1] if fenced else text, allow_inf_nan=False)
    except ValueError as error:
        if (run.start.settings.output_schema or {}).get("type") == "string":
            return text  # Models leave the quotes off a bare string.
        raise MismatchError(f"it is not JSON ({error})") from None


class Entry:
    """A message of the live context. `sent` is what the model sees of it, passages included."""

    __slots__ = ("is_from_kit", "message", "position", "sent", "shortened", "tokens")

    def __init__(self, position: int, message: Message, sent: Message | None = None) -> None:
        self.position = position
        self.message = message
        self.is_from_kit = False
        """Whether the kit or a hook spoke in the user's role."""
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
    compaction: records.Compacted | None = None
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
    has_files: bool = False
    """Whether `context` may name attachments, whose content is stored apart."""

    @property
    def open_run(self) -> RunState | None:
        return self.run if self.run and self.run.is_open else None

    def earlier_prompts(self) -> list[str]:
        """What the user last said before the latest message, the latest first."""
        said = (it for it in reversed(self.context) if it.message.role == "user" and not it.is_from_kit)
        return [entry.message.text for entry in islice(said, 1, 4)]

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
        if isinstance(record, records.RunStarted):
            self.run = RunState.started_by(record, position)
            self.redo = ()
        elif isinstance(record, records.Branched):
            self.redo = record.redo
        self.head = position

    def take_texts(self, fresh: "ConversationState") -> None:
        """Follow records that were rewritten by an erasure. The run stays the object that its owner holds."""
        if [entry.sent for entry in self.context] != [entry.sent for entry in fresh.context]:
            self.context, self.tokens, self.largest_result = fresh.context, fresh.tokens, fresh.largest_result
        if self.run and fresh.run:
            self.run.citations, self.run.final_result = fresh.run.citations, fresh.run.final_result
            for id, call in fresh.run.calls.items():
                self.run.calls[id].result = call.result

    def _change_queue(self, record: Record) -> None:
        match record:
            case records.Queued():
                self.queue[record.item.id] = record.item
            case records.RunStarted() | records.Said() | records.Withdrawn() if record.queued_id:
                self.queue.pop(record.queued_id, None)
            case records.Compacted() | records.Branched():
                self.queue = {item.id: item for item in record.queue}

    def _change_context(self, position: int, record: Record) -> None:
        match record:
            case records.Replied(message=message):
                # With hosted calls the vendor reads the request several times, and counts each.
                if message.usage and not (message.hosted or message.usage.web_searches):
                    self.uncounted_tokens = max(0, message.usage.input_tokens - self.tokens)
                self._add(Entry(position, message))
            case records.ToolFinished() if self.run and not self.run.open_calls:
                for call in self.run.calls.values():
                    assert call.result
                    self._add(Entry(position, call.result))
            case records.RunStarted() | records.Said():
                self._add(entry := Entry(position, record.message))
                entry.is_from_kit = isinstance(record, records.Said) and not record.queued_id
            case records.Retrieved() if record.hits:
                self._add_passages(record)
            case records.Compacted():
                self._compact(record)

    def _add(self, entry: Entry) -> None:
        self.context.append(entry)
        self.tokens += entry.tokens
        if entry.message.role == "tool":
            self.call_ids.add(entry.message.call_id)
            self.largest_result = max(self.largest_result, entry.tokens)
        elif entry.message.role == "user" and entry.message.files:
            self.has_files = True

    def _add_passages(self, record: records.Retrieved) -> None:
        entry = self.context.pop()
        self.tokens -= entry.tokens
        passages = Text(text=f"{render_passages(record.hits)}\n\n")
        self._add(
            Entry(entry.position, entry.message, UserMessage(content=(passages, *entry.message.content)))
        )

    def _compact(self, record: records.Compacted) -> None:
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
