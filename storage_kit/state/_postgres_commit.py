"""A group of commits as one message to PostgreSQL, which locks, checks and writes with no word from us.

The message is plain SQL with its values quoted by libpq, because only then does the server read all of it
before it takes a lock: a client that is paused halfway holds up nobody.

- Each transaction takes the store's lock shared, and then one lock for each key, in order: shared for a key
  that it only checks, exclusive for one that it writes. That makes expectations on absent keys exact too.
- The keys under a prefix of four parts share one lock, so clearing such a prefix needs no other.
- One that clears a wider prefix or needs too many locks takes the store's lock exclusively instead. Earlier
  versions always do, so they can work beside this one.
- A batch whose expectations hold gets a receipt, and the statements that write ask for that receipt.
"""

import secrets
from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from typing import Final, TypeAlias
from zlib import crc32

from psycopg import pq, sql

from _kit_core.errors import LimitError
from storage_kit._postgres import Connection
from storage_kit.state._commits import Commit, Footprint
from storage_kit.state._protocol import Batch, conflict, key_range, to_row

LOCK_CLASS: Final = int.from_bytes(b"AKit")
MAX_GROUP: Final = 128
_MAX_LOCKS: Final = 60
"""With the store's own, within the 64 that a server allots to each transaction by default."""
_LOCK_DEPTH: Final = 4
_BACKLOG: Final = 3 * _MAX_LOCKS
"""With more keys than this waiting, one turn at the whole store beats a round trip for every few commits."""
_MAX_BYTES: Final = 700 * 2**20
"""A message holds 1 GiB, and base64 adds a third."""
_PORTION: Final = 32 * 2**20
"""Bytes after which a statement or a group takes no more."""
_BYTES_PER_KEY: Final = 64

# A message that was overtaken puts NULL there, which fails, and so applies nothing.
_CLAIM = """
INSERT INTO {receipts} AS last VALUES (%(lane)s, %(serial)s, now()) ON CONFLICT (connection) DO UPDATE
SET receipt = CASE WHEN last.receipt < excluded.receipt THEN excluded.receipt END, written = excluded.written
"""
_LOCK_STORE = f"SELECT pg_advisory_xact_lock({LOCK_CLASS}, %(table)s::regclass::oid::integer)"
_LOCK_KEYS = f"""
SELECT pg_advisory_xact_lock_shared({LOCK_CLASS}, %(table)s::regclass::oid::integer);
SELECT count(CASE WHEN writes THEN pg_advisory_xact_lock(id) ELSE pg_advisory_xact_lock_shared(id) END)
FROM unnest(%(ids)s::bigint[], %(writes)s::boolean[]) AS wanted (id, writes)
"""
_JUDGE = """
WITH failed AS (
    SELECT slot, key FROM unnest(%(checkers)s::bigint[], %(keys)s::text[], %(revisions)s::bigint[])
        AS expected (slot, key, revision)
    WHERE revision <> coalesce((SELECT revision FROM {entries} WHERE key = expected.key), 0)
), signed AS (
    INSERT INTO {receipts} SELECT slot, %(serial)s, now() FROM unnest(%(slots)s::bigint[]) AS slot
    WHERE slot <> ALL(ARRAY(SELECT slot FROM failed))
    ON CONFLICT (connection) DO UPDATE SET receipt = excluded.receipt, written = excluded.written
)
SELECT DISTINCT ON (slot) slot, key AS conflict FROM failed
"""
_SIGNED = f"""
SELECT connection FROM {{receipts}}
WHERE connection > %(lane)s AND connection <= %(lane)s + {MAX_GROUP} AND receipt = %(signed)s
"""
_CLEAR = f"""
DELETE FROM {{entries}} WHERE key >= %(low)s AND key < %(high)s AND %(slot)s::bigint IN ({_SIGNED})
"""
_WRITE = f"""
WITH last AS (
    SELECT DISTINCT ON (key) * FROM unnest(
        %(slots)s::bigint[], %(keys)s::text[], %(values)s::text[], %(revisions)s::bigint[], %(sums)s::bigint[]
    ) AS written (slot, key, value, revision, checksum)
    WHERE slot = ANY(ARRAY({_SIGNED})) ORDER BY key, slot DESC
), deleted AS (
    DELETE FROM {{entries}} WHERE key = ANY(ARRAY(SELECT key FROM last WHERE value IS NULL))
)
INSERT INTO {{entries}}
SELECT key, decode(value, 'base64'), revision, checksum FROM last WHERE value IS NOT NULL
ON CONFLICT (key) DO UPDATE
SET value = excluded.value, revision = excluded.revision, checksum = excluded.checksum
"""
_FORGET = f"DELETE FROM {{receipts}} WHERE connection BETWEEN %(lane)s AND %(lane)s + {MAX_GROUP}"

