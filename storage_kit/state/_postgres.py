"""The PostgreSQL store.

Writers take turns under one advisory lock, each with a whole group of commits. That makes every
expectation exact, including those on keys that are absent, are not written, or are being cleared.
"""

import os
import secrets
import socket
import threading
from collections.abc import Callable, Generator, Mapping
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import psycopg
from pydantic import SecretStr

from _kit_core.errors import InvalidConfigError, KitError, NotFoundError
from _kit_core.threads import Heartbeat
from storage_kit.state._engine import FORMAT_VERSION, Engine, check_format
from storage_kit.state._postgres_pool import Connection, Pool, server_time
from storage_kit.state._protocol import Changes, Row, key_range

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

# The client's address tells apart machines that were cloned from one running image.
_MACHINE = "%(machine)s::text || ' ' || coalesce(host(inet_client_addr()), '')"
_RENEW = f"""
INSERT INTO agents_kit_holds (owner, connection, ttl, renewed, machine, pid)
SELECT owner, %(connection)s, ttl, clock_timestamp(), {_MACHINE}, %(pid)s
FROM unnest(%(owners)s::text[], %(ttls)s::float8[]) AS held (owner, ttl)
ON CONFLICT (owner, connection) DO UPDATE SET ttl = excluded.ttl, renewed = excluded.renewed
"""
# Nobody can renew during an outage, so every hold counts as renewed when the server comes back.
_LIVE = f"""
SELECT machine = {_MACHINE}, pid FROM agents_kit_holds
WHERE owner = %(owner)s AND ttl > extract(
    epoch FROM clock_timestamp() - greatest(renewed, pg_postmaster_start_time(), to_timestamp(%(back)s))
)
"""
_RELEASE = "DELETE FROM agents_kit_holds WHERE connection = %s AND owner = %s"
_RELEASE_ALL = "DELETE FROM agents_kit_holds WHERE connection = %s"


class PostgresEngine(Engine):
    kind = "Postgres"
    readers = 3

    def __init__(self, url: SecretStr | str, *, create: bool, given_up: threading.Event) -> None:
        """Setting `given_up` ends the wait for a server that does not answer."""
        self._pool = pool = Pool(url if isinstance(url, str) else url.get_secret_value(), given_up)
        self.place = pool.place
        self._id = secrets.randbits(62)
        self._receipt = 0
        try:
            with closing(pool.connect(briefly=True)) as connection:
                self._prepare(connection, create)
        except psycopg.Error as error:
            raise pool.explain(error) from None
        self.holds = PostgresHolds(pool, self._id)
        self.server_time = partial(pool.run, server_time)

    def _prepare(self, connection: Connection, create: bool) -> None:
        if connection.info.parameter_status("server_encoding") not in ("UTF8", "SQL_ASCII"):
            raise InvalidConfigError(
                f"The database at {self.place} cannot hold all text.", "Create one with ENCODING 'UTF8'."
            )
        connection.execute(f"BEGIN; SELECT pg_advisory_xact_lock({_LOCK_CLASS}, 0)")
        tables = {name for (name,) in connection.execute(_TABLES)}
        if "agents_kit_format" in tables:
            [(version,)] = connection.execute("SELECT version FROM agents_kit_format")
            check_format(version, self.place)
        elif tables:
            raise InvalidConfigError(
                f"The database at {self.place} has another program's {min(tables)}.", "Name another database."
            )
        elif not create:
            raise NotFoundError(f"The database at {self.place} holds no store.", "Check the URL.")
        else:
            connection.execute(_SCHEMA)
        connection.commit()
        with suppress(psycopg.Error):  # A user who may only read can still open the store.
            connection.execute(_SWEEP)

    def select(self, low: str, high: str, limit: int, reverse: bool) -> list[Row]:
        query = _BACKWARD if reverse else _FORWARD
        return self._pool.run(lambda link: link.execute(query, (low, high, limit), binary=True).fetchall())

    def write(self, keys: set[str], decide: Callable[[Mapping[str, int]], Changes]) -> None:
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

    def snapshot(self) -> Generator[Row, None, None]:
        with closing(self._pool.connect()) as connection:
            connection.execute("SET idle_in_transaction_session_timeout = 0")
            with connection.transaction(), connection.cursor("backup", binary=True) as cursor:
                yield from cursor.execute(f"{_SELECT} ORDER BY key")

    def close(self) -> None:
        if self._receipt:
            with suppress(psycopg.Error):
                self._pool.run(lambda connection: connection.execute(_FORGET, (self._id,)))
        self._pool.close()

    def _explain_own(self, error: Exception) -> KitError:
        return self._pool.explain(error)


class PostgresHolds:
    """Rows that a thread renews, judged by the server's clock."""

    def __init__(self, pool: Pool, connection_id: int) -> None:
        self._pool = pool
        self._id = connection_id
        self._machine = _process_space()
        self._ttls: dict[str, float] = {}
        self._lock = threading.Lock()  # Keeps a late renewal from bringing back a released hold.
        self._heartbeat: Heartbeat | None = None

    def hold(self, owner: str, ttl: float) -> None:
        def begin(connection: Connection) -> None:
            with self._lock:
                self._renew(connection, {owner: ttl})
                self._ttls[owner] = ttl
                self._heartbeat = self._heartbeat or Heartbeat(self._beat)
                self._heartbeat.keep_within(ttl)

        self._pool.run(begin)

    def release(self, owner: str) -> None:
        with self._lock:
            self._ttls.pop(owner, None)
        self._pool.run(lambda connection: connection.execute(_RELEASE, (self._id, owner)))

    def is_held(self, owner: str) -> bool:
        def holders(connection: Connection) -> list[tuple[bool, int]]:
            arguments = {"owner": owner, "machine": self._machine, "back": self._pool.back_since}
            return connection.execute(_LIVE, arguments).fetchall()

        return any(not nearby or _exists(pid) for nearby, pid in self._pool.run(holders))

    def close(self) -> None:
        if self._heartbeat:
            self._heartbeat.stop()
            with suppress(psycopg.Error):  # With the server away, the holds lapse instead.
                self._pool.run(lambda connection: connection.execute(_RELEASE_ALL, (self._id,)))

    def _beat(self) -> None:
        def renew_all(connection: Connection) -> None:
            with self._lock:
                self._renew(connection, self._ttls)

        if self._ttls:
            self._pool.run(renew_all)

    def _renew(self, connection: Connection, ttls: dict[str, float]) -> None:
        process = {"connection": self._id, "machine": self._machine, "pid": os.getpid()}
        connection.execute(_RENEW, {**process, "owners": list(ttls), "ttls": list(ttls.values())})


def _process_space() -> str | None:
    """A name shared by exactly the processes that see the same process ids, where Linux can give one."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        if Path("/proc/self").readlink().name != str(os.getpid()):
            return None
        return f"{socket.gethostname()} {boot} {Path('/proc/self/ns/pid').readlink()}"
    except OSError:
        return None


def _exists(pid: int) -> bool:
    """False only for a process that is surely dead. If its id is reused, its hold lapses in time."""
    try:
        os.kill(pid, 0)
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0] != b"Z"
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
