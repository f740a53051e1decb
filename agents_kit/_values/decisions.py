"""What a run can wait for, and the answers that let it go on."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Literal

from pydantic import Field

from _kit_core.values import Coerced, Positional, Value, default
from agents_kit._values.prompts import Json

ApprovalScope = Literal["conversation", "user", "workspace"]


class Allow(Value):
    """Approves a call. `remember` also approves later calls of the same tool, with any arguments."""

    type: Literal["allow"] = "allow"
    """Tells the kinds of decision apart in JSON."""
    remember: ApprovalScope | None = None
    """Where later calls of the tool need no approval. `None` approves only this call.

    A policy rule that escalates still asks every time.
    """


class Deny(Positional):
    """Refuses a call. The model is told the reason."""

    type: Literal["deny"] = "deny"
    """Tells the kinds of decision apart in JSON."""
    reason: str | None = Field(default=None, kw_only=False)
    """Why the call may not run, in words for the model. `None` gives no reason."""


class Submit(Positional):
    """Answers a question."""

    type: Literal["submit"] = "submit"
    """Tells the kinds of decision apart in JSON."""
    content: Coerced[Json, object] = Field(default=default(None), kw_only=False)
    """The answer, as a JSON value that meets the question's `response_schema`."""


class Dismiss(Value):
    """Declines to answer a question. For an approval it is a denial."""

    type: Literal["dismiss"] = "dismiss"
    """Tells the kinds of decision apart in JSON."""


Decision = Annotated[Allow | Deny | Submit | Dismiss, Field(discriminator="type")]
"""The answer to an `Interaction`. `Allow` is only for approvals, and `Submit` only for questions."""


class Interaction(Value):
    """An approval or a question that a run waits for."""

    id: str
    """What `Conversation.resolve_notification` takes."""
    kind: Literal["approval", "question"]
    """An approval asks whether a call may run. A question comes from a tool, as by `ToolContext.ask`."""
    title: str
    """What to ask the person, such as `"Run refund?"`."""
    workspace_id: str
    """The workspace in which it waits."""
    conversation_id: str
    """The conversation in which it waits, or the job if a workflow's step asks."""
    run_id: str
    """The run that waits for it, or the job if a workflow's step asks."""
    user: str | None = None
    """The user of the conversation, or `None` if it has none."""
    call_id: str | None = None
    """The tool call that it is about, or `None` if a model call needs approval."""
    tool: str | None = None
    """The name of the tool or workflow step, or `None` if a model call needs approval."""
    arguments: dict[str, Any] = Field(default_factory=dict)
    """Exactly what the tool will run with. For a model call, the key `"model"` names the model."""
    response_schema: dict[str, Any] | None = None
    """The JSON Schema that the answer to a question must meet, or `None` if there is none."""
    approvers: tuple[str, ...] = Field(default=(), exclude_if=lambda approvers: not approvers)
    """The only names that may be given as `by` when deciding it. If it is empty, anyone may decide."""

    @property
    def job_id(self) -> str | None:
        """The job whose step asks, or `None` if a conversation's run does."""
        return self.conversation_id if self.conversation_id.startswith("job_") else None


def may_decide(by: str, interaction: Interaction) -> bool:
    return not interaction.approvers or by in interaction.approvers


def takes_text(question: Interaction) -> bool:
    """Whether its answer is plain text, and not JSON."""
    return not question.response_schema or question.response_schema.get("type") == "string"


Approver = Callable[[Interaction], Decision | Awaitable[Decision | None] | None]
"""A sync or async function that decides while the run goes on. `None` leaves the interaction pending."""


class RememberedApproval(Value):
    """A tool that no longer needs approval in a conversation, for a user, or in a workspace."""

    tool: str
    """The name of the tool, or `step:NAME` for a workflow's step."""
    scope: ApprovalScope
    """Where it holds, as given to `Allow(remember=)`."""
    by: str
    """Who approved it."""
    at: float
    """When it was approved, in seconds since the epoch."""
