"""A request as it is read back from a store."""

from dataclasses import dataclass, fields
from typing import Any, Literal

from providers_kit import AssistantMessage, ModelRequest

REQUEST_FIELDS = tuple(field.name for field in fields(ModelRequest))


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class RecordedRequest(ModelRequest):
    """What a provider was handed for one model call, and what came of it.

    It equals a `ModelRequest` with the same content. Headers and hooks are never stored, and do not count.
    """

    purpose: Literal["reply", "summary"] = "reply"
    """Whether the call asked for the model's next reply, or for the summary of a compaction."""
    reply: AssistantMessage | None = None
    """The model's reply, as `history` has it. It is `None` for a summary and for a call that failed."""
    error: str | None = None
    """The class name of the error that the call raised, or `None` if it raised none."""
    position: int
    """Where the journal has the reply, or else the reply, compaction or stop that followed the call."""
    at: float
    """When the record at `position` was stored, in seconds since the epoch."""
    unknown: tuple[str, ...] = ()
    """The names of the fields that are not known exactly. Each holds the nearest thing that is known."""

    def __eq__(self, other: object) -> bool:
        return _content(self) == _content(other) if isinstance(other, ModelRequest) else NotImplemented


def _content(request: ModelRequest) -> dict[str, Any]:
    return {name: getattr(request, name) for name in REQUEST_FIELDS} | {
        "messages": list(request.messages),
        "tools": list(request.tools),
        "options": request.options.model_dump(),
    }
