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
    reply: AssistantMessage | None = None
    """As `history` has it. A summary has none, and nor has a call that failed."""
    error: str | None = None
    """The class name of the error that the call raised."""
    position: int
    """That of the reply in the journal, or else of the reply, compaction or stop that followed the call."""
    at: float
    """When that was stored, in seconds since the epoch."""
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
