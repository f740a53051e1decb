"""Points at which an application can change what a run does."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from _kit_core.values import Config
from agents_kit._values.decisions import Deny
from agents_kit._values.workspaces import WorkspaceInfo
from providers_kit import AssistantMessage, Message, ToolCall, ToolMessage

_T = TypeVar("_T")
_Change: TypeAlias = _T | Awaitable[_T | None] | None


@dataclass(frozen=True, kw_only=True)
class RunContext:
    """The first argument of every hook. `run_id` is `None` during `compact()`."""

    run_id: str | None
    conversation_id: str
    workspace: WorkspaceInfo
    context: Any


class Hooks(Config):
    """Sync or async functions; returning `None` changes nothing. After a crash a hook may be called again."""

    before_run: Callable[[RunContext, str], _Change[str]] | None = None
    """Sees the prompt's text before it is stored, and may replace it. If it raises, no run starts."""
    transform_context: Callable[[RunContext, list[Message]], _Change[Sequence[Message]]] | None = None
    """May replace the messages of one request. History is unchanged, and calls keep their results."""
    before_tool: Callable[[RunContext, ToolCall], _Change[Deny | dict[str, Any]]] | None = None
    """May block the call or return other arguments, before policy and approval. Raising blocks it."""
    after_tool: Callable[[RunContext, ToolCall, ToolMessage], _Change[Any]] | None = None
    """May return what the tool should have returned. If it raises, the result is withheld."""
    before_compaction: Callable[[RunContext, list[Message]], _Change[str]] | None = None
    """Sees what is about to be summarised, and may return the summary itself."""
    before_run_end: Callable[[RunContext, AssistantMessage], _Change[str]] | None = None
    """Sees the answer, and may return a message that makes the run go on."""
