"""A workspace's marks, for the protocols whose requests name no run and have to be recognised."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from _kit_core.values import Value
from agents_kit._runs.runs import Runs
from agents_kit._store.marks import Mark, Marks

__all__ = ["Mark", "Marker"]

V = TypeVar("V", bound=Value)


@dataclass(frozen=True)
class Marker:
    """As `Marks`, from any event loop."""

    runs: Runs
    workspace_id: str

    async def get(self, name: str, kind: type[V]) -> Mark[V] | None:
        return await self.runs.lifecycle.in_turn(partial(self._marks.get, name, kind))

    async def starting_with(self, prefix: str, kind: type[V], limit: int) -> list[Mark[V]]:
        return await self.runs.lifecycle.in_turn(partial(self._marks.starting_with, prefix, kind, limit))

    async def put(
        self, conversation_id: str, values: Mapping[str, Value], unchanged: Mapping[str, int | None]
    ) -> bool:
        return await self.runs.lifecycle.in_turn(partial(self._marks.put, conversation_id, values, unchanged))

    async def put_once(self, conversation_id: str, name: str, value: V) -> V:
        """Returns the first value of that name, whichever process stored it."""
        while (first := await self.get(name, type(value))) is None:
            if await self.put(conversation_id, {name: value}, {name: None}):
                return value
        return first.value

    @property
    def _marks(self) -> Marks:
        self.runs.lifecycle.require_open()
        return Marks(self.runs.store.state, self.workspace_id)
