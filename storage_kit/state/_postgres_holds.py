"""Holds in PostgreSQL. They are rows, so they need no session of their own."""

import os
import secrets
import socket
import threading
from contextlib import suppress
from typing import Any

import psycopg

from _kit_core.threads import Heartbeat
from storage_kit._postgres import Connection, Pool
from storage_kit.state._machine import exists, process_space
from storage_kit.state._postgres_commit import Tables

# Addresses tell apart machines that were cloned from one running image: the one that the server sees, and
# the client's own if that differs, as it does behind a pooler.
_SEEN = "coalesce(host(inet_client_addr()), '')"
_MACHINE = f"%(machine)s::text || ' ' || {_SEEN} || coalesce(' ' || nullif(%(address)s::text, {_SEEN}), '')"
_RENEW = f"""
INSERT INTO {{holds}} (owner, connection, ttl, renewed, machine, pid)
SELECT owner, %(connection)s, ttl, clock_timestamp(), {_MACHINE}, %(pid)s
FROM unnest(%(owners)s::text[], %(ttls)s::float8[]) AS held (owner, ttl)
ON CONFLICT (owner, connection) DO UPDATE SET ttl = excluded.ttl, renewed = excluded.renewed
"""
# Nobody can renew during an outage, so every hold counts as renewed when the server comes back.
_LIVE = f"""
SELECT machine = {_MACHINE}, pid FROM {{holds}}
WHERE owner = %(owner)s AND ttl > extract(
    epoch FROM clock_timestamp() - greatest(renewed, pg_postmaster_start_time(), to_timestamp(%(back)s))
)
"""
_RELEASE = "DELETE FROM {holds} WHERE connection = %(connection)s AND owner = %(owner)s"
_RELEASE_ALL = "DELETE FROM {holds} WHERE connection = %(connection)s"


class PostgresHolds:
    """Rows that a thread renews, judged by the server's clock."""

    def __init__(self, pool: Pool, tables: Tables) -> None:
        self._pool = pool
        self._tables = tables
        self._id = secrets.randbits(62)
        self._machine = process_space()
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
        self._pool.run(lambda connection: self._execute(connection, _RELEASE, owner=owner))

    def is_held(self, owner: str) -> bool:
        def holders(connection: Connection) -> list[tuple[bool, int]]:
            return list(self._execute(connection, _LIVE, owner=owner, back=self._pool.back_since))

        # If the id of a dead process is reused, its hold lapses in time.
        return any(not nearby or exists(pid) for nearby, pid in self._pool.run(holders))

    def close(self) -> None:
        if self._heartbeat:
            self._heartbeat.stop()
            with suppress(psycopg.Error):  # With the server away, the holds lapse instead.
                self._pool.run(lambda connection: self._execute(connection, _RELEASE_ALL))

    def _beat(self) -> None:
        def renew_all(connection: Connection) -> None:
            with self._lock:
                self._renew(connection, self._ttls)

        if self._ttls:
            self._pool.run(renew_all)

    def _renew(self, connection: Connection, ttls: dict[str, float]) -> None:
        self._execute(connection, _RENEW, owners=list(ttls), ttls=list(ttls.values()))

    def _execute(self, connection: Connection, statement: str, **arguments: object) -> psycopg.Cursor[Any]:
        process = {"machine": self._machine, "address": _own_address(connection), "pid": os.getpid()}
        cursor = psycopg.ClientCursor(connection)
        text = cursor.mogrify(
            self._tables.named_in(statement), {"connection": self._id, **process, **arguments}
        )
        return cursor.execute(self._pool.settings + text).set_result(-1)


def _own_address(connection: Connection) -> str | None:
    link = socket.socket(fileno=connection.fileno())
    try:
        return str(link.getsockname()[0]) if link.family in (socket.AF_INET, socket.AF_INET6) else None
    finally:
        link.detach()  # The socket stays the connection's.
