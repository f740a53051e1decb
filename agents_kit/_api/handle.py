"""What the handles share: what each stands for, its knowledge, and the way it takes requests and calls."""

import inspect
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from _kit_core.errors import ClosedError, InvalidInputError
from _kit_core.values import Value
from agents_kit._runs.env import scoped_knowledge
from agents_kit._runs.runs import Runs
from agents_kit._store.journal import Journal
from agents_kit._values import displays
from agents_kit._values.conversations import ConversationInfo
from agents_kit._values.knowledge import (
    IngestReport,
    KnowledgeHit,
    KnowledgeScope,
    KnowledgeSourceInfo,
    Progress,
    SearchMode,
    Source,
)
from agents_kit._values.workspaces import WorkspaceInfo

if TYPE_CHECKING:
    from agents_kit.knowledge._scoped import ScopedKnowledge
    from agents_kit.workflows._jobs import Jobs


V = TypeVar("V", bound=Value)
C = TypeVar("C", bound=type)
_END = object()


class Viewer(Protocol):
    """A notebook, which must show a handle without waiting for the store, and so hears what is opened."""

    async def saw(self, thing: WorkspaceInfo | Journal) -> None: ...

    def close_when_dropped(self, runs: Runs, given: Sequence[object]) -> None: ...


class LazyJobs:
    """An agent's jobs. Their code is imported on first use."""

    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self.loaded: Jobs | None = None

    def get(self) -> "Jobs":
        if self.loaded is None:
            from agents_kit.workflows._jobs import Jobs

            self.loaded = Jobs(self._runs)
        return self.loaded


@dataclass
class Target:
    """What a handle stands for: an agent, a workspace as it was last seen, or a conversation."""

    runs: Runs
    jobs: LazyJobs
    viewer: Viewer | None = None
    parent: "Target | None" = None
    workspace: WorkspaceInfo | None = None
    journal: Journal | None = None
    closed: bool = False

    @property
    def ids(self) -> tuple[str, ...]:
        """The workspace's and the conversation's, as far as they apply."""
        if self.journal:
            return self.journal.info.workspace_id, self.journal.id
        return (self.workspace.id,) if self.workspace else ()

    @property
    def place(self) -> WorkspaceInfo | ConversationInfo | None:
        return self.journal.info if self.journal else self.workspace

    async def below(self, thing: WorkspaceInfo | Journal) -> "Target":
        if self.viewer:
            await self.viewer.saw(thing)
        if isinstance(thing, Journal):
            return replace(self, parent=self, journal=thing)
        return replace(self, parent=self, workspace=thing)

    def require_open(self) -> None:
        (self.parent or self.runs.lifecycle).require_open()
        if self.closed:
            kind = "conversation" if self.journal else "workspace"
            raise ClosedError(f"This {kind} handle was closed.", "Get it again to go on.")

    async def close(self) -> None:
        self.closed = True
        self.runs.store.followers.wake(self.ids[-1])
        await self.runs.env.resources.close(self.ids[-1], sparing=self.runs.supervisor.active)


def on_any_loop(kind: C) -> C:
    """Make a handle's public async methods callable from any thread's event loop."""
    for name, method in list(vars(kind).items()):
        if not name.startswith("_") and inspect.iscoroutinefunction(method):
            setattr(kind, name, _call(method))
        elif not name.startswith("_") and inspect.isasyncgenfunction(method):
            setattr(kind, name, _stream(method))
    return kind


