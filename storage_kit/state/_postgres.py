"""The PostgreSQL store.

Writers take turns under one advisory lock, each with a whole group of commits. That makes every
expectation exact, including those on keys that are absent, are not written, or are being cleared.
"""

import secrets
from collections.abc import Callable, Generator, Mapping
from contextlib import closing, suppress
from functools import partial
from threading import Event

import psycopg
from pydantic import SecretStr

from _kit_core.errors import InvalidConfigError, KitError, NotFoundError
from storage_kit.state._postgres_holds import PostgresHolds
from storage_kit.state._postgres_link import Connection, Pool, server_time
from storage_kit.state._rows import FORMAT_VERSION, Changes, Row, check_format, key_range
from storage_kit.state._store import StateStore

_LOCK_CLASS = int.from_bytes(b"AKit")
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
DELETE FROM agents_kit_receipts WHERE written < now() - interval '30 days';
DELETE FROM agents_kit_holds WHERE extract(epoch FROM now() - renewed) > ttl + 86400;
"""
_TABLES = """
SELECT relname FROM pg_class WHERE starts_with(relname, 'agents_kit_') AND pg_table_is_visible(oid)
"""
_BEGIN = f"BEGIN; SELECT pg_advisory_xact_lock({_LOCK_CLASS}, 'agents_kit_entries'::regclass::oid::integer)"
_SELECT = "SELECT key, value, revision, checksum FROM agents_kit_entries"
_FORWARD = f"{_SELECT} WHERE key >= %s AND key < %s ORDER BY key LIMIT %s"
_BACKWARD = f"{_SELECT} WHERE key >= %s AND key < %s ORDER BY key DESC LIMIT %s"
_REVISIONS = "SELECT key, revision FROM agents_kit_entries WHERE key = ANY(%s::text[])"
_CLEAR = "DELETE FROM agents_kit_entries WHERE key >= %s AND key < %s"
_DELETE = "DELETE FROM agents_kit_entries WHERE key = ANY(%s::text[])"
_PUT_AND_SIGN = """
WITH signed AS (
    INSERT INTO agents_kit_receipts VALUES (%s, %s, now())
    ON CONFLICT (connection) DO UPDATE SET receipt = excluded.receipt, written = excluded.written
)
INSERT INTO agents_kit_entries SELECT * FROM unnest(%b::text[], %b::bytea[], %b::bigint[], %b::bigint[])
ON CONFLICT (key) DO UPDATE
SET value = excluded.value, revision = excluded.revision, checksum = excluded.checksum
"""
_LANDED = "SELECT FROM agents_kit_receipts WHERE connection = %s AND receipt = %s"
_FORGET = "DELETE FROM agents_kit_receipts WHERE connection = %s"


class PostgresStateStore(StateStore):
    def __init__(self, url: SecretStr | str, *, create: bool = True, given_up: Event | None = None) -> None:
        """Setting `given_up` ends the wait for a server that does not answer."""
        self._pool = pool = Pool(url if isinstance(url, str) else url.get_secret_value(), given_up or Event())
        self._place = pool.place
        self._id = secrets.randbits(62)
        self._receipt = 0
        try:
            with closing(pool.connect(briefly=True)) as connection:
                self._prepare(connection, create)
        except psycopg.Error as error:
            raise pool.explain(error) from None
        super().__init__(pool.place, None, PostgresHolds(pool, self._id), readers=3)

    def _prepare(self, connection: Connection, create: bool) -> None:
        if connection.info.parameter_status("server_encoding") not in ("UTF8", "SQL_ASCII"):
            raise InvalidConfigError(
                f"The database at {self._place} cannot hold all text. Create one with ENCODING 'UTF8'."
            )
        connection.execute(f"BEGIN; SELECT pg_advisory_xact_lock({_LOCK_CLASS}, 0)")
        tables = {name for (name,) in connection.execute(_TABLES)}
        if "agents_kit_format" in tables:
            [(version,)] = connection.execute("SELECT version FROM agents_kit_format")
            check_format(version, self._place)
        elif tables:
            raise InvalidConfigError(
                f"The database at {self._place} has another program's {min(tables)}. Name another database."
            )
        elif not create:
            raise NotFoundError(f"The database at {self._place} holds no store. Check the URL.")
        else:
            connection.execute(_SCHEMA)
        connection.commit()
        with suppress(psycopg.Error):  # A user who may only read can still open the store.
            connection.execute(_SWEEP)

    async def now(self) -> float:
        return await self._call(partial(self._pool.run, server_time))

    def _select(self, low: str, high: str, limit: int, reverse: bool) -> list[Row]:
        query = _BACKWARD if reverse else _FORWARD
        return self._pool.run(lambda link: link.execute(query, (low, high, limit), binary=True).fetchall())

    def _write(self, keys: set[str], decide: Callable[[Mapping[str, int]], Changes]) -> None:
        self._receipt += 1
        in_doubt = False

        def attempt(connection: Connection) -> None:
            nonlocal in_doubt
            try:
                # Having the lock also proves that the transaction of an earlier attempt has ended.
                connection.execute(_BEGIN)
                if in_doubt and connection.execute(_LANDED, (self._id, self._receipt)).rowcount:
                    return
                changes = decide(dict(connection.execute(_REVISIONS, (list(keys),)).fetchall()))
                if changes:
                    self._apply(connection, changes)
                    in_doubt = True
                    connection.commit()
            finally:
                if not connection.closed:
                    connection.rollback()

        self._pool.run(attempt)

    def _apply(self, connection: Connection, changes: Changes) -> None:
        for prefix in changes.clears:
            connection.execute(_CLEAR, key_range(prefix))
        if changes.deletes:
            connection.execute(_DELETE, (list(changes.deletes),))
        columns = [[row[field] for row in changes.puts.values()] for field in range(4)]
        connection.execute(_PUT_AND_SIGN, (self._id, self._receipt, *columns))

    def _snapshot(self) -> Generator[Row, None, None]:
        with closing(self._pool.connect()) as connection:
            connection.execute("SET idle_in_transaction_session_timeout = 0")
            with connection.transaction(), connection.cursor("backup", binary=True) as cursor:
                yield from cursor.execute(f"{_SELECT} ORDER BY key")

    def _shut_down(self) -> None:
        self._pool.closing.set()  # Nothing waits for an absent server from here on.
        super()._shut_down()

    def _disconnect(self) -> None:
        if self._receipt:
            with suppress(psycopg.Error):
                self._pool.run(lambda connection: connection.execute(_FORGET, (self._id,)))
        self._pool.close()

    def _explain(self, error: Exception) -> KitError:
        return self._pool.explain(error)
