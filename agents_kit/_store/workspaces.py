"""An agent's workspaces: revision-checked changes to them, and what makes one busy."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from _kit_core.errors import BusyError, ConflictError, InvalidStateError, KitError
from _kit_core.tasks import finish
from _kit_core.values import Value, digest, new_id
from agents_kit._store import keys
from agents_kit._store.documents import (
    Stored,
    commit,
    decode,
    encode,
    find_id,
    load_all,
    load_conversation,
    load_readable,
    load_workspace,
    scan_all,
)
from agents_kit._store.journal import OpenRun
from agents_kit._values.conversations import ConversationInfo
from agents_kit._values.workspaces import (
    Defaults,
    NewWorkspace,
    UpdateWorkspaceRequest,
    WorkspaceContext,
    WorkspaceInfo,
    changed_by,
)
from storage_kit import ABSENT, Batch, StateStoreBackend


class Workspaces:
    def __init__(self, store: StateStoreBackend, agent_id: str) -> None:
        self._store = store
        self._agent_id = agent_id

    async def find(self, name: str) -> str | None:
        return await find_id(self._store, self._agent_id, name)

    async def load(self, id: str) -> WorkspaceInfo:
        return (await load_workspace(self._store, self._agent_id, id)).value

    async def all(self, *, after: str | None = None, limit: int | None = None) -> list[WorkspaceInfo]:
        return await load_all(
            self._store, keys.workspace(self._agent_id), WorkspaceInfo, after=after, limit=limit
        )

    async def readable(self, damaged: dict[str, InvalidStateError]) -> list[WorkspaceInfo]:
        return await load_readable(self._store, keys.workspace(self._agent_id), WorkspaceInfo, damaged)

    @asynccontextmanager
    async def ingesting(
        self, owner: str, place: WorkspaceInfo | ConversationInfo
    ) -> AsyncIterator[dict[str, int]]:
        """Keep a workspace busy. The expectations hold for as long as the ingest's target exists."""
        id, conversation_id = (
            (place.id, None) if isinstance(place, WorkspaceInfo) else (place.workspace_id, place.id)
        )
        marker = keys.owned(id, "ingest", new_id("ingest"))
        try:
            yield await self._begin_ingest(
                {marker: owner.encode(), keys.activity(id): b""}, id, conversation_id
            )
        finally:
            with suppress(KitError):  # A marker counts only while its owner lives.
                await finish(self._store.commit(Batch(deletes={marker})))

    async def _begin_ingest(
        self, marks: dict[str, bytes], id: str, conversation_id: str | None
    ) -> dict[str, int]:
        while True:
            workspace = await load_workspace(self._store, self._agent_id, id)
            # A name's key lasts as long as its holder, whose own key changes with its defaults and budget.
            names = [keys.name(self._agent_id, workspace.value.name)]
            if conversation_id:
                conversation = await load_conversation(self._store, id, conversation_id)
                names.append(keys.name(id, conversation.value.name))
            alive = {name: entry.revision for name in names if (entry := await self._store.get(name))}
            if len(alive) < len(names):
                continue
            with suppress(ConflictError):
                await commit(self._store, Batch(expects=alive | workspace.expectation, puts=marks))
                return alive

    async def bind_request(self, id: str, key: str, body: Value, *, salted: bool) -> bool:
        """Tie a caller's idempotency key to the first body that came with it. Returns whether this is it.

        The mark outlives a blocked or erased text. If it is `salted`, only the key's holder can test a guess
        against it, but a server of an earlier release cannot recognise it.
        """
        place = keys.owned(id, "request", digest(type(body).__name__, key))
        text = json.dumps(body.model_dump(), sort_keys=True)
        plain, with_key = digest(text).encode(), digest(key, text).encode()
        while (first := await self._store.get(place)) is None:
            with suppress(ConflictError):
                await commit(
                    self._store, Batch(puts={place: with_key if salted else plain}, expects={place: ABSENT})
                )
                return True
        return first.value in (plain, with_key)

    async def create(self, request: NewWorkspace) -> WorkspaceInfo:
        blank = WorkspaceInfo(
            id=new_id("workspace"),
            name=request.name,
            context=WorkspaceContext(),
            defaults=Defaults(),
            revision=1,
        )
        info, name = changed_by(blank, request), keys.name(self._agent_id, request.name)
        puts = {name: info.id.encode(), keys.workspace(self._agent_id, info.id): encode(info)}
        try:
            await commit(self._store, Batch(expects={name: ABSENT}, puts=puts))
        except ConflictError:
            raise _name_taken(request.name) from None
        return info

    async def _at_revision(self, id: str, expected: int) -> Stored[WorkspaceInfo]:
        stored = await load_workspace(self._store, self._agent_id, id)
        if (current := stored.value.revision) != expected:
            raise ConflictError(
                f"The workspace {stored.value.name!r} is at revision {current}, not {expected}.",
                "Read it again, and repeat the change if it still applies.",
                current_revision=current,
            )
        return stored

    async def _work_in_progress(self, old: WorkspaceInfo, new: WorkspaceInfo | None) -> str | None:
        """What keeps a workspace from changing to `new`, or from being deleted. Dead processes do not."""
        id = old.id
        async for entry in scan_all(self._store, keys.open_run(self._agent_id, id)):
            run = decode(entry, OpenRun).value
            # With other roots or another sandbox, an approved call would not be the one that was shown.
            if run.status == "waiting" and (new is None or new.context != old.context):
                return f"{run.conversation_id} waits for a decision"
            if run.owner and await self._store.is_held(run.owner):
                return f"{run.conversation_id} is running a prompt"
        async for entry in scan_all(self._store, keys.job_held(self._agent_id, id)):
            if new is None and await self._store.is_held(entry.value.decode()):
                return f"{entry.key.rpartition('/')[2]} is running"
        async for entry in scan_all(self._store, keys.owned(id, "ingest")):
            if await self._store.is_held(entry.value.decode()):
                return "knowledge is being ingested"
        return None

    async def _plan_update(
        self, batch: Batch, old: WorkspaceInfo, request: UpdateWorkspaceRequest
    ) -> WorkspaceInfo:
        new = changed_by(old, request).model_copy(
            update={"name": request.name or old.name, "revision": old.revision + 1}
        )
        if new.name != old.name:
            name = keys.name(self._agent_id, new.name)
            if (holder := await self._store.get(name)) and holder.value.decode() != old.id:
                raise _name_taken(new.name)
            batch.expects[name] = ABSENT
            batch.puts[name] = new.id.encode()
            batch.deletes.add(keys.name(self._agent_id, old.name))
        batch.puts[keys.workspace(self._agent_id, new.id)] = encode(new)
        return new

    async def is_ready_for(self, request: UpdateWorkspaceRequest) -> bool:
        old = (await self._at_revision(request.id, request.expected_revision)).value
        return not await self._work_in_progress(old, await self._plan_update(Batch(), old, request))

    async def update(self, request: UpdateWorkspaceRequest) -> WorkspaceInfo:
        while True:
            stored, batch = await self._at_revision(request.id, request.expected_revision), Batch()
            new = await self._plan_update(batch, stored.value, request)
            await self._require_idle(batch, stored, new)
            with suppress(ConflictError):  # The next round finds out what changed.
                await commit(self._store, batch)
                return new

    async def redeclare(self, id: str, request: NewWorkspace) -> WorkspaceInfo:
        """Make the given fields so. Only a new context needs rest: a run keeps the defaults it began with."""
        while True:
            stored = await load_workspace(self._store, self._agent_id, id)
            old, new = stored.value, changed_by(stored.value, request)
            if new.model_dump() == old.model_dump():
                return old
            new = new.model_copy(update={"revision": old.revision + 1})
            batch = Batch(expects=stored.expectation, puts={stored.key: encode(new)})
            if new.context != old.context:
                await self._require_idle(batch, stored, new)
            with suppress(ConflictError):
                await commit(self._store, batch)
                return new

    async def discard(self, id: str, expected_revision: int) -> None:
        while True:
            stored, batch = await self._at_revision(id, expected_revision), Batch()
            await self._require_idle(batch, stored, None)
            batch.deletes |= {stored.key, keys.name(self._agent_id, stored.value.name)}
            batch.puts[keys.trash(self._agent_id, id)] = id.encode()
            with suppress(ConflictError):
                return await commit(self._store, batch)

    async def _require_idle(
        self, batch: Batch, stored: Stored[WorkspaceInfo], new: WorkspaceInfo | None
    ) -> None:
        """Make a batch land only if the workspace is still at this revision and no work has started."""
        old = stored.value
        activity = await self._store.get(keys.activity(old.id))
        if work := await self._work_in_progress(old, new):
            raise BusyError(f"The workspace {old.name!r} is busy: {work}.", "Wait for that, or abort it.")
        batch.expects |= {
            **stored.expectation,
            keys.activity(old.id): activity.revision if activity else ABSENT,
        }


def _name_taken(name: str) -> ConflictError:
    return ConflictError(
        f"A workspace is already named {name!r}.", "Open it with workspace(name), or choose another name."
    )
