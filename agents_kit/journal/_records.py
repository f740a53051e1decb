"""The records of a conversation. This is a storage format: fields and kinds are only ever added."""

import time
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, TypeAdapter, ValidationError, ValidationInfo, field_validator
from pydantic_core import from_json, to_json

from _kit_core.errors import InvalidStateError
from _kit_core.values import (
    Value,
    check_json,
    describe_faults,
    is_stored,
    read_stored,
    stored_json,
    unstorable,
)
from agents_kit._values.conversations import CompactionResult, NoticeKind, Place
from agents_kit._values.decisions import Decision, Interaction
from agents_kit._values.knowledge import KnowledgeHit
from agents_kit._values.prompts import QueuedMessage, RunSettings
from agents_kit._values.runs import Ending, Failure, Pause
from agents_kit._values.workspaces import Defaults
from providers_kit import AssistantMessage, ToolCall, ToolMessage, Usage, UserMessage


class _Record(Value):
    v: Literal[1] = 1
    at: float = Field(default_factory=lambda: round(time.time() * 1000) / 1000)


class RunStarted(_Record):
    """A prompt was accepted, and `owner` holds the conversation's lease."""

    type: Literal["run_started"] = "run_started"
    run_id: str
    owner: str
    message: UserMessage
    settings: RunSettings
    tools: tuple[str, ...] = ()
    queued_id: str | None = None
    agent: str | None = None
    """The specialist that it starts with."""
    blocked: str | None = None
    """Here and in other records: a guardrail blocked the text, and this is the answer to give."""


class RunClaimed(_Record):
    """`owner` took the lease of a run that was paused or had lost its process."""

    type: Literal["run_claimed"] = "run_claimed"
    owner: str


class RunPaused(_Record):
    """The lease was given up, and the run can be resumed."""

    type: Literal["run_paused"] = "run_paused"
    status: Pause
    error: Failure | None = None
    unlaunched: tuple[str, ...] | None = None
    """The calls that are stored as started, but certainly have not run."""


class RunEnded(_Record):
    """The run is over, and each of its calls has a result."""

    type: Literal["run_ended"] = "run_ended"
    status: Ending
    error: Failure | None = None


class AbortRequested(_Record):
    """Another process asks the owner to abort."""

    type: Literal["abort_requested"] = "abort_requested"


class Said(_Record):
    """A further user message within a run: a queued one, or without `queued_id` the kit's or a hook's."""

    type: Literal["said"] = "said"
    message: UserMessage
    queued_id: str | None = None
    blocked: str | None = None


class Retrieved(_Record):
    """The passages that go with the latest user message."""

    type: Literal["retrieved"] = "retrieved"
    hits: tuple[KnowledgeHit, ...]
    erased: bool | None = None
    """Here and in a tool's result: the record was rewritten without the passages of an erased source."""


class Replied(_Record):
    type: Literal["replied"] = "replied"
    message: AssistantMessage
    imported_usage: Usage | None = None
    """That of a message from another history. It is kept apart, since it was not spent here."""


class Spent(_Record):
    """Tokens that left no reply: a summary's, or those of a reply that could not be used."""

    type: Literal["spent"] = "spent"
    usage: Usage


class Ruled(_Record):
    """Policy allowed or denied a model call, or denied a tool call."""

    type: Literal["ruled"] = "ruled"
    subject: str
    call_id: str | None = None
    arguments: dict[str, Any] | None = None
    effect: Literal["allow", "deny"]
    by: str
    reason: str | None = None


class Asked(_Record):
    """`key` is set when a running tool asks, so that it finds the answer when it runs again."""

    type: Literal["asked"] = "asked"
    interaction: Interaction
    by: str
    key: str | None = None

    @field_validator("interaction")
    @classmethod
    def _check_schema(cls, interaction: Interaction, info: ValidationInfo) -> Interaction:
        if not is_stored(info):
            check_json(interaction.response_schema, exact=False)
        return interaction


class Decided(_Record):
    type: Literal["decided"] = "decided"
    interaction_id: str
    decision: Decision
    by: str


class ToolStarted(_Record):
    """Stored before the tool runs. `arguments` is set if they differ from the model's."""

    type: Literal["tool_started"] = "tool_started"
    call_id: str
    idempotent: bool = False
    arguments: dict[str, Any] | None = None
    allowed_by: str | None = None


