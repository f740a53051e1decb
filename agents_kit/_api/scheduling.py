"""A workspace's routines."""

import json
from typing import Any

from _kit_core.errors import InvalidInputError, LimitError, NotFoundError
from _kit_core.values import Value
from agents_kit._api.base import Handle
from agents_kit._store.documents import decode
from agents_kit._values.ids import digest
from agents_kit._values.prompts import Json
from agents_kit._values.routines import (
    MAX_TEXT_CHARACTERS,
    Event,
    Missed,
    Overlap,
    RoutineAction,
    RoutineInfo,
    RoutineRun,
    Trigger,
)
from agents_kit._values.workspaces import MAX_NAME_LENGTH, Name
from agents_kit.routines._book import RoutineBook
from agents_kit.routines._firing import Occasion, fire

_MAX_NESTING = 64


class EmittedEvent(Value):
    name: Name
    payload: Json
    idempotency_key: str | None


class Scheduling(Handle):
    @property
    def _routines(self) -> RoutineBook:
        self._require_open()
        return RoutineBook(self._core, self.id)

    async def add_routine(
        self,
        name: str,
        *,
        trigger: Trigger,
        action: RoutineAction,
        conversation: str | None = None,
        cooldown: float = 0,
        overlap: Overlap | None = None,
        missed: Missed = "once",
    ) -> RoutineInfo:
        """Store a routine for workers to run, or update the one with this name.

        Args:
            conversation: The name of the conversation that it acts in. By default `routine:NAME`.
            cooldown: Seconds after a firing in which further ones are skipped.
            overlap: What to do while its previous run has not ended. Schedules skip, and events queue.
            missed: Whether the due times that no worker saw fire once between them, or not at all.
        """
        wanted = RoutineInfo(
            name=name,
            trigger=trigger,
            action=action,
            conversation=f"routine:{name}"[:MAX_NAME_LENGTH] if conversation is None else conversation,
            cooldown=cooldown,
            overlap=overlap or ("queue" if isinstance(trigger, Event) else "skip"),
            missed=missed,
        )
        return await self._routines.put(wanted)

    async def list_routines(self) -> list[RoutineInfo]:
        """Ordered by name."""
        return await self._routines.all()

    async def pause_routine(self, name: str) -> RoutineInfo:
        """Ignore its due times and events from now on. What it has already queued still runs."""
        return await self._routines.set_paused(name, True)

    async def resume_routine(self, name: str) -> RoutineInfo:
        """Go on from the next due time. Those of the pause are not made up for."""
        return await self._routines.set_paused(name, False)

    async def delete_routine(self, name: str) -> None:
        """Delete a routine and its list of runs. Its conversation stays."""
        await self._routines.delete(name)

    async def fire_routine(self, name: str) -> RoutineRun:
        """Fire a routine now, even if it is paused, cooling down or running. Its schedule stays as it is."""
        book = self._routines
        self._core.lifecycle.admit()
        await book.get(name)
        if run := await fire(book, digest(name), Occasion("manual")):
            return run
        raise NotFoundError(f"The routine {name!r} has just been deleted. Add it again.")

    async def emit_event(
        self, name: str, payload: Any = None, *, idempotency_key: str | None = None
    ) -> list[RoutineRun]:
        """Fire each routine that has the trigger `Event(name)`, and return what came of each.

        A repeat with the same key fires only those that the first call did not reach.
        """
        book = self._routines
        event = EmittedEvent(name=name, payload=payload, idempotency_key=idempotency_key)
        _check_size(event.payload)
        self._core.lifecycle.admit()
        occasion = Occasion("event", event=name, payload=event.payload, idempotency_key=idempotency_key)
        runs = [await fire(book, routine, occasion) for routine in await book.listeners(name)]
        return sorted(filter(None, runs), key=lambda run: run.routine)

    async def list_routine_runs(self, name: str, *, limit: int = 100) -> list[RoutineRun]:
        """The latest times that a routine was due, newest first. The last 1,000 are kept."""
        if not isinstance(limit, int) or limit < 1:
            raise InvalidInputError(f"The limit is {limit!r:.80}. Give a whole number above 0.")
        book = self._routines
        await book.get(name)
        entries = await self._core.store.scan(
            book.key("routine_run", digest(name)), limit=limit, reverse=True
        )
        return await book.with_outcomes([decode(entry, RoutineRun).value for entry in entries])


def _check_size(payload: Any) -> None:
    level = [payload]
    for _ in range(_MAX_NESTING + 1):
        level = [
            inner
            for value in level
            if isinstance(value, dict | list)
            for inner in (value.values() if isinstance(value, dict) else value)
        ]
    if level or len(json.dumps(payload, ensure_ascii=False)) > MAX_TEXT_CHARACTERS:
        raise LimitError(
            f"A payload may hold {MAX_TEXT_CHARACTERS:,} characters of JSON, "
            f"nested {_MAX_NESTING} levels deep. Send less."
        )
