"""What a conversation is, and what its views give."""

from typing import Any, Literal

from pydantic import Field

from _kit_core.values import Value
from agents_kit._values.decisions import Interaction
from agents_kit._values.workspaces import Defaults, Name
from providers_kit import Usage

NoticeKind = Literal["message", "progress", "file_changed", "process", "warning", "error"]


class NewConversation(Defaults):
    """The request of `Workspace.new_conversation`. Without a name, its id is its name."""

    name: Name | None = None
    title: Name | None = None
    defaults: Defaults | None = None
    user: Name | None = None


class ConversationInfo(Value):
    """A conversation as it is stored."""

    id: str
    workspace_id: str
    name: str
    title: str | None = None
    defaults: Defaults
    created_at: float
    forked_from: str | None = None
    delegated_by: str | None = None
    """The conversation whose tool call this one carries out."""
    user: str | None = None
    """Whom it belongs to. That never changes, and its forks and delegates keep it."""


class Place(Value):
    """A position in a conversation's journal."""

    conversation_id: str
    position: int


class Checkpoint(Value):
    """A named point in a conversation, which `restore` and `fork` can go to."""

    id: str
    name: Name
    created_at: float
    place: Place


class CompactionResult(Value):
    """What a compaction did. A turn is one reply of the model with what led to it."""

    original_turns: int
    compacted_turns: int
    summary: str
    tokens_saved: int
    usage: Usage = Field(default_factory=Usage)
    """What the summary cost."""


class Notification(Value):
    """Something for the application to show. Pass `position` as `after` to go on from here."""

    id: str
    position: int
    at: float
    kind: Literal[NoticeKind, "interaction"]
    text: str
    data: dict[str, Any] = Field(default_factory=dict)
    interaction: Interaction | None = None
    pending: bool = False
    """Whether this is an interaction that still waited for a decision when it was read."""


class AuditEntry(Value):
    """A decision about a tool call, a model call or a question, and who or what made it."""

    at: float
    run_id: str
    subject: str
    """The name of the tool or model."""
    call_id: str | None = None
    arguments: dict[str, Any] = Field(default_factory=dict)
    decision: Literal["allow", "deny", "escalate", "submit", "dismiss"]
    by: str
    reason: str | None = None
    approvers: tuple[str, ...] = Field(default=(), exclude_if=lambda approvers: not approvers)
    """Of an escalation: the only names that may decide it, if its rule has any."""


class FileRead(Value):
    """The exact bytes of a workspace file. `text` is `None` unless they are UTF-8."""

    path: str
    data: bytes = Field(repr=False)
    text: str | None = Field(repr=False)
    media_type: str | None
