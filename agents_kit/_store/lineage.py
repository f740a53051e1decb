"""Which forks read a conversation's records, and cutting a deleted one's down to what they can reach."""

from collections.abc import Iterable
from contextlib import suppress

from pydantic import Field

from _kit_core.errors import InvalidStateError
from _kit_core.values import Value
from agents_kit._store import keys
from agents_kit._store.documents import Stored, encode, load, scan_past_damage
from agents_kit._store.request_erasing import keys_beside
from agents_kit._values.conversations import ConversationInfo, Place
from agents_kit.journal import _records as records
from agents_kit.journal._records import Branched, Record, decode_record, encode_record
from storage_kit import ABSENT, Batch, StateStoreBackend

_BLOBS_PER_PAGE = 8


class Lineage(Value):
    """Which forks read a conversation's records and up to where, and whose records it reads itself."""

    parent: str | None = None
    forks: dict[str, int] = Field(default_factory=dict)
    deleted: bool = False


async def load_lineage(store: StateStoreBackend, conversation_id: str, batch: Batch) -> Lineage:
    """Read a lineage, and make the batch conditional on it."""
    stored = await load(store, keys.lineage(conversation_id), Lineage)
    batch.expects[keys.lineage(conversation_id)] = stored.revision if stored else ABSENT
    return stored.value if stored else Lineage()


def clear_journal(batch: Batch, conversation_id: str) -> None:
    batch.clears |= {keys.log(conversation_id), keys.blob(conversation_id)}
    batch.deletes.add(keys.lineage(conversation_id))
    batch.puts.pop(keys.lineage(conversation_id), None)


class Pruning:
    """Plans, in one batch, what a deletion takes from a conversation and from its deleted ancestors.

    A living fork reaches the path back from the place where it began, and nothing else of its ancestors.
    """

    def __init__(self, store: StateStoreBackend, batch: Batch) -> None:
        self._store = store
        self._batch = batch
        self._lineages: dict[str, Lineage] = {}
        self._exits: dict[str, set[Place]] = {}
        """For a deleted conversation, the places in its ancestors that living forks reach through it."""

    async def delete(self, conversation_id: str) -> None:
        await self._change(conversation_id, deleted=True)
        id: str | None = conversation_id
        while id and (lineage := await self._lineage(id)).deleted:
            origin = await self._origin(id)
            if not lineage.forks:
                await self._remove(id, lineage.parent)
            elif origin in await self._prune(id):
                return
            if origin and await self._has_living_fork(origin):
                return  # The ancestors are needed as much as before.
            id = lineage.parent

    async def _has_living_fork(self, place: Place) -> bool:
        for fork, position in (await self._lineage(place.conversation_id)).forks.items():
            if position == place.position and not (await self._lineage(fork)).deleted:
                return True
        return False

    async def _remove(self, id: str, parent: str | None) -> None:
        clear_journal(self._batch, id)
        if parent and id in (forks := (await self._lineage(parent)).forks):
            await self._change(parent, forks={fork: at for fork, at in forks.items() if fork != id})

    async def _prune(self, id: str) -> set[Place]:
        """Keep what is reached, and give the places in ancestors that it leads to."""
        for descendant in reversed(await self._deleted_descendants(id)):
            await self._follow(descendant, await self._journal(descendant))
        journal = await self._journal(id)
        kept = await self._follow(id, journal)
        self._batch.deletes |= {keys.log(id, position) for position in journal.keys() - kept}
        for position in kept:
            if (record := journal[position]) and (bare := _as_forks_see(record)) != record:
                self._batch.puts[keys.log(id, position)] = encode_record(bare)
        await self._prune_blobs(id, {position: journal[position] for position in kept})
        return self._exits[id]

    async def _prune_blobs(self, id: str, records_at: dict[int, Record | None]) -> None:
        if not all(kept := records_at.values()):  # An unreadable record may name any of them.
            return
        changes = (record for record in kept if isinstance(record, records.FileChanged))
        needed = {digest for change in changes for digest in (change.before, change.after)}
        prompts = (record.message for record in kept if isinstance(record, records.RunStarted))
        files = (file.stored for prompt in prompts for file in prompt.files if file.stored)
        needed |= {digest for file in files for digest in (file.data, file.text)}
        beside = await keys_beside(self._store, id, records_at)
        async for digest, _ in scan_past_damage(self._store, keys.blob(id), page=_BLOBS_PER_PAGE):
            if digest not in needed and keys.blob(id, digest) not in beside:
                self._batch.deletes.add(keys.blob(id, digest))

    async def _deleted_descendants(self, id: str) -> list[str]:
        """Those between a conversation and living forks that are yet to be followed, parents first."""
        found = [id]
        for parent in found:
            for fork in (await self._lineage(parent)).forks:
                if fork not in self._exits and (await self._lineage(fork)).deleted:
                    found.append(fork)
        return found[1:]

    async def _follow(self, id: str, journal: dict[int, Record | None]) -> set[int]:
        """The positions that living forks reach. The exits of the deleted forks must be known."""
        places = list(self._entrances(id))
        kept: set[int] = set()
        exits = self._exits[id] = set()
        while places:
            place = places.pop()
            if place.conversation_id != id:
                exits.add(place)
                continue
            position = place.position
            while position in journal and position not in kept:
                kept.add(position)
                if isinstance(record := journal[position], records.Branched):
                    places.append(record.to)
                    break
                position -= 1
        if unreadable := [position for position in kept if journal[position] is None]:
            # It may point anywhere before it, and a newer version may be able to read it.
            kept |= set(range(max(unreadable))) & journal.keys()
            exits.update(filter(None, [await self._origin(id)]))
        return kept

    def _entrances(self, id: str) -> Iterable[Place]:
        for fork, position in self._lineages[id].forks.items():
            yield from self._exits.get(fork, [Place(conversation_id=id, position=position)])

    async def _origin(self, id: str) -> Place | None:
        parent = (await self._lineage(id)).parent
        if parent and (position := (await self._lineage(parent)).forks.get(id)) is not None:
            return Place(conversation_id=parent, position=position)
        return None

    async def _journal(self, id: str) -> dict[int, Record | None]:
        journal: dict[int, Record | None] = {}
        async for name, data in scan_past_damage(self._store, keys.log(id)):
            journal[position := int(name)] = None
            with suppress(InvalidStateError):
                journal[position] = decode_record(id, position, data or b"").record
        return journal

    async def _lineage(self, id: str) -> Lineage:
        if id not in self._lineages:
            self._lineages[id] = await load_lineage(self._store, id, self._batch)
        return self._lineages[id]

    async def _change(self, id: str, **fields: object) -> None:
        self._lineages[id] = lineage = (await self._lineage(id)).model_copy(update=fields)
        self._batch.puts[keys.lineage(id)] = encode(lineage)


