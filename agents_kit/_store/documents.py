"""Reading and writing through the store primitive: values as JSON, scans of many, and commits."""

import logging
from collections.abc import AsyncIterator
from typing import Generic, NamedTuple, TypeVar

from pydantic import ValidationError

from _kit_core.errors import IntegrationError, InvalidInputError, InvalidStateError, KitError, NotFoundError
from _kit_core.values import Value, checked_id, describe_faults, read_stored, stored_json, unstorable
from agents_kit._store import keys
from agents_kit._values.conversations import ConversationInfo
from agents_kit._values.workspaces import WorkspaceInfo
from storage_kit import ABSENT, Batch, Entry, StateStoreBackend
from storage_kit.state._protocol import DamagedRecordError

V = TypeVar("V", bound=Value)
PAGE = 256

logger = logging.getLogger("agents_kit")


class Stored(NamedTuple, Generic[V]):
    key: str
    value: V
    revision: int

    @property
    def expectation(self) -> dict[str, int]:
        """Makes a batch conditional on this value being unchanged."""
        return {self.key: self.revision}


def encode(value: Value) -> bytes:
    try:
        data = stored_json(value)
        read_stored(type(value).__pydantic_validator__, data)
    except ValueError as error:
        raise unstorable(value, error) from None
    return data


def decode(entry: Entry, kind: type[V]) -> Stored[V]:
    try:
        return Stored(entry.key, read_stored(kind.__pydantic_validator__, entry.value), entry.revision)
    except ValidationError as error:
        raise InvalidStateError(
            f"The value at {entry.key} cannot be read ({describe_faults(error):.200}).",
            "Upgrade agents-kit if a newer version wrote it, or restore the store from a backup.",
        ) from None


async def load(store: StateStoreBackend, key: str, kind: type[V]) -> Stored[V] | None:
    entry = await store.get(key)
    return decode(entry, kind) if entry else None


async def scan_all(
    store: StateStoreBackend, prefix: str, *, after: str | None = None
) -> AsyncIterator[Entry]:
    while page := await store.scan(prefix, after=after, limit=PAGE):
        for entry in page:
            yield entry
        if len(page) < PAGE:
            return
        after = page[-1].key


async def scan_past_damage(
    store: StateStoreBackend, prefix: str, *, page: int = PAGE, after: str | None = None
) -> AsyncIterator[tuple[str, bytes | None]]:
    """Each key under a prefix, without that prefix, and its value unless that fails its checksum."""
    limit = page
    while True:
        try:
            entries = await store.scan(prefix, after=after, limit=limit)
        except DamagedRecordError as error:
            limit //= 2
            if not limit:  # All before it have been listed.
                yield error.key.removeprefix(prefix), None
                after, limit = error.key, page
            continue
        for entry in entries:
            yield entry.key.removeprefix(prefix), entry.value
        if len(entries) < limit:
            return
        after = entries[-1].key


async def load_all(
    store: StateStoreBackend,
    prefix: str,
    kind: type[V],
    *,
    after: str | None = None,
    limit: int | None = None,
) -> list[V]:
    """The values under a prefix, or one page of them beyond the id `after`."""
    start = start_of_page(prefix, after, limit)
    if limit is None:
        return [decode(entry, kind).value async for entry in scan_all(store, prefix, after=start)]
    return [decode(entry, kind).value for entry in await store.scan(prefix, after=start, limit=limit)]


async def load_readable(
    store: StateStoreBackend,
    prefix: str,
    kind: type[V],
    damaged: dict[str, InvalidStateError] | None = None,
    *,
    after: str | None = None,
    limit: int | None = None,
) -> list[V]:
    """As `load_all`, but a value that is damaged is logged, noted in `damaged` and left out."""
    values: list[V] = []
    start = start_of_page(prefix, after, limit)
    async for rest, data in scan_past_damage(store, prefix, page=min(limit or PAGE, PAGE), after=start):
        try:
            if data is None:
                raise InvalidStateError(
                    f"The value at {prefix}{rest} fails its checksum.", "Restore a backup."
                )
            values.append(decode(Entry(prefix + rest, data, 0), kind).value)
        except InvalidStateError as error:
            report_damage(id := rest.rpartition("/")[2], error)
            if damaged is not None:
                damaged[id] = error
        if len(values) == limit:
            break
    return values


def start_of_page(prefix: str, after: str | None, limit: int | None) -> str | None:
    if limit is not None and not (isinstance(limit, int) and limit > 0):
        raise InvalidInputError(f"The limit is {limit!r}.", "Give a whole number above 0, or None for all.")
    return None if after is None else f"{prefix}{after}"


def report_damage(id: str, error: InvalidStateError) -> None:
    logger.warning("%s is damaged and was left out. %s", id, error)


async def find_id(store: StateStoreBackend, parent_id: str, name: str) -> str | None:
    entry = await store.get(keys.name(parent_id, name))
    return entry.value.decode() if entry else None


async def load_workspace(store: StateStoreBackend, agent_id: str, id: str) -> Stored[WorkspaceInfo]:
    return decode(await workspace_entry(store, agent_id, id), WorkspaceInfo)


async def workspace_entry(store: StateStoreBackend, agent_id: str, id: str) -> Entry:
    if entry := await store.get(keys.workspace(agent_id, checked_id("workspace", id))):
        return entry
    raise NotFoundError(
        f"This agent has no workspace {id}; it may have been deleted.", "See list_workspaces()."
    )


async def load_conversation(store: StateStoreBackend, workspace_id: str, id: str) -> Stored[ConversationInfo]:
    key = keys.conversation(workspace_id, checked_id("conversation", id))
    if stored := await load(store, key, ConversationInfo):
        return stored
    raise NotFoundError(
        f"This workspace has no conversation {id}; it may have been deleted.", "See list_conversations()."
    )


async def commit(store: StateStoreBackend, batch: Batch) -> None:
    """Commit a batch. If the store fails without saying whether it landed, find out by reading."""
    try:
        await store.commit(batch)
    except (IntegrationError, OSError) as error:
        if not await _landed(store, batch):
            if isinstance(error, KitError):
                raise
            raise IntegrationError(
                f"The state store failed: {error!r}.", "Mend it, then try again."
            ) from error


async def _landed(store: StateStoreBackend, batch: Batch) -> bool:
    # A key that the batch creates is the best witness, since others may be rewritten at any moment.
    witness = min(batch.puts, key=lambda key: batch.expects.get(key) != ABSENT, default=None)
    try:
        entry = await store.get(witness) if witness else None
    except (KitError, OSError):
        return False
    return entry is not None and entry.revision == batch.revision
