"""The pgvector extension: finding it, creating it, and handing it vectors."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import psycopg
from psycopg import Cursor, errors
from psycopg.adapt import Dumper
from psycopg.pq import Format

from _kit_core.errors import InvalidConfigError

Version = tuple[int, ...]

_LOCK_CLASS = int.from_bytes(b"AKvx")
# Hosted services keep it in a schema of their own, which goes last on this transaction's search path.
_FIND = """
SELECT extversion, has_schema_privilege(extnamespace, 'USAGE'), set_config(
    'search_path',
    concat_ws(',', nullif(current_setting('search_path'), ''), extnamespace::regnamespace::text),
    true
) FROM pg_extension WHERE extname = 'vector'
"""


class Vector(NamedTuple):
    """A query parameter."""

    numbers: Sequence[float]


class VectorDumper(Dumper):
    """It names no type, so the server takes the one that the statement calls for, in whichever schema."""

    format = Format.BINARY

    def dump(self, obj: Vector) -> bytes:
        return struct.pack(">HH", len(obj.numbers), 0) + np.asarray(obj.numbers, ">f4").tobytes()


def vector_from(sent: bytes) -> Any:
    """Read the result of `vector_send`."""
    return np.frombuffer(sent, ">f4", offset=4).astype(np.float32)


def use_extension(cursor: Cursor[Any], place: str) -> Version:
    """Make it usable in this transaction. If the database lacks it, it is created."""
    if (found := cursor.execute(_FIND).fetchone()) is None:
        _create(cursor, place)
        [found] = cursor.execute(_FIND)
    version, is_usable, _ = found
    if not is_usable:
        raise _lacking(place, "is in a schema on which this user lacks USAGE")
    return tuple(int(part) for part in version.split(".") if part.isdigit())


def take_turn(cursor: Cursor[Any], key: int) -> None:
    """Wait for a lock that ends with the transaction."""
    cursor.execute("SELECT pg_advisory_xact_lock(%s::integer, %s::integer)", [_LOCK_CLASS, key % 2**31])


def _create(cursor: Cursor[Any], place: str) -> None:
    if not cursor.execute("SELECT FROM pg_available_extensions WHERE name = 'vector'").rowcount:
        raise _lacking(place, "is not installed on the server")
    take_turn(cursor, 0)
    try:
        cursor.execute("CREATE EXTENSION IF NOT EXISTS vector")
    except (errors.InsufficientPrivilege, psycopg.NotSupportedError):
        raise _lacking(place, "is missing, and this user may not create it") from None


def _lacking(place: str, fault: str) -> InvalidConfigError:
    return InvalidConfigError(
        f"The knowledge index cannot go in {place}: the pgvector extension {fault}.",
        "Have an administrator provide it (CREATE EXTENSION vector), or name another place with knowledge=.",
    )
