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
    remember: ApprovalScope | None = None


class Deny(Positional):
    """Refuses a call. The model is told the reason."""

    type: Literal["deny"] = "deny"
    reason: str | None = Field(default=None, kw_only=False)


class Submit(Positional):
    """Answers a question."""

    type: Literal["submit"] = "submit"
    content: Coerced[Json, object] = Field(default=default(None), kw_only=False)


class Dismiss(Value):
    """Declines to answer a question. For an approval it is a denial."""

    type: Literal["dismiss"] = "dismiss"


Decision = Annotated[Allow | Deny | Submit | Dismiss, Field(discriminator="type")]


class Interaction(Value):
    """An approval or a question that a run waits for."""

    id: str
    kind: Literal["approval", "question"]
    title: str
    workspace_id: str
    conversation_id: str
    run_id: str
    user: str | None = None
    call_id: str | None = None
    """`None` when what needs approval is a model call."""
    tool: str | None = None
    arguments: dict[str, Any] = Field(default_factory=dict)
    """Exactly what the tool will run with."""
    response_schema: dict[str, Any] | None = None
    approvers: tuple[str, ...] = Field(default=(), exclude_if=lambda approvers: not approvers)
    """The only names that may decide it, if its rule has any."""

    @property
    def job_id(self) -> str | None:
        """Set if a workflow's step asks. `conversation_id` and `run_id` then hold this id too."""
        return self.conversation_id if self.conversation_id.startswith("job_") else None


def may_decide(by: str, interaction: Interaction) -> bool:
    return not interaction.approvers or by in interaction.approvers


def takes_text(question: Interaction) -> bool:
    """Whether its answer is plain text, and not JSON."""
    return not question.response_schema or question.response_schema.get("type") == "string"


Approver = Callable[[Interaction], Decision | Awaitable[Decision | None] | None]
"""Decides inline. `None` leaves the interaction pending."""


class RememberedApproval(Value):
    """A tool that no longer needs approval in a conversation, for a user, or in a workspace."""

    tool: str
    scope: ApprovalScope
    by: str
    at: float
