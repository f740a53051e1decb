"""Checkpoints, undo, redo and restore. Each appends one record that points back, and erases nothing."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from _kit_core.errors import InvalidStateError, NotFoundError
from agents_kit._api.base import ConversationHandle
from agents_kit._files.confined import FileRevert, revert_files
from agents_kit._runs.admission import abandon_run
from agents_kit._store import keys
from agents_kit._store.documents import encode, load, load_all, load_workspace
from agents_kit._store.paths import last_said, read_back, redo_at, unless_deleted, whole_path
from agents_kit._values.conversations import Checkpoint, Place
from agents_kit._values.ids import digest, new_id
from agents_kit.journal._history import Content, file_moves
from agents_kit.journal._records import Branched, Record, RunStarted
from storage_kit import Batch

_Destination = tuple[Place, tuple[Place, ...]]
"""Where to go, and the places that `redo` can then go to, the next one last.

One place is enough, since the state at that place names the one before it.
"""


class Branching(ConversationHandle):
    """With `files=True` the files that `write` and `edit` changed move too. If someone else has changed one
    since, that raises `ConflictError` and nothing moves. No other effect of a tool is taken back.
    """

    async def checkpoint(self, name: str | None = None) -> Checkpoint:
        """Name the point after the last finished run. Using a name again moves it."""
        self._core.runtime.require("branch")
        await self._state()
        id = new_id("checkpoint")
        checkpoint = Checkpoint(
            id=id, name=id if name is None else name, created_at=time.time(), place=self._settled()
        )

        async def plan(batch: Batch) -> list[Record]:
            batch.puts[self._checkpoint_key(checkpoint.name)] = encode(checkpoint)
            return []

        await self._journal.append(plan)
        return checkpoint

    async def list_checkpoints(self) -> list[Checkpoint]:
        """Oldest first."""
        await self._state()
        found = await load_all(self._core.store, keys.owned(self.id, "checkpoint"), Checkpoint)
        return sorted(found, key=lambda checkpoint: checkpoint.id)

    async def restore(self, checkpoint: Checkpoint | str, *, files: bool = False) -> None:
        """Go to a checkpoint, given by itself, its name or its id. `redo` comes back."""

        async def destination(here: Place) -> _Destination:
            return await self._place_of(checkpoint), (here,)

        await self._branch(destination, files)

    async def undo(self, *, files: bool = False) -> None:
        """Go back to before the last prompt."""

        async def destination(here: Place) -> _Destination:
            async for conversation_id, position, record in read_back(self._core.store, self._journal.head):
                if isinstance(record, RunStarted):
                    before = Place(conversation_id=conversation_id, position=position - 1)
                    return before, (here,)
            raise InvalidStateError("There is nothing to undo: the conversation has no prompt.")

        await self._branch(destination, files)

    async def redo(self, *, files: bool = False) -> None:
        """Take back the last `undo` or `restore`, unless a prompt came since."""

        async def destination(here: Place) -> _Destination:
            if not (redo := self._journal.state.redo):
                raise InvalidStateError(
                    "There is nothing to redo: no undo or restore came since the last prompt."
                )
            return redo[-1], (await redo_at(self._core.store, redo[-1]) if len(redo) == 1 else redo[:-1])

        await self._branch(destination, files)

    async def _branch(self, destination: Callable[[Place], Awaitable[_Destination]], files: bool) -> None:
        async def plan(batch: Batch) -> list[Record]:
            closing = await abandon_run(self._core, self._journal, batch)
            state = self._journal.state
            to, redo = await destination(Place(conversation_id=self.id, position=state.head + len(closing)))
            to = await last_said(self._core.store, to)
            if files:
                await self._move_files(to)
            return [*closing, Branched(to=to, redo=redo, queue=tuple(state.queue.values()))]

        self._require_open()
        self._core.runtime.require("branch")
        async with unless_deleted(self._core.store, self._journal.info):
            await self._journal.append(plan)
        self._core.runs.decided.pop(self._journal, None)

    async def _move_files(self, to: Place) -> None:
        """Files move before the record lands. Moving them again does no harm, so a retry mends a crash."""
        core = self._core
        moves = file_moves(await whole_path(core.store, self._journal.head), await whole_path(core.store, to))
        reverts = [
            FileRevert(Path(move.path), move.expected, await self._bytes_of(move.content)) for move in moves
        ]
        workspace = await load_workspace(core.store, core.id, self._journal.info.workspace_id)
        await asyncio.to_thread(revert_files, workspace.value.context, core.private_paths, reverts)

    async def _bytes_of(self, content: Content) -> bytes | None:
        if content.digest is None:
            return None
        key = keys.blob(content.conversation_id, content.digest)
        if entry := await self._core.store.get(key):
            return entry.value
        raise InvalidStateError(f"The stored copy of a file is missing at {key}.", "Leave out files=True.")

    def _settled(self) -> Place:
        """The latest place at which no run is open."""
        state = self._journal.state
        return Place(
            conversation_id=self.id, position=state.open_run.position - 1 if state.open_run else state.head
        )

    def _checkpoint_key(self, name: str) -> str:
        return keys.owned(self.id, "checkpoint", digest(name))

    async def _place_of(self, checkpoint: Checkpoint | str) -> Place:
        if isinstance(checkpoint, Checkpoint):
            if (
                checkpoint.place.conversation_id == self.id
                and checkpoint.place.position <= self._journal.state.head
            ):
                return checkpoint.place
            checkpoint = checkpoint.id
        if named := await load(self._core.store, self._checkpoint_key(str(checkpoint)), Checkpoint):
            return named.value.place
        for item in await load_all(self._core.store, keys.owned(self.id, "checkpoint"), Checkpoint):
            if item.id == checkpoint:
                return item.place
        raise NotFoundError(
            f"This conversation has no checkpoint {checkpoint!r:.80}. See list_checkpoints()."
        )
