"""The small things that are kept beside a conversation's journal, and that go when it does."""

from typing import Literal, TypeVar

from _kit_core.errors import InvalidInputError, InvalidStateError, NotFoundError
from _kit_core.values import Value, digest, new_id
from agents_kit._store import keys
from agents_kit._store.documents import encode, load, load_all, scan_past_damage
from agents_kit._values.conversations import Checkpoint, ConversationInfo
from agents_kit._values.decisions import RememberedApproval
from agents_kit._values.knowledge import KnowledgeScope
from agents_kit._values.workspaces import WorkspaceInfo
from agents_kit.journal._history import Content
from storage_kit import ABSENT, Batch, StateStoreBackend

V = TypeVar("V", bound=Value)


class Belongings:
    def __init__(self, store: StateStoreBackend, conversation_id: str) -> None:
        self._store = store
        self._id = conversation_id

    async def position_of(self, kind: Literal["queued", "run", "asked"], id: str) -> int | None:
        """Where a message was queued, a run started or an interaction asked, if it ever was."""
        entry = await self._store.get(keys.owned(self._id, kind, id))
        return int(entry.value) if entry else None

    async def first_position_of(self, run_id: str) -> int | None:
        return await self.position_of("queued", run_id) or await self.position_of("run", run_id)

    def put_refusal(self, batch: Batch, run_id: str, reason: str) -> None:
        """Note why the kit has withdrawn a queued prompt, for those who wait for it."""
        batch.puts[keys.owned(self._id, "refusal", run_id)] = reason.encode()

    async def refusal_of(self, run_id: str) -> str | None:
        entry = await self._store.get(keys.owned(self._id, "refusal", run_id))
        return entry.value.decode() if entry else None

    async def is_keyed(self, run_id: str) -> bool:
        return bool(await self._store.get(keys.owned(self._id, "keyed", run_id)))

    def mark_keyed(self, batch: Batch, run_id: str) -> None:
        """Note that a run has an idempotency key, for whoever takes it up without that key."""
        batch.puts[keys.owned(self._id, "keyed", run_id)] = b""

    def put_job(self, batch: Batch, run_id: str, job_id: str, nudge: bytes) -> None:
        """`nudge` is the order that the job gets when the run no longer waits for a decision."""
        batch.puts[keys.owned(self._id, "waiter", run_id)] = job_id.encode() + b" " + nudge

    async def job_of(self, run_id: str) -> tuple[str, bytes] | None:
        if not (entry := await self._store.get(keys.owned(self._id, "waiter", run_id))):
            return None
        job_id, _, nudge = entry.value.partition(b" ")
        return job_id.decode(), nudge

    async def nudge_job(self, batch: Batch, agent_id: str, workspace_id: str, run_id: str) -> None:
        if (job := await self.job_of(run_id)) and await self._store.get(keys.job(workspace_id, job[0])):
            batch.puts[keys.job_part(workspace_id, job[0], "inbox", inbox_id(0))] = job[1]
            batch.puts[keys.job_call(agent_id, workspace_id, job[0])] = b""

    async def drop_draft(self, batch: Batch, draft_id: int) -> None:
        """Key by key, since clearing a prefix makes a local store wipe its files."""
        prefix = keys.draft(self._id, draft_id)
        pieces = [piece async for piece, _ in scan_past_damage(self._store, prefix)]
        batch.deletes.update(prefix + piece for piece in pieces)
        batch.expects[keys.draft(self._id, draft_id, int(max(pieces, default=0)) + 1)] = ABSENT

    async def has_child(self, id: str) -> bool:
        return bool(await self._store.get(keys.owned(self._id, "child", id)))

    async def checkpoints(self) -> list[Checkpoint]:
        """Oldest first."""
        found = await load_all(self._store, keys.owned(self._id, "checkpoint"), Checkpoint)
        return sorted(found, key=lambda checkpoint: checkpoint.id)

    async def checkpoint(self, name_or_id: str) -> Checkpoint:
        if named := await load(
            self._store, keys.owned(self._id, "checkpoint", digest(str(name_or_id))), Checkpoint
        ):
            return named.value
        for item in await self.checkpoints():
            if item.id == name_or_id:
                return item
        raise NotFoundError(
            f"This conversation has no checkpoint {name_or_id!r:.80}.", "See list_checkpoints()."
        )

    def put_checkpoint(self, batch: Batch, checkpoint: Checkpoint) -> None:
        batch.puts[keys.owned(self._id, "checkpoint", digest(checkpoint.name))] = encode(checkpoint)

    async def file(self, content: Content) -> bytes | None:
        """A file as it once was, here or in an ancestor. `None` stands for no file."""
        if content.digest is None:
            return None
        if entry := await self._store.get(key := keys.blob(content.conversation_id, content.digest)):
            return entry.value
        raise InvalidStateError(f"The stored copy of a file is missing at {key}.", "Leave out files=True.")

    def put_file(self, batch: Batch, sha256: str, data: bytes) -> None:
        batch.puts[keys.blob(self._id, sha256)] = data

    async def thread(self, kind: type[V]) -> V | None:
        """What ties the conversation to a thread of another program."""
        stored = await load(self._store, keys.owned(self._id, "thread"), kind)
        return stored.value if stored else None

    def put_thread(self, batch: Batch, binding: Value) -> None:
        batch.puts[keys.owned(self._id, "thread")] = encode(binding)

    async def remote_agent(self, call_key: str) -> str | None:
        """Who may have been handed a call: an agent's id, or what `a2a_tool` knows of its task."""
        entry = await self._store.get(keys.owned(self._id, "remote", call_key))
        return entry.value.decode() if entry else None

    async def set_remote_agent(self, call_key: str, agent_id: str | None) -> None:
        key = keys.owned(self._id, "remote", call_key)
        await self._store.commit(Batch(puts={key: agent_id.encode()}) if agent_id else Batch(deletes={key}))