def _call(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    async def call(self: Any, /, *arguments: Any, **options: Any) -> Any:
        return await runs_of(self).lifecycle.in_turn(partial(method, self, *arguments, **options))

    return call


def _stream(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    async def stream(self: Any, /, *arguments: Any, **options: Any) -> AsyncGenerator[Any, None]:
        async with aclosing(method(self, *arguments, **options)) as items:
            step = partial(anext, items, _END)
            while (item := await runs_of(self).lifecycle.in_turn(step)) is not _END:
                yield item

    return stream


@on_any_loop
class Handle:
    """What agents, workspaces and conversations share: an id, and knowledge in a scope of their own."""

    def __init__(self, target: Target) -> None:
        self._target = target

    @property
    def id(self) -> str:
        """Identifies this agent, workspace or conversation in its store. It never changes."""
        return (self._target.runs.store.agent_id, *self._target.ids)[-1]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    def _repr_html_(self) -> str | None:
        return displays.load().html_of(self)

    def _ipython_display_(self) -> None:
        displays.load().show(self)

    async def ingest_knowledge(
        self,
        sources: Source | Iterable[Source],
        collection: str = "default",
        *,
        scope: KnowledgeScope | None = None,
        metadata: Mapping[str, Any] | None = None,
        encoding: str | None = None,
        progress: Progress = None,
    ) -> IngestReport:
        """Make a collection hold exactly these sources, and remove any others from it.

        Only what changed is embedded, and a search sees the old set or the new one. A source that cannot be
        read is listed in the report's `failed`, and does not stop the rest.

        Args:
            sources: A file, a folder, a `KnowledgeSource`, or a list of these. An empty list clears the
                collection.
            collection: Your name for this set of sources, within the scope.
            scope: A wider scope to write to than this handle's own.
            metadata: The default for the sources' metadata.
            encoding: The default character encoding of text files. With `None` it is detected.
            progress: A function that takes an `IngestProgress`, or whether to show a bar. By default a bar
                appears after two seconds in a terminal or notebook.
        """
        return await self._knowledge.ingest(
            sources, collection, scope, metadata, encoding, progress, replace=True
        )

    async def add_knowledge(
        self,
        sources: Source | Iterable[Source],
        collection: str = "added",
        *,
        scope: KnowledgeScope | None = None,
        metadata: Mapping[str, Any] | None = None,
        encoding: str | None = None,
        progress: Progress = None,
    ) -> IngestReport:
        """Add or update sources, and keep the collection's others. It takes what `ingest_knowledge` takes."""
        return await self._knowledge.ingest(
            sources, collection, scope, metadata, encoding, progress, replace=False
        )

    async def remove_knowledge(
        self,
        source_ids: str | Iterable[str],
        collection: str | None = None,
        *,
        scope: KnowledgeScope | None = None,
        erase: bool = False,
    ) -> IngestReport:
        """Remove sources by their ids. The report's `removed` lists those that were there.

        Args:
            collection: The one to remove them from. By default, all in the scope.
            scope: A wider scope than this handle's own.
            erase: Also erase their passages from stored runs and from the store's files. Repeat such a call
                if it was cut short.
        """
        if not erase:
            return await self._knowledge.remove(source_ids, collection, scope=scope)
        from agents_kit._runs.erasing import erase_sources

        store, place = self._runs.store, self._target.place
        return await erase_sources(store, self._knowledge, place, source_ids, collection, scope)

    async def list_knowledge(
        self, collection: str | None = None, *, scope: KnowledgeScope | None = None
    ) -> list[KnowledgeSourceInfo]:
        """List the sources of one collection or of all, ordered by collection and id.

        It covers this handle's own scope, unless `scope` names a wider one.
        """
        return await self._knowledge.list_sources(collection, scope=scope)

    async def search_knowledge(
        self,
        query: str,
        limit: int = 10,
        *,
        mode: SearchMode = "hybrid",
        scope: KnowledgeScope | Sequence[KnowledgeScope] | None = None,
        collection: str | Sequence[str] | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> list[KnowledgeHit]:
        """Find passages, best first, in this handle's scope and the wider ones.

        Args:
            query: Plain text, with no operators.
            limit: The most passages to return, up to 1,000.
            mode: `"text"` matches words, `"vector"` matches meaning, and `"hybrid"` weighs both.
            scope: Search only this scope, or these.
            collection: Search only this collection, or these.
            metadata: Search only the sources that match under every key. A key holds a value, a list of
                allowed values, or a dict of `$eq`, `$ne`, `$gt`, `$gte`, `$lt`, `$lte` and `$in`.
        """
        return await self._knowledge.search(
            query, limit, mode=mode, scope=scope, collection=collection, metadata=metadata
        )

    async def rebuild_knowledge(self, *, progress: Progress = None) -> IngestReport:
        """Index all of the agent's knowledge, and the shared, again from the stored text.

        This takes up another embedder, or mends an index that is lost or damaged.
        """
        return await self._knowledge.rebuild(progress)

    @property
    def _runs(self) -> Runs:
        """Every call goes through here, so a closed handle refuses them all."""
        self._target.require_open()
        return self._target.runs

    @property
    def _knowledge(self) -> "ScopedKnowledge":
        runs = self._runs
        return scoped_knowledge(runs.env, runs.store, runs.lifecycle, self._target.place)


def target_of(handle: Handle) -> Target:
    """The one way in for the service, the displays and the command line, which need more than users do."""
    return handle._target  # noqa: SLF001


def runs_of(handle: Handle) -> Runs:
    return target_of(handle).runs


def journal_of(conversation: Handle) -> Journal:
    (target := target_of(conversation)).require_open()
    assert target.journal
    return target.journal


def request_of(kind: type[V], request: object, fields: Mapping[str, Any], shorthand: str) -> V:
    """A request from its object, from keywords, or from a text for the field `shorthand` and keywords."""
    if isinstance(request, kind):
        given = {name: getattr(request, name) for name in request.model_fields_set}
        return kind(**{**given, **fields}) if fields else request
    if request is None or isinstance(request, str):
        return kind(**({} if request is None else {shorthand: request}), **fields)
    raise InvalidInputError(f"Expected text or a {kind.__name__}, not {type(request).__name__}.")


def checked_position(after: int) -> int:
    if not isinstance(after, int) or after < 0:
        raise InvalidInputError(
            f"`after` is {after!r:.80}.", "Give the `position` of the last item that was handled."
        )
    return after
