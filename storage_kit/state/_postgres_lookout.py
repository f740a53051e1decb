"""Watching a PostgreSQL store. Notices go by NOTIFY, and a lookout that cannot listen is polled."""

import json
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from typing import Final

import psycopg

from storage_kit._postgres import Connection, Pool
from storage_kit.state._commits import Commit, keys_written
from storage_kit.state._engine import Hear
from storage_kit.state._marks import FIRST_KEYS, MODULUS
from storage_kit.state._notices import MAX_KEYS, QUIET, notice_of
from storage_kit.state._postgres_commit import Tables

_CHANNEL: Final = "agents_kit"
_LISTENING: Final = f"{int.from_bytes(b'AKfo')}, 0"
"""An advisory lock that listeners share, by which writers know of them."""
_GATHER: Final = 0.005
"""Seconds between a writer's notifications, which take a lock of the whole server."""
_PING: Final = 1.0
_RETRY: Final = 2.0
_TICK: Final = 0.1

_NOTIFY: Final = f"SELECT pg_notify('{_CHANNEL}', %s) WHERE NOT pg_try_advisory_xact_lock({_LISTENING})"
_LISTEN: Final = f"LISTEN {_CHANNEL}; SELECT pg_advisory_lock_shared({_LISTENING})"
_VERSION: Final = "SELECT pg_current_snapshot()::text"
_CHANGED: Final = f"""
SELECT key, found FROM (
    SELECT seen.key, seen.value::bigint AS known, coalesce(CASE WHEN right(seen.key, 1) = '/' THEN (
        SELECT sum(mod(revision, {MODULUS}))::bigint FROM (
            SELECT revision FROM {{entries}}
            WHERE key >= seen.key AND key < seen.key || U&'\\+10FFFF' ORDER BY key LIMIT {FIRST_KEYS}
        ) AS first
    ) ELSE (SELECT revision FROM {{entries}} WHERE key = seen.key) END, 0) AS found
    FROM json_each_text(%s::json) AS seen
) AS compared WHERE found != known
"""


class PostgresLookout:
    def __init__(self, pool: Pool, tables: Tables, hear: Hear) -> None:
        self._changed = tables.named_in(_CHANGED)
        self._pool, self._hear = pool, hear
        self._told_until = 0.0
        self._stopped = threading.Event()
        self._listener = threading.Thread(target=self._keep_listening, name="state-listener", daemon=True)
        self._listener.start()

    def listen(self) -> bool:
        return time.monotonic() < self._told_until

    def version(self) -> object:
        return self._pool.run(lambda connection: connection.execute(_VERSION).fetchall())

    def changed(self, seen: Mapping[str, int]) -> dict[str, int]:
        arguments = (json.dumps(seen),)
        return dict(self._pool.run(lambda link: link.execute(self._changed, arguments).fetchall()))

    def close(self) -> None:
        self._stopped.set()
        self._listener.join()

    def _keep_listening(self) -> None:
        while not self._stopped.is_set():
            with suppress(psycopg.Error), closing(self._pool.connect(briefly=True)) as connection:
                if _is_pooled(connection):
                    return
                self._listen(connection)
            self._told_until = 0.0
            self._stopped.wait(_RETRY)

    def _listen(self, connection: Connection) -> None:
        """The connection is trusted only while it answers, since a lost one may stay open and silent."""
        connection.execute(_LISTEN)
        next_ping = time.monotonic() + 2 * QUIET
        while not self._stopped.is_set():
            for notification in connection.notifies(timeout=_TICK):
                self._hear(notification.payload)
            if time.monotonic() >= next_ping:
                connection.execute("SELECT")
                next_ping = time.monotonic() + _PING
                self._told_until = next_ping + _PING


def _is_pooled(connection: Connection) -> bool:
    """A pooler greets us with a made-up process id. LISTEN would stay behind in a session that others get."""
    [(serving,)] = connection.execute("SELECT pg_backend_pid()")
    return bool(serving != connection.info.backend_pid)


class PostgresAnnouncer:
    """Tells listeners of commits that have landed. It has a thread, so that no commit waits for it."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._keys: set[str] = set()
        self._quiet_until = 0.0
        self._is_closed = False
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None

    def announce(self, commits: Iterable[Commit]) -> None:
        if time.monotonic() < self._quiet_until or not (keys := keys_written(commits)):
            return
        with self._changed:
            if len(self._keys) <= MAX_KEYS:
                self._keys.update(keys)
            if not self._thread:
                thread = threading.Thread(target=self._run, name="state-announcer", daemon=True)
                with suppress(RuntimeError):  # The system has no thread to spare, and the commit stands.
                    thread.start()
                    self._thread = thread
            self._changed.notify()

    def close(self) -> None:
        """What is left is still sent."""
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        if self._thread:
            self._thread.join()

    def _run(self) -> None:
        while keys := self._take():
            began = time.monotonic()
            if not self._send(notice_of(keys)):
                self._quiet_until = began + QUIET
            time.sleep(max(0, began + _GATHER - time.monotonic()))

    def _take(self) -> set[str]:
        with self._changed:
            self._changed.wait_for(lambda: self._keys or self._is_closed)
            keys, self._keys = self._keys, set()
        return keys

    def _send(self, payload: str) -> bool:
        """Whether anyone listens."""
        try:
            return bool(self._pool.run(lambda connection: connection.execute(_NOTIFY, (payload,)).rowcount))
        except psycopg.Error:
            return False
