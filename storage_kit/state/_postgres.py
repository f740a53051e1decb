"""The PostgreSQL store. A group of commits takes one round trip, and so does a group of reads."""

import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from operator import itemgetter

import psycopg
from psycopg import errors
from pydantic import SecretStr

from _kit_core.errors import InvalidConfigError, KitError, NotFoundError
from storage_kit._postgres import AwayError, Connection, Pool, server_time
from storage_kit.state._commits import Commit
from storage_kit.state._engine import FORMAT_VERSION, Engine, Range, busy, check_format
from storage_kit.state._postgres_commit import LOCK_CLASS, MAX_GROUP, Lane, Tables, groups
from storage_kit.state._postgres_holds import PostgresHolds
from storage_kit.state._postgres_lookout import PostgresAnnouncer, PostgresLookout
from storage_kit.state._protocol import Row, damaged

_CONNECTIONS = 5
"""More than there are writers, so that reads and holds go on while all of those wait for locks."""
_SCHEMA = f"""
CREATE TABLE agents_kit_format (version integer NOT NULL);
INSERT INTO agents_kit_format VALUES ({FORMAT_VERSION});
CREATE TABLE agents_kit_entries (
    key text COLLATE "C" PRIMARY KEY, value bytea NOT NULL, revision bigint NOT NULL, checksum bigint NOT NULL
);
CREATE TABLE agents_kit_receipts (
    connection bigint PRIMARY KEY, receipt bigint NOT NULL, written timestamptz NOT NULL
);
CREATE TABLE agents_kit_holds (
    owner text, connection bigint, ttl float8 NOT NULL, renewed timestamptz NOT NULL,
    machine text, pid integer,
    PRIMARY KEY (owner, connection)
);
"""
_SWEEP = """
DELETE FROM agents_kit_receipts WHERE connection IN (
    SELECT connection FROM agents_kit_receipts WHERE written < now() - interval '30 days'
    FOR UPDATE SKIP LOCKED
);
DELETE FROM agents_kit_holds WHERE extract(epoch FROM now() - renewed) > ttl + 86400;
"""
_TABLES = """
SELECT relname, nspname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE starts_with(relname, 'agents_kit_') AND pg_table_is_visible(pg_class.oid)
"""
_COLUMNS = "key, value, revision, checksum"
_FORWARD = f"(SELECT %s, {_COLUMNS} FROM {{entries}} WHERE key >= %s AND key < %s ORDER BY key LIMIT %s)"
_BACKWARD = _FORWARD.replace("BY key", "BY key DESC")


