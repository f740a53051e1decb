"""The state of one run, folded from its records."""

from dataclasses import dataclass, field
from typing import get_args

from agents_kit._ids import digest
from agents_kit._values.decisions import Decision, Interaction
from agents_kit._values.runs import Ending, Failure, RunStatus
from agents_kit.journal._records import (
    AbortRequested,
    Asked,
    Decided,
    Record,
    Replied,
    Retrieved,
    RunClaimed,
    RunEnded,
    RunPaused,
    RunStarted,
    Said,
    Spent,
    ToolFinished,
    ToolStarted,
)
from agents_kit.knowledge._values import KnowledgeHit
from providers_kit import AssistantMessage, ToolCall, ToolMessage, Usage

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
    start: RunStarted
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
        message = self.final_result or self.reply
        return message.text if message else ""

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
            case Replied():
                self._replied(position, record.message)
            case ToolStarted():
                self._tool_started(record)
            case ToolFinished():
                self._tool_finished(record)
            case Said():
                self._said(record)
            case Retrieved():
                self.citations += [hit for hit in record.hits if hit not in self.citations]
                self.unsearched = None
            case Spent():
                self.usage += record.usage
            case Asked() | Decided():
                self._interacted(record)
            case RunClaimed() | RunPaused() | RunEnded() | AbortRequested():
                self._changed_hands(position, record)
            case _:
                return
        self.updated_at = record.at

    def _replied(self, position: int, message: AssistantMessage) -> None:
        self.reply, self.reply_position = message, position
        self.calls = {call.id: CallState(call) for call in message.tool_calls}
        self.turns += 1
        self.actions += len(self.calls)
        self.has_called = self.has_called or bool(self.calls)
        self.answered = not self.calls
        self.model_approval = self.unsearched = self.final_result = None
        self.steered = False
        if message.usage:
            self.usage += message.usage

    def _tool_started(self, record: ToolStarted) -> None:
        call = self.calls[record.call_id]
        call.started_at, call.idempotent, call.unlaunched = record.at, record.idempotent, False
        call.suspended = False
        if record.arguments is not None:
            call.call = call.call.model_copy(update={"arguments": record.arguments})

    def _tool_finished(self, record: ToolFinished) -> None:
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

    def _said(self, record: Said) -> None:
        self.answered = False
        if record.queued_id:
            self.turns = self.actions = 0
            self.steered, self.unsearched = True, record.message.text

    def _interacted(self, record: Asked | Decided) -> None:
        if isinstance(record, Decided):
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
        self, position: int, record: RunClaimed | RunPaused | RunEnded | AbortRequested
    ) -> None:
        if isinstance(record, AbortRequested):
            self.abort_requested = True
        elif isinstance(record, RunClaimed):
            if self.status == "running":
                self.crashed_at += (record.at,)
            self.status, self.error, self.owner, self.lease = "running", None, record.owner, position
        else:
            if record.status == "failed":
                self.failed_at += (record.at,)
            self.status, self.error = record.status, record.error
            if isinstance(record, RunPaused):
                for call_id in record.unlaunched or ():
                    self.calls[call_id].unlaunched = True