def inbox_id(at: float) -> str:
    """Names an order to a job. Orders sort by the store's time, and then by this machine's."""
    return f"{round(at * 1e6):020d}-{new_id('order')}"


def scopes_at(place: WorkspaceInfo | ConversationInfo) -> dict[KnowledgeScope, str]:
    """The ids of the scopes from a place up to its workspace, narrowest first."""
    if isinstance(place, WorkspaceInfo):
        return {"workspace": place.id}
    scopes: dict[KnowledgeScope, str] = {"conversation": place.id}
    if place.user is not None:
        scopes["user"] = keys.user_id(place.workspace_id, place.user)
    return {**scopes, "workspace": place.workspace_id}


class Approvals:
    """Those that `Allow(remember=...)` left where they apply: in a workspace, or in a conversation."""

    def __init__(self, store: StateStoreBackend, place: WorkspaceInfo | ConversationInfo) -> None:
        self._store = store
        self._place = place

    @property
    def _ids(self) -> list[str]:
        return list(scopes_at(self._place).values())

    async def all(self) -> list[RememberedApproval]:
        """The narrowest first."""
        return [
            it for id in self._ids for it in await load_all(self._store, keys.grant(id), RememberedApproval)
        ]

    async def allow(self, tool: str) -> bool:
        for id in self._ids:
            if await self._store.get(keys.grant(id, tool)):
                return True
        return False

    def put(self, batch: Batch, approval: RememberedApproval) -> None:
        if not (id := scopes_at(self._place).get(approval.scope)):
            raise InvalidInputError(
                "This conversation has no user to remember an approval for.", 'Use remember="conversation".'
            )
        batch.puts[keys.grant(id, approval.tool)] = encode(approval)

    async def revoke(self, tool: str) -> None:
        if tool not in {item.tool for item in await self.all()}:
            raise NotFoundError(f"No approval of {tool!r} is remembered here.", "See list_approvals().")
        await self._store.commit(Batch(deletes={keys.grant(id, tool) for id in self._ids}))
