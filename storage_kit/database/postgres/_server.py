"""The indexes in one PostgreSQL database. Every call blocks, and is repeated if its connection is lost."""

import logging
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

import psycopg
from psycopg import errors

from _kit_core.errors import InvalidConfigError
from storage_kit._postgres import Connection, Pool
from storage_kit.database._protocol import PartitionView, Passage, PassageMatch, PassageQuery
from storage_kit.database._terms import passage_terms
from storage_kit.database.postgres._extension import Vector, VectorDumper, use_extension
from storage_kit.database.postgres._graphs import Graphs
from storage_kit.database.postgres._search import TableSearch
from storage_kit.database.postgres._table import Table
from storage_kit.database.postgres._words import split_words

T = TypeVar("T")

_LONG_SECONDS = 900
# The server would otherwise finish the work of a killed client, and hold up other writers meanwhile.
_LONG = f"""
SET LOCAL statement_timeout = '{_LONG_SECONDS}s';
SELECT set_config(name, '1s', true) FROM pg_settings
WHERE name = 'client_connection_check_interval' AND version() LIKE '%linux%'
"""

logger = logging.getLogger("agents_kit")


class Server:
    def __init__(self, url: str, closing: threading.Event, connections: int, has_answered: bool) -> None:
        self._pool = Pool(url, closing, size=connections, subject="knowledge database")
        self._has_answered = has_answered
        self.place = self._pool.place

    def prepare(self) -> None:
        self._transact(lambda cursor: use_extension(cursor, self.place))

    def create(self, index: str, dimension: int) -> None:
        self._transact(lambda cursor: Table(cursor, self.place, index).create(dimension))

    def drop(self, index: str) -> None:
        self._transact(lambda cursor: Table(cursor, self.place, index).drop())

    def add(self, index: str, passages: Sequence[Passage]) -> None:
        # Before the transaction, which the server ends if we keep it waiting.
        texts = [split_words(passage_terms(passage.text)) for passage in passages]
        self._use(index, lambda table: table.add(passages, texts))

    def delete(
        self, index: str, partition: str, groups: Collection[str] | None, generations: range | None
    ) -> None:
        self._use(index, lambda table: table.delete(partition, groups, generations), is_long=True)

    def count(self, index: str, view: PartitionView) -> int:
        return self._use(index, lambda table: table.count(view))

    def vectors(self, index: str, partition: str, digests: Collection[str]) -> dict[str, Sequence[float]]:
        return self._use(index, lambda table: table.vectors(partition, digests))

    def search(self, index: str, query: PassageQuery) -> list[PassageMatch]:
        return self._use(index, lambda table: TableSearch(table, query).run())

    def maintain(self, index: str, partitions: Collection[str]) -> None:
        if due := self._use(index, lambda table: Graphs(table).due(partitions)):
            try:
                self._use(index, lambda table: Graphs(table).update(due), is_long=True)
            except InvalidConfigError as error:  # Only the table's owner may, and search works without.
                logger.warning("The knowledge index %s could not update its HNSW graphs. %s", index, error)

    def close(self) -> None:
        self._pool.close()

    def _use(self, index: str, work: Callable[[Table], T], *, is_long: bool = False) -> T:
        """Do some work on the table of an index, in one transaction."""

        def opened(cursor: psycopg.Cursor[Any]) -> T:
            table = Table(cursor, self.place, index)
            table.open()
            try:
                return work(table)
            except errors.UndefinedTable:  # It was dropped just now.
                raise table.missing() from None

        return self._transact(opened, is_long=is_long)

    def _transact(self, work: Callable[[psycopg.Cursor[Any]], T], *, is_long: bool = False) -> T:
        def attempt(connection: Connection) -> T:
            with self._pool.transaction(connection), connection.cursor() as cursor:
                cursor.adapters.register_dumper(Vector, VectorDumper)
                with self._patiently(connection) if is_long else nullcontext():
                    return work(cursor)

        try:
            if not self._has_answered:  # A wrong URL fails at once. Later calls wait out an outage.
                self._pool.connect(briefly=True).close()
                self._has_answered = True
            return self._pool.run(attempt)
        except psycopg.Error as error:
            raise self._pool.explain(error) from None

    @contextmanager
    def _patiently(self, connection: Connection) -> Iterator[None]:
        """Put up with the silence of a server that builds a graph, or deletes millions of rows."""
        connection.execute(_LONG)
        usual = connection.patience
        connection.patience = lambda: usual() + (0 if self._pool.closing.is_set() else _LONG_SECONDS)
        try:
            yield
        finally:
            connection.patience = usual
