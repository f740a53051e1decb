"""HNSW graphs. Each large partition has its own, so no search wades through other scopes' vectors."""

from collections.abc import Collection
from contextlib import suppress

from psycopg import errors, sql

from storage_kit.database.postgres._extension import Version
from storage_kit.database.postgres._table import Table
from storage_kit.database.postgres._words import as_bytes, number_of

EXACT_SEARCH_ROWS = 8192
_VECTOR_DIMENSIONS, _HALFVEC_DIMENSIONS = 2000, 4000
_HNSW_SINCE, _HALFVEC_SINCE, _ITERATIVE_SINCE = (0, 5), (0, 7), (0, 8)
_LEAST_CANDIDATES, _MOST_CANDIDATES = 200, 1000

_NAMES = """
SELECT relname::text FROM pg_index JOIN pg_class ON oid = indexrelid
WHERE indrelid = to_regclass(%s) AND indisvalid AND indpred IS NOT NULL
"""
_HAS_ROWS = "SELECT FROM {} WHERE partition = %b OFFSET %s LIMIT 1"
# A parallel build needs more shared memory than a container has by default.
_BUILD = """
SET LOCAL max_parallel_maintenance_workers = 0;
SELECT set_config('maintenance_work_mem', '256MB', true)
WHERE pg_size_bytes(current_setting('maintenance_work_mem')) < pg_size_bytes('256MB');
CREATE INDEX IF NOT EXISTS {name} ON {table} USING hnsw (({key}) {operators})
WHERE (partition = {partition}) IS TRUE
"""


class Graphs:
    """Those of one table."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._cursor = table.cursor
        self._names = {name for (name,) in table.cursor.execute(_NAMES, [table.name])}

    def __contains__(self, partition: str) -> bool:
        return self._name(partition) in self._names

    def key(self, vector: str) -> str:
        """A vector as the graphs hold it: at half precision if it would be too long otherwise."""
        dimension = self._table.dimension
        return vector if dimension <= _VECTOR_DIMENSIONS else f"{vector}::halfvec({dimension:d})"

    def prepare_search(self, limit: int, version: Version) -> None:
        """Without an iterative scan, a filter may leave fewer matches than were asked for."""
        candidates = min(max(2 * limit, _LEAST_CANDIDATES), _MOST_CANDIDATES)
        settings = f"SET LOCAL hnsw.ef_search = {candidates:d}"
        if version >= _ITERATIVE_SINCE:
            settings += "; SET LOCAL hnsw.iterative_scan = relaxed_order"
        self._cursor.execute(settings)

    def due(self, partitions: Collection[str]) -> list[str]:
        """Those that have grown large enough for a graph, or have one and are empty."""
        emptied = [p for p in partitions if p in self and not self._has_more_than(0, p)]
        lacking = [p for p in partitions if p not in self] if self._operators() else []
        return emptied + [p for p in lacking if self._has_more_than(EXACT_SEARCH_ROWS, p)]

    def update(self, partitions: Collection[str]) -> None:
        for partition in self.due(partitions):
            if partition in self:
                self._drop(partition)
            else:
                self._build(partition)

    def _operators(self) -> str | None:
        """`None` if these vectors can have no graph."""
        dimension, version = self._table.dimension, self._table.use_extension()
        if dimension <= _VECTOR_DIMENSIONS:
            return "vector_ip_ops" if dimension and version >= _HNSW_SINCE else None
        return "halfvec_ip_ops" if dimension <= _HALFVEC_DIMENSIONS and version >= _HALFVEC_SINCE else None

    def _has_more_than(self, rows: int, partition: str) -> bool:
        statement = _HAS_ROWS.format(self._table.name)
        return self._cursor.execute(statement, [as_bytes(partition), rows]).rowcount > 0

    def _build(self, partition: str) -> None:
        statement = _BUILD.format(
            name=self._name(partition),
            table=self._table.name,
            key=self.key("vector"),
            operators=self._operators(),
            partition=sql.quote(as_bytes(partition), self._cursor),
        )
        self._cursor.execute(statement)

    def _drop(self, partition: str) -> None:
        """Searches queue behind this, so it does not wait for a backup to end. A vacuum then empties it."""
        with suppress(errors.LockNotAvailable), self._cursor.connection.transaction():
            statement = f"SET LOCAL lock_timeout = '2s'; DROP INDEX {self._name(partition)}"
            self._cursor.execute(statement)

    def _name(self, partition: str) -> str:
        return f"kit_graph_{number_of(f'{self._table.name} {partition}') % 2**64:x}"
