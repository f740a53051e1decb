"""Checkpoints, undo, redo, restore and forks. Each is one record that points back, and erases nothing."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from _kit_core.errors import BusyError, ConflictError, InvalidStateError, NotFoundError
from _kit_core.values import new_id
from agents_kit._files.confined import FileRevert, revert_files
from agents_kit._runs.runs import Runs
from agents_kit._store.journal import Journal
from agents_kit._store.paths import last_said, read_back, redo_at, unless_deleted, whole_path
from agents_kit._values.conversations import Checkpoint, Place
from agents_kit.journal._history import file_moves
from agents_kit.journal._records import Branched, Record, RunEnded, RunStarted
from storage_kit import Batch

_Destination = tuple[Place, tuple[Place, ...]]
"""Where to go, and the places that `redo` can then go to, the next one last.

One place is enough, since the state at that place names the one before it.
"""


class Branching:
    def __init__(self, runs: Runs, journal: Journal) -> None:
        runs.runtime.require("branch")
        self._runs, self._store, self._journal = runs, runs.store.state, journal

    async def checkpoint(self, name: str | None) -> Checkpoint:
        await self._journal.refresh()
        id = new_id("checkpoint")
        checkpoint = Checkpoint(
            id=id, name=id if name is None else name, created_at=time.time(), place=self._settled()
        )

        async def plan(batch: Batch) -> list[Record]:
            self._journal.belongings.put_checkpoint(batch, checkpoint)
            return []

        await self._journal.append(plan)
        return checkpoint

    async def fork(self, name: str | None, at: Checkpoint | str | None) -> Journal:
        async def place() -> Place:
            if at is None:
                return self._settled()
            if isinstance(at, str) and (end := await self._end_of_run(at)):
                return end
            return await self._place_of(at)

        return await self._runs.store.fork(self._journal, name, place)

    async def restore(self, checkpoint: Checkpoint | str, files: bool) -> None:
        async def destination(here: Place) -> _Destination:
            return await self._place_of(checkpoint), (here,)

        await self._branch(destination, files)

    async def undo(self, files: bool) -> None:
        async def destination(here: Place) -> _Destination:
            async for conversation_id, position, record in read_back(self._store, self._journal.head):
                if isinstance(record, RunStarted):
                    before = Place(conversation_id=conversation_id, position=position - 1)
                    return before, (here,)
            raise InvalidStateError("There is nothing to undo: the conversation has no prompt.")

        await self._branch(destination, files)

    async def redo(self, files: bool) -> None:
        async def destination(here: Place) -> _Destination:
            if not (redo := self._journal.state.redo):
                raise InvalidStateError(
                    "There is nothing to redo: no undo or restore came since the last prompt."
                )
            return redo[-1], (await redo_at(self._store, redo[-1]) if len(redo) == 1 else redo[:-1])

        await self._branch(destination, files)

    async def rewind(self, run_id: str, batch: Batch) -> list[Record]:
        """The records that go back to before a run, for a commit that also queues what replaces it."""
        async for conversation_id, position, record in read_back(self._store, self._journal.head):
            if isinstance(record, RunStarted) and await self._journal.belongings.job_of(record.run_id):
                raise ConflictError("That would take back the prompt of a workflow.", "Send a new message.")
            if isinstance(record, RunStarted) and record.run_id == run_id:
                to = await last_said(
                    self._store, Place(conversation_id=conversation_id, position=position - 1)
                )
                closing = await self._runs.supervisor.abandon(self._journal, batch)
                return [*closing, Branched(to=to, redo=(), queue=tuple(self._journal.state.queue.values()))]
        raise ConflictError("That message is no longer in the conversation.", "Load its messages again.")

    async def _branch(self, destination: Callable[[Place], Awaitable[_Destination]], files: bool) -> None:
        async def plan(batch: Batch) -> list[Record]:
            closing = await self._runs.supervisor.abandon(self._journal, batch)
            state = self._journal.state
            to, redo = await destination(
                Place(conversation_id=self._journal.id, position=state.head + len(closing))
            )
            to = await last_said(self._store, to)
            if files:
                await self._move_files(to)
            return [*closing, Branched(to=to, redo=redo, queue=tuple(state.queue.values()))]

        async with unless_deleted(self._store, self._journal.info):
            await self._journal.append(plan)
        self._runs.decided.pop(self._journal, None)

    async def _move_files(self, to: Place) -> None:
        """Files move before the record lands. Moving them again does no harm, so a retry mends a crash."""
        journal = self._journal
        moves = file_moves(await whole_path(self._store, journal.head), await whole_path(self._store, to))
        reverts = [
            FileRevert(Path(move.path), move.expected, await journal.belongings.file(move.content))
            for move in moves
        ]
        context = (await journal.workspace()).value.context
        await asyncio.to_thread(revert_files, context, self._runs.env.private_paths, reverts)

    def _settled(self) -> Place:
        """The latest place at which no run is open."""
        state = self._journal.state
        return Place(
            conversation_id=self._journal.id,
            position=state.open_run.position - 1 if state.open_run else state.head,
        )

    async def _end_of_run(self, run_id: str) -> Place | None:
        """`None` if this is no run's id, or a checkpoint has taken it for a name."""
        checkpoints = self._journal.belongings.checkpoints
        if not run_id.startswith("run_") or any(it.name == run_id for it in await checkpoints()):
            return None
        end = None
        async for conversation_id, position, record in read_back(self._store, self._journal.head):
            if isinstance(record, RunEnded):
                end = Place(conversation_id=conversation_id, position=position)
            elif isinstance(record, RunStarted) and record.run_id == run_id:
                if end is None:
                    raise BusyError(f"The run {run_id} has not ended.", "Wait for it, or abort it.")
                return end
        raise NotFoundError(
            f"This conversation's history has no run or checkpoint {run_id!r:.80}.", "See list_runs()."
        )

    async def _place_of(self, checkpoint: Checkpoint | str) -> Place:
        if isinstance(checkpoint, Checkpoint):
            place = checkpoint.place
            if place.conversation_id == self._journal.id and place.position <= self._journal.state.head:
                return place
            checkpoint = checkpoint.id
        return (await self._journal.belongings.checkpoint(checkpoint)).place