def _as_forks_see(record: Record) -> Record:
    """A fork inherits the history, but not the queue, the places to redo, notifications or old defaults."""
    match record:
        case records.Queued() | records.Notified() | records.Configured():
            return records.Withdrawn(at=record.at, queued_id="erased")  # It only holds the position.
        case records.Branched():
            return record.model_copy(update={"queue": (), "redo": ()})
        case records.Compacted():
            return record.model_copy(update={"queue": ()})
    return record


def add_conversation(batch: Batch, info: ConversationInfo) -> Stored[ConversationInfo]:
    """Returns the conversation as it will be stored once the batch lands."""
    key, name = keys.conversation(info.workspace_id, info.id), keys.name(info.workspace_id, info.name)
    batch.expects[name] = ABSENT
    batch.puts |= {name: info.id.encode(), key: encode(info)}
    if info.delegated_by:
        batch.puts[keys.owned(info.delegated_by, "child", info.id)] = b""
    if info.user is not None:
        user_id = keys.user_id(info.workspace_id, info.user)
        batch.puts |= {
            keys.owned(info.workspace_id, "user", user_id): b"",
            keys.owned(user_id, "conversation", info.id): b"",
            keys.owned(info.id, "user"): user_id.encode(),
        }
    return Stored(key, info, batch.revision)


async def add_fork_link(store: StateStoreBackend, batch: Batch, fork_id: str, place: Place) -> None:
    """Start a journal that points into another, and keep that one's records alive for it."""
    parent = await load_lineage(store, place.conversation_id, batch)
    forks = {**parent.forks, fork_id: place.position}
    batch.puts |= {
        keys.lineage(place.conversation_id): encode(parent.model_copy(update={"forks": forks})),
        keys.lineage(fork_id): encode(Lineage(parent=place.conversation_id)),
        keys.log(fork_id, place.position + 1): encode_record(Branched(to=place)),
    }
