"""What the three handles share: knowledge, and the way they take requests."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

from _kit_core.errors import ClosedError, InvalidInputError, KitError
from _kit_core.tasks import finish
from _kit_core.values import Value
from agents_kit._api.any_loop import on_any_loop
from agents_kit._core import Core
from agents_kit._runs.setup import knowledge_scopes
from agents_kit._store import keys
from agents_kit._store.journal import Journal
from agents_kit._store.workspaces import begin_ingest
from agents_kit._values.ids import new_id
from agents_kit.journal._state import ConversationState
from agents_kit.knowledge._methods import KnowledgeMethods
from storage_kit import Batch

V = TypeVar("V", bound=Value)


def request_of(kind: type[V], request: object, fields: Mapping[str, Any], shorthand: str) -> V:
    """A request from its object, from keywords, or from a text for the field `shorthand` and keywords."""
    if isinstance(request, kind):
        given = {name: getattr(request, name) for name in request.model_fields_set}
        return kind(**{**given, **fields}) if fields else request
    if request is None or isinstance(request, str):
        return kind(**({} if request is None else {shorthand: request}), **fields)
    raise InvalidInputError(f"Expected text or a {kind.__name__}, not {type(request).__name__}.")


@on_any_loop
class Handle(KnowledgeMethods):
    def __init_subclass__(cls) -> None:
        on_any_loop(cls)

    def __init__(self, core: Core, *ids: str, parent: "Handle | None" = None) -> None:
        self._core = core
        self._ids = ids
        """The workspace's and the conversation's id, as far as they apply."""
        self._parent = parent
        self._closed = False
        self._knowledge = core.knowledge
        self._scopes = knowledge_scopes(core.id, *ids)

    @property
    def id(self) -> str:
        return self._ids[-1] if self._ids else self._core.id

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    def _repr_html_(self) -> str:
        from agents_kit._display.handles import known_html

        return known_html(self)

    def _ipython_display_(self) -> None:
        from agents_kit._display.updating import display_handle

        display_handle(self)

    def _require_open(self) -> None:
        self._core.lifecycle.require_open()
        if self._closed:
            raise ClosedError(f"This {type(self).__name__.lower()} handle was closed. Get it again to go on.")
        if self._parent:
            self._parent._require_open()

    @asynccontextmanager
    async def _reading(self) -> AsyncIterator[None]:
        self._require_open()
        yield

    @asynccontextmanager
    async def _ingesting(self) -> AsyncIterator[dict[str, int]]:
        self._require_open()
        core = self._core
        async with core.lifecycle.work():
            await core.hold()
            if not self._ids:
                yield {}
                return
            marker = keys.owned(self._ids[0], "ingest", new_id("ingest"))
            try:
                yield await begin_ingest(core.store, core.id, core.owner, marker, *self._ids)
            finally:
                with suppress(KitError):  # A marker counts only while its owner lives.
                    await finish(core.store.commit(Batch(deletes={marker})))


class ConversationHandle(Handle):
    def __init__(self, core: Core, journal: Journal, parent: Handle | None) -> None:
        super().__init__(core, journal.info.workspace_id, journal.id, parent=parent)
        self._journal = journal

    async def _state(self) -> ConversationState:
        self._require_open()
        return await self._journal.refresh()
