"""Small values that are found by name in a workspace, and that are erased with a conversation.

of/WORKSPACE/mark/NAME      the value
of/CONVERSATION/mark/NAME   so that erasing the conversation finds it
"""

from collections.abc import Mapping
from typing import Generic, NamedTuple, TypeVar

from _kit_core.errors import ConflictError
from _kit_core.values import Value
from agents_kit._store import keys
from agents_kit._store.documents import commit, decode, encode, load, load_conversation
from storage_kit import ABSENT, Batch, StateStoreBackend

V = TypeVar("V", bound=Value)


class Mark(NamedTuple, Generic[V]):
    name: str
    value: V
    revision: int


class Marks:
    def __init__(self, store: StateStoreBackend, workspace_id: str) -> None:
        self._store, self._workspace_id = store, workspace_id

    async def get(self, name: str, kind: type[V]) -> Mark[V] | None:
        stored = await load(self._store, self._key(name), kind)
        return Mark(name, stored.value, stored.revision) if stored else None

    async def starting_with(self, prefix: str, kind: type[V], limit: int) -> list[Mark[V]]:
        """In the order of their names."""
        return [
            Mark(entry.key.removeprefix(self._key("")), decode(entry, kind).value, entry.revision)
            for entry in await self._store.scan(self._key(prefix), limit=limit)
        ]

    async def put(
        self, conversation_id: str, values: Mapping[str, Value], unchanged: Mapping[str, int | None]
    ) -> bool:
        """Returns false if a mark in `unchanged` is not at that revision. `None` stands for no mark."""
        puts = {self._key(name): encode(value) for name, value in values.items()}
        puts |= {keys.owned(conversation_id, "mark", name): b"" for name in values}
        expects = {self._key(name): ABSENT if at is None else at for name, at in unchanged.items()}
        # A mark that landed after its conversation was erased would stay for ever.
        conversation = await load_conversation(self._store, self._workspace_id, conversation_id)
        try:
            await commit(self._store, Batch(puts=puts, expects=expects | conversation.expectation))
        except ConflictError:
            return False
        return True

    def _key(self, name: str) -> str:
        return keys.owned(self._workspace_id, "mark", name)
