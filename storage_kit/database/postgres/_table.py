"""One index of passages, as a PostgreSQL table. Each change may be made twice."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from psycopg import Cursor

from _kit_core.errors import InvalidConfigError, InvalidInputError, NotFoundError, UnsupportedError
from storage_kit.database._protocol import PartitionView, Passage
from storage_kit.database.postgres._extension import Vector, Version, take_turn, use_extension, vector_from
from storage_kit.database.postgres._words import as_bytes, as_text, number_of, numbered_words, within

FORMAT_VERSION = 1
_MAX_DIMENSION = 16_000
_INDEX_NAME = re.compile(r"[a-z0-9_]{1,59}")

# `words` is sorted, and `counts` has a byte for each.
# What a search ranks by stays in the row. Statistics would keep samples of erased passages.
_SCHEMA = """
CREATE TABLE {table} (
    partition bytea, "group" bytea, position integer, generation bigint NOT NULL, digest bytea NOT NULL,
    tags bigint[] NOT NULL, words bigint[] NOT NULL, counts bytea NOT NULL, length integer NOT NULL,
    payload bytea NOT NULL, vector {vector},
    PRIMARY KEY (partition, "group", position)
);
ALTER TABLE {table}
    ALTER words SET STORAGE MAIN, ALTER counts SET STORAGE MAIN, ALTER vector SET STORAGE MAIN,
    ALTER words SET STATISTICS 0, ALTER tags SET STATISTICS 0, ALTER payload SET STATISTICS 0,
    ALTER vector SET STATISTICS 0;
CREATE INDEX ON {table} (digest);
CREATE INDEX ON {table} USING gin (words) WITH (gin_pending_list_limit = 1024);
COMMENT ON TABLE {table} IS 'agents-kit passages, format {format}';
"""
# Statistics lag behind an ingest, so each statement is written for one index, and held to it.
_DESCRIBE = """
SELECT obj_description(attrelid, 'pg_class'), atttypmod,
    set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true)
FROM pg_attribute WHERE attrelid = to_regclass(%s) AND attname = 'vector'
"""
_ADD = "INSERT INTO {} VALUES (%b, %b, %b, %b, %b, %b, %b, %b, %b, %b, %b) ON CONFLICT DO NOTHING"
_VECTORS = """
SELECT DISTINCT ON (digest) digest, vector_send(vector) FROM {} WHERE digest = ANY(%b::bytea[])
"""

WHOLE_PARTITION = "partition = %(partition)b"
# `IS TRUE` keeps the planner from reading the whole partition by the primary key.
IN_VIEW = """(partition = %(partition)b) IS TRUE AND generation <= %(generation)s
    AND "group" <> ALL(%(hidden)b::bytea[])"""


def view_arguments(view: PartitionView) -> dict[str, Any]:
    hidden = list(map(as_bytes, view.hidden))
    return {"partition": as_bytes(view.partition), "generation": view.generation, "hidden": hidden}


def digest_key(partition: str, digest: str) -> bytes:
    return as_bytes(f"{partition}\n{digest}")


class Table:
    def __init__(self, cursor: Cursor[Any], place: str, index: str) -> None:
        if not _INDEX_NAME.fullmatch(index):
            raise InvalidInputError("An index's name has 1 to 59 lowercase letters, digits and underscores.")
        self.cursor = cursor
        self.name = f"kit_{index}"
        self.dimension = 0
        self._place = place
        self._index = index

    def use_extension(self) -> Version:
        return use_extension(self.cursor, self._place)

    def open(self) -> None:
        if (found := self.cursor.execute(_DESCRIBE, [self.name]).fetchone()) is None:
            raise self.missing()
        version = re.search(r"format (\d+)", found[0] or "")  # A dump may leave comments out.
        if version and int(version[1]) > FORMAT_VERSION:
            raise UnsupportedError(
                f"The knowledge index has format {version[1]}; this agents-kit reads up to {FORMAT_VERSION}.",
                "Upgrade agents-kit.",
            )
        self.dimension = max(found[1], 0)

    def missing(self) -> NotFoundError:
        return NotFoundError(f"There is no index {self._index} in {self._place}.")

    def create(self, dimension: int) -> None:
        if dimension > _MAX_DIMENSION:
            raise InvalidConfigError(
                f"pgvector holds up to {_MAX_DIMENSION:,} dimensions, and the embedder gives {dimension:,}.",
                "Choose another embedder, or another place for the index with knowledge=.",
            )
        self.use_extension()
        self.take_turn()
        if self.cursor.execute("SELECT WHERE to_regclass(%s) IS NULL", [self.name]).rowcount:
            vector = f"vector({dimension:d})" if dimension else "vector"
            self.cursor.execute(_SCHEMA.format(table=self.name, vector=vector, format=FORMAT_VERSION))

    def drop(self) -> None:
        self.cursor.execute(f"DROP TABLE IF EXISTS {self.name}")

    def take_turn(self) -> None:
        """The last write of a process that was killed may still be on its way, and must come first."""
        take_turn(self.cursor, number_of(self.name))

    def add(self, passages: Sequence[Passage], texts: Sequence[list[str]]) -> None:
        words = numbered_words(self.cursor, texts)
        self.take_turn()
        self.cursor.executemany(_ADD.format(self.name), map(self._row, passages, words))

    def _row(self, passage: Passage, words: list[int]) -> tuple[object, ...]:
        counts = Counter(within(passage.partition, words))
        distinct = sorted(counts)
        return (
            as_bytes(passage.partition),
            as_bytes(passage.group),
            passage.position,
            passage.generation,
            digest_key(passage.partition, passage.digest),
            list(map(number_of, passage.tags)),
            distinct,
            bytes(min(counts[word], 255) for word in distinct),
            len(words),
            as_bytes(passage.payload),
            Vector(passage.vector) if self.dimension and passage.vector is not None else None,
        )

    def delete(self, partition: str, groups: Collection[str] | None, generations: range | None) -> None:
        conditions, arguments = [WHOLE_PARTITION], dict[str, Any](partition=as_bytes(partition))
        if groups is not None:
            conditions.append('"group" = ANY(%(groups)b::bytea[])')
            arguments["groups"] = list(map(as_bytes, groups))
        if generations is not None:
            conditions.append("generation >= %(start)s AND generation < %(stop)s")
            arguments.update(start=generations.start, stop=generations.stop)
        self.take_turn()
        self.cursor.execute(f"DELETE FROM {self.name} WHERE {' AND '.join(conditions)}", arguments)

    def count(self, view: PartitionView) -> int:
        statement = f"SELECT count(*) FROM {self.name} WHERE {WHOLE_PARTITION} AND {IN_VIEW}"
        [(count,)] = self.cursor.execute(statement, view_arguments(view))
        return int(count)

    def vectors(self, partition: str, digests: Collection[str]) -> dict[str, Sequence[float]]:
        if not self.dimension:
            return {}
        self.use_extension()
        keys = [digest_key(partition, digest) for digest in digests]
        rows = self.cursor.execute(_VECTORS.format(self.name), [keys])
        return {as_text(key).partition("\n")[2]: vector_from(sent) for key, sent in rows}
