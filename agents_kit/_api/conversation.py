"""The conversation handle."""

import asyncio
import mimetypes
import time
from pathlib import Path
from typing import Unpack

from agents_kit._api.branching import Branching
from agents_kit._api.deciding import Deciding
from agents_kit._api.following import Following
from agents_kit._api.prompting import Prompting
from agents_kit._api.reporting import Exporting
from agents_kit._calling.tool import list_tools
from agents_kit._files.confined import read_confined
from agents_kit._runs.admission import require_rest
from agents_kit._runs.setup import make_setup
from agents_kit._store.documents import encode, find_id, load_workspace
from agents_kit._store.lineage import add_conversation, add_fork_link, name_taken
from agents_kit._store.paths import unless_deleted, whole_path
from agents_kit._values.conversations import (
    Checkpoint,
    CompactionResult,
    ConversationInfo,
    FileRead,
    NewConversation,
)
from agents_kit._values.ids import new_id
from agents_kit._values.prompts import DefaultsFields, RunSettings
from agents_kit._values.runs import RunInfo
from agents_kit._values.workspaces import Defaults, WorkspaceContext, laid_over
from agents_kit.journal._history import messages_of, runs_of
from agents_kit.journal._records import Configured, Placed, Record
from providers_kit import Message
from storage_kit import Batch


class Conversation(Prompting, Deciding, Branching, Following, Exporting):
    """A durable exchange with the model. Every step is stored before the next one starts."""

    async def info(self) -> ConversationInfo:
        await self._state()
        return self._journal.info

    async def history(self) -> list[Message]:
        """Every message, oldest first, with whole tool results. Compaction removes none; undo does."""
        return messages_of(await self._path())

    async def list_runs(self) -> list[RunInfo]:
        """The same history by run: each prompt with its answer, tool calls, usage and state."""
        runs = runs_of(self.id, await self._path())
        run = self._journal.state.run
        if (
            run
            and runs
            and runs[-1].status == "running"
            and not await self._core.runs.is_live(self._journal, run)
        ):
            runs[-1] = runs[-1].model_copy(
                update={"status": "interrupted" if run.status == "running" else run.status}
            )
        return runs

    async def configure(self, **defaults: Unpack[DefaultsFields]) -> ConversationInfo:
        """Change the given defaults for later prompts. `None` clears one."""
        change = Defaults(**defaults)

        async def plan(batch: Batch) -> list[Record]:
            info = self._journal.info
            info = info.model_copy(update={"defaults": laid_over(info.defaults, change)})
            batch.puts[self._journal.stored.key] = encode(info)
            return [Configured(defaults=info.defaults)]

        self._require_open()
        await self._journal.append(plan)
        return await self.info()

    async def compact(self, instructions: str | None = None) -> CompactionResult:
        """Summarise all but the latest exchange for later requests. History keeps every message."""
        core, journal = self._core, self._journal
        await self._state()
        async with core.lifecycle.work():
            await require_rest(core, journal)
            workspace = await load_workspace(core.store, core.id, journal.info.workspace_id)
            setup = make_setup(
                core, workspace.value, journal.info, RunSettings(), await list_tools(core.tools)
            )
            return await core.runtime.compact(core, journal, setup, instructions)

    async def fork(self, name: str | None = None, *, at: Checkpoint | str | None = None) -> "Conversation":
        """A new conversation that goes on from the last finished run, or from a checkpoint.

        It shares the history without copying it, and outlives this one's deletion.
        """
        core, id = self._core, new_id("conversation")
        fields = {
            "id": id,
            "name": NewConversation(name=name).name or id,
            "forked_from": self.id,
            "delegated_by": None,
        }

        async def plan(batch: Batch) -> list[Record]:
            info = self._journal.info.model_copy(update={**fields, "created_at": time.time()})
            if await find_id(core.store, info.workspace_id, info.name):
                raise name_taken(info.name)
            batch.expects |= (await load_workspace(core.store, core.id, info.workspace_id)).expectation
            await add_fork_link(
                core.store, batch, id, self._settled() if at is None else await self._place_of(at)
            )
            add_conversation(batch, info)
            return []

        self._require_open()
        core.runtime.require("branch")
        await self._journal.append(plan)
        return Conversation(core, await core.open_journal(self._journal.info.workspace_id, id), self._parent)

    async def read_file(self, path: str | Path) -> FileRead:
        """Read a file within the workspace's roots. A relative path starts at its `cwd`."""
        self._require_open()
        core = self._core
        workspace = await load_workspace(core.store, core.id, self._journal.info.workspace_id)
        return await asyncio.to_thread(_read_file, workspace.value.context, core.private_paths, path)

    async def close(self) -> None:
        """Close this handle, and end the conversation's background commands unless it is running.

        Nothing is deleted, and a run goes on, since the agent owns it.
        """
        self._closed = True
        await self._core.resources.close(self.id, sparing=self._core.runs.active)

    async def _path(self) -> list[Placed]:
        await self._state()
        async with unless_deleted(self._core.store, self._journal.info):
            return await whole_path(self._core.store, self._journal.head)


def _read_file(context: WorkspaceContext, private_paths: tuple[Path, ...], path: str | Path) -> FileRead:
    data = read_confined(context, private_paths, path)
    try:
        text = data.decode()
    except UnicodeDecodeError:
        text = None
    return FileRead(path=str(path), data=data, text=text, media_type=mimetypes.guess_type(Path(path).name)[0])
