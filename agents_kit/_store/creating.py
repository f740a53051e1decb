"""Adding a conversation to a batch: a new one, a fork, or the child that carries out a delegated call."""

from _kit_core.errors import ConflictError
from agents_kit._store import keys
from agents_kit._store.documents import Stored, encode
from agents_kit._store.lineage import Lineage, load_lineage
from agents_kit._values.conversations import ConversationInfo, Place
from agents_kit.journal._records import Branched, encode_record
from storage_kit import ABSENT, Batch, StateStoreBackend


def add_conversation(batch: Batch, info: ConversationInfo) -> Stored[ConversationInfo]:
    """Returns the conversation as it will be stored once the batch lands."""
    key, name = keys.conversation(info.workspace_id, info.id), keys.name(info.workspace_id, info.name)
    batch.expects[name] = ABSENT
    batch.puts |= {name: info.id.encode(), key: encode(info)}
    if info.delegated_by:
        batch.puts[keys.owned(info.delegated_by, "child", info.id)] = b""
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


def name_taken(name: str) -> ConflictError:
    return ConflictError(
        f"A conversation is already named {name!r}. Open it with conversation(name), or choose another name."
    )
