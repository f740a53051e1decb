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
    """What `Workspace.conversation` finds it by: unique in the workspace, and up to 512 characters."""
    title: Name | None = None
    """A label to show to people. It need not be unique."""
    defaults: Defaults | None = None
    """All of its defaults as one value. A default that is also given by itself wins over this."""
    user: Name | None = None
    """Your own name for the person whom it belongs to. It cannot be changed later."""


class ConversationInfo(Value):
    """A conversation as it is stored."""

    id: str
    """What `Workspace.get_conversation` takes, such as `conversation_0a1b...`."""
    workspace_id: str
    """The workspace that owns it."""
    name: str
    """What `Workspace.conversation` finds it by. It equals `id` if no name was given."""
    title: str | None = None
    """A label to show to people, or `None`. That of a delegated task is the name of the tool."""
    defaults: Defaults
    """The settings that its prompts take unless they give their own."""
    created_at: float
    """When it was created, in seconds since the epoch."""
    forked_from: str | None = None
    """The id of the conversation that it is a fork of, or `None`."""
    delegated_by: str | None = None
    """The id of the conversation whose tool call this one carries out, or `None`."""
    user: str | None = None
    """Whom it belongs to, or `None`. That never changes, and its forks and delegated tasks keep it."""


class Place(Value):
    """A position in a conversation's journal, which is the list of all that the conversation has stored."""

    conversation_id: str
    """The conversation whose journal is meant."""
    position: int
    """The number of the last record that counts. Records are numbered from 1."""


class Checkpoint(Value):
    """A named point in a conversation, which `restore` and `fork` can go to."""

    id: str
    """Names it in `restore` and `fork`, as its name does."""
    name: Name
    """Unique in the conversation. It equals `id` if no name was given."""
    created_at: float
    """When it was set, in seconds since the epoch."""
    place: Place
    """Where in the journal it points."""


class CompactionResult(Value):
    """What a compaction did. A turn is one reply of the model with what led to it."""

    original_turns: int
    """How many turns the model was sent word for word before the compaction."""
    compacted_turns: int
    """How many of those it is still sent word for word. The summary stands for the others."""
    summary: str
    """The text that later requests hold in place of the older turns."""
    tokens_saved: int
    """By about how many tokens the next request is smaller."""
    usage: Usage = Field(default_factory=Usage)
    """The tokens and cost of writing the summary."""


class Notification(Value):
    """Something for the application to show. Pass `position` as `after` to go on from here."""

    id: str
    """Unique in the conversation. For an interaction it is the id that `resolve_notification` takes."""
    position: int
    """Its place in the conversation's journal. Later notifications have higher ones."""
    at: float
    """When it was stored, in seconds since the epoch."""
    kind: Literal[NoticeKind, "interaction"]
    """What it is about. The text of a reply is a `"message"`, and an unknown outcome a `"warning"`."""
    text: str
    """The words to show."""
    data: dict[str, Any] = Field(default_factory=dict)
    """Details for programs, such as the `path` of a changed file or the keywords of `ToolContext.notify`."""
    interaction: Interaction | None = None
    """The approval or question if `kind` is `"interaction"`, and otherwise `None`."""
    pending: bool = False
    """Whether this is an interaction that still waited for a decision when it was read."""


class AuditEntry(Value):
    """A decision about a tool call, a model call or a question, and who or what made it."""

    at: float
    """When the decision was stored, in seconds since the epoch."""
    run_id: str
    """The run in which it was made."""
    subject: str
    """The name of the tool or model that it is about."""
    call_id: str | None = None
    """The tool call that it is about, or `None` for a model call."""
    arguments: dict[str, Any] = Field(default_factory=dict)
    """The arguments of the call, as whoever decided saw them."""
    decision: Literal["allow", "deny", "escalate", "submit", "dismiss"]
    """`"escalate"` means that the run asked for a decision. The answer is a later entry."""
    by: str
    """Who decided: the `by` of a decision, or a part of the kit such as `"rule 2"` or `"default"`."""
    reason: str | None = None
    """The reason that was given, or `None`. For an escalation it is the title of the interaction."""
    approvers: tuple[str, ...] = Field(default=(), exclude_if=lambda approvers: not approvers)
    """For an escalation, the only names that may decide it. If it is empty, anyone may."""


class FileRead(Value):
    """The exact bytes of a workspace file. `text` is `None` unless they are UTF-8."""

    path: str
    """The path as it was given to `read_file`."""
    data: bytes = Field(repr=False)
    """The file's whole content."""
    text: str | None = Field(repr=False)
    """The content as text, or `None` if it is not valid UTF-8."""
    media_type: str | None
    """A guess from the name's suffix, such as `"text/csv"`, or `None` for an unknown suffix."""
