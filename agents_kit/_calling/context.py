"""What a running tool knows, and what it can ask of its run."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Literal, NoReturn, Protocol, overload

from typing_extensions import TypeVar

from _kit_core.errors import UnsupportedError
from _kit_core.threads import Threads
from _kit_core.values import StrPath
from agents_kit._values.conversations import NoticeKind
from agents_kit._values.credentials import redact
from agents_kit._values.decisions import Decision, Submit
from agents_kit._values.knowledge import (
    IngestReport,
    KnowledgeHit,
    KnowledgeScope,
    KnowledgeSource,
    KnowledgeSourceInfo,
)
from agents_kit._values.schemas import MismatchError, conform
from agents_kit._values.tool_results import ToolError
from agents_kit._values.workspaces import WorkspaceInfo

T = TypeVar("T")
# With `Any`, mypy could not tell how a tool that is a method binds.
Deps = TypeVar("Deps", default=object, covariant=True)


class Resource(Protocol):
    def close(self) -> object:
        """Sync or async."""


R = TypeVar("R", bound=Resource)


class Knowledge(Protocol):
    """What a tool's conversation can see. The methods are those of its handle, such as `search_knowledge`."""

    async def search(
        self,
        query: str,
        limit: int = 10,
        *,
        mode: Literal["hybrid", "text", "vector"] = "hybrid",
        scope: KnowledgeScope | Sequence[KnowledgeScope] | None = None,
        collection: str | Sequence[str] | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> list[KnowledgeHit]: ...

    async def add(
        self,
        sources: KnowledgeSource | Iterable[KnowledgeSource],
        collection: str = "added",
        *,
        scope: KnowledgeScope | None = None,
    ) -> IngestReport: ...

    async def remove(
        self,
        source_ids: str | Iterable[str],
        collection: str | None = None,
        *,
        scope: KnowledgeScope | None = None,
    ) -> IngestReport: ...

    async def list_sources(
        self, collection: str | None = None, *, scope: KnowledgeScope | None = None
    ) -> list[KnowledgeSourceInfo]: ...

    async def read(
        self, source_id: str, collection: str, *, scope: KnowledgeScope | None = None
    ) -> str | None:
        """The stored text of a source, or `None` if there is no such source."""


class ToolHost(Protocol):
    """The run's side of one tool call."""

    @property
    def knowledge(self) -> Knowledge: ...

    @property
    def private_paths(self) -> tuple[Path, ...]: ...

    @property
    def threads(self) -> Threads:
        """Where plain functions run."""

    def progress(self, text: str) -> None: ...

    async def notify(self, kind: NoticeKind, text: str, data: dict[str, Any]) -> None: ...

    async def ask(self, question: str, schema: Any) -> Any: ...

    async def interact(self, wanted: Mapping[str, dict[str, Any]]) -> dict[str, Decision]:
        """As `ask`, for several interactions, each given by its fields under a key."""

    async def suspend(self, wanted: Mapping[str, dict[str, Any]]) -> NoReturn:
        """Leave the tool at interactions with new keys. Once all are decided it is started one more time,
        idempotent or not, and must then go on from `resumed_with` without repeating anything."""

    @property
    def resumed_with(self) -> dict[str, Decision]:
        """The decisions on everything that this call was suspended at, oldest first."""

    def redact(self, text: str) -> str: ...

    async def record_change(self, path: StrPath, before: bytes | None, after: bytes) -> None: ...

    def resource(self, kind: Callable[[], R]) -> R: ...


@dataclass(frozen=True, kw_only=True)
class ToolContext(Generic[Deps]):
    """Given to a tool that has a parameter of this type. The model does not see that parameter."""

    call_id: str
    """The `id` of the model's tool call that is being carried out."""
    run_id: str
    """The run that the call belongs to."""
    conversation_id: str
    """The conversation that the run is in."""
    idempotency_key: str
    """The same for every try of this call, and for no other. Pass it to a service that drops repeats."""
    workspace: WorkspaceInfo
    """The workspace that the conversation is in, with its folders."""
    context: Any
    """The JSON that the prompt was given as `context`, or `None`."""
    user: str | None = None
    """The user of the conversation, or `None` if it has none."""
    deps: Deps = field(default=None, repr=False)  # type: ignore[assignment]
    """What the agent's `deps` function gave for this run, or `None` if it has no such function."""
    _host: ToolHost = field(repr=False)

    def progress(self, text: str) -> None:
        """Report progress, from any thread, without waiting."""
        self._host.progress(text)

    async def notify(self, text: str, *, kind: NoticeKind = "message", **data: Any) -> None:
        """Store a notification for the application to show. Further keywords become its `data`."""
        await self._host.notify(kind, text, data)

    @overload
    async def ask(self, question: str, schema: type[T]) -> T: ...
    @overload
    async def ask(self, question: str, schema: dict[str, Any] | None = None) -> Any: ...
    async def ask(self, question: str, schema: Any = None) -> Any:
        """Ask the user, and return an answer that meets a type or a JSON Schema (by default, any text).

        An `approver` answers inline. Without one the run waits, and the tool later runs again from its
        start with the answer at hand, so it must be declared idempotent. A dismissal raises `ToolError`.
        """
        return await self._host.ask(question, str if schema is None else schema)

    @property
    def knowledge(self) -> Knowledge:
        """The knowledge that the conversation sees, to search or change.

        Its async `search`, `add`, `remove` and `list_sources` work as the conversation's own methods do,
        except that `add` takes only `KnowledgeSource`s with text or data. `read(source_id, collection)` gives
        a source's whole text, or `None`.
        """
        return self._host.knowledge

    @property
    def private_paths(self) -> tuple[Path, ...]:
        """The agent's store and the user's logins, with links resolved. A tool must keep out of them."""
        return self._host.private_paths

    def redact(self, text: str) -> str:
        """Hide credentials. The run does so for every result, but a tool that cuts text must do it first."""
        return self._host.redact(text)

    async def record_change(self, path: StrPath, before: bytes | None, after: bytes) -> None:
        """Store a file's old and new bytes just before writing them, so that `undo(files=True)` can go back.

        Args:
            path: An absolute path that is writable in the workspace.
            before: The file's content now, or `None` for a new file.
            after: The content that it is about to get.
        """
        await self._host.record_change(path, before, after)

    def resource(self, kind: Callable[[], R]) -> R:
        """Get the conversation's one object of a kind, such as a browser. `kind()` makes it on first use.

        Its sync or async `close()` is called on abort, when the conversation's handle closes, and at
        shutdown.
        """
        return self._host.resource(kind)


@dataclass
class DetachedHost:
    """The host of a tool that runs outside any conversation."""

    threads: Threads
    remedy: str
    private_paths: tuple[Path, ...] = ()
    resumed_with: dict[str, Any] = field(default_factory=dict)

    def progress(self, text: str) -> None:
        """Nobody listens."""

    def redact(self, text: str) -> str:
        return redact(text, ())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Python and pytest probe for such names.
            raise AttributeError(name)
        raise UnsupportedError(f"A tool can use `{name}` only in a conversation.", self.remedy)


def answer_of(question: str, schema: Any, decision: Decision) -> Any:
    if not isinstance(decision, Submit):
        raise ToolError(f"The user declined to answer: {question}")
    try:
        return conform(decision.content, schema)
    except MismatchError as error:
        raise ToolError(f"The user's answer to {question!r} was not accepted: {error}") from None


def host_of(context: ToolContext) -> ToolHost:
    """For the tools that are parts of the engine: delegation, and the questions of servers and programs."""
    return context._host  # noqa: SLF001