class ToolFinished(_Record):
    type: Literal["tool_finished"] = "tool_finished"
    result: ToolMessage
    end_run: bool | None = None
    usage: Usage | None = None
    unknown_outcomes: tuple[ToolCall, ...] | None = None
    """Those of the run that the tool delegated to."""
    hands_to: str | None = None
    """The specialist that takes over once the reply's calls are done. Empty for the agent itself."""
    raised: bool | None = None
    """The result has the message of an exception other than `ToolError`, which may hold internals."""
    erased: bool | None = None
    blocked: str | None = None


class FileChanged(_Record):
    """A tool is about to change a file. The digests name stored copies; `None` is no file."""

    type: Literal["file_changed"] = "file_changed"
    path: str
    before: str | None = None
    after: str
    unmade: bool | None = None
    """Set on a repeat of the record, if the call has ended and left the file as it was."""


class Notified(_Record):
    type: Literal["notified"] = "notified"
    kind: NoticeKind
    text: str
    data: dict[str, Any] = Field(default_factory=dict)

    @field_validator("data")
    @classmethod
    def _as_it_reads_back(cls, data: dict[str, Any], info: ValidationInfo) -> Any:
        """A date, a tuple, a model or NaN becomes its JSON now, so that every reader sees the same."""
        if is_stored(info):
            return data
        check_json(data, exact=False)
        check_json(plain := from_json(to_json(data, inf_nan_mode="null")))
        return plain


class Queued(_Record):
    type: Literal["queued"] = "queued"
    item: QueuedMessage


class Withdrawn(_Record):
    type: Literal["withdrawn"] = "withdrawn"
    queued_id: str


class Configured(_Record):
    type: Literal["configured"] = "configured"
    defaults: Defaults


class Compacted(_Record):
    """The summary stands for the messages before `keep_from`, so a reader need not go further back."""

    type: Literal["compacted"] = "compacted"
    result: CompactionResult
    keep_from: int
    passages_from: int
    """Messages before this position are sent without their passages."""
    request: str | None = None
    """The prompt of the run in progress, if the cut lies inside that run."""
    queue: tuple[QueuedMessage, ...] = ()


class Branched(_Record):
    """The conversation goes on from an earlier place: an undo, redo or restore, or a fork's first record."""

    type: Literal["branched"] = "branched"
    to: Place
    redo: tuple[Place, ...] = ()
    queue: tuple[QueuedMessage, ...] = ()


Record = Annotated[
    RunStarted
    | RunClaimed
    | RunPaused
    | RunEnded
    | AbortRequested
    | Said
    | Retrieved
    | Replied
    | Spent
    | Ruled
    | Asked
    | Decided
    | ToolStarted
    | ToolFinished
    | FileChanged
    | Notified
    | Queued
    | Withdrawn
    | Configured
    | Compacted
    | Branched,
    Field(discriminator="type"),
]


_CHECKED_WHEN_MADE = frozenset({Replied, ToolStarted, ToolFinished})
"""The records of a plain step, which is not slowed by reading them back."""


class Placed(NamedTuple):
    """A record and where it is. Positions rise along any path, also from a parent into its fork."""

    conversation_id: str
    position: int
    record: Record


def encode_record(record: Record) -> bytes:
    """Refuses a record that could not be read back, which would cost the whole conversation."""
    try:
        data = stored_json(record)
        if type(record) not in _CHECKED_WHEN_MADE:
            read_stored(type(record).__pydantic_validator__, data)
    except ValueError as error:
        raise unstorable(record, error) from None
    return data


def decode_record(conversation_id: str, position: int, data: bytes) -> Placed:
    try:
        return Placed(conversation_id, position, read_stored(_adapter(), data))
    except ValidationError as error:
        raise damaged(conversation_id, position, f"cannot be read ({describe_faults(error):.200})") from None


def damaged(conversation_id: str, position: int, fault: str) -> InvalidStateError:
    return InvalidStateError(
        f"Record {position} of {conversation_id} {fault}.",
        "Upgrade agents-kit if a newer version wrote it, or restore the store from a backup.",
    )


@cache
def _adapter() -> TypeAdapter[Record]:
    return TypeAdapter(Record)
