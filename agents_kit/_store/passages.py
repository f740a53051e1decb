"""Erasing the copies that journals hold of some sources' passages. Every step can be repeated.

Records are rewritten in place. Then each conversation that reads one gets a new revision, which stops the
next commit of any process that has the old record in memory, and makes it read its history again.
"""

import json
import re
from contextlib import suppress

from _kit_core.errors import ConflictError, InvalidStateError
from agents_kit._store import keys
from agents_kit._store.documents import commit, load, load_readable, scan_past_damage
from agents_kit._store.lineage import Lineage
from agents_kit._store.request_erasing import erase_computed_text
from agents_kit._store.watched import WatchedStore
from agents_kit._values.conversations import ConversationInfo
from agents_kit._values.workspaces import WorkspaceInfo
from agents_kit.journal._erasing import MAY_MATTER, Redaction, Sources
from agents_kit.journal._records import Retrieved, ToolFinished, damaged, decode_record, encode_record
from storage_kit import Batch

Origin = WorkspaceInfo | ConversationInfo | None
"""Where the sources' scope is seen from, which is the agent if it is `None`."""
_AT_REST = re.compile(rb'\A\{"v":1,"at":[\d.]+,"type":"(?:run_ended|run_paused|branched)"')
"""A journal that ends in such a record has no run under way."""


class PassageEraser:
    def __init__(self, store: WatchedStore, agent_id: str, origin: Origin, sources: Sources) -> None:
        self._store, self._agent_id, self._origin, self._sources = store, agent_id, origin, sources
        self._swept: dict[str, bool] = {}
        """For each journal, whether it has lost text, now or before a crash."""
        self._running: set[str] = set()
        self._delegated_by: dict[str, str | None] = {}
        self._erased_calls: set[str] = set()
        self._damaged: dict[str, InvalidStateError] = {}

    async def erase(self) -> None:
        for workspace_id in await self._workspaces():
            done: set[str] = set()
            # A fork that is made meanwhile may have read its parent's records as they were.
            for _ in range(2):
                for info in await self._conversations(workspace_id):
                    if info.id not in done:
                        done.add(info.id)
                        await self._erase_in(info)
        for id, error in self._damaged.items():
            raise InvalidStateError(
                f"Passages may be left in {id}, and all others were erased. {error.cause}",
                "Delete that conversation, or restore it and repeat the call.",
            )

    async def _workspaces(self) -> list[str]:
        origin, scope = self._origin, self._sources.scope
        if origin and scope not in ("agent", "shared"):
            return [origin.id if isinstance(origin, WorkspaceInfo) else origin.workspace_id]
        prefix = keys.workspace(self._agent_id) if scope == "agent" else keys.ALL_WORKSPACES
        return [rest.rpartition("/")[2] async for rest, _ in scan_past_damage(self._store, prefix)]

    async def _conversations(self, workspace_id: str) -> list[ConversationInfo]:
        found = await load_readable(
            self._store, keys.conversation(workspace_id), ConversationInfo, self._damaged
        )
        if isinstance(self._origin, ConversationInfo) and self._sources.scope in ("conversation", "user"):
            found = [info for info in found if info.user == self._origin.user]
        self._delegated_by |= {info.id: info.delegated_by for info in found}
        return found

    async def _erase_in(self, info: ConversationInfo) -> None:
        try:
            journals = await self._journals_read_by(info)
            for id in journals:
                if id not in self._swept and self._sees_scope(id):
                    self._swept[id] = await self._sweep(id, info.user)
                    self._swept[id] |= await erase_computed_text(self._store, id)
        except InvalidStateError as error:
            self._damaged[info.id] = error
            return
        has_lost = any(self._swept.get(id) for id in journals)
        if has_lost or info.id in self._running:  # A run may hold such text that it has yet to store.
            await self._renew(info, drop_thread=has_lost)
            if info.id in self._swept:
                await erase_computed_text(self._store, info.id)  # What was stored before the new revision.
        if has_lost:
            await self._blank_drafts_above(info.id)

    async def _journals_read_by(self, info: ConversationInfo) -> list[str]:
        """Its ancestors', deleted ones too, and last its own."""
        ids = [info.id]
        while info.forked_from and (lineage := await load(self._store, keys.lineage(ids[-1]), Lineage)):
            if not lineage.value.parent:
                break
            ids.append(lineage.value.parent)
        return ids[::-1]

    def _sees_scope(self, id: str | None) -> bool:
        """A conversation's own knowledge is seen by its delegates, but not by its forks."""
        if not self._origin or self._sources.scope != "conversation":
            return True
        while id and id != self._origin.id:
            id = self._delegated_by.get(id)
        return id is not None

    async def _sweep(self, id: str, user: str | None) -> bool:
        redaction, has_lost = Redaction(self._sources, user, self._erased_calls), False
        data = None
        async for name, data in scan_past_damage(self._store, keys.log(id)):
            try:
                if data is None:
                    raise damaged(id, int(name), "fails its checksum")
                if MAY_MATTER.search(data) or b'"erased":true' in data:
                    has_lost |= await self._rewrite(id, int(name), data, redaction)
            except InvalidStateError as error:
                self._damaged[id] = error
        if data and not _AT_REST.search(data):
            self._running.add(id)
        return has_lost

    async def _rewrite(self, id: str, position: int, data: bytes, redaction: Redaction) -> bool:
        """On condition, so as to bring back neither a deleted record nor what another erasure took."""
        while True:
            old = decode_record(id, position, data).record
            if (new := redaction.apply(old)) is old:
                return isinstance(old, Retrieved | ToolFinished) and bool(old.erased)
            if not (entry := await self._store.get(key := keys.log(id, position))):
                return False
            if entry.value == data:
                with suppress(ConflictError):
                    batch = Batch(expects={key: entry.revision}, puts={key: encode_record(new)})
                    await commit(self._store, batch)
                    return True
            data = entry.value

    async def _blank_drafts_above(self, id: str) -> None:
        """Those hold a delegate's results. Their keys stay, since readers count the pieces."""
        if parent := self._delegated_by.get(id):
            async for name, data in scan_past_damage(self._store, prefix := keys.owned(parent, "draft")):
                if data and (entry := await self._store.get(key := prefix + name)):
                    with suppress(ConflictError):  # The draft has ended.
                        await commit(self._store, Batch(expects={key: entry.revision}, puts={key: b""}))
            await self._blank_drafts_above(parent)

    async def _renew(self, info: ConversationInfo, *, drop_thread: bool) -> None:
        while entry := await self._store.get(key := keys.conversation(info.workspace_id, info.id)):
            batch = Batch(expects={key: entry.revision}, puts={key: entry.value})
            if drop_thread and (thread := await self._store.get(keys.owned(info.id, "thread"))):
                # Another program's thread has the passages. Without its signature, it is not used again.
                batch.expects[thread.key] = thread.revision
                batch.puts[thread.key] = json.dumps({**json.loads(thread.value), "signature": ""}).encode()
            with suppress(ConflictError):
                await commit(self._store, batch)
                return