_Statement: TypeAlias = tuple[str, dict[str, object]]
_Write: TypeAlias = tuple[int, str, str | None, int, int]
"""A batch's slot, then a row with its value in base64, or with none if the key is deleted."""


class Tables:
    """The tables of one store, named with their schema so that no session's search path matters."""

    def __init__(self, schema: str) -> None:
        self.schema = schema
        self.entries = sql.Identifier(schema, "agents_kit_entries").as_string()
        self._names = {
            table: sql.Identifier(schema, f"agents_kit_{table}").as_string().replace("%", "%%")
            for table in ("entries", "receipts", "holds")
        }

    def named_in(self, statement: str) -> str:
        """Fill in `{entries}`, `{receipts}` and `{holds}`, for a statement that is run with arguments."""
        return statement.format_map(self._names)


class Lane:
    """Sends one transaction at a time, and can find out what became of one whose answer was lost.

    Its row among the receipts holds the serial number of its last transaction. The rows after that one
    are the slots for the batches of a group.
    """

    def __init__(self, tables: Tables, settings: str) -> None:
        self._tables, self._settings = tables, settings
        self._id = secrets.randbits(54) << 8
        self._serial = 0
        self._unanswered: tuple[int, dict[int, Commit]] | None = None
        self._was_cut_off = False

    def send(self, connection: Connection, commits: Sequence[Commit]) -> None:
        """Apply a group, and give its conflicts to those who had one."""
        self._serial += 1
        slots = dict(enumerate(commits, self._id + 1))
        message = self._message(connection, self._statements(slots))
        self._unanswered = self._serial, slots
        try:
            cursor = connection.execute(message)
        finally:
            if not connection.closed:
                self._unanswered = None
        for result in cursor.results():
            if result.pgresult and result.pgresult.fname(1) == b"conflict":
                for slot, key in result:
                    slots[slot].error = conflict(key)

    def resolve(self, connection: Connection) -> list[Commit]:
        """Those that landed of a group which got no answer. From now on, the rest of it cannot."""
        if not self._unanswered:
            return []
        serial, slots = self._unanswered
        self._serial += 1
        self._was_cut_off = True
        cursor = connection.execute(self._message(connection, [(_CLAIM, {}), (_SIGNED, {"signed": serial})]))
        self._unanswered = None
        return [slots[slot] for (slot,) in cursor.set_result(-1)]

    @property
    def is_in_doubt(self) -> bool:
        return self._unanswered is not None

    def forget(self, connection: Connection) -> None:
        """Remove the receipts, unless they have to stop a message that may still be on its way."""
        if self._serial and not self._was_cut_off and not self._unanswered:
            connection.execute(self._tables.named_in(_FORGET), {"lane": self._id})

    def _message(self, connection: Connection, statements: Iterable[_Statement]) -> bytes:
        """psycopg's own way of filling in arguments would cost more than all the rest of a commit."""
        escaping = pq.Escaping(connection.pgconn)
        own = {"lane": self._id, "serial": self._serial, "signed": self._serial}
        filled = (
            self._tables.named_in(statement)
            % (own | {name: _literal(value, escaping) for name, value in arguments.items()})
            for statement, arguments in statements
        )
        return (self._settings + ";".join(filled)).encode()

    def _statements(self, slots: dict[int, Commit]) -> Iterator[_Statement]:
        yield _CLAIM, {}
        yield self._locks(_Locks(commit.batch for commit in slots.values()))
        for layer in _layers({slot: commit.batch for slot, commit in slots.items()}):
            yield _judgement(layer)
            for slot, batch in layer.items():
                for low, high in map(key_range, batch.clears):
                    yield _CLEAR, {"slot": slot, "low": low, "high": high}
            for portion in _portions(_writes(layer)):
                columns = map(list, zip(*portion, strict=True))
                yield (
                    _WRITE,
                    dict(zip(("slots", "keys", "values", "revisions", "sums"), columns, strict=True)),
                )

    def _locks(self, locks: "_Locks") -> _Statement:
        table: dict[str, object] = {"table": self._tables.entries}
        if locks.take_whole_store:
            return _LOCK_STORE, table
        # Keys whose hashes are equal share a lock, which costs a wait at worst.
        store = crc32(self._tables.schema.encode()) << 31
        writes = {store ^ crc32(name.encode()): False for name in locks.names}
        writes |= {store ^ crc32(name.encode()): True for name in locks.exclusive}
        ids = sorted(writes)
        return _LOCK_KEYS, {**table, "ids": ids, "writes": [writes[id] for id in ids]}