class PostgresEngine(Engine):
    kind = "Postgres"
    readers = 3
    reads_together = True
    writers = 2
    """More would split what waits into smaller groups, and a round trip costs more than a commit in it."""
    group = MAX_GROUP

    def __init__(self, url: SecretStr | str, *, create: bool, given_up: threading.Event) -> None:
        """Setting `given_up` ends the wait for a server that does not answer."""
        url = url if isinstance(url, str) else url.get_secret_value()
        self._pool = pool = Pool(url, given_up, size=_CONNECTIONS)
        self.place = pool.place
        try:
            with closing(pool.connect(briefly=True)) as connection:
                self._tables = self._prepare(connection, create)
        except psycopg.Error as error:
            raise self._explain_own(error) from None
        self._idle_lanes: list[Lane] = []
        self._doubtful_lanes: list[Lane] = []
        """Those whose last commits failed without an answer, and may yet land."""
        self._resolving = threading.Lock()
        self.holds = PostgresHolds(pool, self._tables)
        self.server_time = partial(pool.run, server_time)
        self.open_lookout = partial(PostgresLookout, pool, self._tables)
        self._announcer = PostgresAnnouncer(pool)

    def _prepare(self, connection: Connection, create: bool) -> Tables:
        if connection.info.parameter_status("server_encoding") not in ("UTF8", "SQL_ASCII"):
            raise InvalidConfigError(
                f"The database at {self.place} cannot hold all text.", "Create one with ENCODING 'UTF8'."
            )
        with self._pool.transaction(connection):
            connection.execute(f"SELECT pg_advisory_xact_lock({LOCK_CLASS}, 0)")
            schema = self._find_or_create(connection, create)
        with suppress(psycopg.Error):  # A user who may only read can still open the store.
            connection.execute(self._pool.settings + _SWEEP)
        return Tables(schema)

    def _find_or_create(self, connection: Connection, create: bool) -> str:
        """The schema that the store is in."""
        schemas: dict[str, str] = dict(connection.execute(_TABLES).fetchall())
        if "agents_kit_format" in schemas:
            [(version,)] = connection.execute("SELECT version FROM agents_kit_format")
            check_format(version, self.place)
            return schemas["agents_kit_format"]
        if schemas:
            raise InvalidConfigError(
                f"The database at {self.place} has another program's {min(schemas)}.",
                "Name another database.",
            )
        if not create:
            raise NotFoundError(f"The database at {self.place} holds no store.", "Check the URL.")
        connection.execute(_SCHEMA)
        return self._find_or_create(connection, create=False)

    def read(self, ranges: Sequence[Range]) -> list[list[Row]]:
        self._resolve_doubts()
        selects = " UNION ALL ".join(_BACKWARD if span.reverse else _FORWARD for span in ranges)
        query = self._tables.named_in(selects)
        arguments = [part for n, span in enumerate(ranges) for part in (n, span.low, span.high, span.limit)]
        found: list[list[Row]] = [[] for _ in ranges]
        for row in self._pool.run(lambda link: link.execute(query, arguments, binary=True).fetchall()):
            found[row[0]].append(row[1:])
        for span, rows in zip(ranges, found, strict=True):
            rows.sort(key=itemgetter(0), reverse=span.reverse)  # A union promises no order.
        return found

    def commit(self, commits: Sequence[Commit]) -> None:
        self._resolve_doubts()
        failure: KitError | None = None
        with self._lane() as lane:
            for group in groups(commits):
                # After a failure the rest are not tried, since each would wait for the server anew.
                if failure := failure or self._apply(lane, group):
                    for commit in group:
                        commit.error = failure

    def _apply(self, lane: Lane, group: list[Commit]) -> KitError | None:
        """Take out of `group` those that land though their answer is lost, and give the error of the rest."""

        def attempt(connection: Connection) -> None:
            landed = lane.resolve(connection)
            group[:] = [commit for commit in group if commit not in landed and commit.begin()]
            if group:
                lane.send(connection, group)

        try:
            self._pool.run(attempt)
        except psycopg.Error as error:
            if lane.is_in_doubt:  # Only this kind of error tells the caller that the batch may have landed.
                return self._pool.failure(error)
            return self.explain(error)
        return None

    @contextmanager
    def _lane(self) -> Iterator[Lane]:
        try:
            lane = self._idle_lanes.pop()
        except IndexError:
            lane = Lane(self._tables, self._pool.settings)
        try:
            yield lane
        finally:
            (self._doubtful_lanes if lane.is_in_doubt else self._idle_lanes).append(lane)

    def _resolve_doubts(self) -> None:
        """See to it that a commit which was reported as failed does not land after a later call."""
        if not self._doubtful_lanes:
            return
        try:
            self._pool.run(self._resolve_each)
        except AwayError:
            raise
        except psycopg.Error:
            pass  # A server that takes no writes can still be read. The next call tries again.

    def _resolve_each(self, connection: Connection) -> None:
        with self._resolving:
            while self._doubtful_lanes:
                self._doubtful_lanes[0].resolve(connection)
                self._idle_lanes.append(self._doubtful_lanes.pop(0))

    def announce(self, commits: Sequence[Commit]) -> None:
        self._announcer.announce(commits)

    def snapshot(self) -> Generator[Row, None, None]:
        with closing(self._pool.connect()) as connection, self._pool.transaction(connection):
            connection.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
            with connection.cursor("backup", binary=True) as cursor:
                yield from cursor.execute(f"SELECT {_COLUMNS} FROM {self._tables.entries} ORDER BY key")

    def close(self) -> None:
        with closing(self._pool), suppress(psycopg.Error):
            self._announcer.close()
            for lane in self._idle_lanes:
                self._pool.run(lane.forget)

    def _explain_own(self, error: Exception) -> KitError:
        if isinstance(error, errors.LockNotAvailable):
            return busy(self.place)
        if isinstance(error, errors.DataCorrupted | errors.IndexCorrupted | errors.UndefinedTable):
            return damaged(self.place, self._pool.cause_of(error))
        return self._pool.explain(error)