class _Locks:
    """Those that some batches need."""

    def __init__(self, batches: Iterable[Batch] = ()) -> None:
        self.names: set[str] = set()
        self.exclusive: set[str] = set()
        self._clears_widely = False
        for batch in batches:
            self.add(batch)

    @property
    def take_whole_store(self) -> bool:
        return self._clears_widely or len(self.names) > _MAX_LOCKS

    def add(self, batch: Batch) -> None:
        changed = set(map(_lock_of, (*batch.puts, *batch.deletes, *batch.clears)))
        self.exclusive |= changed
        self.names.update(changed, map(_lock_of, batch.expects))
        self._clears_widely |= any(prefix.count("/") < _LOCK_DEPTH for prefix in batch.clears)


def _lock_of(key: str) -> str:
    return "/".join(key.split("/", _LOCK_DEPTH)[:_LOCK_DEPTH])


def groups(commits: Sequence[Commit]) -> Iterator[list[Commit]]:
    """Split commits, in order, into transactions that lock no more than they have to."""
    group: list[Commit] = []
    locks, size = _Locks(), 0
    is_backlog = len(_Locks(commit.batch for commit in commits).names) > _BACKLOG
    for commit in commits:
        if (own_size := _size(commit.batch)) > _MAX_BYTES:
            commit.error = LimitError(
                f"The batch has about {own_size} bytes.",
                f"Commit at most {_MAX_BYTES} at once to PostgreSQL.",
            )
            continue
        may_grow = is_backlog or locks.take_whole_store
        locks.add(commit.batch)
        size += own_size
        if group and (size > _PORTION or (not may_grow and locks.take_whole_store)):
            yield group
            group, locks, size = [], _Locks([commit.batch]), own_size
        group.append(commit)
    if group:
        yield group


def _literal(value: object, escaping: pq.abc.Escaping) -> str:
    """A number, a text or a list of those, as an SQL string."""
    text = f"{{{','.join(map(_element, value))}}}" if isinstance(value, list) else str(value)
    return escaping.escape_literal(text.encode()).decode()


def _element(value: object) -> str:
    if isinstance(value, str):
        return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
    return "NULL" if value is None else str(value)


def _size(batch: Batch) -> int:
    keys = [*batch.expects, *batch.puts, *batch.deletes, *(key_range(prefix)[1] for prefix in batch.clears)]
    return sum(len(key.encode()) + _BYTES_PER_KEY for key in keys) + sum(map(len, batch.puts.values()))


def _layers(batches: dict[int, Batch]) -> Iterator[dict[int, Batch]]:
    """Split a group, in order, into runs that can be checked all at once and then written all at once."""
    layer: dict[int, Batch] = {}
    before = Footprint()
    for slot, batch in batches.items():
        if layer and (batch.clears or before.cleared or not before.written.isdisjoint(batch.expects)):
            yield layer
            layer, before = {}, Footprint()
        layer[slot] = batch
        before.add(batch)
    yield layer


def _judgement(layer: dict[int, Batch]) -> _Statement:
    return _JUDGE, {
        "slots": list(layer),
        "checkers": [slot for slot, batch in layer.items() for _ in batch.expects],
        "keys": [key for batch in layer.values() for key in batch.expects],
        "revisions": [revision for batch in layer.values() for revision in batch.expects.values()],
    }


def _writes(layer: dict[int, Batch]) -> Iterator[_Write]:
    for slot, batch in layer.items():
        for key in batch.deletes:
            if key not in batch.puts:
                yield slot, key, None, 0, 0
        for key, value in batch.puts.items():
            _, _, revision, checksum = to_row(key, value, batch.revision)
            yield slot, key, b64encode(value).decode(), revision, checksum


def _portions(writes: Iterable[_Write]) -> Iterator[list[_Write]]:
    portion: list[_Write] = []
    size = 0
    for write in writes:
        portion.append(write)
        size += len(write[1]) + len(write[2] or "") + _BYTES_PER_KEY
        if size > _PORTION:
            yield portion
            portion, size = [], 0
    if portion:
        yield portion
